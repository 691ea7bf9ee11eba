"""The fragments of a scene's polygons on its own ground, linked to those of earlier scenes."""

from __future__ import annotations

import math
from functools import partial

import numpy as np
import shapely

from landlens.array_types import Array
from landlens.geometry.features import Features, compute_footprint
from landlens.geometry.grid import Grid
from landlens.geometry.polygon_overlay import subtract_polygons
from landlens.workflow.polygons.layer import PolygonLayer

# Smaller remainders of a subtraction are rounding errors.
_MIN_FRAGMENT_PIXELS = 0.05
# Adjacent buildings touch across a tile edge too, but along a shorter length than their own parts.
_MIN_CONTACT_FRACTION = 0.3


def cut_fragments(
    layer: PolygonLayer,
    shared_ground: Array,
    previous: Features,
    polygons: Array,
    seam_tolerance: float,
    categories: Array | None = None,
) -> tuple[Array, dict[str, Array]]:
    """Return the fragments of `polygons`, and arrays with them and their links to `previous`."""
    schema, pixel_area = layer.export.schema, abs(layer.nodata_codes.grid.transform.determinant)
    categories = np.full(len(polygons), "") if categories is None else categories.astype(str)
    fragments = subtract_polygons(polygons, np.concatenate([shared_ground, previous.geometries]))
    min_area = _MIN_FRAGMENT_PIXELS * pixel_area
    is_trimmed = shapely.area(polygons) - shapely.area(fragments) > min_area
    fragments[shapely.area(fragments) < min_area] = shapely.Polygon()
    fragments[~is_trimmed] = polygons[~is_trimmed]

    tolerance = seam_tolerance * 2 * math.sqrt(pixel_area)
    tree = shapely.STRtree(previous.geometries)
    indices, previous_indices = tree.query(fragments, "dwithin", tolerance)
    pairs = fragments[indices], previous.geometries[previous_indices]
    contacts = _measure_seam_contacts(*pairs, layer.export.grid, shared_ground, tolerance)
    # Polygons that share only a corner have a contact of twice the tolerance. A shorter contact
    # suffices for a polygon that was also detected on the ground of the previous fragment.
    is_repeated = shapely.area(shapely.intersection(polygons[indices], pairs[1])) > min_area
    min_contact = max(2.01 * tolerance, math.sqrt(pixel_area) / 2)
    is_linked = contacts > np.where(is_repeated, 1e-3 * tolerance, min_contact)
    is_linked &= categories[indices] == previous.fields["category"][previous_indices]
    for group_indices in (indices, previous_indices) if schema.count_majority else ():
        is_linked &= contacts >= _MIN_CONTACT_FRACTION * _get_group_maxima(group_indices, contacts)
    linked, exists = previous.take(previous_indices[is_linked]), ~shapely.is_empty(fragments)
    return fragments, {
        "wkb": np.frombuffer(shapely.GeometryCollection(list(fragments[exists])).wkb, np.uint8),
        "categories": categories,
        "exists": exists,
        "link_indices": indices[is_linked],
        "link_scenes": linked.fields["scene"],
        "link_targets": linked.fields["index"],
    }


def _measure_seam_contacts(
    fragments: Array, previous: Array, grid: Grid, shared_ground: Array, tolerance: float
) -> Array:
    """Return the length along which each pair touches at the edge of the scene's own ground."""
    buffer = partial(shapely.buffer, distance=tolerance, quad_segs=2)
    lines = shapely.intersection(shapely.boundary(fragments), buffer(previous))
    _, tile_indices = shapely.STRtree(shared_ground).query(lines, "dwithin", tolerance)
    interior_lines = subtract_polygons(
        shapely.intersection(lines, compute_footprint(grid).buffer(-tolerance)),
        buffer(shared_ground[np.unique(tile_indices)]),
    )
    return shapely.length(lines) - shapely.length(interior_lines)


def _get_group_maxima(group_indices: Array, values: Array) -> Array:
    """Return, for each element, the maximum of the `values` that have the same group index."""
    maxima = np.zeros(group_indices.max(initial=0) + 1)
    np.maximum.at(maxima, group_indices, values)
    return maxima[group_indices]
