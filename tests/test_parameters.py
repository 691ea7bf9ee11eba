import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pytest

from landlens import InputError
from landlens.parameters import Interval, Parameters, declare_parameter, declare_pixel_size


@dataclass(frozen=True, kw_only=True)
class ExampleParameters(Parameters):
    image: str = declare_parameter("raster", "")
    method: str = declare_parameter(Literal["a", "b"], "", default="a")
    views: int = declare_parameter(int, "", default=2, interval=Interval(1, 8))
    threshold: float = declare_parameter(float, "", default=0.5, interval=Interval(0, 1, "neither"))
    pixel_size: float | None = declare_pixel_size()


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("image", None, "is required; got None"),
        ("method", "c", "must be one of a, b; got 'c'"),
        ("views", 9, "must be in [1, 8]; got 9"),
        ("views", 2.5, "must be an integer; got 2.5"),
        ("views", None, "must be a number in [1, 8]; got None"),
        ("threshold", 1, "must be in (0, 1); got 1"),
        ("threshold", math.nan, "must be in (0, 1); got nan"),
        ("pixel_size", math.inf, "must be in (0, inf); got inf"),
        ("pixel_size", "2", "must be a number in (0, inf); got '2'"),
    ],
)
def test_parameters_reject_invalid_value(name, value, expected):
    with pytest.raises(InputError) as error:
        ExampleParameters(**{"image": "a.tif", name: value})
    assert (str(error.value), error.value.parameter) == (f"`{name}` {expected}.", name)


def test_from_arguments_accepts_bounds_and_ignores_other_names():
    arguments = {"image": "a.tif", "views": np.int64(8), "pixel_size": np.float32(2), "out": None}
    parameters = ExampleParameters.from_arguments(arguments)
    assert parameters.to_dict("views", "pixel_size") == {"views": 8, "pixel_size": 2}
