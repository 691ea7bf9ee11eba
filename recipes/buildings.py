"""Make the bundled `buildings` and `buildings-fast` models from ../shared/data/buildings.

    python -m recipes.buildings train teacher teacher.safetensors --minutes 5
    python -m recipes.buildings train cnn cnn.safetensors --teacher teacher.safetensors
    python -m recipes.buildings train transformer vit.safetensors --teacher teacher.safetensors
    python -m recipes.buildings bundle buildings-fast cnn.safetensors
    python -m recipes.buildings bundle buildings vit.safetensors

`train` is meant for a GPU, and resumes after an interruption. Without `--teacher` it learns from
the labels alone. `bundle` quantises the weights, calibrates the area range and writes the model
file. docs/models.md gives the schedule of the bundled weights.
"""

import argparse
import math
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file, save_file

from benchmarks.building_scoring import evaluate_drone_scene, evaluate_site, fit_site_range_scale
from benchmarks.building_sites import (
    DRONE_SCENES,
    TUNING_SITES,
    list_training_sites,
    open_training_dataset,
    read_held_out_site,
    read_site,
    read_site_metadata,
)
from landlens.buildings.parameters import DEFAULT_PIXEL_SIZE_M
from landlens.buildings.training.model_card import build_model_card
from landlens.models.model import Model
from landlens.models.onnx_file import save_model
from landlens.models.registry import BUNDLED_MODEL_DIRECTORY
from landlens.networks.buildings import BuildingTransformer, PyramidCNN
from landlens.training.data.building_sampler import BuildingSampler
from landlens.training.onnx_export import export_network
from landlens.training.quantisation import quantise_graph
from landlens.training.tasks.buildings import BuildingTrainingTask
from landlens.training.trainer import fit_task

WINDOW_SIZE = 256
TEACHER_OPTIONS = {"token_count": 28, "backbone_size": "large"}
# The weight of a label relative to the teacher's prediction.
LABEL_WEIGHT = 0.5
DESCRIPTIONS = {
    "buildings": "Building outlines in colour drone, aerial and satellite imagery of 2 to 60 cm.",
    "buildings-fast": "Building outlines for large areas: faster than `buildings`, less accurate.",
}
# The sites whose source.json has no credit.
CREDITS = {
    "accra": "GFDRR Labs, Open Cities Africa; (c) OpenStreetMap contributors",
    **dict.fromkeys(
        ("austin", "inria_chips"), "Inria: Maggiori, Tarabalka, Charpiat and Alliez, 2017"
    ),
    "banepa": "Humanitarian OpenStreetMap Team; OpenAerialMap; (c) OpenStreetMap contributors",
}
TERMS = (
    "Most licences of the training data are unstated or unconfirmed; only UC Merced's (public "
    "domain) was read from its publisher. Others are reported as CC BY 4.0, CC BY-SA 4.0 "
    "(SpaceNet), CC0 or ODbL 1.0 (OpenStreetMap outlines). Some data came from a GPL-2.0 "
    "repository that states no data licence, and some is satellite imagery with unknown "
    "rights. The starting weights are Apache-2.0. Check these before commercial use."
)


class DistillationTask(BuildingTrainingTask):
    """Blends the labels with a teacher's prediction, which also covers the unlabelled pixels."""

    teacher: BuildingTransformer

    def compute_losses(self, images, targets):
        with torch.no_grad():
            predictions = self.teacher.eval()(images).float()
        labels, weights = targets.split(2, dim=1)
        blended = predictions.lerp(labels, LABEL_WEIGHT * weights)
        return super().compute_losses(images, torch.cat([blended, torch.ones_like(blended)], 1))


def load_weights(network: torch.nn.Module, weights: dict[str, torch.Tensor]) -> None:
    """Load every weight of `network`. An int8 tensor NAME is multiplied by NAME.scale."""
    state = network.state_dict()
    for name in state:
        if not name.startswith("standardise."):
            is_int8 = weights[name].dtype == torch.int8
            state[name] = weights[name] * weights[f"{name}.scale"] if is_int8 else weights[name]
    network.load_state_dict(state)


