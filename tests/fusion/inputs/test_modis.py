"""HDF4 files with the layouts of the MOD09GA and MOD11A1 specifications."""

from datetime import date

import numpy as np
import pytest
from affine import Affine
from pyproj import Transformer
from rasterio.warp import Resampling, reproject

import landlens
from landlens import InputError, errors
from tests.fusion.samples import (
    EARLY,
    FINE_TRANSFORM,
    MIDDLE,
    compute_rmse,
    fuse_date,
    render_fine,
    render_series,
    write_series,
)
from tests.helpers import UTM

hdf = pytest.importorskip("pyhdf.SD")

SINUSOIDAL = "+proj=sinu +R=6371007.181 +units=m"
PIXEL_SIZE, SHAPE = 231.656358, (24, 60)
X, Y = Transformer.from_crs(UTM, SINUSOIDAL, always_xy=True).transform(501_680, 3_598_560)
TRANSFORM = Affine(PIXEL_SIZE, 0, X - 30 * PIXEL_SIZE, 0, -PIXEL_SIZE, Y + 12 * PIXEL_SIZE)


def write_hdf(path, layers):
    (left, top), (right, bottom) = TRANSFORM @ (0, 0), TRANSFORM @ SHAPE[::-1]
    grids = "".join(
        f'\tGROUP=GRID_{n}\n\t\tGridName="Grid_{n}"\n\t\tXDim={SHAPE[1] // n}\n'
        f"\t\tYDim={SHAPE[0] // n}\n\t\tUpperLeftPointMtrs=({left:f},{top:f})\n"
        f"\t\tLowerRightMtrs=({right:f},{bottom:f})\n\t\tProjection=GCTP_SNSOID\n"
        f"\tEND_GROUP=GRID_{n}\n"
        for n in (2, 1)
    )
    file = hdf.SD(str(path), hdf.SDC.WRITE | hdf.SDC.CREATE)
    setattr(file, "StructMetadata.0", f"GROUP=GridStructure\n{grids}END_GROUP=GridStructure\n")
    for name, (values, fill_value, scale) in layers.items():
        dataset = file.create(name, getattr(hdf.SDC, values.dtype.name.upper()), values.shape)
        dataset.setfillvalue(fill_value)
        dataset.scale_factor = scale
        dataset[:] = values
        dataset.endaccess()
    file.end()
    return path


def write_mod09ga(directory, day):
    blue, green, red, nir, swir1, swir2 = render_fine(day, bands=range(6))
    layers = {}
    for number, band in enumerate((red, nir, blue, green, nir, swir1, swir2), 1):
        values = np.full(SHAPE, -2.8672, np.float32)
        reproject(
            band,
            values,
            src_transform=FINE_TRANSFORM,
            src_crs=UTM,
            dst_transform=TRANSFORM,
            dst_crs=SINUSOIDAL,
            dst_nodata=-2.8672,
            resampling=Resampling.average,
        )
        values[10:12, 28:30] = 0.9
        layers[f"sur_refl_b0{number}_1"] = np.rint(values * 1e4).astype("int16"), -28672, 10000.0
    state = np.full((12, 30), 8, "uint16")
    state[5, 14] |= 1
    layers["state_1km_1"] = state, 65535, 1.0
    name = f"MOD09GA.A{date.fromisoformat(day):%Y%j}.h28v05.061.2025001031234.hdf"
    return write_hdf(directory / name, layers)


def test_fuse_matches_sinusoidal_modis_to_fine_bands(tmp_path):
    fine, _ = write_series(tmp_path)
    modis = [write_mod09ga(tmp_path, day) for day in (EARLY, MIDDLE)]
    values, valid = landlens.open_source(modis[0], bands="nir").read()
    assert valid[12, 30]
    assert not valid[10:12, 28:30].any()
    assert values[0, valid].mean() == pytest.approx(render_fine(EARLY)[1].mean(), abs=0.01)

    expected = render_fine(MIDDLE)
    aligned_rmse = compute_rmse(fuse_date(*render_series()), expected)
    assert compute_rmse(fuse_date(fine, modis), expected) < 1.15 * aligned_rmse


def test_open_source_scales_modis_temperature(tmp_path):
    stored = np.full(SHAPE, 15000, "uint16")
    stored[0] = 0
    layers = {"LST_Day_1km": (stored, 0, 0.02), "LST_Night_1km": (np.zeros_like(stored), 0, 0.02)}
    values, valid = landlens.open_source(write_hdf(tmp_path / "MOD11A1.hdf", layers)).read()
    np.testing.assert_array_equal(valid, stored > 0)
    np.testing.assert_allclose(values[:, 1:], np.full((1, 23, 60), 300), rtol=1e-6)


def test_open_source_reports_truncated_hdf_and_missing_extra(tmp_path, monkeypatch):
    path = write_mod09ga(tmp_path, EARLY)
    path.write_bytes(path.read_bytes()[:3000])
    with pytest.raises(InputError, match="truncated"):
        landlens.open_source(path)
    monkeypatch.setattr(errors, "find_spec", lambda module: None)
    with pytest.raises(landlens.LandlensError, match=r"\[modis\]"):
        landlens.open_source(path)
