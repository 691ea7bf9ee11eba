"""Spectral indices, observed fractions and errors in zones.csv."""

import csv

import numpy as np
import pytest
import shapely

import landlens
from landlens.demo.synthetic.farmland import BANDS
from tests.fusion.samples import (
    COARSE_TRANSFORM,
    EARLY,
    FINE_TRANSFORM,
    MIDDLE,
    render_series,
)
from tests.helpers import write_raster


@pytest.mark.parametrize("scale", [1, 10_000])
def test_zones_give_indices_observed_fraction_and_errors(tmp_path, scale):
    fine, coarse = render_series((EARLY, MIDDLE), bands=range(6))
    fine[MIDDLE][:, :25] = np.nan
    for role, series, transform in (
        ("fine", fine, FINE_TRANSFORM),
        ("coarse", coarse, COARSE_TRANSFORM),
    ):
        for day, values in series.items():
            write_raster(tmp_path / f"{role}_{day}.tif", values * scale, transform, names=BANDS)
    zones = [
        shapely.box(*FINE_TRANSFORM @ (0, top), *FINE_TRANSFORM @ (20, top + 20)) for top in (0, 20)
    ]
    result = landlens.fuse(tmp_path / "fine*", tmp_path / "coarse*", date=MIDDLE, zones=zones)
    with result.files["zones.csv"].open(encoding="utf-8-sig") as stream:
        cloudy, clear = csv.DictReader(stream)
    assert (cloudy["source"], cloudy["observed_fraction"], cloudy["valid_share"]) == (
        "fused",
        "0.0",
        "1.0",
    )
    assert (clear["source"], clear["observed_fraction"]) == ("observed", "0.75")

    bands = result.read(f"fused_{MIDDLE}.tif")[:, :20, :20] / scale
    error = result.read(f"quality_{MIDDLE}.tif")[2, :20, :20]
    assert float(cloudy["expected_error"]) == pytest.approx(error.mean(), rel=1e-4)
    band_errors = np.multiply.outer(result.calibration["band_error_factors"], error / scale)
    for name, formula in {
        "ndvi": lambda b: (b[3] - b[2]) / (b[3] + b[2]),
        "evi": lambda b: 2.5 * (b[3] - b[2]) / (b[3] + 6 * b[2] - 7.5 * b[0] + 1),
        "ndwi": lambda b: (b[1] - b[3]) / (b[1] + b[3]),
        "nbr": lambda b: (b[3] - b[5]) / (b[3] + b[5]),
    }.items():
        assert float(cloudy[name]) == pytest.approx(formula(bands).mean(), rel=1e-4)
        # Finite differences, one band at a time.
        steps = 0.01 * np.eye(6)[..., None, None] * band_errors
        changes = [100 * (formula(bands + step) - formula(bands)) for step in steps]
        expected = np.sqrt(np.square(changes).sum(axis=0)).mean()
        assert float(cloudy[f"error_{name}"]) == pytest.approx(expected, rel=0.02)
