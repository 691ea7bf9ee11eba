"""Pixels that lack some bands, and stacks of dated images."""

import numpy as np
import pytest
import xarray
from scipy.io import savemat

from landlens import InputError, classify, open_source
from landlens.landcover.gap_filling import GapFiller, read_with_gaps
from landlens.landcover.inputs import open_scene
from landlens.landcover.parameters import LandCoverParameters
from tests.helpers import build_transform, write_raster
from tests.landcover.scenes import CODES, CUBE, HEIGHT, LABELS, WEST, assert_equal_rasters

pytestmark = pytest.mark.usefixtures("single_setting")

DATES = ["2020-05-01", "2020-06-01", "2020-07-01"]
# The last two overlap, and none of them covers a corner.
CLOUDS = [np.s_[4:30, 3:40], np.s_[34:60, 20:70], np.s_[20:50, 50:90]]


def write_cloudy_dates(directory):
    paths = []
    for index, (date, cloud) in enumerate(zip(DATES, CLOUDS, strict=True)):
        bands = CUBE[index::3].copy()
        bands[:, *cloud] = -1
        paths.append(write_raster(directory / f"scene_{date}.tif", bands, nodata=-1))
    return paths


def open_spectra(spectral):
    return open_scene(LandCoverParameters(spectral=spectral, labels=LABELS)).spectra


@pytest.mark.parametrize("seed", range(3))
def test_fill_gaps_matches_gaussian_conditional_mean(seed):
    rng = np.random.default_rng(seed)
    mixing = rng.normal(size=(6, 6)) + 3 * np.eye(6)
    spectra = (rng.normal(size=(4000, 6)) @ mixing + 50).astype("f4")
    table = np.where(rng.random((6, 40)) < 0.3, np.nan, spectra[:40].T).astype("f4", order="C")
    filled = table.copy()
    counts = GapFiller.fit(spectra).fill_gaps(filled)
    assert np.array_equal(counts, np.isnan(table).sum(axis=0))
    mean, covariance = spectra.mean(axis=0), np.cov(spectra.T)
    for pixel, actual in zip(table.T, filled.T, strict=True):
        observed = ~np.isnan(pixel)
        weights = np.linalg.solve(covariance[np.ix_(observed, observed)], (pixel - mean)[observed])
        assert actual == pytest.approx(mean + covariance[:, observed] @ weights, abs=0.5)


@pytest.mark.parametrize("layout", ["array", "int16", "matlab", "band_files", "tiles"])
def test_read_with_gaps_returns_observed_bands(layout, tmp_path):
    expected = np.arange(1, 145, dtype="f4").reshape(4, 6, 6)
    expected[1, 2, 3] = expected[:3, 4, 1] = expected[:, 0, 0] = np.nan
    image = expected
    if layout == "int16":
        stored = np.nan_to_num(expected, nan=-7).astype("i2")
        image = write_raster(tmp_path / "cube.tif", stored, nodata=-7)
    elif layout == "matlab":
        savemat(image := tmp_path / "cube.mat", {"cube": np.moveaxis(expected, 0, -1)})
    elif layout == "band_files":
        image = [write_raster(tmp_path / f"{i}.tif", band) for i, band in enumerate(expected)]
    elif layout == "tiles":
        for left in (0, 3):
            transform = build_transform(1, WEST + left)
            write_raster(tmp_path / f"{left}.tif", expected[..., left : left + 3], transform)
        image = tmp_path
    source = open_source(image)
    values, valid = read_with_gaps(source, source.grid, source.grid.window)
    assert np.argwhere(~valid).tolist() == [[0, 0]]
    np.testing.assert_array_equal(values[:, valid], expected[:, valid])


def test_classify_maps_and_validates_cloudy_stack(tmp_path):
    (tmp_path / "dates").mkdir()
    paths = write_cloudy_dates(tmp_path / "dates")
    result = classify(tmp_path / "dates", height=HEIGHT, labels=LABELS, quiet=True)
    is_cloudy = np.zeros(CODES.shape, bool)
    for cloud in CLOUDS:
        is_cloudy[cloud] = True
    assert (result.read("classes.tif") == CODES)[is_cloudy].mean() > 0.97
    assert result.gap_pixels == is_cloudy.sum() and "lacked some bands" in result.notes[0]
    assert result.validation["gap_pixels"] == (is_cloudy & (LABELS > 0)).sum()
    assert [item["name"] for item in result.importance if item["kind"] == "bands"] == DATES

    options = {"height": HEIGHT, "model": result.files["model.onnx"], "quiet": True}
    assert_equal_rasters(classify(paths[::-1], block_size=37, **options), result)
    with pytest.raises(InputError, match="requires 3 dates"):
        classify(paths[:2], **options)


def test_open_scene_stacks_time_dimension_in_date_order():
    times = np.array(DATES[::-1], "datetime64[ns]")
    series = xarray.DataArray(
        CUBE.reshape(3, 4, 64, 96), {"time": times}, ("time", "band", "y", "x")
    )
    expected = np.concatenate([CUBE[8:], CUBE[4:8], CUBE[:4]])
    np.testing.assert_array_equal(open_spectra(series).read().values, expected)


@pytest.mark.parametrize(("offset", "band_count"), [(96, 4), (3, 8)])
def test_open_scene_stacks_dates_only_if_they_cover_one_area(offset, band_count, tmp_path):
    for date, west in zip(DATES, (WEST, WEST + offset), strict=False):
        write_raster(tmp_path / f"line_{date}.tif", CUBE[:4], build_transform(1, west))
    spectra = open_spectra(tmp_path)
    assert (spectra.band_count, spectra.grid.shape) == (band_count, (64, 96 + offset))


def test_classify_excludes_band_that_is_missing_at_labels():
    cube, labels = CUBE[:, :16, :32].copy(), LABELS[:16, :32]
    cube[5, labels > 0] = np.nan
    result = classify(cube, labels=labels, validate=False, quiet=True)
    assert "Excluded 1 band" in result.notes[0]
    assert_equal_rasters(classify(cube, model=result.files["model.onnx"], quiet=True), result)
