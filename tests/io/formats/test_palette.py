import numpy as np
import pytest
import rasterio
from rasterio.enums import ColorInterp

import landlens
from landlens import InputError, open_source
from landlens.io.formats.palette import select_rgb_bands
from tests.helpers import generate_texture, write_raster

RGB = generate_texture((3, 48, 48)).astype(np.uint8)


def read_rgb(path, bands=None):
    return select_rgb_bands(open_source(path, bands=bands)).read().values


def test_select_rgb_bands_lets_numbers_override_only_default_colour_tags(tmp_path):
    path = write_raster(tmp_path / "bgr.tif", RGB[::-1])
    np.testing.assert_array_equal(read_rgb(path, "3,2,1"), RGB)
    np.testing.assert_array_equal(read_rgb(path, "blue,green,red"), RGB[::-1])
    with rasterio.open(path, "r+") as dataset:
        dataset.colorinterp = [ColorInterp.blue, ColorInterp.green, ColorInterp.red]
    for bands in (None, "1-3", "3,2,1"):
        np.testing.assert_array_equal(read_rgb(path, bands), RGB)


def test_select_rgb_bands_rejects_unknown_colour_order(tmp_path):
    path = write_raster(tmp_path / "a.tif", np.vstack([RGB, RGB[:1]]).astype(np.uint16))
    with pytest.raises(InputError, match='`bands="1,2,3"`'):
        read_rgb(path)
    np.testing.assert_array_equal(read_rgb(path, "1-3"), RGB)


def test_restore_expands_geotiff_palette(tmp_path):
    path = write_raster(tmp_path / "a.tif", RGB[0])
    with rasterio.open(path, "r+") as dataset:
        dataset.write_colormap(1, {code: (code, 255 - code, 0) for code in range(256)})
    restored = landlens.restore(path).read("restored.tif")
    np.testing.assert_array_equal(restored, [RGB[0], 255 - RGB[0], np.zeros_like(RGB[0])])


def test_post_classification_selects_rgb_bands_and_validates_threshold():
    options = {"method": "post-classification", "pixel_size": 0.3, "align": False}
    assert landlens.detect_change(RGB, np.vstack([RGB, RGB[:1]]), **options).patch_count == 0
    with pytest.raises(InputError, match="threshold"):
        landlens.detect_change(RGB, RGB, threshold=60, **options)
