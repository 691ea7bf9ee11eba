"""NaN-aware image filters, and conversions between fine pixels and coarse cells.

A cell is a square of ``ratio`` x ``ratio`` fine pixels, aligned with the grid origin. Arrays have
shape (bands, rows, columns). Nodata is NaN, and a pixel is nodata in all of its bands or in none.
"""

from __future__ import annotations

import math

import numpy as np

from landlens.array_types import Array
from landlens.geometry.grid import Grid, Window
from landlens.geometry.sampling import sample_windows
from landlens.io.resampling import compute_cubic_weights
from landlens.io.resampling_kernels import apply_separable_filter
from landlens.numerics.integers import ceil_divide
from landlens.numerics.jit import compile_kernel

# Search radius of `fill_nodata`, in cells.
FILL_RADIUS = 8
# Support radius of the cubic convolution kernel, in cells.
CUBIC_RADIUS = 2


def compute_cell_window(pixel_window: Window, ratio: int) -> Window:
    """Return the smallest window of cells that contains `pixel_window`."""
    row, col = pixel_window.row // ratio, pixel_window.col // ratio
    bottom, right = ceil_divide(pixel_window.bottom, ratio), ceil_divide(pixel_window.right, ratio)
    return Window(row, col, bottom - row, right - col)


def compute_pixel_window(cell_window: Window, ratio: int) -> Window:
    """Return the window of fine pixels that `cell_window` covers."""
    return Window(*(coordinate * ratio for coordinate in cell_window))


def sample_subwindows(window: Window, size: int, count_per_axis: int) -> list[Window]:
    """Return evenly spaced sample windows inside `window`, in the coordinates of its grid."""
    return [
        sample._replace(row=sample.row + window.row, col=sample.col + window.col)
        for sample in sample_windows(Grid.from_shape(*window.shape), size, count_per_axis)
    ]


def crop_margin(values: Array, margin: int) -> Array:
    """Remove `margin` elements from both ends of the last two axes."""
    return values[..., margin : values.shape[-2] - margin, margin : values.shape[-1] - margin]


