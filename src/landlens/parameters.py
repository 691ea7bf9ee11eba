"""Parameter declarations: the single source of types, defaults, ranges and help texts.

A job declares its parameters as the fields of a `Parameters` dataclass, from which the command
line is generated. This module and every `JOB.parameters` import only the standard library, so that
`--help` stays fast.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import MISSING, dataclass, field, fields
from functools import partial
from numbers import Integral, Real
from typing import Any, Literal, NamedTuple, Self, TypedDict, get_args, get_origin

from landlens.errors import InputError

VectorFormat = Literal["gpkg", "geojson", "shp", "dxf", "kml"]
HeightUnit = Literal["m", "ft"]
MaskKind = Literal[
    "auto",
    "plain",
    "qa-pixel",
    "scl",
    "fmask",
    "hls-fmask",
    "modis-state",
    "modis-reliability",
    "udm2",
    "qa60",
]

_METADATA_KEY = "landlens"


class Interval(NamedTuple):
    """A range of finite numbers. `closed` names the bounds that are included."""

    low: float = -math.inf
    high: float = math.inf
    closed: Literal["both", "left", "right", "neither"] = "both"

    def __str__(self) -> str:
        left = "[" if self.closed in ("both", "left") and math.isfinite(self.low) else "("
        right = "]" if self.closed in ("both", "right") and math.isfinite(self.high) else ")"
        return f"{left}{_format_value(self.low)}, {_format_value(self.high)}{right}"

    def includes(self, value: float) -> bool:
        """Return whether `value` is finite and inside the interval."""
        is_above = value >= self.low if self.closed in ("both", "left") else value > self.low
        is_below = value <= self.high if self.closed in ("both", "right") else value < self.high
        return is_above and is_below and abs(value) != math.inf

    def validate(self, name: str, value: Any) -> None:
        """Raise `InputError` unless `value`, of the parameter `name`, is inside the interval."""
        if not isinstance(value, Real):
            raise InputError(f"`{name}` must be a number in {self}; got {value!r}.")
        if not self.includes(value):  # type: ignore[arg-type]  # mypy ignores the numeric tower
            raise InputError(f"`{name}` must be in {self}; got {_format_value(value)}.")


POSITIVE = Interval(0, closed="neither")
NON_NEGATIVE = Interval(0)


class ParameterDeclaration(NamedTuple):
    """Everything that an interface needs to know about a parameter. See `declare_parameter`."""

    value_type: Any
    help: str
    default: Any
    metavar: str | None
    interval: Interval | None
    default_text: str | None
    positional: bool
    repeatable: bool
    flags: tuple[str, ...]
    parser: Callable[[Any], Any] | None
    command_line: bool

    @property
    def is_required(self) -> bool:
        """Whether the parameter has no default."""
        return self.default is MISSING

    def validate(self, name: str, value: Any) -> None:
        """Raise `InputError` if `value` violates the declared choices or interval."""
        if value is None and self.is_required:
            raise InputError(f"`{name}` is required; got None.")
        if value is None and self.default is None:
            return
        if get_origin(self.value_type) is Literal:
            validate_choice(name, value, self.value_type)
        if self.interval is None:
            return
        self.interval.validate(name, value)
        if self.value_type is int and value != int(value):
            raise InputError(f"`{name}` must be an integer; got {_format_value(value)}.")


def declare_parameter(
    value_type: Any,
    help: str,
    *,
    default: Any = MISSING,
    metavar: str | None = None,
    interval: Interval | None = None,
    default_text: str | None = None,
    positional: bool = False,
    repeatable: bool = False,
    flags: tuple[str, ...] = (),
    parser: Callable[[Any], Any] | None = None,
    command_line: bool = True,
) -> Any:
    """Create a field of a `Parameters` dataclass.

    Parameters
    ----------
    value_type : type or str
        `bool`, `int`, `float`, `str`, `object`, a `Literal` of the allowed strings, or one of
        "raster", "vector" and "file" for an input.
    help : str
        Description for `--help`.
    default : optional
        Default value. Without one, the parameter is required.
    metavar : str, optional
        Placeholder for the value in `--help`.
    interval : Interval, optional
        Allowed range of a number.
    default_text : str, optional
        Description of what a default of None means.
    positional : bool
        Whether the command line takes the value as an argument instead of an option.
    repeatable : bool
        Whether the command line takes several values, which are passed as a list.
    flags : tuple of str
        Option names, if they differ from the field name.
    parser : callable, optional
        Converts the command-line value to the Python value.
    command_line : bool
        False for a parameter that exists only in Python.

    Returns
    -------
    dataclasses.Field
        The field, with a `ParameterDeclaration` in its metadata.
    """
    declaration = ParameterDeclaration(
        value_type,
        help,
        default,
        metavar,
        interval,
        default_text,
        positional,
        repeatable,
        flags,
        parser,
        command_line,
    )
    return field(default=default, metadata={_METADATA_KEY: declaration})


@dataclass(frozen=True, kw_only=True, eq=False)
class Parameters:
    """Base class of parameter classes. Construction validates every declared field."""

    def __post_init__(self) -> None:
        for name, declaration in self.get_declarations().items():
            declaration.validate(name, getattr(self, name))

    @classmethod
    def get_declarations(cls) -> dict[str, ParameterDeclaration]:
        """Return the declarations by field name, with inherited fields last."""
        metadata = {item.name: item.metadata for item in fields(cls)}
        names = (name for base in cls.__mro__ for name in getattr(base, "__annotations__", ()))
        return {
            name: metadata[name][_METADATA_KEY]
            for name in names
            if _METADATA_KEY in metadata.get(name, ())
        }

    @classmethod
    def from_arguments(cls, arguments: Mapping[str, Any]) -> Self:
        """Create an instance from a function's arguments, ignoring those that are not fields."""
        names = {item.name for item in fields(cls)}
        return cls(**{name: value for name, value in arguments.items() if name in names})

    def to_dict(self, *names: str) -> dict[str, Any]:
        """Return the values of the fields in `names`, or of all fields, without copying them."""
        return {name: getattr(self, name) for name in names or self.get_declarations()}


