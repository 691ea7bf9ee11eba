"""Areas, distances and pixel sizes on the WGS 84 ellipsoid, for a grid in any CRS."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import pyproj
import shapely
from rasterio.crs import CRS

from landlens.array_types import Array
from landlens.geometry.crs import LONLAT, transform_points
from landlens.geometry.grid import Grid

WGS84 = pyproj.Geod(ellps="WGS84")
# A straight edge in map coordinates is curved on the ellipsoid, so longer edges are subdivided.
_MAX_EDGE_LENGTH_M = 5000.0
_LATTICE_SIZE = 65


def get_area_field_name(grid: Grid) -> str:
    """Return "area_m2" if `grid` has a scale, else "area_px"."""
    return "area_m2" if grid.has_scale else "area_px"


def compute_ground_areas(geometries: Array, grid: Grid) -> Array:
    """Return the areas of geometries in `grid`'s map coordinates, in m2 or (no scale) pixels."""
    if not _has_geodetic_crs(grid):
        return shapely.area(geometries) * _get_planar_scale(grid) ** 2
    geometries = np.array(geometries, dtype=object)
    max_length = _MAX_EDGE_LENGTH_M / _get_metres_per_unit(grid)
    is_long = shapely.length(geometries) > max_length
    geometries[is_long] = shapely.segmentize(geometries[is_long], max_length)
    equal_area_crs = _get_equal_area_crs(*_compute_centre(grid))
    projected = shapely.transform(
        geometries, lambda x, y: transform_points(x, y, grid.crs, equal_area_crs), interleaved=False
    )
    return shapely.area(projected)


def compute_ground_distances(
    start: tuple[Array, Array], end: tuple[Array, Array], grid: Grid
) -> Array:
    """Return the distances between map coordinates (xs, ys), in metres or (no scale) pixels."""
    if not _has_geodetic_crs(grid):
        return np.hypot(end[0] - start[0], end[1] - start[1]) * _get_planar_scale(grid)
    start_lonlat = transform_points(*start, grid.crs, LONLAT)
    end_lonlat = transform_points(*end, grid.crs, LONLAT)
    return np.asarray(WGS84.inv(*start_lonlat, *end_lonlat)[2])


def compute_pixel_size_m(grid: Grid) -> tuple[float, float] | None:
    """Return the ground (width, height) of the central pixel, or None if `grid` has no scale."""
    if not grid.has_scale:
        return None
    cols, rows = np.full(2, grid.width / 2), np.full(2, grid.height / 2)
    step = np.array([1.0, 0.0])
    width_m, height_m = compute_ground_distances(
        grid.to_map(cols, rows), grid.to_map(cols + step, rows + step[::-1]), grid
    )
    return float(width_m), float(height_m)


def compute_mean_pixel_size_m(grid: Grid) -> float | None:
    """Return the geometric mean of the central pixel's ground width and height."""
    pixel_size = compute_pixel_size_m(grid)
    return math.sqrt(pixel_size[0] * pixel_size[1]) if pixel_size else None


def compute_centre_lonlat(grid: Grid) -> tuple[float, float] | None:
    """Return the (longitude, latitude) of the grid centre, or None without a geodetic CRS."""
    return _compute_centre(grid) if _has_geodetic_crs(grid) else None


@dataclass(frozen=True, eq=False)
class PixelAreaLattice:
    """Pixel ground areas sampled on a square lattice that spans a `height` x `width` grid."""

    lattice: Array
    height: int
    width: int

    @classmethod
    def from_grid(cls, grid: Grid) -> PixelAreaLattice:
        """Compute the exact pixel area at each lattice node."""
        size = _LATTICE_SIZE if _has_geodetic_crs(grid) else 2
        cols, rows = np.meshgrid(
            np.linspace(0, grid.width - 1, size), np.linspace(0, grid.height - 1, size)
        )
        corner_cols = cols.reshape(-1, 1) + np.array([0, 1, 1, 0])
        corner_rows = rows.reshape(-1, 1) + np.array([0, 0, 1, 1])
        pixels = shapely.polygons(np.stack(grid.to_map(corner_cols, corner_rows), axis=-1))
        with np.errstate(invalid="ignore"):
            areas = np.nan_to_num(compute_ground_areas(pixels, grid), posinf=0)
        return cls(areas.reshape(size, size), grid.height, grid.width)

    def interpolate_areas(self, cols: Array, rows: Array) -> Array:
        """Return the pixel areas at fractional indices. `cols` and `rows` are broadcast."""
        lattice, max_index = self.lattice, len(self.lattice) - 1
        x = np.clip(cols * (max_index / max(self.width - 1, 1)), 0, max_index)
        y = np.clip(rows * (max_index / max(self.height - 1, 1)), 0, max_index)
        left = np.minimum(x.astype(int), max_index - 1)
        top = np.minimum(y.astype(int), max_index - 1)
        dx, dy = x - left, y - top
        upper = lattice[top, left] * (1 - dx) + lattice[top, left + 1] * dx
        lower = lattice[top + 1, left] * (1 - dx) + lattice[top + 1, left + 1] * dx
        return upper * (1 - dy) + lower * dy


def _compute_centre(grid: Grid) -> tuple[float, float]:
    centre = grid.to_map(np.array([grid.width / 2]), np.array([grid.height / 2]))
    lon, lat = transform_points(*centre, grid.crs, LONLAT)
    return float(lon[0]), float(lat[0])


def _has_geodetic_crs(grid: Grid) -> bool:
    return grid.crs is not None and (grid.crs.is_geographic or grid.crs.is_projected)


def _get_planar_scale(grid: Grid) -> float:
    """Return the metres per map unit, or the pixels per map unit if `grid` has no scale."""
    if grid.has_scale:
        return _get_metres_per_unit(grid)
    return abs(grid.transform.determinant) ** -0.5


def _get_metres_per_unit(grid: Grid) -> float:
    if grid.crs is None:
        return grid.metres_per_unit or 1.0
    return grid.crs.units_factor[1] * (WGS84.a if grid.crs.is_geographic else 1.0)


@lru_cache(maxsize=32)
def _get_equal_area_crs(lon: float, lat: float) -> CRS:
    return CRS.from_proj4(f"+proj=laea +lon_0={lon:.4f} +lat_0={lat:.4f} +datum=WGS84 +units=m")
