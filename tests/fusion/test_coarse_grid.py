"""Conversions between fine pixels and coarse cells."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from landlens.fusion.coarse_grid import CUBIC_RADIUS, compute_cell_window, upsample_cubic
from landlens.geometry.grid import Window


def compute_centres(window):
    return np.mgrid[window.row : window.bottom, window.col : window.right] + 0.5


@given(st.integers(1, 9), st.integers(-20, 20), st.integers(-20, 20), st.integers(1, 30))
def test_upsample_cubic_reproduces_plane(ratio, row, col, size):
    window = Window(row, col, size, size + 3)
    cell_window = compute_cell_window(window, ratio).pad(CUBIC_RADIUS)
    cell_ys, cell_xs = compute_centres(cell_window) * ratio
    ys, xs = compute_centres(window)
    actual = upsample_cubic((2 * cell_ys - cell_xs)[None], cell_window, window, ratio)
    np.testing.assert_allclose(actual[0], 2 * ys - xs, atol=1e-4)
