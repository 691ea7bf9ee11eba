from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import rasterio
from rasterio.crs import CRS

from landlens import open_source
from landlens.geometry.grid import Grid
from landlens.io.cog import tiff_header
from landlens.io.cog_writer import LegendClass, RasterStyle, write_cog
from tests.helpers import UTM, build_transform


def test_write_cog_stores_class_names_colours_and_overviews(tmp_path):
    path, grid = tmp_path / "a.tif", Grid.from_shape(600, 700)
    codes = np.random.default_rng(0).integers(1, 3, grid.shape, np.uint8)
    classes = {1: LegendClass("水田", (0, 0, 200)), 2: LegendClass('a "b"', (9, 9, 9))}
    style = RasterStyle(nodata=0, classes=classes)
    write_cog(path, grid, lambda window: codes[window.to_slices(grid.window)], style)
    assert open_source(path).class_names == {1: "水田", 2: 'a "b"'}
    with rasterio.open(path) as dataset:
        np.testing.assert_array_equal(dataset.read(1), codes)
        assert (dataset.colormap(1)[1], dataset.overviews(1)) == ((0, 0, 200, 255), [2])


@pytest.mark.parametrize("max_classic_size", [2**32 - 1, 0])
@pytest.mark.parametrize("shape", [(1, 1), (512, 513), (37, 4101), (9001, 5)])
def test_write_cog_round_trips_through_gdal(tmp_path, monkeypatch, shape, max_classic_size):
    monkeypatch.setattr(tiff_header, "_MAX_CLASSIC_FILE_SIZE", max_classic_size)
    path, grid = tmp_path / "a.tif", Grid(CRS.from_user_input(UTM), build_transform(2), *shape)
    values = np.random.default_rng(0).integers(-99, 99, (2, *shape), np.int16)
    style = RasterStyle(-9999, ["red", "nir"], scales=[0.5, 2], offsets=[1, 0], tags={"A": "b"})
    with ThreadPoolExecutor(2) as pool:
        write_cog(
            path, grid, lambda window: values[:, *window.to_slices(grid.window)], style, pool.map
        )
    assert list(tmp_path.iterdir()) == [path]
    with rasterio.open(path) as dataset:
        np.testing.assert_array_equal(dataset.read(), values)
        assert dataset.tags(ns="IMAGE_STRUCTURE")["LAYOUT"] == "COG"
        assert (dataset.crs, dataset.transform, dataset.nodata) == (grid.crs, grid.transform, -9999)
        assert (dataset.descriptions, dataset.scales) == (("red", "nir"), (0.5, 2))
        assert dataset.tags()["A"] == "b"
        overview_count = len(dataset.overviews(1))
    assert max(shape) / 2**overview_count <= 512


def test_write_cog_overviews_average_valid_pixels(tmp_path):
    path, grid = tmp_path / "a.tif", Grid.from_shape(32, 4160)
    values = np.random.default_rng(0).random(grid.shape, np.float32)
    values[:, :16] = values[::2, 32:48] = np.nan
    style = RasterStyle(np.nan, is_high_entropy=True)
    write_cog(path, grid, lambda window: values[window.to_slices(grid.window)], style)
    for level in range(4):
        size = 2 << level
        cells = np.ma.masked_invalid(values).reshape(32 // size, size, -1, size)
        with rasterio.open(path, overview_level=level) as overview:
            np.testing.assert_allclose(
                overview.read(1), cells.mean(axis=(1, 3)).filled(np.nan), rtol=1e-5
            )


def test_write_cog_overviews_exclude_transparent_pixels(tmp_path):
    path, grid = tmp_path / "a.tif", Grid.from_shape(4, 600)
    values = np.zeros((4, *grid.shape), np.uint8)
    values[:, ::2] = 200
    write_cog(
        path,
        grid,
        lambda window: values[:, *window.to_slices(grid.window)],
        RasterStyle(is_rgb=True),
    )
    with rasterio.open(path, overview_level=0) as overview:
        assert overview.read()[:, 0, 0].tolist() == [200, 200, 200, 100]
        assert overview.colorinterp[3].name == "alpha"
