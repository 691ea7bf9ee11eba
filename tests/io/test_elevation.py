import numpy as np
import pytest
import rasterio

from landlens import InputError
from landlens.io.elevation import open_surface_model
from tests.helpers import write_raster

ROWS, COLS = np.indices((160, 200))
CORNERS = (ROWS + COLS < 70) | (ROWS + COLS > 300)
ROOFS = np.where((ROWS % 40 > 20) & (COLS % 40 > 20), np.float32(12), 0)


@pytest.mark.parametrize(
    ("elevation", "fill_value", "nodata"),
    [(20, -10000, None), (20, -32767, None), (20, 0, None), (4, 0, 0)],
)
def test_open_surface_model_masks_fill_before_resampling(tmp_path, elevation, fill_value, nodata):
    heights = np.where(CORNERS, np.float32(fill_value), ROOFS + elevation)
    surface = open_surface_model(write_raster(tmp_path / "a.tif", heights, nodata=nodata))
    np.testing.assert_array_equal(surface.read().valid, ~CORNERS)
    values, valid = surface.read(surface.grid.translate(0.4, 0.4))
    assert values[0, valid].min() == pytest.approx(elevation)


@pytest.mark.parametrize("nodata", [None, 0])
@pytest.mark.parametrize("heights", [ROOFS, np.where((ROWS < 40) & (COLS < 40), ROOFS, 0)])
def test_open_surface_model_retains_zeros_of_normalised_model(tmp_path, heights, nodata):
    path = write_raster(tmp_path / "a.tif", heights, nodata=nodata)
    assert open_surface_model(path).read().valid.all()


@pytest.mark.parametrize("plot", [2, 24, 27, 30])
def test_open_surface_model_retains_zeros_of_real_canopy_model(data, plot):
    assert open_surface_model(data / f"landcover/neon_osbs/chm/OSBS_{plot}.tif").read().valid.all()


@pytest.mark.parametrize(
    ("crs", "unit", "metres"),
    [("EPSG:26914+6360", "", 30.48006), ("EPSG:26914", "ft", 30.48), ("EPSG:2263", "metre", 100)],
)
def test_open_surface_model_applies_declared_unit_unless_overridden(tmp_path, crs, unit, metres):
    path = write_raster(tmp_path / "a.tif", np.full((4, 4), 100, np.int16), crs=crs)
    if unit:
        with rasterio.open(path, "r+") as dataset:
            dataset.units = [unit]
    assert open_surface_model(path).read().values == pytest.approx(metres)
    assert open_surface_model(path, "m").read().values == pytest.approx(100)


def test_open_surface_model_requires_unit_for_crs_in_feet(tmp_path):
    path = write_raster(tmp_path / "a.tif", np.full((4, 4), 100, np.int16), crs="EPSG:2263")
    assert open_surface_model(path, "ft").read().values == pytest.approx(30.48)
    with pytest.raises(InputError, match="`height_unit"):
        open_surface_model(path)
