"""Pairing, rejection and screening of the input images."""

import numpy as np
import pytest

import landlens
from tests.fusion.samples import EARLY, LATE, MIDDLE, render_series, write_series


def test_fuse_pairs_explicit_date_with_nearest_coarse_date(tmp_path):
    fine, coarse = write_series(tmp_path)
    undated_path = (fine / f"{EARLY}.tif").rename(tmp_path / "scene.tif")
    result = landlens.fuse(f"2024-05-22={undated_path}", coarse, date=[MIDDLE, "2024-06-16"])
    assert result.plan[0]["references"] == [{"fine": "2024-05-22", "coarse": EARLY}]
    assert result.skipped == [{"subject": "2024-06-16", "reason": "outside the series"}]


def test_fuse_skips_outlier_and_cloudy_images():
    fine, coarse = render_series((EARLY, "2024-06-10", LATE))
    fine["2024-06-10"] += 0.4
    coarse["2024-06-20"] = np.full_like(coarse[MIDDLE], np.nan)
    coarse["2024-06-21"] = coarse[MIDDLE] * 1e4
    coarse[MIDDLE][:, :4, :4] = 0.7
    # A fine date is written even if its own coarse image is unusable.
    coarse["2024-07-19"], coarse[LATE] = coarse[LATE], coarse["2024-06-20"]
    result = landlens.fuse(fine, coarse, self_check=False, screen=False)
    unusable_days = "2024-06-20", "2024-06-21", LATE
    reasons = {item["subject"]: item["reason"] for item in result.skipped}
    assert list(reasons) == ["fine 2024-06-10", *(f"coarse {day}" for day in unusable_days)]
    assert "0.0 % of the coarse image is clear" in reasons["coarse 2024-06-20"]
    assert result.dates == sorted([EARLY, "2024-06-10", MIDDLE, "2024-07-19", *unusable_days])
    assert f"of {MIDDLE} contain bright regions" in result.notes[-1]


def test_fuse_warns_of_uncorrelated_series():
    fine, coarse = render_series()
    with pytest.warns(landlens.LandlensWarning, match="weakly correlated"):
        result = landlens.fuse(fine, {EARLY: coarse[EARLY][:, ::-1, ::-1]})
    assert "weakly correlated" in result.notes[0]
