"""Parameters of `classify`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from landlens.errors import InputError
from landlens.parameters import (
    ImageParameters,
    Interval,
    declare_area,
    declare_bands,
    declare_class_field,
    declare_crs,
    declare_device,
    declare_encoding,
    declare_parameter,
    declare_pixel_size,
    declare_seed,
    declare_transform,
    declare_truth,
    declare_zones,
)

if TYPE_CHECKING:
    from collections.abc import Mapping

    from landlens.geometry.crs import CRSLike
    from landlens.io.input_types import AreaInput, PathLike, RasterInput, TransformLike, VectorInput
    from landlens.io.source import BandSelection

MethodName = Literal["auto", "a3clnn"]
InputSelection = Literal["both", "spectral", "height"]

DEFAULT_STEP_COUNT = 600
# The constructor arguments of the A3CLNN network that the user controls.
_NETWORK_PARAMETERS = (
    "window",
    "components",
    "width",
    "spectral_attention",
    "spatial_attention",
    "multiscale_attention",
)


@dataclass(frozen=True, kw_only=True, eq=False)
class LandCoverParameters(ImageParameters):
    """The keywords of `classify`, which documents them."""

    spectral: RasterInput | None = declare_parameter(
        "raster",
        "ENVI, GeoTIFF or FILE.mat[:VARIABLE] spectra, a directory of tiles, or dated images.",
        default=None,
        positional=True,
        repeatable=True,
        metavar="[SPECTRAL|DIR]...",
        parser=lambda paths: paths[0] if len(paths) == 1 else paths or None,
    )
    height: RasterInput | None = declare_parameter(
        "raster",
        "Height raster on any grid, or LAS/LAZ points. May be the only input.",
        default=None,
        metavar="FILE",
    )
    labels: RasterInput | VectorInput | None = declare_parameter(
        "raster",
        "Training labels: a raster, polygons or points.",
        default=None,
        metavar="FILE",
    )
    model: PathLike | None = declare_parameter(
        "file",
        "Apply the model.onnx of an earlier run instead of training.",
        default=None,
        metavar="FILE",
    )
    method: MethodName = declare_parameter(MethodName, "Classifier to train.", default="auto")
    class_field: str | None = declare_class_field()
    class_names: PathLike | Mapping[int, str] | None = declare_parameter(
        "file",
        "CSV table of class codes and names.",
        default=None,
        metavar="FILE",
    )
    unlabelled: int | None = declare_parameter(
        int,
        "Code of unlabelled pixels or features.",
        default=None,
        metavar="VALUE",
        default_text="0 and 255 in a raster",
    )
    truth: RasterInput | VectorInput | None = declare_truth()
    validate: bool = declare_parameter(
        bool, "Cross-validate on held-out regions, unless --truth is set.", default=True
    )
    buffer: int | None = declare_parameter(
        int,
        "Minimum distance between held-out and training pixels.",
        default=None,
        metavar="PIXELS",
        interval=Interval(1),
        default_text="the model's context radius",
    )
    smooth: bool = declare_parameter(bool, "auto: smooth the class probabilities.", default=True)
    spectral_context: bool = declare_parameter(
        bool, "auto: use spectral context where it validates better.", default=True
    )
    inputs: InputSelection = declare_parameter(InputSelection, "Inputs to use.", default="both")
    window: int = declare_parameter(
        int, "a3clnn: window size (odd).", default=7, metavar="PIXELS", interval=Interval(5, 31)
    )
    components: int = declare_parameter(
        int, "a3clnn: principal components.", default=16, metavar="N", interval=Interval(2, 128)
    )
    width: int = declare_parameter(
        int, "a3clnn: channels in each branch.", default=8, metavar="N", interval=Interval(2, 128)
    )
    spectral_attention: bool = declare_parameter(bool, "a3clnn: the SeAB block.", default=True)
    spatial_attention: bool = declare_parameter(bool, "a3clnn: the SaAB block.", default=True)
    multiscale_attention: bool = declare_parameter(bool, "a3clnn: the MSRAB blocks.", default=True)
    steps: int | None = declare_parameter(
        int,
        "a3clnn: training steps.",
        default=None,
        metavar="N",
        default_text=str(DEFAULT_STEP_COUNT),
    )
    minutes: float | None = declare_parameter(
        float, "a3clnn: training time, instead of --steps.", default=None, metavar="N"
    )
    seed: int = declare_seed()
    device: str = declare_device()
    bands: BandSelection | None = declare_bands()
    area: AreaInput | None = declare_area()
    mask: RasterInput | VectorInput | None = declare_parameter(
        "raster",
        "Map only these polygons, or the non-zero pixels of this raster.",
        default=None,
        metavar="FILE",
    )
    pixel_size: float | None = declare_pixel_size(
        help="Pixel size of an image with no CRS, or cell size of LiDAR points alone."
    )
    crs: CRSLike | None = declare_crs()
    transform: TransformLike | None = declare_transform()
    zones: VectorInput | None = declare_zones()
    encoding: str | None = declare_encoding(
        help="Text encoding of --class-names, and of a Shapefile that declares none."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.labels is None) == (self.model is None):
            raise InputError("Set either `labels`, to train, or `model`, to apply a saved model.")
        if self.window % 2 == 0:
            raise InputError(f"`window` must be odd; got {self.window}.")
        if self.method != "a3clnn":
            for name in (*_NETWORK_PARAMETERS, "steps", "minutes"):
                if getattr(self, name) != getattr(LandCoverParameters, name):
                    raise InputError(f'`{name}` applies only to training with `method="a3clnn"`.')

    @property
    def uses_cross_validation(self) -> bool:
        return self.validate and self.truth is None

    @property
    def network_options(self) -> dict[str, Any]:
        return self.to_dict(*_NETWORK_PARAMETERS)
