"""The terrain below a surface model, by the simple morphological filter (Pingel et al., 2013)."""

from __future__ import annotations

from functools import partial

import cv2
import numpy as np

from landlens.array_types import Array
from landlens.engine.block_engine import BlockEngine
from landlens.engine.blocks import Block
from landlens.geometry.geodesy import compute_mean_pixel_size_m
from landlens.geometry.grid import Grid
from landlens.io.source import Source

_CELL_SIZE_M = 1.0
# An object that is wider than twice this in both directions is taken for terrain.
_MAX_RADIUS_M = 32
# An opening that lowers a cell by more than tolerance + slope * radius has removed an object.
_TOLERANCE_M, _MAX_SLOPE = 0.2, 0.12
# The limit of that threshold, so that a wide building of one storey is still removed.
_MAX_STEP_M = 1.2
_MAX_PIT_DEPTH_M = 1.0
_TREND_SIGMA_M = 12
# Fixed, because interpolation is global within a block.
_BLOCK_SHAPE = 768, 768
_RELAXATION_COUNT = 12


def estimate_terrain(engine: BlockEngine, surface: Source, grid: Grid) -> Source:
    """Return the terrain elevations below `surface`, on cells of about 1 m that cover `grid`."""
    pixel_size = compute_mean_pixel_size_m(grid) or _CELL_SIZE_M
    factor = max(round(_CELL_SIZE_M / pixel_size), 1)
    cell_size = factor * pixel_size
    store = engine.map_blocks(
        "Filtering terrain",
        partial(_filter_block, surface, cell_size),
        grid.downsample(factor),
        halo=round(3 * _MAX_RADIUS_M / cell_size),
        shape=_BLOCK_SHAPE,
    )
    return store.as_source()


def classify_ground(elevations: Array, cell_size: float) -> Array:
    """Return the mask of the bare ground in float32 `elevations`, in which NaN is nodata."""
    is_ground = _remove_objects(elevations, cell_size)
    if not is_ground.any():
        return is_ground
    # A roof can be level with the ground uphill of it, so repeat without the first slope estimate.
    terrain = interpolate_gaps(np.where(is_ground, elevations, np.float32(np.nan)))
    trend = cv2.GaussianBlur(terrain, (0, 0), _TREND_SIGMA_M / cell_size)
    return _remove_objects(elevations - trend, cell_size)


def _remove_objects(elevations: Array, cell_size: float) -> Array:
    """Return the cells that no opening of increasing radius lowers abruptly."""
    valid = np.isfinite(elevations)

    def apply_morphology(operation: int, values: Array, radius: int) -> Array:
        neutral_value = np.float32(np.inf if operation == cv2.MORPH_ERODE else -np.inf)
        kernel = np.ones((2 * radius + 1,) * 2, np.uint8)
        filtered = cv2.morphologyEx(np.where(valid, values, neutral_value), operation, kernel)
        return np.where(valid, filtered, np.float32(np.nan))

    # A false pit in every window would lower the opened surface to its level.
    closed = apply_morphology(cv2.MORPH_ERODE, apply_morphology(cv2.MORPH_DILATE, elevations, 1), 1)
    valid &= closed - elevations < _MAX_PIT_DEPTH_M
    previous, is_object = elevations, np.zeros(valid.shape, bool)
    for radius in range(1, round(_MAX_RADIUS_M / cell_size) + 1):
        eroded = apply_morphology(cv2.MORPH_ERODE, previous, radius)
        opened = apply_morphology(cv2.MORPH_DILATE, eroded, radius)
        threshold = min(_TOLERANCE_M + _MAX_SLOPE * radius * cell_size, _MAX_STEP_M * cell_size)
        is_object |= previous - opened > threshold
        previous = opened
    # A cell beside an object averages it with the ground.
    is_object = cv2.dilate(is_object.view(np.uint8), np.ones((3, 3), np.uint8)).view(bool)
    return valid & ~is_object


def interpolate_gaps(values: Array) -> Array:
    """Replace the NaN in float32 `values` by harmonic interpolation, solved on a pyramid."""
    valid = np.isfinite(values)
    if valid.all() or not valid.any():
        return values
    height, width = values.shape
    size = (width + 1) // 2, (height + 1) // 2
    sums, weights = (
        cv2.resize(layer, size, interpolation=cv2.INTER_AREA)
        for layer in (np.nan_to_num(values), valid.astype(np.float32))
    )
    coarse = interpolate_gaps(sums / np.where(weights > 0, weights, np.float32(np.nan)))
    filled = np.where(valid, values, cv2.resize(coarse, (width, height)))
    for _ in range(_RELAXATION_COUNT):
        filled = np.where(valid, values, cv2.blur(filled, (3, 3)))
    return filled


def _filter_block(surface: Source, cell_size: float, block: Block) -> Array:
    window = block.padded_window.intersect(block.grid.window)
    (elevations,), valid = surface.read(block.grid, window)
    elevations = np.where(valid, elevations, np.float32(np.nan))
    elevations[~classify_ground(elevations, cell_size)] = np.nan
    return interpolate_gaps(elevations)[block.window.to_slices(window)]
