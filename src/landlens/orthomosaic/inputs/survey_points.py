"""Ground control marks and photo positions, from OpenDroneMap files or GeoDataFrames."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

import numpy as np
import shapely
from rasterio.crs import CRS

from landlens.errors import InputError, format_list
from landlens.geometry.crs import LONLAT, format_crs, transform_points
from landlens.io.input_types import VectorInput, is_path
from landlens.io.inspection import get_input_name
from landlens.io.vector.reader import read_features
from landlens.orthomosaic.inputs.odm_reader import (
    PointRecord,
    normalise_text,
    parse_gcp_file,
    parse_geo_file,
)
from landlens.orthomosaic.inputs.photo_metadata import MIN_GPS_ACCURACY_M, Photo, is_valid_position

AXIS_ORDER_HINT = "Check the CRS, and that the easting or longitude comes first."
# No GPS receiver has an error this large.
_MAX_TAG_DISTANCE_DEGREES = 0.5


class ControlMark(NamedTuple):
    """One observation of a ground control point in one image."""

    label: str
    x: float
    y: float
    image_name: str
    pixel_x: float
    pixel_y: float
    # In metres, or None if it was not surveyed.
    z: float | None = None


@dataclass(frozen=True)
class ControlList:
    """Control marks, with the name of their input for error messages."""

    name: str
    crs: CRS
    marks: Sequence[ControlMark]
    # The labels of the check points, which take no part in the fit.
    check_labels: frozenset[str] = frozenset()

    def reserve_check_points(self, labels: str | Sequence[str]) -> ControlList:
        """Make check points of `labels`: a list, or text with commas between them."""
        names = re.split(r"[,;]", labels) if isinstance(labels, str) else map(str, labels)
        known = {mark.label: _normalise_label(mark.label) for mark in self.marks}
        requested = {_normalise_label(name): name.strip() for name in names if name.strip()}
        unknown = [name for key, name in requested.items() if key not in known.values()]
        if unknown or not requested:
            raise InputError(
                f"`check_points` must be labels in {Path(self.name).name} "
                f"({format_list(list(known))}); got {format_list(unknown) or 'none'}."
            )
        # One point can carry several labels, and none of its marks may enter the fit.
        positions = {(mark.x, mark.y) for mark in self.marks if known[mark.label] in requested}
        reserved = frozenset(mark.label for mark in self.marks if (mark.x, mark.y) in positions)
        return replace(self, check_labels=reserved)

    def validate_mark(self, mark: ControlMark, width: int, height: int) -> None:
        """Raise if `mark` is outside an image of this size."""
        if not (-1 <= mark.pixel_x <= width + 1 and -1 <= mark.pixel_y <= height + 1):
            raise InputError(
                f"{self.name}: pixel {mark.pixel_x:g}, {mark.pixel_y:g} of {mark.label} is outside "
                f"{mark.image_name} ({width} x {height}). If the photos were resized, scale the "
                "pixel coordinates too."
            )


class PhotoNameIndex:
    """Case-insensitive lookup of a photo by relative path, then file name, then stem."""

    def __init__(self, names: Sequence[str]) -> None:
        self._indices: dict[tuple[int, str], list[int]] = {}
        for index, name in enumerate(names):
            for key in self._build_keys(name):
                self._indices.setdefault(key, []).append(index)

    def find_index(self, name: str) -> int | None:
        for key in self._build_keys(name):
            if len(indices := self._indices.get(key, [])) > 1:
                raise InputError(
                    f"{name} matches {len(indices)} photos. Include its directory and suffix."
                )
            if indices:
                return indices[0]
        return None

    @staticmethod
    def _build_keys(name: str) -> list[tuple[int, str]]:
        path = PureWindowsPath(normalise_text(name).casefold())
        return list(enumerate([path.as_posix(), path.name, path.stem]))


def read_control_list(gcp: VectorInput) -> ControlList:
    """Read control marks. Repeated marks are dropped, and unlabelled points are numbered."""
    if is_path(gcp):
        crs, records = parse_gcp_file(Path(gcp))
    else:
        crs, records = _read_point_records(gcp, "gcp", ["pixel_x", "pixel_y"])
    marks, metres_per_unit = [], crs.linear_units_factor[1] if crs.is_projected else 1
    default_labels: dict[tuple[float, float], str] = {}
    for record in records:
        _transform_to_lonlat(record, crs)
        x, y = record.x, record.y
        label = record.label or default_labels.setdefault(
            (x, y), f"point {len(default_labels) + 1}"
        )
        z = record.z * metres_per_unit if math.isfinite(record.z) else None
        marks.append(ControlMark(label, x, y, record.image_name, record.pixel_x, record.pixel_y, z))
    return ControlList(get_input_name(gcp), crs, list(dict.fromkeys(marks)))


def override_positions(photos: Sequence[Photo], geo: VectorInput) -> tuple[list[Photo], list[str]]:
    """Return `photos` with the positions in `geo`, and the names in it that match no photo."""
    crs, records = parse_geo_file(Path(geo)) if is_path(geo) else _read_point_records(geo, "geo")
    name_index = PhotoNameIndex([photo.name for photo in photos])
    updated, unmatched_names = list(photos), []
    coordinates: dict[int, tuple[float, float]] = {}
    for record in records:
        if (index := name_index.find_index(record.image_name)) is None:
            unmatched_names.append(record.image_name)
        elif math.isfinite(record.x + record.y):
            if coordinates.setdefault(index, (record.x, record.y)) != (record.x, record.y):
                raise InputError(
                    f"{record.location}: {record.image_name} has a second position. Remove one."
                )
            lon, lat = _transform_to_lonlat(record, crs)
            photo = replace(photos[index], lon=lon, lat=lat)
            if math.isfinite(record.z):
                photo = replace(photo, altitude_m=record.z)
            if record.horizontal_accuracy > 0:
                accuracy = max(record.horizontal_accuracy, MIN_GPS_ACCURACY_M)
                photo = replace(photo, accuracy_m=accuracy, vertical_accuracy_m=math.nan)
            if record.vertical_accuracy > 0:
                accuracy = max(record.vertical_accuracy, MIN_GPS_ACCURACY_M)
                photo = replace(photo, vertical_accuracy_m=accuracy)
            updated[index] = photo
    name = get_input_name(geo)
    if len(unmatched_names) == len(records):
        raise InputError(
            f"No image name in {name} matches a photo; the first is {unmatched_names[0]}. "
            "Check the names."
        )
    _validate_against_tags([(photos[index], updated[index]) for index in coordinates], name)
    return updated, unmatched_names


def _normalise_label(label: str) -> str:
    return "".join(normalise_text(label).casefold().split())


def _read_point_records(
    points: VectorInput, parameter: str, number_columns: Sequence[str] = ()
) -> tuple[CRS, list[PointRecord]]:
    """Convert a GeoDataFrame whose columns are named as in the OpenDroneMap files."""
    features = read_features(points)
    fields, geometries = features.fields, features.geometries
    required_columns = ["image_name", *number_columns]
    if (
        features.crs is None
        or not len(geometries)
        or not set(required_columns) <= set(fields)
        or (shapely.get_type_id(geometries) != shapely.GeometryType.POINT).any()
    ):
        raise InputError(
            f"`{parameter}` must be a path, or a GeoDataFrame of points with a CRS and the "
            f"columns {', '.join(required_columns)}."
        )
    try:
        numbers = {
            column: np.asarray(fields[column], float).tolist()
            for column in (*number_columns, "horizontal_accuracy", "vertical_accuracy")
            if column in fields
        }
    except (TypeError, ValueError) as error:
        raise InputError(f"`{parameter}` has a non-numeric value: {error}.") from error
    labels = fields.get("label", [None] * len(geometries))
    coordinates = shapely.get_coordinates(geometries, include_z=True).tolist()
    return features.crs, [
        PointRecord(
            f"`{parameter}`, row {index}",
            str(fields["image_name"][index]),
            x,
            y,
            z,
            label="" if labels[index] is None else str(labels[index]),
            **{column: values[index] for column, values in numbers.items()},
        )
        for index, (x, y, z) in enumerate(coordinates)
    ]


def _transform_to_lonlat(record: PointRecord, crs: CRS) -> tuple[float, float]:
    lons, lats = transform_points(np.array([record.x]), np.array([record.y]), crs, LONLAT)
    lon, lat = float(lons[0]), float(lats[0])
    if not is_valid_position(lon, lat):
        raise InputError(
            f"{record.location}: {record.x:g}, {record.y:g} is not a valid position in "
            f"{format_crs(crs)}. {AXIS_ORDER_HINT}"
        )
    return lon, lat


def _validate_against_tags(photo_pairs: Sequence[tuple[Photo, Photo]], name: str) -> None:
    """Compare (original, updated) photos. Tags that vary are a real track, not a placeholder."""
    tagged = [(old, new) for old, new in photo_pairs if old.has_position]
    distances = [
        math.hypot((old.lon - new.lon + 180) % 360 - 180, old.lat - new.lat) for old, new in tagged
    ]
    if len({old.lon for old, _ in tagged}) > 2 and np.median(distances) > _MAX_TAG_DISTANCE_DEGREES:
        raise InputError(
            f"The positions in {name} are {np.median(distances):.1f} degrees from the GPS tags of "
            f"the photos. {AXIS_ORDER_HINT}"
        )
