"""The parameters of `train_fusion`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from landlens.errors import InputError
from landlens.fusion.parameters import (
    FusionArchitecture,
    declare_coarse,
    declare_coarse_bands,
    declare_fine,
    declare_ratio,
    declare_references,
)
from landlens.parameters import (
    Interval,
    MaskKind,
    declare_area,
    declare_bands,
    declare_crs,
    declare_mask_kind,
    declare_parameter,
    declare_pixel_size,
    declare_transform,
)
from landlens.training.parameters import (
    TrainingParameters,
    declare_batch_size,
    declare_window_size,
)

if TYPE_CHECKING:
    from landlens.geometry.crs import CRSLike
    from landlens.io.discovery.time_series import SeriesInput
    from landlens.io.input_types import AreaInput, PathLike, TransformLike
    from landlens.io.source import BandSelection

DEFAULT_ARCHITECTURE = "gan-stfm"
MIN_WINDOW_SIZE = 16


@dataclass(frozen=True, kw_only=True, eq=False)
class FusionTrainingParameters(TrainingParameters):
    """See `train_fusion`."""

    data: PathLike | None = declare_parameter(
        "file",
        "A directory whose entries begin with 'fine' and 'coarse'.",
        default=None,
        positional=True,
    )
    fine: SeriesInput | None = declare_fine(default=None)
    coarse: SeriesInput | None = declare_coarse(default=None)
    arch: FusionArchitecture | None = declare_parameter(
        FusionArchitecture, "Network architecture.", default=None, default_text=DEFAULT_ARCHITECTURE
    )
    discriminator: bool = declare_parameter(bool, "Use GAN-STFM's adversarial loss.", default=True)
    switchable_norm: bool = declare_parameter(
        bool, "Use GAN-STFM's switchable normalisation.", default=True
    )
    references: int = declare_references()
    ratio: float | None = declare_ratio()
    bands: BandSelection | None = declare_bands()
    coarse_bands: BandSelection | None = declare_coarse_bands()
    mask_kind: MaskKind = declare_mask_kind()
    area: AreaInput | None = declare_area()
    pixel_size: float | None = declare_pixel_size()
    crs: CRSLike | None = declare_crs()
    transform: TransformLike | None = declare_transform()
    window_size: int | None = declare_window_size(interval=Interval(MIN_WINDOW_SIZE))
    # Batch normalisation requires two windows.
    batch_size: int | None = declare_batch_size(interval=Interval(2))

    def __post_init__(self) -> None:
        super().__post_init__()
        has_both_series = self.fine is not None and self.coarse is not None
        if self.data is None and not has_both_series:
            raise InputError("Pass a `data` directory, or both `fine` and `coarse`.")
        if self.data is not None and has_both_series:
            raise InputError(
                f"`data` must be omitted with both `fine` and `coarse`; got {self.data}. "
                "If the shell expanded a pattern, put quotes around it."
            )
