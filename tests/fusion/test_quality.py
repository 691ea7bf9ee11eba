"""The quality raster, and dates without a coarse image."""

import numpy as np
import pytest

import landlens
from tests.fusion.samples import compute_rmse, get_day, render_dense_series, render_fine


@pytest.fixture(scope="module")
def sparse_run():
    fine, coarse = render_dense_series()
    del fine[get_day(8)]
    fine[get_day(4)][:, :72] = coarse[get_day(9)][:, :3, :3] = np.nan
    coarse = {day: coarse[day] for day in map(get_day, (0, 4, 9, 12))}
    return fine, landlens.fuse(fine, coarse, every=3, self_check=False)


def test_fuse_predicts_regular_dates_and_fine_dates(sparse_run):
    _, result = sparse_run
    assert result.dates == list(map(get_day, (0, 3, 4, 6, 9, 12)))
    for day in result.dates:
        assert compute_rmse(result.read(f"fused_{day}.tif"), render_fine(day, bands=(2, 3))) < 0.008


def test_quality_gives_source_and_age_of_each_pixel(sparse_run):
    _, result = sparse_run
    for index, pixel, expected in (
        (4, (80, 5), [1, 0]),
        (4, (5, 5), [2, 4]),
        (6, (80, 5), [3, 2]),
        (6, (5, 5), [3, 6]),
        (9, (5, 5), [3, 3]),
        (9, (50, 50), [2, 3]),
    ):
        *actual, error = result.read(f"quality_{get_day(index)}.tif")[:, *pixel]
        assert actual == expected
        assert (error > 0) == (expected[0] != 1)


def test_plan_gives_observed_fraction(sparse_run):
    _, result = sparse_run
    entries = [(entry["observed"], entry["observed_fraction"]) for entry in result.plan[:3]]
    assert entries == [(True, 1), (False, 0), (False, 0.25)]


def test_fuse_interpolates_linearly_without_nearer_coarse_image():
    fine, coarse = render_dense_series()
    days = get_day(0), get_day(12)
    result = landlens.fuse(
        *({day: item[day] for day in days} for item in (fine, coarse)), date=get_day(3)
    )
    expected = 0.75 * fine[days[0]] + 0.25 * fine[days[1]]
    np.testing.assert_allclose(result.read(f"fused_{get_day(3)}.tif"), expected, atol=1e-6)
