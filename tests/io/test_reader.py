import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from landlens import InputError, open_source
from tests.helpers import UTM, build_transform, generate_texture, write_raster

IMAGE = generate_texture((4, 80, 100)).astype(np.uint8)


@given(
    st.lists(st.integers(1, 4), min_size=1, max_size=5),
    st.sampled_from([",", ", ", " ", ";", "\uff0c"]),
)
def test_open_source_accepts_any_band_separator(numbers, separator):
    source = open_source(IMAGE, bands=separator.join(map(str, numbers)))
    assert [band.index + 1 for band in source.bands] == numbers


@pytest.mark.parametrize("bands", ["0", "5", "2-9", "swir", "", "1.5"])
def test_open_source_rejects_nonexistent_bands(bands):
    with pytest.raises(InputError, match=r"by number \(1 to 4\)"):
        open_source(IMAGE, bands=bands)


def test_open_source_accepts_array_with_trailing_band_axis():
    np.testing.assert_array_equal(open_source(np.moveaxis(IMAGE, 0, -1)).read().values, IMAGE)


@pytest.mark.parametrize("transform", [build_transform(2), build_transform(2)[:6]])
def test_open_source_georeferences_array_like_file(tmp_path, transform):
    expected = open_source(write_raster(tmp_path / "a.tif", IMAGE, build_transform(2)))
    actual = open_source(IMAGE, crs=UTM, transform=transform)
    assert actual.grid == expected.grid
    target_grid = expected.grid.translate(3.5, -2)
    np.testing.assert_array_equal(actual.read(target_grid)[0], expected.read(target_grid)[0])


def test_open_source_retains_declared_transform(tmp_path):
    source = open_source(write_raster(tmp_path / "a.tif", IMAGE), transform=build_transform(9))
    assert source.grid.transform == build_transform()


@pytest.mark.parametrize(
    "transform", [(1, 2, 3), "north", 5, (0,) * 6, (np.nan,) * 6, build_transform().to_gdal()]
)
def test_open_source_rejects_invalid_transform(transform):
    with pytest.raises(InputError, match="`transform` must be"):
        open_source(IMAGE, transform=transform)


def test_open_source_requires_transform_for_array_with_crs():
    with pytest.raises(InputError, match="Set `transform`"):
        open_source(IMAGE, crs=UTM)


@pytest.mark.parametrize(
    ("transform", "mismatched_crs", "actual_crs"),
    [(build_transform(), "EPSG:4326", UTM), (build_transform(1e-5, 120, 30), UTM, "EPSG:4326")],
)
def test_open_source_rejects_crs_with_mismatched_unit(
    tmp_path, transform, mismatched_crs, actual_crs
):
    path = write_raster(tmp_path / "a.tif", IMAGE, transform, crs=None)
    assert open_source(path, crs=actual_crs).grid.has_scale
    with pytest.raises(InputError, match=f"not valid in {mismatched_crs}"):
        open_source(path, crs=mismatched_crs)


def test_open_source_rejects_pixel_size_that_contradicts_crs(tmp_path):
    with pytest.raises(InputError, match="Omit `pixel_size`"):
        open_source(write_raster(tmp_path / "a.tif", IMAGE), pixel_size=3)


def test_open_source_returns_picklable_source(tmp_path):
    source = open_source(write_raster(tmp_path / "a.tif", IMAGE), mask=IMAGE[0] > 120)
    values, valid = pickle.loads(pickle.dumps(source)).read()
    np.testing.assert_array_equal(valid, IMAGE[0] <= 120)
    np.testing.assert_array_equal(values, np.where(valid, IMAGE, 0))


@pytest.mark.parametrize("dtype", ["int16", "float32"])
def test_open_source_masks_undeclared_fill_values(tmp_path, dtype):
    values = np.full((2, 4, 5), -9998, dtype)
    values[0, 0, :3] = -9999, -28672, -32768
    for image in (values, write_raster(tmp_path / "a.tif", values)):
        assert open_source(image).read().valid.sum() == 17


def test_open_source_requires_all_hyperspectral_bands_to_equal_nodata_zero(tmp_path):
    cube = np.ones((30, 4, 5), np.uint16)
    cube[3], cube[:, 0] = 0, 0
    assert open_source(write_raster(tmp_path / "a.tif", cube, nodata=0)).read().valid.sum() == 15


@pytest.mark.parametrize(
    ("image", "message"),
    [
        ("survey.LAZ", "LiDAR points"),
        (np.ones((2049, 1, 2)), "2,048"),
        ({"red": IMAGE[0]}, "type dict is not a raster"),
        (None, "type NoneType is not a raster"),
        ([], "is empty"),
    ],
)
def test_open_source_rejects_unsupported_input(image, message):
    with pytest.raises(InputError, match=message):
        open_source(image)
