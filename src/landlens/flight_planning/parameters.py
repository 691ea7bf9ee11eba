"""The parameters of `plan_flight` and `landlens plan`."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from landlens.flight_planning.cameras import CAMERAS
from landlens.parameters import (
    POSITIVE,
    HeightUnit,
    Interval,
    Parameters,
    declare_crs,
    declare_height_unit,
    declare_parameter,
)

if TYPE_CHECKING:
    from landlens.geometry.crs import CRSLike
    from landlens.io.input_types import RasterInput, VectorInput

_declare_positive = partial(declare_parameter, float, interval=POSITIVE)


@dataclass(frozen=True, kw_only=True, eq=False)
class FlightPlanParameters(Parameters):
    """Plan a drone survey and write its mission files."""

    area: VectorInput = declare_parameter("vector", "Polygons to survey.", positional=True)
    gsd: float = _declare_positive("Ground sample distance, in centimetres.", metavar="CM")
    camera: str | None = declare_parameter(
        str, f"Camera preset: {', '.join(CAMERAS)}.", default=None, metavar="NAME"
    )
    front_overlap: float = declare_parameter(
        float, "Overlap between photos on a line.", default=80, metavar="PERCENT"
    )
    side_overlap: float = declare_parameter(
        float, "Overlap between lines.", default=70, metavar="PERCENT"
    )
    speed: float | None = _declare_positive(
        "Survey speed.", default=None, metavar="M/S", default_text="8, or the camera's limit"
    )
    shutter: str | float = declare_parameter(
        str, "Exposure time, for the expected blur.", default="1/1000", metavar="SECONDS"
    )
    direction: float | None = declare_parameter(
        float,
        "Bearing of the lines from north.",
        default=None,
        metavar="DEGREES",
        interval=Interval(),
        default_text="minimum line count",
    )
    margin: bool = declare_parameter(
        bool, "Fly beyond the area, so that its edge has the full overlap.", default=True
    )
    ceiling: float = _declare_positive(
        "Maximum height above the ground.", default=120, metavar="METRES"
    )
    dem: RasterInput | None = declare_parameter(
        "raster", "Terrain model for the route to follow.", default=None, metavar="FILE"
    )
    height_unit: HeightUnit | None = declare_height_unit()
    takeoff: str | tuple[float, float] | None = declare_parameter(
        str, "Take-off point.", default=None, metavar="LON,LAT", default_text="the first waypoint"
    )
    sensor_width: float | None = _declare_positive("Sensor width.", default=None, metavar="MM")
    focal_length: float | None = _declare_positive(
        "Physical focal length, not the 35 mm equivalent.", default=None, metavar="MM"
    )
    image_size: str | tuple[int, int] | None = declare_parameter(
        str, "Image size in pixels.", default=None, metavar="WxH"
    )
    min_interval: float | None = _declare_positive(
        "Minimum interval between photos.", default=None, metavar="SECONDS"
    )
    battery_minutes: float | None = _declare_positive(
        "Nominal flight time per battery.", default=None, metavar="N"
    )
    crs: CRSLike | None = declare_crs()
