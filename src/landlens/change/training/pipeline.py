"""`train_change`: from labelled image pairs to a model file."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any, Unpack, cast

from landlens.change.training.dataset import ChangeDataInput, ChangeDataset, open_change_scenes
from landlens.change.training.parameters import (
    DEFAULT_ARCHITECTURE,
    ChangeArchitecture,
    ChangeTrainingParameters,
)
from landlens.errors import InputError
from landlens.evaluation.threshold_sweep import ThresholdSweep
from landlens.io.input_types import AreaInput, PathLike
from landlens.io.source import BandSelection
from landlens.models.card import ModelCard
from landlens.models.card_details import ChangeDetails
from landlens.models.model import Model
from landlens.report.charts import ChartSeries, LineChart
from landlens.report.formatting import format_count
from landlens.report.page import KeyMetric, ReportSection
from landlens.training.data.labelled_scene import LabelledScene
from landlens.training.data.scene_preprocessing import (
    compute_median_pixel_size_m,
    list_card_band_names,
)
from landlens.training.parameters import TrainOptions
from landlens.training.runner import TrainedModel, TrainingJob, TrainingProducts, run_training

if TYPE_CHECKING:
    from landlens.networks.change.base import ChangeNetwork
    from landlens.training.session import TrainingSession

_SCORE_NAMES = ("f1", "iou", "precision", "recall")
_MAX_LISTED_SCENES = 4
# A lower rate preserves the parent's weights during the first steps.
_FINE_TUNING_RATE_FACTOR = 0.25


def train_change(
    data: ChangeDataInput,
    out: PathLike,
    *,
    val: ChangeDataInput | None = None,
    arch: ChangeArchitecture | None = None,
    arch_options: Mapping[str, Any] | None = None,
    encoder: str | None = None,
    pretrained: bool = True,
    start_from: PathLike | None = None,
    bands: BandSelection | None = None,
    pixel_size: float | None = None,
    area: AreaInput | None = None,
    window_size: int | None = None,
    batch_size: int | None = None,
    learning_rate: float | None = None,
    swap_dates: bool = True,
    colour_jitter: float = 1.0,
    terms: str = "",
    **options: Unpack[TrainOptions],
) -> TrainedModel:
    """Train or fine-tune a model for `detect_change`.

    After an interruption, the same call resumes from the last checkpoint.

    Parameters
    ----------
    data : path, raster or (before, after, labels)
        A directory with the subdirectories A, B and label; a raster that stacks both dates and
        the label, or a directory of them; or one image pair with raster or polygon labels.
    out : path
        The model file, ending in .onnx. The report is written beside it.
    val : path, raster or (before, after, labels), optional
        Validation data, if `data` has no validation split. By default, 20 % of `data`.
    arch : str, optional
        The architecture. By default "twin", or that of `start_from`.
    arch_options : mapping, optional
        Options of the architecture, such as ``{"alpha": 0.5}`` for "unet-diff".
    encoder : str, optional
        Name of a timm encoder for "twin".
    pretrained : bool, default True
        Whether a timm encoder starts from downloaded ImageNet weights.
    start_from : str or path, optional
        The bundled model or model file to fine-tune.
    bands : str or sequence, optional
        The bands to use, by 1-based number or by name.
    pixel_size : float, optional
        Ground pixel size in metres, for images with no CRS.
    area : vector or (west, south, east, north), optional
        The area of `data` in which the labels are complete.
    window_size : int, optional
        Size of a training window in pixels: a multiple of 32, at least 64. By default 128.
    batch_size : int, optional
        Windows per batch on each GPU. The default depends on the architecture.
    swap_dates : bool, default True
        Whether to train on both date orders.
    colour_jitter : float, default 1.0
        Strength of the colour augmentation, from 0 (none) to 3.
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
    return run_training(ChangeTrainingJob(ChangeTrainingParameters.from_arguments(locals())), out)


