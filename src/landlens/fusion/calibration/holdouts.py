"""Withholding each fine date in turn, to calibrate the prediction and to evaluate it.

The method predicts sample windows of each withheld date once. A second pass over those predictions
evaluates each date with weights that were fitted without it.
"""

from __future__ import annotations

import datetime
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from landlens.array_types import Array
from landlens.engine.atomic_files import write_array
from landlens.engine.blocks import Block
from landlens.evaluation.image_metrics import SSIM_HALO, ImageMetrics
from landlens.fusion.calibration.blending import (
    BlendSample,
    BlendWeights,
    fit_blend_weights,
    sum_blend_products,
)
from landlens.fusion.calibration.error_model import ErrorModel, ErrorSample
from landlens.fusion.calibration.interpolation_terms import StepInterpolator
from landlens.fusion.calibration.registration import estimate_offsets
from landlens.fusion.calibration.self_check import DateScores, SelfCheck, score_block
from landlens.fusion.inputs.image_pairs import FineImage, FusionGrid, WindowFunction
from landlens.fusion.inputs.reference_set import ReferenceSet
from landlens.fusion.methods.base import FusionMethod
from landlens.fusion.reference_selection import select_references
from landlens.geometry.grid import Window
from landlens.workflow.job_context import JobContext

_MIN_LONG_SERIES_COUNT = 5
# A grid with at most this many pixels per side is evaluated completely, and a larger one on 3 x 3
# windows of `_SAMPLE_WINDOW_SIZE`.
_MAX_COMPLETE_SIZE = 512
_SAMPLE_WINDOW_SIZE = 128
# The number of pixels per date from which error quantiles are estimated.
_ERROR_SAMPLE_SIZE = 4000

# Applies a block function to the sample windows, with a progress label.
_WindowMapper = Callable[[str, Callable[[Block], Any]], Iterator[Any]]


@dataclass(frozen=True, eq=False)
class Calibration:
    """What the withheld dates determine about the predictions of a series."""

    reference_count: int
    # See `estimate_offsets`.
    offsets: Mapping[datetime.date, Array]
    # None for a method that is not blended.
    blend_weights: BlendWeights | None
    error_model: ErrorModel
    withheld_date_count: int


class _Holdout(NamedTuple):
    """A withheld image, and the directory that holds the method's predictions of it."""

    image: FineImage
    interpolator: StepInterpolator
    directory: Path
    # Fitted without this date.
    blend_weights: BlendWeights | None = None

    def get_prediction_path(self, block: Block) -> Path:
        return self.directory / f"{block.window.row}_{block.window.col}.npy"


def run_holdouts(
    context: JobContext,
    method: FusionMethod,
    reference_set: ReferenceSet,
    reference_count: int,
    scored_band_names: Sequence[str] | None,
) -> tuple[Calibration, SelfCheck | None]:
    """Calibrate `method`, and evaluate it unless `scored_band_names` is None."""
    grid, windows = reference_set.fusion_grid.grid, _sample_windows(reference_set.fusion_grid)
    map_windows = partial(context.collect_blocks, grid=grid, halo=SSIM_HALO, windows=windows)
    images = [reference.fine for reference in reference_set.references]
    offsets = estimate_offsets(context, images, windows) if method.is_blended else {}
    holdouts = _list_holdouts(context, method, reference_set, reference_count, offsets)
    blend_weights, holdouts = _predict_holdouts(map_windows, method, reference_set, holdouts)
    prior_model = ErrorModel.from_prior(reference_set.coarse_series.band_scales)
    error_model, date_scores = _evaluate_holdouts(
        map_windows, holdouts, prior_model, method.title, scored_band_names
    )
    calibration = Calibration(reference_count, offsets, blend_weights, error_model, len(holdouts))
    return calibration, SelfCheck(date_scores, error_model.scale) if date_scores else None


def _list_holdouts(
    context: JobContext,
    method: FusionMethod,
    reference_set: ReferenceSet,
    reference_count: int,
    offsets: Mapping[datetime.date, Array],
) -> list[_Holdout]:
    references, holdouts = reference_set.references, []
    if len(references) < 2 + method.requires_two_references:
        return []
    # The ends of a series are extrapolated, so they only calibrate the errors of short series.
    for withheld in references if len(references) < _MIN_LONG_SERIES_COUNT else references[1:-1]:
        others = [reference for reference in references if reference is not withheld]
        step = select_references(
            withheld.coarse, others, reference_count, method.requires_two_references
        )
        step = replace(step, is_holdout=True)
        interpolator = StepInterpolator.from_step(step, reference_count, offsets)
        directory = context.create_cache_directory(step.stage_directory)
        holdouts.append(_Holdout(withheld.fine, interpolator, directory))
    return holdouts


