"""In-memory arrays behind rasterio's dataset interface.

The header interpretation and nodata detection written for files then apply unchanged to xarray
objects. GDAL's MEM driver would require a full copy of the data and cannot be pickled.
"""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby
from typing import Any, ClassVar

import numpy as np
from affine import Affine
from rasterio.crs import CRS
from rasterio.enums import ColorInterp, MaskFlags

from landlens.array_types import Array
from landlens.geometry.grid import Window

_MAX_VALUES_PER_READ = 1 << 24


@dataclass(frozen=True, kw_only=True, eq=False)
class MemoryDataset:
    """The subset of `rasterio.io.DatasetReader` that landlens uses, with the same member names.

    Attributes
    ----------
    arrays : sequence of ndarray or xarray.Variable, each of shape (bands, rows, cols)
        Pixel data, concatenated along the band axis. Lazy arrays are loaded per window.
    dataset_tags, band_tags
        Tags of the dataset and of each band.
    mask : ndarray of shape (rows, cols), optional
        Per-dataset mask, 0 where invalid.
    palette : mapping of int to RGBA
        Colour table of the first band.
    """

    name: ClassVar[str] = "<memory>"
    files: ClassVar[tuple[str, ...]] = ()
    # One untiled block would be reported as striped storage.
    block_shapes: ClassVar[list[tuple[int, int]]] = [(1, 1)]

    arrays: Sequence[Any]
    driver: str
    crs: CRS | None
    transform: Affine
    dtypes: Sequence[str]
    descriptions: Sequence[str | None]
    colorinterp: Sequence[ColorInterp]
    nodatavals: Sequence[float | None]
    scales: Sequence[float]
    offsets: Sequence[float]
    units: Sequence[str | None]
    dataset_tags: Mapping[str, str]
    band_tags: Sequence[Mapping[str, str]]
    gcps: tuple[Sequence[Any], CRS | None] = ((), None)
    rpcs: Any = None
    compression: Any = None
    mask: Array | None = None
    palette: Mapping[int, tuple[int, ...]] = field(default_factory=dict)

    @property
    def count(self) -> int:
        return len(self.dtypes)

    @property
    def shape(self) -> tuple[int, int]:
        return self.arrays[0].shape[1:]

    @property
    def height(self) -> int:
        return self.shape[0]

    @property
    def width(self) -> int:
        return self.shape[1]

    @property
    def nodata(self) -> float | None:
        return self.nodatavals[0]

    @property
    def mask_flag_enums(self) -> list[list[MaskFlags]]:
        return [[MaskFlags.all_valid if self.mask is None else MaskFlags.per_dataset]]

    @cached_property
    def content_hash(self) -> str:
        """The SHA-256 hash of the pixels, the mask and the nodata metadata."""
        header = self.shape, self.dtypes, self.nodatavals, self.colorinterp, self.palette
        digest = hashlib.sha256(repr(header).encode())
        band_numbers = range(1, self.count + 1)
        strip_height = max(_MAX_VALUES_PER_READ // (self.count * self.width), 1)
        for strip in Window(0, 0, *self.shape).split(strip_height, self.width):
            digest.update(self.read(band_numbers, window=strip.to_ranges()).data)
        if self.mask is not None:
            digest.update(self.mask.data)
        return digest.hexdigest()

    def tags(self, bidx: int = 0, ns: str | None = None) -> Mapping[str, str]:
        if ns is not None:
            return {}
        return self.band_tags[bidx - 1] if bidx else self.dataset_tags

    def overviews(self, bidx: int) -> list[int]:
        return []

    def colormap(self, bidx: int) -> Mapping[int, tuple[int, ...]]:
        return self.palette

    def read_masks(self, bidx: int, *, window: Sequence[tuple[int, int]]) -> Array:
        assert self.mask is not None
        return self.mask[slice(*window[0]), slice(*window[1])]

    def read(
        self,
        indexes: int | Sequence[int],
        *,
        window: Sequence[tuple[int, int]] | None = None,
        out_shape: tuple[int, int] | None = None,
        out_dtype: Any = None,
    ) -> Array:
        """Copy one-based bands: either a `window`, or the full extent decimated to `out_shape`."""
        if isinstance(indexes, int):
            return self.read([indexes], window=window, out_shape=out_shape, out_dtype=out_dtype)[0]
        if out_shape is not None:
            return self._read_decimated(indexes, out_shape, out_dtype)
        rows, cols = window or ((0, self.height), (0, self.width))
        dtype = out_dtype or np.result_type(*{self.dtypes[number - 1] for number in indexes})
        output = np.empty((len(indexes), rows[1] - rows[0], cols[1] - cols[0]), dtype)
        locations, start = (self._band_locations[number - 1] for number in indexes), 0
        # One indexing operation per array, so that a lazy chunk is computed once.
        for array_index, group in groupby(locations, key=lambda location: location[0]):
            bands = [band for _, band in group]
            subset = self.arrays[array_index][bands, slice(*rows), slice(*cols)]
            output[start : start + len(bands)] = np.asarray(subset)
            start += len(bands)
        return output

    @cached_property
    def _band_locations(self) -> list[tuple[int, int]]:
        """The (array index, index within that array) of each band."""
        return [(i, band) for i, array in enumerate(self.arrays) for band in range(array.shape[0])]

    def _read_decimated(self, indexes: Sequence[int], shape: tuple[int, int], dtype: Any) -> Array:
        """Sample the pixels that GDAL's nearest-neighbour decimation selects."""
        rows, cols = (
            ((np.arange(count) + 0.5) * size / count).astype(int)
            for count, size in zip(shape, self.shape, strict=True)
        )
        strip_count = 1 + len(indexes) * self.height * self.width // _MAX_VALUES_PER_READ
        strips = []
        for strip_rows in np.array_split(rows, min(strip_count, len(rows))):
            window = (strip_rows[0], strip_rows[-1] + 1), (0, self.width)
            values = self.read(indexes, window=window, out_dtype=dtype)
            strips.append(values.take(strip_rows - strip_rows[0], 1).take(cols, 2))
        return np.concatenate(strips, axis=1)
