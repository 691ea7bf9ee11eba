"""`train_buildings`: from labelled images to a model file."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack, cast

from landlens.buildings.extraction.extractor import BuildingExtractor
from landlens.buildings.parameters import (
    BUNDLED_MODEL,
    DEFAULT_PIXEL_SIZE_M,
    BuildingArchitecture,
    ExtractionOptions,
    LabelCoverage,
)
from landlens.buildings.training.calibration import calibrate_model
from landlens.buildings.training.dataset import (
    BuildingDataset,
    LabelledImageInput,
    has_polygon_labels,
    open_building_scenes,
)
from landlens.buildings.training.parameters import (
    DEFAULT_ARCHITECTURE,
    DEFAULT_ENCODER,
    BuildingTrainingParameters,
)
from landlens.buildings.training.partial_labels import mask_unlabelled_area
from landlens.errors import InputError
from landlens.geometry.crs import CRSLike
from landlens.io.discovery.dataset_layouts import find_labelled_images, find_split_directories
from landlens.io.input_types import PathLike, RasterInput, TransformLike, VectorInput, is_path
from landlens.io.source import BandSelection
from landlens.models.card import ModelCard
from landlens.models.model import Model
from landlens.numerics.integers import ceil_divide
from landlens.report.formatting import format_count
from landlens.report.metrics import format_score
from landlens.report.page import KeyMetric
from landlens.training.data.labelled_scene import LabelledScene, cache_scenes
from landlens.training.data.validation_split import split_scenes, validate_disjoint_scenes
from landlens.training.parameters import TrainOptions
from landlens.training.runner import TrainedModel, TrainingJob, TrainingProducts, run_training

if TYPE_CHECKING:
    from landlens.networks.buildings import BuildingNetwork
    from landlens.training.session import TrainingSession

_LEARNING_RATE = 2e-3
_FINE_TUNING_LEARNING_RATE = 4e-4
# A default batch has about this many pixels: 12 windows of 96 pixels.
_BATCH_PIXEL_COUNT = 12 * 96**2
_ARCHITECTURES_WITH_ENCODER = ("single-cnn", "parallel-cnn")


def train_buildings(
    data: RasterInput,
    out: PathLike,
    *,
    labels: RasterInput | VectorInput | None = None,
    val: PathLike | None = None,
    arch: BuildingArchitecture | None = None,
    start_from: PathLike | None = None,
    coverage: LabelCoverage = "auto",
    pixel_size: float | None = None,
    crs: CRSLike | None = None,
    transform: TransformLike | None = None,
    bands: BandSelection | None = None,
    encoder: str | None = None,
    pretrained: bool = True,
    batch_size: int | None = None,
    window_size: int | None = None,
    learning_rate: float | None = None,
    terms: str = "",
    **options: Unpack[TrainOptions],
) -> TrainedModel:
    """Train or fine-tune a model for `measure_buildings`.

    After an interruption, the same call resumes from the last checkpoint.

    Parameters
    ----------
    data : path or raster
        A directory in which each image has a mask or polygons, or one image with `labels`.
    out : path
        The model file, ending in .onnx. The report is written beside it.
    labels : raster or vector, optional
        The mask or polygons of a single image.
    val : path, optional
        A directory of validation data. By default the "val" subdirectory of `data`, or else
        20 % of `data`.
    arch : {"single-cnn", "parallel-cnn", "pyramid-cnn", "transformer"}, optional
        The architecture. By default "single-cnn", or that of `start_from`.
    start_from : str or path, optional
        The bundled model or model file to fine-tune.
    coverage : {"auto", "complete", "partial"}, default "auto"
        Whether the polygons cover every building. "auto" compares them with the prediction of
        `start_from` or of the bundled model.
    pixel_size : float, optional
        Ground pixel size in metres, for images with no CRS.
    crs : CRS or str, optional
        The CRS of images that have none.
    transform : Affine, optional
        The affine transform of an array.
    bands : str or sequence, optional
        The red, green and blue bands, by 1-based number or by name.
    encoder : str, optional
        Name of a timm encoder, for "single-cnn" and "parallel-cnn". By default
        "resnet18.a1_in1k".
    pretrained : bool, default True
        Whether a new encoder starts from downloaded weights.
    batch_size : int, optional
        Windows per batch on each GPU, at least 2. By default 12 of 96 pixels, or fewer larger
        ones.
    window_size : int, optional
        Size of a training window in pixels, at least 32. By default 96, or 128 for "pyramid-cnn".
        "transformer" always uses 256.
    learning_rate : float, optional
        Peak learning rate.
    terms : str, optional
        Terms of use for the model card. Those of `start_from` are always appended.
    **options
        `minutes`, `steps`, `cpu_time`, `seed`, `device`, `gpus`, `precision`, `workers`,
        `overwrite` and `quiet`. See docs/training.md.

    Returns
    -------
    TrainedModel
        The paths of the model file and the report, and the model card.

    Raises
    ------
    InputError
        If the data, the parent model or a parameter is invalid, or if training diverges.
    OutputError
        If `out` exists without `overwrite`, is locked by another run, or cannot be written.
    LandlensError
        If the ``[train]`` extra is not installed.
    """
    parameters = BuildingTrainingParameters.from_arguments(locals())
    return run_training(BuildingTrainingJob(parameters), out)


class BuildingTrainingJob(TrainingJob[BuildingTrainingParameters, BuildingDataset]):
    """Trains a building network and calibrates its post-processing."""

    task = "buildings"
    input_parameters = ("data", "labels", "val")

    def get_requested_architecture(self) -> tuple[str | None, dict[str, Any]]:
        encoder = self.parameters.encoder
        return self.parameters.arch, {"encoder": encoder} if encoder else {}

    def open_dataset(self, parent: Model | None) -> BuildingDataset:
        data, labels = self.parameters.data, self.parameters.labels
        validation_directory, architecture = self.parameters.val, self.parameters.arch
        if self.parameters.encoder and architecture not in (None, *_ARCHITECTURES_WITH_ENCODER):
            raise InputError(f"`encoder` does not apply to the architecture {architecture}.")
        pairs: Sequence[LabelledImageInput]
        if labels is not None:
            pairs = [(data, labels)]
        elif is_path(data):
            split_directories = find_split_directories(Path(data))
            validation_directory = validation_directory or split_directories.get("val")
            pairs = find_labelled_images(split_directories.get("train", Path(data)))
        else:
            raise InputError("`labels` is required when `data` is not a directory.")
        pixel_size_m = (parent.card.pixel_size_m if parent else None) or DEFAULT_PIXEL_SIZE_M
        scenes = self._open_scenes(pairs, pixel_size_m, parent)
        if validation_directory is None:
            training, validation = split_scenes(scenes)
        else:
            validation_pairs = find_labelled_images(Path(validation_directory))
            training, validation = scenes, self._open_scenes(validation_pairs, pixel_size_m, parent)
            validate_disjoint_scenes(training, validation)
        data_name = Path(data).resolve().name if is_path(data) else scenes[0].name
        description = f"{format_count(len(scenes), 'image')} from {data_name}"
        if partial_count := sum(bool(scene.labels.masks) for scene in scenes):
            description += f" ({partial_count} with partial labels, used only near the polygons)"
        site_names = [str(Path(scene.name).parent) for scene in training]
        return BuildingDataset(training, site_names, validation, pixel_size_m, description)

    def compute_dataset_fingerprint(self, dataset: BuildingDataset) -> Any:
        return [
            [scene.compute_fingerprint() for scene in scenes]
            for scenes in (dataset.training, dataset.validation)
        ]

    def train_network(
        self, session: TrainingSession, dataset: BuildingDataset, parent: Model | None
    ) -> TrainingProducts:
        from landlens.training.data.building_sampler import BuildingSampler
        from landlens.training.tasks.buildings import BuildingFineTuningTask, BuildingTrainingTask

        parameters = self.parameters
        network, card = self._create_network(parent, dataset.pixel_size_m)
        window_size, multiple = network.window_size, network.tiling.multiple
        if parameters.window_size and not network.has_fixed_tile_size:
            window_size = ceil_divide(parameters.window_size, multiple) * multiple
        task = (BuildingFineTuningTask if parent else BuildingTrainingTask)(
            network,
            BuildingSampler(dataset.training, dataset.site_names, window_size),
            dataset.validation,
            parameters.batch_size or max(round(_BATCH_PIXEL_COUNT / window_size**2), 2),
            parameters.learning_rate or (_FINE_TUNING_LEARNING_RATE if parent else _LEARNING_RATE),
        )
        if isinstance(task, BuildingFineTuningTask):
            task.freeze_parent()
            session.fit_task(task)
            update_fraction, scores = task.select_update_fraction()
            iou, parent_iou = scores.get(update_fraction), scores.get(0)
            remark = "" if update_fraction else "no gain, so the weights are unchanged"
        else:
            iou, parent_iou, remark = session.fit_task(task).best.get("iou"), None, ""
        graph = task.export_graph()
        details = calibrate_model(
            Model.from_graph(graph, card), dataset.training, dataset.validation
        )
        card = replace(
            card,
            training_data=dataset.description,
            scores={
                name: score
                for name, score in (("iou", iou), ("parent_iou", parent_iou))
                if score is not None
            },
            scored_on="Scores are from the validation data, on which the checkpoint was selected.",
            details=details.as_dict(),
        )
        key_metrics = []
        if iou is not None:
            key_metrics.append(KeyMetric("Validation IoU", format_score(iou), remark))
        if parent and parent_iou is not None:
            label = "Validation IoU before fine-tuning"
            key_metrics.append(KeyMetric(label, format_score(parent_iou), parent.name))
        return TrainingProducts(graph, card, key_metrics)

    def _create_network(
        self, parent: Model | None, pixel_size_m: float
    ) -> tuple[BuildingNetwork, ModelCard]:
        """Return a new network or that of `parent`, with its card."""
        from landlens.buildings.training.model_card import build_model_card
        from landlens.networks.registry import BUILDING_NETWORKS
        from landlens.training.onnx_import import load_network

        if parent is None:
            parameters = self.parameters
            architecture, options = parameters.arch or DEFAULT_ARCHITECTURE, {}
            if architecture in _ARCHITECTURES_WITH_ENCODER:
                options["encoder"] = parameters.encoder or DEFAULT_ENCODER
            network = BUILDING_NETWORKS[architecture](**options, pretrained=parameters.pretrained)
            return network, build_model_card(network, architecture, options, pixel_size_m)
        card = parent.card
        network = cast("BuildingNetwork", load_network(parent.content, card, parent.name))
        # The screening model has not learned the new roofs, so it must not exclude any tile.
        details = replace(card.building_details, uses_screening=False, correlation_test=None)
        return network, replace(card, pixel_size_m=pixel_size_m, details=details.as_dict())

    def _open_scenes(
        self, pairs: Sequence[LabelledImageInput], pixel_size_m: float, parent: Model | None
    ) -> list[LabelledScene]:
        reader_options = self.parameters.to_dict("pixel_size", "bands", "crs", "transform")
        scenes = open_building_scenes(pairs, pixel_size_m, **reader_options)
        coverage = self.parameters.coverage
        if coverage == "partial" and not all(map(has_polygon_labels, scenes)):
            raise InputError(
                '`coverage="partial"` requires polygon labels. In a mask of 0 and 1, set '
                "unlabelled pixels to 255 or to nodata."
            )
        if coverage != "complete" and any(map(has_polygon_labels, scenes)):
            extractor = BuildingExtractor(parent or Model.open(BUNDLED_MODEL), ExtractionOptions())
            scenes = [
                mask_unlabelled_area(scene, extractor, coverage)
                if has_polygon_labels(scene)
                else scene
                for scene in scenes
            ]
        return cache_scenes(scenes)
