"""Automatic colour equalisation (ACE; Rizzi, Gatta and Marini, 2003).

Each pixel becomes the inverse-distance-weighted sum of its clipped differences from all other
pixels. For a fixed intensity that sum is a convolution, so it is tabulated for a few intensity
levels on a lattice and interpolated, following Getreuer (2012).
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from landlens.array_types import Array
from landlens.geometry.grid import Window
from landlens.numerics.jit import compile_kernel
from landlens.numerics.lattice import CellLattice, subsample_thumbnail

# Slope of the saturating function that is applied to intensity differences.
SLOPE = 4.0
_LEVEL_COUNT = 17
_CELL_COUNT = 64
_MAX_THUMBNAIL_SIZE = 512
# The mean inverse distance from the centre of a unit square to its points.
_CENTRE_CELL_WEIGHT = 3.525


@dataclass(frozen=True, eq=False)
class ColourEqualiser:
    """A lookup table of shape (bands, cell rows, cell columns, levels from 0 to `white_level`)."""

    table: Array
    lattice: CellLattice
    white_level: float

    @classmethod
    def fit(cls, thumbnail: Array, white_level: float, step: int = 1) -> ColourEqualiser:
        """Fit to a (bands, rows, columns) thumbnail of every `step`-th pixel, with NaN as nodata.

        The output of the equaliser spans 0 to `white_level`.
        """
        thumbnail, step = subsample_thumbnail(thumbnail, step, _MAX_THUMBNAIL_SIZE)
        lattice = CellLattice.from_thumbnail(thumbnail, step, _CELL_COUNT)
        cell_pixels = lattice.group_pixels(thumbnail / white_level)
        difference_sums = [
            np.nansum(np.clip(SLOPE * (level - cell_pixels), -1, 1), axis=-1)
            for level in np.linspace(0, 1, _LEVEL_COUNT, dtype=np.float32)
        ]
        weights = _convolve_inverse_distance(np.isfinite(cell_pixels[0]).sum(axis=-1))
        table = _convolve_inverse_distance(np.stack(difference_sums)) / weights.clip(1e-9)
        table = np.ascontiguousarray(np.moveaxis(table, 0, -1), np.float32)
        unscaled = cls(table, lattice, white_level)

        valid = np.isfinite(thumbnail).all(axis=0)
        contrast = unscaled(np.nan_to_num(thumbnail), Window(0, 0, *valid.shape), step)[:, valid]
        # Grey world and white patch: zero contrast maps to mid-grey, and the maximum to white.
        max_contrast = max(float(np.quantile(np.abs(contrast), 0.998)), 0.1) if valid.any() else 1
        return replace(unscaled, table=white_level * (0.5 + 0.5 * table / np.float32(max_contrast)))

    def __call__(self, values: Array, window: Window, stride: int = 1) -> Array:
        """Equalise (bands, rows, columns) values in `window`, subsampled by `stride`."""
        max_level = _LEVEL_COUNT - 1
        levels = np.clip(values * np.float32(max_level / self.white_level), 0, max_level)
        rows, columns = self.lattice.compute_cell_coordinates(window, stride)
        return _interpolate_table(self.table, levels, rows, columns)


def _convolve_inverse_distance(planes: Array) -> Array:
    """Return, at each cell, the sum over all cells of their value divided by their distance."""
    row_count, column_count = planes.shape[-2:]
    fft_shape = (2 * row_count, 2 * column_count)
    distances = np.hypot(*np.ix_(*(np.fft.fftfreq(n, 1 / n) for n in fft_shape)))
    distances[0, 0] = 1 / _CENTRE_CELL_WEIGHT
    spectrum = np.fft.rfft2(planes, fft_shape) * np.fft.rfft2(1 / distances)
    return np.fft.irfft2(spectrum, fft_shape)[..., :row_count, :column_count]


@compile_kernel
def _interpolate_table(table: Array, levels: Array, rows: Array, columns: Array) -> Array:
    """Interpolate `table` trilinearly at fractional rows, columns and levels."""
    result = np.empty(levels.shape, np.float32)
    max_row, max_column, max_level = table.shape[1] - 1, table.shape[2] - 1, table.shape[3] - 1
    for band in range(len(levels)):
        for y in range(len(rows)):
            top = int(rows[y])
            upper, lower = table[band, top], table[band, min(top + 1, max_row)]
            line = upper + (lower - upper) * np.float32(rows[y] - top)
            for x in range(len(columns)):
                left, level = int(columns[x]), min(int(levels[band, y, x]), max_level - 1)
                right, weight = min(left + 1, max_column), levels[band, y, x] - level
                start = line[left, level] + (line[left, level + 1] - line[left, level]) * weight
                end = line[right, level] + (line[right, level + 1] - line[right, level]) * weight
                result[band, y, x] = start + (end - start) * (columns[x] - left)
    return result
