"""Parameters of change detection. The command line imports this module, so it must load fast."""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from landlens.errors import InputError
from landlens.parameters import (
    ImageParameters,
    Interval,
    MaskKind,
    VectorFormat,
    declare_area,
    declare_bands,
    declare_crs,
    declare_device,
    declare_encoding,
    declare_mask_kind,
    declare_min_area,
    declare_model,
    declare_out_crs,
    declare_outlines,
    declare_parameter,
    declare_pixel_size,
    declare_transform,
    declare_truth,
    declare_vector_format,
    declare_zones,
)

if TYPE_CHECKING:
    from collections.abc import Sequence

    from landlens.geometry.crs import CRSLike
    from landlens.io.input_types import AreaInput, PathLike, RasterInput, TransformLike, VectorInput
    from landlens.io.source import BandSelection

ChangeMethodName = Literal["auto", "cva", "irmad", "post-classification"]
MAX_TILE_SIZE = 8192


@dataclass(frozen=True, kw_only=True, eq=False)
class ChangeParameters(ImageParameters):
    """Parameters of `detect_change`."""

    before: RasterInput | VectorInput = declare_parameter(
        "raster",
        "The earlier image or class map, or a register of building polygons.",
        positional=True,
    )
    after: RasterInput = declare_parameter(
        "raster", "The later image. It may differ in CRS, pixel size and extent.", positional=True
    )
    later: Sequence[RasterInput] | RasterInput | None = declare_parameter(
        "raster",
        "Images of further dates, each of which is compared with BEFORE.",
        default=None,
        metavar="[LATER...]",
        positional=True,
        repeatable=True,
    )
    method: ChangeMethodName = declare_parameter(
        ChangeMethodName, "Method that computes the change score.", default="auto"
    )
    model: PathLike | None = declare_model()
    outlines: VectorInput | None = declare_outlines()
    threshold: str | float | None = declare_parameter(
        str,
        "Score above which a pixel has changed, or the rule that selects it.",
        default=None,
        metavar="otsu|iterative|NUMBER",
        default_text="set by the method",
    )
    min_area: float | None = declare_min_area()
    clean: bool = declare_parameter(
        bool, "Close gaps, fill holes and remove small regions.", default=True
    )
    align: bool = declare_parameter(bool, "Estimate and correct misregistration.", default=True)
    normalise: bool = declare_parameter(
        bool, "Normalise the radiometry of AFTER to that of BEFORE.", default=True
    )
    bands: BandSelection | None = declare_bands()
    before_bands: BandSelection | None = declare_bands(help="Bands of BEFORE only.")
    after_bands: BandSelection | None = declare_bands(help="Bands of AFTER and LATER only.")
    before_mask: RasterInput | None = declare_parameter(
        "raster", "Cloud mask or quality band of BEFORE.", default=None, metavar="FILE"
    )
    after_mask: RasterInput | None = declare_parameter(
        "raster", "Cloud mask or quality band of AFTER.", default=None, metavar="FILE"
    )
    later_mask: Sequence[RasterInput] | RasterInput | None = declare_parameter(
        "raster",
        "Cloud mask or quality band of each LATER. Repeat it in their order.",
        default=None,
        metavar="FILE",
        repeatable=True,
    )
    mask_kind: MaskKind = declare_mask_kind()
    area: AreaInput | None = declare_area()
    pixel_size: float | None = declare_pixel_size()
    crs: CRSLike | None = declare_crs()
    transform: TransformLike | None = declare_transform()
    zones: VectorInput | None = declare_zones()
    encoding: str | None = declare_encoding()
    truth: RasterInput | VectorInput | None = declare_truth()
    vector_format: VectorFormat = declare_vector_format()
    out_crs: CRSLike | None = declare_out_crs()
    device: str = declare_device()
    tile_size: int | None = declare_parameter(
        int,
        "Size of the tiles that a model processes.",
        default=None,
        metavar="PIXELS",
        interval=Interval(1, MAX_TILE_SIZE),
        default_text="set by the model",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        threshold = parse_threshold(self.threshold)
        if self.model and self.method in ("cva", "irmad"):
            raise InputError(f'`model` cannot be combined with `method="{self.method}"`.')
        is_probability = isinstance(threshold, float) and threshold <= 1
        if self.method == "post-classification" and threshold is not None and not is_probability:
            raise InputError(
                '`threshold` must be a number in [0, 1] with `method="post-classification"`; '
                f"got {threshold}."
            )


def parse_threshold(threshold: str | float | None) -> str | float | None:
    """Return "otsu", "iterative", a non-negative number, or None for the method's default."""
    if threshold is None:
        return None
    text = str(threshold).strip().casefold()
    if text in ("otsu", "iterative"):
        return text
    with suppress(ValueError):
        if 0 <= (value := float(text)) < math.inf:
            return value
    raise InputError(
        f"`threshold` must be otsu, iterative or a non-negative number; got {threshold!r}."
    )
