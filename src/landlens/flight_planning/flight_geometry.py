"""Altitude, photo spacing, speed and endurance of a survey, with their limits."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass

import numpy as np

from landlens.errors import InputError
from landlens.flight_planning.cameras import CameraSpecification
from landlens.flight_planning.flight_lines import ExposurePattern, Route
from landlens.flight_planning.waypoints import WaypointGenerator, Waypoints

# Metres per second. The maximum is that of the mission formats.
_DEFAULT_SPEED, _MAX_SPEED = 8.0, 15.0
_MIN_ALTITUDE_M = 5.0
_CLIMB_SPEED, _ACCELERATION, _TURN_SECONDS = 3.0, 2.0, 2.0
# The remainder is a reserve for wind, battery age and landing.
USABLE_BATTERY_FRACTION = 0.7


@dataclass(frozen=True)
class FlightGeometry:
    """The settings that achieve a ground sample distance and overlap with a camera."""

    camera: CameraSpecification
    gsd_m: float
    pattern: ExposurePattern
    speed: float
    exposure_s: float

    @classmethod
    def from_requirements(
        cls,
        camera: CameraSpecification,
        *,
        gsd: float,
        front_overlap: float,
        side_overlap: float,
        speed: float | None,
        shutter: str | float,
        ceiling: float,
        margin: bool,
    ) -> FlightGeometry:
        gsd_m = gsd / 100
        height = gsd_m * camera.focal_pixels
        if height > ceiling:
            max_gsd = math.floor(1e4 * ceiling / camera.focal_pixels) / 100
            raise InputError(
                f"A `gsd` of {gsd:g} cm requires an altitude of {height:.1f} m, above the "
                f"`ceiling` of {ceiling:g} m. Set `gsd` to {max_gsd:g} or less."
            )
        if height < _MIN_ALTITUDE_M:
            raise InputError(
                f"A `gsd` of {gsd:g} cm requires an altitude of only {height:.1f} m. "
                "Set `gsd` in centimetres, such as 2."
            )
        length, width = gsd_m * camera.height, gsd_m * camera.width
        pattern = ExposurePattern(
            length,
            width,
            length * (1 - _parse_overlap("front_overlap", front_overlap)),
            width * (1 - _parse_overlap("side_overlap", side_overlap)),
            margin,
        )
        exposure = _parse_exposure_time(shutter)
        max_speed = pattern.photo_spacing / max(camera.min_interval_s, exposure)
        rounded_speed = math.floor(100 * max_speed) / 100
        if speed is None:
            speed = min(_DEFAULT_SPEED, rounded_speed or max_speed)
        elif speed > max_speed * (1 + 1e-9):
            raise InputError(
                f"At a `speed` of {speed:g} m/s the shutter interval is "
                f"{pattern.photo_spacing / speed:.2f} s, "
                f"but the camera needs {pattern.photo_spacing / max_speed:g} s. "
                f"Set `speed` to {rounded_speed:g} or less, or reduce `front_overlap`."
            )
        if speed > _MAX_SPEED:
            raise InputError(f"`speed` must be at most {_MAX_SPEED:g} m/s; got {speed:g}.")
        return cls(camera, gsd_m, pattern, speed, exposure)

    @property
    def height(self) -> float:
        return self.gsd_m * self.camera.focal_pixels

    @property
    def interval_s(self) -> float:
        return self.pattern.photo_spacing / self.speed

    @property
    def blur_px(self) -> float:
        return self.speed * self.exposure_s / self.gsd_m

    def estimate_endurance(
        self, route: Route, survey_waypoints: Waypoints, waypoint_generator: WaypointGenerator
    ) -> tuple[float, int]:
        """Return the flight time in minutes and the battery count, with a transit per battery."""
        leg_seconds = abs(np.diff(survey_waypoints.positions)) / self.speed
        leg_seconds = np.maximum(
            leg_seconds, abs(np.diff(survey_waypoints.altitudes)) / _CLIMB_SPEED
        )
        stop_seconds = (
            len(leg_seconds) * self.speed / _ACCELERATION
            + 2 * (len(route.lines) - 1) * _TURN_SECONDS
        )
        seconds = leg_seconds.sum() + stop_seconds
        distances = abs(route.exposures - waypoint_generator.home)
        climb = waypoint_generator.compute_return_height(survey_waypoints) - min(
            survey_waypoints.altitudes.min(), 0
        )
        # The camera interval does not limit the transit speed.
        transit_seconds = 2 * (distances / max(self.speed, _DEFAULT_SPEED) + climb / _CLIMB_SPEED)
        usable_seconds = 60 * USABLE_BATTERY_FRACTION * self.camera.battery_minutes
        if transit_seconds.max() >= usable_seconds:
            raise InputError(
                f"The route reaches {distances.max() / 1000:.1f} km from the take-off point. "
                f"The round trip takes {transit_seconds.max() / 60:.0f} min, and a battery "
                f"safely gives {usable_seconds / 60:.0f}. Move `takeoff`, or split the area."
            )
        battery_count = math.ceil(seconds / (usable_seconds - transit_seconds.mean()))
        return float(seconds + battery_count * transit_seconds.mean()) / 60, battery_count


def _parse_overlap(name: str, overlap: float) -> float:
    """Convert a percentage to a fraction. A value below 1 is already a fraction."""
    fraction = overlap if overlap < 1 else overlap / 100
    if not 0 <= fraction <= 0.95:
        raise InputError(f"`{name}` must be 0 to 95 percent; got {overlap:g}.")
    return fraction


def _parse_exposure_time(shutter: str | float) -> float:
    match = re.fullmatch(r"\s*(1\s*/\s*)?(\d*\.?\d+(?:e-\d+)?)\s*s?\s*", str(shutter))
    if not match or not float(match[2]) > 0:
        raise InputError(f"`shutter` must be an exposure time, such as 1/1000; got {shutter!r}.")
    # Cameras show 1/1000 as 1000.
    return 1 / float(match[2]) if match[1] or float(match[2]) > 1 else float(match[2])
