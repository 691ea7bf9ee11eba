"""The result files, the summary and the result type of `classify`."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from landlens.array_types import Array
from landlens.engine.block_store import BlockStore
from landlens.engine.components.fragments import NODATA_CODE
from landlens.geometry.geodesy import get_area_field_name
from landlens.geometry.grid import Window
from landlens.io.cog_writer import LegendClass, RasterStyle
from landlens.landcover.inputs import ClassificationScene
from landlens.landcover.legend import ClassLegend, get_class_name
from landlens.landcover.prediction import ClassMap
from landlens.landcover.training.cross_validation import ValidationResult
from landlens.landcover.training.pipeline import TrainingRecord
from landlens.models.model import Model
from landlens.workflow.job_context import JobContext
from landlens.workflow.job_result import Result
from landlens.workflow.zonal_statistics import ZONES_FILE, ZonalTable, Zones, compute_class_areas

CLASSES_FILE = "classes.tif"
CONFIDENCE_FILE = "confidence.tif"
APPLICABILITY_FILE = "applicability.tif"
UNKNOWN_CLASS = LegendClass("Unknown", (200, 200, 200))
_APPLICABILITY_CLASSES = {0: UNKNOWN_CLASS, 1: LegendClass("Applicable", (44, 160, 44))}


class LandCoverResult(Result):
    """The result of `classify`. `read_dataarray()` reads the class map.

    Attributes
    ----------
    overall_accuracy, average_accuracy, kappa : float or None
        The accuracy on `truth` or on held-out regions; None if nothing was scored.
    validation : dict
        What was scored (`scored_on`), with the details of the folds or of the test labels.
    scores : dict or None
        The per-class metrics and the confusion matrix.
    mapped_area_m2 : float or None
        The total classified area; None if the pixel size is unknown.
    unknown_area_m2 : float or None
        The part of it outside the area of applicability; None if that or the pixel size is unknown.
    gap_pixels : int
        The number of pixels that were classified without some of their bands.
    classes : list of dict
        Each class's `code`, `name`, `area_m2` and `share` in classes.tif, its `applicable_area_m2`,
        and after training its `training_pixels` and `regions`.
    importance : list of dict
        The `name`, `kind` and `importance` of each input and group of bands; empty if unmeasured.
    """

    default_raster = CLASSES_FILE
    default_table = ZONES_FILE

    overall_accuracy: float | None
    average_accuracy: float | None
    kappa: float | None
    validation: dict[str, Any]
    scores: dict[str, Any] | None
    mapped_area_m2: float | None
    unknown_area_m2: float | None
    gap_pixels: int
    classes: list[dict[str, Any]]
    importance: list[dict[str, Any]]


@dataclass(frozen=True)
class LandCoverProducts:
    """A class map, with the scene and the model that produced it."""

    scene: ClassificationScene
    model: Model
    legend: ClassLegend
    class_map: ClassMap
    # In the order of the legend.
    class_areas: Array
    # The part of each inside the area of applicability. None if the model does not define one.
    applicable_areas: Array | None
    # None if a saved model was applied.
    training: TrainingRecord | None
    # None if neither cross-validation nor test labels were requested.
    validation: ValidationResult | None

    @property
    def unknown_area(self) -> float | None:
        """The mapped area outside the area of applicability."""
        if self.applicable_areas is None:
            return None
        return max(float(self.class_areas.sum() - self.applicable_areas.sum()), 0)


def write_rasters(context: JobContext, products: LandCoverProducts) -> None:
    """Stage the class map, the confidence and the area of applicability."""
    class_map, grid, legend = products.class_map, products.scene.grid, products.legend
    read_codes = partial(_read_codes, class_map.class_indices, legend.code_lookup)
    context.write_raster(CLASSES_FILE, grid, read_codes, legend.raster_style)
    style = RasterStyle(np.nan, ["confidence"])
    context.write_raster(CONFIDENCE_FILE, grid, class_map.read_confidence, style)
    if class_map.applicable_indices:
        style = RasterStyle(NODATA_CODE, ["applicability"], _APPLICABILITY_CLASSES)
        context.write_raster(APPLICABILITY_FILE, grid, class_map.read_applicability, style)


def _read_codes(class_indices: BlockStore, code_lookup: Array, window: Window) -> Array:
    return code_lookup[class_indices.read(window)]


def build_zonal_table(context: JobContext, zones: Zones, products: LandCoverProducts) -> ZonalTable:
    """Tabulate each zone's classified area, in total and per class."""
    legend, area_field = products.legend, get_area_field_name(products.scene.grid)
    areas = compute_class_areas(context, zones, products.class_map.class_indices, len(legend))
    prefixes = ["mapped", *legend.names]
    if len({*prefixes, "unknown"}) <= len(prefixes):
        prefixes[1:] = [get_class_name(code, {}) for code in legend.codes]
    columns = {
        f"{prefix}_{area_field}": column.round(3)
        for prefix, column in zip(prefixes, [areas.sum(axis=1), *areas.T], strict=True)
    }
    if store := products.class_map.applicable_indices:
        unknown_areas = compute_class_areas(context, zones, store, len(legend) + 1)[:, -1]
        columns[f"unknown_{area_field}"] = unknown_areas.round(3)
    return zones.build_table(columns, rank_column=f"mapped_{area_field}")


def build_summary_metrics(products: LandCoverProducts) -> dict[str, Any]:
    """Return the job's keys of summary.json. The accuracy keys are present even if unscored."""
    legend, areas, training = products.legend, products.class_areas, products.training
    area_field = get_area_field_name(products.scene.grid)
    classes: list[dict[str, Any]] = [
        {
            "code": code,
            "name": name,
            "area_m2": None,
            area_field: round(area, 3),
            "share": round(area / areas.sum(), 6),
        }
        for code, name, area in zip(legend.codes, legend.names, areas, strict=True)
    ]
    unknown_area = products.unknown_area
    for class_index, entry in enumerate(classes):
        entry["applicable_area_m2"] = None
        if products.applicable_areas is not None:
            entry[f"applicable_{area_field}"] = round(products.applicable_areas[class_index], 3)
    if training:
        for class_index, entry in enumerate(classes):
            entry["training_pixels"] = training.pixel_counts[class_index]
            entry["regions"] = training.region_counts[class_index]
    validation = products.validation or ValidationResult(None, "nothing", "", {}, [])
    return {
        **validation.key_scores,
        "validation": {"scored_on": validation.scored_on, **validation.summary},
        "scores": validation.metrics.as_dict() if validation.metrics else None,
        "mapped_area_m2": None,
        f"mapped_{area_field}": round(areas.sum(), 3),
        "unknown_area_m2": None,
        f"unknown_{area_field}": None if unknown_area is None else round(unknown_area, 3),
        "gap_pixels": products.class_map.pixel_counts.with_gaps,
        "classes": classes,
        "importance": [item._asdict() for item in training.importances] if training else [],
    }