class ChangeTrainingJob(TrainingJob[ChangeTrainingParameters, ChangeDataset]):
    """Trains a change network and selects its threshold on the validation scenes."""

    task = "change"
    input_parameters = ("data", "val", "area")

    def get_requested_architecture(self) -> tuple[str | None, dict[str, Any]]:
        options = dict(self.parameters.arch_options or {})
        if self.parameters.encoder:
            options["encoder"] = self.parameters.encoder
        return self.parameters.arch, options

    def open_dataset(self, parent: Model | None) -> ChangeDataset:
        parameters = self.parameters
        reader_options = parameters.to_dict("bands", "pixel_size")
        splits = open_change_scenes(parameters.data, area=parameters.area, **reader_options)
        if parameters.val is not None:
            if "val" in splits:
                raise InputError("`data` already has a validation split. Omit `val`.")
            validation_splits = open_change_scenes(parameters.val, **reader_options)
            splits["val"] = [scene for scenes in validation_splits.values() for scene in scenes]
        if parent:
            return ChangeDataset.from_splits(splits, parent.card, parent.name)
        return ChangeDataset.from_splits(splits, self._create_card(splits["train"]), None)

    def compute_dataset_fingerprint(self, dataset: ChangeDataset) -> Any:
        return [
            [scene.compute_fingerprint() for scene in scenes]
            for scenes in (dataset.training, dataset.validation)
        ]

    def train_network(
        self, session: TrainingSession, dataset: ChangeDataset, parent: Model | None
    ) -> TrainingProducts:
        from landlens.training.onnx_export import export_network
        from landlens.training.tasks.change import ChangeTrainingTask

        network = _load_parent_network(parent) if parent else self._create_network(dataset.card)
        hyperparameters = self.parameters.to_dict(
            "window_size", "batch_size", "learning_rate", "swap_dates", "colour_jitter"
        )
        task = ChangeTrainingTask(
            network,
            dataset.training,
            dataset.validation,
            dataset.card.normalisation,
            **hyperparameters,
        )
        validation_metrics = session.fit_task(task).best
        threshold = validation_metrics["threshold"]
        scores: dict[str, float | None] = {name: validation_metrics[name] for name in _SCORE_NAMES}
        scored_on = (
            f"Scores are from the validation data ({_format_scene_names(dataset.validation)}), "
            "on which the checkpoint and the threshold were also selected."
        )
        key_metrics = [KeyMetric("Validation F1", f"{validation_metrics['f1']:.3f}")]
        sections = []
        if dataset.test:
            sweep = task.sweep_thresholds(dataset.test)
            test_metrics = sweep.compute_metrics(threshold)
            scores |= {f"test_{name}": test_metrics[name] for name in _SCORE_NAMES}
            scored_on += (
                f" Test scores are from {_format_scene_names(dataset.test)}, "
                "on which nothing was selected."
            )
            key_metrics.append(KeyMetric("Test F1", f"{test_metrics['f1']:.3f}"))
            sections.append(_build_threshold_section(sweep, threshold))
        key_metrics.append(KeyMetric("Threshold", f"{threshold:.3g}"))
        card = replace(
            dataset.card,
            architecture_version=network.version,
            description="Change between two images",
            tiling=asdict(network.tiling),
            threshold=threshold,
            training_data=_format_scene_names(dataset.training),
            scores=scores,
            scored_on=scored_on,
        )
        return TrainingProducts(export_network(network), card, key_metrics, sections)

    def _create_card(self, scenes: Sequence[LabelledScene]) -> ModelCard:
        """Return a card with the first scene's bands and the median pixel size."""
        architecture, options = self.get_requested_architecture()
        image = scenes[0].images[0]
        # A difference image requires both dates to be standardised separately.
        uses_difference = architecture == "unet-diff"
        unit_normalisation = {
            "mean": [0.0] * image.band_count,
            "deviation": [1.0] * image.band_count,
        }
        return ModelCard(
            task=self.task,
            architecture=architecture or DEFAULT_ARCHITECTURE,
            architecture_options={**options, "bands": image.band_count},
            bands=list_card_band_names(image),
            normalisation=unit_normalisation if uses_difference else {},
            pixel_size_m=compute_median_pixel_size_m(scenes),
            details=ChangeDetails(
                dtype=image.dtype.name, stretch_each_image=uses_difference
            ).as_dict(),
        )

    def _create_network(self, card: ModelCard) -> ChangeNetwork:
        from landlens.networks.registry import CHANGE_NETWORKS

        try:
            network = CHANGE_NETWORKS[card.architecture](**card.architecture_options)
        except (TypeError, ValueError, IndexError, RuntimeError) as error:
            options = self.get_requested_architecture()[1]
            assignments = ", ".join(f"{name}={value}" for name, value in options.items())
            raise InputError(
                f"{card.architecture} cannot be built with {assignments}. "
                "See docs/training.md for its `arch_options`."
            ) from error
        if self.parameters.pretrained:
            network.load_pretrained_weights()
        network.standardise.set_statistics(**card.normalisation)
        return network


def _load_parent_network(parent: Model) -> ChangeNetwork:
    from landlens.training.onnx_import import load_network

    network = cast("ChangeNetwork", load_network(parent.content, parent.card, parent.name))
    network.learning_rate *= _FINE_TUNING_RATE_FACTOR
    return network


def _format_scene_names(scenes: Sequence[LabelledScene]) -> str:
    # Semicolons, because the name of a block contains a comma.
    names = "; ".join(scene.name for scene in scenes[:_MAX_LISTED_SCENES])
    if len(scenes) > _MAX_LISTED_SCENES:
        names += "; ..."
    return f"{format_count(len(scenes), 'scene')}: {names}"


def _build_threshold_section(sweep: ThresholdSweep, threshold: float) -> ReportSection:
    curves = sweep.compute_curves()
    series = [
        ChartSeries(name, sweep.thresholds, curves[name]) for name in ("f1", "precision", "recall")
    ]
    chart = LineChart(
        "Test scores", "Threshold", "Score", series, vertical_lines={"selected": threshold}
    )
    return ReportSection("Threshold", charts=[chart])
