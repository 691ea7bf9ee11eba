"""Encoding of fused values with the data type, scale, offset and nodata value of the fine input."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from landlens.array_types import Array
from landlens.io.backend import Band
from landlens.io.cog_writer import RasterStyle
from landlens.io.gdal.file_backend import FileBackend
from landlens.io.source import Source


@dataclass(frozen=True, eq=False)
class OutputEncoding:
    """``physical = stored * scales + offsets``."""

    dtype: np.dtype[np.generic]
    nodata: float
    # With shape (bands, 1, 1).
    scales: Array
    offsets: Array
    band_names: list[str]
    is_scaled: bool

    @classmethod
    def from_source(cls, source: Source, output_bands: Sequence[Band]) -> OutputEncoding:
        """Copy the encoding of `source`. Types of 32 bits or more become float32."""
        names = [band.name or band.label for band in output_bands]
        unique_names = [
            band.label if names.count(name) > 1 else name
            for band, name in zip(output_bands, names, strict=True)
        ]
        scales = np.array([band.scale for band in source.bands])[:, None, None]
        offsets = np.array([band.offset for band in source.bands])[:, None, None]
        dtype = source.dtype
        nodata: float | None
        if dtype.kind == "f" or dtype.itemsize > 2:
            dtype, nodata = np.dtype(np.float32), np.nan
        else:
            backend = source.backends[source.bands[0].backend_index]
            nodata = backend.nodata if isinstance(backend, FileBackend) else None
            if nodata is None:
                nodata = np.iinfo(dtype).min if dtype.kind == "i" else np.iinfo(dtype).max
        return cls(dtype, nodata, scales, offsets, unique_names, source.is_scaled)

    def build_style(self, tags: dict[str, str]) -> RasterStyle:
        """Return the metadata with which encoded values are written."""
        return RasterStyle(
            nodata=self.nodata,
            band_names=["" if name.startswith("band ") else name for name in self.band_names],
            is_high_entropy=self.dtype.kind == "f",
            scales=self.scales.ravel().tolist() if self.is_scaled else (),
            offsets=self.offsets.ravel().tolist() if self.is_scaled else (),
            tags=tags,
        )

    def encode(self, values: Array) -> Array:
        """Convert physical `values`, with NaN as nodata, to stored values."""
        if self.is_scaled:
            values = (values - self.offsets.astype(np.float32)) / self.scales.astype(np.float32)
        if self.dtype.kind == "f":
            return values
        type_range = np.iinfo(self.dtype.name)
        stored = np.rint(values).clip(type_range.min, type_range.max)
        # A valid value must not equal the nodata value.
        stored[stored == self.nodata] += 1 if self.nodata < type_range.max else -1
        stored[np.isnan(stored)] = self.nodata
        return stored.astype(self.dtype)

    def decode(self, stored: Array) -> Array:
        """Convert `stored` values to physical values, with NaN as nodata."""
        return np.where(stored == self.nodata, np.nan, stored * self.scales + self.offsets)
