"""The parameters of `train_change`."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from landlens.errors import InputError
from landlens.parameters import (
    Interval,
    declare_area,
    declare_bands,
    declare_parameter,
    declare_pixel_size,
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
    from landlens.change.training.dataset import ChangeDataInput
    from landlens.io.input_types import AreaInput
    from landlens.io.source import BandSelection

ChangeArchitecture = Literal[
    "twin",
    "pyramid",
    "unet-diff",
    "fc-ef",
    "fc-siam-conc",
    "fc-siam-diff",
    "stanet-base",
    "stanet-bam",
    "stanet-pam",
    "dasnet-vgg16",
    "dasnet-resnet50",
]

DEFAULT_ARCHITECTURE = "twin"
_DEFAULT_WINDOW_SIZE = 128
_WINDOW_SIZE_MULTIPLE = 32
_MAX_BATCH_PIXELS = 1 << 28


def parse_architecture_options(assignments: Sequence[str] | None) -> dict[str, Any]:
    """Parse NAME=VALUE strings, where each value is JSON."""
    options = {}
    for assignment in assignments or ():
        name, _, value = assignment.lower().partition("=")
        try:
            options[name.strip().replace("-", "_")] = json.loads(value)
        except ValueError as error:
            raise InputError(
                "`arch_options` must be NAME=VALUE, as in alpha=0.5 or weighted=false; "
                f"got {assignment!r}."
            ) from error
    return options


@dataclass(frozen=True, kw_only=True, eq=False)
class ChangeTrainingParameters(TrainingParameters):
    """See `train_change`."""

    data: ChangeDataInput = declare_parameter(
        "file",
        "A directory with A, B and label; stacks of both dates and the label; "
        "or BEFORE AFTER LABELS.",
        metavar="DATA...",
        positional=True,
        repeatable=True,
    )
    val: ChangeDataInput | None = declare_validation_data()
    arch: ChangeArchitecture | None = declare_parameter(
        ChangeArchitecture, "Network architecture.", default=None, default_text=DEFAULT_ARCHITECTURE
    )
    arch_options: Mapping[str, Any] | None = declare_parameter(
        str,
        "An option of the architecture. Repeatable.",
        default=None,
        metavar="NAME=VALUE",
        repeatable=True,
        flags=("--arch-option",),
        parser=parse_architecture_options,
    )
    encoder: str | None = declare_encoder()
    pretrained: bool = declare_pretrained()
    bands: BandSelection | None = declare_bands()
    pixel_size: float | None = declare_pixel_size()
    area: AreaInput | None = declare_area(help="Polygons or bounds where the labels are complete.")
    window_size: int | None = declare_window_size(interval=Interval(2 * _WINDOW_SIZE_MULTIPLE))
    batch_size: int | None = declare_batch_size(interval=Interval(1))
    swap_dates: bool = declare_parameter(bool, "Train on both date orders.", default=True)
    colour_jitter: float = declare_parameter(
        float,
        "Strength of the colour augmentation; 0 disables it.",
        default=1.0,
        metavar="STRENGTH",
        interval=Interval(0, 3),
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        window_size = self.window_size or _DEFAULT_WINDOW_SIZE
        if window_size % _WINDOW_SIZE_MULTIPLE:
            raise InputError(
                f"`window_size` must be a multiple of {_WINDOW_SIZE_MULTIPLE}; got {window_size}."
            )
        batch_pixels = (self.batch_size or 1) * window_size**2
        if batch_pixels > _MAX_BATCH_PIXELS:
            raise InputError(
                f"`batch_size` times the square of `window_size` is {batch_pixels:,}; "
                f"the maximum is {_MAX_BATCH_PIXELS:,}."
            )
