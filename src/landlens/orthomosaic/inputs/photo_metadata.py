"""EXIF and XMP metadata of camera photos, and image decoding."""

from __future__ import annotations

import math
import re
import uuid
import warnings
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from fractions import Fraction
from math import nan
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import ExifTags, Image

from landlens.array_types import Array
from landlens.errors import InputError
from landlens.geometry.grid import Window

# The exceptions that Pillow raises for a file that it cannot decode.
DECODE_ERRORS = (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError)
# In long sides. Most survey cameras have the field of view of a 24 mm lens on 35 mm film.
DEFAULT_FOCAL_LENGTH = 24 / 36
DEFAULT_GPS_ACCURACY_M = 1.5

# The timing of the exposure limits the accuracy, whatever the receiver reports.
MIN_GPS_ACCURACY_M = 0.03
# For an RTK fix without accuracy tags.
_RTK_ACCURACY_M = 0.1
# The crop factor above which a sensor is smaller than one inch, and has the aspect ratio 4:3.
_MAX_ONE_INCH_CROP_FACTOR = 3.2
_RTK_FIXED_FLAG = 50
# ModelPixelScale, ModelTiepoint and ModelTransformation.
_GEOTIFF_TAGS = {33550, 33922, 34264}
# By FocalPlaneResolutionUnit.
_MM_PER_UNIT = {2: 25.4, 3: 10.0, 4: 1.0}
_Tag, _GpsTag = ExifTags.Base, ExifTags.GPS


@dataclass(frozen=True)
class Photo:
    """The metadata of one photo or video frame. A missing numeric tag is NaN."""

    name: str
    path: Path
    width: int
    height: int
    # Photos with the same identifier have common intrinsics in the bundle adjustment.
    camera_id: str = ""
    # In units of the long side, which makes it invariant to resizing.
    focal_length: float = nan
    lon: float = nan
    lat: float = nan
    accuracy_m: float = DEFAULT_GPS_ACCURACY_M
    # Above the take-off point.
    relative_altitude_m: float = nan
    altitude_m: float = nan
    # Degrees. A pitch of -90 is nadir; yaw is clockwise from north.
    pitch: float = nan
    gimbal_yaw: float = nan
    flight_yaw: float = nan
    time_s: float = nan
    exposure_s: float = nan
    # Metres per second, as east + 1j * north.
    velocity: complex = complex(nan, nan)
    is_thermal: bool = False
    # Empty for a colour photo.
    band_name: str = ""
    is_georeferenced: bool = False
    vertical_accuracy_m: float = nan
    camera_name: str = ""
    # YYYY-MM-DD, or empty.
    date: str = ""

    @property
    def long_side(self) -> int:
        return max(self.width, self.height)

    @property
    def has_position(self) -> bool:
        return is_valid_position(self.lon, self.lat)

    def normalise_pixels(self, pixels: Array) -> Array:
        """Convert (..., 2) pixel coordinates to offsets from the centre, in long sides."""
        return (pixels - np.array([self.width, self.height]) / 2) / self.long_side

    def compute_border_distances(self, image_points: Array) -> Array:
        """Return the distance of normalised `image_points` to the border; negative outside."""
        half_width, half_height = (n / self.long_side / 2 for n in (self.width, self.height))
        return np.minimum(
            half_width - abs(image_points[..., 0]), half_height - abs(image_points[..., 1])
        )

    def compute_scaled_size(self, long_side: int) -> tuple[int, int]:
        """Return (width, height) after scaling the long side to `long_side` pixels."""
        width, height = (
            max(round(n * long_side / self.long_side), 1) for n in (self.width, self.height)
        )
        return width, height

    def decode_image(self, long_side: int, window: Window | None = None) -> Array:
        """Return (rows, columns, 3) uint8 RGB in sensor orientation, downsampled to `long_side`.

        `window` is in the pixels of the downsampled image.
        """
        size = self.compute_scaled_size(min(long_side, self.long_side))
        full_window = Window(0, 0, size[1], size[0])
        window = window or full_window
        with Image.open(self.path) as image:
            image.draft("RGB", size)
            if image.size == size and window != full_window:
                box = window.col, window.row, window.right, window.bottom
                return _convert_to_rgb(image.crop(box))
            pixels = downsample_image(_convert_to_rgb(image), size)
            return np.ascontiguousarray(pixels[window.to_slices(full_window)])

    def reload_image(self, long_side: int, window: Window | None = None) -> Array:
        """Decode a photo that was decoded before, and raise `InputError` if that now fails."""
        try:
            return self.decode_image(long_side, window)
        except DECODE_ERRORS as error:
            raise InputError(f"{self.path} became unreadable. Copy it again.") from error


