"""A mission, independent of the file format."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple


class Waypoint(NamedTuple):
    lon: float
    lat: float
    # Metres above the take-off point, and degrees clockwise from true north.
    altitude: float
    heading: float
    # Whether photos are taken on the way from here to the next waypoint.
    is_capturing: bool
    # Metres along the route.
    distance: float


@dataclass(frozen=True)
class Mission:
    waypoints: Sequence[Waypoint]
    speed: float
    photo_spacing: float
    # Longitude, latitude, and height above sea level if it is known.
    home: tuple[float, float, float]
    # The altitude for a straight flight home.
    return_height: float
    dji_codes: tuple[int, int] | None

    def iterate_lines(self) -> Iterator[tuple[int, int]]:
        """Yield the first and last waypoint index of each segment with photos."""
        is_capturing = [False, *(waypoint.is_capturing for waypoint in self.waypoints)]
        changes = [i for i in range(len(self.waypoints)) if is_capturing[i] != is_capturing[i + 1]]
        return zip(changes[::2], changes[1::2], strict=True)
