"""The report of a flight plan."""

from __future__ import annotations

from typing import Any

import cv2
import numpy as np
import shapely
from affine import Affine

from landlens.array_types import Array
from landlens.flight_planning.export.litchi import (
    LITCHI_MAX_ALTITUDE_M,
    LITCHI_MAX_LENGTH_M,
    LITCHI_MAX_WAYPOINTS,
    LITCHI_MIN_ALTITUDE_M,
)
from landlens.flight_planning.export.wpml import DJI_FLY_MAX_WAYPOINTS
from landlens.flight_planning.flight_geometry import USABLE_BATTERY_FRACTION
from landlens.flight_planning.flight_lines import convert_to_xy
from landlens.flight_planning.flight_plan import FlightPlan
from landlens.geometry.grid import Grid
from landlens.io.cog_writer import LegendClass
from landlens.report.charts import ChartSeries, LineChart
from landlens.report.formatting import format_area, format_count
from landlens.report.images import compute_scale_bar, encode_image
from landlens.report.page import ImageViewer, KeyMetric, ReportPage, ReportSection, ViewerMarker

_AREA = LegendClass("Area", (176, 214, 160))
_LINES = LegendClass("Lines and exposures", (20, 80, 170))
_TRANSIT = LegendClass("Without photos", (230, 120, 20))
_BACKGROUND, _COVERED = (250, 250, 248), (232, 237, 243)
_MAP_SIZE = 1500
# Pixels around the route, which keep its markers clear of the viewer's label and scale bar.
_BORDER = 120
_FRACTION_BITS = 4


def build_plan_report(plan: FlightPlan, metrics: dict[str, Any], name: str) -> ReportPage:
    geometry, pattern = plan.geometry, plan.geometry.pattern
    camera = geometry.camera
    height_reference = "above the terrain" if plan.waypoint_generator.terrain else "above take-off"
    batteries = format_count(metrics["battery_count"], "battery", "batteries")
    key_metrics = [
        KeyMetric(
            "Altitude",
            f"{geometry.height:.1f} m",
            f"{height_reference}, for {metrics['gsd_cm']:g} cm pixels",
        ),
        KeyMetric(
            "Photos",
            f"{metrics['photo_count']:,}",
            f"on {format_count(metrics['line_count'], 'line')}",
        ),
        KeyMetric("Shutter interval", f"{geometry.interval_s:.2f} s", f"at {geometry.speed:g} m/s"),
        KeyMetric(
            "Expected blur", f"{geometry.blur_px:.1f} px", f"at 1/{1 / geometry.exposure_s:.0f} s"
        ),
        KeyMetric("Duration", f"{metrics['duration_min']:.0f} min", batteries),
    ]
    front_overlap, side_overlap = (
        1 - pattern.photo_spacing / pattern.length,
        1 - pattern.line_spacing / pattern.width,
    )
    properties = {
        "Area": format_area(plan.area.area),
        "Camera": f"{camera.name}, {camera.width} \u00d7 {camera.height}",
        "Footprint": f"{pattern.width:.1f} m across, {pattern.length:.1f} m along",
        "Photo spacing": f"{pattern.photo_spacing:.1f} m ({100 * front_overlap:.0f} % overlap)",
        "Line spacing": f"{pattern.line_spacing:.1f} m ({100 * side_overlap:.0f} % overlap)",
        "Direction": f"{metrics['direction_deg']:.0f}\u00b0 from north",
        "Route": f"{metrics['route_length_m']:,.0f} m, {metrics['waypoint_count']} waypoints",
        "Battery": f"{100 * USABLE_BATTERY_FRACTION:.0f} % of {camera.battery_minutes:g} min",
    }
    sections = [
        ReportSection("Survey", properties=properties, charts=_build_elevation_charts(plan))
    ]
    return ReportPage(
        "Flight plan",
        name,
        key_metrics,
        _build_warnings(plan, metrics),
        _build_route_viewer(plan),
        sections,
    )


