"""The report page of building measurement."""

from __future__ import annotations

from functools import partial

import cv2
import numpy as np
import shapely

from landlens.buildings.area_uncertainty import get_range_field_names
from landlens.buildings.extraction.preprocessing import build_imagery_warnings
from landlens.buildings.outputs import (
    BUILDING_CLASS,
    TABLE_FILE,
    BuildingProducts,
)
from landlens.buildings.roof_height import MIN_BUILDING_HEIGHT_M
from landlens.evaluation.object_metrics import ObjectMetrics
from landlens.evaluation.polygon_matching import MIN_MATCH_IOU
from landlens.geometry.features import transform_to_pixels
from landlens.geometry.geodesy import get_area_field_name
from landlens.models.card import ModelCard
from landlens.report.detail_crops import PreviewImage
from landlens.report.formatting import (
    build_scale_warnings,
    format_area,
    format_count,
    format_percent,
)
from landlens.report.images import (
    ContrastStretch,
    EncodedImage,
    compute_scale_bar,
    encode_image,
    render_preview,
)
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

TITLE = "Building measurement"
# The network's input leaves headroom above its white level, which would look dark.
_PREVIEW_STRETCH = ContrastStretch(np.zeros(3), np.full(3, 200.0))
_OVERLAY_SIZE = 1800
# Fractional bits of the fixed-point coordinates that OpenCV draws.
_FRACTION_BITS = 3
_OPTIONAL_COLUMNS = {"height_m": "Height, m", "roof_area_m2": "Sloped roof, m\u00b2"}


def build_page(products: BuildingProducts) -> ReportPage:
    """Return the report of one orthophoto or flight."""
    rgb_image, layer = products.rgb_image, products.layer
    rgb_source = rgb_image.as_source(nodata=0)
    preview = PreviewImage(rgb_source, rgb_image.grid, products.thumbnail, _PREVIEW_STRETCH)
    sections = [_build_largest_section(products, preview)] if layer.count else []
    sections += build_polygon_sections(layer, {"Image": preview})
    if accuracy := products.accuracy:
        sections.append(_build_accuracy_section(accuracy))
        sections.append(build_metrics_section(accuracy.pixel_metrics, "Accuracy by pixel"))
    sections.append(_build_method_section(products))
    key_metrics, warnings = _build_key_metrics(products), _build_warnings(products)
    if flight := products.flight:
        key_metrics += flight.key_metrics
        warnings += flight.warnings
        sections += flight.sections
    subtitle, viewer = products.image.short_name, _build_viewer(products)
    return ReportPage(TITLE, subtitle, key_metrics, warnings, viewer, sections)


def _build_key_metrics(products: BuildingProducts) -> list[KeyMetric]:
    layer, totals, imaged_area = products.layer, products.totals, products.imaged_area
    format_grid_area = partial(format_area, in_metres=products.image.grid.has_scale)
    coverage = f"{format_percent(layer.area / imaged_area)} of {format_grid_area(imaged_area)}"
    truncation = f"{totals.truncated_count:,} cut by the edge" if totals.truncated_count else ""
    metrics = [
        KeyMetric("Building area", format_grid_area(layer.area), coverage),
        KeyMetric("Buildings", f"{layer.count:,}", truncation),
    ]
    if totals.roof_area is not None:
        metrics.append(KeyMetric("Sloped roof area", format_grid_area(totals.roof_area)))
    if products.accuracy:
        scores = products.accuracy.as_dict()
        precision, recall = scores["building_precision"], scores["building_recall"]
        metrics += [
            KeyMetric(
                "IoU against ground truth",
                format_score(scores["iou"]),
                f"by building: precision {format_score(precision)}, recall {format_score(recall)}",
            ),
            KeyMetric(
                "Area error",
                _format_ratio(scores["relative_area_error"], "+z"),
                f"ground truth {format_grid_area(scores[f'true_{products.accuracy.area_field}'])}",
            ),
        ]
    return metrics


def _build_warnings(products: BuildingProducts) -> list[str]:
    image, model, totals = products.image, products.extractor.model, products.totals
    warnings = [*build_scale_warnings(image.grid), *products.layer.warnings]
    if products.layer.correction is None:
        warnings += build_imagery_warnings(image, model, products.estimated_pixel_size)
        if products.accuracy is None:
            warnings += _build_model_warnings(model.card)
    if totals.low_height_count:
        warnings.append(
            f"The total includes {format_count(totals.low_height_count, 'polygon')} with a "
            f"height_m under {MIN_BUILDING_HEIGHT_M:g}, which may be yards or foundations."
        )
    if totals.missing_roof_area_count:
        warnings.append(
            f"The sloped roof area excludes "
            f"{format_count(totals.missing_roof_area_count, 'building')} that the surface model "
            "does not cover."
        )
    return warnings


def _build_model_warnings(card: ModelCard) -> list[str]:
    warnings = [
        "The total is the model's, and its error on this imagery is unknown. Correct the polygons "
        "and pass them as `outlines`, or estimate the error with `landlens sample`."
    ]
    if card.building_details.range_scale is None:
        warnings.append("The model had too few validation buildings to calibrate 90 % intervals.")
    return warnings


def _build_viewer(products: BuildingProducts) -> ImageViewer:
    grid, largest_polygons = products.image.grid, products.layer.largest_polygons
    points = transform_to_pixels(shapely.point_on_surface(largest_polygons.geometries), grid)
    positions = shapely.get_coordinates(points) / grid.shape[::-1]
    return ImageViewer(
        right=[render_preview("The image", products.thumbnail, _PREVIEW_STRETCH)],
        overlay=_render_polygon_overlay(products),
        legend=[BUILDING_CLASS],
        markers=[ViewerMarker(str(rank), x, y) for rank, (x, y) in enumerate(positions, 1)],
        scale_bar=compute_scale_bar(grid),
    )


