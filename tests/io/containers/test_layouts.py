import pickle
import shutil

import h5py
import numpy as np
import pytest
import rasterio
from affine import Affine

from landlens import InputError, open_source
from landlens.geometry.grid import Window
from tests.helpers import write_raster
from tests.io.samples import serve_directory

# Reflectance x 10000, as (rows, columns, bands).
CUBE = np.random.default_rng(0).integers(500, 5000, (40, 30, 24))
WAVELENGTHS = np.arange(24) * 80.0 + 400


def write_neon(path, west=400_000):
    with h5py.File(path, "w") as file:
        group = file.create_group("OSBS/Reflectance")
        group.attrs["Band_Window_1_Nanometers"] = [1340, 1445]
        group["Reflectance_Data"] = CUBE.astype("int16")
        group["Reflectance_Data"][0, 0] = -9999
        group["Reflectance_Data"].attrs.update(
            {"Scale_Factor": [1e4], "Data_Ignore_Value": -9999.0}
        )
        group["Metadata/Spectral_Data/Wavelength"] = WAVELENGTHS
        group["Metadata/Coordinate_System/EPSG Code"] = b"32617"
        group["Metadata/Coordinate_System/Map_Info"] = (
            f"UTM, 1.000, 1.000, {west}.00, 3286000.0, 1.0, 1.0, 17, North, WGS-84, units=Meters, 0"
        )
        group["Metadata/Ancillary_Imagery/Slope"] = np.ones((40, 30))
    return path


def write_emit(path, name, swath):
    """Write a swath that is transposed relative to its map grid, which has a border of 2."""
    rows, cols = (np.pad(axis.T + 1, 2) for axis in np.mgrid[:40, :30])
    with h5py.File(path, "w") as file:
        file[name], file["location/glt_y"], file["location/glt_x"] = swath.astype("f4"), rows, cols
        file["location/lat"] = np.ones((40, 30))
        if name == "reflectance":
            file["sensor_band_parameters/wavelengths"] = WAVELENGTHS
            file["sensor_band_parameters/good_wavelengths"] = (np.arange(24) < 23).astype("u1")
        file.attrs["geotransform"] = [15, 5e-4, 0, 45, 0, -5e-4]
        file.attrs["spatial_ref"] = np.bytes_(rasterio.CRS.from_epsg(4326).to_wkt())
    return path


def test_open_source_reads_neon_cube(tmp_path):
    source = pickle.loads(pickle.dumps(open_source(write_neon(tmp_path / "renamed.h5"))))
    is_retained = (WAVELENGTHS < 1340) | (WAVELENGTHS > 1445)
    assert [band.wavelength_nm for band in source.bands] == WAVELENGTHS[is_retained].tolist()
    assert source.grid.crs.to_epsg() == 32617
    assert source.grid.transform == Affine(1, 0, 400_000, 0, -1, 3_286_000)
    values, valid = source.read()
    assert valid.sum() == 1199
    np.testing.assert_allclose(values[:, valid].T, CUBE[valid][:, is_retained] / 1e4, rtol=1e-6)


def test_open_source_reads_neon_tiles_and_urls(tmp_path):
    for west in (400_000, 400_030):
        path = write_neon(tmp_path / f"NEON_D03_OSBS_DP3_{west}_3285000_reflectance.h5", west)
    mosaic = open_source(tmp_path).read(window=Window(0, 30, 40, 30))
    with serve_directory(tmp_path) as server:
        np.testing.assert_equal(
            tuple(open_source(f"{server.url}/{path.name}").read()), tuple(mosaic)
        )


def test_open_source_orthorectifies_emit_and_applies_its_mask(tmp_path):
    name = "EMIT_L2A_{}_001_20230601T100000_2315200_001.nc"
    flags = np.zeros((40, 30, 8))
    flags[5, 7, 0], flags[..., 5] = 1, 0.1
    write_emit(tmp_path / name.format("MASK"), "mask", flags)
    write_emit(tmp_path / name.format("RFLUNCERT"), "reflectance_uncertainty", CUBE)
    source = open_source(write_emit(tmp_path / name.format("RFL"), "reflectance", CUBE / 1e4))
    assert (source.grid.shape, source.grid.transform.c) == ((34, 44), 15)
    assert source.bands[-1].wavelength_nm == WAVELENGTHS[22]
    values, valid = source.read()
    expected = np.pad(CUBE.T[:23] / 1e4, ((0, 0), (2, 2), (2, 2)))
    expected[:, 9, 7] = 0
    np.testing.assert_allclose(values, expected, rtol=1e-6)
    assert valid.sum() == 1199
    assert open_source(tmp_path).bands == source.bands


