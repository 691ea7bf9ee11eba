"""Comparison of the building polygons of two dates."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import shapely

from landlens.array_types import Array
from landlens.change.change_types import ChangeType
from landlens.evaluation.polygon_matching import compute_polygon_overlaps
from landlens.geometry.extent import compute_enclosing_window
from landlens.geometry.features import Features, transform_to_map, transform_to_pixels
from landlens.geometry.rasterisation import rasterise_geometries
from landlens.io.source import Source
from landlens.io.vector.feature_store import FeatureStore

# A smaller mean difference in roof probability is usually a missed low-contrast building.
DEFAULT_THRESHOLD = 0.55
# A building is unmatched if the other date's buildings cover a smaller fraction of it.
_MIN_OVERLAP_FRACTION = 0.2
# Tolerance for relief displacement and misregistration, in pixels of the model.
_POSITION_TOLERANCE = 3
# Minimum size of an alteration: in pixels of the model, and as a fraction of the building.
_MIN_ALTERED_AREA, _MIN_ALTERED_FRACTION = 170, 0.15


class BuildingEvidence(NamedTuple):
    """The roof probability of one date and its polygons, both on the model's grid."""

    roofs: Source
    polygons: FeatureStore


def find_building_changes(
    before: BuildingEvidence, after: BuildingEvidence, min_area: float
) -> Iterator[Features]:
    """Yield the buildings and parts of at least `min_area` pixels that only one date has.

    The fields are "code", a `ChangeType`, and "score", the mean difference in roof probability.
    """
    yield from _find_unmatched_polygons(before, after, ChangeType.BUILDING_DEMOLISHED, min_area)
    yield from _find_unmatched_polygons(after, before, ChangeType.BUILDING_NEW, min_area)


def _find_unmatched_polygons(
    source: BuildingEvidence, target: BuildingEvidence, code: ChangeType, min_area: float
) -> Iterator[Features]:
    """Yield the buildings (as `code`) and parts (as altered) of `source` that `target` lacks."""
    grid = source.polygons.grid
    for batch in source.polygons:
        polygons = transform_to_pixels(batch.geometries, grid)
        is_unmatched, scores = np.empty(0, bool), np.empty(0)
        if len(polygons):
            window = compute_enclosing_window(*shapely.total_bounds(polygons))
            neighbours = target.polygons.query_window(window.pad(_POSITION_TOLERANCE)).geometries
            polygons, is_unmatched = subtract_buildings(polygons, neighbours)
            source_roofs, target_roofs = (
                date.roofs.read(grid, window) for date in (source, target)
            )
            # Nodata counts as no difference.
            valid = source_roofs.valid & target_roofs.valid
            difference = np.where(valid, source_roofs.values[0] - target_roofs.values[0], 0)
            polygon_ids = np.arange(1, len(polygons) + 1, dtype=np.int32)
            labels = rasterise_geometries(polygons, polygon_ids, window)
            sum_by_label = partial(np.bincount, labels.ravel(), minlength=len(polygons) + 1)
            scores = sum_by_label(difference.ravel())[1:] / sum_by_label()[1:].clip(1)
        codes = np.where(is_unmatched, code, ChangeType.BUILDING_ALTERED).astype(np.uint8)
        fields: dict[str, Array] = {"code": codes, "score": scores}
        changes = Features(transform_to_map(polygons, grid), fields, batch.crs)
        yield changes.take(shapely.area(polygons) >= min_area)


def subtract_buildings(polygons: Array, subtrahends: Array) -> tuple[Array, Array]:
    """Return the unmatched `polygons` and the large uncovered parts of the matched ones.

    The second result is True for the entries that are entire polygons.
    """
    overlaps = compute_polygon_overlaps(polygons, subtrahends)
    areas = shapely.area(polygons)
    covered_areas = np.bincount(overlaps.polygon_indices, overlaps.areas, len(polygons))
    is_unmatched = covered_areas < _MIN_OVERLAP_FRACTION * areas
    min_areas = np.maximum(_MIN_ALTERED_AREA, _MIN_ALTERED_FRACTION * areas)
    parts = []
    for index in np.flatnonzero(~is_unmatched & (areas - covered_areas >= min_areas)):
        overlapping = subtrahends[overlaps.reference_indices[overlaps.polygon_indices == index]]
        remainder = polygons[index] - shapely.union_all(overlapping)
        # Morphological opening removes the slivers along displaced walls.
        eroded = remainder.buffer(-_POSITION_TOLERANCE, join_style="mitre")
        opened = eroded.buffer(_POSITION_TOLERANCE, join_style="mitre") & remainder
        parts += [part for part in shapely.get_parts(opened) if part.area >= min_areas[index]]
    candidates = np.array([*polygons[is_unmatched], *parts], object)
    return candidates, np.arange(len(candidates)) < is_unmatched.sum()
