"""DJI WPML mission archive."""

from __future__ import annotations

import zipfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from landlens.flight_planning.export.mission import Mission, Waypoint

WPML_FILE = "mission.kmz"
DJI_FLY_MAX_WAYPOINTS = 200
_KML_TAGS = {"Document", "Folder", "Placemark", "Point", "coordinates"}
_NAMESPACES = {
    "xmlns": "http://www.opengis.net/kml/2.2",
    "xmlns:wpml": "http://www.dji.com/wpmz/1.0.2",
}
# DJI publishes no code for its consumer drones; other planners write this one.
_CONSUMER_DRONE = 68
_STOP_AT_POINT = "toPointAndStopWithDiscontinuityCurvature"
_PASS_THROUGH = "toPointAndPassWithContinuityCurvature"
_MIN_WAYPOINT_DISTANCE_M = 1.0
# The largest index that the format permits.
_MAX_INDEX = 65_535
# Required to be positive where the drone passes through, and under half of each adjacent leg.
_MAX_DAMPING_DISTANCE_M = 0.2


def is_within_limits(mission: Mission) -> bool:
    """Return whether one file can hold `mission`."""
    if mission.dji_codes is not None:
        # A line has two waypoints and three action groups.
        return 1.5 * len(mission.waypoints) <= _MAX_INDEX
    return len(_add_exposure_waypoints(mission)[0].waypoints) <= DJI_FLY_MAX_WAYPOINTS


def write_wpml(mission: Mission, path: Path) -> None:
    drone, camera = mission.dji_codes or (_CONSUMER_DRONE, None)
    first = mission.waypoints[0].altitude
    config: dict[str, Any] = {
        "flyToWaylineMode": "safely",
        "finishAction": "goHome",
        "exitOnRCLost": "executeLostAction",
        "executeRCLostAction": "goBack",
        "takeOffSecurityHeight": min(first, 20),
        "globalTransitionalSpeed": mission.speed,
        "globalRTHHeight": mission.return_height,
        "droneInfo": {"droneEnumValue": drone, "droneSubEnumValue": 0},
        "payloadInfo": [{"payloadEnumValue": camera, "payloadPositionIndex": 0}] if camera else [],
    }
    heading = {"waypointHeadingMode": "followWayline", "waypointHeadingPathMode": "followBadArc"}
    # DJI's consumer app takes photos only on reaching a waypoint.
    by_distance = mission.dji_codes is not None
    mission, photos = (mission, []) if by_distance else _add_exposure_waypoints(mission)
    groups = _build_action_groups(mission, photos, by_distance)
    damping_distance = round(min(_MAX_DAMPING_DISTANCE_M, mission.photo_spacing / 5), 3)
    stop = {"waypointTurnMode": _STOP_AT_POINT, "waypointTurnDampingDist": 0}
    passing = {"waypointTurnMode": _PASS_THROUGH, "waypointTurnDampingDist": damping_distance}
    turns = dict.fromkeys(photos, passing)

    def build_placemarks(
        get_height_elements: Callable[[Waypoint], dict[str, Any]],
    ) -> list[dict[str, Any]]:
        return [
            {
                "Point": {"coordinates": f"{point.lon},{point.lat}"},
                "index": index,
                **get_height_elements(point),
                "waypointSpeed": mission.speed,
                "waypointHeadingParam": heading,
                "waypointTurnParam": turns.get(index, stop),
                "useStraightLine": 1,
                "actionGroup": groups.get(index, []),
            }
            for index, point in enumerate(mission.waypoints)
        ]

    global_overrides = dict.fromkeys(
        (f"useGlobal{x}" for x in ("Height", "Speed", "HeadingParam", "TurnParam")), 0
    )
    template = {
        "templateType": "waypoint",
        "templateId": 0,
        "waylineCoordinateSysParam": {
            "coordinateMode": "WGS84",
            "heightMode": "relativeToStartPoint",
        },
        "autoFlightSpeed": mission.speed,
        "globalHeight": first,
        "gimbalPitchMode": "manual",
        "globalWaypointHeadingParam": heading,
        "globalWaypointTurnMode": _STOP_AT_POINT,
        "globalUseStraightLine": 1,
        "Placemark": build_placemarks(
            lambda p: {"ellipsoidHeight": p.altitude, "height": p.altitude, **global_overrides}
        ),
    }
    waylines = {
        "templateId": 0,
        "executeHeightMode": "relativeToStartPoint",
        "waylineId": 0,
        "autoFlightSpeed": mission.speed,
        "Placemark": build_placemarks(lambda p: {"executeHeight": p.altitude}),
    }
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in (("template.kml", template), ("waylines.wpml", waylines)):
            root = ElementTree.Element("kml", _NAMESPACES)
            _append_elements(root, {"Document": {"missionConfig": config, "Folder": content}})
            ElementTree.indent(root)
            archive.writestr(
                f"wpmz/{name}", ElementTree.tostring(root, "UTF-8", xml_declaration=True)
            )


