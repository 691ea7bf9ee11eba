"""Fusion with a trained network."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from landlens.array_types import Array
from landlens.engine.tiled_inference import map_tiles
from landlens.fusion.inputs.image_pairs import PredictionPair, WindowFunction
from landlens.fusion.inputs.unit_conversion import compute_rms, round_to_power_of_ten
from landlens.fusion.methods.base import CandidatePredictor, FusionMethod, blend_predictors
from landlens.fusion.reference_selection import PredictionStep
from landlens.geometry.grid import Window
from landlens.io.backend import Band, Pixels, RasterBackend, mask_nodata
from landlens.io.source import Source

if TYPE_CHECKING:
    from landlens.models.model import Model


def compute_model_scale_factor(model: Model, mean: Array, standard_deviation: Array) -> float:
    """Return the power of ten that converts data with these statistics to the model's units."""
    normalisation = model.card.normalisation
    training_level = compute_rms(np.hypot(normalisation["mean"], normalisation["deviation"]))
    return round_to_power_of_ten(training_level / compute_rms(np.hypot(mean, standard_deviation)))


@dataclass(eq=False, kw_only=True)
class NeuralNetworkMethod(FusionMethod):
    """Fusion with a model from `train_fusion`."""

    model: Model

    @property
    def title(self) -> str:
        return self.model.name

    def build_candidates(self, step: PredictionStep) -> list[CandidatePredictor]:
        # Nodata is filled in the network inputs, so that fallbacks need no further inference pass.
        fallback_chains = [
            [first, *(pair for pair in step.pairs if pair is not first), *step.fallback_pairs]
            for first in step.pairs
        ]
        if self.model.card.fusion_details.takes_pairs or len(fallback_chains) == 1:
            return [CandidatePredictor(self._run_model(step, fallback_chains))]
        predictors = [self._run_model(step, [chain]) for chain in fallback_chains]
        return [CandidatePredictor(blend_predictors(step.pairs, predictors))]

    def _run_model(
        self, step: PredictionStep, fallback_chains: Sequence[Sequence[PredictionPair]]
    ) -> WindowFunction:
        """Return a function that predicts a window from one reference per chain."""
        fine = fallback_chains[0][0].fine
        grid, band_count = fine.fusion_grid.grid, len(fine.mean)
        bands = tuple(Band(0, index, "") for index in range(3 * band_count))
        backends = [
            _PairStackBackend(grid=grid, dtype="float32", pairs=chain) for chain in fallback_chains
        ]
        scale_factor = compute_model_scale_factor(self.model, fine.mean, fine.standard_deviation)
        predict_tile = partial(_predict_tile, self.model, np.float32(scale_factor))
        stage_name = f"{step.stage_directory}/model_{fine.date}"
        sources = [Source(stage_name, grid, (backend,), bands) for backend in backends]
        if step.is_holdout:
            # Only sample windows are evaluated, so the rest of the grid is not predicted.
            return partial(_predict_single_tile, predict_tile, sources)
        prediction_store = map_tiles(
            self.engine,
            "Running the model",
            predict_tile,
            grid,
            sources,
            self.model.tiling,
            channel_count=band_count,
            name=stage_name,
        )
        return prediction_store.read


@dataclass(frozen=True, kw_only=True, eq=False)
class _PairStackBackend(RasterBackend):
    """The fine reference, coarse reference and coarse target bands of the first valid pair."""

    pairs: Sequence[PredictionPair]

    def read(self, indexes: Sequence[int], window: Window) -> Pixels:
        values = np.full((len(indexes), *window.shape), np.nan, np.float32)
        is_nodata = np.ones(window.shape, bool)
        for pair in self.pairs:
            if is_nodata.any():
                stack = np.concatenate([pair.fine.read(window), *pair.read_coarse_images(window)])
                values[:, is_nodata] = stack[:, is_nodata]
                is_nodata = np.isnan(values.sum(axis=0))
        return mask_nodata(values, ~is_nodata)

    def compute_fingerprint(self) -> str:
        return repr([(pair.reference.date, pair.target.date) for pair in self.pairs])


def _predict_single_tile(
    predict_tile: Callable[..., Array], sources: Sequence[Source], window: Window
) -> Array:
    stacks = [source.read(source.grid, window) for source in sources]
    is_valid = np.all([stack.valid for stack in stacks], axis=0)
    return np.where(is_valid, predict_tile(*stacks), np.float32(np.nan))


def _predict_tile(model: Model, scale_factor: np.float32, *stacks: Pixels) -> Array:
    fine, coarse, target = (
        np.stack(
            [
                model.fill_nodata(Pixels(np.split(values, 3)[index] * scale_factor, valid))
                for values, valid in stacks
            ]
        )
        for index in range(3)
    )
    inputs = (fine, target, coarse) if model.card.fusion_details.takes_pairs else (fine, target)
    return model.run(*inputs)[0][0] / scale_factor
