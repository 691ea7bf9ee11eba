"""`train_fusion`: from a site's fine and coarse series to a model file."""

from __future__ import annotations

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Unpack, cast

import numpy as np

from landlens.engine.block_engine import BlockEngine
from landlens.errors import InputError
from landlens.fusion.inputs.image_pairs import ReferencePair
from landlens.fusion.inputs.reference_set import ReferenceSet
from landlens.fusion.inputs.series import FusionSeries, open_series
from landlens.fusion.methods.neural_network import compute_model_scale_factor
from landlens.fusion.parameters import FusionArchitecture
from landlens.fusion.training.dataset import FusionSampler, select_window_size
from landlens.fusion.training.parameters import DEFAULT_ARCHITECTURE, FusionTrainingParameters
from landlens.geometry.crs import CRSLike
from landlens.geometry.geodesy import compute_mean_pixel_size_m
from landlens.io.discovery.dataset_layouts import find_series_patterns
from landlens.io.discovery.time_series import SeriesInput
from landlens.io.input_types import AreaInput, PathLike, TransformLike
from landlens.io.source import BandSelection
from landlens.models.card import ModelCard
from landlens.models.card_details import FusionDetails
from landlens.models.model import Model
from landlens.parameters import MaskKind
from landlens.report.page import KeyMetric
from landlens.training.data.scene_preprocessing import list_card_band_names
from landlens.training.parameters import TrainOptions
from landlens.training.runner import TrainedModel, TrainingJob, TrainingProducts, run_training

if TYPE_CHECKING:
    from landlens.networks.fusion.generators import FusionNetwork
    from landlens.training.session import TrainingSession

# The maximum window size and the default batch size. The GPU window is the published one.
_GPU_DEFAULTS = (256, 8)
_CPU_DEFAULTS = (32, 4)
_MIN_TILE_SIZE = 128


