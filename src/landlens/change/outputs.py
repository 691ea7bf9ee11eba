"""The output files, summary and result type of change detection."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from landlens.change.comparisons.base import SCORE_FILE, Comparison, ComparisonResult, LayerSummary
from landlens.change.polygons import AREA_DECIMALS, TYPE_FIELD
from landlens.engine.block_store import BlockStore
from landlens.engine.components.fragments import NODATA_CODE
from landlens.evaluation.classification_metrics import ClassificationMetrics
from landlens.io.cog_writer import LegendClass, RasterStyle
from landlens.workflow.job_context import JobContext
from landlens.workflow.job_result import Result
from landlens.workflow.polygons.layer import PolygonLayer
from landlens.workflow.polygons.schema import PolygonSchema
from landlens.workflow.zonal_statistics import CoverageColumns

LAYER_NAME, MAP_FILE = "changes", "change.tif"
CHANGED_CLASS = LegendClass("changed", (255, 32, 140))
_CLASSES = {0: LegendClass("unchanged", (235, 238, 240)), 1: CHANGED_CLASS}
_ZONE_COLUMNS = CoverageColumns(
    observed="compared",
    covered="changed",
    percent="changed_percent",
    count="patch_count",
    decimals=3,
)


class ChangeResult(Result):
    """The result of `detect_change`.

    A batch has only the totals: `changed_area_m2`, `changed_area_px`, `patch_count`,
    `area_m2_by_type` and the pooled `scores`.

    Attributes
    ----------
    changed_area_m2 : float or None
        Changed area in square metres. None if the images have no scale.
    changed_area_px : float
        Changed area in pixels. Present only if the images have no scale.
    compared_area_m2 : float
        Area that is valid on both dates; `compared_area_px` if the images have no scale.
    changed_fraction : float
        Changed area divided by compared area.
    patch_count : int
        Number of change polygons.
    area_m2_by_type : dict
        Changed area by `change_type`; `area_px_by_type` if the images have no scale.
    polygons_by_source : dict
        Number of polygons whose `source` is "model", "edited" and "drawn".
    overlap_area_m2 : float
        Area by which the polygons of `outlines` overlap. The total contains it once.
    rejected_count : int
        Number of polygons in the layer "rejected".
    persistent_area_m2 : float
        Area of the polygons with `is_persistent`. Present only with `later`.
    dates : list of dict
        For each later date: "date", its compared, changed, new and persistent areas, and its
        "registration". Present only with `later`.
    classes : list of dict
        For each class: "name", "before_area_m2" and "after_area_m2". Present only for class maps.
    threshold : float or None
        The score threshold that was applied. None for class maps.
    registration : dict or None
        The estimated misregistration: "reliable", "applied", "model", "shift_px", "shift_m",
        "rotation_degrees", "max_offset_px", "tiles" and "tiles_agreeing". For a register,
        only "reliable", "applied" and "shift_m". None with ``align=False`` and for class maps.
    scores : dict
        Accuracy metrics. Present only with `truth`.
    """

    default_raster = MAP_FILE
    default_vector = LAYER_NAME
    default_table = "changes.csv"

    changed_area_m2: float | None
    changed_area_px: float
    compared_area_m2: float
    compared_area_px: float
    changed_fraction: float
    patch_count: int
    area_m2_by_type: dict[str, float]
    polygons_by_source: dict[str, int]
    overlap_area_m2: float
    rejected_count: int
    persistent_area_m2: float
    dates: list[dict[str, Any]]
    classes: list[dict[str, Any]]
    threshold: float | None
    registration: dict[str, Any] | None
    scores: dict[str, Any]


@dataclass(frozen=True)
class ChangeProducts:
    """Everything that the outputs and the report are built from.

    Attributes
    ----------
    mask : BlockStore
        The polygons of `layer` as a raster: 0 unchanged, 1 changed, 255 nodata.
    compared_area, scene_area : float
        Area that is valid on both dates, and area of the output grid.
    accuracy : ClassificationMetrics or None
        None without ground truth.
    """

    comparison: ComparisonResult
    mask: BlockStore
    layer: PolygonLayer
    layer_summary: LayerSummary
    compared_area: float
    scene_area: float
    accuracy: ClassificationMetrics | None


def create_polygon_schema(comparison: Comparison) -> PolygonSchema:
    """Describe the polygons of `comparison`, except for the colours, which its result defines."""
    return PolygonSchema(
        name=LAYER_NAME,
        noun="change",
        map_file=MAP_FILE,
        colour=CHANGED_CLASS.colour,
        area_decimals=AREA_DECIMALS,
        zone_columns=_ZONE_COLUMNS,
        count_majority=False,
        seam_tolerance=0.05,
        model_fields=comparison.model_fields,
        derived_fields=comparison.derived_fields,
        category_field=TYPE_FIELD,
    )


def write_rasters(context: JobContext, products: ChangeProducts) -> None:
    """Write the change map, and the score if there is one."""
    context.write_block_store(
        MAP_FILE, products.mask, RasterStyle(NODATA_CODE, ["change"], _CLASSES)
    )
    if (score := products.comparison.score) is not None:
        score_style = RasterStyle(np.nan, ["change score"], is_high_entropy=True)
        context.write_block_store(SCORE_FILE, score, score_style)


def build_summary_metrics(products: ChangeProducts) -> dict[str, Any]:
    """Return the job's entries of summary.json."""
    layer, area_field = products.layer, products.layer.export.area_field
    return {
        "changed_area_m2": None,
        f"changed_{area_field}": round(layer.area, 3),
        f"compared_{area_field}": float(f"{products.compared_area:.7g}"),
        "changed_fraction": float(f"{layer.area / products.compared_area:.6g}"),
        "patch_count": layer.count,
        f"{area_field}_by_type": {
            label: round(area, 3) for label, area in layer.area_by_category.items()
        },
        **layer.metrics,
        **products.layer_summary.metrics,
        **({"scores": products.accuracy.as_dict()} if products.accuracy else {}),
        "threshold": products.comparison.threshold,
        **products.comparison.metrics,
    }
