"""Parameters of `restore`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from landlens.parameters import (
    Interval,
    Parameters,
    declare_area,
    declare_bands,
    declare_crs,
    declare_parameter,
    declare_pixel_size,
    declare_transform,
)

if TYPE_CHECKING:
    from landlens.geometry.crs import CRSLike
    from landlens.io.input_types import AreaInput, RasterInput, TransformLike
    from landlens.io.source import BandSelection

BLUR_LENGTH_RANGE = Interval(0, 40)


@dataclass(frozen=True, kw_only=True, eq=False)
class RestorationParameters(Parameters):
    """The arguments of `landlens.restore`."""

    image: RasterInput = declare_parameter("raster", "Colour or greyscale image.", positional=True)
    dehaze: bool = declare_parameter(
        bool, "Remove haze. This is the default if no step is selected.", default=False
    )
    enhance: bool = declare_parameter(bool, "Equalise colour and contrast.", default=False)
    deblur: bool = declare_parameter(bool, "Remove motion blur.", default=False)
    blur_length: float | None = declare_parameter(
        float,
        "Length of the motion blur.",
        default=None,
        default_text="estimated",
        metavar="PIXELS",
        interval=BLUR_LENGTH_RANGE,
    )
    blur_angle: float | None = declare_parameter(
        float,
        "Direction of the motion blur, anticlockwise from the x axis.",
        default=None,
        default_text="estimated",
        metavar="DEGREES",
        interval=Interval(),
    )
    bands: BandSelection | None = declare_bands()
    area: AreaInput | None = declare_area()
    pixel_size: float | None = declare_pixel_size()
    crs: CRSLike | None = declare_crs()
    transform: TransformLike | None = declare_transform()

    @property
    def steps(self) -> dict[str, bool]:
        """Whether each step runs, after the defaults are applied."""
        deblur = self.deblur or self.blur_length is not None or self.blur_angle is not None
        dehaze = self.dehaze or not (self.enhance or deblur)
        return {"dehaze": dehaze, "enhance": self.enhance, "deblur": deblur}
