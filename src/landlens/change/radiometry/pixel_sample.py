"""A systematic sample of pixels from both dates, with their local texture statistics."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import cv2
import numpy as np

from landlens.array_types import Array
from landlens.change.image_pair import ImagePair
from landlens.engine.block_engine import BlockEngine
from landlens.engine.blocks import Block
from landlens.geometry.grid import Window
from landlens.geometry.sampling import sample_windows

_TARGET_SAMPLE_SIZE, _MIN_SAMPLE_SIZE = 24_000, 2_000
_CORRELATION_WINDOW_SIZE = 7


class PixelSample(NamedTuple):
    """Pixels that are valid on both dates.

    Attributes
    ----------
    before, after : (bands, pixels) array
    correlations : (pixels,) array
        Local correlation of brightness between the dates.
    contrasts : (2, pixels) array
        Local standard deviation of brightness on each date.
    windows : sequence of Window
        The sampled windows of the pair's `overlap_grid`.
    """

    before: Array
    after: Array
    correlations: Array
    contrasts: Array
    windows: Sequence[Window]


def sample_pixels(engine: BlockEngine, pair: ImagePair) -> PixelSample:
    """Sample about 24,000 pixels of `pair`. Raises InputError if none is valid."""
    grid = pair.overlap_grid
    windows = sample_windows(grid, count_per_axis=6)
    sample = _subsample_windows(engine, pair, windows, sum(window.size for window in windows))
    if sample.shape[1] < _MIN_SAMPLE_SIZE:
        # Valid pixels are sparse, as in a corridor survey or between clouds: read the full grid.
        windows = list(grid.window.split(1024, 1024))
        count_valid = partial(_count_valid_pixels, pair)
        valid_counts = engine.collect_blocks("Sampling", count_valid, grid, windows=windows)
        sample = _subsample_windows(engine, pair, windows, sum(valid_counts))
    if not sample.shape[1]:
        raise pair.create_no_data_error()
    before, after = np.split(sample[3:], 2)
    return PixelSample(before, after, sample[0], sample[1:3], windows)


def _subsample_windows(
    engine: BlockEngine, pair: ImagePair, windows: Sequence[Window], pixel_count: int
) -> Array:
    # An odd stride does not select the same columns in every row.
    sample_block = partial(_sample_block, pair, pixel_count // _TARGET_SAMPLE_SIZE | 1)
    samples = engine.collect_blocks("Sampling", sample_block, pair.overlap_grid, windows=windows)
    return np.concatenate(list(samples), axis=1)


def _sample_block(pair: ImagePair, stride: int, block: Block) -> Array:
    """Return (3 + 2 * bands, pixels): local correlation, both local contrasts, all band values."""
    before, after = block.read(pair.before, "cubic"), block.read(pair.after, "cubic")
    valid = before.valid & after.valid
    rows, columns = (indices[::stride] for indices in np.nonzero(valid))

    def apply_box_filter(values: Array) -> Array:
        window_shape = (_CORRELATION_WINDOW_SIZE, _CORRELATION_WINDOW_SIZE)
        return cv2.blur(values * valid, window_shape)[rows, columns]

    valid_fraction = apply_box_filter(np.ones(valid.shape))
    x, y = (pixels.values.mean(axis=0, dtype=float) for pixels in (before, after))
    mean_x, mean_y, mean_xx, mean_yy, mean_xy = (
        apply_box_filter(values) / valid_fraction for values in (x, y, x * x, y * y, x * y)
    )
    # On constant pixels the variance is only rounding error, which must not correlate.
    rounding_errors = 1e-12 * np.array([mean_xx, mean_yy])
    variances = np.array([mean_xx - mean_x**2, mean_yy - mean_y**2]) + rounding_errors + 1e-30
    contrasts = np.sqrt(np.abs(variances))
    correlations = (mean_xy - mean_x * mean_y) / contrasts.prod(axis=0)
    return np.vstack(
        [correlations, contrasts, before.values[:, rows, columns], after.values[:, rows, columns]]
    )


def _count_valid_pixels(pair: ImagePair, block: Block) -> int:
    return int((block.read(pair.before).valid & block.read(pair.after).valid).sum())
