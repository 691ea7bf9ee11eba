"""The weights, expected errors and scores that the withheld dates determine."""

import numpy as np
import pytest

import landlens
from tests.fusion.samples import compute_rmse, fuse_date, get_day, render_dense_series, render_fine

DAY = get_day(6)


@pytest.fixture(scope="module")
def noisy_run():
    fine, coarse = render_dense_series(coarse_noise=0.03)
    return fine, coarse, landlens.fuse(fine, coarse, date=DAY)


def test_fuse_discounts_noisy_coarse_series(noisy_run):
    fine, coarse, result = noisy_run
    expected, actual = render_fine(DAY, bands=(2, 3)), result.read(f"fused_{DAY}.tif")
    linear = (fine[get_day(4)] + fine[get_day(8)]) / 2
    uncalibrated = fuse_date({day: fine[day] for day in (get_day(4), get_day(8))}, coarse, DAY)
    assert compute_rmse(actual, expected) < 1.05 * compute_rmse(linear, expected)
    assert compute_rmse(actual, expected) < 0.5 * compute_rmse(uncalibrated, expected)


def test_fuse_is_independent_of_block_size_and_self_check(noisy_run):
    fine, coarse, expected = noisy_run
    actual = landlens.fuse(fine, coarse, date=DAY, block_size=45, self_check=False)
    for name in (f"fused_{DAY}.tif", f"quality_{DAY}.tif"):
        np.testing.assert_array_equal(actual.read(name), expected.read(name))


def test_self_check_scores_every_interior_date_against_linear_interpolation(noisy_run):
    fine, _, result = noisy_run
    entries = result.self_check["dates"]
    assert [entry["date"] for entry in entries] == [get_day(4), get_day(8)]
    for entry, index in zip(entries, (4, 8), strict=True):
        errors = (fine[get_day(index - 4)] + fine[get_day(index + 4)]) / 2 - fine[get_day(index)]
        expected = np.sqrt(np.square(errors).mean(axis=(1, 2))).mean()
        assert entry["rmse"]["Linear interpolation"] == pytest.approx(expected, rel=1e-4)


def test_error_interval_covers_unseen_date():
    result = landlens.fuse(*render_dense_series(), date=DAY, self_check=False)
    errors = result.read(f"fused_{DAY}.tif") - render_fine(DAY, bands=(2, 3))
    factors = np.array(result.calibration["band_error_factors"])[:, None, None]
    is_covered = np.abs(errors) <= 1.645 * factors * result.read(f"quality_{DAY}.tif")[2]
    np.testing.assert_allclose(is_covered.mean(axis=(1, 2)), 0.9, atol=0.07)
