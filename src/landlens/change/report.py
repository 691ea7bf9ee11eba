"""The report page of change detection."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial

import numpy as np
import shapely

from landlens.array_types import Array
from landlens.change.outputs import CHANGED_CLASS, ChangeProducts
from landlens.change.polygons import SCORE_FIELD, TYPE_FIELD
from landlens.engine.block_engine import BlockEngine
from landlens.engine.blocks import compute_thumbnail_step
from landlens.engine.components.fragments import NODATA_CODE
from landlens.geometry.features import transform_to_pixels
from landlens.geometry.rasterisation import rasterise_geometries
from landlens.io.cog_writer import LegendClass
from landlens.report.charts import ChartSeries, LineChart
from landlens.report.detail_crops import PreviewImage
from landlens.report.formatting import build_scale_warnings, format_area, format_percent
from landlens.report.images import EncodedImage, compute_scale_bar, render_overlay, render_preview
from landlens.report.metrics import build_metrics_section, format_score
from landlens.report.page import (
    ImageViewer,
    KeyMetric,
    ReportPage,
    ReportSection,
    ReportTable,
    ViewerMarker,
)
from landlens.workflow.polygons.report import build_polygon_sections

TITLE = "Change detection"
_NODATA_CLASS = LegendClass("nodata on either date", (70, 78, 88))
_REMAINING_TYPES_CLASS = LegendClass("Remaining types", (255, 255, 255))
# A class map already has the colours of the types, so its change is drawn in this one.
_CHANGED_ON_MAP_CLASS = LegendClass("changed", (15, 15, 15))
_MAX_LISTED_TYPES, _MAX_LEGEND_CLASSES = 8, 30


def build_page(engine: BlockEngine, products: ChangeProducts) -> ReportPage:
    """Return the report of one scene."""
    comparison, layer = products.comparison, products.layer
    previews = comparison.create_previews(engine)
    sections = [*products.layer_summary.sections]
    if layer.largest_polygons:
        sections.append(_build_largest_section(previews, products))
    sections += build_polygon_sections(layer, previews)
    if products.accuracy:
        sections.append(build_metrics_section(products.accuracy))
    sections.append(_build_method_section(products))
    return ReportPage(
        TITLE,
        comparison.subtitle,
        _build_key_metrics(products),
        [*comparison.warnings, *build_scale_warnings(products.mask.grid), *layer.warnings],
        _build_viewer(engine, previews, products),
        sections,
    )


def _get_legend_class(products: ChangeProducts, label: str) -> LegendClass:
    """Return the name and colour of a `change_type`, which may be the user's own."""
    default = LegendClass(label.replace("_", " ").capitalize(), CHANGED_CLASS.colour)
    return products.comparison.legend.get(label, default)


def _list_largest_types(products: ChangeProducts) -> list[str]:
    areas = products.layer.area_by_category
    return sorted(filter(areas.get, areas), key=lambda label: -areas[label])[:_MAX_LISTED_TYPES]


def _build_key_metrics(products: ChangeProducts) -> list[KeyMetric]:
    layer, compared_area = products.layer, products.compared_area
    format_grid_area = partial(format_area, in_metres=products.mask.grid.has_scale)
    largest_areas = layer.largest_polygons.fields[layer.export.area_field]
    metrics = [
        KeyMetric(
            "Changed area",
            format_grid_area(layer.area),
            f"{format_percent(layer.area / compared_area)} of the compared area",
        ),
        *(
            KeyMetric(
                _get_legend_class(products, label).name,
                format_grid_area(layer.area_by_category[label]),
            )
            for label in _list_largest_types(products)
        ),
        KeyMetric(
            "Polygons",
            f"{layer.count:,}",
            f"largest {format_grid_area(largest_areas[0])}" if layer.count else "",
        ),
        KeyMetric(
            "Compared area",
            format_grid_area(compared_area),
            f"{format_percent(compared_area / products.scene_area)} of the scene",
        ),
    ]
    if accuracy := products.accuracy:
        precision, recall = format_score(accuracy.precision[0]), format_score(accuracy.recall[0])
        detail = f"precision {precision}, recall {recall}"
        metrics.append(KeyMetric("F1 against ground truth", format_score(accuracy.f1[0]), detail))
    return metrics


