"""The output files, summary and result type of building measurement."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from landlens.array_types import Array
from landlens.buildings.area_uncertainty import get_range_field_names
from landlens.buildings.attributes import get_perimeter_field_name
from landlens.buildings.building_mask import read_mask_codes
from landlens.buildings.extraction.extractor import BuildingExtractor
from landlens.buildings.flight_input import FlightMosaicResult
from landlens.buildings.roof_height import is_ground_level
from landlens.engine.block_store import BlockStore
from landlens.engine.components.fragments import NODATA_CODE
from landlens.evaluation.object_metrics import ObjectMetrics
from landlens.geometry.features import compute_footprint
from landlens.geometry.geodesy import compute_ground_areas, get_area_field_name
from landlens.geometry.grid import Grid
from landlens.io.cog_writer import LegendClass, RasterStyle
from landlens.io.source import Source
from landlens.restoration.filters.dehaze import HazeModel
from landlens.workflow.job_context import JobContext
from landlens.workflow.job_result import Result
from landlens.workflow.polygons.layer import PolygonLayer
from landlens.workflow.polygons.schema import PolygonSchema
from landlens.workflow.zonal_statistics import CoverageColumns

LAYER_NAME, MAP_FILE, TABLE_FILE = "buildings", "buildings.tif", "buildings.csv"
BUILDING_CLASS = LegendClass("building", (255, 214, 0))
_CLASSES = {0: LegendClass("other", (235, 238, 240)), 1: BUILDING_CLASS}
_ZONE_COLUMNS = CoverageColumns(
    observed="imaged",
    covered="building",
    percent="coverage_percent",
    count="building_count",
    decimals=2,
    count_first=True,
)


class BuildingResult(Result):
    """The result of `measure_buildings`.

    A batch has only the building area, `building_count`, `roof_area_m2` and the pooled `scores`.

    Attributes
    ----------
    building_area_m2 : float or None
        Total plan area in square metres. None if the image has no scale.
    building_area_px : float
        Total plan area in pixels. Present only if the image has no scale.
    building_count : int
        Number of polygons.
    buildings_cut_by_edge : int
        Number of polygons that touch the image's edge or nodata.
    polygons_by_source : dict
        Number of polygons whose `source` is "model", "edited" and "drawn".
    overlap_area_m2 : float
        Area by which the polygons of `outlines` overlap. The total contains it once.
    rejected_count : int
        Number of polygons in the layer "rejected".
    imaged_area_m2 : float
        Area of the valid pixels; `imaged_area_px` if the image has no scale.
    built_fraction : float
        Building area divided by imaged area.
    roof_area_m2 : float
        Total area along the roof slopes. Present only with `height`.
    threshold : float
        The roof probability threshold of the detection.
    haze_transmission : float or None
        Median transmission of the haze that was removed, or None.
    scores : dict
        Accuracy metrics. Present only with `truth`.
    """

    default_raster = MAP_FILE
    default_vector = LAYER_NAME
    default_table = TABLE_FILE

    building_area_m2: float | None
    building_area_px: float
    building_count: int
    buildings_cut_by_edge: int
    polygons_by_source: dict[str, int]
    overlap_area_m2: float
    rejected_count: int
    imaged_area_m2: float
    imaged_area_px: float
    built_fraction: float
    roof_area_m2: float
    threshold: float
    haze_transmission: float | None
    scores: dict[str, Any]


@dataclass
class BuildingTotals:
    """The totals that are particular to buildings. `roof_area` is None without a surface model."""

    roof_area: float | None = None
    truncated_count: int = 0
    low_height_count: int = 0
    missing_height_count: int = 0
    missing_roof_area_count: int = 0

    @classmethod
    def from_layer(cls, layer: PolygonLayer) -> BuildingTotals:
        totals, area_field = cls(), layer.export.area_field
        for batch in layer.store:
            fields = batch.fields
            totals.truncated_count += int(fields["cut_by_edge"].sum())
            if "height_m" in fields:
                totals.low_height_count += int(is_ground_level(fields["height_m"]).sum())
                totals.missing_height_count += int(np.isnan(fields["height_m"]).sum())
            if "roof_area_m2" in fields:
                overlap_fractions = fields.get(layer.export.overlap_field, 0) / np.maximum(
                    fields[area_field], 0.01
                )
                roof_areas = fields["roof_area_m2"] * (1 - overlap_fractions)
                totals.roof_area = (totals.roof_area or 0.0) + float(np.nansum(roof_areas))
                totals.missing_roof_area_count += int(np.isnan(roof_areas).sum())
        return totals


@dataclass(frozen=True)
class BuildingProducts:
    """Everything that the outputs and the report are built from.

    Attributes
    ----------
    image : Source
        The orthophoto, cropped to the area of interest.
    estimated_pixel_size : float or None
        The pixel size in metres that was assumed for an image with no scale.
    rgb_image : BlockStore
        `image` as uint8 at the model's pixel size, with 0 for nodata.
    haze : HazeModel or None
        The haze that was removed.
    mask : Source
        The polygons of `layer`, rasterised on the grid of `image`.
    accuracy : ObjectMetrics or None
        None without ground truth.
    flight : FlightMosaicResult or None
        None if the input is an orthophoto.
    """

    image: Source
    extractor: BuildingExtractor
    estimated_pixel_size: float | None
    rgb_image: BlockStore
    haze: HazeModel | None
    layer: PolygonLayer
    mask: Source
    totals: BuildingTotals
    accuracy: ObjectMetrics | None
    truth: Source | None
    flight: FlightMosaicResult | None

    @cached_property
    def thumbnail(self) -> Array:
        return self.rgb_image.read_thumbnail("image")

    @property
    def imaged_area(self) -> float:
        """Ground area of the image's valid pixels."""
        grid, rgb_image = self.image.grid, self.rgb_image
        valid_fraction = rgb_image.sum_counter("valid") / rgb_image.grid.window.size
        grid_area = compute_ground_areas(np.array([compute_footprint(grid)]), grid)[0]
        return float(grid_area * valid_fraction)


