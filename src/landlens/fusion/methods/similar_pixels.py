"""Weighted means over spectrally similar pixels.

The kernels iterate over window offsets in the outer loop and over a row of pixels in the inner
loop, without branches, so that they vectorise. Inputs have a margin of one search radius, which the
outputs do not have. A NaN pixel is never similar.
"""

from __future__ import annotations

import numpy as np

from landlens.array_types import Array
from landlens.numerics.jit import compile_kernel

# Number of columns processed together, so that the working rows stay in the L1 cache.
STRIP_WIDTH = 256


def compute_spatial_weights(radius: int) -> Array:
    """Return ``1 / (1 + distance / radius)`` for each offset of the search window."""
    offsets = np.arange(-radius, radius + 1)
    return (1 / (1 + np.hypot(*np.meshgrid(offsets, offsets)) / radius)).astype(np.float32)


def average_similar_pixels(guide: Array, values: Array, radius: int, neighbour_count: int) -> Array:
    """Average `values` over the `neighbour_count` pixels most similar in `guide`.

    Similarity is the Euclidean distance over the bands of `guide`. The selected pixels are weighted
    by `compute_spatial_weights`.
    """
    weights = compute_spatial_weights(radius)
    # Offsets are sorted by distance: near pixels win ties, and later ones cause fewer insertions.
    rows, cols = np.divmod(np.argsort(-weights.ravel(), kind="stable"), len(weights))
    guide = np.where(np.isnan(values[:1]), np.float32(np.nan), guide)
    return _average_similar_pixels(
        guide, np.ascontiguousarray(values), rows, cols, weights[rows, cols], neighbour_count
    )


@compile_kernel
def _average_similar_pixels(
    guide: Array, values: Array, rows: Array, cols: Array, weights: Array, neighbour_count: int
) -> Array:
    radius = rows[0]
    height, width = guide.shape[1] - 2 * radius, guide.shape[2] - 2 * radius
    means = np.empty((len(values), height, width), np.float32)
    distances, max_distances = np.empty(STRIP_WIDTH, np.float32), np.empty(STRIP_WIDTH, np.float32)
    distance_bits, max_distance_bits = distances.view(np.int32), max_distances.view(np.int32)
    # Sorted neighbours of each pixel. A key packs the distance (high 32 bits) and the offset index.
    neighbour_keys = np.empty((STRIP_WIDTH, neighbour_count + 1), np.int64)
    empty_key = np.int64(0x7F800000) << 32  # The bit pattern of float32 infinity.
    is_closer = np.zeros(STRIP_WIDTH, np.uint8)
    is_any_closer = is_closer.view(np.uint64)
    for left in range(0, width, STRIP_WIDTH):
        size = min(STRIP_WIDTH, width - left)
        is_closer[:] = 0
        for y in range(height):
            neighbour_keys[:, 1:] = empty_key
            neighbour_keys[:, 0] = -1
            max_distances[:] = np.inf
            for offset in range(len(rows)):
                distances[:] = 0
                for band in range(len(guide)):
                    centre = guide[band, y + radius, left + radius :]
                    neighbour = guide[band, y + rows[offset], left + cols[offset] :]
                    for x in range(size):
                        distances[x] += (neighbour[x] - centre[x]) * (neighbour[x] - centre[x])
                for x in range(size):
                    is_closer[x] = distances[x] < max_distances[x]
                for group in range(STRIP_WIDTH // 8):
                    if is_any_closer[group]:
                        for x in range(8 * group, 8 * group + 8):
                            if is_closer[x]:
                                key = np.int64(distance_bits[x]) << 32 | offset
                                keys = neighbour_keys[x]
                                for rank in range(neighbour_count, 0, -1):
                                    keys[rank] = max(keys[rank - 1], min(keys[rank], key))
                                max_distance_bits[x] = keys[neighbour_count] >> 32
            for x in range(size):
                weight_sum = np.float32(0)
                means[:, y, left + x] = 0
                for key in neighbour_keys[x, 1:]:
                    if key != empty_key:
                        offset = key & 0xFFFFFFFF
                        weight_sum += weights[offset]
                        row, col = y + rows[offset], left + x + cols[offset]
                        for band in range(len(values)):
                            means[band, y, left + x] += weights[offset] * values[band, row, col]
                for band in range(len(values)):
                    means[band, y, left + x] /= weight_sum
    return means


def apply_joint_bilateral_filter(
    guide: Array, values: Array, stride: int, tap_radius: int, range_scale: float
) -> Array:
    """Average `values` over a lattice of neighbours, weighted by similarity in `guide`.

    The lattice extends `tap_radius` steps of `stride` pixels in each direction. A neighbour has
    weight 1/4 where its RMS difference over the bands of `guide` equals `range_scale`.
    """
    is_nodata = np.isnan(values[:1])
    return _apply_joint_bilateral_filter(
        np.where(is_nodata, np.float32(np.nan), guide),
        np.where(is_nodata, 0, values),
        stride,
        tap_radius,
        np.float32(1 / (len(guide) * range_scale**2)),
    )


@compile_kernel
def _apply_joint_bilateral_filter(
    guide: Array, values: Array, stride: int, tap_radius: int, distance_scale: np.float32
) -> Array:
    radius = stride * tap_radius
    height, width = guide.shape[1] - 2 * radius, guide.shape[2] - 2 * radius
    means = np.zeros((len(values), height, width), np.float32)
    weights, weight_sums = np.empty(STRIP_WIDTH, np.float32), np.empty(STRIP_WIDTH, np.float32)
    zero, one = np.float32(0), np.float32(1)
    for left in range(0, width, STRIP_WIDTH):
        size = min(STRIP_WIDTH, width - left)
        for y in range(height):
            weight_sums[:] = 0
            for row in range(y, y + 2 * radius + 1, stride):
                for col in range(left, left + 2 * radius + 1, stride):
                    # `weights` first accumulates the squared distances.
                    weights[:] = 0
                    for band in range(len(guide)):
                        centre = guide[band, y + radius, left + radius :]
                        neighbour = guide[band, row, col:]
                        for x in range(size):
                            weights[x] += (neighbour[x] - centre[x]) * (neighbour[x] - centre[x])
                    for x in range(size):
                        base = one + distance_scale * weights[x]
                        weights[x] = one / (base * base) if base == base else zero
                        weight_sums[x] += weights[x]
                    for band in range(len(values)):
                        sums, neighbour = means[band, y, left:], values[band, row, col:]
                        for x in range(size):
                            sums[x] += weights[x] * neighbour[x]
            for band in range(len(values)):
                sums = means[band, y, left:]
                for x in range(size):
                    sums[x] /= weight_sums[x]
    return means
