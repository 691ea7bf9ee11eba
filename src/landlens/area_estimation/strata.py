"""Stratification of a map by class, with a buffer stratum around the rare classes.

Most omissions of a rare class lie next to its mapped extent. A stratum of their own reduces their
weight, and so the variance. The strata are a function of the map alone.
"""

from __future__ import annotations

import hashlib
from dataclasses import dataclass, replace
from functools import partial

import cv2
import numpy as np

from landlens.area_estimation.class_map import NODATA_INDEX, SampledMap
from landlens.array_types import Array
from landlens.engine.block_engine import BlockEngine
from landlens.engine.blocks import Block
from landlens.errors import InputError
from landlens.geometry.geodesy import PixelAreaLattice
from landlens.geometry.grid import Window

# Fixed, so that the sample does not depend on the engine's block size.
_WINDOW_SIZE = 1024
_MAX_BUFFER_WIDTH = 96
# In a map of more than two classes, a rare class covers less than this fraction.
_MAX_RARE_FRACTION = 0.05
# Limits of the buffer area, relative to the rare classes and to the background class.
_MAX_BUFFER_TO_RARE_RATIO, _MAX_BUFFER_TO_BACKGROUND_RATIO = 0.5, 0.5


@dataclass(frozen=True, eq=False)
class StratumRule:
    """Assigns pixels to strata: one per class index, then the buffer."""

    class_map: SampledMap
    # The class with the largest area, from which the buffer is taken.
    background_index: int = 0
    rare_indices: tuple[int, ...] = ()
    buffer_width: int = 0

    @property
    def buffer_index(self) -> int:
        return len(self.class_map.codes)

    def read_strata(self, window: Window) -> Array:
        """Return each pixel's stratum index, or `NODATA_INDEX`."""
        if not self.buffer_width:
            return self.class_map.read_class_indices(window)
        strata, distances = self.read_distances(window, self.buffer_width)
        strata[(strata == self.background_index) & (distances <= self.buffer_width)] = (
            self.buffer_index
        )
        return strata

    def read_distances(self, window: Window, halo: int) -> tuple[Array, Array]:
        """Return the class indices, and the pixel distance to a rare class, exact up to `halo`."""
        indices = self.class_map.read_class_indices(window.pad(halo))
        is_common = (~np.isin(indices, self.rare_indices)).view(np.uint8)
        distances = cv2.distanceTransform(is_common, cv2.DIST_L2, cv2.DIST_MASK_PRECISE)
        slices = window.to_slices(window.pad(halo))
        return indices[slices], distances[slices]


@dataclass(frozen=True, eq=False)
class Strata:
    """The strata of a map. Some may be empty."""

    rule: StratumRule
    windows: list[Window]
    # Shape (windows, strata).
    pixel_counts: Array
    # Square metres, or pixels if the map has no scale.
    areas: Array
    # A digest of the map, which the sample points repeat.
    map_id: str

    @property
    def class_indices(self) -> Array:
        """The mapped class of each stratum."""
        return np.append(np.arange(self.rule.buffer_index), self.rule.background_index)

    @property
    def names(self) -> list[str]:
        names = self.rule.class_map.names
        return [*names, f"{names[self.rule.background_index]} (buffer)"]


def compute_strata(engine: BlockEngine, class_map: SampledMap) -> Strata:
    """Stratify `class_map`, holding one window per worker in memory."""
    strata = _measure_strata(engine, StratumRule(class_map))
    areas = strata.areas[:-1]
    if not areas.any():
        raise InputError(f"{class_map.source.name} has no valid pixels to sample.")
    background_index = int(areas.argmax())
    max_rare_area = areas.sum() * (0.5 if len(areas) == 2 else _MAX_RARE_FRACTION)
    rare_indices = np.flatnonzero((areas > 0) & (areas < min(max_rare_area, areas.max())))
    rule = StratumRule(class_map, background_index, tuple(rare_indices.tolist()))
    if not rule.rare_indices:
        return replace(strata, rule=rule)
    count_distances = partial(_count_distances, rule)
    grid, pixel_counts = class_map.source.grid, strata.pixel_counts.sum(axis=0)
    counts = engine.collect_blocks(
        "Measuring distances", count_distances, grid, windows=strata.windows
    )
    max_pixel_count = min(
        _MAX_BUFFER_TO_RARE_RATIO * pixel_counts[rare_indices].sum(),
        _MAX_BUFFER_TO_BACKGROUND_RATIO * pixel_counts[background_index],
    )
    width = int(np.searchsorted(np.cumsum(sum(counts)), max_pixel_count, side="right")) - 1
    return _measure_strata(engine, replace(rule, buffer_width=max(width, 1)))


def _measure_strata(engine: BlockEngine, rule: StratumRule) -> Strata:
    grid = rule.class_map.source.grid
    windows = list(grid.window.split(_WINDOW_SIZE, _WINDOW_SIZE))
    measure_block = partial(_measure_block, rule, PixelAreaLattice.from_grid(grid))
    results = engine.collect_blocks("Measuring strata", measure_block, grid, windows=windows)
    pixel_counts, areas, digests = zip(*results, strict=True)
    # The prefix keeps spreadsheets from reading the digest as a number.
    map_id = "m" + hashlib.sha256(b"".join(digests)).hexdigest()[:12]
    return Strata(rule, windows, np.array(pixel_counts), np.sum(areas, axis=0), map_id)


def _measure_block(
    rule: StratumRule, pixel_areas: PixelAreaLattice, block: Block
) -> tuple[Array, Array, bytes]:
    """Return the pixel count and area of each stratum, and a digest of the block."""
    window, strata = block.window, rule.read_strata(block.window)
    row_counts = np.array([np.bincount(row, minlength=NODATA_INDEX + 1) for row in strata])
    row_counts = row_counts[:, : rule.buffer_index + 1]
    centre_column = np.array(window.col + (window.width - 1) / 2)
    row_areas = pixel_areas.interpolate_areas(centre_column, np.arange(window.row, window.bottom))
    return row_counts.sum(axis=0), row_areas @ row_counts, hashlib.sha256(strata.tobytes()).digest()


def _count_distances(rule: StratumRule, block: Block) -> Array:
    """Count the background pixels by their distance to a rare class, rounded up."""
    indices, distances = rule.read_distances(block.window, _MAX_BUFFER_WIDTH)
    distances = distances[(indices == rule.background_index) & (distances <= _MAX_BUFFER_WIDTH)]
    return np.bincount(np.ceil(distances).astype(int), minlength=_MAX_BUFFER_WIDTH + 1)
