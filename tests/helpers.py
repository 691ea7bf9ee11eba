"""Generators of small inputs, and a runner for the command line."""

import subprocess
import sys

import numpy as np
import pyogrio
import rasterio
import shapely
from affine import Affine
from scipy import ndimage

UTM = "EPSG:32651"


def build_transform(pixel=1.0, west=500_000.0, north=3_600_000.0):
    return Affine(pixel, 0, west, 0, -pixel, north)


def generate_texture(shape=(3, 200, 240), seed=0, low=30, high=190):
    """Return correlated float bands with detail at several scales, as in real imagery."""
    rng = np.random.default_rng(seed)

    def generate_field():
        noise = rng.normal(size=shape[1:])
        return sum(ndimage.gaussian_filter(noise, sigma) * sigma for sigma in (1.2, 3, 8))

    common = generate_field()
    bands = np.stack([common + 0.5 * generate_field() for _ in range(shape[0])])
    return low + (bands - bands.min()) / np.ptp(bands) * (high - low)


def write_raster(path, values, transform=None, crs=UTM, names=(), **profile):
    values = values if values.ndim == 3 else values[None]
    count, height, width = values.shape
    profile = {"driver": "GTiff", **profile}
    transform = transform or (build_transform() if crs else None)
    with rasterio.open(
        path,
        "w",
        count=count,
        height=height,
        width=width,
        dtype=values.dtype,
        crs=crs,
        transform=transform,
        **profile,
    ) as dataset:
        dataset.write(values)
        for index, name in enumerate(names, 1):
            dataset.set_band_description(index, name)
    return path


def write_vector(path, shapes, crs=UTM, **fields):
    columns = [np.array(v, object if isinstance(v[0], str) else None) for v in fields.values()]
    geometry_type = shapes[0].geom_type
    wkb = shapely.to_wkb(np.array(shapes))
    pyogrio.raw.write(str(path), wkb, columns, list(fields), crs=crs, geometry_type=geometry_type)
    return path


def read_vector(path):
    meta, _, shapes, columns = pyogrio.raw.read(path, layer=0)
    return shapely.from_wkb(shapes), dict(zip(meta["fields"], columns, strict=True))


def run_cli(*arguments, **options):
    command = [sys.executable, "-m", "landlens", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False, **options)