def create_polygon_schema(grid: Grid) -> PolygonSchema:
    """Describe the building polygons of an image on `grid`."""
    return PolygonSchema(
        name=LAYER_NAME,
        noun="building",
        map_file=MAP_FILE,
        colour=BUILDING_CLASS.colour,
        area_decimals=2,
        zone_columns=_ZONE_COLUMNS,
        count_majority=True,
        seam_tolerance=1.0,
        model_fields=(*get_range_field_names(grid), "confidence", "cut_by_edge"),
        derived_fields=(get_perimeter_field_name(grid), "height_m", "roof_area_m2", "height_found"),
    )


def write_mask(context: JobContext, mask: Source) -> None:
    """Write the building mask as a raster."""
    style = RasterStyle(NODATA_CODE, ["building"], _CLASSES)
    context.write_raster(MAP_FILE, mask.grid, partial(read_mask_codes, mask), style)


def build_summary_metrics(products: BuildingProducts) -> dict[str, Any]:
    """Return the job's entries of summary.json."""
    layer, totals, imaged_area, haze = (
        products.layer,
        products.totals,
        products.imaged_area,
        products.haze,
    )
    area_field = get_area_field_name(products.image.grid)
    metrics: dict[str, Any] = {
        "building_area_m2": None,
        f"building_{area_field}": round(layer.area, 2),
        "building_count": layer.count,
        "buildings_cut_by_edge": totals.truncated_count,
        f"imaged_{area_field}": round(imaged_area, 2),
        "built_fraction": round(layer.area / imaged_area, 6),
        **layer.metrics,
    }
    if totals.roof_area is not None:
        metrics["roof_area_m2"] = round(totals.roof_area, 2)
    if products.accuracy:
        metrics["scores"] = products.accuracy.as_dict()
    metrics["threshold"] = products.extractor.threshold
    metrics["haze_transmission"] = round(haze.median_transmission, 2) if haze else None
    if products.flight:
        metrics |= products.flight.metrics
    return metrics
