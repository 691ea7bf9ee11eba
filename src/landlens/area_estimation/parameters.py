"""The parameters of `landlens sample` and `landlens estimate`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from landlens.parameters import Interval, Parameters, declare_parameter, declare_seed

if TYPE_CHECKING:
    from landlens.io.input_types import PathLike, RasterInput, VectorInput
    from landlens.workflow.job_result import Result

_MAX_SAMPLE_COUNT = 5000

_declare_result = partial(
    declare_parameter,
    "file",
    "Output directory of measure, change or classify.",
    positional=True,
    metavar="RESULT_DIR",
)


@dataclass(frozen=True, kw_only=True, eq=False)
class SamplingParameters(Parameters):
    """The parameters of `draw_samples`."""

    result: Result | PathLike = _declare_result()
    count: int = declare_parameter(
        int, "Number of points.", default=400, metavar="N", interval=Interval(4, _MAX_SAMPLE_COUNT)
    )
    seed: int = declare_seed(help="Random seed of the sample.")
    image: RasterInput | Sequence[RasterInput] | None = declare_parameter(
        "file",
        "Image to show in review.html. Repeat it for each date.",
        default=None,
        metavar="FILE",
        repeatable=True,
        default_text="the inputs of the result",
    )


@dataclass(frozen=True, kw_only=True, eq=False)
class EstimationParameters(Parameters):
    """The parameters of `estimate_areas`."""

    result: Result | PathLike = _declare_result()
    samples: VectorInput = declare_parameter(
        "vector", "Labelled points: samples.gpkg, or the export of review.html.", metavar="FILE"
    )
    precision: float = declare_parameter(
        float,
        "Target half-width of the 95 % interval, relative to the area.",
        default=10,
        metavar="PERCENT",
        interval=Interval(0, 100, "right"),
    )