def test_open_source_reads_prisma_in_order_of_wavelength(tmp_path):
    with h5py.File(tmp_path / "PRS_L2D_STD_20230601.he5", "w") as file:
        for name, bands, high in (("Vnir", slice(0, 8), 0.6), ("Swir", slice(8, 24), 0.9)):
            stored = np.rint((CUBE[..., bands] / 1e4 - 0.01) / (high - 0.01) * 65535)[..., ::-1]
            stored = np.pad(stored, ((0, 0), (0, 0), (1, 0))).swapaxes(1, 2).astype("uint16")
            stored[0, :, 0] = 0
            file[f"HDFEOS/SWATHS/PRS_L2D_HCO/Data Fields/{name.upper()}_Cube"] = stored
            file.attrs[f"List_Cw_{name}"] = [0, *WAVELENGTHS[bands][::-1]]
            file.attrs.update({f"L2Scale{name}Min": 0.01, f"L2Scale{name}Max": high})
        file.attrs.update(
            Epsg_Code=32632,
            Product_ULcorner_easting=500_015.0,
            Product_ULcorner_northing=4_999_985.0,
        )
    source = open_source(tmp_path / "PRS_L2D_STD_20230601.he5")
    assert [band.wavelength_nm for band in source.bands] == WAVELENGTHS.tolist()
    assert source.grid.transform == Affine(30, 0, 500_000, 0, -30, 5_000_000)
    values, valid = source.read()
    assert valid.sum() == 1199
    np.testing.assert_allclose(values[:, valid].T, CUBE[valid] / 1e4, atol=1e-5)


@pytest.mark.parametrize("suffix", ["", ".zip", "/{}SPECTRAL_IMAGE.TIF", "/{}METADATA.XML"])
def test_open_source_reads_enmap_with_metadata_and_cloud_mask(tmp_path, suffix):
    prefix, directory = "ENMAP01-____L2A-DT0000001867_20230601T104526Z_008-", tmp_path / "scene"
    directory.mkdir()
    cube, is_cloud = np.moveaxis(CUBE, 2, 0).astype("int16"), np.eye(40, 30, dtype="uint8")
    cube[12] = -32768
    write_raster(directory / f"{prefix}SPECTRAL_IMAGE.TIF", cube)
    write_raster(directory / f"{prefix}QL_QUALITY_CLOUD.TIF", is_cloud)
    write_raster(directory / f"{prefix}QL_QUALITY_SNOW.TIF", 1 - is_cloud)
    bands = "".join(
        f"<bandID><wavelengthCenterOfBand>{nm}</wavelengthCenterOfBand>"
        "<GainOfBand>0.0001</GainOfBand></bandID>"
        for nm in WAVELENGTHS
    )
    (directory / f"{prefix}METADATA.XML").write_text(
        f"<level_X><specific><bandCharacterisation>{bands}</bandCharacterisation></specific></level_X>"
    )
    shutil.make_archive(str(directory), "zip", directory)
    source = open_source(f"{directory}{suffix.format(prefix)}")
    assert [band.wavelength_nm for band in source.bands] == np.delete(WAVELENGTHS, 12).tolist()
    values, valid = source.read()
    np.testing.assert_allclose(values, np.delete(cube, 12, 0) / 1e4 * (1 - is_cloud), rtol=1e-6)
    assert valid.sum() == 1170


@pytest.mark.parametrize("name", ["unknown.h5", "unknown.nc"])
def test_open_source_names_the_candidates_of_unknown_container(tmp_path, name):
    with h5py.File(tmp_path / name, "w") as file:
        file["cube"], file["slope"], file["latitude"] = CUBE, CUBE[..., 0], CUBE[..., 1]
    with pytest.raises(InputError, match=rf"several images.*{name}:cube.*slope"):
        open_source(tmp_path / name)


def test_open_source_selects_hdf5_variable(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["data/cube"], file["slope"], file["wavelength"] = (
            CUBE,
            CUBE[..., 0],
            WAVELENGTHS / 1000,
        )
    source = open_source(f"{tmp_path}/a.h5:cube")
    assert source.bands[1].wavelength_nm == 480
    np.testing.assert_array_equal(source.read().values, np.moveaxis(CUBE, 2, 0))
