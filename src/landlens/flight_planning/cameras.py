"""Camera presets. The command line imports this module, so it imports nothing heavy."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace

from landlens.errors import InputError


@dataclass(frozen=True)
class CameraSpecification:
    """Optics and limits of a drone camera."""

    name: str
    sensor_width_mm: float
    focal_length_mm: float
    # Pixels across and along the flight line.
    width: int
    height: int
    # Minimum interval between JPEG photos.
    min_interval_s: float = 2.0
    # Nominal flight time, in still air and to an empty battery.
    battery_minutes: float = 30.0
    # The drone's and the camera's codes in DJI's mission format.
    dji_codes: tuple[int, int] | None = None

    @property
    def focal_pixels(self) -> float:
        return self.focal_length_mm / self.sensor_width_mm * self.width


CAMERAS = {
    "air2s": CameraSpecification("DJI Air 2S", 13.2, 8.38, 5472, 3648, 2, 31),
    "mavic-air2": CameraSpecification("DJI Mavic Air 2", 6.4, 4.5, 4000, 3000, 2, 34),
    "mavic2-pro": CameraSpecification("DJI Mavic 2 Pro", 13.2, 10.26, 5472, 3648, 2, 31),
    "mavic3e": CameraSpecification(
        "DJI Mavic 3 Enterprise", 17.3, 12.29, 5280, 3956, 0.7, 45, (77, 66)
    ),
    "mini2": CameraSpecification("DJI Mini 2", 6.17, 4.49, 4000, 3000, 2, 31),
    "mini3-pro": CameraSpecification("DJI Mini 3 Pro", 9.6, 6.72, 4032, 3024, 2, 34),
    "mini4-pro": CameraSpecification("DJI Mini 4 Pro", 9.6, 6.72, 4032, 3024, 2, 34),
    "phantom4-pro": CameraSpecification("DJI Phantom 4 Pro", 13.2, 8.8, 5472, 3648, 2, 30),
}
_CUSTOM_PARAMETERS = "`sensor_width`, `focal_length` and `image_size`"


def resolve_camera(
    name: str | None,
    sensor_width: float | None = None,
    focal_length: float | None = None,
    image_size: str | tuple[int, int] | None = None,
    min_interval: float | None = None,
    battery_minutes: float | None = None,
) -> CameraSpecification:
    """Return the preset `name` with the provided values overriding it, or a custom camera."""
    if name is not None:
        camera = _find_preset(name)
    elif None in (sensor_width, focal_length, image_size):
        raise InputError(f"The camera is not specified. Set `camera`, or {_CUSTOM_PARAMETERS}.")
    else:
        camera = CameraSpecification("Custom camera", 0, 0, 0, 0)
    width, height = _parse_image_size(image_size) if image_size else (camera.width, camera.height)
    return replace(
        camera,
        sensor_width_mm=sensor_width or camera.sensor_width_mm,
        focal_length_mm=focal_length or camera.focal_length_mm,
        width=width,
        height=height,
        min_interval_s=min_interval or camera.min_interval_s,
        battery_minutes=battery_minutes or camera.battery_minutes,
    )


def _find_preset(name: str) -> CameraSpecification:
    for key, camera in CAMERAS.items():
        if _normalise_name(name) in (_normalise_name(key), _normalise_name(camera.name)):
            return camera
    raise InputError(
        f"`camera` must be one of {', '.join(CAMERAS)}; got {name!r}. "
        f"For another camera, set {_CUSTOM_PARAMETERS}."
    )


def _normalise_name(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold()).removeprefix("dji")


def _parse_image_size(size: str | tuple[int, int]) -> tuple[int, int]:
    """Return (width, height), with the longer dimension first."""
    text = size if isinstance(size, str) else "x".join(map(str, size))
    match = re.fullmatch(r"\s*([1-9]\d{1,5})\s*[x*,\u00d7 ]\s*([1-9]\d{1,5})\s*", text, re.I)
    if not match:
        raise InputError(f"`image_size` must be in pixels, such as 5472x3648; got {size!r}.")
    height, width = sorted(map(int, match.groups()))
    return width, height
