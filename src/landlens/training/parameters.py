"""The parameters that all training jobs share."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, Self, TypedDict

from landlens.errors import InputError
from landlens.parameters import (
    POSITIVE,
    Interval,
    Parameters,
    declare_device,
    declare_model,
    declare_overwrite,
    declare_parameter,
    declare_quiet,
    declare_seed,
    declare_workers,
)

if TYPE_CHECKING:
    from landlens.io.input_types import PathLike

Precision = Literal["auto", "float32", "bfloat16", "float16"]

_DEFAULT_MINUTES = 10

declare_validation_data = partial(
    declare_parameter,
    "file",
    help="Validation data.",
    default=None,
    metavar="DATA",
    default_text="the validation split of DATA, or 20 % of DATA",
)
declare_encoder = partial(
    declare_parameter,
    str,
    help="Name of a timm encoder, such as resnet18.",
    default=None,
    metavar="NAME",
)
declare_pretrained = partial(
    declare_parameter, bool, help="Download ImageNet weights for a timm encoder.", default=True
)
declare_window_size = partial(
    declare_parameter, int, help="Size of a training window.", default=None, metavar="PIXELS"
)
declare_batch_size = partial(
    declare_parameter, int, help="Windows per batch, on each GPU.", default=None, metavar="N"
)


class TrainerOptions(TypedDict, total=False):
    """The fields of `TrainerConfiguration`, as keyword arguments."""

    minutes: float | None
    steps: int | None
    cpu_time: bool
    seed: int
    device: str
    gpus: int
    precision: Precision
    workers: int | None
    quiet: bool


class TrainOptions(TrainerOptions, total=False):
    """Keyword arguments that every public training function accepts."""

    overwrite: bool


@dataclass(frozen=True, kw_only=True, eq=False)
class TrainerConfiguration(Parameters):
    """The budget and the hardware of a run. Training ends at `minutes` or `steps`, if earlier."""

    minutes: float | None = declare_parameter(
        float,
        "Training time.",
        default=None,
        metavar="N",
        interval=POSITIVE,
        default_text=f"{_DEFAULT_MINUTES}, without --steps",
    )
    steps: int | None = declare_parameter(
        int,
        "Number of batches. Makes a run reproducible.",
        default=None,
        metavar="N",
        interval=Interval(1),
    )
    cpu_time: bool = declare_parameter(
        bool, "Measure `minutes` in CPU time.", default=False, command_line=False
    )
    seed: int = declare_seed()
    device: str = declare_device(help="auto, cpu, cuda, cuda:N or mps.", default="auto")
    gpus: int = declare_parameter(
        int, "Number of GPUs.", default=1, metavar="N", interval=Interval(1)
    )
    precision: Precision = declare_parameter(
        Precision, "auto uses 16-bit mixed precision if the hardware supports it.", default="auto"
    )
    workers: int | None = declare_workers()
    quiet: bool = declare_quiet()

    def scale_budget(self, fraction: float) -> Self:
        """Return the configuration of a stage that has `fraction` of the budget."""
        minutes = self.minutes or (None if self.steps else _DEFAULT_MINUTES)
        return replace(
            self,
            minutes=None if minutes is None else minutes * fraction,
            steps=None if self.steps is None else max(round(self.steps * fraction), 1),
        )


@dataclass(frozen=True, kw_only=True, eq=False)
class TrainingParameters(TrainerConfiguration):
    """Base class of the parameters of a `train` command."""

    start_from: PathLike | None = declare_model(
        help="Fine-tune this bundled model or model file.", flags=("--from",)
    )
    learning_rate: float | None = declare_parameter(
        float, "Peak learning rate.", default=None, metavar="RATE", interval=POSITIVE
    )
    terms: str = declare_parameter(
        str, "Terms of use, stored in the model card.", default="", metavar="TEXT"
    )
    overwrite: bool = declare_overwrite()

    @classmethod
    def from_arguments(cls, arguments: Mapping[str, Any]) -> Self:
        """Create an instance from a training function's arguments, including its `**options`."""
        options = arguments.get("options", {})
        for name in options.keys() - TrainOptions.__optional_keys__:
            raise InputError(
                f"Unknown keyword argument {name!r}. The parameters are: "
                f"{', '.join(cls.get_declarations())}."
            )
        return super().from_arguments({**arguments, **options})
