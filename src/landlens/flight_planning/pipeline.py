"""The flight-planning job: from an area and a camera to mission files."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Unpack

import numpy as np
import shapely

from landlens.errors import InputError
from landlens.flight_planning.cameras import resolve_camera
from landlens.flight_planning.flight_geometry import FlightGeometry
from landlens.flight_planning.flight_lines import convert_to_xy, plan_route
from landlens.flight_planning.flight_plan import FlightPlan
from landlens.flight_planning.outputs import (
    OUTPUT_FILES,
    FlightPlanResult,
    compute_plan_metrics,
    write_plan_files,
)
from landlens.flight_planning.parameters import FlightPlanParameters
from landlens.flight_planning.report import build_plan_report
from landlens.flight_planning.terrain import RouteTerrain
from landlens.flight_planning.waypoints import WaypointGenerator
from landlens.geometry.crs import LONLAT, CRSLike, parse_crs, transform_points
from landlens.geometry.features import Features
from landlens.geometry.local_frame import LocalFrame
from landlens.io.elevation import open_elevation
from landlens.io.input_types import PathLike, RasterInput, VectorInput, is_path
from landlens.io.source import Source
from landlens.io.vector.reader import read_polygons
from landlens.parameters import HeightUnit, RunOptions
from landlens.report.page import ReportPage
from landlens.workflow.job import Job, JobManifest, JobSummary
from landlens.workflow.job_context import JobContext
from landlens.workflow.job_runner import run_job

_MAX_TAKEOFF_DISTANCE_M = 50_000
_RECORDED_SETTINGS = ("gsd", "front_overlap", "side_overlap", "shutter", "margin", "ceiling")


def plan_flight(
    area: VectorInput,
    out: PathLike | None = None,
    *,
    gsd: float,
    camera: str | None = None,
    front_overlap: float = 80,
    side_overlap: float = 70,
    speed: float | None = None,
    shutter: str | float = "1/1000",
    direction: float | None = None,
    margin: bool = True,
    ceiling: float = 120,
    dem: RasterInput | None = None,
    height_unit: HeightUnit | None = None,
    takeoff: str | tuple[float, float] | None = None,
    sensor_width: float | None = None,
    focal_length: float | None = None,
    image_size: str | tuple[int, int] | None = None,
    min_interval: float | None = None,
    battery_minutes: float | None = None,
    crs: CRSLike | None = None,
    **options: Unpack[RunOptions],
) -> FlightPlanResult:
    """Plan a drone survey and write its mission files.

    Parameters
    ----------
    area : path-like, GeoDataFrame or shapely geometry
        Polygons to survey. A geometry is in `crs`, by default longitude and latitude.
    out : path-like, optional
        Output directory. By default a temporary one.
    gsd : float
        Ground sample distance in centimetres.
    camera : str, optional
        Camera preset. The five parameters from `sensor_width` override or replace it.
    front_overlap, side_overlap : float
        Overlap in percent between photos on a line, and between lines.
    speed : float, optional
        Metres per second. By default 8, or less if the camera interval requires it.
    shutter : str or float
        Exposure time in seconds, for the expected motion blur.
    direction : float, optional
        Bearing of the lines in degrees from north. By default the line count is minimised.
    margin : bool
        Whether to fly beyond the area, so that its edge has the full overlap.
    ceiling : float
        Maximum height above the ground in metres.
    dem : path-like or DataArray, optional
        Terrain model for the route to follow.
    height_unit : {"m", "ft"}, optional
        Unit of `dem`.
    takeoff : str or tuple of float, optional
        Longitude and latitude of the take-off point. By default the first waypoint.
    sensor_width, focal_length : float, optional
        Physical dimensions in millimetres.
    image_size : str or tuple of int, optional
        Size in pixels, such as ``"5472x3648"``.
    min_interval : float, optional
        Minimum interval between photos in seconds.
    battery_minutes : float, optional
        Nominal flight time per battery.
    crs : CRS-like, optional
        CRS of an `area` that has none.
    **options
        `overwrite` and `quiet`, as for every job.

    Returns
    -------
    FlightPlanResult
        The mission files and the values of the plan.

    Raises
    ------
    InputError
        If the plan exceeds `ceiling`, the camera interval or the battery range, or if `dem` does
        not cover the route.
    OutputError
        If `out` cannot be written.
    """
    return run_job(FlightPlanJob(FlightPlanParameters.from_arguments(locals())), out, **options)


@dataclass(frozen=True, eq=False)
class FlightPlanInputs:
    """The validated inputs. `area` is in the coordinates of `frame`."""

    geometry: FlightGeometry
    frame: LocalFrame
    area: shapely.Geometry
    dem: Source | None


class FlightPlanJob(Job[FlightPlanParameters, FlightPlanInputs, FlightPlan, FlightPlanResult]):
    """The stages of `plan_flight`."""

    name = "plan"
    result_type = FlightPlanResult

    def open_inputs(self) -> FlightPlanInputs:
        parameters = self.parameters
        camera = resolve_camera(
            parameters.camera,
            parameters.sensor_width,
            parameters.focal_length,
            parameters.image_size,
            parameters.min_interval,
            parameters.battery_minutes,
        )
        geometry = FlightGeometry.from_requirements(
            camera, speed=parameters.speed, **parameters.to_dict(*_RECORDED_SETTINGS)
        )
        frame, area = _read_area(parameters.area, parameters.crs)
        dem = parameters.dem
        source = None if dem is None else open_elevation(dem, parameters.height_unit)
        return FlightPlanInputs(geometry, frame, area, source)

    def build_manifest(self, inputs: FlightPlanInputs) -> JobManifest:
        area = self.parameters.area
        return JobManifest(
            inputs={"area": Path(area) if is_path(area) else area, "terrain": inputs.dem},
            settings={
                "camera": vars(inputs.geometry.camera),
                **self.parameters.to_dict(*_RECORDED_SETTINGS),
            },
            output_files=list(OUTPUT_FILES),
        )

    def compute_products(self, context: JobContext, inputs: FlightPlanInputs) -> FlightPlan:
        geometry, frame, area = inputs.geometry, inputs.frame, inputs.area
        direction, takeoff = self.parameters.direction, self.parameters.takeoff
        grid_north = float(frame.compute_bearings(np.zeros(1), np.array([1j]))[0])
        bearing = None if direction is None else direction - grid_north
        route = plan_route(area, geometry.pattern, bearing)
        home = complex(route.lines[0][0])
        if takeoff is not None:
            home = _parse_takeoff(takeoff, frame, area)
        terrain = None
        if inputs.dem is not None:
            terrain = RouteTerrain.from_dem(inputs.dem, frame, route.exposures, home)
        generator = WaypointGenerator(home, geometry.height, self.parameters.ceiling, terrain)
        return FlightPlan(geometry, frame, area, route, generator)

    def write_outputs(
        self, context: JobContext, inputs: FlightPlanInputs, products: FlightPlan
    ) -> JobSummary:
        metrics = compute_plan_metrics(products)
        write_plan_files(context, products)
        return JobSummary(metrics=metrics)

    def build_report(
        self,
        context: JobContext,
        inputs: FlightPlanInputs,
        products: FlightPlan,
        summary: JobSummary,
    ) -> ReportPage:
        area = self.parameters.area
        subtitle = Path(area).name if is_path(area) else ""
        return build_plan_report(products, dict(summary.metrics), subtitle)


def _read_area(area: VectorInput, crs: CRSLike | None) -> tuple[LocalFrame, shapely.Geometry]:
    """Return a metric frame around `area`, and the union of its polygons in that frame."""
    fallback_crs = None if crs is None else parse_crs(crs)
    if isinstance(area, shapely.Geometry):
        geometries = np.array([shapely.make_valid(area)])
        features = Features(geometries, {}, fallback_crs or LONLAT, "`area`")
    else:
        features = read_polygons(area, include_attributes=False)
    parts = shapely.get_parts(shapely.get_parts(features.geometries))
    polygons, area_crs = parts[shapely.area(parts) > 0], features.crs or fallback_crs
    if not len(polygons):
        raise InputError(f"{features.name} contains no polygons.")
    if area_crs is None:
        raise InputError(f"{features.name} has no CRS. Set `crs`, such as EPSG:32651.")
    xs, ys = shapely.get_coordinates(polygons).T
    lon, lat = transform_points(xs, ys, area_crs, LONLAT)
    if not ((abs(lon) <= 360) & (abs(lat) <= 90)).all():
        raise InputError(
            f"The coordinates in {features.name} are outside the range of its CRS. "
            "Check the CRS, and that longitude precedes latitude."
        )
    frame = LocalFrame.from_lonlat(lon, lat)
    local_polygons = shapely.transform(
        polygons, lambda points: convert_to_xy(frame.to_local(points[:, 0], points[:, 1], area_crs))
    )
    if not np.isfinite(shapely.get_coordinates(local_polygons)).all():
        raise InputError(f"{features.name} is too large for one map projection. Split the area.")
    return frame, shapely.union_all(shapely.make_valid(local_polygons, method="structure"))


def _parse_takeoff(
    takeoff: str | tuple[float, float], frame: LocalFrame, area: shapely.Geometry
) -> complex:
    try:
        parts = re.split(r"[\s,;]+", takeoff.strip()) if isinstance(takeoff, str) else takeoff
        lon, lat = np.array(parts, float).reshape(2, 1)
    except ValueError as error:
        raise InputError(f"`takeoff` must be LON,LAT; got {takeoff!r}.") from error
    position = frame.to_local(lon, lat, LONLAT)
    if not (
        np.isfinite(position[0])
        and area.distance(shapely.Point(convert_to_xy(position))) < _MAX_TAKEOFF_DISTANCE_M
    ):
        raise InputError(
            f"`takeoff` {takeoff} is more than {_MAX_TAKEOFF_DISTANCE_M // 1000} km from the area. "
            "Check that longitude precedes latitude."
        )
    return complex(position[0])
