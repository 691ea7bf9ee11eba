import numpy as np
import pytest
from affine import Affine
from rasterio.crs import CRS

from landlens.geometry.geodesy import PixelAreaLattice
from landlens.geometry.grid import Grid
from tests.helpers import UTM


def test_interpolate_areas_of_rotated_grid_is_determinant_over_squared_scale_factor():
    transform = Affine(17.32050808, 5, 500_000, 10, -8.660254038, 3_600_000)
    lattice = PixelAreaLattice.from_grid(Grid(CRS.from_string(UTM), transform, 80, 100))
    area = lattice.interpolate_areas(np.array(5), np.array(5))
    assert area == pytest.approx(200 / 0.9996**2, rel=1e-5)
