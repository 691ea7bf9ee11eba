"""The report page of a mosaic."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from landlens.engine.block_store import BlockStore
from landlens.errors import format_list
from landlens.io.cog_writer import LegendClass
from landlens.orthomosaic.compositing.renderer import THUMBNAIL_NAME
from landlens.orthomosaic.control_report import (
    MAX_TABLE_ROW_COUNT,
    build_check_metric,
    build_check_section,
    build_control_markers,
    build_control_metric,
    build_control_section,
    build_control_warnings,
    build_pixel_size_metric,
)
from landlens.orthomosaic.summary import MosaicStatistics
from landlens.orthomosaic.surface_report import (
    build_coverage_warnings,
    build_overlap_section,
    build_surface_section,
)
from landlens.report.formatting import format_area, format_count, shorten_path
from landlens.report.images import EncodedImage, compute_scale_bar, encode_image, render_preview
from landlens.report.page import ImageViewer, KeyMetric, ReportPage, ReportSection, ReportTable

_MATCHED_CLASS = LegendClass("Matched", (255, 255, 255))
_UNMATCHED_CLASS = LegendClass("Positioned from tags only", (255, 140, 0))
_SCALE_UNCERTAINTY_WARNING_THRESHOLD = 0.05
_POSITION_UNCERTAINTY_WARNING_THRESHOLD_M = 8
# Heading: (key of the photo record, decimals).
_PHOTO_COLUMNS = {
    "Height, m": ("height_m", 1),
    "Heading, \u00b0": ("heading_deg", 0),
    "Tilt, \u00b0": ("tilt_deg", 1),
    "Tie points": ("tie_points", 0),
    "Reprojection error, px": ("tie_error_px", 1),
    "GPS residual, m": ("gps_residual_m", 2),
    "Blur removed, px": ("blur_px", 1),
    "Area used, m\u00b2": ("shown_m2", 0),
}
_CAMERA_COLUMNS = {
    "Tagged focal length, px": ("tagged_focal_length_px", 1),
    "Focal length, px": ("focal_length_px", 1),
    "Principal x, px": ("principal_x_px", 1),
    "Principal y, px": ("principal_y_px", 1),
    **{name: (name, 4) for name in ("k1", "k2", "k3")},
}


@dataclass(frozen=True, eq=False)
class MosaicReport:
    """The parts of the report, which a job that includes a mosaic can also use separately."""

    input_path: Path
    statistics: MosaicStatistics
    store: BlockStore

    def build_summary(self) -> dict[str, Any]:
        return self.statistics.build_summary()

    def build_warnings(self) -> list[str]:
        scene = self.statistics.scene
        log, used_indices = scene.exclusion_log, scene.used_indices
        names_by_reason: dict[str, list[str]] = {}
        for name, reason in log.reasons.items():
            names_by_reason.setdefault(reason, []).append(name)
        warnings = [
            f"Excluded {format_list(names)} ({reason})."
            for reason, names in names_by_reason.items()
        ]
        if unmatched_names := self.statistics.unmatched_names:
            warnings.append(
                "These photos match no other and are positioned from their tags: "
                f"{format_list(unmatched_names)}. Expect visible seams and errors of several "
                "metres there."
            )
        components = scene.reconstruction.components[used_indices]
        sizes = np.bincount(components)
        for component in np.flatnonzero(sizes > 1):
            if component != sizes.argmax():
                names = [scene.photos[i].name for i in used_indices[components == component]]
                warnings.append(
                    "These photos match only each other and are positioned separately: "
                    f"{format_list(names)}."
                )
        georeferencing = scene.georeferencing
        if georeferencing.scale_uncertainty > _SCALE_UNCERTAINTY_WARNING_THRESHOLD:
            warnings.append(
                f"The scale is uncertain by {100 * georeferencing.scale_uncertainty:.0f} %, "
                "because the flight is short relative to its position accuracy. Add photos or "
                "ground control."
            )
        if georeferencing.position_uncertainty_m > _POSITION_UNCERTAINTY_WARNING_THRESHOLD_M:
            source = "control points" if scene.control_fit else "GPS positions"
            warnings.append(
                f"The {source} are inaccurate, so the position is uncertain by "
                f"{georeferencing.position_uncertainty_m:.0f} m and the scale by "
                f"{100 * georeferencing.scale_uncertainty:.1f} %. Set `gcp` to surveyed points to "
                "correct them."
            )
        warnings += build_coverage_warnings(self.statistics)
        if log.unrecognised_files:
            file_names = format_list(log.unrecognised_files)
            warnings.append(f"Skipped files that are not camera photos: {file_names}.")
        warnings += log.warnings
        if scene.control_fit:
            warnings += build_control_warnings(scene.control_fit)
        return warnings

    def build_key_metrics(self) -> list[KeyMetric]:
        scene, summary = self.statistics.scene, self.build_summary()
        photo_counts = f"{summary['photos_used']:,} of {summary['photos_total']:,}"
        metrics = [
            KeyMetric("Photos used", photo_counts, f"median overlap {summary['median_overlap']}"),
            KeyMetric("Area covered", format_area(self.statistics.covered_area)),
            build_pixel_size_metric(self.statistics.output_grid, scene.grid.transform.a),
        ]
        if summary["tie_points"]:
            error = f"{summary['tie_error_px']:.1f} px"
            detail = format_count(summary["tie_points"], "tie point")
            metrics.append(KeyMetric("Reprojection error", error, detail))
        if scene.control_fit:
            metrics.append(build_control_metric(scene.control_fit))
        elif summary["tie_points"]:
            residual = f"{summary['gps_residual_m']:.2f} m"
            metrics.append(KeyMetric("GPS residual", residual, "excludes any constant GPS bias"))
        return [*metrics, *self.build_accuracy_metrics()]

    def build_accuracy_metrics(self) -> list[KeyMetric]:
        georeferencing = self.statistics.scene.georeferencing
        position, scale = georeferencing.position_uncertainty_m, georeferencing.scale_uncertainty
        metrics = [
            KeyMetric(
                "Position uncertainty",
                f"{position:.{1 if position >= 1 else 2}f} m",
                f"scale \u00b1{100 * scale:.{1 if scale >= 0.01 else 2}f} %; 90 % bounds",
            )
        ]
        if georeferencing.check_points:
            metrics.append(build_check_metric(georeferencing.check_points))
        return metrics

    def build_sections(self) -> list[ReportSection]:
        statistics, sections = self.statistics, []
        if check_points := statistics.scene.georeferencing.check_points:
            sections.append(build_check_section(check_points))
        if fit := statistics.scene.control_fit:
            sections.append(build_control_section(fit))
        if statistics.surface:
            sections.append(build_surface_section(statistics))
        sections += [build_overlap_section(statistics), self._build_camera_section()]
        return [*sections, self._build_photo_section()]

    def build_page(self) -> ReportPage:
        scene = self.statistics.scene
        fit, frame = scene.control_fit, scene.mapping.frame
        viewer = ImageViewer(
            [render_preview("Mosaic", self.store.read_thumbnail(THUMBNAIL_NAME))],
            overlay=self._render_footprints(),
            legend=[_MATCHED_CLASS, _UNMATCHED_CLASS] if self.statistics.unmatched_names else (),
            markers=build_control_markers(fit, scene.grid, frame) if fit else (),
            scale_bar=compute_scale_bar(scene.grid),
        )
        return ReportPage(
            "True orthophoto" if self.statistics.surface else "Orthomosaic",
            shorten_path(str(self.input_path.absolute())),
            key_metrics=self.build_key_metrics(),
            warnings=self.build_warnings(),
            viewer=viewer,
            sections=self.build_sections(),
        )

    def _build_camera_section(self) -> ReportSection:
        summary = self.build_summary()
        properties = {"Flight date": ", ".join(summary["flight_dates"]) or "not recorded"}
        if summary["gps_accuracy_m"] is not None:
            properties["GPS accuracy"] = f"{summary['gps_accuracy_m']:.2f} m along each axis"
        rows = [
            [
                record["name"] or "unnamed",
                f"{record['photo_count']:,}",
                f"{record['width']} \u00d7 {record['height']}",
                *_format_cells(record, _CAMERA_COLUMNS),
            ]
            for record in summary["cameras"][:MAX_TABLE_ROW_COUNT]
        ]
        return ReportSection(
            "Camera",
            "The calibration after bundle adjustment, with radial distortion as in OpenCV.",
            properties,
            tables=[ReportTable(["Camera", "Photos", "Pixels", *_CAMERA_COLUMNS], rows)],
        )

    def _build_photo_section(self) -> ReportSection:
        records = self.statistics.photo_records
        rows = [
            [record["name"], *_format_cells(record, _PHOTO_COLUMNS)]
            for record in records[:MAX_TABLE_ROW_COUNT]
        ]
        text = "Poses and residuals after bundle adjustment."
        if len(records) > MAX_TABLE_ROW_COUNT:
            text += " summary.json lists every photo."
        return ReportSection("Photos", text, tables=[ReportTable(["Photo", *_PHOTO_COLUMNS], rows)])

    def _render_footprints(self) -> EncodedImage:
        scene = self.statistics.scene
        shape, footprints = self.statistics.overview_footprints
        rgba = np.zeros((*shape, 4), np.uint8)
        for footprint, index in zip(footprints, scene.used_indices, strict=True):
            if scene.is_matched[index]:
                colour, alpha, thickness = _MATCHED_CLASS.colour, 130, 1
            else:
                colour, alpha, thickness = _UNMATCHED_CLASS.colour, 255, 2
            cv2.polylines(rgba, [footprint], True, (*colour, alpha), thickness)
            centre = footprint.mean(axis=0).astype(int).tolist()
            cv2.circle(rgba, centre, 4, (*colour, 255), cv2.FILLED)
        return encode_image("Footprints", rgba)


def _format_cells(record: dict[str, Any], columns: dict[str, tuple[str, int]]) -> list[str]:
    return [
        "" if np.isnan(record[key]) else f"{record[key]:,.{decimals}f}"
        for key, decimals in columns.values()
    ]
