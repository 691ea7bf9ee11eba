from types import SimpleNamespace

import numpy as np
import pytest

from landlens.buildings.extraction.segmentation import RoofPredictor
from landlens.engine.block_engine import BlockEngine
from landlens.engine.padding import add_mirror_padding, remove_mirror_padding
from landlens.engine.tiled_inference import Tiling
from landlens.geometry.grid import Grid
from landlens.io.backend import Pixels


def create_constant_model(probability):
    channels = np.full((2, 8, 8), probability, "f4")
    return SimpleNamespace(
        predict=lambda tile: channels,
        fill_nodata=lambda tile: tile.values,
        run=lambda image: [channels[None]],
    )


@pytest.mark.parametrize(("screening_probability", "expected"), [(0.01, 0.01), (0.06, 0.9)])
def test_roof_predictor_skips_only_empty_tiles(screening_probability, expected):
    predictor = RoofPredictor(
        create_constant_model(0.9), 1, create_constant_model(screening_probability)
    )
    tile = Pixels(np.zeros((3, 8, 8), "f4"), np.ones((8, 8), bool))
    np.testing.assert_allclose(predictor(tile), expected)


@pytest.mark.parametrize("shape", [(1, 7), (224, 225), (300, 449)])
def test_add_mirror_padding_gives_tiles_of_one_size(tmp_path, shape):
    grid, tiling = Grid.from_shape(*shape), Tiling(256, 32, 32)
    values = np.random.default_rng(0).random(shape, "f4")
    with BlockEngine(tmp_path, workers=1) as engine:
        store = engine.map_blocks(
            "", lambda block: values[block.window.to_slices(grid.window)], grid
        )
        padded = add_mirror_padding(store, tiling)
        window = padded.grid.window
        assert {tile.shape for tile in tiling.find_tiles(window, window)} == {(256, 256)}
        widths = [(16, new - old - 16) for new, old in zip(window.shape, shape, strict=True)]
        np.testing.assert_array_equal(padded.read(), np.pad(values, widths, "symmetric"))
        np.testing.assert_array_equal(remove_mirror_padding(padded, grid).read(), values)
