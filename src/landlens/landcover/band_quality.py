"""Detection of bands without data, from a small sample of an image's pixels."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import islice

import numpy as np

from landlens.array_types import Array
from landlens.geometry.grid import Grid, Window
from landlens.geometry.sampling import sample_windows
from landlens.io.formats.tile_index import TileIndexBackend
from landlens.io.source import Source
from landlens.landcover.gap_filling import read_with_gaps

_WINDOW_SIZE = 16
_MAX_WINDOW_COUNT = 9
# A band with fewer valid pixels than this fraction of the median band's is excluded, not filled.
_MIN_VALID_FRACTION = 0.2


def find_sample_windows(image: Source) -> list[Window]:
    """Return small windows that contain data."""
    windows = [
        window
        for count_per_axis in (3, 4)
        for window in sample_windows(image.grid, _WINDOW_SIZE, count_per_axis)
    ]
    backend = image.backends[0]
    if isinstance(backend, TileIndexBackend) and backend.grid == image.grid:
        corners = (backend.bounds[:, :2] + backend.bounds[:, 2:] - _WINDOW_SIZE) // 2
        windows = [Window(row, col, _WINDOW_SIZE, _WINDOW_SIZE) for row, col in corners.tolist()]
    windows_with_data = (w for w in windows if read_with_gaps(image, image.grid, w).valid.any())
    return list(islice(windows_with_data, _MAX_WINDOW_COUNT))


def read_valid_pixels(source: Source, grid: Grid, windows: Iterable[Window]) -> Array:
    """Read the valid pixels of `windows` as (pixels, bands)."""
    samples = (source.read(grid, window) for window in windows)
    tables = [values[:, valid].T for values, valid in samples]
    return np.vstack([np.empty((0, source.band_count)), *tables])


def find_usable_bands(valid_counts: Array) -> list[int]:
    """Return the indices of the bands whose count of valid pixels is enough to fill the others."""
    if not valid_counts.any():
        return list(range(len(valid_counts)))
    median_count = np.median(valid_counts[valid_counts > valid_counts.max() / 2])
    return np.flatnonzero(valid_counts >= _MIN_VALID_FRACTION * median_count).tolist()


def count_valid_pixels_per_band(cube: Source) -> Array:
    """Count each band's valid pixels in the windows of `find_sample_windows`."""
    counts = np.zeros(cube.band_count)
    for window in find_sample_windows(cube):
        values, valid = read_with_gaps(cube, cube.grid, window)
        counts += np.isfinite(values[:, valid]).sum(axis=1)
    return counts
