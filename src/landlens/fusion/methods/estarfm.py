"""ESTARFM (Zhu, Chen, Gao, Chen and Masek 2010)."""

from __future__ import annotations

from functools import cache, partial

import numpy as np

from landlens.array_types import Array
from landlens.fusion.coarse_grid import crop_margin
from landlens.fusion.inputs.image_pairs import PredictionPair, WindowFunction
from landlens.fusion.methods.base import FusionMethod
from landlens.fusion.methods.similar_pixels import STRIP_WIDTH, compute_spatial_weights
from landlens.geometry.grid import Window
from landlens.numerics.jit import compile_kernel

_CLASS_COUNT = 4
_MIN_SIMILAR_PIXELS = 6
# Minimum mean coarse change for fitting a conversion coefficient, in standard deviations.
_MIN_COARSE_CHANGE = 0.4
_MAX_CONVERSION_COEFFICIENT = 5.0


class EstarfmMethod(FusionMethod):
    """Enhanced spatial and temporal adaptive reflectance fusion model."""

    title = "ESTARFM"
    default_window_size = 51
    requires_two_references = True
    joint_requires_both_valid = True

    def build_single_predictor(self, pair: PredictionPair) -> WindowFunction:
        # Two identical references show no change, so the conversion coefficient is 1.
        return self.build_joint_predictor(pair, pair)

    def build_joint_predictor(
        self, first: PredictionPair, second: PredictionPair
    ) -> WindowFunction:
        return partial(_predict_window, first, second, self.radius)


def _predict_window(
    first: PredictionPair, second: PredictionPair, radius: int, window: Window
) -> Array:
    padded_window = window.pad(radius)
    fine = np.stack([pair.fine.read(padded_window) for pair in (first, second)])
    first_coarse, target = first.read_coarse_images(padded_window)
    second_coarse, _ = second.read_coarse_images(padded_window)
    coarse = np.stack([first_coarse, second_coarse])
    standard_deviations = np.stack([first.fine.standard_deviation, second.fine.standard_deviation])
    return predict_estarfm(fine, coarse, target, first.fine.mean, standard_deviations, radius)


def predict_estarfm(
    fine: Array, coarse: Array, target: Array, mean: Array, standard_deviations: Array, radius: int
) -> Array:
    """Predict all bands with ESTARFM.

    Parameters
    ----------
    fine, coarse
        The two reference pairs, with shape (2, bands, rows, columns), including a margin of
        `radius`.
    target
        The coarse image of the date to predict, with shape (bands, rows, columns).
    mean
        Band means with shape (bands, 1, 1), subtracted to keep the float32 sums accurate.
    standard_deviations
        Of each fine reference, with shape (2, bands, 1, 1).
    radius
        The radius of the search window, in pixels.

    Returns
    -------
    ndarray
        The prediction, without the margin.
    """
    band_count = len(target)
    valid = np.isfinite(fine[:, 0].sum(axis=0) + coarse[:, 0].sum(axis=0) + target[0])
    scale = standard_deviations.mean(axis=0)
    fine_z, coarse_z, target_z = (
        np.where(valid, (image - mean) / scale, np.float32(0)) for image in (fine, coarse, target)
    )
    # Scaled so that similar pixels differ by less than 1 in every plane.
    guide = np.where(valid, fine * (_CLASS_COUNT / 2 / standard_deviations), np.float32(np.nan))
    weights = 1 / (1 - _compute_purity(fine, coarse, scale) + np.float32(1e-4))
    weights = np.where(valid, weights, np.float32(0))[None]
    weighted_planes = np.concatenate([weights, *((target_z - coarse_z) * weights)])
    # The pixel count and the regression moments, in the order of `_fit_conversion_coefficients`.
    moment_planes = np.concatenate(
        [
            valid[None].astype(np.float32),
            coarse_z.sum(axis=0),
            fine_z.sum(axis=0),
            (coarse_z * coarse_z).sum(axis=0),
            (coarse_z * fine_z).sum(axis=0),
            (fine_z * fine_z).sum(axis=0),
            coarse_z[1] - coarse_z[0],
        ]
    )
    weighted_sums, moments = _sum_similar_pixels(
        guide.reshape(-1, *valid.shape),
        weighted_planes,
        moment_planes,
        compute_spatial_weights(radius),
    )

    similar_count, shape = moments[0], moments.shape[1:]
    with np.errstate(invalid="ignore", divide="ignore"):
        window_change = _sum_windows(target_z - coarse_z, radius) / _sum_windows(valid, radius)
        similar_change = weighted_sums[1:].reshape(2, band_count, *shape) / weighted_sums[0]
        coefficients = _fit_conversion_coefficients(
            similar_count, *moments[1:].reshape(6, band_count, *shape)
        )
        predictions = crop_margin(fine, radius) + scale * np.where(
            similar_count >= _MIN_SIMILAR_PIXELS, coefficients * similar_change, window_change
        )
        magnitudes = np.abs(window_change)
        second_weight = (magnitudes[0] + 1e-10) / (magnitudes.sum(axis=0) + 2e-10)
    prediction = predictions[0] + second_weight * (predictions[1] - predictions[0])
    return np.where(crop_margin(valid, radius), prediction, np.nan).astype(np.float32)


