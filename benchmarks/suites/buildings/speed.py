"""`measure` on a square kilometre at 5 cm, compared with the time to decode the file."""

import cv2
import numpy as np
import rasterio
from affine import Affine

from benchmarks.harness import COST_COLUMNS, DATA, Table, measure_landlens, measure_python

NEEDS_DATA = True
_IMAGE_SIZE, _PIXEL_SIZE = 20_000, 0.05
_DECODE_SCRIPT = """
import sys, rasterio
# GDAL's default cache would only slow this baseline down.
with rasterio.Env(GDAL_CACHEMAX=48 << 20), rasterio.open(sys.argv[1]) as image:
    for row in range(0, image.height, 512):
        image.read(window=((row, min(row + 512, image.height)), (0, image.width)))
"""


def run(scratch):
    large, small = (
        write_orthophoto(scratch / "town.tif", _IMAGE_SIZE),
        write_orthophoto(scratch / "small.tif", 512),
    )
    arguments = ("measure", "-o", scratch / "out", "--overwrite", "--workers", 1)
    measure_landlens(*arguments, small)  # fills Numba's cache
    costs = {
        "Decode 400 Mpx with rasterio": measure_python("-c", _DECODE_SCRIPT, large),
        "`measure`, 400 Mpx": measure_landlens(*arguments, large),
        "`measure --model buildings-fast`, 400 Mpx": measure_landlens(
            *arguments, large, "--model", "buildings-fast"
        ),
        "`measure`, 512 x 512 pixels": measure_landlens(*arguments, small),
    }
    decode_seconds = next(iter(costs.values())).cpu_seconds
    rows = [
        [name, *cost.cells(), f"{cost.cpu_seconds / decode_seconds:.2f}"]
        for name, cost in costs.items()
    ]
    yield Table("Speed on one thread", ["Run", *COST_COLUMNS, "Ratio to decoding"], rows)


def write_orthophoto(path, size):
    """Write Kampala (3,000 buildings per km2), upsampled and mirrored to `size` pixels."""
    with rasterio.open(DATA / "buildings/scenes/kampala_a.tif") as scene:
        zoom = scene.res[0] / _PIXEL_SIZE
        bands = [cv2.resize(band, None, fx=zoom, fy=zoom) for band in scene.read()]
    tile = np.stack(bands)
    rows, columns = (
        np.pad(np.arange(length), (0, size), "symmetric")[:size] for length in tile.shape[1:]
    )
    storage = {"tiled": True, "compress": "jpeg", "photometric": "ycbcr", "jpeg_quality": 88}
    georeferencing = {
        "crs": "EPSG:32636",
        "transform": Affine(_PIXEL_SIZE, 0, 450_000, 0, -_PIXEL_SIZE, 40_000),
    }
    with rasterio.open(
        path, "w", "GTiff", size, size, 3, dtype="uint8", **storage, **georeferencing
    ) as image:
        for row in range(0, size, 512):
            strip = tile[:, rows[row : row + 512]].take(columns, axis=2)
            image.write(strip, window=((row, row + strip.shape[1]), (0, size)))
    return path
