"""A stage's raster, stored as one file per block."""

from __future__ import annotations

import math
import mmap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from landlens.array_types import Array
from landlens.engine.atomic_files import load_arrays, save_arrays, write_array
from landlens.engine.blocks import Block, BlockResult, assemble_thumbnail
from landlens.geometry.grid import Grid, Window
from landlens.io.backend import Band, Pixels, RasterBackend, mask_nodata
from landlens.io.source import Source

# The leading bytes of a .npy file that name its data type, which may differ between blocks.
_DTYPE_HEADER_SIZE = 32


@dataclass(frozen=True)
class BlockStore:
    """A raster on `grid`, shape (rows, columns) or (bands, rows, columns), in `directory`."""

    grid: Grid
    directory: Path
    block_shape: tuple[int, int]

    def iterate_windows(self) -> Iterator[Window]:
        """Yield the window of each block in row-major order."""
        return self.grid.window.split(*self.block_shape)

    def has_block(self, window: Window) -> bool:
        """Return whether the block at `window` is stored and complete."""
        try:
            self._open_block(window)
        except (OSError, ValueError, EOFError):  # absent, or truncated by a power failure
            return False
        return True

    def write_block(self, block: Block, result: Array | BlockResult) -> None:
        """Store `result` without its halo. The values are written last and mark completion."""
        result = result if isinstance(result, BlockResult) else BlockResult(result)
        path = self._get_block_path(block.window)
        if result.counters or result.thumbnails:
            thumbnails = {
                f"thumbnail {name}": (
                    block.extract_thumbnail(image) if isinstance(image, Pixels) else image
                )
                for name, image in result.thumbnails.items()
            }
            save_arrays(path.with_suffix(".npz"), **result.counters, **thumbnails)
        write_array(path, block.crop_halo(result.values))

    def read(self, window: Window | None = None, fill: float = 0) -> Array:
        """Read any `window`, with the value `fill` outside the grid."""
        window = window or self.grid.window
        interior = window.intersect(self.grid.window)
        band_shape, dtype = self._layout
        shape = (*band_shape, *window.shape)
        values = np.empty(shape, dtype) if interior == window else np.full(shape, fill, dtype)
        for tile in interior.iter_tiles(*self.block_shape):
            block_window, overlap = tile.intersect(self.grid.window), tile.intersect(interior)
            stored = self._map_block(block_window)
            values[..., *overlap.to_slices(window)] = stored[..., *overlap.to_slices(block_window)]
        return values

    def sum_counter(self, name: str) -> Array:
        """Return the sum over all blocks of ``BlockResult.counters[name]``."""
        counts = (self._load_auxiliary_output(window, name) for window in self.iterate_windows())
        return sum(counts, np.zeros((), int))

    def read_thumbnail(self, name: str) -> Array:
        """Return the scene-wide ``BlockResult.thumbnails[name]``: float32, NaN where invalid."""
        block_thumbnails = {
            window: self._load_auxiliary_output(window, f"thumbnail {name}")
            for window in self.iterate_windows()
        }
        return assemble_thumbnail(self.grid, block_thumbnails)

    def as_source(self, nodata: float | None = None) -> Source:
        """Wrap the raster as a `Source`, in which NaN and `nodata` are invalid."""
        band_shape, dtype = self._layout
        backend = _BlockStoreBackend(grid=self.grid, dtype=dtype.name, store=self, nodata=nodata)
        band_count = band_shape[0] if band_shape else 1
        bands = tuple(Band(0, index, f"band {index + 1}") for index in range(band_count))
        return Source("the result", self.grid, (backend,), bands)

    @cached_property
    def _layout(self) -> tuple[tuple[int, ...], np.dtype[np.generic]]:
        """The shape of the non-spatial axes, and the data type."""
        first_block = self._open_block(next(self.iterate_windows()))
        return first_block.shape[:-2], first_block.dtype

    def _get_block_path(self, window: Window) -> Path:
        return self.directory / f"{window.row}_{window.col}.npy"

    def _open_block(self, window: Window) -> Array:
        return np.load(self._get_block_path(window), mmap_mode="r")

    def _map_block(self, window: Window) -> Array:
        """Map a complete block without parsing its header, which dominates small reads."""
        band_shape, dtype = self._layout
        shape = (*band_shape, *window.shape)
        with self._get_block_path(window).open("rb") as stream:
            buffer = mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)
        if f"'{dtype.str}'".encode() not in buffer[:_DTYPE_HEADER_SIZE]:
            return self._open_block(window)
        return np.ndarray(shape, dtype, buffer, len(buffer) - math.prod(shape) * dtype.itemsize)

    def _load_auxiliary_output(self, window: Window, key: str) -> Array:
        return load_arrays(self._get_block_path(window).with_suffix(".npz"), key)[0]


@dataclass(frozen=True, kw_only=True, eq=False)
class _BlockStoreBackend(RasterBackend):
    store: BlockStore
    nodata: float | None

    def read(self, indexes: Sequence[int], window: Window) -> Pixels:
        values = self.store.read(window).reshape(-1, *window.shape)
        if list(indexes) != list(range(len(values))):
            values = values[list(indexes)]
        if self.nodata is None:
            return mask_nodata(values, np.ones(window.shape, bool))
        return mask_nodata(values, (values != self.nodata).all(axis=0))

    def compute_fingerprint(self) -> str:
        return str(self.store.directory)
