"""The report sections on corrected polygons and on the zones that polygons affect."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import shapely

from landlens.array_types import Array
from landlens.geometry.extent import compute_enclosing_window
from landlens.geometry.features import compute_footprint, transform_to_map, transform_to_pixels
from landlens.report.detail_crops import PreviewImage
from landlens.report.formatting import format_area, format_count, shorten_path
from landlens.report.images import EncodedImage
from landlens.report.page import ReportSection, ReportTable
from landlens.report.sections import build_zones_section
from landlens.workflow.polygons.correction import Correction
from landlens.workflow.polygons.export import OVERLAPS_FILE
from landlens.workflow.polygons.layer import PolygonLayer, build_overlap_columns
from landlens.workflow.polygons.provenance import DRAWN, EDITED, MODEL
from landlens.workflow.zonal_statistics import ZonalTable, Zones

# One image is about 20 kB of the page.
MAX_ZONE_IMAGES = 400
_MAX_OVERLAP_ROWS = 200
_ZONE_COLOUR = (255, 255, 255)
# A zone that is this many times as wide as its polygons is shown only around them.
_MAX_CROP_RATIO = 4
_SOURCE_LABELS = {MODEL: "Detected, unchanged", EDITED: "Detected, then edited", DRAWN: "Drawn"}


def build_polygon_sections(
    layer: PolygonLayer, previews: Mapping[str, PreviewImage]
) -> list[ReportSection]:
    """Return the sections that apply. `previews` are the images of each zone, by column heading."""
    sections = []
    if layer.correction is not None:
        sections.append(_build_corrections_section(layer, layer.correction))
    if layer.zones is not None and layer.zonal_table is not None:
        sections.append(
            _build_affected_zones_section(layer, layer.zones, layer.zonal_table, previews)
        )
    return sections


def _build_corrections_section(layer: PolygonLayer, correction: Correction) -> ReportSection:
    has_scale = layer.export.grid.has_scale
    rows = [
        [
            label,
            f"{layer.count_by_source[source]:,}",
            format_area(layer.area_by_source[source], has_scale),
        ]
        for source, label in _SOURCE_LABELS.items()
    ]
    tables = [ReportTable(["Source", "Polygons", "Area"], rows)]
    text = f"The polygons are those of {shorten_path(correction.features.name)}."
    if overlap_count := len(correction.overlaps.areas):
        columns = build_overlap_columns(layer, correction).values()
        overlap_rows = [
            [str(first_id), str(second_id), format_area(area, has_scale), f"{x}, {y}"]
            for first_id, second_id, area, x, y, *_ in zip(
                *(column[:_MAX_OVERLAP_ROWS] for column in columns), strict=True
            )
        ]
        headings = ["Overlap counted in id", "and not in id", "Area", "Position"]
        tables.append(ReportTable(headings, overlap_rows, first_numeric_column=2))
        text += (
            f" Ground that polygons share is counted in the larger one. {OVERLAPS_FILE} lists "
            f"{format_count(overlap_count, 'overlap')}."
        )
    return ReportSection("Corrections", text, tables=tables)


def _build_affected_zones_section(
    layer: PolygonLayer, zones: Zones, table: ZonalTable, previews: Mapping[str, PreviewImage]
) -> ReportSection:
    row_indices = table.rank_covered_zones()
    illustrated_indices = row_indices[: MAX_ZONE_IMAGES // len(previews)]
    images: dict[str, list[EncodedImage]] = {label: [] for label in previews}
    for zone in zones.features.geometries[illustrated_indices]:
        polygons, categories = _find_zone_polygons(layer, zone)
        for label, preview in previews.items():
            images[label].append(_render_zone(layer, preview, label, zone, polygons, categories))
    description = (
        f"{layer.export.schema.noun.capitalize()} polygons overlap {len(row_indices):,} of "
        f"{format_count(table.row_count, 'zone')}, listed by area."
    )
    if len(illustrated_indices) < len(row_indices):
        description += f" Images are limited to the first {len(illustrated_indices):,} zones."
    return build_zones_section(table.columns, table.rank_column, row_indices, images, description)


def _find_zone_polygons(layer: PolygonLayer, zone: shapely.Geometry) -> tuple[Array, Array]:
    """Return the polygons that overlap `zone`, in map coordinates, and their categories."""
    grid, category_field = layer.export.grid, layer.export.schema.category_field
    window = compute_enclosing_window(*transform_to_pixels(np.array([zone]), grid)[0].bounds)
    candidates = layer.store.query_window(window)
    polygons = transform_to_map(candidates.geometries, grid)
    shapely.prepare(zone)
    is_inside = shapely.intersects(zone, polygons)
    categories = candidates.fields[category_field] if category_field else np.full(len(polygons), "")
    return polygons[is_inside], categories[is_inside]


def _render_zone(
    layer: PolygonLayer,
    preview: PreviewImage,
    label: str,
    zone: shapely.Geometry,
    polygons: Array,
    categories: Array,
) -> EncodedImage:
    schema = layer.export.schema
    visible_box = zone.envelope & compute_footprint(layer.export.grid)
    polygon_box = shapely.box(*shapely.total_bounds(polygons)) & visible_box
    is_small = 0 < _MAX_CROP_RATIO * polygon_box.length < visible_box.length
    extent = polygon_box.buffer(polygon_box.length / 8) if is_small else visible_box
    zone, extent = transform_to_pixels(np.array([zone, extent]), preview.grid)
    polygons = transform_to_pixels(polygons, preview.grid)
    boundaries = [
        (polygons[categories == category], schema.category_colours.get(category, schema.colour))
        for category in sorted(set(categories.tolist()))
    ]
    return preview.render_crop(label, extent.bounds, [(zone, _ZONE_COLOUR), *boundaries])