def train_network(arguments: argparse.Namespace) -> None:
    is_pretrained = arguments.start_from is None
    if arguments.network == "cnn":
        network = PyramidCNN(is_pretrained)
    elif arguments.network == "teacher":
        network = BuildingTransformer(pretrained=is_pretrained, **TEACHER_OPTIONS)
    else:
        network = BuildingTransformer(arguments.token_count, is_pretrained)
    if arguments.start_from:
        load_weights(network, load_file(arguments.start_from))
    dataset = open_training_dataset(include_unlabelled=bool(arguments.teacher))
    sampler = BuildingSampler(dataset.training, dataset.site_names, WINDOW_SIZE)
    task_type = DistillationTask if arguments.teacher else BuildingTrainingTask
    task = task_type(network, sampler, dataset.validation, arguments.batch_size, 1e-3)
    if arguments.teacher:
        task.teacher = BuildingTransformer(**TEACHER_OPTIONS).requires_grad_(False)
        load_weights(task.teacher, load_file(arguments.teacher))
    fit_task(task, arguments.out.with_suffix(".pt"), minutes=arguments.minutes)
    weights = {name: tensor.contiguous() for name, tensor in network.state_dict().items()}
    save_file(weights, arguments.out)


def generate_calibration_inputs() -> Iterator[dict[str, np.ndarray]]:
    """Yield one window of each training site."""
    for directory in list_training_sites():
        image = read_site(directory)[0].image[:, :WINDOW_SIZE, :WINDOW_SIZE]
        padding = [(0, 0), *((0, WINDOW_SIZE - length) for length in image.shape[1:])]
        yield {"image": np.pad(image, padding, "symmetric")[None].astype(np.float32, order="C")}


def describe_training_data() -> str:
    """Credit every site, grouping those with the same source."""
    sites_by_credit: dict[str, list[str]] = {}
    for directory in list_training_sites():
        credit = CREDITS.get(directory.name) or read_site_metadata(directory)["credit"]
        sites_by_credit.setdefault(credit, []).append(directory.name)
    credits = [f"{', '.join(sites)} ({credit})" for credit, sites in sites_by_credit.items()]
    return (
        f"{'; '.join(credits)}; unlabelled imagery of CLCD (Liu, Chai, Deng and Liu, 2022). The "
        "networks and their teacher began as facebook/dinov2 and timm's resnet18.a1_in1k."
    )


def bundle_model(arguments: argparse.Namespace) -> None:
    name, weights = arguments.name, load_file(arguments.weights)
    if name == "buildings":
        options = {"token_count": math.isqrt(weights["backbone.pos_embed"].shape[1])}
        architecture, network = "transformer", BuildingTransformer(**options)
    else:
        architecture, options, network = "pyramid-cnn", {}, PyramidCNN()
    load_weights(network, weights)
    graph = quantise_graph(export_network(network), generate_calibration_inputs())
    card = build_model_card(network, architecture, options, DEFAULT_PIXEL_SIZE_M)
    details = replace(
        card.building_details, dehaze=False, view_count=1, uses_screening=name == "buildings"
    )
    card = replace(
        card,
        description=DESCRIPTIONS[name],
        training_data=describe_training_data(),
        terms=TERMS,
        details=details.as_dict(),
    )
    model, path = Model.from_graph(graph, card), arguments.out / f"{name}.onnx"
    sites = [evaluate_site(model, read_held_out_site(site)) for site in TUNING_SITES]
    details = replace(details, range_scale=round(fit_site_range_scale(sites), 3))
    card = replace(card, details=details.as_dict())
    save_model(graph, card, path)
    scenes = [evaluate_drone_scene(path, scene) for scene in DRONE_SCENES]
    scores = {
        "iou": np.mean([scene["iou"] for scene in scenes]),
        "median_area_error": np.median([abs(scene["relative_area_error"]) for scene in scenes]),
    }
    card = replace(
        card,
        scores={key: round(float(value), 3) for key, value in scores.items()},
        scored_on=(
            "Scores are over three drone scenes in two countries that were not trained on. "
            "The white level of the stretch was lowered after viewing two of them."
        ),
    )
    save_model(graph, card, path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    train = commands.add_parser("train")
    train.set_defaults(function=train_network)
    train.add_argument("network", choices=["teacher", "transformer", "cnn"])
    train.add_argument("out", type=Path)
    train.add_argument("--teacher", type=Path)
    train.add_argument("--from", dest="start_from", type=Path)
    train.add_argument("--token-count", type=int, default=24)
    train.add_argument("--batch-size", type=int, default=48)
    train.add_argument("--minutes", type=float, default=30)
    bundle = commands.add_parser("bundle")
    bundle.set_defaults(function=bundle_model)
    bundle.add_argument("name", choices=list(DESCRIPTIONS))
    bundle.add_argument("weights", type=Path)
    bundle.add_argument("-o", "--out", type=Path, default=BUNDLED_MODEL_DIRECTORY)
    arguments = parser.parse_args()
    arguments.function(arguments)


if __name__ == "__main__":
    main()
