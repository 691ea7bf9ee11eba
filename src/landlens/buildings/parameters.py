"""Parameters of building measurement. The command line imports this module: it must load fast."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from landlens.parameters import (
    HeightUnit,
    ImageParameters,
    Interval,
    Parameters,
    VectorFormat,
    declare_area,
    declare_bands,
    declare_crs,
    declare_device,
    declare_encoding,
    declare_gcp,
    declare_geo,
    declare_height_unit,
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
    from landlens.geometry.crs import CRSLike
    from landlens.io.input_types import AreaInput, PathLike, RasterInput, TransformLike, VectorInput
    from landlens.io.source import BandSelection

BuildingArchitecture = Literal["single-cnn", "parallel-cnn", "pyramid-cnn", "transformer"]
LabelCoverage = Literal["auto", "complete", "partial"]

BUNDLED_MODEL = "buildings"
# Coarser than most surveys, because a roof's context matters more than its texture.
DEFAULT_PIXEL_SIZE_M = 0.3
DEFAULT_MIN_AREA_M2 = 4.0
DEFAULT_MIN_CONFIDENCE = 0.55


@dataclass(frozen=True, kw_only=True, eq=False)
class ExtractionOptions(Parameters):
    """The parameters that determine which buildings are extracted. None selects the default."""

    threshold: float | None = declare_parameter(
        float,
        "Probability above which a pixel is roof.",
        default=None,
        metavar="0-1",
        interval=Interval(0, 1, closed="neither"),
        default_text="set by the model",
    )
    min_area: float | None = declare_min_area()
    min_confidence: float | None = declare_parameter(
        float,
        "Minimum mean roof probability of a building.",
        default=None,
        metavar="0-1",
        interval=Interval(0, 1),
        default_text=str(DEFAULT_MIN_CONFIDENCE),
    )
    square: bool = declare_parameter(bool, "Fit straight walls and right angles.", default=True)
    dehaze: bool | None = declare_parameter(
        bool, "Remove haze first, if it is detected.", default=None, default_text="set by the model"
    )
    enhance: bool | None = declare_parameter(
        bool, "Apply colour equalisation first.", default=None, default_text="set by the model"
    )
    correlation: bool = declare_parameter(
        bool, "Apply the correlation test of a parallel-cnn model.", default=True
    )
    views: int | None = declare_parameter(
        int,
        "Rotated and mirrored views to average. Inference time is proportional.",
        default=None,
        metavar="1-8",
        interval=Interval(1, 8),
        default_text="set by the model",
    )


@dataclass(frozen=True, kw_only=True, eq=False)
class BuildingParameters(ExtractionOptions, ImageParameters):
    """Parameters of `measure_buildings`."""

    image: RasterInput = declare_parameter(
        "raster",
        "An orthophoto, a directory of orthophotos, or a flight's photos or video.",
        positional=True,
    )
    model: PathLike | None = declare_model()
    outlines: VectorInput | None = declare_outlines()
    height: RasterInput | None = declare_parameter(
        "raster", "Surface model: adds height and sloped roof area.", default=None, metavar="DSM"
    )
    height_unit: HeightUnit | None = declare_height_unit()
    zones: VectorInput | None = declare_zones()
    encoding: str | None = declare_encoding()
    truth: RasterInput | VectorInput | None = declare_truth()
    bands: BandSelection | None = declare_bands()
    area: AreaInput | None = declare_area()
    pixel_size: float | None = declare_pixel_size()
    crs: CRSLike | None = declare_crs()
    transform: TransformLike | None = declare_transform()
    gcp: VectorInput | None = declare_gcp()
    geo: VectorInput | None = declare_geo()
    vector_format: VectorFormat = declare_vector_format()
    out_crs: CRSLike | None = declare_out_crs()
    device: str = declare_device()

    @property
    def extraction_options(self) -> ExtractionOptions:
        return ExtractionOptions(**self.to_dict(*ExtractionOptions.get_declarations()))
