import json

import numpy as np
import pytest
import rasterio
from affine import Affine
from hypothesis import given
from hypothesis import strategies as st

from landlens import InputError, open_source
from landlens.geometry.grid import Window
from tests.helpers import build_transform, write_raster


def build_tile_transform(row, col):
    return build_transform() @ Affine.translation(col, row)


@pytest.fixture(scope="module")
def tiled_scene(tmp_path_factory):
    directory, mosaic = tmp_path_factory.mktemp("tiles"), np.zeros((2, 50, 70), np.int16)
    values = np.random.default_rng(0).integers(1, 999, mosaic.shape, np.int16)
    for name, (row, col) in {"a": (30, 50), "b": (0, 0), "c": (10, 15)}.items():
        slices = np.s_[:, row : row + 20, col : col + 20]
        mosaic[slices] = values[slices]
        write_raster(directory / f"{name}.tif", values[slices], build_tile_transform(row, col))
    return open_source(directory), mosaic


@given(st.integers(-5, 49), st.integers(-5, 69), st.integers(1, 40), st.integers(1, 40))
def test_open_tiles_reads_any_window_of_mosaic(tiled_scene, row, col, height, width):
    source, mosaic = tiled_scene
    assert (source.grid.shape, source.grid.transform) == ((50, 70), build_transform())
    values, valid = source.read(window=Window(row, col, height, width))
    expected = np.pad(mosaic, ((0, 0), (5, 45), (5, 45)))[:, row + 5 :, col + 5 :]
    np.testing.assert_array_equal(values, expected[:, :height, :width])
    np.testing.assert_array_equal(valid, values[0] > 0)


@pytest.mark.parametrize(
    ("band_count", "profile", "message"),
    [
        (3, {"transform": build_tile_transform(0, 9)}, "differ in their bands"),
        (2, {}, "all have the same extent"),
        (2, {"crs": None}, "no georeferencing"),
    ],
)
def test_open_tiles_rejects_incompatible_rasters(tmp_path, band_count, profile, message):
    write_raster(tmp_path / "one.tif", np.ones((2, 8, 8), np.uint8))
    write_raster(tmp_path / "two.tif", np.ones((band_count, 8, 8), np.uint8), **profile)
    with pytest.raises(InputError, match=message):
        open_source(tmp_path)


def test_open_tiles_rejects_conflicting_class_names(tmp_path):
    for index, name in enumerate(("Oak", "Pine")):
        path = tmp_path / f"{index}.tif"
        write_raster(path, np.ones((8, 8), np.uint8), build_tile_transform(0, 8 * index))
        with rasterio.open(path, "r+") as dataset:
            dataset.update_tags(CLASS_NAMES=json.dumps({1: name}))
    with pytest.raises(InputError, match=r"Class 1 is 'Pine' in .*1\.tif but 'Oak'"):
        open_source(tmp_path, collar=False)