def _build_viewer(
    engine: BlockEngine, previews: Mapping[str, PreviewImage], products: ChangeProducts
) -> ImageViewer:
    grid, map_classes = products.mask.grid, products.comparison.preview_legend
    labels = [] if map_classes else _list_largest_types(products)
    codes = _rasterise_thumbnail(products, labels)
    classes = {code: _get_legend_class(products, label) for code, label in enumerate(labels, 1)}
    if (codes > len(labels)).any():
        classes[len(labels) + 1] = _CHANGED_ON_MAP_CLASS if map_classes else _REMAINING_TYPES_CLASS
    is_nodata = engine.read_thumbnail(products.mask.as_source())[0] == NODATA_CODE
    codes[is_nodata] = NODATA_CODE
    if is_nodata.mean() > 0.01:
        classes[NODATA_CODE] = _NODATA_CLASS
    points = shapely.point_on_surface(products.layer.largest_polygons.geometries)
    columns, rows = grid.to_pixels(shapely.get_x(points), shapely.get_y(points))
    positions = zip(columns / grid.width, rows / grid.height, strict=True)
    first_image, *later_images = (
        render_preview(_format_caption(caption, preview), preview.thumbnail, preview.stretch)
        for caption, preview in previews.items()
    )
    return ImageViewer(
        left=[first_image],
        right=later_images,
        overlay=render_overlay("Show the change", codes, classes, opacity=0.25),
        legend=[*classes.values(), *map_classes[:_MAX_LEGEND_CLASSES]],
        markers=[ViewerMarker(str(rank), x, y) for rank, (x, y) in enumerate(positions, 1)],
        scale_bar=compute_scale_bar(grid),
    )


def _format_caption(caption: str, preview: PreviewImage) -> str:
    name = preview.source.short_name
    return f"{caption}: {name}" if preview.source.files and caption not in name else caption


def _rasterise_thumbnail(products: ChangeProducts, labels: list[str]) -> Array:
    """Return the polygons at thumbnail size, coded by 1-based position in `labels` or after it."""
    grid = products.mask.grid.downsample(compute_thumbnail_step(products.mask.grid))
    codes_by_label = {label: code for code, label in enumerate(labels, 1)}
    thumbnail = np.zeros(grid.shape, np.uint8)
    for batch in products.layer.store:
        codes = [codes_by_label.get(label, len(labels) + 1) for label in batch.fields[TYPE_FIELD]]
        polygons = transform_to_pixels(batch.geometries, grid)
        batch_codes = rasterise_geometries(polygons, np.array(codes, np.uint8), grid.window)
        np.maximum(thumbnail, batch_codes, out=thumbnail)
    return thumbnail


def _build_largest_section(
    previews: Mapping[str, PreviewImage], products: ChangeProducts
) -> ReportSection:
    export, polygons = products.layer.export, products.layer.largest_polygons
    fields, grid = polygons.fields, export.grid
    columns = {
        "Type": [_get_legend_class(products, label).name for label in fields[TYPE_FIELD]],
        "Area": [format_area(area, grid.has_scale) for area in fields[export.area_field]],
    }
    if "first_date" in fields:
        columns["First date"] = [date or "" for date in fields["first_date"]]
        columns["Persistent"] = ["yes" if flag else "no" for flag in fields["is_persistent"]]
    elif SCORE_FIELD in fields:
        columns["Mean score"] = ["" if np.isnan(v) else f"{v:.3g}" for v in fields[SCORE_FIELD]]
    positions = export.compute_position_columns(polygons.geometries)
    if "latitude" in positions:
        points = zip(positions["latitude"], positions["longitude"], strict=True)
        columns["Latitude, longitude"] = [f"{lat:.5f}, {lon:.5f}" for lat, lon in points]
    else:
        points = zip(positions["x"], positions["y"], strict=True)
        columns["x, y"] = [f"{x:.0f}, {y:.0f}" for x, y in points]
    columns["id"] = list(map(str, fields["id"]))
    outline_class = _CHANGED_ON_MAP_CLASS if products.comparison.preview_legend else CHANGED_CLASS
    rows: list[list[str | EncodedImage]] = [
        [
            str(index + 1),
            *(
                preview.render_detail_crop(caption, polygon, outline_class.colour)
                for caption, preview in previews.items()
            ),
            *(cells[index] for cells in columns.values()),
        ]
        for index, polygon in enumerate(transform_to_pixels(polygons.geometries, grid))
    ]
    headings = ["Rank", *previews, *columns]
    table = ReportTable(headings, rows, first_numeric_column=1 + len(previews))
    text = f"Numbered on the map above. {export.polygon_file} contains every polygon."
    return ReportSection("Largest changes", text, tables=[table])


def _build_method_section(products: ChangeProducts) -> ReportSection:
    comparison, charts = products.comparison, []
    if (histogram := comparison.histogram) and (threshold := comparison.threshold) is not None:
        max_score = max(histogram.compute_quantile(0.99), 1.6 * threshold, 1e-3)
        scores, fractions = histogram.resample_bins(max_score)
        series = [ChartSeries("pixels", scores, 100 * fractions)]
        lines = {"threshold": threshold}
        charts.append(
            LineChart("Change scores", "Score", "Pixels, %", series, vertical_lines=lines)
        )
    properties = {**comparison.properties, **products.layer.export.describe_crs()}
    return ReportSection("Method", properties=properties, charts=charts)
