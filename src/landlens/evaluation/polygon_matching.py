"""Overlap areas and one-to-one matching between two sets of polygons."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import shapely

from landlens.array_types import Array

MIN_MATCH_IOU = 0.5


class PolygonOverlaps(NamedTuple):
    """One entry per intersecting pair. Areas are planar, in the units of the coordinates."""

    polygon_indices: Array
    reference_indices: Array
    areas: Array


def compute_polygon_overlaps(
    polygons: Array, references: Array | shapely.STRtree
) -> PolygonOverlaps:
    """Compute the intersection area of every intersecting (polygon, reference) pair.

    Pass `references` as an `STRtree` to reuse its index between calls.
    """
    tree = _build_tree(references)
    polygon_indices, reference_indices = tree.query(polygons, "intersects")
    intersections = shapely.intersection(
        polygons[polygon_indices], tree.geometries[reference_indices]
    )
    return PolygonOverlaps(polygon_indices, reference_indices, shapely.area(intersections))


def match_polygons(polygons: Array, references: Array | shapely.STRtree) -> Array:
    """Return, for each polygon, the index of the reference with IoU above 0.5, or -1.

    The matching is one-to-one provided that the polygons within each set do not overlap.
    """
    tree = _build_tree(references)
    polygon_indices, reference_indices, overlap_areas = compute_polygon_overlaps(polygons, tree)
    union_areas = (
        shapely.area(polygons[polygon_indices])
        + shapely.area(tree.geometries[reference_indices])
        - overlap_areas
    )
    is_match = overlap_areas > MIN_MATCH_IOU * union_areas
    matches = np.full(len(polygons), -1)
    matches[polygon_indices[is_match]] = reference_indices[is_match]
    return matches


def _build_tree(polygons: Array | shapely.STRtree) -> shapely.STRtree:
    return polygons if isinstance(polygons, shapely.STRtree) else shapely.STRtree(polygons)
