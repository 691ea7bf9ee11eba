"""Real files, compared with the properties recorded when they were collected."""

import numpy as np
import pytest
import rasterio
import rioxarray
from rasterio.warp import Resampling, reproject

from landlens import InputError, info, open_source
from landlens.geometry.geodesy import compute_ground_areas
from landlens.io.vector.reader import read_features

# Width, height, band count and valid pixel count.
EXPECTED_PROPERTIES = {
    "aerial_nodata.tif": (383, 232, 3, 86_117),
    "aerial_alpha.tif": (383, 232, 3, 78_812),
    "aerial_internal_mask.tif": (383, 232, 3, 86_117),
    "aerial_jpeg_ycbcr.tif": (383, 232, 3, 88_856),
    "aerial_worldfile.png": (160, 120, 3, 9_185),
    "bgra_uint16.tif": (634, 411, 3, 127_316),
    "float_nan.tif": (3, 2, 1, 5),
    "float_huge_nodata.tif": (13, 12, 1, 98),
    "uint16_scale_offset_4326.nc": (1386, 585, 1, 483_879),
    "landsat_undeclared_fill.tif": (255, 259, 1, 46_100),
    "modis_sinusoidal.nc": (200, 200, 1, 39_988),
    "netcdf_subdatasets.nc": (10, 10, 4, 100),
    "netcdf_subdatasets.nc:green": (10, 10, 2, 100),
    "rotated.tif": (10, 15, 1, 150),
    "south_up.tif": (40, 30, 1, 1_200),
    "aerial_feet.jpg": (3248, 4385, 3, 14_242_480),
    "gcp_only.vrt": (1024, 768, 3, 786_432),
    "rpc_only.tif": (232, 274, 1, 53_052),
    "palette.tif": (7168, 8704, 1, 34_648_688),
    "sentinel2_b10.jp2": (687, 687, 1, 471_969 - 178_839),
    "MOD09GA.A2008296.h14v17.006.2015181011753.hdf": (2400, 2400, 7, 14_643),
    "envi_bsq_425band": (30, 25, 425, 750),
    "envi_bsq_425band.hdr": (30, 25, 425, 750),
    "envi_bil_425band": (10, 10, 425, 100),
    "envi_bip_425band.hdr": (10, 10, 425, 100),
}


@pytest.fixture
def formats(data):
    return data / "formats"


@pytest.mark.parametrize("name", EXPECTED_PROPERTIES)
def test_info_reports_size_bands_and_valid_pixels(formats, name):
    metadata = info(formats / name)
    actual = tuple(metadata[key] for key in ("width", "height", "bands", "valid_pixels"))
    assert actual == EXPECTED_PROPERTIES[name]


def test_info_converts_feet_to_metres(formats):
    source_info = info(formats / "aerial_feet.jpg")
    assert source_info["pixel_size_m"] == pytest.approx([0.3048, 0.3048], rel=1e-3)


@pytest.mark.parametrize(
    "name",
    [
        "aerial_nodata.tif",
        "aerial_alpha.tif",
        "float_huge_nodata.tif",
        "landsat_undeclared_fill.tif",
        "modis_sinusoidal.nc",
        "uint16_scale_offset_4326.nc",
        "gcp_only.vrt",
        "envi_bsq_425band",
    ],
)
def test_open_source_of_data_array_matches_its_file(formats, name):
    expected = open_source(formats / name)
    actual = open_source(rioxarray.open_rasterio(formats / name))
    assert actual.grid == expected.grid
    assert [b.wavelength_nm for b in actual.bands] == [b.wavelength_nm for b in expected.bands]
    np.testing.assert_equal(tuple(actual.read()), tuple(expected.read()))


def test_read_applies_scale_and_offset(formats):
    source = open_source(formats / "uint16_scale_offset_4326.nc")
    values, valid = source.read()
    stored = source.read_stored().values
    np.testing.assert_allclose(values[:, valid], stored[:, valid] * 0.1 + 220, rtol=1e-6)


def test_get_rgb_indices_reorders_bgr_file(formats):
    assert open_source(formats / "bgra_uint16.tif").get_rgb_indices() == [2, 1, 0]


def test_open_source_reads_envi_interleavings_and_wavelengths(formats):
    bil, bip = (open_source(formats / n) for n in ("envi_bil_425band.hdr", "envi_bip_425band.img"))
    np.testing.assert_array_equal(bil.read().values, bip.read().values)
    assert bil.bands[0].wavelength_nm == 376.86
    assert open_source(formats / "envi_bsq_425band").bands[0].wavelength_nm == 376.44


@pytest.mark.parametrize("name", ["gcp_only.vrt", "rpc_only.tif"])
def test_read_rectifies_gcps_and_rpcs_as_gdal_does(formats, name):
    source = open_source(formats / name)
    actual, valid = source.read()
    expected = np.zeros(source.grid.shape, np.float32)
    with rasterio.open(formats / name) as dataset:
        (gcps, crs), rpcs = dataset.gcps, dataset.rpcs
        geolocation = {"gcps": gcps} if gcps else {"rpcs": rpcs, "RPC_HEIGHT": rpcs.height_off}
        reproject(
            dataset.read(1),
            expected,
            src_crs=crs or "EPSG:4326",
            src_nodata=dataset.nodata,
            dst_transform=source.grid.transform,
            dst_crs=source.grid.crs,
            resampling=Resampling.bilinear,
            **geolocation,
        )
    common = valid & (expected != 0)
    assert common.sum() > 0.95 * valid.sum()
    assert np.corrcoef(actual[0][common], expected[common])[0, 1] > 0.99


def test_compute_ground_areas_uses_ellipsoid(formats):
    grid = open_source(formats / "aerial_feet.jpg").grid
    features = read_features(formats / "polygons_4326.shp").align_to_grid(grid)
    assert compute_ground_areas(features.geometries, grid).sum() == pytest.approx(113_689, abs=1)


def test_read_features_requires_encoding_for_undeclared_gbk(formats):
    assert read_features(formats / "gbk_declared.shp").fields["NAME"][0] == "简体"
    with pytest.raises(InputError, match="`encoding`"):
        read_features(formats / "gbk_undeclared.shp")
    undeclared = read_features(formats / "gbk_undeclared.shp", encoding="gbk")
    assert undeclared.fields["NAME"][0] == "简体国语"
