"""Opening and validation of the auxiliary inputs of a building measurement."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import cast

from rasterio.crs import CRS

from landlens.buildings import outputs
from landlens.buildings.flight_input import FlightInput
from landlens.buildings.parameters import BuildingParameters
from landlens.buildings.roof_height import SurfaceModel
from landlens.geometry.grid import Grid
from landlens.io.area_of_interest import crop_to_area, validate_area
from landlens.io.elevation import open_surface_model
from landlens.io.input_types import (
    RasterInput,
    is_path,
)
from landlens.io.reader import open_source
from landlens.io.source import Source
from landlens.io.vector.reader import is_vector_input, read_polygons
from landlens.workflow.ground_truth import open_binary_truth
from landlens.workflow.polygons.export import PolygonExport
from landlens.workflow.polygons.outlines import Outlines, open_outlines
from landlens.workflow.zonal_statistics import Zones, open_zones


@dataclass(frozen=True)
class OrthophotoInputs:
    """An orthophoto cropped from `full_grid`, and the auxiliary inputs aligned to it."""

    image: Source
    full_grid: Grid
    surface_model: SurfaceModel | None
    export: PolygonExport
    outlines: Outlines | None
    zones: Zones | None
    truth: Source | None


BuildingInputs = OrthophotoInputs | FlightInput


def open_auxiliary_inputs(
    parameters: BuildingParameters,
    orthophoto: Source,
    flight_dsm: Source | None = None,
    *,
    out_crs: CRS | None,
    allow_disjoint: bool,
) -> OrthophotoInputs:
    """Crop `orthophoto` to the area of interest, and align the other inputs to it."""
    surface_model = None
    image = crop_to_area(orthophoto, parameters.area)
    truth = open_binary_truth(parameters.truth, orthophoto, allow_disjoint=allow_disjoint)
    if parameters.height is not None:
        surface_model = SurfaceModel.open(parameters.height, orthophoto, parameters.height_unit)
    elif flight_dsm is not None:
        surface_model = SurfaceModel.open(flight_dsm, orthophoto, "m")
    grid, encoding = image.grid, parameters.encoding
    schema = outputs.create_polygon_schema(grid)
    export = PolygonExport.create(schema, grid, parameters.vector_format, out_crs)
    outlines = open_outlines(parameters.outlines, export, encoding, allow_disjoint=allow_disjoint)
    zones = open_zones(parameters.zones, grid, encoding, allow_disjoint=allow_disjoint)
    return OrthophotoInputs(image, orthophoto.grid, surface_model, export, outlines, zones, truth)


def validate_auxiliary_inputs(parameters: BuildingParameters) -> None:
    """Open the inputs that need an orthophoto, so that an invalid one fails before mosaicking."""
    if parameters.height is not None:
        open_surface_model(parameters.height, parameters.height_unit)
    for polygons in (parameters.zones, parameters.outlines):
        if polygons is not None and not (is_path(polygons) and Path(polygons).is_dir()):
            read_polygons(polygons, encoding=parameters.encoding)
    validate_area(parameters.area)
    if is_vector_input(parameters.truth):
        read_polygons(parameters.truth, include_attributes=False)
    elif parameters.truth is not None:
        open_source(cast("RasterInput", parameters.truth))
