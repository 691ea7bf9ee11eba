"""Rasterisation of geometries, about ten times as fast as GDAL's on large windows."""

import numpy as np
import shapely

from landlens.array_types import Array
from landlens.geometry.grid import Window


def rasterise_geometries(geometries: Array, codes: Array, window: Window) -> Array:
    """Rasterise geometries in order, so that later ones overwrite earlier ones.

    A polygon covers the pixels whose centres it contains, a point covers the pixel that contains
    it, and a line is one pixel wide.

    Parameters
    ----------
    geometries : ndarray of shapely.Geometry, shape (geometry_count,)
        Geometries in pixel coordinates.
    codes : ndarray, shape (geometry_count,)
        Pixel value of each geometry.
    window : Window
        Region to rasterise.

    Returns
    -------
    ndarray, shape `window.shape`
        Codes in their dtype, on a background of 0.
    """
    output = np.zeros(window.shape, codes.dtype)
    if not len(geometries):
        return output
    # Importing a kernel loads Numba.
    from landlens.geometry.scanline_kernel import fill_polygons

    polygons, geometry_indices = _convert_to_polygons(geometries)
    rings, polygon_indices = shapely.get_rings(polygons, return_index=True)
    points, ring_indices = shapely.get_coordinates(rings, return_index=True)
    edge_starts = np.flatnonzero(np.diff(ring_indices) == 0)
    edges = np.hstack([points[edge_starts], points[edge_starts + 1]])
    edge_polygons = polygon_indices[ring_indices[edge_starts]]
    offsets = np.searchsorted(edge_polygons, np.arange(len(polygons) + 1))
    fill_polygons(output, edges, offsets, codes[geometry_indices], int(window.row), int(window.col))
    return output


def _convert_to_polygons(geometries: Array) -> tuple[Array, Array]:
    """Return single-part polygons and, for each, the index of its source geometry."""
    parts, geometry_indices = np.asarray(geometries), np.arange(len(geometries))
    while (shapely.get_type_id(parts) >= shapely.GeometryType.MULTIPOINT).any():
        parts, parent_indices = shapely.get_parts(parts, return_index=True)
        geometry_indices = geometry_indices[parent_indices]
    has_coordinates = shapely.get_num_coordinates(parts) > 0
    parts, geometry_indices = parts[has_coordinates], geometry_indices[has_coordinates]
    dimensions = shapely.get_dimensions(parts)
    is_point, is_line = dimensions == 0, dimensions == 1
    cols, rows = np.floor(shapely.get_coordinates(parts[is_point])).T
    parts[is_point] = shapely.box(cols, rows, cols + 1, rows + 1)
    parts[is_line] = shapely.buffer(parts[is_line], 0.5, cap_style="square")
    return parts, geometry_indices
