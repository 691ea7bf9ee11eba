"""Large simulated inputs, written a strip at a time."""

from pathlib import Path

import numpy as np
import rasterio
from affine import Affine

from landlens.demo.synthetic.village import Village
from landlens.numerics.integers import ceil_divide

_TILE_PIXELS, _STRIP_HEIGHT = 1220, 512


def write_pair(
    directory: Path, size: int, bands: int = 4, pixel_size: float = 10, **profile: object
) -> tuple[Path, Path]:
    """A village, repeated to fill `size` pixels, with fresh noise and new houses on the later date.

    Four bands are 16-bit like Sentinel-2; three are 8-bit. `profile` goes to rasterio.
    """
    village = Village.generate(_TILE_PIXELS, _TILE_PIXELS, seed=2)
    existed = np.random.default_rng(0).random(len(village.buildings)) > 0.3
    dates = village.select_buildings(existed).render(1), village.render(1, season=1, noise_seed=1)
    profile = {
        "driver": "GTiff",
        "crs": "EPSG:32633",
        "transform": Affine(pixel_size, 0, 399_960, 0, -pixel_size, 5_300_040),
        "dtype": "uint16" if bands == 4 else "uint8",
        **profile,
    }
    paths = directory / "before.tif", directory / "after.tif"
    for date, (path, image) in enumerate(zip(paths, dates, strict=True)):
        rng = np.random.default_rng(date)
        if bands == 4:
            red, green, blue = image.astype(np.uint16)
            image = np.stack([blue, green, red, 150 + 2 * green - red]) * np.uint16(10 + date)
        with rasterio.open(path, "w", height=size, width=size, count=bands, **profile) as dataset:
            for top in range(0, size, _STRIP_HEIGHT):
                rows = np.arange(top, min(top + _STRIP_HEIGHT, size))
                strip = np.tile(image.take(rows, 1, mode="wrap"), ceil_divide(size, _TILE_PIXELS))
                strip = strip[:, :, :size]
                if bands == 4:
                    strip = strip + rng.integers(0, 32, strip.shape, np.uint16)
                dataset.write(strip, window=((top, top + len(rows)), (0, size)))
    return paths
