"""Report elements on the grid and the ground control, for mosaics and rectified images."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from landlens.errors import format_list
from landlens.geometry.crs import format_crs
from landlens.geometry.grid import Grid
from landlens.geometry.local_frame import LocalFrame
from landlens.orthomosaic.reconstruction.ground_control import CheckPoint, ControlFit
from landlens.orthomosaic.summary import build_mark_records, summarise_control
from landlens.report.formatting import format_count
from landlens.report.page import KeyMetric, ReportSection, ReportTable, ViewerMarker

MAX_TABLE_ROW_COUNT = 500


def build_pixel_size_metric(grid: Grid, size: float) -> KeyMetric:
    value = f"{100 * size:.3g} cm" if size < 1 else f"{size:.3g} m"
    detail = f"{grid.width:,} \u00d7 {grid.height:,} in {format_crs(grid.crs)}"
    return KeyMetric("Pixel size", value, detail)


def build_control_metric(fit: ControlFit) -> KeyMetric:
    marks = f"{fit.inlier_mask.sum()} of {format_count(len(fit.marks), 'mark')}"
    return KeyMetric("Control residual", f"{fit.rms_m:.2f} m", f"{marks}; {fit.name}")


def build_control_warnings(fit: ControlFit) -> list[str]:
    outliers = [
        f"{record['target']} in {record['photo']} (residual {record['residual_m']:.1f} m)"
        for record in build_mark_records(fit)
        if record["rejected"]
    ]
    warnings = [f"Rejected control marks: {format_list(outliers)}."] if outliers else []
    if not fit.is_redundant:
        warnings.append("No control point is redundant, so the residuals cannot reveal an error.")
    return warnings


def build_control_section(fit: ControlFit) -> ReportSection:
    marker_labels = _assign_marker_labels(fit)
    records = sorted(build_mark_records(fit), key=lambda record: -record["residual_m"])
    rows = [
        [
            f"{marker_labels[record['target']]}: {record['target']}",
            record["photo"],
            "rejected" if record["rejected"] else "used",
            *(format_length(record[key]) for key in ("east_m", "north_m", "up_m", "residual_m")),
        ]
        for record in records[:MAX_TABLE_ROW_COUNT]
    ]
    columns = ["Control point", "Photo", "Status", "East, m", "North, m", "Up, m", "Horizontal, m"]
    return ReportSection(
        "Ground control",
        f"Surveyed minus mapped position after the {fit.name}, in descending order.",
        tables=[ReportTable(columns, rows, first_numeric_column=3)],
    )


def build_check_metric(points: Sequence[CheckPoint]) -> KeyMetric:
    summary = summarise_control(None, points)
    errors = [summary[f"check_rmse_{axis}_m"] for axis in "xyz"]
    value = ", ".join(format_length(error) for error in errors if error is not None)
    axes = "X, Y" if errors[2] is None else "X, Y, Z"
    return KeyMetric(
        "Check point RMSE", f"{value} m", f"{axes}; {format_count(len(points), 'point')}"
    )


def build_check_section(points: Sequence[CheckPoint]) -> ReportSection:
    summary = summarise_control(None, points)
    rows = [
        [
            record["target"],
            str(record["mark_count"]),
            *(format_length(record[key]) for key in ("east_m", "north_m", "up_m")),
        ]
        for record in summary["check_points"][:MAX_TABLE_ROW_COUNT]
    ]
    rows.append(["RMSE", "", *(format_length(summary[f"check_rmse_{axis}_m"]) for axis in "xyz")])
    return ReportSection(
        "Check points",
        "Surveyed minus mapped position of the points that took no part in the fit. A vertical "
        "error requires a surveyed height, and marks that agree in at least two photos.",
        tables=[ReportTable(["Check point", "Marks", "X, m", "Y, m", "Z, m"], rows)],
    )


def format_length(metres: float | None) -> str:
    return "" if metres is None or np.isnan(metres) else f"{metres:z.3f}"


def build_control_markers(fit: ControlFit, grid: Grid, frame: LocalFrame) -> list[ViewerMarker]:
    marker_labels = _assign_marker_labels(fit)
    positions = dict(zip((mark.label for mark in fit.marks), fit.surveyed_positions, strict=True))
    columns, rows = grid.to_pixels(*frame.to_map(np.array([*positions.values()]), grid.crs))
    return [
        ViewerMarker(marker_labels[label], column / grid.width, row / grid.height)
        for label, column, row in zip(positions, columns, rows, strict=True)
        if 0 <= column <= grid.width and 0 <= row <= grid.height
    ]


def _assign_marker_labels(fit: ControlFit) -> dict[str, str]:
    """Number the control points, because their labels are too long for a map marker."""
    labels = sorted({mark.label for mark in fit.marks})
    return {label: str(index) for index, label in enumerate(labels, 1)}
