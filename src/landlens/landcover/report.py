"""The HTML report of `classify`."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from landlens.array_types import Array
from landlens.engine.components.fragments import NODATA_CODE
from landlens.geometry.extent import compute_overlap_window
from landlens.geometry.grid import Window
from landlens.io.formats.tile_index import TileIndexBackend
from landlens.landcover.outputs import UNKNOWN_CLASS, LandCoverProducts
from landlens.landcover.reliability.input_importance import InputImportance
from landlens.report.charts import ChartSeries, LineChart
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
from landlens.report.model_card import format_card_fields
from landlens.report.page import ImageViewer, KeyMetric, ReportPage, ReportSection, ReportTable
from landlens.report.sections import build_zones_section
from landlens.workflow.job import JobSummary

_CARD_FIELDS = ("Architecture", "Description", "Training data", "Scores", "Terms of use")
# Tiles that cover less of the grid would be too small to see, and are shown as a montage.
_MIN_OVERVIEW_COVERAGE = 0.02
_MAX_MONTAGE_TILE_COUNT = 64
_MAX_MONTAGE_TILE_SIZE = 192
# The threshold leaves up to about a tenth of the known classes outside.
_UNKNOWN_WARNING_FRACTION = 0.2
_BAR_LENGTH = 20


def build_report_page(products: LandCoverProducts, summary: JobSummary) -> ReportPage:
    """Build the report: the map, the class table, the accuracy, the zones and the model."""
    viewer, confidence_image = _render_map(products)
    sections = [_build_classes_section(products, summary.metrics["classes"])]
    if (validation := products.validation) and validation.metrics:
        title = f"Accuracy on {validation.scored_on}"
        sections.append(build_metrics_section(validation.metrics, title, validation.description))
    if products.training and products.training.importances:
        sections.append(_build_importance_section(products.training.importances))
    if (table := summary.zonal_table) is not None:
        sections.append(build_zones_section(table.columns, table.rank_column))
    card_fields = format_card_fields(products.model.card.as_dict())
    sections.append(
        ReportSection(
            "Model",
            properties={name: card_fields[name] for name in _CARD_FIELDS if name in card_fields},
            charts=products.training.charts if products.training else (),
            images=[confidence_image],
        )
    )
    return ReportPage(
        "Land cover",
        " + ".join(source.short_name for source in products.scene.sources),
        _build_key_metrics(products),
        _collect_warnings(products),
        viewer,
        sections,
    )


def _build_key_metrics(products: LandCoverProducts) -> list[KeyMetric]:
    total_area, has_scale = products.class_areas.sum(), products.scene.grid.has_scale
    class_count_text = format_count(len(products.legend), "class", "classes")
    areas = [KeyMetric("Area mapped", format_area(total_area, has_scale), class_count_text)]
    if (unknown_area := products.unknown_area) is not None:
        detail = f"{format_percent(unknown_area / total_area)} is unlike the training data"
        areas.append(KeyMetric("Unknown", format_area(unknown_area, has_scale), detail))
    if (validation := products.validation) is None:
        return areas
    if (metrics := validation.metrics) is None:
        return [KeyMetric("Overall accuracy", "unknown", "too few regions to validate"), *areas]
    scored_on = f"on {validation.scored_on}"
    return [
        KeyMetric("Overall accuracy", format_percent(metrics.overall_accuracy), scored_on),
        KeyMetric(
            "Average accuracy", format_percent(metrics.average_accuracy), "mean over classes"
        ),
        KeyMetric("Kappa", format_score(metrics.kappa)),
        *areas,
    ]


def _collect_warnings(products: LandCoverProducts) -> list[str]:
    scene, validation = products.scene, products.validation
    warnings = [*(validation.warnings if validation else ()), *scene.warnings]
    if products.training:
        warnings += products.training.warnings
    elif not validation:
        warnings.append("The accuracy on this scene is unknown. Set `truth` to measure it.")
    classified_count, without_height_count, gap_count = products.class_map.pixel_counts
    if scene.height and without_height_count:
        warnings.append(
            f"{format_count(without_height_count, 'pixel')} "
            f"({format_percent(without_height_count / classified_count)}) had no height; "
            "only the spectra were used there."
        )
    if gap_count:
        warnings.append(
            f"{format_count(gap_count, 'pixel')} ({format_percent(gap_count / classified_count)}) "
            "lacked some bands, and were classified from the others."
        )
    if (unknown_area := products.unknown_area) is None:
        warnings.append(
            f"{products.model.name} has no area of applicability, so unknown cover cannot be "
            "detected. Train it again to get applicability.tif."
        )
    elif (fraction := unknown_area / products.class_areas.sum()) > _UNKNOWN_WARNING_FRACTION:
        warnings.append(
            f"{format_percent(fraction)} of the map is unlike the training data, and the accuracy "
            "and the confidence do not apply there. Label it, or exclude it with `mask`."
        )
    return warnings + build_scale_warnings(scene.grid)


def _build_classes_section(
    products: LandCoverProducts, classes: Sequence[Mapping[str, Any]]
) -> ReportSection:
    grid = products.scene.grid
    count_keys = ("training_pixels", "regions") if products.training else ()
    areas, total_area = products.applicable_areas, products.class_areas.sum()

    def format_cells(area: float) -> list[str]:
        return [format_area(area, grid.has_scale), format_percent(area / total_area)]

    rows = [
        [entry["name"], str(entry["code"]), *format_cells(area)]
        + [f"{entry[key]:,}" for key in count_keys]
        for entry, area in zip(
            classes, products.class_areas if areas is None else areas, strict=True
        )
    ]
    text = ""
    if (unknown_area := products.unknown_area) is not None:
        rows.append([UNKNOWN_CLASS.name, "", *format_cells(unknown_area), *[""] * len(count_keys)])
        text = (
            "Unknown pixels are outside the area of applicability (0 in applicability.tif). They "
            "have a class in classes.tif, but are not in the class areas below."
        )
    count_headings = [key.replace("_", " ").capitalize() for key in count_keys]
    table = ReportTable(["Class", "Code", "Area", "Percentage", *count_headings], rows)
    return ReportSection("Classes", text, tables=[table], charts=_build_spectra_charts(products))


def _build_importance_section(importances: Sequence[InputImportance]) -> ReportSection:
    tables = []
    for kind, heading in (("input", "Input"), ("bands", "Bands")):
        items = [item for item in importances if item.kind == kind]
        maximum = max([1e-4, *(item.importance for item in items)])
        rows = [
            [name, "\u2588" * round(_BAR_LENGTH * value / maximum), f"{100 * value:.1f}"]
            for name, _, value in items
        ]
        if rows:
            tables.append(ReportTable([heading, "Relative importance", "Points"], rows, 2))
    text = (
        "The decrease, in percentage points, of a small forest's probability of the correct class "
        "on held-out regions when the values are replaced by those of random pixels. Bands that "
        "carry the same information divide their importance."
    )
    return ReportSection("Bands and inputs that mattered", text, tables=tables)


def _build_spectra_charts(products: LandCoverProducts) -> list[LineChart]:
    band_count, details = len(products.model.card.bands), products.model.card.landcover_details
    if not details.mean_spectra or band_count < 2:
        return []
    x = np.array(details.wavelengths_nm or range(1, band_count + 1), float)
    order = np.argsort(x, kind="stable")
    spacings = np.diff(x[order])
    # A NaN interrupts the line at each wavelength range without bands.
    gap_indices = np.flatnonzero((spacings > 4 * np.median(spacings)) & (band_count > 20)) + 1
    table = np.insert(np.vstack([x, details.mean_spectra])[:, order], gap_indices, np.nan, axis=1)
    series = [
        ChartSeries(entry.name, table[0], spectrum, entry.colour)
        for entry, spectrum in zip(products.legend.entries, table[1:], strict=True)
    ]
    x_label = "Wavelength (nm)" if details.wavelengths_nm else "Band"
    return [LineChart("Mean spectra of the training pixels", x_label, "Value", series)]


def _render_map(products: LandCoverProducts) -> tuple[ImageViewer, EncodedImage]:
    """Return a viewer with the image and the classes, and an image of the confidence."""
    scene, legend, class_map = products.scene, products.legend, products.class_map
    backend = scene.primary_source.backends[0]
    coverage = class_map.pixel_counts.classified / scene.grid.window.size
    if isinstance(backend, TileIndexBackend) and coverage < _MIN_OVERVIEW_COVERAGE:
        planes, scale_bar, title = _read_tile_montage(products, backend), None, "Tile montage"
    else:
        planes, scale_bar = class_map.read_thumbnail(), compute_scale_bar(scene.grid)
        title = "Image" if scene.spectra else "Height"
    stretch = ContrastStretch.fit(planes[:3])
    # Nearest-neighbour upsampling, because a browser would blur a small image.
    zoom = min(max(1000 // max(planes.shape[1:]), 1), 8)
    planes = planes.repeat(zoom, axis=1).repeat(zoom, axis=2)
    palette = np.zeros((NODATA_CODE + 1, 4), np.uint8)
    palette[: len(legend)] = [(*colour, 255) for colour in legend.colours]
    class_indices = np.nan_to_num(planes[3], nan=NODATA_CODE).astype(int)
    colours, entries = palette[class_indices], legend.entries
    if class_map.applicable_indices:
        colours[planes[5] == 0] = (*UNKNOWN_CLASS.colour, 255)
        entries.append(UNKNOWN_CLASS)
    viewer = ImageViewer(
        [encode_image("Classes", colours)],
        [render_preview(title, planes[:3], stretch)],
        legend=entries,
        scale_bar=scale_bar,
    )
    unit_range = ContrastStretch(np.zeros(1), np.ones(1))
    is_calibrated = products.model.card.landcover_details.confidence_exponent is not None
    title = f"{'Calibrated' if is_calibrated else 'Uncalibrated'} confidence, from 0 (black) to 1"
    return viewer, render_preview(title, planes[4:5], unit_range)


def _read_tile_montage(products: LandCoverProducts, backend: TileIndexBackend) -> Array:
    """Return the planes of `ClassMap.read_thumbnail` for the top left corners of the tiles."""
    grid, source, class_map = products.scene.grid, products.scene.primary_source, products.class_map
    windows = [compute_overlap_window(tile.grid, grid) for tile in backend.tiles]
    windows = [window for window in windows if window.size][:_MAX_MONTAGE_TILE_COUNT]
    size = min(max(max(window.shape) for window in windows), _MAX_MONTAGE_TILE_SIZE)
    stride, column_count = size + 1 + size // 24, math.ceil(math.sqrt(1.5 * len(windows)))
    row_count = math.ceil(len(windows) / column_count)
    montage = np.full((6, row_count * stride, column_count * stride), np.nan, np.float32)
    rgb_source = source.take_bands(source.get_rgb_indices())
    for index, tile_window in enumerate(windows):
        window = tile_window.intersect(Window(tile_window.row, tile_window.col, size, size))
        indices = class_map.class_indices.read(window)
        planes = [*rgb_source.read(grid, window).values, indices, class_map.read_confidence(window)]
        planes.append(class_map.read_applicability(window))
        row, col = index // column_count * stride, index % column_count * stride
        montage[:, row : row + window.height, col : col + window.width] = np.where(
            indices != NODATA_CODE, planes, np.nan
        )
    return montage
