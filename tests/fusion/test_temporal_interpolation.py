"""Interpolation in time, compared with `numpy.interp`."""

import numpy as np
import pytest

from landlens.fusion.temporal_interpolation import Neighbour, TemporalNeighbours
from landlens.geometry.grid import Window


@pytest.mark.parametrize("seed", range(5))
def test_interpolate_uses_nearest_valid_values(seed):
    rng = np.random.default_rng(seed)
    days = np.sort(rng.choice(np.r_[-20:0, 1:20], 5, replace=False))
    stack = rng.random((5, 1, 4, 6), np.float32)
    stack[rng.random(stack.shape) < 0.5] = np.nan
    neighbours = {
        day: Neighbour(abs(day), lambda _, values=values: values.copy())
        for day, values in zip(days, stack, strict=True)
    }
    before, after = (
        [neighbours[day] for day in side] for side in (days[days < 0][::-1], days[days > 0])
    )
    actual = TemporalNeighbours(before, after).interpolate(Window(0, 0, 4, 6))
    for pixel in np.ndindex(4, 6):
        values = stack[:, 0, *pixel]
        is_valid, expected = np.isfinite(values), [np.nan, np.nan]
        if is_valid.any():
            expected = np.interp(0, days[is_valid], values[is_valid]), np.abs(days[is_valid]).min()
        np.testing.assert_allclose(
            [actual.values[0][pixel], actual.nearest_days[pixel]], expected, atol=1e-6
        )
