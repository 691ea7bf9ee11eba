"""Make the bundled `building-change` and `land-change` models.

    python -m recipes.change train land-change land.safetensors --pairs CLCD
    python -m recipes.change train building-change building.safetensors --pairs LEVIR CDD
    python -m recipes.change bundle building-change building.safetensors

`train` is meant for a GPU, and resumes after an interruption. Each directory of `--pairs` has the
subdirectories A, B and label. `bundle` quantises the weights, scores the result on the validation
sets and writes the model file. docs/models.md describes the training of the bundled weights.
"""

import argparse
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from pathlib import Path

import cv2
import numpy as np
from safetensors.torch import load_file, save_file

from benchmarks.change_scoring import LEVIR, compute_pooled_f1, list_scene_names
from benchmarks.harness import DATA
from landlens.change.training.dataset import open_change_scenes
from landlens.io.labels.reader import open_labels
from landlens.io.reader import open_source
from landlens.models.card import ModelCard
from landlens.models.card_details import ChangeDetails
from landlens.models.model import Model
from landlens.models.onnx_file import save_model
from landlens.models.registry import BUNDLED_MODEL_DIRECTORY
from landlens.networks.change.pyramid_siamese import PyramidSiamese
from landlens.training.data.colour_augmentation import jitter_colour
from landlens.training.data.labelled_scene import LabelledScene, TrainingSample, cache_scenes
from landlens.training.data.window_sampler import GeometricAugmentation, WindowSampler
from landlens.training.onnx_export import export_network
from landlens.training.onnx_import import load_network
from landlens.training.quantisation import quantise_graph
from landlens.training.tasks.change import ChangeTrainingTask
from landlens.training.trainer import fit_task

PIXEL_SIZE_M, WINDOW_SIZE = 0.5, 256
NORMALISATION = {"mean": [115.0] * 3, "deviation": [57.0] * 3}
COMPOSED_PAIR_FRACTION = 3 / 8
# The building masks: 200 marks a shared wall, and 128 is unlabelled.
MASK_ENCODING = {0: 0, 200: 1, 255: 1}
VALIDATION_SETS = {"building-change": ("levir", "egypt"), "land-change": ("clcd",)}

CLCD_CREDIT = "CLCD's 360 training pairs (Liu, Chai, Deng and Liu, 2022; Gaofen-2)"
ENCODER_CREDIT = (
    "The encoder began as a building network, trained on the sites that the card of buildings-fast "
    "credits and on Kampala and Zanzibar (Humanitarian OpenStreetMap Team; OpenAerialMap and "
    "OpenStreetMap contributors; Commission for Lands, Revolutionary Government of Zanzibar)."
)
CARD_FIELDS = {
    "building-change": {
        "description": "Buildings that appeared or disappeared, in RGB imagery of about 0.5 m.",
        "threshold": 0.35,
        "training_data": "58 scenes of LEVIR-CD (Chen and Shi, 2020), 1,012 crops of CDD (Lebedev "
        f"and others, 2018), {CLCD_CREDIT}, and pairs composed from building sites. "
        f"{ENCODER_CREDIT}",
        "terms": "Trained on LEVIR-CD, which is for academic research only: commercial use is "
        "prohibited, and Google Earth's terms apply.",
        "scored_on": "F1 on nine official LEVIR-CD test scenes and 136 EGY-BCD pairs, none of "
        "which were trained on. Half of the EGY-BCD pairs selected the threshold.",
    },
    "land-change": {
        "description": "Cropland turned to buildings, roads, ponds or bare soil, in RGB imagery "
        "of 0.5 to 2 m.",
        "threshold": 0.5,
        "training_data": f"{CLCD_CREDIT}. {ENCODER_CREDIT}",
        "terms": "Trained on CLCD, which states no licence. Most licences of the building sites "
        "are unstated or unconfirmed. Check these before commercial use.",
        "scored_on": "F1 on 30 pairs of CLCD's validation split, from the training region.",
    },
}


class ComposedPairTask(ChangeTrainingTask):
    """Adds pairs that are composed from two single-date building windows."""

    building_sampler: WindowSampler

    def sample_window(self, rng: np.random.Generator) -> TrainingSample:
        if rng.random() > COMPOSED_PAIR_FRACTION:
            return super().sample_window(rng)
        target, donor = (self.building_sampler.sample_window(rng, WINDOW_SIZE) for _ in range(2))
        knots = rng.standard_normal((rng.choice([3, 4, 6, 9]),) * 2, np.float32)
        field = cv2.resize(knots, target.labels.shape, interpolation=cv2.INTER_CUBIC)
        is_replaced = field + rng.uniform(-1, 2) > 0
        if rng.random() < 0.45:  # the roofs stay while their surroundings change
            is_replaced &= cv2.dilate(target.labels, np.ones((9, 9), np.uint8)) < 0.4
        weight = cv2.blur(is_replaced.astype(np.float32), (5, 5))
        before = cv2.blendLinear(donor.images[0], target.images[0], weight, 1 - weight)
        is_ambiguous = weight * cv2.dilate(target.labels * donor.labels, np.ones((15, 15))) > 0.5
        return TrainingSample(
            (before, target.images[0]),
            weight * np.abs(target.labels - donor.labels),
            target.valid & donor.valid & ~is_ambiguous,
        )


