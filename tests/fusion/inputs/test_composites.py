"""The dates of multi-day composites."""

import numpy as np
import pytest

import landlens
from tests.fusion.samples import COARSE_TRANSFORM, EARLY, FINE_TRANSFORM, render_coarse, render_fine
from tests.helpers import write_raster


def write_inputs(directory, product):
    """Write a fine image, and coarse images named after 16 May and 1 June 2024."""
    (directory / "coarse").mkdir()
    for day_of_year in (137, 153):
        path = directory / "coarse" / f"{product}.061_NDVI_doy2024{day_of_year}_aid0001.tif"
        write_raster(path, render_coarse(EARLY, bands=[3]), COARSE_TRANSFORM)
    fine = write_raster(directory / f"{EARLY}.tif", render_fine(EARLY, bands=[3]), FINE_TRANSFORM)
    return fine, directory / "coarse"


@pytest.mark.parametrize(
    ("product", "expected"),
    [
        ("MOD13Q1", [EARLY, "2024-05-24", "2024-06-09"]),
        ("MYD09A1", [EARLY, "2024-06-05"]),
        ("MCD43A4", ["2024-05-16", EARLY, "2024-06-01"]),
    ],
)
def test_fuse_dates_composite_at_middle_of_period(tmp_path, product, expected):
    assert landlens.fuse(*write_inputs(tmp_path, product)).dates == expected


def test_fuse_dates_composite_by_median_day_of_year(tmp_path):
    fine, coarse = write_inputs(tmp_path, "MOD13Q1")
    days = np.full((12, 14), 155, np.int16)
    days[:3], days[3:6] = 166, -1
    name = "MOD13Q1.061__250m_16_days_composite_day_of_the_year_doy2024153_aid0001.tif"
    write_raster(coarse / name, days, COARSE_TRANSFORM)
    result = landlens.fuse(fine, coarse / "*NDVI*")
    assert result.dates == [EARLY, "2024-05-24", "2024-06-03"]
    assert "day-of-year layer: 2024-06-01 became 2024-06-03" in result.notes[1]


def test_fuse_keeps_explicit_date_of_composite(tmp_path):
    fine, coarse = write_inputs(tmp_path, "MOD13Q1")
    assert landlens.fuse(fine, f"{EARLY}={min(coarse.iterdir())}").dates == [EARLY]
