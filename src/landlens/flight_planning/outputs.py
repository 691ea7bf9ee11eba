"""The files, summary values and typed result of a flight plan."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
import shapely

from landlens.flight_planning.export.litchi import LITCHI_FILE, write_litchi
from landlens.flight_planning.export.qgroundcontrol import QGROUNDCONTROL_FILE, write_qgroundcontrol
from landlens.flight_planning.export.wpml import WPML_FILE, write_wpml
from landlens.flight_planning.flight_lines import convert_to_xy
from landlens.flight_planning.flight_plan import FlightPlan
from landlens.geometry.crs import format_crs
from landlens.geometry.features import Features
from landlens.io.vector.writer import write_features
from landlens.workflow.job_context import JobContext
from landlens.workflow.job_result import Result

_LAYERS_FILE = "flight.gpkg"
OUTPUT_FILES = (_LAYERS_FILE, LITCHI_FILE, QGROUNDCONTROL_FILE, WPML_FILE)


class FlightPlanResult(Result):
    """The result of `plan_flight`.

    Attributes
    ----------
    area_m2 : float
        Area of the survey.
    altitude_m, return_height_m : float
        Survey height above the ground, and the altitude that clears all terrain on a return.
    line_spacing_m, photo_spacing_m : float
        Distance between flight lines, and between photos on a line.
    line_count, photo_count, waypoint_count, battery_count : int
        Size of the mission.
    speed_m_s, duration_min, route_length_m : float
        Survey speed, total flight time and route length.
    """

    default_vector = "flight"

    area_m2: float
    altitude_m: float
    return_height_m: float
    line_spacing_m: float
    photo_spacing_m: float
    line_count: int
    photo_count: int
    waypoint_count: int
    battery_count: int
    speed_m_s: float
    duration_min: float
    route_length_m: float


def write_plan_files(context: JobContext, plan: FlightPlan) -> None:
    """Stage the GeoPackage and the mission files."""
    _write_flight_layers(plan, context.get_staged_path(_LAYERS_FILE))
    write_qgroundcontrol(plan.mission, context.get_staged_path(QGROUNDCONTROL_FILE))
    for file_name, write_mission, missions in (
        (Path(LITCHI_FILE), write_litchi, plan.litchi_missions),
        (Path(WPML_FILE), write_wpml, plan.wpml_missions),
    ):
        for number, mission in enumerate(missions, 1):
            stem = file_name.stem if number == 1 else f"{file_name.stem}_{number}"
            write_mission(mission, context.get_staged_path(file_name.with_stem(stem).name))


def compute_plan_metrics(plan: FlightPlan) -> dict[str, Any]:
    """Return the values of ``summary.json``."""
    geometry, pattern = plan.geometry, plan.geometry.pattern
    minutes, battery_count = geometry.estimate_endurance(
        plan.route, plan.survey_waypoints, plan.waypoint_generator
    )
    max_outside_distance = shapely.distance(
        plan.area, shapely.points(convert_to_xy(plan.survey_waypoints.positions))
    ).max()
    bearing = plan.frame.compute_bearings(
        plan.survey_waypoints.positions[:1], plan.route.directions[:1]
    )[0]
    metrics = {
        "area_m2": plan.area.area,
        "altitude_m": geometry.height,
        "gsd_cm": 100 * geometry.gsd_m,
        "footprint_width_m": pattern.width,
        "footprint_length_m": pattern.length,
        "line_spacing_m": pattern.line_spacing,
        "photo_spacing_m": pattern.photo_spacing,
        "direction_deg": round(bearing, 1) % 180,
        "line_count": len(plan.route.lines),
        "photo_count": len(plan.route.exposures),
        "waypoint_count": len(plan.all_waypoints.positions),
        "speed_m_s": geometry.speed,
        "shutter_interval_s": geometry.interval_s,
        "blur_px": geometry.blur_px,
        "route_length_m": plan.all_waypoints.distances[-1],
        "beyond_area_m": max_outside_distance,
        "duration_min": minutes,
        "battery_count": battery_count,
        "return_height_m": plan.mission.return_height,
    }
    rounded = {name: round(value, 3) for name, value in metrics.items()}
    return {**rounded, "takeoff": plan.mission.home[:2], "crs": format_crs(plan.frame.crs)}


def _write_flight_layers(plan: FlightPlan, path: Path) -> None:
    route, all_waypoints = plan.route, plan.all_waypoints
    line_indices = np.repeat(np.arange(len(route.lines)), [len(line) for line in route.lines])
    distances = np.append(0, abs(np.diff(route.exposures)).cumsum())
    headings = plan.frame.compute_bearings(route.exposures, route.directions[line_indices])
    photo_fields = {
        "photo": np.arange(len(line_indices)) + 1,
        "line": line_indices + 1,
        "altitude_m": np.interp(
            distances, plan.survey_waypoints.distances, plan.survey_waypoints.altitudes
        ).round(2),
        "heading_deg": headings.round(1) % 360,
    }
    waypoint_fields = {
        "waypoint": np.arange(len(all_waypoints.positions)) + 1,
        "altitude_m": all_waypoints.altitudes.round(2),
    }
    layers = {
        "exposures": (shapely.points(convert_to_xy(route.exposures)), photo_fields),
        "footprints": (route.compute_footprints(plan.geometry.pattern), photo_fields),
        "waypoints": (shapely.points(convert_to_xy(all_waypoints.positions)), waypoint_fields),
        "route": (shapely.linestrings([convert_to_xy(all_waypoints.positions)]), {}),
        "area": (shapely.get_parts(plan.area), {}),
    }
    origin = convert_to_xy(np.array(plan.frame.origin))
    for name, (shapes, fields) in layers.items():
        translated = shapely.transform(shapes, lambda points: points + origin)
        write_features(
            path, [Features(translated, fields, plan.frame.crs)], shapes[0].geom_type, name
        )
