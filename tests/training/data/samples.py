import numpy as np
from rasterio.crs import CRS

from landlens.geometry.grid import Grid
from landlens.io.formats.arrays import create_array_source
from landlens.training.data.labelled_scene import LabelledScene
from tests.helpers import UTM, build_transform


def create_scene(name="a", seed=0, shape=(150, 190), band_count=2, west=None):
    """Return a scene of two equal images, whose first band is 100 times the mask."""
    mask = (np.indices(shape) // 20 % 2).prod(axis=0).astype(np.uint8)
    image = np.random.default_rng(seed).uniform(1, 100, (band_count, *shape))
    image[0] = 100 * mask
    if west is None:
        grid = Grid.from_shape(*shape)
    else:
        grid = Grid(CRS.from_string(UTM), build_transform(1, west), *shape)
    source, labels = create_array_source(image, grid), create_array_source(mask, grid)
    return LabelledScene(name, grid, (source, source), labels, {0: 0, 1: 1})
