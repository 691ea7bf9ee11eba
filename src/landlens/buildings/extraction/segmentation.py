"""Per-pixel roof and boundary probabilities from a segmentation network."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from landlens.array_types import Array
from landlens.buildings.extraction.preprocessing import quantise_block, read_rgb_image
from landlens.engine.block_engine import BlockEngine
from landlens.engine.block_store import BlockStore
from landlens.engine.blocks import Block, BlockResult, compute_thumbnail_step
from landlens.engine.padding import add_mirror_padding, remove_mirror_padding
from landlens.engine.tiled_inference import map_tiles
from landlens.geometry.grid import Grid, Window
from landlens.io.backend import Pixels
from landlens.io.source import Source
from landlens.models.model import Model
from landlens.restoration.filters.dehaze import HazeModel

_MAX_EMPTY_TILE_PROBABILITY = 0.05
# The eight symmetries of a square as (row step, column step, transposed), most dissimilar first.
_SYMMETRIES = [
    (row_step, column_step, is_transposed ^ (row_step < 0))
    for is_transposed in (False, True)
    for row_step, column_step in ((1, 1), (-1, -1), (1, -1), (-1, 1))
]


@dataclass(frozen=True, eq=False)
class SegmentationResult:
    """The network's output and input, at the model's pixel size.

    Attributes
    ----------
    probabilities : BlockStore
        Channels: roof probability, boundary probability, then any features. NaN for nodata.
    rgb_image : BlockStore
        The image as uint8 after exposure normalisation, with 0 for nodata.
    haze : HazeModel or None
        The haze that was removed.
    """

    probabilities: BlockStore
    rgb_image: BlockStore
    haze: HazeModel | None

    @property
    def grid(self) -> Grid:
        return self.probabilities.grid

    @cached_property
    def thumbnail(self) -> Array:
        return self.rgb_image.read_thumbnail("image")


@dataclass(frozen=True)
class RoofPredictor:
    """Computes the channels of `SegmentationResult.probabilities` for one tile.

    Attributes
    ----------
    model : Model
    view_count : int
        Number of symmetries to average.
    screening_model : Model, optional
        A faster model. Its prediction is used for a tile in which it detects no trace of a roof.
    """

    model: Model
    view_count: int
    screening_model: Model | None = None

    def __call__(self, tile: Pixels) -> Array:
        if self.screening_model:
            channels = self.screening_model.predict(tile)
            if channels[0].max() < _MAX_EMPTY_TILE_PROBABILITY:
                return channels
        return predict_views(self.model, self.view_count, tile)


def segment_image(
    engine: BlockEngine,
    image: Source,
    grid: Grid,
    exposure_grid: Grid,
    *,
    predictor: RoofPredictor,
    dehaze: bool,
    enhance: bool,
) -> SegmentationResult:
    """Resample `image` onto `grid`, apply the requested restoration, and run `predictor`."""
    tiling, details = predictor.model.tiling, predictor.model.card.building_details
    rgb_image = read_rgb_image(engine, image, grid, exposure_grid, subtract_black=not dehaze)
    restored = rgb_image
    step = compute_thumbnail_step(grid)
    haze = HazeModel.fit(rgb_image.read_thumbnail("image"), 255, step) if dehaze else None
    if haze:
        restored = engine.map_blocks("Dehazing", partial(_filter_block, restored, haze), grid)
    if enhance:
        from landlens.restoration.filters.colour_equalisation import ColourEqualiser

        equaliser = ColourEqualiser.fit(restored.read_thumbnail("image"), 255, step)
        restored = engine.map_blocks("Enhancing", partial(_filter_block, restored, equaliser), grid)
    # Without padding, a road that ends at the image's edge is detected as a roof.
    padded = add_mirror_padding(restored, tiling if details.has_fixed_tile_size else None)
    probabilities = map_tiles(
        engine,
        "Segmenting roofs",
        predictor,
        padded.grid,
        [padded.as_source(nodata=0)],
        tiling,
        channel_count=2 + details.feature_count,
    )
    return SegmentationResult(remove_mirror_padding(probabilities, grid), rgb_image, haze)


def predict_views(model: Model, view_count: int, tile: Pixels) -> Array:
    """Return the mean prediction over `view_count` symmetries of `tile`: test-time augmentation."""
    image, outputs = model.fill_nodata(tile), []
    for row_step, column_step, is_transposed in _SYMMETRIES[:view_count]:
        axes = (0, 2, 1) if is_transposed else (0, 1, 2)
        view = np.ascontiguousarray(image[:, ::row_step, ::column_step].transpose(axes))
        outputs.append(model.run(view[None])[0][0].transpose(axes)[:, ::row_step, ::column_step])
    return sum(outputs[1:], outputs[0]) / np.float32(view_count)


def _filter_block(
    image: BlockStore, apply_filter: Callable[[Array, Window], Array], block: Block
) -> BlockResult:
    values = image.read(block.window)
    return quantise_block(apply_filter(values.astype(np.float32), block.window), values[0] > 0)
