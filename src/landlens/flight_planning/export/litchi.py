"""Litchi mission CSV."""

import csv
from pathlib import Path

from landlens.flight_planning.export.mission import Mission

LITCHI_FILE = "litchi.csv"
LITCHI_MAX_WAYPOINTS = 99
# By Litchi's forum. DJI's own limit is 40 km.
LITCHI_MAX_LENGTH_M = 30_000
# Metres above the take-off point.
LITCHI_MIN_ALTITUDE_M, LITCHI_MAX_ALTITUDE_M = -200, 500
_ACTION_COUNT = 15
_PHOTO_ACTION, _TILT_ACTION = 1, 5


def write_litchi(mission: Mission, path: Path) -> None:
    actions = (
        f"action{suffix}{n + 1}" for n in range(_ACTION_COUNT) for suffix in ("type", "param")
    )
    header = [
        "latitude", "longitude", "altitude(m)", "heading(deg)", "curvesize(m)", "rotationdir",
        "gimbalmode", "gimbalpitchangle", *actions, "altitudemode", "speed(m/s)", "poi_latitude",
        "poi_longitude", "poi_altitude(m)", "poi_altitudemode", "photo_timeinterval",
        "photo_distinterval",
    ]  # fmt: skip
    line_ends = {end for line in mission.iterate_lines() for end in line}
    with path.open("w", encoding="ascii", newline="") as stream:
        writer = csv.writer(stream, lineterminator="\n")
        writer.writerow(header)
        for index, point in enumerate(mission.waypoints):
            steps = [_TILT_ACTION, -90] if index == 0 else []
            if index in line_ends:
                steps += [_PHOTO_ACTION, 0]
            steps += [-1, 0] * (_ACTION_COUNT - len(steps) // 2)
            position = [point.lat, point.lon, point.altitude, point.heading]
            trigger = [-1, mission.photo_spacing if point.is_capturing else -1]
            writer.writerow(
                [*position, 0.2, 0, 2, -90, *steps, 0, mission.speed, 0, 0, 0, 0, *trigger]
            )
