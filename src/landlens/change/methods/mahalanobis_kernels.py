"""Numba kernels of the `auto` method. Inner loops run along rows, so that they vectorise."""

import numpy as np

from landlens.array_types import Array
from landlens.numerics.jit import compile_kernel

# One pixel for the edge filter and two for the smoothing filter.
HALO = 3
# Fraction of an edge's height that blur and residual misregistration can explain.
_EDGE_TOLERANCE = np.float32(0.15)
# Relative error of the fitted gain, which affects pixels that are bright on both dates.
_GAIN_TOLERANCE = np.float32(0.06)
# Around a difference of over 10 standard deviations, the score ramps to zero as the difference
# falls from 1/2 to 1/3 of the local peak. Squared, for comparison with mean squares.
_STRONG_CHANGE, _RAMP_TOP, _RAMP_BOTTOM = np.array([10, 1 / 2, 1 / 3], np.float32) ** 2
_GAUSSIAN_WEIGHTS = np.exp(-0.5 * np.arange(-2, 3) ** 2).astype(np.float32)


@compile_kernel
def compute_squared_distances(
    before: Array,
    after: Array,
    standardisation: Array,
    bounds: Array,
    centres: Array,
    mean_differences: Array,
    whitening_matrices: Array,
) -> tuple[Array, Array, Array]:
    """Compute each pixel's squared Mahalanobis distance under the model of its cluster.

    `before` and `after` have shape (bands, height, width). The other parameters are the fields
    of `ClusterMahalanobisScorer`.

    Returns
    -------
    squared_distances : (height, width) float32 array
    cluster_indices : (height, width) uint8 array
    planes : (3, height, width) float32 array
        Brightness of `before`, brightness of `after`, and mean squared difference.
    """
    band_count, height, width = before.shape
    squared_distances = np.empty((height, width), np.float32)
    cluster_indices = np.zeros((height, width), np.uint8)
    planes = np.zeros((3, height, width), np.float32)
    row_buffer = np.empty((2, band_count, width), np.float32)
    min_distance, accumulator = np.empty(width, np.float32), np.empty(width, np.float32)
    band_weight = np.float32(1 / band_count)
    for y in range(height):
        for date in range(2):
            brightness = planes[date, y]
            for band in range(band_count):
                line, standardised = (after if date else before)[band, y], row_buffer[date, band]
                scale, offset = standardisation[date, 0, band], standardisation[date, 1, band]
                low, high = bounds[0, band], bounds[1, band]
                for x in range(width):
                    standardised[x] = min(max(line[x] * scale + offset, low), high)
                    brightness[x] += standardised[x] * band_weight

        min_distance[:] = np.inf
        clusters = cluster_indices[y]
        for cluster in range(len(centres)):
            accumulator[:] = 0
            for band in range(band_count):
                line, centre = row_buffer[0, band], centres[cluster, band]
                for x in range(width):
                    accumulator[x] += (line[x] - centre) * (line[x] - centre)
            for x in range(width):
                clusters[x] = np.uint8(cluster) if accumulator[x] < min_distance[x] else clusters[x]
                min_distance[x] = min(accumulator[x], min_distance[x])

        # The whitening matrices are lower triangular, so each component needs only the bands
        # whose differences have already replaced `after` in `row_buffer`.
        total, mean_square = squared_distances[y], planes[2, y]
        total[:] = 0
        for component in range(band_count):
            before_line, difference = row_buffer[0, component], row_buffer[1, component]
            means = mean_differences[:, component].copy()
            for x in range(width):
                difference[x] -= before_line[x] + means[clusters[x]]
                mean_square[x] += difference[x] * difference[x] * band_weight
            accumulator[:] = 0
            for band in range(component + 1):
                line, weights = row_buffer[1, band], whitening_matrices[:, component, band].copy()
                for x in range(width):
                    accumulator[x] += weights[clusters[x]] * line[x]
            for x in range(width):
                total[x] += accumulator[x] * accumulator[x]
    return squared_distances, cluster_indices, planes


