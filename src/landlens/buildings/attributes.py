"""The attribute fields of each building polygon."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import shapely

from landlens.array_types import Array
from landlens.buildings.area_uncertainty import get_range_field_names
from landlens.buildings.roof_height import SurfaceModel, is_ground_level
from landlens.engine.block_engine import BlockEngine
from landlens.geometry.features import Features
from landlens.geometry.geodesy import (
    compute_ground_areas,
    compute_ground_distances,
    get_area_field_name,
)
from landlens.geometry.grid import Grid
from landlens.workflow.polygons.correction import Correction
from landlens.workflow.polygons.schema import REASON_FIELD

_ROOFS_PER_TASK = 64
# Fields of `BuildingExtractor.extract_polygons` that are not written.
_INTERNAL_FIELDS = ("features", "area_uncertainty")


def compute_attributes(batch: Features, grid: Grid, range_scale: float) -> Features:
    """Return a batch of detections with the area, area interval and perimeter fields."""
    low_field, high_field = get_range_field_names(grid)
    areas = compute_ground_areas(batch.geometries, grid)
    interval_factor = np.exp(range_scale * batch.fields["area_uncertainty"])
    fields = {
        get_area_field_name(grid): areas.round(2),
        low_field: (areas / interval_factor).round(2),
        high_field: (areas * interval_factor).round(2),
        get_perimeter_field_name(grid): _compute_perimeters(batch.geometries, grid).round(2),
        "confidence": batch.fields["confidence"].round(3),
    }
    for name, values in batch.fields.items():
        if name not in _INTERNAL_FIELDS:
            fields.setdefault(name, values)
    return replace(batch, fields=fields)


def compute_corrected_attributes(correction: Correction, grid: Grid) -> Features:
    """Return the corrected polygons with the fields of `compute_attributes`, in that order."""
    batch, fields = correction.features, correction.features.fields
    was_truncated = fields["cut_by_edge"]
    leading_names = ("id", get_area_field_name(grid), *get_range_field_names(grid))
    fields = {
        **{name: fields[name] for name in leading_names},
        get_perimeter_field_name(grid): _compute_perimeters(batch.geometries, grid).round(2),
        **fields,
        "cut_by_edge": np.where(
            np.isnan(was_truncated), correction.is_truncated, was_truncated > 0
        ),
    }
    return replace(batch, fields=fields)


def add_height_attributes(
    engine: BlockEngine, batch: Features, surface_model: SurfaceModel
) -> Features:
    """Return `batch` with the fields "height_m" and "roof_area_m2"."""
    tasks: list[Array] = np.array_split(batch.geometries, len(batch) // _ROOFS_PER_TASK + 1)
    results = engine.map_items("Measuring heights", surface_model.measure_roofs, tasks)
    heights, slope_factors = np.concatenate(list(results)).T
    fields = {
        "height_m": heights.round(2) + 0.0,  # converts -0.0 to 0.0
        "roof_area_m2": (batch.fields["area_m2"] * slope_factors).round(2),
    }
    return replace(batch, fields={**batch.fields, **fields})


def reject_ground_level(batch: Features) -> Features:
    """Reject the accepted detections whose "height_m" is too low for a building."""
    reasons = batch.fields[REASON_FIELD].astype(object)
    reasons[(reasons == "") & is_ground_level(batch.fields["height_m"])] = "height"
    return replace(batch, fields={**batch.fields, REASON_FIELD: reasons})


def get_perimeter_field_name(grid: Grid) -> str:
    return "perimeter_m" if grid.has_scale else "perimeter_px"


def _compute_perimeters(polygons: Array, grid: Grid) -> Array:
    """Return the ground length of each polygon's rings, holes included."""
    parts, polygon_indices = shapely.get_parts(polygons, return_index=True)
    rings, part_indices = shapely.get_rings(parts, return_index=True)
    points, ring_indices = shapely.get_coordinates(rings, return_index=True)
    starts = np.flatnonzero(np.diff(ring_indices) == 0)
    lengths = compute_ground_distances(tuple(points[starts].T), tuple(points[starts + 1].T), grid)
    edge_polygons = polygon_indices[part_indices[ring_indices[starts]]]
    return np.bincount(edge_polygons, lengths, len(polygons)).astype(float)
