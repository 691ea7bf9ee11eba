"""Estimation of the resolution ratio from resampled coarse images."""

import pytest
from scipy import ndimage

import landlens
from landlens import InputError
from tests.fusion.samples import EARLY, fuse_date, render_fine, render_series, repeat_cells


@pytest.mark.parametrize("spline_order", [0, 1, 3])
@pytest.mark.parametrize("ratio", [5, 16])
def test_fuse_estimates_ratio(spline_order, ratio):
    fine = render_fine(EARLY, (240, 240), [3])
    means = fine.reshape(1, -1, ratio, 240 // ratio, ratio).mean(axis=(2, 4))
    zoom = (1, ratio, ratio)
    coarse = ndimage.zoom(means, zoom, order=spline_order, grid_mode=True, mode="reflect")
    result = landlens.fuse({EARLY: fine}, {EARLY: coarse})
    assert result.ratio == pytest.approx(ratio, rel=0.25 if spline_order else 0.01)


def test_fuse_detects_swapped_series_on_one_grid():
    fine, coarse = render_series()
    with pytest.raises(InputError, match="swapped"):
        fuse_date({EARLY: repeat_cells(coarse[EARLY])}, fine, EARLY)
