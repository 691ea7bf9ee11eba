"""Overlay operations on arrays of polygons."""

from __future__ import annotations

import numpy as np
import shapely

from landlens.array_types import Array

# An overlay costs time in proportion to the vertices of both operands, however little they share.
_MAX_VERTEX_COUNT = 2000
_MAX_SUBDIVISION_DEPTH = 24


def retain_polygons(geometries: Array) -> Array:
    """Remove the points and lines from collections, and unwrap multipolygons with one part."""
    geometries = geometries.copy()
    for index in np.flatnonzero(shapely.get_type_id(geometries) != shapely.GeometryType.POLYGON):
        parts = shapely.get_parts(shapely.get_parts(geometries[index]))
        parts = parts[shapely.area(parts) > 0]
        geometries[index] = shapely.union_all(parts) if len(parts) else shapely.Polygon()
    return geometries


def subdivide_polygons(polygons: Array) -> tuple[Array, Array]:
    """Bisect polygons until each part has few vertices. Return parts and polygon indices."""
    parts, indices = polygons, np.arange(len(polygons))
    for _ in range(_MAX_SUBDIVISION_DEPTH):
        is_large = shapely.get_num_coordinates(parts) > _MAX_VERTEX_COUNT
        if not is_large.any():
            break
        left, bottom, right, top = shapely.bounds(parts[is_large]).T
        is_wide, x, y = right - left > top - bottom, (left + right) / 2, (bottom + top) / 2
        boxes = shapely.box(
            [left, np.where(is_wide, x, left)],
            [bottom, np.where(is_wide, bottom, y)],
            [np.where(is_wide, x, right), right],
            [np.where(is_wide, top, y), top],
        )
        halves = shapely.intersection(parts[is_large], boxes).ravel()
        fragments, half_indices = shapely.get_parts(halves, return_index=True)
        has_area = shapely.area(fragments) > 0
        fragment_indices = np.tile(indices[is_large], 2)[half_indices[has_area]]
        parts = np.concatenate([parts[~is_large], fragments[has_area]])
        indices = np.concatenate([indices[~is_large], fragment_indices])
    return parts, indices


def subtract_polygons(polygons: Array, subtrahends: Array) -> Array:
    """Return each of `polygons` without the ground that any of `subtrahends` covers."""
    indices, subtrahend_indices = shapely.STRtree(subtrahends).query(polygons, "intersects")
    differences = polygons.copy()
    unique_indices, starts = np.unique(indices, return_index=True)
    for index, group in zip(unique_indices, np.split(subtrahend_indices, starts)[1:], strict=True):
        differences[index] = polygons[index].difference(shapely.union_all(subtrahends[group]))
    return differences