def downsample_image(image: Array, size: tuple[int, int]) -> Array:
    """Resize to (width, height). Area averaging is slow, so it is used only above a factor of 2."""
    if image.shape[1::-1] == size:
        return image
    interpolation = cv2.INTER_AREA if image.shape[1] > 2 * size[0] else cv2.INTER_LINEAR
    return cv2.resize(image, size, interpolation=interpolation)


def compute_cache_key(name: str) -> str:
    """Return a valid file name for `name`, which can contain path separators or any character."""
    return uuid.uuid5(uuid.NAMESPACE_URL, ascii(name)).hex


def is_valid_position(lon: float, lat: float) -> bool:
    """Return whether the coordinates are in range and not (0, 0), which means no GPS fix."""
    return abs(lon) <= 180 and abs(lat) <= 90 and max(abs(lon), abs(lat)) > 1e-3


def read_photo_metadata(path: Path, name: str) -> Photo:
    """Read the tags without decoding pixels. Raise one of `DECODE_ERRORS` for an invalid file."""
    with warnings.catch_warnings(action="ignore"), Image.open(path) as image:
        width, height = image.size
        directory = image.getexif()
        exif, gps = directory.get_ifd(ExifTags.IFD.Exif), directory.get_ifd(ExifTags.IFD.GPSInfo)
        # The tags of a TIFF file are loaded on first access, which needs the open file.
        make, model = (_decode_text(directory.get(tag, "")) for tag in (_Tag.Make, _Tag.Model))
        is_georeferenced = any(tag in directory for tag in _GEOTIFF_TAGS)
        xmp = _decode_text(image.info.get("xmp", b""))
        is_single_band = image.mode != "P" and len(image.getbands()) == 1
    dji, camera = _parse_xmp_tags(xmp, "drone-dji"), _parse_xmp_tags(xmp, "Camera")
    make, model = make.strip("\0 "), model.strip("\0 ")

    def get_dji_value(*tags: str) -> float:
        return next((_parse_number(dji[tag]) for tag in tags if tag in dji), nan)

    lon = _parse_degrees(gps.get(_GpsTag.GPSLongitude), gps.get(_GpsTag.GPSLongitudeRef))
    lat = _parse_degrees(gps.get(_GpsTag.GPSLatitude), gps.get(_GpsTag.GPSLatitudeRef))
    if not is_valid_position(lon, lat):
        lon, lat = get_dji_value("GpsLongitude", "GpsLongtitude"), get_dji_value("GpsLatitude")
    altitude = _parse_number(gps.get(_GpsTag.GPSAltitude))
    if gps.get(_GpsTag.GPSAltitudeRef) in (1, b"\x01"):
        altitude = -altitude
    long_side = max(width, height)
    focal_length = _parse_focal_length(exif, get_dji_value("CalibratedFocalLength"), width, height)
    accuracy, vertical_accuracy = _parse_accuracies(dji, camera, gps)
    time_s = _parse_timestamp(exif)
    return Photo(
        name=name,
        path=path,
        width=width,
        height=height,
        camera_id=f"{model} {min(width, height) / long_side:.2f} {focal_length:.2f}",
        focal_length=focal_length,
        lon=lon,
        lat=lat,
        accuracy_m=accuracy,
        relative_altitude_m=get_dji_value("RelativeAltitude"),
        altitude_m=altitude if math.isfinite(altitude) else get_dji_value("AbsoluteAltitude"),
        pitch=get_dji_value("GimbalPitchDegree"),
        gimbal_yaw=get_dji_value("GimbalYawDegree"),
        flight_yaw=get_dji_value("FlightYawDegree"),
        time_s=time_s,
        exposure_s=_parse_number(exif.get(_Tag.ExposureTime)),
        velocity=complex(get_dji_value("FlightYSpeed"), get_dji_value("FlightXSpeed")),
        is_thermal=dji.get("ImageSource") == "InfraredCamera",
        band_name=camera.get("BandName", "grey") if is_single_band else "",
        is_georeferenced=is_georeferenced,
        vertical_accuracy_m=vertical_accuracy,
        camera_name=model if model.startswith(make) else f"{make} {model}".strip(),
        date=f"{datetime.fromtimestamp(time_s, UTC):%Y-%m-%d}" if time_s > 0 else "",
    )


def _convert_to_rgb(image: Image.Image) -> Array:
    if image.mode.startswith("I;16"):
        return np.dstack([(np.asarray(image) >> 8).astype(np.uint8)] * 3)
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


def _parse_xmp_tags(xmp: str, prefix: str) -> dict[str, str]:
    """Return the tags of a namespace. Cameras write them as attributes or as child elements."""
    return dict(re.findall(rf"""(?<!/){prefix}:(\w+)(?:\s*=\s*["']|>)([^"'<]*)""", xmp))


