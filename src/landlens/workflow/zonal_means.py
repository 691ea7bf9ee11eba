"""Means of pixel values per zone."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import shapely

from landlens.array_types import Array
from landlens.engine.block_engine import BlockEngine
from landlens.engine.block_store import BlockStore
from landlens.engine.blocks import Block
from landlens.geometry.features import transform_to_pixels
from landlens.io.vector.rasterised_source import RasterisedBackend
from landlens.workflow.zonal_statistics import Zones

# Fixed, so that the summation order does not depend on the block size.
_WINDOW_SIZE = 512
# A circle of this radius, half a pixel's diagonal, always contains a pixel centre.
_PIXEL_CIRCUMRADIUS = 0.71

ColumnFunction = Callable[..., Sequence[Array]]


class RasterisedZones:
    """Zones as sets of pixels. A pixel belongs to every zone that covers its centre."""

    def __init__(self, zones: Zones) -> None:
        self.zones = zones
        pixel_polygons = transform_to_pixels(zones.features.geometries, zones.grid)
        polygons = _expand_small_polygons(pixel_polygons)
        group_indices = _assign_disjoint_groups(polygons)
        codes = np.arange(1, len(polygons) + 1, dtype=np.int32)
        self._groups = [
            RasterisedBackend(
                grid=zones.grid, dtype="int32", geometries=polygons[members], codes=codes[members]
            )
            for members in (group_indices == index for index in np.unique(group_indices))
        ]

    def compute_means(
        self,
        engine: BlockEngine,
        stores: Sequence[BlockStore],
        compute_columns: ColumnFunction,
        column_count: int,
    ) -> Array:
        """Average per-pixel values over each zone, ignoring NaN.

        Parameters
        ----------
        engine : BlockEngine
            Runs the windows.
        stores : sequence of BlockStore
            The rasters, on the grid of the zones.
        compute_columns : callable
            A picklable function from the values of each store, with shape (bands, pixels), to
            `column_count` float arrays of shape (pixels,).
        column_count : int
            Number of arrays that `compute_columns` returns.

        Returns
        -------
        numpy.ndarray
            Shape (zones, column_count). NaN where a zone has no valid pixel.
        """
        sum_block = partial(_sum_block, self._groups, stores, compute_columns)
        grid = self.zones.grid
        windows = list(grid.window.split(_WINDOW_SIZE, _WINDOW_SIZE))
        totals = np.zeros((2, len(self.zones), column_count))
        for block_totals in engine.collect_blocks("Zones", sum_block, grid, windows=windows):
            for zone_indices, sums_and_counts in block_totals:
                totals[:, zone_indices] += sums_and_counts
        with np.errstate(invalid="ignore"):
            return totals[0] / totals[1]


def _expand_small_polygons(polygons: Array) -> Array:
    """Add one enclosing pixel to each polygon that might contain no pixel centre."""
    eroded = shapely.buffer(polygons, -_PIXEL_CIRCUMRADIUS)
    is_small = shapely.is_empty(eroded) & ~shapely.is_empty(polygons)
    x, y = np.floor(shapely.get_coordinates(shapely.point_on_surface(polygons[is_small]))).T
    polygons = polygons.copy()
    polygons[is_small] = shapely.union(polygons[is_small], shapely.box(x, y, x + 1, y + 1))
    return polygons


def _assign_disjoint_groups(polygons: Array) -> Array:
    """Return group indices such that overlapping polygons differ, by greedy graph colouring."""
    pairs = shapely.STRtree(polygons).query(polygons, "intersects")
    pairs = pairs[:, pairs[0] > pairs[1]]
    later, earlier = pairs[:, ~shapely.touches(*polygons[pairs])]
    group_indices = np.zeros(len(polygons), int)
    indices, starts = np.unique(later, return_index=True)
    for index, neighbours in zip(indices, np.split(earlier, starts)[1:], strict=True):
        group_indices[index] = min(set(range(len(neighbours) + 1)) - set(group_indices[neighbours]))
    return group_indices


def _sum_block(
    groups: Sequence[RasterisedBackend],
    stores: Sequence[BlockStore],
    compute_columns: ColumnFunction,
    block: Block,
) -> list[tuple[Array, Array]]:
    """Return, per group, the zone indices in `block` and their (2, zones, columns) totals."""
    totals, stored_values = [], [store.read(block.window) for store in stores]
    for group in groups:
        codes = group.read([0], block.window).values[0]
        if not codes.any():
            continue
        zone_indices, bins = np.unique(codes[codes > 0] - 1, return_inverse=True)
        columns = compute_columns(*(values[:, codes > 0] for values in stored_values))
        sums = [np.bincount(bins, np.nan_to_num(column)) for column in columns]
        counts = [np.bincount(bins, np.isfinite(column)) for column in columns]
        totals.append((zone_indices, np.array([sums, counts]).swapaxes(1, 2)))
    return totals
