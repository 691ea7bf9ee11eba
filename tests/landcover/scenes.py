"""A small synthetic scene with known classes, and writers for cubes and LAS files."""

import laspy
import numpy as np
import pyproj
import shapely

from tests.helpers import write_raster

WEST, NORTH = 500_000, 3_600_000
WAVELENGTHS = np.linspace(450, 890, 12)
FIELD_SIZE = 16
FAST_OPTIONS = {"validate": False, "quiet": True}


def generate_scene(seed=0):
    """Return a cube, heights and codes for 4 x 6 fields. Codes 20 and 30 differ only in height."""
    rng = np.random.default_rng(seed)
    field_classes = (np.arange(4)[:, None] + np.arange(6)) % 3
    class_indices = np.kron(field_classes, np.ones((FIELD_SIZE, FIELD_SIZE), int))
    ramp = np.linspace(0.1, 0.4, len(WAVELENGTHS))
    cube = np.moveaxis(np.array([ramp, ramp[::-1], ramp[::-1]])[class_indices], -1, 0)
    cube = cube + rng.normal(0, 0.02, cube.shape)
    height = np.where(class_indices == 2, 10.0, 0.0) + rng.uniform(0, 1, class_indices.shape)
    return cube.astype("f4"), height.astype("f4"), (10 * class_indices + 10).astype("u1")


def select_plot_labels(codes):
    """Return `codes` in the central 6 x 6 pixels of each field, and 0 elsewhere."""
    plot_mask = np.pad(np.ones((6, 6), bool), FIELD_SIZE // 2 - 3)
    return np.where(np.tile(plot_mask, np.array(codes.shape) // FIELD_SIZE), codes, 0)


CUBE, HEIGHT, CODES = generate_scene()
LABELS = select_plot_labels(CODES)
NAMES = {10: "水体", 20: "<b>Meadow</b>", 30: "林地"}
FIELD_CENTRES = [(row, col) for row in range(8, 64, 16) for col in range(8, 96, 16)]


def compute_map_accuracy(result, codes=CODES):
    return (result.read("classes.tif") == codes).mean()


def assert_equal_rasters(actual, expected):
    for name in ("classes.tif", "confidence.tif", "applicability.tif"):
        np.testing.assert_array_equal(actual.read(name), expected.read(name))


def build_square(row, col, radius=3):
    x, y = WEST + col, NORTH - row
    return shapely.box(x - radius, y - radius, x + radius, y + radius)


def write_cube(path, cube, wavelengths=WAVELENGTHS, **profile):
    return write_raster(path, cube, names=[f"{nm:.1f} nm" for nm in wavelengths], **profile)


def write_points(path, x, y, z, classification, crs="EPSG:32651", intensity=100):
    header = laspy.LasHeader(point_format=6, version="1.4")
    header.offsets, header.scales = [x.min(), y.min(), 0], [0.001] * 3
    if crs:
        header.add_crs(pyproj.CRS(crs))
    cloud = laspy.LasData(header)
    cloud.x, cloud.y, cloud.z = x, y, z
    dimensions = {"classification": classification, "intensity": intensity, "return_number": 1}
    for name, values in dimensions.items():
        cloud[name] = np.broadcast_to(values, x.shape).astype(np.uint16)
    cloud.write(path)
    return path
