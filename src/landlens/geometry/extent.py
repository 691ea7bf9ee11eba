"""Bounding windows and overlap between grids in any CRS."""

import math

import numpy as np

from landlens.geometry.crs import transform_points
from landlens.geometry.grid import Grid, Window

_EMPTY_WINDOW = Window(0, 0, 0, 0)
_ROUNDING_TOLERANCE = 1e-6


def compute_overlap_window(source_grid: Grid, target_grid: Grid) -> Window:
    """Return the window of `target_grid` that bounds its intersection with `source_grid`."""
    # A continental source may exceed the domain of the target CRS, so it is cropped first.
    target_bounds = compute_bounding_window(target_grid, source_grid)
    if target_bounds is not None:
        if not target_bounds.intersect(source_grid.window).size:
            return _EMPTY_WINDOW
        source_grid = source_grid.crop(target_bounds.pad(1).intersect(source_grid.window))
    source_bounds = compute_bounding_window(source_grid, target_grid)
    if source_bounds is None:
        return _EMPTY_WINDOW if target_bounds is None else target_grid.window
    return source_bounds.intersect(target_grid.window)


def compute_bounding_window(source_grid: Grid, target_grid: Grid) -> Window | None:
    """Return the unclipped window of `target_grid` that bounds `source_grid`.

    The result is None if `source_grid` exceeds the domain of the target CRS.
    """
    xs, ys = transform_points(*source_grid.sample_boundary(), source_grid.crs, target_grid.crs)
    if not (np.isfinite(xs).all() and np.isfinite(ys).all()):
        return None
    cols, rows = target_grid.to_pixels(xs, ys)
    return compute_enclosing_window(cols.min(), rows.min(), cols.max(), rows.max())


def compute_enclosing_window(left: float, top: float, right: float, bottom: float) -> Window:
    """Round fractional pixel bounds outwards to a window, with a tolerance for rounding error."""
    col, row = (math.floor(edge + _ROUNDING_TOLERANCE) for edge in (left, top))
    end_col, end_row = (math.ceil(edge - _ROUNDING_TOLERANCE) for edge in (right, bottom))
    return Window(row, col, end_row - row, end_col - col)
