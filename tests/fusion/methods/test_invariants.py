"""Properties that hold for any image size, unit, block size and nodata pattern."""

import numpy as np
import pytest
from scipy import ndimage

from tests.fusion.samples import (
    EARLY,
    LATE,
    MIDDLE,
    compute_rmse,
    fuse_date,
    render_fine,
    render_series,
)
from tests.helpers import generate_texture

parametrize_methods = pytest.mark.parametrize(
    "options",
    [{"method": "auto"}]
    + [{"method": method, "window": 9} for method in ("starfm", "estarfm", "fsdaf", "fitfc")],
    ids=lambda options: options["method"],
)


@pytest.mark.parametrize("shape", [(157, 203), (5, 3), (1, 40)])
def test_auto_returns_reference_without_coarse_change(shape):
    fine = generate_texture((3, *shape), 1, 0.02, 0.5).astype(np.float32)
    coarse = ndimage.gaussian_filter(fine, (0, 6, 6)) + np.float32(0.01)
    actual = fuse_date({EARLY: np.ma.array(fine)}, {EARLY: coarse, MIDDLE: coarse})
    np.testing.assert_array_equal(actual, fine)


@parametrize_methods
def test_fuse_predicts_constant_image(options):
    fine, coarse = (
        {day: np.full((2, 70, 80), level, np.float32) for day, level in levels.items()}
        for levels in ({EARLY: 0.2, LATE: 0.4}, {EARLY: 0.21, MIDDLE: 0.31, LATE: 0.41})
    )
    np.testing.assert_allclose(fuse_date(fine, coarse, **options), 0.3, atol=1e-4)


@parametrize_methods
def test_fuse_is_equivariant_to_units(options):
    both_series = render_series((EARLY, LATE), bands=[3])
    expected = fuse_date(*both_series, **options)
    # Reflectance x 10000, a zero-centred index, and kelvin.
    for gain, offset in ((1e4, 0), (4, -1.3), (60, 280)):
        fine, coarse = (
            {day: values * gain + offset for day, values in series.items()}
            for series in both_series
        )
        assert compute_rmse((fuse_date(fine, coarse, **options) - offset) / gain, expected) < 2e-4


@parametrize_methods
def test_fuse_is_independent_of_block_size_and_workers(options):
    fine, coarse = render_series((EARLY, LATE), bands=[2, 3])
    fine[EARLY][:, 20:50, 30:70] = coarse[MIDDLE][:, 5:7, 8:11] = np.nan
    expected = fuse_date(fine, coarse, workers=1, **options)
    np.testing.assert_array_equal(fuse_date(fine, coarse, block_size=61, **options), expected)


@parametrize_methods
def test_fuse_predicts_every_pixel_with_a_valid_reference(options):
    fallback_day = "2024-05-01"
    fine, coarse = render_series((fallback_day, EARLY, LATE))
    fine[EARLY][:, 10:60, 10:60] = fine[LATE][:, 30:80, 30:80] = np.nan
    fine[fallback_day][:, 40:45, 40:45] = np.nan
    coarse[MIDDLE][:, 2:5, 7:11] = coarse[EARLY][:, 8:, :6] = np.nan
    actual, expected = fuse_date(fine, coarse, self_check=False, **options), render_fine(MIDDLE)
    np.testing.assert_array_equal(np.isnan(actual), np.isnan(fine[fallback_day]))
    assert compute_rmse(actual, expected) < 0.8 * compute_rmse(fine[EARLY], expected)


def test_fuse_leaves_nodata_under_extensive_coarse_cloud():
    fine, coarse = render_series(shape=(32, 320))
    coarse[MIDDLE][:, :, 10:] = np.nan
    actual = fuse_date(fine, coarse)
    assert np.isfinite(actual[..., :120]).all()
    assert np.isnan(actual[..., 150:]).all()


def test_fuse_copies_observed_pixels_and_fills_nodata():
    fine, coarse = render_series((EARLY, MIDDLE))
    fine[MIDDLE][:, :30] = np.nan
    actual = fuse_date(fine, coarse)
    np.testing.assert_array_equal(actual[:, 30:], fine[MIDDLE][:, 30:])
    assert compute_rmse(actual[:, :30], render_fine(MIDDLE)[:, :30]) < 0.03


def test_auto_corrects_misregistered_coarse_images():
    fine, coarse = render_series(shape=(160, 160))
    shifted = {
        day: ndimage.shift(values, (0, 0.8, -1.2), mode="nearest") for day, values in coarse.items()
    }
    interior = np.s_[:, 16:-16, 16:-16]
    expected = render_fine(MIDDLE, (160, 160))[interior]
    registered_rmse = compute_rmse(fuse_date(fine, coarse)[interior], expected)
    assert compute_rmse(fuse_date(fine, shifted)[interior], expected) < 1.1 * registered_rmse