def open_pairs(directories: Sequence[Path]) -> list[LabelledScene]:
    splits = (
        split for directory in directories for split in open_change_scenes(directory).values()
    )
    return cache_scenes([scene for split in splits for scene in split])


def open_building_scenes() -> list[LabelledScene]:
    scenes = []
    for path in sorted((DATA / "buildings" / "sites").glob("*/*_mask.png")):
        image = open_source(str(path).replace("_mask.png", ".jpg"), collar=False)
        grid = image.grid.downsample(PIXEL_SIZE_M / 0.3)
        scenes.append(
            LabelledScene(path.stem, grid, (image,), open_labels(path, image), MASK_ENCODING)
        )
    return cache_scenes(scenes)


def create_network() -> PyramidSiamese:
    network = PyramidSiamese()
    network.standardise.set_statistics(**NORMALISATION)
    return network


def train_network(arguments: argparse.Namespace) -> None:
    network, parent = create_network(), Model.open("buildings-fast")
    network.encoder = load_network(parent.content, parent.card, parent.name).encoder
    has_composed_pairs = arguments.name == "building-change"
    task = (ComposedPairTask if has_composed_pairs else ChangeTrainingTask)(
        network,
        open_pairs(arguments.pairs),
        [],
        NORMALISATION,
        window_size=WINDOW_SIZE,
        batch_size=arguments.batch_size,
    )
    if has_composed_pairs:
        augmentation = GeometricAugmentation(0.9, 45, (0.75, 1.6))
        task.building_sampler = WindowSampler(open_building_scenes(), augmentation, 0.6)
    fit_task(task, arguments.weights.with_suffix(".pt"), steps=arguments.steps)
    save_file(
        {name: tensor.contiguous() for name, tensor in network.state_dict().items()},
        arguments.weights,
    )


def generate_calibration_inputs() -> Iterator[dict[str, np.ndarray]]:
    """Yield training windows with varied colour, for the ranges of the int8 activations."""
    sampler, rng = (
        WindowSampler(open_pairs([LEVIR]), foreground_probability=0.6),
        np.random.default_rng(2),
    )
    for _ in range(32):
        before, after = (
            jitter_colour(image, rng, NORMALISATION, 1.5).transpose(2, 0, 1)[None].copy()
            for image in sampler.sample_window(rng, 192).images
        )
        yield {"before": before, "after": after}


def bundle_model(arguments: argparse.Namespace) -> None:
    network, path = create_network(), arguments.out / f"{arguments.name}.onnx"
    network.load_state_dict(load_file(arguments.weights))
    graph = quantise_graph(export_network(network), generate_calibration_inputs())
    card = ModelCard(
        task="change",
        architecture="pyramid",
        architecture_options={"bands": 3},
        bands=["red", "green", "blue"],
        normalisation=NORMALISATION,
        pixel_size_m=PIXEL_SIZE_M,
        tiling=asdict(network.tiling),
        details=ChangeDetails(dtype="uint8").as_dict(),
        **CARD_FIELDS[arguments.name],
    )
    save_model(graph, card, path)
    scores = {}
    for name in VALIDATION_SETS[arguments.name]:
        directory = DATA / "change" / f"{name}_validation"
        f1 = compute_pooled_f1(
            directory, list_scene_names(directory), model=path, pixel_size=PIXEL_SIZE_M
        )
        scores[f"{name}_f1"] = round(f1, 3)
    save_model(graph, replace(card, scores=scores), path)
    print(scores)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    train, bundle = commands.add_parser("train"), commands.add_parser("bundle")
    for command, function in ((train, train_network), (bundle, bundle_model)):
        command.set_defaults(function=function)
        command.add_argument("name", choices=list(CARD_FIELDS))
        command.add_argument("weights", type=Path)
    train.add_argument("--pairs", type=Path, nargs="+", required=True)
    train.add_argument("--batch-size", type=int, default=48)
    train.add_argument("--steps", type=int, default=11_500)
    bundle.add_argument("-o", "--out", type=Path, default=BUNDLED_MODEL_DIRECTORY)
    arguments = parser.parse_args()
    arguments.function(arguments)


if __name__ == "__main__":
    main()
