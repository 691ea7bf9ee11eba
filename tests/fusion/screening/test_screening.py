"""Unmarked cloud and shadow are removed, and real events are not."""

import numpy as np
import pytest

import landlens
from tests.fusion.samples import fuse_date, get_day, render_dense_series, render_fine

CELLS, PIXELS, INTERIOR = np.s_[:, 3:8, 4:9], np.s_[:, 24:64, 32:72], np.s_[:, 36:52, 44:60]


def list_screened(result):
    return [(image["sensor"], image["date"]) for image in result.screened]


@pytest.mark.parametrize(
    ("index", "gain", "offset", "key"),
    [(4, 0, 0.7, "cloud_fraction"), (0, 0, 0.7, "cloud_fraction"), (8, 0.2, 0, "shadow_fraction")],
)
def test_fuse_replaces_fine_outliers(index, gain, offset, key):
    (fine, coarse), day, region = render_dense_series(), get_day(index), np.s_[:, 21:47, 30:61]
    fine[day][region] = gain * fine[day][region] + offset
    result = landlens.fuse(fine, coarse, date=day, self_check=False, block_size=50)
    assert list_screened(result) == [("fine", day)]
    assert result.screened[0][key] == pytest.approx(30 * 35 / (96 * 112), abs=0.02)
    errors = result.read(f"fused_{day}.tif") - render_fine(day, bands=(2, 3))
    assert np.percentile(np.abs(errors), 99) < 0.03
    sources = result.read(f"quality_{day}.tif")[0]
    assert (sources[region[1:]] == 4).mean() > 0.95
    assert (sources[55:] == 1).all()
    assert "Screening" in result.report.read_text()


@pytest.mark.parametrize(("indices", "value"), [([6], 0.7), ([5, 6], 0.7), ([6], 0.02), ([4], 0.7)])
def test_fuse_replaces_coarse_outliers(indices, value):
    (fine, coarse), days = render_dense_series(), list(map(get_day, indices))
    for day in days:
        coarse[day][CELLS] = value
    result = landlens.fuse(fine, coarse, date=get_day(6), self_check=False)
    assert ("coarse", days[-1]) in list_screened(result)
    assert set(list_screened(result)) <= {("coarse", day) for day in days}
    errors = result.read(f"fused_{get_day(6)}.tif") - render_fine(get_day(6), bands=(2, 3))
    assert np.percentile(np.abs(errors), 99) < 0.02


def test_fuse_without_screening_keeps_cloud():
    fine, coarse = render_dense_series()
    fine[get_day(4)][:, 20:30, 20:30] = 0.7
    actual = fuse_date(fine, coarse, get_day(4), screen=False, self_check=False)
    np.testing.assert_array_equal(actual, fine[get_day(4)])


@pytest.mark.parametrize(("first", "last"), [(6, 12), (5, 7), (8, 8)])
def test_fuse_preserves_flood_that_persists_or_shows_in_both_sensors(first, last):
    fine, coarse = render_dense_series(coarse_noise=0.005)
    for day in map(get_day, range(first, last + 1)):
        coarse[day][CELLS] = 0.02
        if day in fine:
            fine[day][PIXELS] = 0.02
    dry_day, wet_day = get_day(first - 1), get_day(first)
    result = landlens.fuse(fine, coarse, date=[dry_day, wet_day], self_check=False)
    assert result.screened == []
    dry, wet = (result.read(f"fused_{day}.tif")[INTERIOR][1].mean() for day in (dry_day, wet_day))
    assert dry == pytest.approx(render_fine(dry_day, bands=[3])[INTERIOR].mean(), abs=0.03)
    assert wet == pytest.approx(0.02, abs=0.04)


def test_fuse_preserves_harvest_that_only_fine_images_resolve():
    fine, coarse = render_dense_series(bands=[3])
    for day in (get_day(8), get_day(12)):
        fine[day][:, 20:32, 20:32] = 0.05
    assert landlens.fuse(fine, coarse, date=get_day(8), self_check=False).screened == []


def test_fuse_preserves_dark_pixels_at_edge_of_masked_cloud():
    fine, coarse = render_dense_series()
    for values in fine.values():
        values[:, 24] = 0.01
    fine[get_day(4)][:, 25:48, :40] = np.nan
    assert landlens.fuse(fine, coarse, date=get_day(4), self_check=False).screened == []
