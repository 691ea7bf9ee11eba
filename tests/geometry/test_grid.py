import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from landlens.geometry.grid import Window

windows = st.builds(
    Window, st.integers(-20, 60), st.integers(-20, 60), st.integers(1, 50), st.integers(1, 50)
)


@given(windows, st.integers(1, 40), st.integers(1, 40))
def test_split_covers_each_pixel_once(window, height, width):
    coverage = np.zeros(window.shape, int)
    for subwindow in window.split(height, width):
        coverage[subwindow.to_slices(window)] += 1
    assert (coverage == 1).all()


@given(windows, windows)
def test_intersects_bounds_matches_intersect(first, second):
    bounds = np.array([[second.col, second.row, second.right, second.bottom]])
    assert first.intersects_bounds(bounds)[0] == (first.intersect(second).size > 0)
