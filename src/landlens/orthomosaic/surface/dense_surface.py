"""The surface model of a flight: stereo pairs, fused and filled by block."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import shapely

from landlens.array_types import Array
from landlens.engine.block_store import BlockStore
from landlens.engine.blocks import Block, BlockResult
from landlens.geometry.grid import Grid, Window
from landlens.geometry.rasterisation import rasterise_geometries
from landlens.io.backend import Pixels
from landlens.io.source import Source
from landlens.orthomosaic.compositing.exposure_compensation import ExposureModel
from landlens.orthomosaic.reconstruction.scene_model import GroundMapping, SceneModel
from landlens.orthomosaic.surface import kernels
from landlens.orthomosaic.surface.ground_filter import estimate_terrain
from landlens.orthomosaic.surface.pair_layers import match_pairs
from landlens.workflow.job_context import JobContext

THUMBNAIL_NAME = "surface"
# Photos are matched at half resolution, within this range of long sides in pixels.
_MIN_STEREO_SIZE, _MAX_STEREO_SIZE = 500, 1400
# In stereo pixels: the difference up to which two elevations are the same surface.
_ELEVATION_TOLERANCE = 6
# One well-correlated match suffices. On blank ground, two pairs must agree.
_MIN_FUSED_WEIGHT = 0.8
_TOP_BIAS = 2.0
# In cells.
_MAX_SPECKLE_AREA = 32
_FILL_RADIUS = 96
_MEDIAN_RADIUS, _SMOOTHING_RADIUS = 2, 4
_MIN_FILL_DIRECTION_COUNT = 6
# In long sides. A roof leaves a photo before the ground below it does.
_OVERLAP_MARGIN = 0.05


class SurfaceStatus(IntEnum):
    """The origin of the elevation of a cell."""

    # Too few photos cover the cell. The mosaic is draped on the extrapolated terrain.
    UNCOVERED = 0
    # A wide gap, such as water, takes the elevation of the terrain around it.
    LEVELLED = 1
    # A narrow gap takes that of the adjacent surface.
    FILLED = 2
    MEASURED = 3


@dataclass(frozen=True, eq=False)
class ThresholdMask:
    """The pixels at which the band `source` exceeds `threshold`."""

    source: Source
    threshold: float

    def read_valid(self, grid: Grid, window: Window) -> Array:
        return self.source.read(grid, window).values[0] > self.threshold

    def compute_fingerprint(self) -> str:
        return f"above {self.threshold}"


@dataclass(frozen=True, eq=False)
class DenseSurface:
    """Elevations in the frame of the reconstruction, on the grid of `mapping`."""

    mapping: GroundMapping
    # In mosaic pixels.
    cell_size: int
    # The long side of a photo, in cells.
    footprint_length: int
    # Surface elevation, terrain elevation and `SurfaceStatus`.
    store: BlockStore

    def get_source(self, band_index: int, offset: float, min_status: SurfaceStatus) -> Source:
        """Return the surface (0) or the terrain (1) plus `offset`, where it has `min_status`."""
        source = self.store.as_source()
        band = replace(source.bands[band_index], offset=offset, unit="m")
        mask = ThresholdMask(source.take_bands([2]), min_status - 0.5)
        return replace(source, name="the surface model", bands=(band,)).add_mask(mask)


def reconstruct_surface(
    context: JobContext, scene: SceneModel, exposure: ExposureModel
) -> DenseSurface:
    """Match stereo pairs, fuse their elevations, and fill the gaps."""
    used_indices, pixel_size = scene.used_indices, scene.grid.transform.a
    long_sides = scene.priors.get_tag_values("long_side")
    footprint_length_m = float(np.median((scene.pixel_sizes * long_sides)[used_indices]))
    long_side = float(np.median(long_sides[used_indices]))
    stereo_size = min(long_side / 2, _MAX_STEREO_SIZE, footprint_length_m / pixel_size)
    stereo_size = round(min(max(stereo_size, _MIN_STEREO_SIZE), long_side))
    stereo_pixel_size = footprint_length_m / stereo_size
    cell_size = max(round(stereo_pixel_size / pixel_size), 1)
    grid = scene.grid.downsample(cell_size)
    mapping = replace(scene.mapping, grid=grid)

    tasks = match_pairs(context, scene, exposure, mapping, cell_size, stereo_size)
    tolerance = _ELEVATION_TOLERANCE * max(stereo_pixel_size, grid.transform.a / 2)

    def fuse_level(factor: int, coarser: BlockStore | None) -> BlockStore:
        layers = [task.get_layer(factor) for task in tasks]
        fuse = partial(_fuse_block, layers, factor * tolerance, coarser)
        return context.map_blocks(
            "Fusing elevations",
            fuse,
            grid.downsample(factor),
            halo=_MAX_SPECKLE_AREA,
            plane_count=64,
        )

    measured = fuse_level(1, coarser=fuse_level(2, coarser=None))
    terrain = estimate_terrain(context, measured.as_source(), grid)
    footprint_length = round(footprint_length_m / grid.transform.a)
    footprints = shapely.transform(scene.footprints[used_indices], lambda xy: xy / cell_size)
    margin = min(_OVERLAP_MARGIN * footprint_length, _FILL_RADIUS)
    fill = partial(_fill_block, measured, terrain, mapping, footprints, margin, tolerance)
    store = context.map_blocks(
        "Filling the surface", fill, grid, halo=_MEDIAN_RADIUS + _SMOOTHING_RADIUS
    )
    return DenseSurface(mapping, cell_size, footprint_length, store)


def _fuse_block(
    layers: Sequence[tuple[Window, Path]],
    tolerance: float,
    coarser: BlockStore | None,
    block: Block,
) -> Array:
    window = block.padded_window
    layers = [layer for layer in layers if layer[0].intersect(window).size]
    stack = np.zeros((len(layers), 2, *window.shape), np.float32)
    for target, (layer_window, path) in zip(stack, layers, strict=True):
        overlap = layer_window.intersect(window)
        layer = np.load(path, mmap_mode="r")
        target[:, *overlap.to_slices(window)] = layer[:, *overlap.to_slices(layer_window)]
    fused = np.full(window.shape, np.nan, np.float32)
    kernels.fuse_elevations(stack, tolerance, _MIN_FUSED_WEIGHT, _TOP_BIAS, fused)
    # A small component of similar elevations is a false match.
    nodata = np.iinfo(np.int16).min
    levels = np.nan_to_num(np.rint(4 * fused / tolerance).clip(-32000, 32000), nan=nodata)
    levels = cv2.filterSpeckles(levels.astype(np.int16), nodata, _MAX_SPECKLE_AREA, 4)[0]
    fused[levels == nodata] = np.nan
    if coarser:
        (fallback,), valid = block.read(coarser.as_source(), "nearest")
        np.copyto(fused, fallback, where=valid & np.isnan(fused))
    return fused


def _fill_block(
    measured: BlockStore,
    terrain: Source,
    mapping: GroundMapping,
    footprints: Array,
    margin: float,
    tolerance: float,
    block: Block,
) -> BlockResult:
    window, search_window = block.padded_window, block.padded_window.pad(_FILL_RADIUS)
    elevations = measured.read(search_window, fill=np.nan)
    filled = elevations.copy()
    distances = cv2.distanceTransform(np.isnan(elevations).view(np.uint8), cv2.DIST_C, 3)
    distances = distances.clip(max=_FILL_RADIUS + 1).astype(np.int32)
    kernels.fill_gaps(elevations, distances, _FILL_RADIUS, _MIN_FILL_DIRECTION_COUNT, filled)
    slices = window.to_slices(search_window)
    elevations, filled = elevations[slices], filled[slices]
    (ground,), has_ground = block.read(terrain)
    rows, columns = np.nonzero(~has_ground)
    points = mapping.compute_ground_points(columns + window.col + 0.5, rows + window.row + 0.5)
    ground[rows, columns] = points[:, 2]

    is_covered = _find_stereo_coverage(footprints, margin, window)
    # Beyond the coverage, filling would only extend the last roofs and trees.
    is_filled = np.isfinite(filled) & (is_covered | (distances[slices] <= _SMOOTHING_RADIUS))
    median = cv2.medianBlur(np.where(is_filled, filled, ground), 2 * _MEDIAN_RADIUS + 1)
    surface = median.copy()
    kernels.smooth_elevations(median, _SMOOTHING_RADIUS, tolerance, surface)
    status = np.select(
        [np.isfinite(elevations), is_filled, is_covered],
        [SurfaceStatus.MEASURED, SurfaceStatus.FILLED, SurfaceStatus.LEVELLED],
    ).astype(np.float32)
    bands = np.array([surface, np.minimum(ground, surface), status])
    return BlockResult(
        bands, thumbnails={THUMBNAIL_NAME: Pixels(bands, np.ones(window.shape, bool))}
    )


def _find_stereo_coverage(footprints: Array, margin: float, window: Window) -> Array:
    """Return the cells that are at least `margin` inside the area that two photos cover."""
    padded = window.pad(int(margin) + 1)
    counts = np.zeros(padded.shape, np.int16)
    for footprint in footprints[padded.intersects_bounds(shapely.bounds(footprints))]:
        counts += rasterise_geometries(np.array([footprint]), np.ones(1, np.uint8), padded)
    distances = cv2.distanceTransform((counts >= 2).view(np.uint8), cv2.DIST_C, 3)
    return distances[window.to_slices(padded)] > margin