def _compute_purity(fine: Array, coarse: Array, scale: Array) -> Array:
    """Return the correlation of each pixel's fine and coarse spectra; 1 for a pure coarse pixel."""
    if fine.shape[1] == 1:
        # Two points always correlate perfectly, so a single band uses their distance instead.
        return 1 / (1 + np.abs((fine - coarse) / scale).mean(axis=(0, 1)))
    fine, coarse = (image.reshape(-1, *image.shape[2:]) for image in (fine, coarse))
    fine, coarse = fine - fine.mean(axis=0), coarse - coarse.mean(axis=0)
    with np.errstate(invalid="ignore", divide="ignore"):
        norm = np.sqrt((fine * fine).sum(axis=0) * (coarse * coarse).sum(axis=0))
        correlation = (fine * coarse).sum(axis=0) / norm
    return np.where(np.isfinite(correlation), np.minimum(correlation, 1), np.float32(0.5))


def _fit_conversion_coefficients(
    similar_count: Array,
    sum_x: Array,
    sum_y: Array,
    sum_xx: Array,
    sum_xy: Array,
    sum_yy: Array,
    sum_coarse_change: Array,
) -> Array:
    """Return the slope of fine (y) on coarse (x) values where it is reliable, and 1 elsewhere."""
    sample_count = 2 * similar_count
    scatter_xx = sum_xx - sum_x * sum_x / sample_count
    scatter_xy = sum_xy - sum_x * sum_y / sample_count
    scatter_yy = sum_yy - sum_y * sum_y / sample_count
    slope = scatter_xy / scatter_xx
    table_size = 1 << int(sample_count.max()).bit_length()
    min_r_squared = _compute_critical_r_squared(table_size)[sample_count.astype(int)]
    is_significant = scatter_xy * scatter_xy > min_r_squared * scatter_xx * scatter_yy
    has_change = np.abs(sum_coarse_change) >= _MIN_COARSE_CHANGE * similar_count
    is_in_range = (slope > 0) & (slope <= _MAX_CONVERSION_COEFFICIENT)
    return np.where(is_significant & has_change & is_in_range, slope, np.float32(1))


@cache
def _compute_critical_r_squared(table_size: int) -> Array:
    """Return the R squared that passes the F-test at 5 %, indexed by the sample count."""
    from scipy.special import fdtri

    degrees_of_freedom = np.maximum(np.arange(table_size) - 2, 1)
    critical_f = fdtri(1, degrees_of_freedom, 0.95)
    return (critical_f / (critical_f + degrees_of_freedom)).astype(np.float32)


def _sum_windows(values: Array, radius: int) -> Array:
    """Sum each search window term by term; cumulative sums would round differently per block."""
    for _ in range(2):
        length = values.shape[-2] - 2 * radius
        sums = np.zeros((*values.shape[:-2], length, values.shape[-1]), np.float32)
        for start in range(2 * radius + 1):
            sums += values[..., start : start + length, :]
        values = np.ascontiguousarray(sums.swapaxes(-1, -2))
    return values


@compile_kernel
def _sum_similar_pixels(
    guide: Array, weighted_planes: Array, unweighted_planes: Array, spatial_weights: Array
) -> tuple[Array, Array]:
    """Sum both sets of planes over the neighbours within 1 of the centre in all of `guide`."""
    radius = len(spatial_weights) // 2
    height, width = guide.shape[1] - 2 * radius, guide.shape[2] - 2 * radius
    weighted_sums = np.empty((len(weighted_planes), height, width), np.float32)
    unweighted_sums = np.empty((len(unweighted_planes), height, width), np.float32)
    weighted_strip = np.empty((len(weighted_planes), STRIP_WIDTH), np.float32)
    unweighted_strip = np.empty((len(unweighted_planes), STRIP_WIDTH), np.float32)
    is_similar = np.empty(STRIP_WIDTH, np.float32)
    zero, one = np.float32(0), np.float32(1)
    for left in range(0, width, STRIP_WIDTH):
        size = min(STRIP_WIDTH, width - left)
        for y in range(height):
            weighted_strip[:] = 0
            unweighted_strip[:] = 0
            for dy in range(len(spatial_weights)):
                for dx in range(len(spatial_weights)):
                    row, col, weight = y + dy, left + dx, spatial_weights[dy, dx]
                    is_similar[:] = 1
                    for plane in range(len(guide)):
                        centre = guide[plane, y + radius, left + radius :]
                        neighbour = guide[plane, row, col:]
                        for x in range(size):
                            is_similar[x] *= one if abs(neighbour[x] - centre[x]) < one else zero
                    for plane in range(len(weighted_planes)):
                        sums, neighbour = weighted_strip[plane], weighted_planes[plane, row, col:]
                        for x in range(size):
                            sums[x] += weight * is_similar[x] * neighbour[x]
                    for plane in range(len(unweighted_planes)):
                        sums = unweighted_strip[plane]
                        neighbour = unweighted_planes[plane, row, col:]
                        for x in range(size):
                            sums[x] += is_similar[x] * neighbour[x]
            weighted_sums[:, y, left : left + size] = weighted_strip[:, :size]
            unweighted_sums[:, y, left : left + size] = unweighted_strip[:, :size]
    return weighted_sums, unweighted_sums
