"""QGroundControl plan file."""

import json
from pathlib import Path

from landlens.flight_planning.export.mission import Mission

QGROUNDCONTROL_FILE = "mission.plan"


def write_qgroundcontrol(mission: Mission, path: Path) -> None:
    # MAVLink command identifiers.
    takeoff, waypoint, speed, gimbal, trigger, home = 22, 16, 178, 205, 206, 20
    lon, lat, elevation = mission.home
    commands: list[tuple[int, list[float | None]]] = [
        (takeoff, [0, 0, 0, None, lat, lon, mission.waypoints[0].altitude]),
        (speed, [1, mission.speed, -1, 0, 0, 0, 0]),
        (gimbal, [-90, 0, 0, 0, 0, 0, 2]),
    ]
    spacings = {
        i: d
        for line in mission.iterate_lines()
        for i, d in zip(line, (mission.photo_spacing, 0), strict=True)
    }
    for index, point in enumerate(mission.waypoints):
        commands.append((waypoint, [0, 0, 0, None, point.lat, point.lon, point.altitude]))
        if index in spacings:
            commands.append((trigger, [spacings[index], 0, 1, 0, 0, 0, 0]))
    commands.append((home, [0] * 7))
    items = [
        {
            "type": "SimpleItem",
            "command": command,
            # MAV_FRAME_GLOBAL_RELATIVE_ALT for positions, otherwise MAV_FRAME_MISSION.
            "frame": 3 if command in (takeoff, waypoint) else 2,
            "autoContinue": True,
            "doJumpId": index,
            "params": params,
        }
        for index, (command, params) in enumerate(commands, 1)
    ]
    plan = {
        "fileType": "Plan",
        "version": 1,
        "groundStation": "QGroundControl",
        "geoFence": {"circles": [], "polygons": [], "version": 2},
        "rallyPoints": {"points": [], "version": 2},
        "mission": {
            "version": 2,
            "firmwareType": 12,
            "vehicleType": 2,
            "globalPlanAltitudeMode": 1,
            "cruiseSpeed": mission.speed,
            "hoverSpeed": mission.speed,
            "plannedHomePosition": [lat, lon, elevation],
            "items": items,
        },
    }
    path.write_text(json.dumps(plan, indent=2) + "\n", encoding="ascii")
