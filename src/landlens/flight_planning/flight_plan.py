"""A complete flight plan and its missions."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import shapely

from landlens.flight_planning.export import litchi, wpml
from landlens.flight_planning.export.mission import Mission, Waypoint
from landlens.flight_planning.flight_geometry import FlightGeometry
from landlens.flight_planning.flight_lines import Route, convert_to_xy
from landlens.flight_planning.waypoints import WaypointGenerator, Waypoints
from landlens.geometry.crs import LONLAT
from landlens.geometry.local_frame import LocalFrame

_MIN_RETURN_HEIGHT_M = 20


@dataclass(frozen=True, eq=False)
class FlightPlan:
    """A route over `area`, in the coordinates of `frame`."""

    geometry: FlightGeometry
    frame: LocalFrame
    area: shapely.Geometry
    route: Route
    waypoint_generator: WaypointGenerator

    @cached_property
    def survey_waypoints(self) -> Waypoints:
        """The waypoints from the first photo to the last."""
        return self.waypoint_generator.generate_survey_waypoints(self.route)

    @cached_property
    def all_waypoints(self) -> Waypoints:
        return self.waypoint_generator.add_transit_legs(self.survey_waypoints)

    @cached_property
    def mission(self) -> Mission:
        return self._build_mission(self.all_waypoints)

    @cached_property
    def litchi_missions(self) -> list[Mission]:
        """The mission in parts within Litchi's limits; empty if that is impossible."""
        home = self.waypoint_generator.home

        def is_permitted(trip: Waypoints) -> bool:
            path = np.column_stack([convert_to_xy(trip.positions - home), trip.altitudes])
            # The limit includes the way out and back.
            length = np.linalg.norm(np.diff(path, axis=0, prepend=0, append=0), axis=1).sum()
            return len(path) <= litchi.LITCHI_MAX_WAYPOINTS and length <= litchi.LITCHI_MAX_LENGTH_M

        trips = self.waypoint_generator.split_round_trips(self.survey_waypoints, is_permitted)
        is_within_limits = all(
            trip.altitudes.min() >= litchi.LITCHI_MIN_ALTITUDE_M
            and trip.altitudes.max() <= litchi.LITCHI_MAX_ALTITUDE_M
            for trip in trips
        )
        return [self._build_mission(trip) for trip in trips] if is_within_limits else []

    @cached_property
    def wpml_missions(self) -> list[Mission]:
        """The mission in parts within DJI's waypoint limit; empty if that is impossible."""
        trips = self.waypoint_generator.split_round_trips(
            self.survey_waypoints, lambda trip: wpml.is_within_limits(self._build_mission(trip))
        )
        return [self._build_mission(trip) for trip in trips]

    @cached_property
    def _return_height(self) -> int:
        return max(
            math.ceil(self.waypoint_generator.compute_return_height(self.survey_waypoints)),
            _MIN_RETURN_HEIGHT_M,
        )

    def _build_mission(self, waypoints: Waypoints) -> Mission:
        terrain, positions = (
            self.waypoint_generator.terrain,
            np.append(waypoints.positions, self.waypoint_generator.home),
        )
        lon, lat = (axis.round(8) for axis in self.frame.to_map(positions, LONLAT))
        columns = (
            lon[:-1],
            lat[:-1],
            np.floor(waypoints.altitudes * 100) / 100,
            self.frame.compute_bearings(waypoints.positions, waypoints.directions).round(1) % 360,
            waypoints.is_capturing,
            waypoints.distances,
        )
        return Mission(
            [Waypoint(*row) for row in zip(*(column.tolist() for column in columns), strict=True)],
            self.geometry.speed,
            # Rounded down, so that the overlap is at least the requested one.
            math.floor(100 * self.geometry.pattern.photo_spacing + 1e-6) / 100,
            (float(lon[-1]), float(lat[-1]), round(terrain.takeoff_m, 2) if terrain else 0.0),
            self._return_height,
            self.geometry.camera.dji_codes,
        )
