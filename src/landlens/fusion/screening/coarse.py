"""Screening of a coarse image against its neighbours in time and the fine image of its date."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise

import numpy as np

from landlens.array_types import Array
from landlens.engine.block_engine import BlockEngine
from landlens.engine.blocks import Block, BlockResult
from landlens.fusion.inputs.image_pairs import CELL_BLOCK_SHAPE, CoarseImage, FineImage
from landlens.fusion.screening.excursions import (
    GROWTH_RADIUS,
    ScreenedImage,
    compute_dispersion,
    compute_excursion,
    compute_range,
    grow_outliers,
    is_confirmed,
)
from landlens.geometry.grid import Window

# The number of images on each side with which an image is compared.
NEIGHBOUR_COUNT = 2

# The threshold is this multiple of the usual change between the neighbours, and at least
# `_MIN_THRESHOLD` standard deviations.
_DISPERSION_FACTOR = 6.0
_MIN_THRESHOLD = 0.8
# No seasonal change brightens all bands by this many standard deviations and then reverts. Beyond
# `_MAX_CLOUD_INTERVAL_DAYS`, the threshold grows like a random walk.
_MULTIBAND_THRESHOLD = 4.0
# A change that lasts from one neighbour to the other may be real: a flood can recede in a week.
_MAX_SHADOW_INTERVAL_DAYS = 4
_MAX_CLOUD_INTERVAL_DAYS = 16
# Within this interval, an excursion that lasts for two images is not yet persistent.
_MAX_REPEAT_INTERVAL_DAYS = 4


@dataclass(frozen=True, eq=False)
class _CoarseTest:
    """The neighbours of `image`, nearest first, and the thresholds that apply to it."""

    image: CoarseImage
    before: Sequence[CoarseImage]
    after: Sequence[CoarseImage]
    fine: FineImage | None
    band_scales: Array
    threshold: float

    def detect_outliers(self, window: Window) -> Array:
        """Return +1 for cloud, -1 for shadow and 0 otherwise, for a window of cells."""
        sides = [[image.read_cells(window) for image in side] for side in (self.before, self.after)]
        intervals = list(map(self._compute_intervals, (self.before, self.after), sides))
        low, high = self._compute_expected_range(sides)
        excursion = compute_excursion(self.image.read_cells(window), low, high, self.band_scales)
        if self.fine:
            fine_cells = self.fine.cell_means.read(window, np.nan)[:-1]
            fine_excursion = compute_excursion(fine_cells, low, high, self.band_scales)
            excursion[is_confirmed(excursion, fine_excursion)] = 0

        max_interval, min_interval = np.maximum(*intervals), np.minimum(*intervals)
        is_two_sided = np.isfinite(max_interval)
        is_cloud_testable = np.where(
            is_two_sided,
            max_interval <= _MAX_CLOUD_INTERVAL_DAYS,
            min_interval <= _MAX_SHADOW_INTERVAL_DAYS,
        )
        cloud_threshold = np.where(is_cloud_testable, self.threshold, np.inf)
        if len(self.band_scales) > 1:
            interval_factor = np.sqrt(np.maximum(max_interval / _MAX_CLOUD_INTERVAL_DAYS, 1))
            cloud_threshold = np.minimum(cloud_threshold, _MULTIBAND_THRESHOLD * interval_factor)
        shadow_threshold = np.where(
            max_interval <= _MAX_SHADOW_INTERVAL_DAYS, self.threshold, np.inf
        )
        return grow_outliers(excursion / np.where(excursion > 0, cloud_threshold, shadow_threshold))

    def _compute_expected_range(self, sides: Sequence[Sequence[Array]]) -> tuple[Array, Array]:
        low, high = compute_range(
            np.where(np.isnan(side[0]), side[-1], side[0]) for side in sides if side
        )
        intervals = [
            abs(image.date - self.image.date).days for image in (*self.before, *self.after)
        ]
        if len(intervals) < 2 * NEIGHBOUR_COUNT or max(intervals) > _MAX_REPEAT_INTERVAL_DAYS:
            return low, high
        # The range of the median of five images. NaN is sorted last.
        ranked = np.sort([*sides[0], *sides[1]], axis=0)
        return np.fmin(low, ranked[1]), np.fmin(
            high, np.where(np.isnan(ranked[3]), high, ranked[2])
        )

    def _compute_intervals(self, images: Sequence[CoarseImage], cells: Sequence[Array]) -> Array:
        """Return the days to the nearest valid cell of one side, or infinity."""
        intervals = np.array(np.inf)
        for image, values in zip(images[::-1], cells[::-1], strict=True):
            days = abs(image.date - self.image.date).days
            intervals = np.where(np.isnan(values[0]), intervals, days)
        return intervals


def screen_coarse_image(
    engine: BlockEngine,
    image: CoarseImage,
    before: Sequence[CoarseImage],
    after: Sequence[CoarseImage],
    fine: FineImage | None,
    band_scales: Array,
) -> tuple[CoarseImage, ScreenedImage | None]:
    """Remove the cells that neither the neighbours nor the `fine` image of the same date show."""
    fusion_grid = image.fusion_grid
    if len(before) + len(after) < 2:
        return image, None
    samples = [neighbour.read_sampled_cells() for neighbour in (*before[::-1], *after)]
    dispersions = [
        compute_dispersion(first - second, band_scales) for first, second in pairwise(samples)
    ]
    dispersion = np.median(
        [dispersion for dispersion in dispersions if not np.isnan(dispersion)] or [np.inf]
    )
    threshold = max(_DISPERSION_FACTOR * float(dispersion), _MIN_THRESHOLD)
    cell_means = engine.map_blocks(
        f"Screening {image.date}",
        partial(_screen_block, _CoarseTest(image, before, after, fine, band_scales, threshold)),
        fusion_grid.cell_grid,
        halo=GROWTH_RADIUS + 1,
        shape=CELL_BLOCK_SHAPE,
        name=f"screened_coarse_{image.date}",
    )
    cloud_count, shadow_count, valid_count = cell_means.sum_counter("cell_counts").tolist()
    if not cloud_count + shadow_count:
        return image, None
    remaining_fraction = 1 - (cloud_count + shadow_count) / valid_count
    return (
        replace(
            image, cell_means=cell_means, clear_fraction=image.clear_fraction * remaining_fraction
        ),
        ScreenedImage("coarse", image.date, cloud_count / valid_count, shadow_count / valid_count),
    )


def _screen_block(test: _CoarseTest, block: Block) -> BlockResult:
    signs = block.crop_halo(test.detect_outliers(block.padded_window))
    cells = test.image.cell_means.read(block.window)
    counts = np.array([(signs > 0).sum(), (signs < 0).sum(), (cells[-1] > 0).sum()])
    cells[:-1, signs != 0], cells[-1, signs != 0] = np.nan, 0
    return BlockResult(cells, {"cell_counts": counts})
