"""Texture features of a height raster. Saved models depend on the features and their order."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
from scipy import ndimage

from landlens.array_types import Array
from landlens.io.backend import Pixels

# The first two bands are height and intensity. Further bands are probably derived features.
_TEXTURE_BAND_COUNT = 2
_GRADIENT_RADIUS = 2


def compute_height_features(height: Pixels, radii: Sequence[int]) -> Array:
    """Return the height bands and their texture as float32 (features, rows, columns).

    A pixel's features depend on the valid pixels within `max(radii)` of it. Invalid pixels are 0.
    """
    planes = list(height.values)
    for band in height.values[:_TEXTURE_BAND_COUNT].astype(np.float64):
        for radius in radii:
            planes += _compute_window_statistics(band, height.valid, radius)
        planes += _compute_gradient_features(band, height.valid)
    features = np.array(planes, np.float32).reshape(-1, *height.valid.shape)
    features[:, ~height.valid] = 0
    return features


def _compute_window_statistics(band: Array, valid: Array, radius: int) -> Iterator[Array]:
    """Yield the local mean, standard deviation, and distances to the local minimum and maximum."""
    mean, mean_square = compute_local_means([band, band**2], valid, radius)
    yield mean
    yield np.sqrt(np.maximum(mean_square - mean**2, 0))
    yield band - ndimage.minimum_filter(np.where(valid, band, np.inf), 2 * radius + 1)
    yield ndimage.maximum_filter(np.where(valid, band, -np.inf), 2 * radius + 1) - band


def _compute_gradient_features(band: Array, valid: Array) -> Iterator[Array]:
    """Yield the structure tensor's two root eigenvalues and coherence, then roughness and slope."""
    padded = np.pad(band, 1)
    above, below = padded[:-2, 1:-1], padded[2:, 1:-1]
    left, right = padded[1:-1, :-2], padded[1:-1, 2:]
    dx, dy = (right - left) / 2, (below - above) / 2
    laplacian = below + above + right + left - 4 * band
    xx, yy, xy, roughness, mean_dx, mean_dy = compute_local_means(
        [dx**2, dy**2, dx * dy, np.abs(laplacian), dx, dy],
        ndimage.binary_erosion(valid),
        _GRADIENT_RADIUS,
    )
    trace, anisotropy = xx + yy, np.sqrt((xx - yy) ** 2 + 4 * xy**2)
    yield np.sqrt((trace + anisotropy) / 2)
    yield np.sqrt(np.maximum(trace - anisotropy, 0) / 2)
    yield anisotropy / (trace + 1e-12)
    yield roughness
    yield np.sqrt(mean_dx**2 + mean_dy**2)


def compute_local_means(planes: Sequence[Array], valid: Array, radius: int) -> list[Array]:
    """Return the mean of each plane's valid pixels in square windows of `radius`."""
    valid_counts = np.maximum(_sum_windows(valid.astype(np.float64), radius), 1)
    return [_sum_windows(plane * valid, radius) / valid_counts for plane in planes]


def _sum_windows(plane: Array, radius: int) -> Array:
    # The running sum of `uniform_filter` would round differently in each block.
    box = np.ones(2 * radius + 1)
    row_sums = ndimage.correlate1d(plane, box, 1, mode="constant")
    return ndimage.correlate1d(row_sums, box, 0, mode="constant")
