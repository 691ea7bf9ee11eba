"""The parameters of `make_mosaic` and `landlens mosaic`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from landlens.parameters import (
    Interval,
    Parameters,
    declare_gcp,
    declare_geo,
    declare_out_crs,
    declare_parameter,
    declare_pixel_size,
)

if TYPE_CHECKING:
    from collections.abc import Sequence

    from landlens.geometry.crs import CRSLike
    from landlens.io.input_types import RasterInput, VectorInput


@dataclass(frozen=True, kw_only=True, eq=False)
class MosaicParameters(Parameters):
    """The validated arguments of `make_mosaic`."""

    photos: RasterInput = declare_parameter(
        "raster",
        "Directory of photos, video with its .SRT file, or one image with ground control.",
        positional=True,
        metavar="PHOTO_DIR|VIDEO",
    )
    gcp: VectorInput | None = declare_gcp()
    order: int | None = declare_parameter(
        int,
        "Apply the control as a polynomial of this order, not in the bundle adjustment.",
        default=None,
        metavar="1|2|3",
        interval=Interval(1, 3),
    )
    check_points: str | Sequence[str] | None = declare_parameter(
        str,
        "Labels of surveyed points, separated by commas, that only test the accuracy.",
        default=None,
        metavar="LABELS",
    )
    geo: VectorInput | None = declare_geo()
    pixel_size: float | None = declare_pixel_size(
        help="Pixel size of the mosaic.", default_text="the ground sample distance of the photos"
    )
    out_crs: CRSLike | None = declare_out_crs(
        help="CRS of the rasters.", default_text="that of the ground control, or UTM"
    )
    dsm: bool = declare_parameter(
        bool, "Compute a surface model and a true orthophoto. Without, it is faster.", default=True
    )
    deblur: bool = declare_parameter(
        bool, "Remove motion blur from the photos in which it is detected.", default=True
    )
