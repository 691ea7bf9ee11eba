"""The interface of a fusion method, and the combination of predictions from several references."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import ClassVar, NamedTuple

import numpy as np

from landlens.array_types import Array
from landlens.engine.block_engine import BlockEngine
from landlens.fusion.coarse_grid import (
    CUBIC_RADIUS,
    apply_gaussian_filter,
    compute_cell_window,
    compute_gaussian_radius,
    crop_margin,
    upsample_cubic,
)
from landlens.fusion.inputs.image_pairs import (
    CoarseImage,
    FineImage,
    PredictionPair,
    WindowFunction,
)
from landlens.fusion.reference_selection import PredictionStep
from landlens.geometry.grid import Window

# Fraction of the scene's mean squared change that is added to each cell's. Without it, a cell that
# shows no change for one reference would give the other reference zero weight.
_CHANGE_FLOOR_FRACTION = 0.2
# Smoothing of the squared change, in cells.
_CHANGE_SIGMA = 1


class CandidatePredictor(NamedTuple):
    """One entry of a fallback chain."""

    predict: WindowFunction
    # If set, `predict` returns nodata wherever this image is nodata.
    required_image: FineImage | None = None


@dataclass(eq=False)
class FusionMethod:
    """Base class of the fusion methods.

    An instance lasts for one job, so it may cache per-reference results between dates. Subclasses
    implement `build_single_predictor`, or override `build_candidates`.
    """

    default_window_size: ClassVar[int] = 31
    requires_two_references: ClassVar[bool] = False
    # Whether `build_joint_predictor` yields nodata wherever either reference is nodata.
    joint_requires_both_valid: ClassVar[bool] = False
    # Whether the prediction is blended with interpolation in time. Published methods are not.
    is_blended: ClassVar[bool] = False

    engine: BlockEngine
    window_size: int | None = None

    @property
    def title(self) -> str:
        """The name of the method in the report and in the self-check scores."""
        raise NotImplementedError

    @property
    def radius(self) -> int:
        """The radius of the search window, in fine pixels."""
        return (self.window_size or self.default_window_size) // 2

    def build_single_predictor(self, pair: PredictionPair) -> WindowFunction:
        """Return a function that predicts a window from one reference."""
        raise NotImplementedError

    def build_joint_predictor(
        self, first: PredictionPair, second: PredictionPair
    ) -> WindowFunction:
        """Return a function that predicts a window from two references."""
        pairs = first, second
        return blend_predictors(pairs, [self.build_single_predictor(pair) for pair in pairs])

    def build_candidates(self, step: PredictionStep) -> list[CandidatePredictor]:
        """Return the predictors of `step`, in order of preference."""
        candidates = []
        single_pairs = step.pairs
        if len(step.pairs) == 2:
            candidates.append(CandidatePredictor(self.build_joint_predictor(*step.pairs)))
            single_pairs = [
                pair
                for pair, opposite_pair in zip(step.pairs, step.pairs[::-1], strict=True)
                if self.joint_requires_both_valid and opposite_pair.fine.has_nodata
            ]
        for pair in (*single_pairs, *step.fallback_pairs):
            candidates.append(CandidatePredictor(self.build_single_predictor(pair), pair.fine))
        return candidates

    def build_predictor(self, step: PredictionStep) -> WindowFunction:
        """Return a function that predicts a window of `step`, which must have references."""
        return partial(_predict_near_coarse_data, step.target, self.build_candidates(step))


def blend_predictors(
    pairs: Sequence[PredictionPair], predictors: Sequence[WindowFunction]
) -> WindowFunction:
    """Average two predictors, weighting each inversely to its time interval and coarse change."""
    band_scales = (pairs[0].fine.standard_deviation + pairs[1].fine.standard_deviation) / 2
    uncertainty_functions = [
        partial(
            _compute_uncertainty,
            pair,
            band_scales,
            _CHANGE_FLOOR_FRACTION * compute_mean_squared_change(pair, band_scales),
        )
        for pair in pairs
    ]
    return partial(_blend_window, predictors, uncertainty_functions)


def compute_mean_squared_change(pair: PredictionPair, band_scales: Array) -> float:
    """Return the mean squared coarse change of the sampled cells, in units of `band_scales`."""
    squared_changes = np.concatenate(
        [
            _compute_squared_change(pair, band_scales, cell_window).ravel()
            for cell_window in pair.fusion_grid.sample_cell_windows()
        ]
    )
    valid_count = max(np.isfinite(squared_changes).sum(), 1)
    return float(np.nansum(squared_changes, dtype=float) / valid_count)


def _predict_near_coarse_data(
    target: CoarseImage, candidates: Sequence[CandidatePredictor], window: Window
) -> Array:
    if target.has_data_near(window):
        return _select_first_valid(candidates, window)
    return np.full((target.source.band_count, *window.shape), np.nan, np.float32)


def _select_first_valid(candidates: Sequence[CandidatePredictor], window: Window) -> Array:
    """Take each pixel from the first candidate that predicts it."""
    values = candidates[0].predict(window)
    for predict, required_image in candidates[1:]:
        is_nodata = np.isnan(values[0])
        if not is_nodata.any():
            break
        if required_image is None or np.isfinite(required_image.read(window)[0, is_nodata]).any():
            values = np.where(is_nodata, predict(window), values)
    return values


def _blend_window(
    predictors: Sequence[WindowFunction],
    uncertainty_functions: Sequence[WindowFunction],
    window: Window,
) -> Array:
    first, second = (predict(window) for predict in predictors)
    first_uncertainty, second_uncertainty = (compute(window) for compute in uncertainty_functions)
    with np.errstate(invalid="ignore"):
        second_weight = first_uncertainty / (first_uncertainty + second_uncertainty)
    blended = first + np.nan_to_num(second_weight, nan=0.5) * (second - first)
    return np.where(np.isnan(first), second, np.where(np.isnan(second), first, blended))


def _compute_squared_change(pair: PredictionPair, band_scales: Array, cell_window: Window) -> Array:
    change = pair.read_cells(cell_window).change
    return np.square(change / band_scales).mean(axis=0, keepdims=True)


def _compute_uncertainty(
    pair: PredictionPair, band_scales: Array, change_floor: float, window: Window
) -> Array:
    """Return the local RMS coarse change times the interval in days, for each fine pixel."""
    ratio, margin = pair.fusion_grid.ratio, compute_gaussian_radius(_CHANGE_SIGMA)
    cell_window = compute_cell_window(window, ratio).pad(CUBIC_RADIUS)
    squared_change = _compute_squared_change(pair, band_scales, cell_window.pad(margin))
    squared_change = crop_margin(apply_gaussian_filter(squared_change, _CHANGE_SIGMA), margin)
    uncertainty = np.sqrt(squared_change + np.float32(change_floor)) * pair.interval_days
    return np.maximum(upsample_cubic(uncertainty, cell_window, window, ratio), 0)
