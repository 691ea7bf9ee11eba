"""The parameters of `train_buildings`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from landlens.buildings.parameters import BuildingArchitecture, LabelCoverage
from landlens.parameters import (
    Interval,
    declare_bands,
    declare_crs,
    declare_parameter,
    declare_pixel_size,
    declare_transform,
)
from landlens.training.parameters import (
    TrainingParameters,
    declare_batch_size,
    declare_encoder,
    declare_pretrained,
    declare_validation_data,
    declare_window_size,
)

if TYPE_CHECKING:
    from landlens.geometry.crs import CRSLike
    from landlens.io.input_types import PathLike, RasterInput, TransformLike, VectorInput
    from landlens.io.source import BandSelection

DEFAULT_ARCHITECTURE = "single-cnn"
DEFAULT_ENCODER = "resnet18.a1_in1k"


@dataclass(frozen=True, kw_only=True, eq=False)
class BuildingTrainingParameters(TrainingParameters):
    """See `train_buildings`."""

    data: RasterInput = declare_parameter(
        "raster",
        "A directory of images with masks or polygons, or one image with --labels.",
        positional=True,
    )
    labels: RasterInput | VectorInput | None = declare_parameter(
        "file", "Polygons or a mask, for a single image.", default=None, metavar="FILE"
    )
    val: PathLike | None = declare_validation_data()
    arch: BuildingArchitecture | None = declare_parameter(
        BuildingArchitecture,
        "Network architecture.",
        default=None,
        default_text=DEFAULT_ARCHITECTURE,
    )
    coverage: LabelCoverage = declare_parameter(
        LabelCoverage, "Whether the polygons cover every building.", default="auto"
    )
    pixel_size: float | None = declare_pixel_size()
    crs: CRSLike | None = declare_crs()
    transform: TransformLike | None = declare_transform()
    bands: BandSelection | None = declare_bands()
    encoder: str | None = declare_encoder(default_text=DEFAULT_ENCODER)
    pretrained: bool = declare_pretrained()
    window_size: int | None = declare_window_size(
        interval=Interval(32), default_text="set by the architecture"
    )
    batch_size: int | None = declare_batch_size(
        interval=Interval(2), default_text="set by the window size"
    )
