"""Segmentation inside an area of interest, with the surrounding image as network context."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from landlens.array_types import Array
from landlens.buildings.extraction.preprocessing import quantise_block, validate_has_data
from landlens.buildings.extraction.segmentation import SegmentationResult
from landlens.engine.block_engine import BlockEngine
from landlens.engine.blocks import Block, BlockResult
from landlens.geometry.extent import compute_overlap_window
from landlens.geometry.grid import Grid
from landlens.io.area_of_interest import AreaMask
from landlens.io.source import Source

# Approximate radius of the network's receptive field, in pixels of the model.
_CONTEXT_RADIUS = 96
# The exposure is measured this far around the area, so that it depends little on the area.
_EXPOSURE_RADIUS = 1024


def segment_with_context(
    engine: BlockEngine,
    segment: Callable[[Source, Grid, Grid], SegmentationResult],
    image: Source,
    grid: Grid,
    full_grid: Grid,
) -> SegmentationResult:
    """Run `segment` on `grid` and its surroundings within `full_grid`, then crop to the area.

    The arguments of `segment` are the image, its grid, and the grid for exposure statistics.
    """
    area_masks = _get_area_masks(image)
    if not area_masks:
        return segment(image, grid, grid)
    padded_grids = (
        grid.crop(grid.window.pad(radius)) for radius in (_CONTEXT_RADIUS, _EXPOSURE_RADIUS)
    )
    context_grid, exposure_grid = (
        padded.crop(compute_overlap_window(full_grid, padded)) for padded in padded_grids
    )
    remaining_masks = tuple(mask for mask in image.masks if mask not in area_masks)
    uncropped = segment(replace(image, masks=remaining_masks), context_grid, exposure_grid)
    rgb_image, probabilities = (
        engine.map_blocks("Cropping", partial(crop_block, replace(source, masks=area_masks)), grid)
        for crop_block, source in (
            (_crop_image_block, uncropped.rgb_image.as_source(nodata=0)),
            (_crop_probability_block, uncropped.probabilities.as_source()),
        )
    )
    validate_has_data(rgb_image, image)
    return SegmentationResult(probabilities, rgb_image, uncropped.haze)


def _get_area_masks(image: Source) -> tuple[AreaMask, ...]:
    return tuple(mask for mask in image.masks if isinstance(mask, AreaMask))


def _crop_image_block(source: Source, block: Block) -> BlockResult:
    return quantise_block(*source.read_stored(block.grid, block.window))


def _crop_probability_block(source: Source, block: Block) -> Array:
    values, valid = source.read_stored(block.grid, block.window)
    return np.where(valid, values, np.float32(np.nan))