def validate_choice(name: str, value: object, choices: Any) -> None:
    """Raise `InputError` unless `value` is a member of the `Literal` type `choices`."""
    if value not in get_args(choices):
        allowed = ", ".join(map(str, get_args(choices)))
        raise InputError(f"`{name}` must be one of {allowed}; got {value!r}.")


def validate_pixel_size(pixel_size: float | None) -> None:
    """Raise `InputError` unless `pixel_size` is None or a positive number of metres."""
    if pixel_size is not None:
        POSITIVE.validate("pixel_size", pixel_size)


def _format_value(value: Any) -> str:
    return str(value) if isinstance(value, Integral) else f"{float(value):g}"


# Declarations that several jobs share. A keyword argument overrides the value set here.
_declare_optional = partial(declare_parameter, default=None)

declare_bands = partial(
    _declare_optional,
    str,
    help="Bands to use: 1-based numbers, ranges or names, as in 1-3,nir.",
    metavar="LIST",
)
declare_area = partial(
    _declare_optional,
    "vector",
    help="Process only the area inside these polygons or bounds.",
    metavar="FILE|W,S,E,N",
)
declare_pixel_size = partial(
    _declare_optional,
    float,
    help="Ground size of a pixel, for images with no CRS.",
    metavar="METRES",
    interval=POSITIVE,
)
declare_crs = partial(
    _declare_optional, str, help="CRS of images that have none, as in EPSG:32651.", metavar="CRS"
)
declare_transform = partial(
    _declare_optional, object, help="Affine transform of arrays.", command_line=False
)
declare_zones = partial(
    _declare_optional,
    "vector",
    help="Parcels or districts. Adds zones.csv, with statistics per zone.",
    metavar="FILE",
)
declare_encoding = partial(
    _declare_optional, str, help="Text encoding of a Shapefile that declares none.", metavar="NAME"
)
declare_truth = partial(
    _declare_optional,
    "file",
    help="Ground truth, as a raster or polygons. Adds accuracy metrics.",
    metavar="FILE",
)
declare_class_field = partial(
    _declare_optional, str, help="Attribute that holds each feature's class.", metavar="NAME"
)
declare_mask_kind = partial(
    declare_parameter, MaskKind, help="Encoding of the cloud masks.", default="auto"
)
declare_height_unit = partial(
    _declare_optional, HeightUnit, help="Unit of the heights, if not metres."
)
declare_min_area = partial(
    _declare_optional,
    float,
    help="Minimum polygon area. In pixels if the image has no scale.",
    metavar="M2",
    interval=NON_NEGATIVE,
)
declare_vector_format = partial(
    declare_parameter, VectorFormat, help="File format of the polygons.", default="gpkg"
)
declare_out_crs = partial(
    _declare_optional,
    str,
    help="CRS of the vector output, such as a national grid.",
    metavar="CRS",
    default_text="the image's",
)
declare_outlines = partial(
    _declare_optional,
    "vector",
    help="Corrected polygons, which replace the detected ones.",
    metavar="FILE",
)
declare_gcp = partial(
    _declare_optional,
    "file",
    help="Ground control points, in OpenDroneMap's gcp_list.txt format.",
    metavar="FILE",
)
declare_geo = partial(
    _declare_optional,
    "file",
    help="Photo positions, in OpenDroneMap's geo.txt format.",
    metavar="FILE",
)
declare_model = partial(
    _declare_optional, "file", help="Name of a bundled model, or a model file.", metavar="NAME|FILE"
)
declare_device = partial(
    declare_parameter,
    str,
    help="Device that runs a network: cpu, or with the [train] extra cuda or mps.",
    default="cpu",
    metavar="NAME",
)
declare_seed = partial(
    declare_parameter,
    int,
    help="Random seed for weight initialisation and sampling.",
    default=0,
    metavar="N",
    interval=Interval(0, 2**32 - 1),
)
declare_workers = partial(
    _declare_optional,
    int,
    help="Number of threads.",
    metavar="N",
    interval=Interval(1),
    default_text="one per core, at most 8",
)
declare_scheduler = partial(
    _declare_optional, str, help="Process the blocks on this Dask scheduler.", metavar="ADDRESS"
)
declare_overwrite = partial(
    declare_parameter, bool, help="Replace an existing result.", default=False
)
declare_quiet = partial(
    declare_parameter, bool, help="Print errors only.", default=False, flags=("--quiet", "-q")
)


