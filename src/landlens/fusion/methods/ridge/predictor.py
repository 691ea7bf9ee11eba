"""Prediction of fine pixels with the scene-wide regression of the coarse change.

The regression is applied to every fine pixel. Its cell residuals are explained in part by a
regional slope, and the remainder is interpolated with a joint bilateral filter that the references
guide. Intermediate values are in standard deviations of the first reference.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from landlens.array_types import Array
from landlens.fusion.coarse_grid import (
    CUBIC_RADIUS,
    FILL_RADIUS,
    apply_gaussian_filter,
    compute_cell_window,
    compute_gaussian_radius,
    crop_margin,
    fill_nodata,
    upsample_cubic,
)
from landlens.fusion.inputs.image_pairs import PredictionPair, ReferencePair, WindowFunction
from landlens.fusion.methods.base import FusionMethod, compute_mean_squared_change
from landlens.fusion.methods.ridge.features import ReferenceStatistics
from landlens.fusion.methods.ridge.regression import (
    REGRESSION_MARGIN,
    ChangeRegression,
    WeightedReference,
    compute_slope_covariate,
    fit_change_regression,
    read_regression_data,
)
from landlens.fusion.methods.ridge.sensor_model import apply_high_pass_filter
from landlens.fusion.methods.similar_pixels import apply_joint_bilateral_filter
from landlens.geometry.grid import Window
from landlens.numerics.jit import compile_kernel

# Neighbourhood of the regional slope, in cells, and its ridge penalty relative to the scene-wide
# variance of the covariate.
_SLOPE_SIGMA = 4.0
_SLOPE_PENALTY = 1.5
# Unsharp masking of the residual, in cells.
_SHARPEN_SIGMA = 0.8
_BILATERAL_TAP_RADIUS = 3
_BILATERAL_RANGE_SCALE = 0.3
_MARGIN = (
    REGRESSION_MARGIN
    + compute_gaussian_radius(_SLOPE_SIGMA)
    + FILL_RADIUS
    + compute_gaussian_radius(_SHARPEN_SIGMA)
)


@dataclass(eq=False)
class RidgeMethod(FusionMethod):
    """Fusion by ridge regression with a sensor model estimated from the references."""

    title = "auto"
    joint_requires_both_valid = True
    is_blended = True

    _statistics: dict[ReferencePair, ReferenceStatistics] = field(default_factory=dict)

    def build_single_predictor(self, pair: PredictionPair) -> WindowFunction:
        return self._fit_predictor([pair], [1.0])

    def build_joint_predictor(
        self, first: PredictionPair, second: PredictionPair
    ) -> WindowFunction:
        band_scales = first.fine.standard_deviation
        first_uncertainty, second_uncertainty = (
            np.sqrt(compute_mean_squared_change(pair, band_scales)) * pair.interval_days
            for pair in (first, second)
        )
        total_uncertainty = first_uncertainty + second_uncertainty
        first_weight = second_uncertainty / total_uncertainty if total_uncertainty else 0.5
        return self._fit_predictor([first, second], [first_weight, 1 - first_weight])

    def _fit_predictor(
        self, pairs: Sequence[PredictionPair], weights: Sequence[float]
    ) -> WindowFunction:
        references = [
            WeightedReference(pair, self._get_statistics(pair.reference), np.float32(weight))
            for pair, weight in zip(pairs, weights, strict=True)
        ]
        radius = self.radius if self.window_size else pairs[0].fusion_grid.ratio
        stride = max(radius // _BILATERAL_TAP_RADIUS, 1)
        return partial(_predict_window, references, fit_change_regression(references), stride)

    def _get_statistics(self, reference: ReferencePair) -> ReferenceStatistics:
        if reference not in self._statistics:
            self._statistics[reference] = ReferenceStatistics.from_reference(self.engine, reference)
        return self._statistics[reference]


def _predict_window(
    references: Sequence[WeightedReference],
    regression: ChangeRegression,
    stride: int,
    window: Window,
) -> Array:
    ratio, radius = references[0].pair.fusion_grid.ratio, stride * _BILATERAL_TAP_RADIUS
    padded_window = window.pad(radius)
    cell_window = compute_cell_window(padded_window, ratio).pad(CUBIC_RADIUS)
    slope, intercept, residual = (
        crop_margin(array, _MARGIN)
        for array in _compute_residuals(references, regression, cell_window.pad(_MARGIN))
    )
    base_images, guides, features = [], [], []
    for pair, statistics, weight in references:
        values, guide = statistics.extractor.read_bands(padded_window)
        values = crop_margin(values, radius)
        denoised = np.ascontiguousarray(crop_margin(guide, radius))
        noise = (pair.fine.standardise(values) - denoised) * pair.fine.standard_deviation
        base_images.append(weight * (values - np.float32(regression.noise_decay) * noise))
        guides.append(guide)
        features.append(statistics.extractor.compute_features(denoised))
    change = apply_joint_bilateral_filter(
        np.concatenate(guides),
        upsample_cubic(residual, cell_window, padded_window, ratio),
        stride,
        _BILATERAL_TAP_RADIUS,
        _BILATERAL_RANGE_SCALE,
    )
    change += _combine_planes(regression.feature_weights, np.concatenate(features))
    slope_covariate = compute_slope_covariate(references, features)
    change += upsample_cubic(slope, cell_window, window, ratio) * slope_covariate
    change += upsample_cubic(intercept, cell_window, window, ratio)
    return sum(base_images, references[0].pair.fine.standard_deviation * change)


def _compute_residuals(
    references: Sequence[WeightedReference], regression: ChangeRegression, cell_window: Window
) -> tuple[Array, Array, Array]:
    """Split the regression residual into a regional slope, its intercept and a remainder."""
    data = read_regression_data(references, cell_window)
    residual = (
        data.change
        - _combine_planes(regression.feature_weights, data.features)
        - _combine_planes(regression.artefact_weights, data.artefacts)
    )
    covariate = apply_high_pass_filter(data.slope_covariate)
    variance = (
        apply_gaussian_filter(covariate * covariate, _SLOPE_SIGMA)
        + np.float32(_SLOPE_PENALTY) * regression.covariate_variance
    )
    covariance = apply_gaussian_filter(covariate * apply_high_pass_filter(residual), _SLOPE_SIGMA)
    slope = covariance / variance
    residual = fill_nodata(residual - slope * covariate)
    residual[:, data.is_target_nodata] = np.nan
    # Interpolation will blur the residual, so it is sharpened as far as the sensor fidelity allows.
    fidelity = np.mean(
        [reference.statistics.sensor_model.fidelity for reference in references], axis=0
    )
    residual += fidelity * (residual - apply_gaussian_filter(residual, _SHARPEN_SIGMA))
    intercept = slope * (covariate - data.slope_covariate)
    return fill_nodata(slope), fill_nodata(intercept), residual


@compile_kernel
def _combine_planes(weights: Array, planes: Array) -> Array:
    """Compute ``tensordot(weights, planes, 1)``; BLAS rounding would depend on the block shape."""
    _, height, width = planes.shape
    combined = np.zeros((len(weights), height, width), np.float32)
    for y in range(height):
        for band in range(len(weights)):
            sums = combined[band, y]
            for plane in range(len(planes)):
                line, weight = planes[plane, y], weights[band, plane]
                for x in range(width):
                    sums[x] += weight * line[x]
    return combined
