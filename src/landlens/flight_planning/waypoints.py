"""Waypoints along flight lines, at a constant height above the terrain."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import shapely

from landlens.array_types import Array
from landlens.flight_planning.flight_lines import Route
from landlens.flight_planning.terrain import RouteTerrain

_STEP_M = 5.0
# PX4 rejects a leg of 900 m by default. DJI's limit is 2 km, also from the last waypoint to the
# first, which two transit legs of this length satisfy.
_MAX_LEG_LENGTH_M = 890
# Permitted deviation from the height above the terrain, as a fraction of that height.
_SURVEY_TOLERANCE, _TRANSIT_TOLERANCE = 0.02, 0.1


class Waypoints(NamedTuple):
    """Waypoint attributes, one array element per waypoint."""

    positions: Array
    # Metres above the take-off point.
    altitudes: Array
    # Heading, as a unit complex number.
    directions: Array
    # Whether photos are taken on the way from here to the next waypoint.
    is_capturing: Array

    @property
    def distances(self) -> Array:
        """The distance along the route to each waypoint, in metres."""
        return np.append(0, abs(np.diff(self.positions)).cumsum())

    def select_range(self, first: int, last: int) -> Waypoints:
        part = Waypoints(*(column[first : last + 1] for column in self))
        return part._replace(is_capturing=np.append(part.is_capturing[:-1], False))


@dataclass(frozen=True)
class WaypointGenerator:
    """Generates waypoints at `height` above the ground, never above `ceiling`."""

    home: complex
    height: float
    ceiling: float
    terrain: RouteTerrain | None

    def generate_survey_waypoints(self, route: Route) -> Waypoints:
        corners = np.array([(line[0], line[-1]) for line in route.lines]).ravel()
        positions, altitudes, legs = self._connect_corners(corners, _SURVEY_TOLERANCE)
        return Waypoints(positions, altitudes, route.directions[legs // 2], legs % 2 == 0)

    def add_transit_legs(self, survey_waypoints: Waypoints) -> Waypoints:
        """Add legs from and to the take-off point, if they follow terrain or are long."""
        start, end = survey_waypoints.positions[[0, -1]]
        # The return leg stops short, since DJI drones reject a mission that ends at its start.
        parts = [
            *self._plan_transit_leg(self.home, start, 0),
            survey_waypoints,
            *self._plan_transit_leg(end, self.home, _STEP_M),
        ]
        return Waypoints(*map(np.concatenate, zip(*parts, strict=True)))

    def split_round_trips(
        self, survey_waypoints: Waypoints, is_permitted: Callable[[Waypoints], bool]
    ) -> list[Waypoints]:
        """Split into long round trips that satisfy `is_permitted`; empty if that is impossible."""
        trips, first, final = [], 0, len(survey_waypoints.positions) - 1

        def build_trip(leg_count: int) -> Waypoints:
            return self.add_transit_legs(survey_waypoints.select_range(first, first + leg_count))

        while first < final:
            # Doubling keeps the search proportional to the trip, not to the whole route.
            bound = 1
            while first + bound < final and is_permitted(build_trip(bound)):
                bound *= 2
            leg_counts = range(1, min(bound, final - first) + 1)
            leg_count = bisect_left(leg_counts, True, key=lambda n: not is_permitted(build_trip(n)))
            if not leg_count:
                return []
            trips.append(build_trip(leg_count))
            first += leg_count
        return [trip for trip in trips if trip.is_capturing.any()]

    def compute_return_height(self, survey_waypoints: Waypoints) -> float:
        """Return the altitude at which a straight return clears all terrain."""
        positions = np.append(survey_waypoints.positions, self.home)
        return self.height + (self.terrain.compute_max_elevation(positions) if self.terrain else 0)

    def _plan_transit_leg(
        self, start: complex, end: complex, start_offset: float
    ) -> list[Waypoints]:
        if abs(end - start) < (3 * _STEP_M if self.terrain else _MAX_LEG_LENGTH_M):
            return []
        direction = (end - start) / abs(end - start)
        corners = np.array([start + start_offset * direction, end - _STEP_M * direction])
        positions, altitudes, _ = self._connect_corners(corners, _TRANSIT_TOLERANCE)
        count = len(positions)
        return [Waypoints(positions, altitudes, np.full(count, direction), np.zeros(count, bool))]

    def _connect_corners(self, corners: Array, tolerance: float) -> tuple[Array, Array, Array]:
        """Return the positions, altitudes and leg indices of the waypoints along `corners`."""
        below, above = (
            tolerance * self.height,
            min(tolerance * self.height, self.ceiling - self.height),
        )
        legs = [
            self._subdivide_leg(start, end, (above + below) / 2) for start, end in pairwise(corners)
        ]
        positions = np.concatenate([*legs, corners[-1:]])
        altitudes = np.full(len(positions), self.height)
        if self.terrain:
            # Near the ceiling, the target height is lowered so that the tolerance stays below it.
            altitudes += self.terrain.interpolate(positions) + (above - below) / 2
        return positions, altitudes, np.repeat(np.arange(len(corners)), [*map(len, legs), 1])

    def _subdivide_leg(self, start: complex, end: complex, tolerance: float) -> Array:
        """Return the waypoint positions of a leg, excluding `end`."""
        length = abs(end - start)
        if length > _MAX_LEG_LENGTH_M:
            halves = pairwise((start, (start + end) / 2, end))
            return np.concatenate([self._subdivide_leg(a, b, tolerance) for a, b in halves])
        if self.terrain is None:
            return np.array([start])
        fractions = np.linspace(0, 1, math.ceil(length / _STEP_M) + 2)
        # Distances are scaled up, so that the simplification error is measured vertically.
        profile = shapely.linestrings(
            1e6 * fractions, self.terrain.interpolate(start + fractions * (end - start))
        )
        simplified = shapely.simplify(profile, tolerance, preserve_topology=False)
        return start + shapely.get_coordinates(simplified)[:-1, 0] / 1e6 * (end - start)