def _build_warnings(plan: FlightPlan, metrics: dict[str, Any]) -> list[str]:
    lon, lat = metrics["takeoff"]
    warnings = [
        "The mission files follow the published formats but have not been flown. Check the route, "
        "heights and return-home settings in your app first.",
        f"The route goes up to {metrics['beyond_area_m']:.0f} m outside the area, and does "
        "not account for obstacles or airspace.",
    ]
    if plan.waypoint_generator.terrain:
        warnings += [
            f"Altitudes are relative to the ground at longitude {lon:.6f}, latitude {lat:.6f}. "
            "Take off there, or plan again with `takeoff`.",
            "A return on low battery or lost signal flies straight, whatever the terrain. Set its "
            f"height to {metrics['return_height_m']} m; over low ground that may pass the ceiling.",
        ]
    else:
        warnings.append(
            "The ground is taken to be level with the take-off point. Set `dem` if it is not."
        )
    if plan.geometry.blur_px > 1:
        warnings.append("Motion blur is over a pixel. Fly slower, or use a shorter exposure.")
    litchi_limit = (
        f"Litchi takes {LITCHI_MAX_WAYPOINTS} waypoints over {LITCHI_MAX_LENGTH_M // 1000} km, at "
        f"{LITCHI_MIN_ALTITUDE_M} to {LITCHI_MAX_ALTITUDE_M} m above the take-off point"
    )
    dji_limit = f"DJI Fly takes {DJI_FLY_MAX_WAYPOINTS} waypoints, and needs one for each photo"
    for file_name, limit, missions in (
        ("litchi.csv", litchi_limit, plan.litchi_missions),
        ("mission.kmz", dji_limit, plan.wpml_missions),
    ):
        if not missions:
            warnings.append(
                f"There is no {file_name}. {limit}. Choose another `takeoff`, or split the area."
            )
        elif len(missions) > 1:
            warnings.append(
                f"{limit}, so {file_name} is the first of {len(missions)} files. Fly them in "
                "order, from the same take-off point."
            )
    return warnings


def _build_elevation_charts(plan: FlightPlan) -> list[LineChart]:
    if plan.waypoint_generator.terrain is None:
        return []
    distances = np.linspace(0, plan.all_waypoints.distances[-1], 1500)
    ground = plan.waypoint_generator.terrain.interpolate(
        np.interp(distances, plan.all_waypoints.distances, plan.all_waypoints.positions)
    )
    drone = np.interp(distances, plan.all_waypoints.distances, plan.all_waypoints.altitudes)
    series = [
        ChartSeries("Drone", distances, drone, _LINES.colour),
        ChartSeries("Ground", distances, ground),
    ]
    return [
        LineChart("Height along the route", "Distance (m)", "Height above take-off (m)", series)
    ]


def _build_route_viewer(plan: FlightPlan) -> ImageViewer:
    footprints = plan.route.compute_footprints(plan.geometry.pattern)
    left, bottom, right, top = shapely.total_bounds(
        [*footprints, shapely.Point(convert_to_xy(np.array(plan.waypoint_generator.home)))]
    )
    pixel_size = 1.04 * max(right - left, top - bottom) / _MAP_SIZE
    shape = (
        int((top - bottom) / pixel_size) + 2 * _BORDER,
        int((right - left) / pixel_size) + 2 * _BORDER,
    )
    origin = plan.frame.origin
    corner = origin + complex(left - _BORDER * pixel_size, top + _BORDER * pixel_size)
    transform = Affine(pixel_size, 0, corner.real, 0, -pixel_size, corner.imag)
    grid = Grid(plan.frame.crs, transform, *shape)

    def convert_to_pixels(points: Array) -> Array:
        return np.column_stack(grid.to_pixels(*(points + convert_to_xy(np.array(origin))).T))

    def convert_to_fixed_point(points: Array) -> Array:
        return np.round(convert_to_pixels(points) * 2**_FRACTION_BITS).astype(np.int32)

    image = np.full((*shape, 3), _BACKGROUND, np.uint8)
    for footprint in footprints:
        cv2.fillPoly(
            image,
            [convert_to_fixed_point(shapely.get_coordinates(footprint))],
            _COVERED,
            shift=_FRACTION_BITS,
        )
    rings = [
        convert_to_fixed_point(shapely.get_coordinates(r))
        for r in shapely.get_rings(shapely.get_parts(plan.area))
    ]
    cv2.fillPoly(image, rings, _AREA.colour, cv2.LINE_AA, _FRACTION_BITS)
    for paths, entry in (([plan.all_waypoints.positions], _TRANSIT), (plan.route.lines, _LINES)):
        polylines = [convert_to_fixed_point(convert_to_xy(path)) for path in paths]
        cv2.polylines(image, polylines, False, entry.colour, 2, cv2.LINE_AA, _FRACTION_BITS)
    radius = int(min(plan.geometry.pattern.photo_spacing / pixel_size / 4, 5) * 2**_FRACTION_BITS)
    for centre in convert_to_fixed_point(convert_to_xy(plan.route.exposures)).tolist():
        cv2.circle(image, centre, radius, _LINES.colour, -1, cv2.LINE_AA, _FRACTION_BITS)
    # The take-off point goes last, so that it shows where the route starts from it.
    positions = {"1": plan.survey_waypoints.positions[0], "H": plan.waypoint_generator.home}
    marker_positions = (
        convert_to_pixels(convert_to_xy(np.array([*positions.values()]))) / shape[::-1]
    )
    markers = [
        ViewerMarker(label, *position)
        for label, position in zip(positions, marker_positions, strict=True)
    ]
    legend = [_AREA, _LINES, _TRANSIT]
    return ImageViewer(
        [encode_image("Route", image)],
        legend=legend,
        markers=markers,
        scale_bar=compute_scale_bar(grid),
    )
