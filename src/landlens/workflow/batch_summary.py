"""The combined outputs of a batch: scenes.csv, zones.csv, the totals and the report."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from rasterio.crs import CRS

from landlens.engine.atomic_files import open_atomic_file
from landlens.errors import InputError, format_list
from landlens.geometry.features import Features
from landlens.io.vector.csv_writer import write_csv
from landlens.report.formatting import format_area, format_count
from landlens.report.metrics import format_score
from landlens.report.page import KeyMetric, ReportPage, ReportSection, ReportTable
from landlens.report.sections import build_zones_section
from landlens.workflow.job import BatchSpecification
from landlens.workflow.job_context import JobContext
from landlens.workflow.polygons.pooled_totals import PooledPolygons
from landlens.workflow.polygons.scene_merging import SceneMerger
from landlens.workflow.polygons.zone_join import get_category_column
from landlens.workflow.zonal_statistics import (
    ZONE_POLYGONS_FILE,
    ZONES_FILE,
    CoverageFields,
    ZonalTable,
    sum_coverage_tables,
)

SCENES_FILE = "scenes.csv"
_CATEGORY_SUFFIX = "_by_type"
_MAX_REPORT_ROWS = 500
_ACCURACY_KEYS = {
    "precision": "Precision",
    "recall": "Recall",
    "f1": "F1",
    "iou": "IoU",
    "building_precision": "Precision by building",
    "building_recall": "Recall by building",
    "relative_area_error": "Relative error of the total area",
}
# An observed area larger than this multiple of the zone's area indicates overlapping scenes.
_MAX_OBSERVED_RATIO = 1.01


class SceneRecord(NamedTuple):
    """A completed scene, saved for resuming a batch.

    `totals` and `zonal_table` exclude the ground that is counted in earlier scenes.
    """

    summary: dict[str, Any]
    totals: dict[str, float]
    zonal_table: ZonalTable | None

    def write(self, path: Path) -> None:
        """Save the record atomically, without the zone attributes."""
        content: dict[str, Any] = {"summary": self.summary, "totals": self.totals}
        if (table := self.zonal_table) is not None:
            statistics = {name: values.tolist() for name, values in table.statistics.items()}
            content |= {"statistics": statistics, "coverage_fields": table.coverage_fields}
        with open_atomic_file(path) as stream:
            stream.write(json.dumps(content).encode())

    @classmethod
    def read(cls, path: Path) -> SceneRecord:
        """Load a record that `write` saved."""
        content = json.loads(path.read_bytes())
        if "statistics" not in content:
            return cls(content["summary"], content["totals"], None)
        statistics = {name: np.array(values) for name, values in content["statistics"].items()}
        names = CoverageFields(*content["coverage_fields"])
        return cls(
            content["summary"], content["totals"], ZonalTable({}, statistics, coverage_fields=names)
        )


def summarise_batch(
    context: JobContext,
    specification: BatchSpecification,
    records: Mapping[str, SceneRecord | str],
    merger: SceneMerger,
    zones: Features | None,
    out_crs: CRS | None,
    warnings: Sequence[str],
) -> tuple[dict[str, Any], ReportPage]:
    """Stage the combined tables, and return the summary metrics and the report.

    `records` holds the record of each completed scene and the error message of each failed one.
    """
    completed = {name: item for name, item in records.items() if isinstance(item, SceneRecord)}
    errors = {name: item for name, item in records.items() if isinstance(item, str)}
    if not completed:
        raise InputError(f"Every scene failed. The first error: {next(iter(errors.values()))}")
    metrics = {
        name: {**record.summary, **(record.summary.get("scores") or {})}
        for name, record in completed.items()
    }
    labels = specification.totals
    columns = {
        key: [metrics.get(name, {}).get(key) for name in records]
        for key in (*labels, *_ACCURACY_KEYS)
        if any(scene_metrics.get(key) is not None for scene_metrics in metrics.values())
    }
    write_csv(
        context.get_staged_path(SCENES_FILE),
        {"scene": list(records), **columns, "error": [errors.get(name) for name in records]},
    )
    merged_paths = {name: merger.get_path(name) for name, item in completed.items() if item.totals}
    polygons = PooledPolygons(merged_paths) if merged_paths else None
    totals: dict[str, Any] = {
        key: round(sum(r.totals.get(key, r.summary.get(key) or 0) for r in completed.values()), 3)
        for key in labels
        if key in columns
    }
    if polygons is not None:
        totals[specification.count_key] = polygons.count_polygons()
    key_metrics = [
        KeyMetric("Scenes finished", f"{len(completed):,} of {len(records):,}"),
        *(KeyMetric(labels[key], _format_metric(key, total)) for key, total in totals.items()),
    ]
    totals |= _sum_category_areas(completed)
    headings = {key: label for key, label in {**labels, "iou": "IoU"}.items() if key in columns}
    sections = [_build_scenes_section(metrics, headings)]
    scores = {name: item["scores"] for name, item in metrics.items() if item.get("scores")}
    if polygons is not None and scores:
        totals["scores"] = pooled_scores = polygons.compute_scores(scores)
        iou, f1 = format_score(pooled_scores["iou"]), format_score(pooled_scores["f1"])
        key_metrics.append(KeyMetric("Pooled IoU against ground truth", iou, f"F1 {f1}"))
        sections.append(_build_scores_section(pooled_scores, len(scores)))
    warnings = [*(f"{name} failed: {message}" for name, message in errors.items()), *warnings]
    if names := [name for name, item in scores.items() if not item["classes"][0]["pixels"]]:
        warnings.append(
            f"`truth` has no positive pixel in {format_list(names)}, so every detection there is "
            "scored as false."
        )
    if zones is not None:
        table, zone_warnings = _combine_zonal_tables(completed, zones, polygons)
        warnings += zone_warnings
        if table is not None:
            table.write_csv(context.get_staged_path(ZONES_FILE))
            table.write_polygons(context.get_staged_path(ZONE_POLYGONS_FILE), zones, out_crs)
            row_indices = table.rank_covered_zones()
            description = f"Polygons overlap {len(row_indices):,} of {table.row_count:,} zones."
            sections.append(
                build_zones_section(table.columns, table.rank_column, row_indices, {}, description)
            )
    subtitle = format_count(len(records), "scene")
    page = ReportPage(specification.title, subtitle, key_metrics, warnings, sections=sections)
    return {**totals, "scenes_finished": len(completed), "failed_scenes": errors}, page


def _sum_category_areas(records: Mapping[str, SceneRecord]) -> dict[str, dict[str, float]]:
    """Sum the summary entries such as "area_m2_by_type", counting shared ground once."""
    totals: dict[str, dict[str, float]] = {}
    for record in records.values():
        for key in (key for key in record.summary if key.endswith(_CATEGORY_SUFFIX)):
            areas = totals.setdefault(key, {})
            for category in record.summary[key]:
                column = get_category_column(category, key.removesuffix(_CATEGORY_SUFFIX))
                areas[category] = round(areas.get(category, 0) + record.totals.get(column, 0), 3)
    return totals


def _build_scores_section(scores: Mapping[str, Any], scene_count: int) -> ReportSection:
    properties = {
        label: format_score(scores[key]) for key, label in _ACCURACY_KEYS.items() if key in scores
    }
    text = f"Pooled over the pixels and polygons of {format_count(scene_count, 'scene')}."
    return ReportSection("Accuracy against the ground truth", text, properties)


def _build_scenes_section(
    metrics: Mapping[str, Mapping[str, Any]], headings: Mapping[str, str]
) -> ReportSection:
    rows = [
        [name, *(_format_metric(key, metrics[name].get(key)) for key in headings)]
        for name in list(metrics)[:_MAX_REPORT_ROWS]
    ]
    return ReportSection(
        "Scenes",
        f"Each scene has a subdirectory with its report. {SCENES_FILE} lists all scenes. "
        "The totals count shared ground, and a polygon that a scene's edge cuts, once, so they "
        "may be less than the sum of these rows.",
        tables=[ReportTable(["Scene", *headings.values()], rows)],
    )


def _combine_zonal_tables(
    records: Mapping[str, SceneRecord], zones: Features, polygons: PooledPolygons | None
) -> tuple[ZonalTable | None, list[str]]:
    """Sum the tables that have the same area unit as the first, and list the warnings."""
    tables = {
        name: table
        for name, (*_, table) in records.items()
        if table is not None and table.row_count > 0
    }
    if not tables:
        return None, [f"No zone overlaps any scene, so there is no {ZONES_FILE}. Check their CRS."]
    names = next(iter(tables.values())).coverage_fields
    assert names is not None
    excluded_scenes = [name for name, table in tables.items() if table.coverage_fields != names]
    tables = {name: table for name, table in tables.items() if name not in excluded_scenes}
    if polygons is None:
        counts = np.sum([table.statistics[names.polygon_count] for table in tables.values()], 0)
    else:
        counts = polygons.count_by_zone(tables, len(zones))
    total = sum_coverage_tables(list(tables.values()), zones.fields, counts)
    warnings = []
    max_areas = _MAX_OBSERVED_RATIO * total.statistics[names.zone_area]
    if overlap_count := int((total.statistics[names.observed_area] > max_areas).sum()):
        warnings.append(
            f"Scenes without georeferencing overlap in {format_count(overlap_count, 'zone')}, "
            f"where {ZONES_FILE} counts the overlapping area more than once."
        )
    if excluded_scenes:
        warnings.append(
            f"{ZONES_FILE} excludes {format_list(excluded_scenes)}, whose area unit differs."
        )
    return total, warnings


def _format_metric(key: str, value: float | None) -> str:
    if value is None:
        return ""
    if key in _ACCURACY_KEYS:
        return f"{value:.3f}"
    return format_area(value, key.endswith("_m2")) if "area" in key else f"{value:,.0f}"