def _decode_text(value: Any) -> str:
    return value.decode("utf-8", "replace") if isinstance(value, bytes) else str(value)


def _parse_number(value: Any) -> float:
    with suppress(TypeError, ValueError, ZeroDivisionError):
        if isinstance(value, str) and "/" in value:  # an XMP rational
            return float(Fraction(value))
        return float(value) if math.isfinite(float(value)) else nan
    return nan


def _parse_degrees(value: Any, hemisphere: Any) -> float:
    """Convert (degrees, minutes, seconds), or a single number, to signed degrees."""
    parts = value if isinstance(value, tuple) else (value,)
    degrees = sum(_parse_number(part) / 60**index for index, part in enumerate(parts))
    return -abs(degrees) if _decode_text(hemisphere).upper().startswith(("S", "W")) else degrees


def _parse_accuracies(
    dji: Mapping[str, str], camera: Mapping[str, str], gps: Mapping[int, Any]
) -> tuple[float, float]:
    """Return the horizontal standard deviation of the position, and the vertical one or NaN."""
    rtk_flag = _parse_number(dji.get("RtkFlag"))
    # Without a solution, the RTK deviations are stale or zero.
    rtk = dji if rtk_flag != 0 else {}
    horizontal = [
        max(_parse_number(rtk.get("RtkStdLon")), _parse_number(rtk.get("RtkStdLat"))),
        _parse_number(camera.get("GPSXYAccuracy")),
        _parse_number(gps.get(_GpsTag.GPSHPositioningError)),
        _RTK_ACCURACY_M if rtk_flag == _RTK_FIXED_FLAG else DEFAULT_GPS_ACCURACY_M,
    ]
    vertical = [_parse_number(rtk.get("RtkStdHgt")), _parse_number(camera.get("GPSZAccuracy"))]
    accuracy, vertical_accuracy = (
        next((max(value, MIN_GPS_ACCURACY_M) for value in values if value > 0), nan)
        for values in (horizontal, vertical)
    )
    return accuracy, vertical_accuracy


def _convert_equivalent_focal_length(exif: Mapping[int, Any], aspect_ratio: float) -> float:
    """Return the 35 mm equivalent in long sides. It refers to the diagonal of the whole sensor."""
    equivalent_mm = _parse_number(exif.get(_Tag.FocalLengthIn35mmFilm))
    if aspect_ratio > 1.55:
        # A wide format is a crop of the sensor that keeps its long side.
        physical_mm = _parse_number(exif.get(_Tag.FocalLength))
        is_small_sensor = equivalent_mm > _MAX_ONE_INCH_CROP_FACTOR * physical_mm > 0
        aspect_ratio = 4 / 3 if is_small_sensor else 3 / 2
    return equivalent_mm / math.hypot(36, 24) * math.hypot(1, 1 / aspect_ratio)


def _parse_focal_length(
    exif: Mapping[int, Any], calibrated_pixels: float, width: int, height: int
) -> float:
    """Return the focal length in long sides, or NaN."""
    long_side = max(width, height)
    # A resized photo keeps the tags of the original.
    size_tags = _Tag.ExifImageWidth, _Tag.ExifImageHeight
    tagged_size = max(_parse_number(exif.get(tag)) for tag in size_tags)
    original_size = tagged_size if tagged_size > 0 else long_side
    unit_mm = _MM_PER_UNIT.get(exif.get(_Tag.FocalPlaneResolutionUnit, 2), nan)
    pixels_per_mm = _parse_number(exif.get(_Tag.FocalPlaneXResolution)) / unit_mm
    equivalent = _convert_equivalent_focal_length(exif, long_side / min(width, height))
    for pixels in (calibrated_pixels, _parse_number(exif.get(_Tag.FocalLength)) * pixels_per_mm):
        focal_length = pixels / original_size
        # Some editors update only the size tags; the 35 mm equivalent then differs.
        if 0.2 < focal_length < 6 and not abs(focal_length - equivalent) > 0.15 * focal_length:
            return focal_length
    return equivalent if 0.2 < equivalent < 6 else nan


def _parse_timestamp(exif: Mapping[int, Any]) -> float:
    with suppress(ValueError):
        time = datetime.strptime(str(exif.get(_Tag.DateTimeOriginal))[:19], "%Y:%m:%d %H:%M:%S")
        fraction = re.sub(r"\D", "", str(exif.get(_Tag.SubsecTimeOriginal, "")))
        return time.replace(tzinfo=UTC).timestamp() + float(f"0.{fraction}0")
    return nan
