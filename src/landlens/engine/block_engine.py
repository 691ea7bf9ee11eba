"""The loop over a scene's blocks.

A block function must be pure and picklable (a module-level function or a `partial` of one), and
the value that it gives a pixel must not depend on the block that contains the pixel.
"""

from __future__ import annotations

import ctypes
import platform
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from types import TracebackType
from typing import Any, Self, TypeVar

from landlens import limits
from landlens.array_types import Array
from landlens.engine.block_store import BlockStore
from landlens.engine.blocks import Block, BlockResult, assemble_thumbnail, compute_block_shape
from landlens.engine.executors import DaskExecutor, ThreadExecutor, get_default_worker_count
from landlens.engine.progress import track_progress
from landlens.errors import InputError
from landlens.geometry.grid import Grid, Window
from landlens.io.gdal.dataset_pool import close_idle_datasets
from landlens.io.gdal.tile_cache import TILE_CACHE
from landlens.io.resampling import Resampling
from landlens.io.source import Source
from landlens.numerics.integers import ceil_divide

ItemT = TypeVar("ItemT")
ResultT = TypeVar("ResultT")

_MIN_BLOCK_SIZE = 16
# A stage with fewer blocks allocates too little to justify trimming the heap.
_MIN_BLOCKS_FOR_TRIM = 9


class BlockEngine:
    """Context manager that runs stages in parallel. `map_blocks` requires `cache_directory`."""

    def __init__(
        self,
        cache_directory: Path | None = None,
        *,
        workers: int | None = None,
        scheduler: Any = None,
        block_size: int | None = None,
        quiet: bool = False,
    ) -> None:
        if workers is not None and workers < 1:
            raise InputError(f"`workers` must be at least 1; got {workers}.")
        if block_size is not None and block_size < _MIN_BLOCK_SIZE:
            raise InputError(f"`block_size` must be at least {_MIN_BLOCK_SIZE}; got {block_size}.")
        self.cache_directory = cache_directory
        self.workers = workers or get_default_worker_count()
        self.block_size = block_size
        self.quiet = quiet
        self._executor = (
            ThreadExecutor(self.workers) if scheduler is None else DaskExecutor(scheduler)
        )
        self._stage_count = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        exception_type: type[BaseException] | None,
        exception: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self._executor.close()
        close_idle_datasets()

    def map_items(
        self, label: str, function: Callable[[ItemT], ResultT], items: Sequence[ItemT]
    ) -> Iterator[ResultT]:
        """Apply `function` to `items` in parallel, and yield the results in order."""
        return track_progress(self._executor.map(function, items), len(items), label, self.quiet)

    def collect_blocks(
        self,
        label: str,
        function: Callable[[Block], ResultT],
        grid: Grid,
        *,
        halo: int = 0,
        sources: Sequence[Source] = (),
        plane_count: int | None = None,
        windows: Sequence[Window] | None = None,
    ) -> Iterator[ResultT]:
        """Yield the result of `function` for each block of `grid`, or for each of `windows`.

        `sources` and `plane_count` determine the block shape; see `compute_block_shape`.
        """
        limits.PIXELS.validate_count(grid.window.size, "The scene")
        if windows is None:
            shape = self.select_block_shape(grid, sources, halo, plane_count)
            windows = list(grid.window.split(*shape))
        return self.map_items(label, partial(_apply_to_window, function, grid, halo), windows)

    def map_blocks(
        self,
        label: str,
        function: Callable[[Block], Array | BlockResult],
        grid: Grid,
        *,
        halo: int = 0,
        sources: Sequence[Source] = (),
        plane_count: int | None = None,
        multiple_of: int = 1,
        shape: tuple[int, int] | None = None,
        name: str | None = None,
    ) -> BlockStore:
        """Compute a raster block by block, reusing the blocks of an interrupted run.

        Parameters
        ----------
        label : str
            Text of the progress bar.
        function : callable
            Returns the values of a block, with or without its halo.
        grid : Grid
            Grid of the result.
        halo : int
            Pixels of context on each edge of a block.
        sources, plane_count
            Determine the block shape; see `compute_block_shape`.
        multiple_of : int
            The block height and width are rounded up to a multiple of this.
        shape : tuple of int, optional
            Explicit block shape.
        name : str, optional
            Cache key. Unnamed stages are identified by their order, so a stage that a resumed
            run might skip must have a name.
        """
        shape = shape or self.select_block_shape(grid, sources, halo, plane_count)
        height, width = (ceil_divide(size, multiple_of) * multiple_of for size in shape)
        directory = self.create_stage_directory(f"{height}x{width}", name)
        store = BlockStore(grid, directory, (height, width))
        pending = [window for window in store.iterate_windows() if not store.has_block(window)]
        write_block = partial(_write_block, function, store)
        for _ in self.collect_blocks(label, write_block, grid, halo=halo, windows=pending):
            pass
        if len(pending) >= _MIN_BLOCKS_FOR_TRIM:
            release_memory()
        return store

    def read_thumbnail(
        self, source: Source, grid: Grid | None = None, resampling: Resampling = "nearest"
    ) -> Array:
        """Subsample `source` on `grid` to at most 1600 pixels: float32, NaN where invalid."""
        grid = grid or source.grid
        read_block = partial(_read_block_thumbnail, source, resampling)
        thumbnails = self.collect_blocks("Reading preview", read_block, grid, sources=[source])
        return assemble_thumbnail(grid, dict(thumbnails))

    def create_stage_directory(self, layout: str, name: str | None = None) -> Path:
        """Create the cache directory of the next stage, specific to the block `layout`."""
        if self.cache_directory is None:
            raise ValueError("storing blocks requires a cache_directory; got None")
        if name is None:
            self._stage_count += 1
            name = f"stage{self._stage_count}"
        directory = self.cache_directory / f"{name}_{layout}"
        directory.mkdir(exist_ok=True)
        return directory

    def select_block_shape(
        self,
        grid: Grid,
        sources: Sequence[Source] = (),
        halo: int = 0,
        plane_count: int | None = None,
    ) -> tuple[int, int]:
        """Return the shape that `block_size` requests, or else the computed default."""
        limits.PIXELS.validate_count(grid.window.size, "The scene")
        if self.block_size:
            return self.block_size, self.block_size
        return compute_block_shape(grid, sources, halo, plane_count)


def release_memory() -> None:
    """Return freed memory to the system. glibc retains it per thread, so stage peaks would sum."""
    TILE_CACHE.clear()
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def _apply_to_window(
    function: Callable[[Block], ResultT], grid: Grid, halo: int, window: Window
) -> ResultT:
    return function(Block(grid, window, halo))


def _write_block(
    function: Callable[[Block], Array | BlockResult], store: BlockStore, block: Block
) -> None:
    store.write_block(block, function(block))


def _read_block_thumbnail(
    source: Source, resampling: Resampling, block: Block
) -> tuple[Window, Array]:
    return block.window, block.extract_thumbnail(block.read(source, resampling))