@compile_kernel
def _compute_local_extrema(plane: Array, valid: Array, y: int, low: Array, high: Array) -> None:
    """Write the valid 3 x 3 minimum and maximum around pixel (y, x + 1) to `low[x]`, `high[x]`."""
    width = plane.shape[1]
    column_low = np.full(width, np.inf, np.float32)
    column_high = np.full(width, -np.inf, np.float32)
    for row in range(y - 1, y + 2):
        line, is_valid = plane[row], valid[row]
        for x in range(width):
            value = line[x]
            column_low[x] = min(column_low[x], value if is_valid[x] else np.float32(np.inf))
            column_high[x] = max(column_high[x], value if is_valid[x] else np.float32(-np.inf))
    for x in range(width - 2):
        low[x] = min(column_low[x], column_low[x + 1], column_low[x + 2])
        high[x] = max(column_high[x], column_high[x + 1], column_high[x + 2])


@compile_kernel
def suppress_edge_responses(
    squared_distances: Array, cluster_indices: Array, planes: Array, valid: Array, variances: Array
) -> Array:
    """Return distances, attenuated at edges common to both dates and around strong changes.

    The first three parameters are the results of `compute_squared_distances`. Invalid pixels and
    the one-pixel border are 0.
    """
    height, width = squared_distances.shape
    distances = np.zeros((height, width), np.float32)
    low, high = np.empty((3, width), np.float32), np.empty((3, width), np.float32)
    variance = np.empty(width, np.float32)
    one, zero = np.float32(1), np.float32(0)
    for y in range(1, height - 1):
        for plane in range(3):
            _compute_local_extrema(planes[plane], valid, y, low[plane], high[plane])
        clusters = cluster_indices[y, 1:]
        for x in range(width - 2):
            variance[x] = variances[clusters[x]]
        output_line, squared_line = distances[y, 1:], squared_distances[y, 1:]
        mean_square, is_valid = planes[2, y, 1:], valid[y, 1:]
        before_brightness, after_brightness = planes[0, y, 1:], planes[1, y, 1:]
        for x in range(width - 2):
            tolerance = _EDGE_TOLERANCE * min(high[0, x] - low[0, x], high[1, x] - low[1, x])
            tolerance += _GAIN_TOLERANCE * max(min(before_brightness[x], after_brightness[x]), zero)
            distance = np.sqrt(squared_line[x] / (one + tolerance * tolerance / variance[x]))
            peak = high[2, x]
            ramp = (mean_square[x] / peak - _RAMP_BOTTOM) / (_RAMP_TOP - _RAMP_BOTTOM)
            weight = min(max(ramp, zero), one)
            distance *= weight if peak > _STRONG_CHANGE * variance[x] else one
            output_line[x] = distance if is_valid[x] else zero
    return distances


@compile_kernel
def smooth_scores(scores: Array, valid: Array) -> Array:
    """Apply a 5 x 5 Gaussian filter over valid pixels, and crop `HALO` pixels from each edge.

    Each neighbour is capped at twice the centre pixel's score, so that a strong change is not
    dilated and keeps its area. Invalid pixels are NaN.
    """
    height, width = scores.shape[0] - 2 * HALO, scores.shape[1] - 2 * HALO
    smoothed = np.empty((height, width), np.float32)
    total, weights = np.empty(width, np.float32), np.empty(width, np.float32)
    for y in range(height):
        centre_line = scores[y + HALO, HALO:]
        total[:], weights[:] = 0, 0
        for dy in range(5):
            for dx in range(5):
                weight = _GAUSSIAN_WEIGHTS[dy] * _GAUSSIAN_WEIGHTS[dx]
                line, is_valid = scores[y + 1 + dy, 1 + dx :], valid[y + 1 + dy, 1 + dx :]
                for x in range(width):
                    total[x] += weight * min(line[x], centre_line[x] + centre_line[x])
                    weights[x] += weight * np.float32(is_valid[x])
        output_line, is_valid = smoothed[y], valid[y + HALO, HALO:]
        for x in range(width):
            output_line[x] = total[x] / weights[x] if is_valid[x] else np.nan
    return smoothed
