"""Series whose images differ in their units."""

import csv

import numpy as np
import pytest
import shapely

import landlens
from landlens.fusion.inputs.unit_conversion import estimate_unit_conversion
from tests.fusion.samples import (
    BAND_NAMES,
    EARLY,
    FINE_TRANSFORM,
    LATE,
    MIDDLE,
    compute_rmse,
    fuse_date,
    render_fine,
    render_series,
    write_series,
)
from tests.helpers import write_raster, write_vector


def encode_landsat(reflectance):
    return np.rint((reflectance + 0.2) / 2.75e-5).astype("uint16")


@pytest.mark.parametrize(
    ("fine", "coarse", "expected_gain"),
    [
        ([27, 29], [300, 301], 1),
        ([300, 302], [28, 29], 1),
        ([300, 302], [15_050, 15_100], 0.02),
        ([0.028, 0.03], [290, 295], 1e-4),
        ([10_900, 11_000], [1000, 1010], 1 / 0.275),
    ],
)
def test_estimate_unit_conversion_identifies_products_from_two_cells(fine, coarse, expected_gain):
    conversion = estimate_unit_conversion(np.array([fine]), np.array([coarse]))
    assert conversion.gain == pytest.approx(expected_gain)
    np.testing.assert_allclose(conversion.apply(np.array([coarse], float)), [fine], rtol=0.05)


@pytest.mark.parametrize(("gain", "offset"), [(1e-4, 0), (1, 273.15), (50, 13657.5)])
def test_fuse_converts_coarse_units(gain, offset):
    fine, coarse = (
        {day: values * 80 for day, values in series.items()} for series in render_series(bands=[3])
    )
    expected = fuse_date(fine, coarse)
    actual = fuse_date(fine, {day: values * gain + offset for day, values in coarse.items()})
    assert compute_rmse(actual, expected) < 0.1 * compute_rmse(fine[EARLY], expected)


def test_fuse_accepts_fine_images_with_mixed_reflectance_scales():
    fine, coarse = render_series((EARLY, LATE))
    expected = fuse_date(fine, coarse)
    fine[EARLY] = np.rint(fine[EARLY] * 1e4).astype("int16")
    assert compute_rmse(fuse_date(fine, coarse) / 1e4, expected) < 2e-4


def test_fuse_ignores_data_type_of_rejected_image():
    fine, coarse = render_series((EARLY, "2024-06-25", LATE))
    fine[EARLY] = encode_landsat(fine[EARLY])
    assert compute_rmse(fuse_date(fine, coarse), render_fine(MIDDLE)) < 0.01


def test_fuse_subtracts_landsat_offset_for_ndvi(tmp_path):
    fine, coarse = write_series(tmp_path)
    red, nir, _ = values = render_fine(EARLY)
    write_raster(fine / f"{EARLY}.tif", encode_landsat(values), FINE_TRANSFORM, names=BAND_NAMES)
    box = shapely.box(*FINE_TRANSFORM @ (10, 10), *FINE_TRANSFORM @ (40, 30))
    result = landlens.fuse(fine, coarse, date=EARLY, zones=write_vector(tmp_path / "a.gpkg", [box]))
    (row,) = csv.DictReader(result.files["zones.csv"].read_text("utf-8-sig").splitlines())
    expected = ((nir - red) / (nir + red))[10:30, 10:40].mean()
    assert float(row["ndvi"]) == pytest.approx(expected, abs=1e-3)
