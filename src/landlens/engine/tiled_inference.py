"""Inference on overlapping tiles that are anchored to the scene and blended.

Each tile is computed once, by the block that contains its origin, and is stored multiplied by its
blending weights. Reading sums the tiles in a fixed order, so the result is independent of the
block size.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import product
from pathlib import Path

import numpy as np

from landlens.array_types import Array
from landlens.engine.atomic_files import write_array
from landlens.engine.block_engine import BlockEngine
from landlens.engine.block_store import BlockStore
from landlens.engine.blocks import Block, BlockResult
from landlens.errors import InputError
from landlens.geometry.grid import Grid, Window
from landlens.io.backend import Pixels
from landlens.io.resampling import Resampling
from landlens.io.source import Source

# The fraction of the overlap, next to a tile's edge, in which that tile has zero weight.
_ZERO_WEIGHT_FRACTION = 0.2


@dataclass(frozen=True)
class Tiling:
    """Tiles of `size` pixels that overlap by `overlap`, with a stride divisible by `multiple`.

    The last tile along each axis extends to the scene edge, so it measures 0.5 to 1.5 `size`.
    """

    size: int = 512
    overlap: int = 32
    multiple: int = 32

    def __post_init__(self) -> None:
        if self.multiple < 1 or not 0 <= self.overlap <= self.stride or self.stride < 1:
            raise InputError(
                f"A tile size of {self.size} pixels is too small for an overlap of "
                f"{self.overlap} pixels. Use a larger tile size."
            )

    @property
    def stride(self) -> int:
        return (self.size - self.overlap) // self.multiple * self.multiple

    def find_tiles(self, window: Window, scene: Window) -> list[Window]:
        """Return the tiles of `scene` that intersect `window`, in row-major order."""
        row_spans = self._find_spans(window.row, window.bottom, scene.height)
        column_spans = self._find_spans(window.col, window.right, scene.width)
        return [
            Window(rows.start, columns.start, len(rows), len(columns))
            for rows, columns in product(row_spans, column_spans)
        ]

    def apply_blend_weights(self, values: Array, tile: Window, scene: Window) -> None:
        """Taper `values` in place towards each adjacent tile. The weights of all tiles sum to 1."""
        if not self.overlap:
            return
        position = (np.arange(self.overlap, dtype=np.float32) + 0.5) / self.overlap
        position = (position - _ZERO_WEIGHT_FRACTION) / (1 - 2 * _ZERO_WEIGHT_FRACTION)
        ramp = np.sin(np.clip(position, 0, 1) * (np.pi / 2)) ** 2
        for view, start, stop, length in (
            (values, tile.col, tile.right, scene.width),
            (values.swapaxes(-1, -2), tile.row, tile.bottom, scene.height),
        ):
            if start > 0:
                view[..., : self.overlap] *= ramp
            if stop < length:
                view[..., -self.overlap :] *= 1 - ramp

    def _find_spans(self, start: int, stop: int, length: int) -> list[range]:
        stride, size = self.stride, self.stride + self.overlap
        last = max((length - self.overlap + stride // 2) // stride, 1) - 1
        first = min(max((start - size) // stride + 1, 0), last)
        return [
            range(index * stride, length if index == last else index * stride + size)
            for index in range(first, min((stop - 1) // stride, last) + 1)
        ]


def map_tiles(
    engine: BlockEngine,
    label: str,
    predict: Callable[..., Array],
    grid: Grid,
    inputs: Sequence[Source],
    tiling: Tiling,
    *,
    channel_count: int | None = None,
    required_input_count: int | None = None,
    resampling: Resampling = "bilinear",
    thumbnails: Mapping[str, tuple[int, Sequence[int]]] | None = None,
    name: str | None = None,
) -> BlockStore:
    """Apply `predict` to overlapping tiles and blend the results.

    Parameters
    ----------
    engine, label, grid, name
        As in `BlockEngine.map_blocks`.
    predict : callable
        Pure and picklable. It receives one `Pixels` per input, padded by reflection to a multiple
        of ``tiling.multiple``, and returns an array of that size. Tiles without valid pixels are
        skipped.
    inputs : sequence of Source
        Rasters to read onto `grid`.
    tiling : Tiling
        Tile size and overlap.
    channel_count : int, optional
        Number of output channels. By default the result has shape (rows, columns).
    required_input_count : int, optional
        A pixel is valid if it is valid in this many leading `inputs`; by default, in all.
    resampling : str
        Resampling method for `inputs`.
    thumbnails : mapping, optional
        Maps a thumbnail name to an input index and band indices.

    Returns
    -------
    BlockStore
        float32 predictions, NaN at invalid pixels.
    """
    directory = engine.create_stage_directory(f"tiles{tiling.stride}+{tiling.overlap}", name)
    tile_store = _TileStore(directory, tiling, grid.window, channel_count)
    predict_block = partial(
        _predict_block,
        predict,
        tile_store,
        inputs,
        required_input_count,
        resampling,
        thumbnails or {},
    )
    valid = engine.map_blocks(
        label, predict_block, grid, sources=inputs, multiple_of=tiling.stride, name=name
    )
    return _BlendedBlockStore(grid, valid.directory, valid.block_shape, tile_store)


@dataclass(frozen=True)
class _TileStore:
    """Weighted tiles. A tile is final only after the block that computes it has been stored."""

    directory: Path
    tiling: Tiling
    scene: Window
    channel_count: int | None

    @property
    def band_shape(self) -> tuple[int, ...]:
        return () if self.channel_count is None else (self.channel_count,)

    def save_tile(self, tile: Window, values: Array) -> None:
        write_array(self._get_tile_path(tile), values)

    def load_tile(self, tile: Window) -> Array | None:
        path = self._get_tile_path(tile)
        return np.load(path, mmap_mode="r") if path.exists() else None

    def _get_tile_path(self, tile: Window) -> Path:
        return self.directory / f"{tile.row}_{tile.col}.npy"


@dataclass(frozen=True)
class _BlendedBlockStore(BlockStore):
    tile_store: _TileStore

    def read(self, window: Window | None = None, fill: float = 0) -> Array:
        window = window or self.grid.window
        interior = window.intersect(self.grid.window)
        result = np.zeros((*self.tile_store.band_shape, *window.shape), np.float32)
        if interior != window:
            result[...] = fill
            result[..., *interior.to_slices(window)] = 0
        if not interior.size:
            return result
        for tile in self.tile_store.tiling.find_tiles(interior, self.grid.window):
            overlap, values = tile.intersect(interior), self.tile_store.load_tile(tile)
            contribution = np.nan if values is None else values[..., *overlap.to_slices(tile)]
            result[..., *overlap.to_slices(window)] += contribution
        return result

    @cached_property
    def _layout(self) -> tuple[tuple[int, ...], np.dtype[np.generic]]:
        return self.tile_store.band_shape, np.dtype(np.float32)


def _predict_block(
    predict: Callable[..., Array],
    tile_store: _TileStore,
    inputs: Sequence[Source],
    required_input_count: int | None,
    resampling: Resampling,
    thumbnails: Mapping[str, tuple[int, Sequence[int]]],
    block: Block,
) -> BlockResult:
    """Store the tiles whose origin is in `block`, and return the block's validity mask."""
    window, tiling = block.window, tile_store.tiling
    tiles = [
        tile
        for tile in tiling.find_tiles(window, tile_store.scene)
        if tile.row >= window.row and tile.col >= window.col
    ]
    bottom = max(tile.bottom for tile in [window, *tiles])
    right = max(tile.right for tile in [window, *tiles])
    extent = Window(window.row, window.col, bottom - window.row, right - window.col)
    images = [source.read(block.grid, extent, resampling) for source in inputs]
    valid = np.logical_and.reduce([image.valid for image in images[:required_input_count]])
    for tile in tiles:
        slices = tile.to_slices(extent)
        if not valid[slices].any():
            continue
        scores = predict(*(_extract_tile(image, slices, tiling.multiple) for image in images))
        scores = scores[..., : tile.height, : tile.width]
        scores = np.array(scores.reshape(*tile_store.band_shape, *tile.shape), np.float32)
        if not valid[slices].all():
            scores[..., ~valid[slices]] = np.nan
        tiling.apply_blend_weights(scores, tile, tile_store.scene)
        tile_store.save_tile(tile, scores)
    slices = window.to_slices(extent)
    block_thumbnails = {
        name: block.extract_thumbnail(_extract_tile(images[input_index], slices, 1), bands)
        for name, (input_index, bands) in thumbnails.items()
    }
    return BlockResult(valid[slices], thumbnails=block_thumbnails)


def _extract_tile(image: Pixels, slices: tuple[slice, slice], multiple: int) -> Pixels:
    """Crop `image` to `slices`, and pad it by reflection to a size divisible by `multiple`."""
    values, valid = image.values[:, *slices], image.valid[slices]
    padding = [(0, -size % multiple) for size in valid.shape]
    if not any(after for _, after in padding):
        return Pixels(values, valid)
    return Pixels(
        np.pad(values, [(0, 0), *padding], "symmetric"), np.pad(valid, padding, "symmetric")
    )
