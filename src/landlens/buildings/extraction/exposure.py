"""A linear stretch that makes the network's input independent of exposure and bit depth.

The black and white levels are quantiles over small cells, weighted by each cell's relative
contrast. Clouds, snow and water are smooth, so they have little influence on either.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from landlens.array_types import Array
from landlens.geometry.grid import Grid
from landlens.geometry.sampling import sample_windows
from landlens.io.source import Source

# In pixels of the model: about the size of a house.
_CELL_SIZE = 32
# Cells along each axis. The denser sample is for a narrow footprint, such as a road corridor.
_CELL_COUNTS, _MIN_VALID_CELL_COUNT = (12, 48), 24
_MAX_RELATIVE_CONTRAST = 0.5
_MAX_BRIGHTNESS_RATIO = 3
_BLACK_QUANTILE, _WHITE_QUANTILE = 0.1, 0.85
# The white level leaves headroom: the networks tolerate dark imagery, but miss saturated roofs.
_TARGET_BLACK, _TARGET_WHITE = 20, 150
# Limits the amplification of noise in a featureless scene.
_MAX_CONTRAST_GAIN = 2.5


def normalise_exposure(rgb_source: Source, grid: Grid, *, subtract_black: bool = True) -> Source:
    """Stretch all bands equally to about 0-255, using statistics sampled on the model's `grid`.

    Without `subtract_black` only a gain is applied, which preserves the haze for a haze model.
    """
    cell_ranges = _sample_cell_ranges(rgb_source, grid)
    if not len(cell_ranges):
        return rgb_source
    black, white = _estimate_levels(*cell_ranges.T)
    if white <= 0:
        return rgb_source
    gain = _TARGET_WHITE / white
    if subtract_black:
        contrast_gain = (_TARGET_WHITE - _TARGET_BLACK) / max(white - black, 1e-6 * white)
        gain = min(contrast_gain, _MAX_CONTRAST_GAIN * gain)
    bands = tuple(
        replace(band, scale=band.scale * gain, offset=(band.offset - white) * gain + _TARGET_WHITE)
        for band in rgb_source.bands
    )
    return replace(rgb_source, bands=bands)


def _sample_cell_ranges(rgb_source: Source, grid: Grid) -> Array:
    """Return the 2nd and 98th percentiles of the brightness of each cell that has data."""
    for count_per_axis in _CELL_COUNTS:
        windows = sample_windows(grid, _CELL_SIZE, count_per_axis)
        cells = (rgb_source.read(grid, window) for window in windows)
        ranges = [
            np.quantile(values.mean(axis=0)[valid], (0.02, 0.98))
            for values, valid in cells
            if valid.any()
        ]
        if len(ranges) >= min(_MIN_VALID_CELL_COUNT, len(windows)):
            break
    return np.array(ranges, float)


def _estimate_levels(lows: Array, highs: Array) -> tuple[float, float]:
    """Return the black and white levels of the scene."""
    contrasts = np.divide(highs - lows, highs, out=np.zeros_like(highs), where=highs > 0)
    weights = contrasts.clip(1e-3, _MAX_RELATIVE_CONTRAST) ** 2
    # A cell at the edge of a cloud has a high contrast, so it is excluded by its brightness.
    is_outlier = highs > _MAX_BRIGHTNESS_RATIO * abs(
        _compute_weighted_quantile(highs, weights, 0.5)
    )
    lows, highs, weights = lows[~is_outlier], highs[~is_outlier], weights[~is_outlier]
    return (
        _compute_weighted_quantile(lows, weights, _BLACK_QUANTILE),
        _compute_weighted_quantile(highs, weights, _WHITE_QUANTILE),
    )


def _compute_weighted_quantile(values: Array, weights: Array, quantile: float) -> float:
    """Interpolate between the values, so that the result is continuous in `weights`."""
    order = np.argsort(values)
    positions = np.cumsum(weights[order]) - weights[order] / 2
    return float(np.interp(quantile * weights.sum(), positions, values[order]))
