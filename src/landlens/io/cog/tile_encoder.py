"""Compression of a raster's tiles and their overviews, one chunk of tiles at a time."""

from __future__ import annotations

import uuid
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from affine import Affine
from rasterio.io import MemoryFile

from landlens.array_types import Array
from landlens.geometry.grid import Window
from landlens.io.cog.tiff_header import (
    TILE_BYTE_COUNTS,
    TILE_OFFSETS,
    frame_tile,
    parse_first_directory,
)
from landlens.io.gdal.dataset_pool import create_gdal_env
from landlens.numerics.integers import ceil_divide

TILE_SIZE = 512
# A chunk is 4 x 4 tiles, which are reduced twice, to one tile.
LEVELS_PER_CHUNK = 2
CHUNK_SIZE = TILE_SIZE << LEVELS_PER_CHUNK


class EncodedTile(NamedTuple):
    """The position of a tile in the pyramid, and of its framed bytes in a spool file."""

    level: int
    row: int
    col: int
    path: Path
    offset: int
    size: int


@dataclass(frozen=True, eq=False)
class TileEncoder:
    """A picklable function that encodes chunks of a raster into spool files in `directory`.

    Attributes
    ----------
    read : callable
        Returns a window of the full-resolution raster.
    shape : tuple of int
        Height and width of the raster.
    profile : mapping
        Rasterio creation options of a single-tile GeoTIFF.
    downsample : callable
        Halves the height and width of an array of shape (bands, rows, columns).
    """

    read: Callable[[Window], Array]
    shape: tuple[int, int]
    profile: Mapping[str, Any]
    downsample: Callable[[Array], Array]
    directory: Path

    @property
    def level_count(self) -> int:
        """The number of resolution levels. The last has a single tile."""
        return (ceil_divide(max(self.shape), TILE_SIZE) - 1).bit_length() + 1

    def get_level_window(self, level: int) -> Window:
        """Return the extent of the raster, downsampled `level` times."""
        return Window(0, 0, *(ceil_divide(size, 1 << level) for size in self.shape))

    def encode_chunk(self, base_level: int, chunk: Window) -> list[EncodedTile]:
        """Encode `chunk` of `base_level` and its overviews, and store its reduced values.

        The chunks of the previous base level must be complete.
        """
        level = min(base_level + LEVELS_PER_CHUNK, self.level_count - 1)
        row, col = chunk.row >> LEVELS_PER_CHUNK, chunk.col >> LEVELS_PER_CHUNK
        tiles: list[EncodedTile] = []
        # The name is unique because a cluster may run one task twice concurrently.
        path = self.directory / uuid.uuid4().hex
        with create_gdal_env(), path.open("wb") as spool:
            values = self._encode_tree(base_level, level, row, col, spool, tiles)
        if level < self.level_count - 1:
            path.with_suffix(".raw").write_bytes(values.tobytes())
            path.with_suffix(".raw").replace(self._get_reduced_path(level, row, col))
        return tiles

    def _encode_tree(
        self,
        base_level: int,
        level: int,
        row: int,
        col: int,
        spool: BinaryIO,
        tiles: list[EncodedTile],
    ) -> Array:
        """Encode the tile at pixel (`row`, `col`) of `level` and its descendants; return it."""
        window = Window(row, col, TILE_SIZE, TILE_SIZE).intersect(self.get_level_window(level))
        shape, dtype = (self.profile["count"], *window.shape), self.profile["dtype"]
        if level == base_level > 0:
            return np.fromfile(self._get_reduced_path(level, row, col), dtype).reshape(shape)
        if level == 0:
            values = self.read(window).reshape(shape)
        else:
            values = np.empty(shape, dtype)
            for quadrant in window.split(TILE_SIZE // 2, TILE_SIZE // 2):
                child = self._encode_tree(
                    base_level, level - 1, 2 * quadrant.row, 2 * quadrant.col, spool, tiles
                )
                values[:, *quadrant.to_slices(window)] = self.downsample(child)
        data = frame_tile(self._compress_tile(values))
        tiles.append(EncodedTile(level, row, col, Path(spool.name), spool.tell(), len(data)))
        spool.write(data)
        return values

    def _compress_tile(self, values: Array) -> bytes:
        """Let GDAL encode a single-tile file in memory, and extract the tile."""
        _, height, width = values.shape
        with MemoryFile() as file:
            with file.open(
                height=height, width=width, transform=Affine.scale(2), **self.profile
            ) as dataset:
                dataset.write(values)
            content = bytes(file.getbuffer())
        fields = parse_first_directory(content)
        offset, size = (
            int.from_bytes(fields[tag].data, "little") for tag in (TILE_OFFSETS, TILE_BYTE_COUNTS)
        )
        return content[offset : offset + size]

    def _get_reduced_path(self, level: int, row: int, col: int) -> Path:
        return self.directory / f"{level}_{row}_{col}.raw"


def downsample_nearest(values: Array) -> Array:
    """Keep the first pixel of each 2 x 2 cell."""
    return values[:, ::2, ::2]


def downsample_mean(nodata: float | None, has_alpha: bool, values: Array) -> Array:
    """Average the valid pixels of each 2 x 2 cell. The last band is alpha if `has_alpha`."""
    _, height, width = values.shape
    if height % 2 or width % 2:
        values = np.pad(values, [(0, 0), (0, height % 2), (0, width % 2)], "edge")
    valid = ~np.isnan(values) if values.dtype.kind == "f" else np.ones(values.shape, bool)
    if nodata is not None:
        valid &= values != nodata
    if has_alpha:
        valid[:-1] &= values[-1] > 0
    if valid.all():
        means = _sum_cells(values) / 4
    else:
        counts = _sum_cells(valid)
        means = _sum_cells(np.where(valid, values, 0)) / np.maximum(counts, 1)
        means = np.where(counts > 0, means, downsample_nearest(values))
    return (means if values.dtype.kind == "f" else np.rint(means)).astype(values.dtype, copy=False)


def _sum_cells(values: Array) -> Array:
    rows = np.add(values[:, ::2], values[:, 1::2], dtype=np.result_type(values, np.float32))
    return rows[..., ::2] + rows[..., 1::2]
