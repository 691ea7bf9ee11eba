"""Series in the layouts in which products are delivered."""

from datetime import date

import numpy as np
import pytest
import rasterio

import landlens
from landlens import InputError
from landlens.io.gdal.file_backend import FileBackend
from tests.fusion.samples import (
    BAND_NAMES,
    COARSE_TRANSFORM,
    EARLY,
    FINE_TRANSFORM,
    LATE,
    MIDDLE,
    compute_rmse,
    fuse_date,
    render_coarse,
    render_fine,
    render_series,
    write_series,
)
from tests.helpers import build_transform, write_raster


def write_landsat_product(directory, day, cloud_mask):
    scene_id = f"LC08_L2SP_044034_{day.replace('-', '')}_20250101_02_T1"
    (directory / scene_id).mkdir(parents=True)
    prefix = directory / scene_id / scene_id
    for number, band in zip((4, 5, 6), render_fine(day), strict=True):
        stored = np.rint((np.where(cloud_mask, 0.9, band) + 0.2) / 2.75e-5).astype("uint16")
        write_raster(f"{prefix}_SR_B{number}.TIF", stored, FINE_TRANSFORM)
    quality = np.where(cloud_mask, 22280, 21824).astype("uint16")
    write_raster(f"{prefix}_QA_PIXEL.TIF", quality, FINE_TRANSFORM)
    write_raster(f"{prefix}_SR_QA_AEROSOL.TIF", quality, FINE_TRANSFORM)


def write_modis_bands(directory, day, has_cloud):
    directory.mkdir(exist_ok=True)
    state = np.zeros((12, 14), "uint16")
    state[8, 9] = has_cloud
    values = np.where(state, 9000, render_coarse(day, bands=range(6)) * 1e4).astype("int16")
    names = [f"sur_refl_b0{number}_1" for number in (3, 4, 1, 2, 6, 7)]
    layers = {**dict(zip(names, values, strict=True)), "state_1km_1": state, "QC_500m_1": state}
    for layer, stored in layers.items():
        name = f"MOD09GA.061_{layer}_doy{date.fromisoformat(day):%Y%j}_aid0001.tif"
        write_raster(directory / name, stored, COARSE_TRANSFORM)


def test_fuse_applies_scale_quality_and_band_order_of_landsat_and_modis(tmp_path):
    landsat, modis = tmp_path / "陆地 卫星", tmp_path / "modis"
    cloud_mask = np.zeros((96, 112), bool)
    cloud_mask[10:30, 10:40] = True
    write_landsat_product(landsat, EARLY, cloud_mask)
    write_landsat_product(landsat, LATE, np.zeros_like(cloud_mask))
    for day in (EARLY, MIDDLE, LATE):
        write_modis_bands(modis, day, has_cloud=day == MIDDLE)

    result = landlens.fuse(landsat, modis, date=MIDDLE)
    from_pattern = fuse_date(landsat / "*" / "*_B?.TIF", modis)
    np.testing.assert_array_equal(from_pattern, result.read(f"fused_{MIDDLE}.tif"))
    with rasterio.open(result.files[f"fused_{MIDDLE}.tif"]) as dataset:
        assert dataset.descriptions == BAND_NAMES
        assert (dataset.dtypes[0], dataset.transform) == ("uint16", FINE_TRANSFORM)
        actual = dataset.read() * dataset.scales[0] + dataset.offsets[0]
    cloud_free = fuse_date(*render_series((EARLY, LATE)))
    assert compute_rmse(actual[:, ~cloud_mask], cloud_free[:, ~cloud_mask]) < 0.005
    assert compute_rmse(actual[:, cloud_mask], render_fine(MIDDLE)[:, cloud_mask]) < 0.04


def test_fuse_joins_coarse_tiles_of_one_date(tmp_path):
    fine, coarse = write_series(tmp_path)
    (tmp_path / "tiles").mkdir()
    for day in (EARLY, MIDDLE):
        for name, start, stop in (("west", 0, 6), ("east", 6, 14), ("disjoint", 600, 614)):
            values = render_coarse(day)[..., start % 600 : stop % 600]
            transform = build_transform(240, west=500_000 + 240 * start)
            write_raster(tmp_path / "tiles" / f"{day}_{name}.tif", values, transform)
    np.testing.assert_array_equal(fuse_date(fine, tmp_path / "tiles"), fuse_date(fine, coarse))


def test_fuse_rejects_different_layers_of_one_date(tmp_path):
    fine, coarse = write_series(tmp_path)
    write_raster(coarse / f"{MIDDLE}_view_angles.tif", render_coarse(LATE), COARSE_TRANSFORM)
    with pytest.raises(InputError, match="same date and grid"):
        fuse_date(fine, coarse)


def test_fuse_treats_saturated_coarse_values_as_nodata(tmp_path):
    fine, coarse = write_series(tmp_path)
    for day in (EARLY, MIDDLE):
        stored = np.rint(render_coarse(day) * 1e4).astype("int16")
        stored[:, 3, 3] = 32767
        write_raster(coarse / f"{day}.tif", stored, COARSE_TRANSFORM)
    assert compute_rmse(fuse_date(fine, coarse), render_fine(MIDDLE)) < 0.012


def test_fuse_decodes_jpeg_2000_once(tmp_path, monkeypatch):
    _, coarse = write_series(tmp_path, days=(MIDDLE, LATE))
    stored = np.rint(render_fine(EARLY) * 1e4).astype("int16")
    profile = {"driver": "JP2OpenJPEG", "quality": 100, "reversible": True}
    jp2_path = write_raster(tmp_path / f"{EARLY}.jp2", stored, FINE_TRANSFORM, **profile)
    expected = fuse_date(write_raster(tmp_path / f"{EARLY}.tif", stored, FINE_TRANSFORM), coarse)
    read_paths, original_read = [], FileBackend.read

    def record_read(backend, *arguments):
        read_paths.append(backend.path)
        return original_read(backend, *arguments)

    monkeypatch.setattr(FileBackend, "read", record_read)
    actual = landlens.fuse(jp2_path, coarse).read(f"fused_{MIDDLE}.tif")
    np.testing.assert_array_equal(actual, expected)
    assert read_paths.count(str(jp2_path)) == 1