def _render_polygon_overlay(products: BuildingProducts) -> EncodedImage:
    grid, model_shape = products.image.grid, products.rgb_image.grid.shape
    zoom = _OVERLAY_SIZE / max(model_shape)
    height, width = (max(round(size * zoom), 1) for size in model_shape)
    scale = np.array([width / grid.width, height / grid.height])
    alpha, line_width = np.zeros((height, width), np.uint8), 2 if zoom > 2 else 1
    for batch in products.layer.store:
        if len(batch):
            rings = shapely.get_rings(
                shapely.get_parts(transform_to_pixels(batch.geometries, grid))
            )
            points = (shapely.get_coordinates(rings) * scale - 0.5) * 2**_FRACTION_BITS
            ring_ends = np.cumsum(shapely.get_num_coordinates(rings))[:-1]
            contours = np.split(points.round().astype(np.int32), ring_ends)
            cv2.fillPoly(alpha, contours, (60,), shift=_FRACTION_BITS)
            cv2.polylines(alpha, contours, True, (255,), line_width, shift=_FRACTION_BITS)
    rgba = cv2.merge([*(np.full_like(alpha, level) for level in BUILDING_CLASS.colour), alpha])
    return encode_image("Show the buildings", rgba)


def _build_largest_section(products: BuildingProducts, preview: PreviewImage) -> ReportSection:
    grid, polygons = products.image.grid, products.layer.largest_polygons
    fields, (low_field, high_field) = polygons.fields, get_range_field_names(grid)
    headings = {name: heading for name, heading in _OPTIONAL_COLUMNS.items() if name in fields}
    rows: list[list[str | EncodedImage]] = [
        [
            str(index + 1),
            preview.render_detail_crop("Building", polygon, BUILDING_CLASS.colour),
            format_area(fields[get_area_field_name(grid)][index], grid.has_scale),
            _format_interval(fields[low_field][index], fields[high_field][index]),
            *(f"{fields[name][index]:,.1f}".replace("nan", "") for name in headings),
            f"{fields['confidence'][index]:.2f}".replace("nan", fields["source"][index]),
            "yes" if fields["cut_by_edge"][index] else "",
            str(fields["id"][index]),
        ]
        for index, polygon in enumerate(transform_to_pixels(polygons.geometries, preview.grid))
    ]
    columns = ["Rank", "Polygon", "Area", "90 % interval", *headings.values()]
    table = ReportTable([*columns, "Confidence", "Cut by edge", "id"], rows, first_numeric_column=2)
    text = f"Numbered on the map above. {TABLE_FILE} contains every building."
    return ReportSection("Largest buildings", text, tables=[table])


def _build_accuracy_section(accuracy: ObjectMetrics) -> ReportSection:
    scores, in_metres = accuracy.as_dict(), accuracy.area_field == "area_m2"
    error = scores["area_error_m2" if in_metres else "area_error_px"]
    properties = {
        "Error of the total area": (
            f"{format_area(abs(error), in_metres)} too {'low' if error < 0 else 'high'} "
            f"({_format_ratio(scores['relative_area_error'], '+')})"
        ),
        "Buildings": (
            f"{len(accuracy.predicted_areas):,} detected, {scores['true_buildings']:,} in the "
            f"ground truth, {scores['matched_buildings']:,} matched"
        ),
        "Precision": format_score(scores["building_precision"]),
        "Recall": format_score(scores["building_recall"]),
        "Median area error of matched buildings": _format_ratio(
            scores["median_building_area_error"]
        ),
        "Interval coverage of matched buildings": _format_ratio(scores["range_coverage"]),
    }
    text = (
        f"A polygon matches a ground truth building if their IoU is over {MIN_MATCH_IOU}. "
        "In a ground truth raster, touching buildings count as one."
    )
    return ReportSection("Accuracy by building", text, properties)


def _build_method_section(products: BuildingProducts) -> ReportSection:
    layer = products.layer
    properties = {
        **({} if layer.correction else _describe_detection(products)),
        "Areas": "Plan view, on the WGS 84 ellipsoid" if products.image.grid.crs else "",
        "90 % interval": "Applies to an unedited detection of one building, not split or merged",
        **layer.export.describe_crs(),
    }
    if layer.rejected_count:
        properties["Rejected candidates"] = (
            f"{layer.rejected_count:,}, in {layer.export.rejected_file}"
        )
    return ReportSection(
        "Method", properties={label: text for label, text in properties.items() if text}
    )


def _describe_detection(products: BuildingProducts) -> dict[str, str]:
    extractor, haze = products.extractor, products.haze
    card, test = extractor.model.card, extractor.correlation_test
    if haze:
        haze_text = f"Removed: median transmission {haze.median_transmission:.2f}"
    else:
        haze_text = "Not detected" if extractor.uses_dehazing else ""
    return {
        "Model": f"{extractor.model.name} ({card.architecture}), at {card.pixel_size_m} m pixels",
        "Trained on": card.training_data,
        "Terms": card.terms,
        "Haze": haze_text,
        "Enhancement": "Automatic colour equalisation" if extractor.uses_enhancement else "",
        "Views averaged": str(extractor.view_count),
        "Threshold": f"{extractor.threshold:g}",
        "Correlation test": f"Over {test.threshold:.3f}" if test else "",
        "Polygons": "Regularised, preserving area" if extractor.options.square else "As traced",
    }


def _format_interval(low: float, high: float) -> str:
    return "" if np.isnan(low) else f"{low:,.0f} to {high:,.0f}"


def _format_ratio(ratio: float, sign_format: str = "") -> str:
    return "n/a" if np.isnan(ratio) else f"{100 * ratio:{sign_format}.1f} %"
