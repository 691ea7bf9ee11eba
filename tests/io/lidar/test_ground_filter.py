import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from landlens.io.lidar.ground_filter import interpolate_ground


@given(st.integers(0, 999), st.floats(-1, 1), st.floats(-1, 1))
def test_interpolate_ground_reproduces_plane(seed, x_slope, y_slope):
    rows, cols = np.indices((15, 18))
    plane = 50 + x_slope * cols + y_slope * rows
    is_missing = np.pad(np.random.default_rng(seed).random((13, 16)) < 0.8, 1)
    np.testing.assert_allclose(interpolate_ground(np.where(is_missing, np.nan, plane)), plane)
