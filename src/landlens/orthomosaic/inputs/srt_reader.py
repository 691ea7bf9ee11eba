"""Reader for the flight log that DJI drones write beside a video as SRT subtitles."""

from __future__ import annotations

import math
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from landlens.array_types import Array
from landlens.errors import InputError
from landlens.orthomosaic.inputs.odm_reader import read_utf8_text
from landlens.orthomosaic.inputs.photo_metadata import DEFAULT_GPS_ACCURACY_M, is_valid_position

METRES_PER_DEGREE = 111_320
_NUMBER = r"([+-]?\d+(?:\.\d+)?)"
_CUE_PATTERN = re.compile(r"(\d+):(\d\d):(\d\d)[,.](\d{1,3})\s*--\s*>")
_GPS_PATTERN = re.compile(
    rf"(?:GPS|RTK)\s*\(\s*{_NUMBER}\s*,\s*{_NUMBER}\s*(?:,\s*[-\d.]+(M)?)?", re.I
)
_DATE_PATTERN = re.compile(r"\b(20\d\d)[-./](\d\d?)[-./](\d\d?)\b")
# The key of each field differs between drone models.
_FIELD_PATTERNS = {
    field: re.compile(rf"\b(?:{keys})\s*:?\s*{_NUMBER}", re.I)
    for field, keys in {
        "lon": r"longt?itude",
        "lat": r"latitude",
        "relative_altitude_m": r"rel_alt|barometer|H(?=[ :])",
        "altitude_m": r"abs_alt|altitude",
        "pitch": r"gb_pitch|G\.PRY\s*\(",
        "yaw": r"gb_yaw|G\.PRY\s*\([^,]*,[^,]*,",
        "shutter": r"(?:shutter|SS)(?:\s*:?\s*1/)?",
        "focal_length": r"focal_len",
    }.items()
}


class FlightLog(NamedTuple):
    """One array entry per cue with a valid position. Unrecorded fields are NaN."""

    time_s: Array
    lon: Array
    lat: Array
    relative_altitude_m: Array
    altitude_m: Array
    pitch: Array
    yaw: Array
    exposure_s: Array
    # In long sides of the frame.
    focal_length: float
    accuracy_m: float
    # YYYY-MM-DD, or empty.
    date: str


def read_flight_log(path: Path) -> FlightLog:
    """Parse an SRT file. Raise `InputError` if no cue has a valid position."""
    text = read_utf8_text(path).replace("\u2212", "-")
    cues = list(_CUE_PATTERN.finditer(text))
    rows = []
    for cue, end in zip(cues, [*(cue.start() for cue in cues[1:]), len(text)], strict=False):
        values = _parse_cue(text[cue.end() : end])
        if is_valid_position(values["lon"], values["lat"]):
            time_s = int(cue[1]) * 3600 + int(cue[2]) * 60 + float(f"{cue[3]}.{cue[4]}")
            rows.append({"time_s": time_s, **values})
    if not rows:
        raise InputError(
            f"{path} contains no GPS position. Provide the .SRT file that the drone recorded "
            "with the video, with video captions enabled and a GPS fix."
        )
    rows.sort(key=lambda row: row["time_s"])
    columns = {field: np.array([row[field] for row in rows]) for field in rows[0]}
    shutter = columns.pop("shutter")
    # The 35 mm equivalent, in millimetres or tenths of a millimetre.
    focal_length_mm = float(np.median(columns.pop("focal_length")))
    if focal_length_mm >= 200:
        focal_length_mm /= 10
    # Older models round coordinates to four decimals, about 11 m.
    degrees = np.concatenate([columns["lon"], columns["lat"]])
    decimals = next((n for n in (4, 5) if np.allclose(degrees, degrees.round(n), 0, 1e-9)), 6)
    quantisation_error_m = METRES_PER_DEGREE / 10**decimals / math.sqrt(12)
    date = _DATE_PATTERN.search(text)
    return FlightLog(
        **columns,
        exposure_s=1 / np.where(shutter >= 1, shutter, np.nan),
        focal_length=focal_length_mm / 36 if focal_length_mm >= 10 else math.nan,
        accuracy_m=math.hypot(DEFAULT_GPS_ACCURACY_M, quantisation_error_m),
        date=f"{date[1]}-{date[2]:0>2}-{date[3]:0>2}" if date else "",
    )


def _parse_cue(text: str) -> dict[str, float]:
    matches = {field: pattern.search(text) for field, pattern in _FIELD_PATTERNS.items()}
    values = {field: float(match[1]) if match else math.nan for field, match in matches.items()}
    if math.isnan(values["lat"]) and (gps := _GPS_PATTERN.search(text)):
        lon, lat = float(gps[1]), float(gps[2])
        # The models that write a unit after the third value put the latitude first.
        if (gps[3] and abs(lon) <= 90) or abs(lat) > 90:
            lon, lat = lat, lon
        values.update(lon=lon, lat=lat)
    return values