def _predict_holdouts(
    map_windows: _WindowMapper,
    method: FusionMethod,
    reference_set: ReferenceSet,
    holdouts: Sequence[_Holdout],
) -> tuple[BlendWeights | None, list[_Holdout]]:
    """Store the predictions; return the fitted weights, and `holdouts` with their own weights."""
    powers = [item.interpolator.mean_anomaly_power for item in holdouts if _is_interior(item)]
    noise_power, samples = float(np.median(powers or [0])), {}
    for holdout in holdouts:
        interpolator, step = holdout.interpolator, holdout.interpolator.step
        reference_set.image_cache.load_images([holdout.image.cached_image, *step.cached_images])
        is_blended = method.is_blended and interpolator.is_two_sided
        predict = partial(
            _predict_block,
            holdout,
            method.build_predictor(step),
            noise_power if is_blended else None,
        )
        sums, pixel_counts = zip(*map_windows(f"Withholding {step.date}", predict), strict=True)
        if pixel_count := sum(pixel_counts):
            moments = sum(sums) / pixel_count
            samples[step.date] = BlendSample(interpolator.effective_days, pixel_count, moments)
    if not samples:
        return BlendWeights.from_prior() if method.is_blended else None, list(holdouts)
    blend_weights, fits = fit_blend_weights(list(samples.values()), noise_power)
    fits_by_date = dict(zip(samples, fits, strict=True))
    return blend_weights, [
        holdout._replace(blend_weights=fits_by_date.get(holdout.image.date)) for holdout in holdouts
    ]


def _evaluate_holdouts(
    map_windows: _WindowMapper,
    holdouts: Sequence[_Holdout],
    prior_model: ErrorModel,
    method_title: str,
    scored_band_names: Sequence[str] | None,
) -> tuple[ErrorModel, list[DateScores]]:
    """Return the calibrated `prior_model`, and the scores of the interior dates."""
    samples, date_scores, squared_errors = [], [], np.zeros(2)
    for holdout in holdouts:
        step = holdout.interpolator.step
        band_names = scored_band_names if _is_interior(holdout) else None
        evaluate = partial(_evaluate_block, holdout, prior_model, band_names)
        block_ratios, sums, metrics = zip(
            *map_windows(f"Evaluating {step.date}", evaluate), strict=True
        )
        ratios = np.hstack(block_ratios)
        stride = ratios.shape[1] // _ERROR_SAMPLE_SIZE | 1
        samples.append(ErrorSample(ratios[:, ::stride].copy(), holdout.image.clear_fraction))
        squared_errors += np.sum(sums, axis=0)
        if band_names and ratios.size:
            date_scores.append(DateScores.from_blocks(step, method_title, metrics, samples[-1]))
        shutil.rmtree(holdout.directory, ignore_errors=True)
    error_model = prior_model.calibrate(samples)
    if squared_errors.all():
        gap_factor = max(float(np.sqrt(squared_errors[1] / squared_errors[0])), 1.0)
        error_model = replace(error_model, gap_factor=gap_factor)
    return error_model, date_scores


def _is_interior(holdout: _Holdout) -> bool:
    return bool(holdout.interpolator.step.before and holdout.interpolator.step.after)


def _sample_windows(fusion_grid: FusionGrid) -> list[Window]:
    if max(fusion_grid.covered_window.shape) <= _MAX_COMPLETE_SIZE:
        return fusion_grid.sample_pixel_windows(_MAX_COMPLETE_SIZE // 2, 2)
    return fusion_grid.sample_pixel_windows(_SAMPLE_WINDOW_SIZE, 3)


def _predict_block(
    holdout: _Holdout, predict: WindowFunction, noise_power: float | None, block: Block
) -> tuple[Array | int, int]:
    """Store the prediction of `block`; return its blending sums unless `noise_power` is None."""
    fused = predict(block.padded_window)
    write_array(holdout.get_prediction_path(block), fused)
    if noise_power is None:
        return 0, 0
    observed = holdout.image.read(block.window)
    return sum_blend_products(
        holdout.interpolator, noise_power, block.crop_halo(fused), observed, block.window
    )


def _evaluate_block(
    holdout: _Holdout,
    error_model: ErrorModel,
    band_names: Sequence[str] | None,
    block: Block,
) -> tuple[Array, list[float], list[ImageMetrics]]:
    """Return the error ratios, the squared errors of prediction and interpolation, and scores."""
    window, interpolator = block.padded_window, holdout.interpolator
    predicted, terms = np.load(holdout.get_prediction_path(block)), interpolator.read_terms(window)
    if holdout.blend_weights:
        predicted = holdout.blend_weights.blend(interpolator, terms, predicted, window)
    observed = holdout.image.read(window)
    expected_error = error_model.compute_expected_error(interpolator, terms, predicted)
    is_valid = block.crop_halo(np.isfinite(expected_error + observed[0]))
    errors, interpolation_errors = (
        block.crop_halo(values - observed)[:, is_valid]
        for values in (predicted, terms.interpolation.values)
    )
    ratios = np.abs(errors) / block.crop_halo(expected_error)[is_valid]
    sums = [np.square(values, dtype=float).sum() for values in (errors, interpolation_errors)]
    metrics = []
    if band_names:
        metrics = score_block(block, interpolator, terms, predicted, holdout.image, band_names)
    return ratios, sums, metrics
