"""The grid of the outputs, where `out_crs` is not the metric CRS in which they are computed."""

from __future__ import annotations

import math

import numpy as np
from affine import Affine
from rasterio.crs import CRS

from landlens.errors import InputError
from landlens.geometry.crs import format_crs, is_same_crs, transform_points
from landlens.geometry.grid import Grid

# A projection that distorts more than this is far outside its area of use.
_MAX_ANISOTROPY = 1.5


def reproject_grid(grid: Grid, crs: CRS | None) -> Grid:
    """Return a north-up grid in `crs` that covers `grid`, with pixels of the same ground size."""
    if crs is None or is_same_crs(grid.crs, crs):
        return grid
    xs, ys = transform_points(*grid.sample_boundary(), grid.crs, crs)
    corners = grid.to_map(np.array([0, 1, 0]), np.array([0, 0, 1]))
    # The gradient of each coordinate, per pixel.
    sizes = [
        math.hypot(x - origin, y - origin)
        for origin, x, y in np.array(transform_points(*corners, grid.crs, crs)).tolist()
    ]
    is_valid = np.isfinite([xs, ys]).all() and min(sizes) > 0
    if is_valid and crs.is_projected:
        is_valid = max(sizes) < _MAX_ANISOTROPY * min(sizes)
        sizes = [float(f"{min(sizes):.3g}")] * 2
    # A range of longitudes across the antimeridian would span the globe.
    if not is_valid or np.ptp(xs) / sizes[0] > 2 * math.hypot(*grid.shape):
        raise InputError(
            f"`out_crs` {format_crs(crs)} cannot represent the site, which is in "
            f"{format_crs(grid.crs)}. Choose a CRS that covers it."
        )
    shape = math.ceil(np.ptp(ys) / sizes[1]), math.ceil(np.ptp(xs) / sizes[0])
    return Grid(crs, Affine(sizes[0], 0, xs.min(), 0, -sizes[1], ys.max()), *shape)
