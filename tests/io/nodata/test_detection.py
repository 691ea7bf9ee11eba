"""Alpha bands, collars and saturation, which `open_source` applies together."""

import numpy as np
import pytest
from scipy import ndimage

from landlens import InputError, info, open_source
from landlens.io.labels.binary_encoding import validate_empty_mask_nodata
from landlens.io.labels.reader import open_labels
from tests.helpers import generate_texture, write_raster

IMAGE = generate_texture((3, 160, 200)).astype(np.uint8)
ROWS, COLS = np.indices(IMAGE.shape[1:])
CORNERS = (ROWS + COLS < 70) | (ROWS + COLS > 300)
JPEG_PROFILE = {"compress": "jpeg", "photometric": "ycbcr"}


def read_valid_mask(tmp_path, values, **profile):
    """Write `values` and return the validity mask, asserting that windowed reads match it."""
    source = open_source(write_raster(tmp_path / "a.tif", values, **profile))
    valid = source.read_stored().valid
    for window in source.grid.window.split(53, 47):
        expected = valid[window.to_slices(source.grid.window)]
        np.testing.assert_array_equal(source.read_stored(window=window).valid, expected)
    return valid


def blend_region(region, level, sigma=1.0):
    """Set `region` of the image to `level` with an optically blurred edge, and clip to 8 bits."""
    weight = ndimage.gaussian_filter(region.astype(float), sigma)
    return (IMAGE * (1 - weight) + level * weight).round().clip(0, 255).astype(np.uint8)


def test_detect_collar_masks_black_border_but_not_black_roof(tmp_path):
    values = IMAGE.copy()
    values[:, :, :10] = values[:, 40:50, 40:50] = 0
    np.testing.assert_array_equal(read_valid_mask(tmp_path, values), COLS >= 10)


@pytest.mark.parametrize("white", [np.uint8(255), np.uint16(65535)])
def test_detect_collar_masks_white_corners_but_not_white_roof(tmp_path, white):
    values = np.where(CORNERS, white, IMAGE)
    values[:, 70:90, 90:110] = values[:, :8, 120:135] = white
    np.testing.assert_array_equal(read_valid_mask(tmp_path, values), ~CORNERS)


@pytest.mark.parametrize(("fill_value", "nodata"), [(0, None), (0, 0), (255, None), (255, 255)])
def test_detect_collar_masks_lossy_fill_and_ringing(tmp_path, fill_value, nodata):
    values = np.where(CORNERS, np.uint8(fill_value), IMAGE)
    valid = read_valid_mask(tmp_path, values, nodata=nodata, **JPEG_PROFILE)
    assert not valid[CORNERS].any()
    assert valid[ndimage.distance_transform_edt(~CORNERS) > 6].all()


@pytest.mark.parametrize("profile", [{}, JPEG_PROFILE])
def test_detect_collar_ignores_roofs_cloud_snow_and_shadow_at_corners(tmp_path, profile):
    scenes = [
        np.where((ROWS < 50) & (COLS < 60), np.uint8(255), IMAGE),
        blend_region((ROWS < 40) & (abs(COLS - 100) > 60), 270),
        blend_region(CORNERS, 400, sigma=8),
        (IMAGE * 0.2 + 240).clip(0, 255).astype(np.uint8),
        blend_region(CORNERS, -30, sigma=6),
    ]
    for scene in scenes:
        assert read_valid_mask(tmp_path, scene, **profile).all()


def test_detect_collar_ignores_zeros_of_heights_and_masks(tmp_path):
    heights = np.maximum(generate_texture((1, 80, 100)) - 120, 0).astype(np.float32)
    for name, values in {"heights": heights, "mask": (heights > 0).astype(np.uint8)}.items():
        assert info(write_raster(tmp_path / f"{name}.tif", values))["valid_pixels"] == 8000


@pytest.mark.parametrize(("nodata", "level"), [(255, 270), (0, -10)])
def test_saturation_filter_retains_saturated_pixels_and_masks_holes(tmp_path, nodata, level):
    values = blend_region((abs(ROWS - 60) < 20) & (abs(COLS - 100) < 25), level, sigma=2)
    values[0, 100:120, 40:60] = nodata
    is_nodata = CORNERS | ((abs(ROWS - 110) < 6) & (abs(COLS - 140) < 6))
    values[:, is_nodata] = nodata
    assert (values[:, 60, 100] == nodata).all()
    np.testing.assert_array_equal(read_valid_mask(tmp_path, values, nodata=nodata), ~is_nodata)
    single_band = open_source(tmp_path / "a.tif", bands="1")
    np.testing.assert_array_equal(single_band.read().valid, ~is_nodata)


def test_find_alpha_index_ignores_near_infrared_tagged_as_alpha(tmp_path):
    values = generate_texture((4, 80, 100)).astype(np.uint8)
    values[3, :10] = 0  # water
    metadata = info(write_raster(tmp_path / "rgbn.tif", values, photometric="RGB", alpha="YES"))
    assert (metadata["bands"], metadata["valid_pixels"]) == (4, 8000)


@pytest.mark.parametrize(("dtype", "opaque"), [("uint16", 65535), ("float32", 255), ("float32", 1)])
def test_has_untagged_alpha_requires_no_imagery_under_zeros(tmp_path, dtype, opaque):
    values = np.vstack([IMAGE, np.where(CORNERS, 0, opaque)[None]]).astype(dtype)
    assert open_source(write_raster(tmp_path / "labelled.tif", values)).band_count == 4
    np.testing.assert_array_equal(read_valid_mask(tmp_path, np.where(CORNERS, 0, values)), ~CORNERS)
    assert open_source(tmp_path / "a.tif").get_rgb_indices() == [0, 1, 2]


def test_validate_empty_mask_nodata_rejects_foreground_declared_as_nodata(tmp_path):
    mask = np.where(CORNERS, np.uint8(255), 0)
    empty_path = write_raster(tmp_path / "empty.tif", np.zeros_like(mask), nodata=255)
    validate_empty_mask_nodata(open_labels(empty_path))
    with pytest.raises(InputError, match=r"255.*nodata"):
        validate_empty_mask_nodata(open_labels(write_raster(tmp_path / "a.tif", mask, nodata=255)))
