"""Screening of a fine image against its neighbours in time and the coarse series.

Outliers are detected in cells, where the sensors are comparable, and then delineated in pixels.
"""

from __future__ import annotations

import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np

from landlens.array_types import Array
from landlens.engine.block_engine import BlockEngine
from landlens.engine.block_store import BlockStore
from landlens.engine.blocks import Block, BlockResult
from landlens.fusion.coarse_grid import compute_cell_window, compute_pixel_window, upsample_nearest
from landlens.fusion.inputs.image_pairs import CELL_BLOCK_SHAPE, ReferencePair
from landlens.fusion.screening.excursions import (
    CONFIRMATION_FRACTION,
    GROWTH_FRACTION,
    GROWTH_RADIUS,
    ScreenedImage,
    compute_dispersion,
    compute_excursion,
    compute_range,
    dilate,
    grow_outliers,
    is_confirmed,
)
from landlens.fusion.temporal_interpolation import Neighbour, TemporalNeighbours
from landlens.geometry.grid import Window

# The number of images on each side that are searched for a valid value.
_NEIGHBOUR_COUNT = 3
# The threshold is this multiple of the usual difference between the changes that the two sensors
# show, and at least `_MIN_THRESHOLD` standard deviations.
_DISPERSION_FACTOR = 5.0
_MIN_THRESHOLD = 0.8
# At either end of the series, a change cannot be seen to persist.
_ONE_SIDED_FACTOR = 2.0
# Pixels added around each outlier, for the translucent edge of a cloud.
_BUFFER_PIXELS = 2

_PairReader = Callable[[ReferencePair, Window], Array]


@dataclass(frozen=True, eq=False)
class _FineTest:
    """The neighbours of `reference`, nearest first, and the threshold that applies to it."""

    reference: ReferencePair
    before: Sequence[ReferencePair]
    after: Sequence[ReferencePair]
    band_scales: Array
    threshold: float

    def detect_outliers(self, window: Window) -> Array:
        """Return +1 for cloud, -1 for shadow and 0 otherwise, for a window of cells."""
        fine = self.reference.read_fine_cells(window)
        coarse = self.reference.coarse.read_cells(window)
        fine_sides = self.read_sides(ReferencePair.read_fine_cells, window)
        coarse_sides = self.read_sides(ReferencePair.read_paired_coarse_cells, window)
        excursion = compute_excursion(fine, *compute_range(fine_sides), self.band_scales)
        coarse_excursion = compute_excursion(coarse, *compute_range(coarse_sides), self.band_scales)
        excursion[is_confirmed(excursion, coarse_excursion)] = 0

        # The coarse image decides which of two fine images that differ is the outlier.
        difference = sum((fine - coarse + self.reference.bias) / self.band_scales) / len(fine)
        is_supported = np.sign(excursion) * difference > CONFIRMATION_FRACTION * np.abs(excursion)
        is_two_sided = sum(np.isfinite(side[0]) for side in fine_sides) == 2
        excursion[~(is_supported | (is_two_sided & np.isnan(difference)))] = 0
        thresholds = np.where(is_two_sided, self.threshold, _ONE_SIDED_FACTOR * self.threshold)
        return grow_outliers(excursion / thresholds)

    def read_sides(self, read: _PairReader, window: Window) -> list[Array]:
        """Return the nearest valid values of each side that has images."""
        before, after = (
            [Neighbour(0, partial(read, pair)) for pair in side]
            for side in (self.before, self.after)
        )
        return [side.values for side in TemporalNeighbours(before, after).read_nearest(window)]


def estimate_threshold(references: Sequence[ReferencePair], band_scales: Array) -> float:
    """Return the excursion, in standard deviations, beyond which a cell is an outlier."""
    dispersions = [
        compute_dispersion(first - second, band_scales)
        for first, second in pairwise(map(_read_sensor_differences, references))
    ]
    dispersion = statistics.median_low(
        [value for value in dispersions if not np.isnan(value)] or [np.inf]
    )
    return max(_DISPERSION_FACTOR * dispersion, _MIN_THRESHOLD)


