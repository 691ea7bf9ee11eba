"""Parameters of `fuse`, and the declarations that it shares with `train_fusion`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Literal

from landlens.errors import InputError
from landlens.parameters import (
    ImageParameters,
    Interval,
    MaskKind,
    declare_area,
    declare_bands,
    declare_crs,
    declare_device,
    declare_encoding,
    declare_mask_kind,
    declare_model,
    declare_parameter,
    declare_pixel_size,
    declare_transform,
    declare_zones,
)

if TYPE_CHECKING:
    from landlens.geometry.crs import CRSLike
    from landlens.io.discovery.dates import DateLike
    from landlens.io.discovery.time_series import SeriesInput
    from landlens.io.input_types import AreaInput, PathLike, TransformLike, VectorInput
    from landlens.io.source import BandSelection
    from landlens.report.page import ReportSection

FusionMethodName = Literal["auto", "starfm", "estarfm", "fsdaf", "fitfc"]
FusionArchitecture = Literal["gan-stfm", "edcstfn"]

MAX_RATIO = 500

declare_fine = partial(
    declare_parameter,
    "raster",
    help="Fine images: a file, directory, quoted pattern or DATE=PATH. Repeatable.",
    metavar="PATH",
    repeatable=True,
)
declare_coarse = partial(
    declare_fine, help="Coarse images, in the same forms, on their native grid or the fine grid."
)
declare_ratio = partial(
    declare_parameter,
    float,
    help="Number of fine pixels across a coarse pixel: 16 for Landsat and MODIS.",
    default=None,
    metavar="N",
    interval=Interval(1, MAX_RATIO),
    default_text="from the images",
)
declare_references = partial(
    declare_parameter,
    int,
    help="Reference dates: 1 for the nearest fine date, 2 for the nearest on each side.",
    default=2,
    metavar="1|2",
    interval=Interval(1, 2),
)
declare_coarse_bands = partial(
    declare_bands, help="The coarse band for each fine band, if they cannot be matched by name."
)


@dataclass(frozen=True, kw_only=True, eq=False)
class FusionParameters(ImageParameters):
    """See `landlens.fuse`."""

    fine: SeriesInput = declare_fine()
    coarse: SeriesInput = declare_coarse()
    date: DateLike | Sequence[DateLike] | None = declare_parameter(
        str,
        "A date to predict, or a range FIRST..LAST. Repeatable.",
        default=None,
        metavar="YYYY-MM-DD",
        default_text="every coarse and fine date",
        repeatable=True,
    )
    every: int | None = declare_parameter(
        int,
        "Predict dates at this interval, and the fine dates, instead of the coarse dates.",
        default=None,
        metavar="DAYS",
        interval=Interval(1, 366),
    )
    method: FusionMethodName = declare_parameter(FusionMethodName, "Fusion method.", default="auto")
    model: PathLike | None = declare_model(help="A model file from landlens train fusion.")
    window: int | None = declare_parameter(
        int,
        "Size of the window that is searched for similar pixels.",
        default=None,
        metavar="PIXELS",
        interval=Interval(3, 301),
        default_text="depends on the method",
    )
    ratio: float | None = declare_ratio()
    references: int = declare_references()
    screen: bool = declare_parameter(
        bool, "Remove unmarked cloud and shadow from both series.", default=True
    )
    self_check: bool = declare_parameter(
        bool, "With three or more fine dates, score the method on each withheld date.", default=True
    )
    bands: BandSelection | None = declare_bands()
    coarse_bands: BandSelection | None = declare_coarse_bands()
    mask_kind: MaskKind = declare_mask_kind()
    area: AreaInput | None = declare_area()
    pixel_size: float | None = declare_pixel_size()
    crs: CRSLike | None = declare_crs()
    transform: TransformLike | None = declare_transform()
    zones: VectorInput | None = declare_zones()
    encoding: str | None = declare_encoding()
    device: str = declare_device()
    on_plan: Callable[[ReportSection], None] | None = declare_parameter(
        object, "Called with the plan before prediction.", default=None, command_line=False
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.model is not None and self.method != "auto":
            raise InputError("`model` and `method` are mutually exclusive. Set only one of them.")
        if self.model is not None and self.window is not None:
            raise InputError("`window` does not apply to a `model`. Remove `window`.")
        if self.method == "estarfm" and self.references == 1:
            raise InputError("`references` must be 2 for ESTARFM; got 1.")
