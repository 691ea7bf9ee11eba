"""The input and output of a block function, block shapes and thumbnails."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from landlens.array_types import Array
from landlens.geometry.grid import Grid, Window
from landlens.io.backend import Pixels
from landlens.io.resampling import Resampling
from landlens.io.source import Source
from landlens.numerics.integers import ceil_divide

_DEFAULT_BLOCK_SIZE = 1024
_MAX_BLOCK_VALUES = 1 << 24
_MAX_BLOCK_WIDTH = 16384
_MAX_THUMBNAIL_SIZE = 1600


@dataclass(frozen=True)
class Block:
    """One unit of work: a window of `grid` with `halo` pixels of context on each edge."""

    grid: Grid
    window: Window
    halo: int = 0

    @property
    def padded_window(self) -> Window:
        """The window including its halo."""
        return self.window.pad(self.halo)

    def read(self, source: Source, resampling: Resampling = "bilinear") -> Pixels:
        """Read the padded window. Pixels outside `source` are invalid."""
        return source.read(self.grid, self.padded_window, resampling)

    def crop_halo(self, values: Array) -> Array:
        """Remove the halo from the last two axes of `values`, if it is present."""
        if values.shape[-2:] == self.window.shape:
            return values
        if values.shape[-2:] != self.padded_window.shape:
            raise ValueError(
                f"values must end in shape {self.window.shape} or {self.padded_window.shape}; "
                f"got {values.shape}"
            )
        return values[..., *self.window.to_slices(self.padded_window)]

    def extract_thumbnail(self, pixels: Pixels, bands: Sequence[int] | None = None) -> Array:
        """Return this block's part of the scene thumbnail: float32, NaN where invalid."""
        step = compute_thumbnail_step(self.grid)
        slices = np.s_[..., -self.window.row % step :: step, -self.window.col % step :: step]
        values, valid = self.crop_halo(pixels.values)[slices], self.crop_halo(pixels.valid)[slices]
        values = values if bands is None else values[list(bands)]
        return np.where(valid, values.astype(np.float32), np.float32(np.nan))


@dataclass(frozen=True)
class BlockResult:
    """A block of a stage's raster, with auxiliary outputs that avoid another pass."""

    values: Array
    # Summed over all blocks. Integers make the sum independent of the block order.
    counters: Mapping[str, Array] = field(default_factory=dict)
    # Block-sized pixels, or `Block.extract_thumbnail` of them. Only the thumbnail is stored.
    thumbnails: Mapping[str, Pixels | Array] = field(default_factory=dict)


def compute_block_shape(
    grid: Grid, sources: Sequence[Source], halo: int, plane_count: int | None = None
) -> tuple[int, int]:
    """Return a (height, width) that bounds memory and matches the storage layout of `sources`.

    `plane_count` is the number of values held per pixel; it defaults to the total band count.
    """
    plane_count = plane_count or max(sum(source.band_count for source in sources), 1)
    size = max(math.isqrt(_MAX_BLOCK_VALUES // plane_count) // 64 * 64, 64)
    size = max(min(_DEFAULT_BLOCK_SIZE, size), 4 * halo)
    if not any(source.is_striped for source in sources) or grid.width <= size:
        return size, size
    # Square blocks would decode each strip once per block column.
    min_height = max(6 * halo, 16)
    width = min(grid.width, _MAX_BLOCK_WIDTH, max(2 * size * size // min_height, size))
    width = ceil_divide(grid.width, ceil_divide(grid.width, width))
    return max(size * size // width, min_height), width


def compute_thumbnail_step(grid: Grid) -> int:
    """Return the number of `grid` pixels per thumbnail pixel along each axis."""
    return ceil_divide(max(grid.shape), _MAX_THUMBNAIL_SIZE)


def assemble_thumbnail(grid: Grid, block_thumbnails: Mapping[Window, Array]) -> Array:
    """Combine the results of `Block.extract_thumbnail` into one array."""
    step = compute_thumbnail_step(grid)
    band_shape = next(iter(block_thumbnails.values())).shape[:-2]
    thumbnail = np.full((*band_shape, *grid.downsample(step).shape), np.nan, np.float32)
    for window, values in block_thumbnails.items():
        row, column = ceil_divide(window.row, step), ceil_divide(window.col, step)
        thumbnail[..., row : row + values.shape[-2], column : column + values.shape[-1]] = values
    return thumbnail