@dataclass(frozen=True, kw_only=True, eq=False)
class ImageParameters(Parameters):
    """Base class of the jobs that read imagery. `READ_OPTION_NAMES` go to `open_source`."""

    nodata: float | str | None = _declare_optional(
        str,
        "Nodata value of the images, which replaces the declared one and detection.",
        metavar="VALUE|none",
    )
    dates: Any = _declare_optional(
        str, "Select the STAC items that were acquired in this period.", metavar="FIRST..LAST"
    )
    max_cloud: float | None = _declare_optional(
        float,
        "Select the STAC items that have at most this cloud cover.",
        metavar="PERCENT",
        interval=Interval(0, 100),
    )


READ_OPTION_NAMES = ("nodata", "dates", "max_cloud", "area")


class EngineOptions(TypedDict, total=False):
    """Keyword arguments that control block processing. None of them changes a result."""

    workers: int | None
    scheduler: Any
    block_size: int | None
    quiet: bool


class RunOptions(EngineOptions, total=False):
    """Keyword arguments that every job accepts. `ExecutionOptions` validates them."""

    overwrite: bool


@dataclass(frozen=True, kw_only=True, eq=False)
class ExecutionOptions(Parameters):
    """Declarations of the `RunOptions`."""

    workers: int | None = declare_workers()
    scheduler: Any = declare_scheduler()
    block_size: int | None = _declare_optional(
        int,
        "Block size. Smaller blocks use less memory and give the same result.",
        metavar="PIXELS",
        interval=Interval(16),
    )
    overwrite: bool = declare_overwrite()
    quiet: bool = declare_quiet()