def screen_fine_image(
    engine: BlockEngine,
    references: Sequence[ReferencePair],
    index: int,
    band_scales: Array,
    threshold: float,
) -> tuple[BlockStore, ScreenedImage] | None:
    """Return a mask of the outliers of ``references[index]``, or None if it has none."""
    reference = references[index]
    before = references[:index][::-1][:_NEIGHBOUR_COUNT]
    after = references[index + 1 :][:_NEIGHBOUR_COUNT]
    if not (before or after):
        return None
    test = _FineTest(reference, before, after, band_scales, threshold)
    label, fusion_grid = f"Screening {reference.date}", reference.fine.fusion_grid
    cell_signs = engine.map_blocks(
        label,
        partial(_detect_outlier_cells, test),
        fusion_grid.cell_grid,
        halo=GROWTH_RADIUS + 1,
        shape=CELL_BLOCK_SHAPE,
        name=f"outlier_cells_{reference.date}",
    )
    outlier_cell_count, valid_pixel_count = cell_signs.sum_counter("counts").tolist()
    if not outlier_cell_count:
        return None
    mask = engine.map_blocks(
        label,
        partial(_delineate_outliers, test, cell_signs),
        fusion_grid.grid,
        halo=_BUFFER_PIXELS,
        plane_count=8 * len(band_scales),
        name=f"outlier_pixels_{reference.date}",
    )
    cloud_count, shadow_count = mask.sum_counter("counts").tolist()
    fractions = cloud_count / valid_pixel_count, shadow_count / valid_pixel_count
    return (mask, ScreenedImage("fine", reference.date, *fractions)) if any(fractions) else None


def _read_sensor_differences(reference: ReferencePair) -> Array:
    fine = reference.fine
    fine_cells = fine.fusion_grid.read_sampled_cells(fine.cell_means)[:-1]
    return fine_cells - reference.coarse.read_sampled_cells() + reference.bias[:, 0]


def _detect_outlier_cells(test: _FineTest, block: Block) -> BlockResult:
    signs, fine = block.crop_halo(test.detect_outliers(block.padded_window)), test.reference.fine
    pixel_counts = np.rint(fine.cell_means.read(block.window)[-1] * fine.fusion_grid.ratio**2)
    counts = np.array([np.count_nonzero(signs), pixel_counts.astype(int).sum()])
    return BlockResult(signs, {"counts": counts})


def _delineate_outliers(test: _FineTest, cell_signs: BlockStore, block: Block) -> BlockResult:
    """Mark the pixels in and next to outlier cells that deviate in the direction of the cell."""
    window, ratio = block.padded_window, test.reference.fine.fusion_grid.ratio
    cell_window = compute_cell_window(window, ratio).pad(1)
    signs, mask = cell_signs.read(cell_window), np.zeros(block.window.shape, bool)
    if not signs.any():
        return BlockResult(mask, {"counts": np.zeros(2, int)})
    values = test.reference.fine.read(window)
    low, high = compute_range(test.read_sides(ReferencePair.read_fine_pixels, window))
    excursion = compute_excursion(values, low, high, test.band_scales)
    is_unverifiable = np.isnan(low[0]) & np.isfinite(values[0])
    slices, counts = window.to_slices(compute_pixel_window(cell_window, ratio)), []
    for sign in (1, -1):
        is_outlier = upsample_nearest(dilate(signs == sign), ratio)[slices] & (
            (sign * excursion > GROWTH_FRACTION * test.threshold) | is_unverifiable
        )
        for _ in range(_BUFFER_PIXELS):
            is_outlier = dilate(is_outlier)
        is_outlier = block.crop_halo(is_outlier & np.isfinite(values[0])) & ~mask
        counts.append(is_outlier.sum())
        mask |= is_outlier
    return BlockResult(mask, {"counts": np.array(counts)})
