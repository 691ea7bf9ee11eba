"""Ground elevation under a planned flight, from a DEM."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import cv2
import numpy as np
from affine import Affine
from scipy import ndimage

from landlens.array_types import Array
from landlens.errors import InputError
from landlens.geometry.geodesy import compute_mean_pixel_size_m
from landlens.geometry.grid import Grid
from landlens.geometry.local_frame import LocalFrame
from landlens.io.elevation import mask_terrain_fill
from landlens.io.source import Source

_MAX_GRID_SIZE = 4096


@dataclass(frozen=True, eq=False)
class RouteTerrain:
    """A resampled DEM that gives elevations relative to the take-off point."""

    name: str
    frame: LocalFrame
    grid: Grid
    # Metres above sea level, NaN where invalid.
    heights: Array
    takeoff_m: float = 0

    @classmethod
    def from_dem(
        cls, dem: Source, frame: LocalFrame, positions: Array, takeoff: complex
    ) -> RouteTerrain:
        if dem.grid.crs is None:
            raise InputError(
                f"{dem.name} is not georeferenced. Set `dem` to a georeferenced raster."
            )
        if dem.dtype == np.uint8 and not dem.is_scaled:
            raise InputError(
                f"{dem.name} is an 8-bit image, such as a hillshade. Set `dem` to elevations."
            )
        xs, ys = frame.to_map(np.append(positions, takeoff))
        native_size = compute_mean_pixel_size_m(dem.grid) or 1
        cell_size = max(min(native_size, 10), np.ptp([xs, ys], axis=1).max() / _MAX_GRID_SIZE, 1)
        # The interpolation radius, in cells.
        padding = math.ceil(min(native_size / cell_size, 100)) + 2
        transform = Affine(
            cell_size,
            0,
            xs.min() - padding * cell_size,
            0,
            -cell_size,
            ys.max() + padding * cell_size,
        )
        grid = Grid(
            frame.crs,
            transform,
            *(math.ceil(np.ptp(a) / cell_size) + 2 * padding for a in (ys, xs)),
        )
        (heights,), valid = mask_terrain_fill(dem, grid).read(grid)
        terrain = cls(dem.name, frame, grid, np.where(valid, heights, np.nan))
        return replace(terrain, takeoff_m=float(terrain.interpolate(np.array([takeoff]))[0]))

    def interpolate(self, positions: Array) -> Array:
        columns, rows = self.grid.to_pixels(*self.frame.to_map(positions))
        elevations = ndimage.map_coordinates(
            self.heights, [rows - 0.5, columns - 0.5], float, order=1
        )
        if np.isnan(elevations).any():
            raise InputError(
                f"{self.name} has no height under part of the route, which extends beyond the area "
                "and to the take-off point. Use a larger `dem` without nodata or zero fill, or "
                "stay closer to the area with `margin=False`."
            )
        return elevations - self.takeoff_m

    def compute_max_elevation(self, positions: Array) -> float:
        """Return the maximum elevation within the convex hull of `positions`."""
        pixels = np.column_stack(self.grid.to_pixels(*self.frame.to_map(positions)))
        hull = cv2.convexHull(pixels.astype(np.int32))
        hull_mask = cv2.fillConvexPoly(np.zeros(self.grid.shape, np.uint8), hull, (1,))
        dilated_mask = ndimage.maximum_filter(hull_mask > 0, 3)
        return float(np.nanmax(self.heights[dilated_mask])) - self.takeoff_m
