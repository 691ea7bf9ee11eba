import struct
from dataclasses import replace

import laspy
import numpy as np
import pyproj
import pytest
from rasterio.crs import CRS

from landlens import InputError, open_source
from landlens.engine.block_engine import BlockEngine
from landlens.geometry.grid import Grid
from landlens.io.lidar import las_reader, point_grid
from landlens.io.lidar.las_reader import list_point_files
from landlens.io.lidar.point_source import open_point_source, rasterise_points
from tests.helpers import build_transform
from tests.landcover.scenes import NORTH, WEST, write_points

GRID = Grid(CRS.from_epsg(32651), build_transform(), 60, 280)
EXPECTED_HEIGHT = np.zeros(GRID.shape)
EXPECTED_HEIGHT[18:42, 175:205] = 9

US_FOOT = 1200 / 3937
# GeoTIFF keys of a user-defined transverse Mercator with the parameters of UTM zone 51.
PROJECTION_KEYS = {2048: 4326, 3072: 32767, 3074: 32767, 3075: 1}
PARAMETER_KEYS = {3080: 123.0, 3081: 0.0, 3082: 500_000 / US_FOOT, 3083: 0.0, 3092: 0.9996}


def generate_points():
    """Return 4 points per m2 on a slope, with a 9 m roof that spans a tile boundary."""
    south, east = np.indices((120, 560)).reshape(2, -1) / 2 + 0.25
    is_roof = (abs(south - 30) < 12) & (abs(east - 190) < 15)
    z = 200 + 0.05 * east + 0.1 * south + np.where(is_roof, 9, 0)
    return WEST + east, NORTH - south, z, is_roof


def read_points(path, cache_directory, grid=None):
    source = open_point_source(str(path), list_point_files(path), grid)
    with BlockEngine(quiet=True) as engine:
        return rasterise_points(source, cache_directory, engine.map_items).read(grid)


@pytest.mark.parametrize(("suffix", "is_classified"), [(".las", True), (".LAZ", False)])
def test_rasterise_points_gives_height_and_intensity(tmp_path, monkeypatch, suffix, is_classified):
    monkeypatch.setattr(point_grid, "_POINTS_PER_CHUNK", 25_000)
    x, y, z, is_roof = generate_points()
    classes = np.where(is_roof, 6, 2) if is_classified else np.ones(len(x))
    z[5000], classes[5000] = 900, 18
    path = tmp_path / f"p{suffix}"
    write_points(path, x, y, z, classes, intensity=np.where(is_roof, 70, 20))
    (height, intensity), valid = read_points(path, tmp_path / "cache", GRID)
    assert valid.all()
    assert np.abs(height - EXPECTED_HEIGHT).max() < 0.15
    np.testing.assert_array_equal(intensity, np.where(EXPECTED_HEIGHT, 70, 20))


def test_rasterise_points_reprojects_and_converts_feet(tmp_path):
    x, y, z, is_roof = generate_points()
    crs = pyproj.CRS("+proj=tmerc +lon_0=122.5 +datum=WGS84 +units=ft")
    x, y = pyproj.Transformer.from_crs(32651, crs, always_xy=True).transform(x, y)
    path = write_points(tmp_path / "p.las", x, y, z / 0.3048, np.where(is_roof, 6, 2), crs)
    height = read_points(path, tmp_path / "cache", GRID).values[0]
    assert np.abs(height - EXPECTED_HEIGHT).max() < 0.15


@pytest.mark.parametrize(
    ("keys", "xy_unit", "z_unit"),
    [
        ({3072: 32651, 4096: 5703, 4099: 9003}, 1, US_FOOT),
        ({3072: 32651, 4096: 6360}, 1, US_FOOT),
        ({**PROJECTION_KEYS, 3076: 9003, **PARAMETER_KEYS, 4099: 9001}, US_FOOT, 1),
    ],
)
def test_open_point_cloud_reads_geotiff_keys(tmp_path, keys, xy_unit, z_unit):
    x, y, z, is_roof = (array.reshape(120, 560)[:, 300:460].ravel() for array in generate_points())
    path = tmp_path / "p.las"
    write_points(path, x / xy_unit, y / xy_unit, z / z_unit, np.where(is_roof, 6, 2), None)
    key_directory = [1, 1, 0, len(keys) + 1, 1024, 0, 1, 1]
    for key, value in keys.items():
        if key in PARAMETER_KEYS:
            key_directory += [key, 34736, 1, list(PARAMETER_KEYS).index(key)]
        else:
            key_directory += [key, 0, 1, value]
    cloud = laspy.read(path)
    for tag, code, values in ((34735, "H", key_directory), (34736, "d", PARAMETER_KEYS.values())):
        content = struct.pack(f"<{len(values)}{code}", *values)
        cloud.vlrs.append(laspy.VLR("LASF_Projection", tag, record_data=content))
    cloud.write(path)
    height = read_points(path, tmp_path / "cache", GRID).values[0]
    assert np.abs(height - EXPECTED_HEIGHT)[:, 150:230].max() < 0.15


def test_open_point_source_ignores_outlier_and_distant_file_for_cell_size(tmp_path):
    x, y, z, _ = generate_points()
    x[-1], y[-1] = WEST + 3000, NORTH - 3000
    near = write_points(tmp_path / "near.las", x, y, z, 2)
    distant = write_points(tmp_path / "distant.las", x[::999] + 9000, y[::999], z[::999], 2)
    source = open_point_source("points", list_point_files([near, distant]), GRID)
    assert (source.grid.transform.a, source.files) == (1, [str(near)])
    assert open_point_source("points", [near]).grid.transform.a == 1


def test_rasterise_points_rejects_disjoint_and_truncated_files(tmp_path):
    x, y, z, _ = generate_points()
    path = write_points(tmp_path / "p.las", x, y, z, 2)
    disjoint_grid = replace(GRID, transform=build_transform(1, WEST + 5000))
    with pytest.raises(InputError, match=r"No point of .* overlaps the image"):
        read_points(path, tmp_path / "cache", disjoint_grid)
    path.write_bytes(path.read_bytes()[:-999])
    with pytest.raises(InputError, match="truncated"):
        read_points(path, tmp_path / "cache")


def test_rasterise_points_matches_published_canopy_model(data, tmp_path):
    neon = data / "landcover/neon_osbs"
    actual, expected = [], []
    for plot in ("OSBS_1", "OSBS_7", "OSBS_22"):
        canopy = open_source(neon / f"chm/{plot}.tif", collar=False)
        expected.append(canopy.read().values[0])
        actual.append(read_points(neon / f"las/{plot}.las", tmp_path / plot, canopy.grid).values[0])
    assert np.corrcoef(np.ravel(actual), np.ravel(expected))[0, 1] > 0.8
    assert np.median(np.abs(np.subtract(actual, expected))) < 0.5


def test_filter_ground_matches_ign_classification(data, tmp_path, monkeypatch):
    path = data / "landcover/ign_pointcloud"
    expected = read_points(path, tmp_path / "a").values[0]
    monkeypatch.setattr(las_reader, "_GROUND_CLASS", 99)
    assert np.percentile(np.abs(read_points(path, tmp_path / "b").values[0] - expected), 95) < 0.4
