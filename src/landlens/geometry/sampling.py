"""Systematic samples of windows for scene-wide statistics."""

import numpy as np

from landlens.geometry.grid import Grid, Window


def sample_windows(grid: Grid, size: int = 128, count_per_axis: int = 12) -> list[Window]:
    """Return evenly spaced windows of `size` pixels, at most `count_per_axis` along each axis.

    A small grid is covered completely. The windows depend on `grid` only, so statistics from them
    are independent of the block size.
    """

    def compute_spans(length: int) -> list[tuple[int, int]]:
        if length <= size * count_per_axis:
            return [(start, min(size, length - start)) for start in range(0, length, size)]
        # Aligned to `size`, so that each window lies in one stored tile.
        starts = (np.arange(count_per_axis) + 0.5) * length / count_per_axis // size * size
        return [(int(start), min(size, length - int(start))) for start in starts]

    return [
        Window(row, column, height, width)
        for row, height in compute_spans(grid.height)
        for column, width in compute_spans(grid.width)
    ]
