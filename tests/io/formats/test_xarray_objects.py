import datetime
import json
import pickle

import numpy as np
import pytest
import rasterio
import rioxarray
import xarray
from affine import Affine
from hypothesis import given
from hypothesis import strategies as st

from landlens import InputError, open_source
from landlens.io.formats.xarray_objects import split_time_dimension
from tests.helpers import build_transform, generate_texture, write_raster

IMAGE = generate_texture((3, 60, 80)).astype(np.uint8)
CORNER = np.add(*np.indices(IMAGE.shape[1:])) < 30
TRANSFORM = build_transform(0.3, 500_000.1, 3_600_000.7)
NAMES = ["nir", "red", "green"]


def assert_same_source(actual, expected):
    assert (actual.grid, actual.bands, actual.dtype) == (
        expected.grid,
        expected.bands,
        expected.dtype,
    )
    np.testing.assert_equal(tuple(actual.read()), tuple(expected.read()))


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    values = np.where(CORNER, 9999, IMAGE.astype(np.uint16))
    path = tmp_path_factory.mktemp("xarray") / "a.tif"
    write_raster(path, values, TRANSFORM, names=NAMES, nodata=9999)
    with rasterio.open(path, "r+") as dataset:
        dataset.scales, dataset.offsets = [0.5] * 3, [-1] * 3
    return path


@pytest.mark.parametrize(
    ("values", "profile"),
    [
        (IMAGE, {}),
        (IMAGE, {"crs": None}),
        (IMAGE, {"transform": TRANSFORM @ Affine.rotation(20)}),
        (IMAGE, {"transform": TRANSFORM @ Affine.scale(1, -1)}),
        (IMAGE[:, :1], {"transform": TRANSFORM}),
        (np.where(CORNER, 0, IMAGE), {}),
        (np.where(CORNER, 255, IMAGE), {"nodata": 255}),
        (np.vstack([IMAGE, np.where(CORNER, 0, np.uint8(255))[None]]), {}),
        (np.where(CORNER, np.nan, IMAGE[0]), {}),
        (IMAGE.astype(np.int16), {"names": ["450 nm", "550 nm", "650 nm"]}),
    ],
)
def test_open_xarray_matches_file(tmp_path, values, profile):
    path = write_raster(tmp_path / "a.tif", values, **profile)
    assert_same_source(open_source(rioxarray.open_rasterio(path)), open_source(path))


@pytest.mark.parametrize("options", [{}, {"chunks": 25}, {"band_as_variable": True}])
def test_open_xarray_reads_metadata_and_is_picklable(path, options):
    source = open_source(rioxarray.open_rasterio(path, **options))
    assert_same_source(pickle.loads(pickle.dumps(source)), open_source(path))


@pytest.mark.parametrize("option", ["masked", "mask_and_scale"])
def test_open_xarray_applies_scale_once(path, option):
    source = open_source(rioxarray.open_rasterio(path, **{option: True}))
    np.testing.assert_equal(tuple(source.read()), tuple(open_source(path).read()))


@given(st.integers(0, 40), st.integers(0, 40), st.sampled_from([1, 2, -1]), st.integers(1, 3))
def test_open_xarray_georeferences_any_slice(path, row, col, row_step, col_step):
    data = rioxarray.open_rasterio(path)[:, row::row_step, col::col_step]
    grid = open_source(data).grid
    xs, ys = grid.to_map(*np.meshgrid(np.arange(grid.width) + 0.5, np.arange(grid.height) + 0.5))
    np.testing.assert_allclose(xs[0], data.x, rtol=0, atol=1e-6)
    np.testing.assert_allclose(ys[:, 0], data.y, rtol=0, atol=1e-6)


def test_open_xarray_tracks_selected_and_transposed_bands(path):
    data = rioxarray.open_rasterio(path)
    reordered = open_source(data.sel(band=[3, 1, 2]).transpose("x", "y", "band"))
    assert [band.name for band in reordered.bands] == ["green", "nir", "red"]
    np.testing.assert_array_equal(reordered.read()[0], open_source(path, bands="3,1,2").read()[0])
    assert open_source(data.sel(band=2)).bands[0].name == "red"


def test_open_xarray_names_bands_by_coordinate_or_variable():
    coords = {"band": NAMES, "lat": np.linspace(31, 30, 60), "lon": np.linspace(120, 121, 80)}
    data = xarray.DataArray(IMAGE, coords)
    for image in (data, data.to_dataset("band")):
        source = open_source(image, bands="red", crs=4326)
        assert source.grid.transform.a == pytest.approx(1 / 79)
        np.testing.assert_array_equal(source.read().values[0], IMAGE[1])


def test_open_xarray_reads_crs_from_grid_mapping_variable(path):
    dataset = rioxarray.open_rasterio(path).to_dataset(name="image").reset_coords("spatial_ref")
    dataset.image.attrs["grid_mapping"] = "spatial_ref"
    assert open_source(dataset).grid == open_source(path).grid


def test_open_xarray_reads_class_names(tmp_path):
    path = write_raster(tmp_path / "a.tif", IMAGE[0] % 2 + 1)
    with rasterio.open(path, "r+") as dataset:
        dataset.update_tags(CLASS_NAMES=json.dumps({1: "Oak", 2: "Pine"}))
    assert open_source(rioxarray.open_rasterio(path)).class_names == {1: "Oak", 2: "Pine"}


def test_read_does_not_modify_data_array():
    values = np.where(CORNER, np.nan, IMAGE.astype(np.float32))
    data = xarray.DataArray(values.copy(), dims=("band", "y", "x"), attrs={"scale_factor": 2})
    np.testing.assert_array_equal(open_source(data).read().values, np.nan_to_num(values) * 2)
    np.testing.assert_array_equal(data, values)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (xarray.DataArray(IMAGE), "Rename them to y and x"),
        (xarray.DataArray([IMAGE] * 2, dims=("time", "band", "y", "x")), r"isel\(time=0\)"),
        (xarray.DataArray(np.eye(3), {"y": [2, 1, 0], "x": [0, 1, 5]}), "not evenly spaced"),
        (xarray.DataArray(np.eye(3, dtype=complex), dims=("y", "x")), "real numbers"),
    ],
)
def test_open_xarray_rejects_non_image(data, message):
    with pytest.raises(InputError, match=message):
        open_source(data)


def test_split_time_dimension_returns_one_image_per_date(path):
    data, dates = rioxarray.open_rasterio(path), ["2020-06-01", "2020-05-02"]
    series = data.expand_dims(time=np.array(dates, "datetime64[ns]"))
    steps = split_time_dimension(series)
    assert [date for date, _ in steps] == list(map(datetime.date.fromisoformat, dates))
    assert_same_source(open_source(steps[1][1]), open_source(path))
    assert_same_source(open_source(series[:1]), open_source(path))
    assert (len(split_time_dimension(steps[0][1])), split_time_dimension(data)) == (1, [])


def test_open_xarray_does_not_apply_first_name_to_concatenated_bands():
    band = xarray.DataArray(IMAGE[0].astype(float), dims=("y", "x"), attrs={"long_name": "red"})
    assert open_source(band).bands[0].name == "red"
    stack = open_source(xarray.concat([band, band], "band"))
    assert [band.name for band in stack.bands] == [None, None]
