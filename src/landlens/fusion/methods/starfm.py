"""STARFM (Gao, Masek, Schwaller and Hall 2006).

Two rules follow the USDA program instead of the paper: a neighbour is rejected only if it fails
both the spectral and the temporal filter, and the temporal distance enters the weight only when
there are two reference pairs.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np

from landlens.array_types import Array
from landlens.fusion.coarse_grid import crop_margin
from landlens.fusion.inputs.image_pairs import PredictionPair, WindowFunction
from landlens.fusion.methods.base import FusionMethod
from landlens.fusion.methods.similar_pixels import STRIP_WIDTH, compute_spatial_weights
from landlens.geometry.grid import Window
from landlens.numerics.jit import compile_kernel

CLASS_COUNT = 4
# Measurement uncertainty of each sensor, in standard deviations of the band.
SENSOR_UNCERTAINTY = 0.1
# Distances below this number of standard deviations count as zero.
_ZERO_TOLERANCE = 1e-4
# Offsets accumulated per pass over a row, which avoids most loads and stores of the sums.
_UNROLL_FACTOR = np.uint64(8)


class StarfmMethod(FusionMethod):
    """Spatial and temporal adaptive reflectance fusion model."""

    title = "STARFM"

    def build_single_predictor(self, pair: PredictionPair) -> WindowFunction:
        return partial(_predict_window, [pair], self.radius)

    def build_joint_predictor(
        self, first: PredictionPair, second: PredictionPair
    ) -> WindowFunction:
        return partial(_predict_window, [first, second], self.radius)


def _predict_window(pairs: Sequence[PredictionPair], radius: int, window: Window) -> Array:
    padded_window = window.pad(radius)
    triplets = [
        (pair.fine.read(padded_window), *pair.read_coarse_images(padded_window)) for pair in pairs
    ]
    deviations = np.hstack([pair.fine.standard_deviation[:, 0] for pair in pairs])
    return np.stack(
        [
            predict_starfm_band(
                [[image[band] for image in triplet] for triplet in triplets],
                band_deviations,
                radius,
            )
            for band, band_deviations in enumerate(deviations)
        ]
    )


def predict_starfm_band(
    triplets: Sequence[Sequence[Array]], standard_deviations: Array, radius: int
) -> Array:
    """Predict one band with STARFM.

    Parameters
    ----------
    triplets
        For each reference pair: the fine reference, the coarse reference and the coarse target.
        Each has shape (rows, columns), including a margin of `radius`.
    standard_deviations
        The standard deviation of each fine reference.
    radius
        The radius of the search window, in pixels.

    Returns
    -------
    ndarray
        The prediction, without the margin.
    """
    scale = np.float32(np.mean(standard_deviations))
    # For each pair: the candidate value, the spectral distance and the temporal distance.
    candidates = [
        (fine + (target - coarse), np.abs(fine - coarse) / scale, np.abs(target - coarse) / scale)
        for fine, coarse, target in triplets
    ]

    def compute_threshold(distance_index: int) -> Array:
        distances = [
            crop_margin(np.where(np.isnan(candidate[0]), np.nan, candidate[distance_index]), radius)
            for candidate in candidates
        ]
        return np.fmax.reduce(distances) + np.float32(np.sqrt(2) * SENSOR_UNCERTAINTY)

    max_spectral, max_temporal = compute_threshold(1), compute_threshold(2)
    # Extra columns round the window width up to a multiple of the unroll factor.
    pad_width = -(2 * radius + 1) % int(_UNROLL_FACTOR)
    sums = np.zeros((2, *max_spectral.shape), np.float32)
    for (fine, _, _), (value, spectral, temporal), standard_deviation in zip(
        triplets, candidates, standard_deviations, strict=True
    ):
        weight = 1 / (spectral + np.float32(SENSOR_UNCERTAINTY))
        if len(triplets) > 1:
            weight /= temporal + np.float32(SENSOR_UNCERTAINTY)
        guide = np.where(np.isnan(value), np.float32(np.nan), fine)
        planes = np.empty((5, fine.shape[0], fine.shape[1] + pad_width), np.float32)
        planes[..., fine.shape[1] :] = np.nan
        np.stack([guide, spectral, temporal, weight, weight * value], out=planes[..., :-pad_width])
        _accumulate_similar_pixels(
            planes,
            np.float32(2 * standard_deviation / CLASS_COUNT),
            max_spectral,
            max_temporal,
            np.pad(compute_spatial_weights(radius), [(0, 0), (0, pad_width)]),
            sums,
        )
    with np.errstate(invalid="ignore"):
        prediction = sums[1] / sums[0]
    # A centre pixel with zero spectral or temporal distance takes all the weight.
    for value, spectral, temporal in reversed(candidates):
        is_exact = (np.minimum(spectral, temporal) < _ZERO_TOLERANCE) & ~np.isnan(value)
        np.copyto(prediction, crop_margin(value, radius), where=crop_margin(is_exact, radius))
    return prediction


@compile_kernel
def _accumulate_similar_pixels(
    planes: Array,
    similarity_threshold: np.float32,
    max_spectral: Array,
    max_temporal: Array,
    spatial_weights: Array,
    sums: Array,
) -> None:
    """Add the weights of accepted neighbours to ``sums[0]`` and their values to ``sums[1]``."""
    fine_plane, spectral_plane, temporal_plane = planes[0], planes[1], planes[2]
    weight_plane, value_plane = planes[3], planes[4]
    radius = len(spatial_weights) // 2
    _, height, width = sums.shape
    zero = np.float32(0)
    weight_sums, value_sums = np.empty(STRIP_WIDTH, np.float32), np.empty(STRIP_WIDTH, np.float32)
    for left in range(0, width, STRIP_WIDTH):
        size = np.uint64(min(STRIP_WIDTH, width - left))
        for y in range(height):
            centre = fine_plane[y + radius, left + radius :][:size]
            lower, upper = centre - similarity_threshold, centre + similarity_threshold
            spectral_limits, temporal_limits = max_spectral[y, left:], max_temporal[y, left:]
            weight_sums[:] = 0
            value_sums[:] = 0
            for dy in range(len(spatial_weights)):
                row, row_weights = y + dy, spatial_weights[dy]
                fine = fine_plane[row, left:]
                spectral, temporal = spectral_plane[row, left:], temporal_plane[row, left:]
                weights, weighted_values = weight_plane[row, left:], value_plane[row, left:]
                for first_dx in range(np.uint64(0), np.uint64(len(row_weights)), _UNROLL_FACTOR):
                    for x in range(size):
                        weight_sum, value_sum = weight_sums[x], value_sums[x]
                        for step in range(_UNROLL_FACTOR):
                            dx = first_dx + step
                            col = x + dx
                            is_similar = (fine[col] >= lower[x]) & (fine[col] <= upper[x])
                            is_accepted = is_similar & (
                                (spectral[col] < spectral_limits[x])
                                | (temporal[col] < temporal_limits[x])
                            )
                            weight = row_weights[dx] * weights[col]
                            weighted_value = row_weights[dx] * weighted_values[col]
                            weight_sum += weight if is_accepted else zero
                            value_sum += weighted_value if is_accepted else zero
                        weight_sums[x], value_sums[x] = weight_sum, value_sum
            sums[0, y, left:][:size] += weight_sums[:size]
            sums[1, y, left:][:size] += value_sums[:size]