@compile_kernel
def compute_cell_means(values: Array, ratio: int) -> Array:
    """Average the valid pixels of each cell, and append the valid fraction as the last band."""
    band_count, height, width = values.shape
    means = np.empty((band_count + 1, height // ratio, width // ratio), np.float32)
    column_sums, column_counts = np.empty(width), np.empty(width)
    for band in range(band_count):
        for row in range(height // ratio):
            column_sums[:] = 0
            column_counts[:] = 0
            for y in range(row * ratio, (row + 1) * ratio):
                line = values[band, y]
                for x in range(width):
                    is_valid = line[x] == line[x]
                    column_sums[x] += line[x] if is_valid else 0.0
                    column_counts[x] += is_valid
            for col in range(width // ratio):
                total, count = 0.0, 0.0
                for x in range(col * ratio, (col + 1) * ratio):
                    total += column_sums[x]
                    count += column_counts[x]
                means[band, row, col] = total / count
                means[band_count, row, col] = count / (ratio * ratio)
    return means


def compute_gaussian_radius(sigma: float) -> int:
    """Return the radius at which `apply_gaussian_filter` truncates its kernel."""
    return math.ceil(2.5 * sigma)


def apply_gaussian_filter(values: Array, sigma: float) -> Array:
    """Smooth by normalised convolution over the valid pixels. Nodata pixels stay nodata."""
    if not sigma:
        return values
    radius = compute_gaussian_radius(sigma)
    taps = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2)
    valid = np.isfinite(values[:1])
    smoothed = _correlate_separable(np.where(valid, values, np.float32(0)), taps, taps, 0)
    weight_sums = _correlate_separable(valid.astype(np.float32), taps, taps, 0)
    weight_sums[~valid] = np.nan
    smoothed /= weight_sums
    return smoothed


def apply_subpixel_shift(values: Array, row_shift: float, col_shift: float) -> Array:
    """Translate by cubic convolution. Pixels whose kernel includes nodata keep their value."""
    if not (row_shift or col_shift):
        return values
    radius = CUBIC_RADIUS + math.floor(max(abs(row_shift), abs(col_shift)))
    offsets = np.arange(-radius, radius + 1)
    row_taps = compute_cubic_weights(offsets + row_shift)
    col_taps = compute_cubic_weights(offsets + col_shift)
    shifted = _correlate_separable(values, row_taps, col_taps, np.nan)
    return np.where(np.isnan(shifted), values, shifted)


@compile_kernel
def fill_nodata(values: Array) -> Array:
    """Fill nodata by inverse-distance weighting of the valid cells within `FILL_RADIUS`."""
    band_count, height, width = values.shape
    filled = values.copy()
    weighted_sums = np.empty(band_count)
    # Cumulative counts of valid cells along each row, to skip row segments that have none.
    valid_counts = np.zeros((height, width + 1), np.int32)
    for y in range(height):
        for x in range(width):
            valid_counts[y, x + 1] = valid_counts[y, x] + (not np.isnan(values[0, y, x]))
    for y in range(height):
        for x in range(width):
            if not np.isnan(values[0, y, x]):
                continue
            weighted_sums[:] = 0
            weight_sum = 0.0
            left, right = max(x - FILL_RADIUS, 0), min(x + FILL_RADIUS + 1, width)
            for row in range(max(y - FILL_RADIUS, 0), min(y + FILL_RADIUS + 1, height)):
                if valid_counts[row, right] == valid_counts[row, left]:
                    continue
                for col in range(left, right):
                    if not np.isnan(values[0, row, col]):
                        weight = 1.0 / ((row - y) ** 2 + (col - x) ** 2) ** 2
                        weight_sum += weight
                        for band in range(band_count):
                            weighted_sums[band] += weight * values[band, row, col]
            for band in range(band_count):
                filled[band, y, x] = weighted_sums[band] / weight_sum
    return filled


def upsample_nearest(values: Array, ratio: int) -> Array:
    """Repeat each cell `ratio` times along the last two axes."""
    return values.repeat(ratio, axis=-2).repeat(ratio, axis=-1)


def upsample_cubic(values: Array, cell_window: Window, pixel_window: Window, ratio: int) -> Array:
    """Interpolate the `values` of `cell_window` onto `pixel_window` by cubic convolution.

    `cell_window` must extend `CUBIC_RADIUS` cells beyond `pixel_window`.
    """

    def compute_taps(first_pixel: int, pixel_count: int, first_cell: int) -> tuple[Array, Array]:
        # Integer arithmetic makes the weights of a pixel independent of the window.
        pixels = np.arange(first_pixel, first_pixel + pixel_count)
        preceding_cells, remainders = np.divmod(2 * pixels + 1 - ratio, 2 * ratio)
        weights = compute_cubic_weights(np.arange(-1, 3)[:, None] - remainders / (2 * ratio))
        return preceding_cells - 1 - first_cell, weights.astype(np.float32)

    return apply_separable_filter(
        np.ascontiguousarray(values, np.float32),
        *compute_taps(pixel_window.row, pixel_window.height, cell_window.row),
        *compute_taps(pixel_window.col, pixel_window.width, cell_window.col),
    )


def _correlate_separable(
    values: Array, row_taps: Array, col_taps: Array, pad_value: float
) -> Array:
    band_count, height, width = values.shape
    radius = len(row_taps) // 2
    padded = np.full((band_count, height + 2 * radius, width + 2 * radius), pad_value, np.float32)
    crop_margin(padded, radius)[:] = values
    row_filter, col_filter = (
        (np.arange(length), np.repeat(taps.astype(np.float32)[:, None], length, axis=1))
        for taps, length in ((row_taps, height), (col_taps, width))
    )
    return apply_separable_filter(padded, *row_filter, *col_filter)