def _add_exposure_waypoints(mission: Mission) -> tuple[Mission, list[int]]:
    """Add a waypoint at each exposure, and return the indices of those waypoints too."""
    columns = np.array(mission.waypoints).T
    distances, added = columns[-1], []
    for start, end in mission.iterate_lines():
        length = (distances[end] - distances[start]) / mission.photo_spacing
        # Only a line that is split between files is not a whole number of spacings.
        steps = round(length) + int(length > 1.01 * round(length))
        for distance in np.linspace(distances[start], distances[end], steps + 1)[1:-1].tolist():
            lon, lat, altitude = (float(np.interp(distance, distances, c)) for c in columns[:3])
            position = round(lon, 8), round(lat, 8), round(altitude, 2)
            added.append(Waypoint(*position, mission.waypoints[start].heading, True, distance))
    line_ends = {end for line in mission.iterate_lines() for end in line}
    exposure_distances = np.array([point.distance for point in added])
    retained = [
        point
        for index, point in enumerate(mission.waypoints)
        if index in line_ends
        or abs(exposure_distances - point.distance).min(initial=np.inf) > _MIN_WAYPOINT_DISTANCE_M
    ]
    merged, exposures = sorted([*retained, *added], key=lambda point: point.distance), set(added)
    return replace(mission, waypoints=merged), [i for i, p in enumerate(merged) if p in exposures]


def _build_action_groups(
    mission: Mission, photos: Sequence[int], by_distance: bool
) -> dict[int, list[dict[str, Any]]]:
    """Return the action groups by start index. Each line has a photo at both ends."""
    photo = (
        "takePhoto",
        {"payloadPositionIndex": 0, "fileSuffix": "survey", "useGlobalPayloadLensIndex": 0},
    )
    angles = {
        f"gimbal{axis}Rotate{suffix}": value
        for axis, values in (("Pitch", (1, -90)), ("Roll", (0, 0)), ("Yaw", (0, 0)))
        for suffix, value in zip(("Enable", "Angle"), values, strict=True)
    }
    timing = {"gimbalRotateTimeEnable": 0, "gimbalRotateTime": 0, "payloadPositionIndex": 0}
    look_down = (
        "gimbalRotate",
        {"gimbalHeadingYawBase": "north", "gimbalRotateMode": "absoluteAngle", **angles, **timing},
    )
    on_arrival = {"actionTriggerType": "reachPoint"}
    by_interval = {
        "actionTriggerType": "multipleDistance",
        "actionTriggerParam": mission.photo_spacing,
    }
    spans: list[tuple[int, int, dict[str, Any], list[Any]]] = [
        (i, i, on_arrival, [photo]) for i in photos
    ]
    for start, end in mission.iterate_lines():
        spans += [(start, start, on_arrival, [look_down, photo]), (end, end, on_arrival, [photo])]
        if by_distance:
            spans.append((start, end, by_interval, [photo]))
    spans.sort(key=lambda span: span[:2])
    groups: dict[int, list[dict[str, Any]]] = {}
    for index, (start, end, trigger, actions) in enumerate(spans):
        groups.setdefault(start, []).append(
            {
                "actionGroupId": index,
                "actionGroupStartIndex": start,
                "actionGroupEndIndex": end,
                "actionGroupMode": "sequence",
                "actionTrigger": trigger,
                "action": [
                    {"actionId": i, "actionActuatorFunc": name, "actionActuatorFuncParam": values}
                    for i, (name, values) in enumerate(actions)
                ],
            }
        )
    return groups


def _append_elements(parent: ElementTree.Element, content: Mapping[str, Any]) -> None:
    """Append `content` to `parent`: a mapping as child elements, a list as repeated elements."""
    for tag, values in content.items():
        for value in values if isinstance(values, list) else [values]:
            element = ElementTree.SubElement(parent, tag if tag in _KML_TAGS else f"wpml:{tag}")
            if isinstance(value, Mapping):
                _append_elements(element, value)
            else:
                element.text = str(value)
