"""Mirror padding of a block store, which gives a network context at the scene boundary."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from landlens.array_types import Array
from landlens.engine.block_store import BlockStore
from landlens.engine.tiled_inference import Tiling
from landlens.geometry.grid import Grid, Window
from landlens.numerics.integers import ceil_divide

_PADDING = 16


def add_mirror_padding(store: BlockStore, tiling: Tiling | None = None) -> BlockStore:
    """Return a view of `store` that is extended by reflection on each edge.

    With `tiling`, the bottom and right edges are extended further, until all tiles have one size.
    """
    window = store.grid.window.pad(_PADDING)
    if tiling:
        height, width = (
            max(ceil_divide(length - tiling.overlap, tiling.stride), 1) * tiling.stride
            + tiling.overlap
            for length in window.shape
        )
        window = window._replace(height=height, width=width)
    grid = store.grid.crop(window)
    return _OffsetBlockStore(grid, store.directory, store.block_shape, store, -_PADDING)


def remove_mirror_padding(store: BlockStore, grid: Grid) -> BlockStore:
    """Return a view of `store` on `grid`, the grid to which `add_mirror_padding` was applied."""
    return _OffsetBlockStore(grid, store.directory, store.block_shape, store, _PADDING)


@dataclass(frozen=True)
class _OffsetBlockStore(BlockStore):
    """A view of `parent`, reflected at its edges, whose origin is at (`offset`, `offset`)."""

    parent: BlockStore
    offset: int

    def read(self, window: Window | None = None, fill: float = 0) -> Array:
        window = window or self.grid.window
        interior = window.intersect(self.grid.window)
        band_shape, dtype = self._layout
        result = np.full((*band_shape, *window.shape), fill, dtype)
        if not interior.size:
            return result
        rows, columns = (
            _reflect_indices(np.arange(start, start + count) + self.offset, length)
            for start, count, length in zip(
                interior[:2], interior.shape, self.parent.grid.shape, strict=True
            )
        )
        top, left = int(rows.min()), int(columns.min())
        bounds = Window(top, left, int(np.ptp(rows)) + 1, int(np.ptp(columns)) + 1)
        values = self.parent.read(bounds)
        if self.offset < 0:
            values = values.take(rows - top, axis=-2).take(columns - left, axis=-1)
        result[..., *interior.to_slices(window)] = values
        return result

    @cached_property
    def _layout(self) -> tuple[tuple[int, ...], np.dtype[np.generic]]:
        return self.parent._layout


def _reflect_indices(indices: Array, length: int) -> Array:
    indices = indices % (2 * length)
    return np.minimum(indices, 2 * length - 1 - indices)
