"""A process-wide cache of decoded tiles of compressed files.

A block's halo overlaps the eight adjacent tiles, and decoding dominates the cost of most jobs.
GDAL's block cache is per handle, and retains full tiles where their borders would suffice.
"""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field

import numpy as np

from landlens.geometry.grid import Window
from landlens.io.backend import Pixels

_CAPACITY_BYTES = 160 << 20
# Admits a 1024 x 1024 JPEG 2000 tile with all Sentinel-2 bands.
MAX_TILE_BYTES = _CAPACITY_BYTES // 4
_BORDER_WIDTH = 12


@dataclass
class _TileCacheEntry:
    """The cached regions of one tile: either the full tile or its four borders."""

    lock: threading.Lock = field(default_factory=threading.Lock)
    regions: list[tuple[Window, Pixels]] = field(default_factory=list)
    size_bytes: int = 0


class DecodedTileCache:
    """A thread-safe LRU cache that trims fully read tiles to their borders before it evicts."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._entries: OrderedDict[Hashable, _TileCacheEntry] = OrderedDict()
        # Tiles that have been read in full, so that later reads probably need only a border.
        self._trimmable_keys: OrderedDict[Hashable, None] = OrderedDict()
        self._size_bytes = 0

    def read(
        self,
        key: Hashable,
        decode: Callable[[Window], Pixels],
        extent: Window,
        tile_shape: tuple[int, int],
        window: Window,
    ) -> Pixels:
        """Assemble `window` from the tiles of `extent`, calling `decode` on a cache miss."""
        output: Pixels | None = None
        for unclipped_tile in window.iter_tiles(*tile_shape):
            tile = unclipped_tile.intersect(extent)
            region = tile.intersect(window)
            values, valid = self._read_region((key, tile), decode, tile, region)
            output = output or Pixels(
                np.empty((len(values), *window.shape), values.dtype), np.empty(window.shape, bool)
            )
            slices = region.to_slices(window)
            output.values[:, *slices], output.valid[slices] = values, valid
        if output is None:
            raise ValueError(f"window must not be empty; got {window}")
        return output

    def clear(self) -> None:
        """Remove all entries."""
        with self._lock:
            self._entries.clear()
            self._trimmable_keys.clear()
            self._size_bytes = 0

    def _read_region(
        self, key: Hashable, decode: Callable[[Window], Pixels], tile: Window, region: Window
    ) -> Pixels:
        with self._lock:
            entry = self._entries.setdefault(key, _TileCacheEntry())
            self._entries.move_to_end(key)
        with entry.lock:  # prevents two threads from decoding the same tile
            hits = (cached for cached in entry.regions if cached[0].intersect(region) == region)
            hit = next(hits, None)
            cached = hit or (tile, decode(tile))
            with self._lock:
                if self._entries.get(key) is entry:
                    if hit is None:
                        self._store_regions(entry, [cached])
                    if region == tile and min(tile.shape) > 4 * _BORDER_WIDTH:
                        self._trimmable_keys[key] = None
                    self._evict_to_capacity()
        return _crop_pixels(*cached, region)

    def _store_regions(self, entry: _TileCacheEntry, regions: list[tuple[Window, Pixels]]) -> None:
        size_bytes = sum(array.nbytes for _, pixels in regions for array in pixels)
        self._size_bytes += size_bytes - entry.size_bytes
        entry.regions, entry.size_bytes = regions, size_bytes

    def _evict_to_capacity(self) -> None:
        while self._size_bytes > _CAPACITY_BYTES:
            if not self._trimmable_keys:
                self._size_bytes -= self._entries.popitem(last=False)[1].size_bytes
                continue
            entry = self._entries[self._trimmable_keys.popitem(last=False)[0]]
            if len(entry.regions) == 1:
                self._store_regions(entry, _copy_borders(*entry.regions[0]))


def _crop_pixels(window: Window, pixels: Pixels, region: Window) -> Pixels:
    slices = region.to_slices(window)
    return Pixels(pixels.values[:, *slices], pixels.valid[slices])


def _copy_borders(tile: Window, pixels: Pixels) -> list[tuple[Window, Pixels]]:
    borders = [
        tile._replace(height=_BORDER_WIDTH),
        tile._replace(width=_BORDER_WIDTH),
        tile._replace(row=tile.bottom - _BORDER_WIDTH, height=_BORDER_WIDTH),
        tile._replace(col=tile.right - _BORDER_WIDTH, width=_BORDER_WIDTH),
    ]
    return [
        (border, Pixels(*(array.copy() for array in _crop_pixels(tile, pixels, border))))
        for border in borders
    ]


TILE_CACHE = DecodedTileCache()
