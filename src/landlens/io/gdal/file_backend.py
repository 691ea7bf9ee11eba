"""Windowed reads from a GDAL dataset, with its nodata rules applied."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from landlens.array_types import Array
from landlens.geometry.grid import Window
from landlens.io.backend import NodataOverride, Pixels, RasterBackend
from landlens.io.gdal.dataset_pool import acquire_dataset, read_bands
from landlens.io.gdal.memory_dataset import MemoryDataset
from landlens.io.gdal.remote import retry_remote_read
from landlens.io.gdal.tile_cache import MAX_TILE_BYTES, TILE_CACHE
from landlens.io.nodata.collar import Collar, detect_collar
from landlens.io.nodata.saturation import SaturationFilter
from landlens.io.source import Source

_RGB_INDEXES = [0, 1, 2]


@dataclass(frozen=True, kw_only=True, eq=False)
class FileBackend(RasterBackend):
    """The pixels of one GDAL dataset.

    Attributes
    ----------
    path, modification_signature : str
        GDAL path of the file, and its size and modification time when it was opened.
    memory_dataset : MemoryDataset, optional
        Replaces the file for an in-memory input.
    nodata : float, optional
        Nodata value of all bands.
    band_nodata : tuple of float or None
        Per-band nodata values, if they differ.
    may_saturate : bool
        Whether valid pixels may equal `nodata`, as in 8-bit colour.
    alpha_index : int, optional
        Zero-based index of the alpha band.
    has_mask : bool
        Whether the dataset has a per-dataset mask band.
    collar : Collar, optional
        Detected nodata collar.
    may_have_collar : bool
        Whether collar detection applies to the dataset.
    cache_tile_shape : tuple of int, optional
        Shape of the tiles in the tile cache. None disables caching.
    """

    path: str
    modification_signature: str
    memory_dataset: MemoryDataset | None = None
    nodata: float | None = None
    band_nodata: tuple[float | None, ...] = ()
    may_saturate: bool = False
    alpha_index: int | None = None
    has_mask: bool = False
    collar: Collar | None = None
    may_have_collar: bool = False
    cache_tile_shape: tuple[int, int] | None = None

    def read(self, indexes: Sequence[int], window: Window) -> Pixels:
        values, valid = self._read_cached(indexes, window)
        nodata_masks = []
        if self.collar:
            read = partial(self._read_values, indexes)
            nodata_masks.append(self.collar.compute_mask(values, window, read))
        if self.may_saturate and self.nodata is not None:
            read = partial(self._read_values, _RGB_INDEXES)
            rgb = values[:3] if sorted(indexes[:3]) == _RGB_INDEXES else read(window)
            saturation_filter = SaturationFilter(self.nodata, read, self.grid.window)
            nodata_masks.append(saturation_filter.compute_nodata_mask(rgb, window))
        for is_nodata in filter(np.any, nodata_masks):
            valid &= ~is_nodata
            np.copyto(values, 0, where=is_nodata, casting="unsafe")
        return Pixels(values, valid)

    def compute_fingerprint(self) -> str:
        content = f"{self.path}|{self.modification_signature}"
        if self.memory_dataset is not None:
            content = self.memory_dataset.content_hash
        return f"{content}|{self.nodata}|{self.may_saturate}|{self.collar}|{self.nodata_override}"

    def override_nodata(self, override: NodataOverride) -> Self:
        return replace(
            self,
            nodata_override=override,
            nodata=None,
            band_nodata=(),
            may_saturate=False,
            collar=None,
            may_have_collar=False,
        )

    def acquire_dataset(self) -> AbstractContextManager[Any]:
        """Return a context manager that yields the open dataset."""
        if self.memory_dataset is not None:
            return nullcontext(self.memory_dataset)
        return acquire_dataset(self.path, self.modification_signature)

    def _read_values(self, indexes: Sequence[int], window: Window) -> Array:
        return self._read_cached(indexes, window).values

    def _read_cached(self, indexes: Sequence[int], window: Window) -> Pixels:
        shape, pixel_bytes = self.cache_tile_shape, len(indexes) * np.dtype(self.dtype).itemsize
        if shape is None or shape[0] * shape[1] * pixel_bytes > MAX_TILE_BYTES:
            return self._decode_window(indexes, window)
        key = self.compute_fingerprint(), tuple(indexes), self.allows_gaps
        decode = partial(self._decode_window, indexes)
        return TILE_CACHE.read(key, decode, self.grid.window, shape, window)

    def _decode_window(self, indexes: Sequence[int], window: Window) -> Pixels:
        return retry_remote_read(partial(self._read_dataset_window, indexes, window))

    def _read_dataset_window(self, indexes: Sequence[int], window: Window) -> Pixels:
        ranges = window.to_ranges()
        with self.acquire_dataset() as dataset:
            values = read_bands(dataset, indexes, self.dtype, window=ranges)
            if self.alpha_index is not None:
                valid = dataset.read(self.alpha_index + 1, window=ranges) != 0
            elif self.has_mask:
                valid = dataset.read_masks(1, window=ranges) != 0
            else:
                valid = np.ones(window.shape, bool)
        for index, band in zip(indexes, values, strict=True):
            nodata = self.band_nodata[index] if self.band_nodata else self.nodata
            if nodata is not None and not self.may_saturate:
                is_nodata = band == values.dtype.type(nodata)
                if self.allows_gaps:
                    band[is_nodata] = np.nan
                else:
                    valid &= ~is_nodata
        return self.apply_nodata(values, valid, allows_gaps=self.allows_gaps)


def redetect_collar(source: Source) -> Source:
    """Detect the collar of the selected bands. In a stack, the dates' collars may differ."""
    backend = source.backends[0]
    if len(source.backends) > 1 or not (
        isinstance(backend, FileBackend) and backend.may_have_collar
    ):
        return source
    with backend.acquire_dataset() as dataset:
        collar = detect_collar(dataset, [band.index for band in source.bands])
    return replace(source, backends=(replace(backend, collar=collar),)) if collar else source


def remove_nodata(source: Source, only_value: float | None = None) -> Source:
    """Treat the declared nodata value as valid: any value, or only if it equals `only_value`."""
    backends = (
        replace(backend, nodata=None)
        if isinstance(backend, FileBackend) and only_value in (None, backend.nodata)
        else backend
        for backend in source.backends
    )
    return replace(source, backends=tuple(backends))


def disable_tile_cache(source: Source) -> Source:
    """Bypass the tile cache, for access patterns that decode each tile once."""
    backends = (
        replace(backend, cache_tile_shape=None) if isinstance(backend, FileBackend) else backend
        for backend in source.backends
    )
    return replace(source, backends=tuple(backends))
