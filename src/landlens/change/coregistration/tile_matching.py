"""Offsets between the dates in sampled tiles, measured by phase correlation."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from landlens.array_types import Array
from landlens.engine.block_engine import BlockEngine
from landlens.engine.blocks import Block
from landlens.geometry.grid import Grid, Window
from landlens.geometry.sampling import sample_windows
from landlens.io.source import Source

_MAX_BAND_COUNT = 4
# Standard deviation of the correlation peak, in pixels. Higher frequencies are mostly noise.
_PEAK_SIGMA = 1.0
# In standard deviations of the correlation surface. Unrelated tiles reach about 4.
_MIN_PEAK_HEIGHT = 6.0


class TileMatches(NamedTuple):
    """The tiles that have a correlation peak, out of the `tile_count` that have data.

    Attributes
    ----------
    positions, offsets : (matches, 2) array
        Tile centre, and offset of `after` from `before`, as (x, y) in pixels.
    peak_heights : (matches,) array
    tile_count : int
    """

    positions: Array
    offsets: Array
    peak_heights: Array
    tile_count: int


def match_tiles(
    engine: BlockEngine,
    before: Source,
    after: Source,
    grid: Grid,
    predict_offsets: Callable[[Array], Array] = np.zeros_like,
) -> TileMatches:
    """Match up to 36 tiles of `grid`, each near the offset predicted for its position."""
    tile_size = 128 if min(grid.shape) >= 256 else 64
    windows = [
        window
        for window in sample_windows(grid, tile_size, count_per_axis=6)
        if window.height >= min(tile_size // 2, grid.height)
        and window.width >= min(tile_size // 2, grid.width)
    ]
    positions = np.array([(w.col + w.width / 2, w.row + w.height / 2) for w in windows])
    initial_offsets = predict_offsets(positions).round()
    band_positions = np.linspace(0, before.band_count - 1, _MAX_BAND_COUNT)
    band_indices = np.unique(band_positions.round().astype(int)).tolist()
    match_tile = partial(
        _match_tile,
        before.take_bands(band_indices),
        after.take_bands(band_indices),
        dict(zip(windows, initial_offsets, strict=True)),
    )
    results = list(engine.collect_blocks("Co-registering", match_tile, grid, windows=windows))
    peaks = np.array([result or (0, 0, 0) for result in results], float)
    has_peak = peaks[:, 2] >= _MIN_PEAK_HEIGHT
    return TileMatches(
        positions[has_peak],
        (peaks[:, :2] + initial_offsets)[has_peak],
        peaks[has_peak, 2],
        sum(result is not None for result in results),
    )


def _match_tile(
    before: Source, after: Source, initial_offsets: Mapping[Window, Array], block: Block
) -> tuple[float, float, float] | None:
    """Return a tile's residual offset (x, y) and peak height, or None if it is mostly nodata."""
    after_grid = block.grid.translate(*initial_offsets[block.window])
    before_pixels, after_pixels = block.read(before), after.read(after_grid, block.window)
    valid = before_pixels.valid & after_pixels.valid
    if valid.mean() < 0.5 or min(valid.shape) < 16:
        return None
    height, width = valid.shape
    taper = np.outer(np.hanning(height), np.hanning(width)) ** 0.5
    if not valid.all():
        import cv2

        # A nodata edge has the same position on both dates, and would produce a peak at zero.
        taper *= np.minimum(cv2.distanceTransform(valid.view(np.uint8), cv2.DIST_L2, 3) / 8, 1)
    before_spectrum = _compute_spectrum(before_pixels.values, valid, taper)
    after_spectrum = _compute_spectrum(after_pixels.values, valid, taper)
    cross_power = after_spectrum * before_spectrum.conj()
    squared_frequencies = np.fft.fftfreq(height)[:, None] ** 2 + np.fft.rfftfreq(width) ** 2
    phases = (cross_power / (np.abs(cross_power) + 1e-20)).sum(axis=0)
    low_pass = np.exp(-2 * (np.pi * _PEAK_SIGMA) ** 2 * squared_frequencies)
    surface = np.fft.fftshift(np.fft.irfft2(phases * low_pass, valid.shape))
    row, column = np.unravel_index(surface.argmax(), surface.shape)
    if not (0 < row < height - 1 and 0 < column < width - 1) or not surface.std():
        return 0.0, 0.0, 0.0
    return (
        float(
            column - width // 2 + _interpolate_subpixel_peak(surface[row, column - 1 : column + 2])
        ),
        float(row - height // 2 + _interpolate_subpixel_peak(surface[row - 1 : row + 2, column])),
        float(surface[row, column] / surface.std()),
    )


def _compute_spectrum(values: Array, valid: Array, taper: Array) -> Array:
    centred = values - values.mean(axis=(1, 2), keepdims=True, where=valid)
    return np.fft.rfft2(centred * taper)


def _interpolate_subpixel_peak(samples: Array) -> float:
    """Return the peak of the Gaussian through three `samples`, relative to the middle one."""
    left, middle, right = np.log(np.maximum(samples, samples[1] * 1e-3))
    return float((left - right) / (2 * min(left - 2 * middle + right, -1e-9)))