def train_fusion(
    data: PathLike | None,
    out: PathLike,
    *,
    fine: SeriesInput | None = None,
    coarse: SeriesInput | None = None,
    arch: FusionArchitecture | None = None,
    start_from: PathLike | None = None,
    discriminator: bool = True,
    switchable_norm: bool = True,
    references: int = 2,
    ratio: float | None = None,
    bands: BandSelection | None = None,
    coarse_bands: BandSelection | None = None,
    mask_kind: MaskKind = "auto",
    area: AreaInput | None = None,
    pixel_size: float | None = None,
    crs: CRSLike | None = None,
    transform: TransformLike | None = None,
    window_size: int | None = None,
    batch_size: int | None = None,
    learning_rate: float | None = None,
    terms: str = "",
    **options: Unpack[TrainOptions],
) -> TrainedModel:
    """Train or fine-tune GAN-STFM or EDCSTFN on the series of one site, for `fuse`.

    After an interruption, the same call resumes from the last checkpoint.

    Parameters
    ----------
    data : path or None
        A directory whose files or subdirectories begin with "fine" and "coarse". None if both
        `fine` and `coarse` are passed.
    out : path
        The model file, ending in .onnx. The report is written beside it.
    fine, coarse : series, optional
        The fine and the coarse images, in any form that `fuse` accepts.
    arch : {"gan-stfm", "edcstfn"}, optional
        The architecture. By default "gan-stfm", or that of `start_from`.
    start_from : path, optional
        The model file to fine-tune.
    discriminator : bool, default True
        Whether GAN-STFM uses its adversarial loss.
    switchable_norm : bool, default True
        Whether a new GAN-STFM uses switchable normalisation.
    references : {1, 2}, default 2
        Whether EDCSTFN trains on the nearest date, or on the nearest date on each side.
    ratio : float, optional
        The coarse pixel size in fine pixels. By default it is estimated.
    bands, coarse_bands : str or sequence, optional
        The bands of the fine and of the coarse images, by 1-based number or by name.
    mask_kind : str, default "auto"
        The encoding of the cloud masks.
    area : vector or (west, south, east, north), optional
        The area to train on.
    pixel_size : float, optional
        Ground pixel size in metres, for images with no CRS.
    crs : CRS or str, optional
        The CRS of images that have none.
    transform : Affine, optional
        The affine transform of fine arrays.
    window_size : int, optional
        Size of a training window in pixels, at least 16. The default depends on the scene size
        and the device.
    batch_size : int, optional
        Windows per batch on each GPU, at least 2. By default 8, or 4 on a CPU.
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
    return run_training(FusionTrainingJob(FusionTrainingParameters.from_arguments(locals())), out)


class FusionTrainingJob(TrainingJob[FusionTrainingParameters, FusionSeries]):
    """Trains a fusion network to predict each fine date from the others."""

    task = "fusion"
    input_parameters = ("data", "fine", "coarse", "area")

    def get_requested_architecture(self) -> tuple[str | None, dict[str, Any]]:
        return self.parameters.arch, {}

    def open_dataset(self, parent: Model | None) -> FusionSeries:
        parameters, architecture = self.parameters, self._get_architecture(parent)
        has_ablation = not (parameters.discriminator and parameters.switchable_norm)
        if architecture != "gan-stfm" and has_ablation:
            raise InputError(
                "`discriminator=False` and `switchable_norm=False` apply only to gan-stfm; "
                f"the architecture is {architecture}."
            )
        return open_series(
            self._get_series_input("fine"),
            self._get_series_input("coarse"),
            select_model_bands=parent.select_bands if parent else None,
            include_context=False,
            **parameters.to_dict(
                "bands", "coarse_bands", "mask_kind", "area", "crs", "transform", "pixel_size"
            ),
        )

    def compute_dataset_fingerprint(self, dataset: FusionSeries) -> Any:
        sources = dataset.get_named_sources()
        # The default sizes depend on the device, which the run's fingerprint excludes.
        sizes = self._select_batch_shape(dataset)
        return [{name: source.compute_fingerprint() for name, source in sources.items()}, sizes]

    def train_network(
        self, session: TrainingSession, dataset: FusionSeries, parent: Model | None
    ) -> TrainingProducts:
        from landlens.training.onnx_export import export_network
        from landlens.training.tasks.fusion import train_fusion_network

        parameters = self.parameters
        network, architecture_options = self._create_network(dataset, parent)
        window_size, batch_size = self._select_batch_shape(dataset)
        # The references read from this directory until training ends.
        with tempfile.TemporaryDirectory(prefix="landlens-") as cache_directory:
            with BlockEngine(Path(cache_directory), quiet=parameters.quiet) as engine:
                reference_set = ReferenceSet(engine, dataset, parameters.ratio)
            sampler = FusionSampler.from_references(
                reference_set.references,
                window_size,
                batch_size,
                parameters.references if network.takes_pairs else None,
            )
            normalisation = _compute_normalisation(sampler.references, parent)
            network.standardise.set_statistics(normalisation["mean"], normalisation["deviation"])
            metrics = train_fusion_network(
                session,
                network,
                sampler,
                use_discriminator=parameters.discriminator,
                learning_rate=parameters.learning_rate,
            ).best
        dates = [reference.date for reference in sampler.references]
        tile_size = max(window_size, _MIN_TILE_SIZE)
        details = FusionDetails(takes_pairs=network.takes_pairs, ratio=reference_set.ratio.value)
        card = ModelCard(
            task=self.task,
            architecture=self._get_architecture(parent),
            architecture_version=network.version,
            architecture_options=architecture_options,
            description="Predicts a fine image from a coarse one and fine images of other dates.",
            bands=list_card_band_names(dataset.template),
            normalisation=normalisation,
            pixel_size_m=compute_mean_pixel_size_m(dataset.grid),
            tiling={"size": tile_size, "overlap": tile_size // 4, "multiple": 1},
            training_data=f"{len(dates)} fine dates of one site, from {dates[0]} to {dates[-1]}",
            scores={name: metrics[name] for name in ("rmse", "rmse_of_copying")},
            scored_on=f"Scores are from {sampler.describe_validation_data()}, "
            "on which the checkpoint was selected.",
            details=details.as_dict(),
        )
        key_metrics = [
            KeyMetric("Validation RMSE", f"{metrics['rmse']:.4g}"),
            KeyMetric("RMSE of the unchanged reference", f"{metrics['rmse_of_copying']:.4g}"),
        ]
        return TrainingProducts(export_network(network), card, key_metrics)

    def _get_architecture(self, parent: Model | None) -> str:
        return parent.card.architecture if parent else self.parameters.arch or DEFAULT_ARCHITECTURE

    def _get_series_input(self, role: Literal["fine", "coarse"]) -> SeriesInput:
        series_input = getattr(self.parameters, role)
        if series_input is not None:
            return series_input
        assert self.parameters.data is not None
        return find_series_patterns(self.parameters.data, role)

    def _select_batch_shape(self, series: FusionSeries) -> tuple[int, int]:
        """Return the window size and the batch size."""
        from landlens.training.devices import resolve_device

        is_cpu = resolve_device(self.parameters.device).type == "cpu"
        max_window_size, default_batch_size = _CPU_DEFAULTS if is_cpu else _GPU_DEFAULTS
        return (
            self.parameters.window_size or select_window_size(series.grid.shape, max_window_size),
            self.parameters.batch_size or default_batch_size,
        )

    def _create_network(
        self, series: FusionSeries, parent: Model | None
    ) -> tuple[FusionNetwork, dict[str, Any]]:
        """Return the parent's network or a new one, and its architecture options."""
        from landlens.networks.registry import FUSION_NETWORKS
        from landlens.training.onnx_import import load_network

        if parent:
            network = load_network(parent.content, parent.card, parent.name)
            return cast("FusionNetwork", network), parent.card.architecture_options
        architecture = self._get_architecture(parent)
        options: dict[str, Any] = {"bands": series.template.band_count}
        if architecture == "gan-stfm":
            options["switchable_norm"] = self.parameters.switchable_norm
        return FUSION_NETWORKS[architecture](**options), options


def _compute_normalisation(
    references: Sequence[ReferencePair], parent: Model | None
) -> dict[str, list[float]]:
    """Return the band statistics of the data, or the parent's in the units of the data."""
    pixels = np.hstack([reference.fine.sample for reference in references]).astype(float)
    max_date_deviation = np.max(
        [reference.fine.standard_deviation.ravel() for reference in references], axis=0
    )
    mean, deviation = pixels.mean(axis=1), np.maximum(pixels.std(axis=1), max_date_deviation / 10)
    if parent is None:
        return {"mean": mean.tolist(), "deviation": deviation.tolist()}
    factor = compute_model_scale_factor(parent, mean, deviation)
    return {
        statistic: [value / factor for value in values]
        for statistic, values in parent.card.normalisation.items()
    }
