import numpy as np
import pytest
import shapely
from affine import Affine
from rasterio.features import rasterize

from landlens.geometry.grid import Window
from landlens.geometry.rasterisation import rasterise_geometries

WINDOW = Window(10, -5, 70, 90)


@pytest.mark.parametrize("seed", range(5))
def test_rasterise_geometries_matches_gdal(seed):
    rng = np.random.default_rng(seed)
    points = shapely.points(rng.uniform(-20, 110, (24, 2)))
    discs = shapely.buffer(points, rng.uniform(0.2, 25, 24), quad_segs=2)
    geometries = np.array(
        [
            *discs[:8],
            *shapely.difference(discs[8:16], shapely.buffer(points[8:16], 0.15)),
            shapely.union_all(discs[16:20]) ^ discs[20],
            shapely.GeometryCollection([shapely.MultiPoint(points[:3]), discs[21]]),
            *points[12:],
        ]
    )
    codes = np.arange(1, len(geometries) + 1, dtype=np.int32)
    pairs = zip(geometries, codes.tolist(), strict=True)
    expected = rasterize(pairs, WINDOW.shape, transform=Affine.translation(WINDOW.col, WINDOW.row))
    np.testing.assert_array_equal(rasterise_geometries(geometries, codes, WINDOW), expected)


def test_rasterise_geometries_draws_one_pixel_lines_and_skips_empty_geometries():
    geometries = np.array([shapely.Point(), shapely.LineString([(2.2, 3.4), (7.6, 3.4)]), None])
    expected = np.zeros((6, 10), np.uint8)
    expected[3, 2:8] = 2
    actual = rasterise_geometries(geometries, np.uint8([1, 2, 3]), Window(0, 0, 6, 10))
    np.testing.assert_array_equal(actual, expected)
