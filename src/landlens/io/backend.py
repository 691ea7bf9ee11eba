"""The pixel access interface behind a `Source`. A new format subclasses `RasterBackend`."""

from __future__ import annotations

import hashlib
import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from landlens.array_types import Array
from landlens.geometry.geolocation import Geolocator
from landlens.geometry.grid import Grid, Window

# Conventional nodata values. Exported files often lack the tag that declares them.
FILL_VALUES = (-9999, -28672, -32768)
_MAX_VALID_MAGNITUDE = np.float32(1e38)


class Pixels(NamedTuple):
    """Pixel `values` (bands, rows, cols), which are 0 where `valid` (rows, cols) is False."""

    values: Array
    valid: Array


class NodataOverride(NamedTuple):
    """A nodata `value` that the user specified. NaN denotes none."""

    value: float
    requires_all_bands: bool


@dataclass(frozen=True)
class Band:
    """The storage location and metadata of one band.

    Attributes
    ----------
    backend_index : int
        Index into `Source.backends`.
    index : int
        Zero-based band index within that backend.
    label : str
        Display name.
    name : str or None
        Common name, such as "red" or "nir", by which bands are matched between inputs.
    wavelength_nm : float or None
        Centre wavelength.
    scale, offset : float
        Physical value = stored value * scale + offset.
    unit : str or None
        Unit of the physical values.
    has_default_name : bool
        Whether `name` comes only from GDAL's default RGB colour interpretation.
    """

    backend_index: int
    index: int
    label: str
    name: str | None = None
    wavelength_nm: float | None = None
    scale: float = 1.0
    offset: float = 0.0
    unit: str | None = None
    has_default_name: bool = False


@dataclass(frozen=True, kw_only=True, eq=False)
class RasterBackend(ABC):
    """Windowed access to stored pixels on one grid. Instances must be picklable.

    Attributes
    ----------
    grid : Grid
        Grid of the stored pixels.
    dtype : str
        NumPy name of the stored data type.
    geolocator : Geolocator or None
        Overrides `grid.transform` for an image georeferenced by GCPs or RPCs.
    is_striped : bool
        Whether any read decodes full rows, which makes wide blocks more efficient.
    allows_gaps : bool
        Whether a pixel is valid if any band has data, with NaN in the other bands. It requires a
        float `dtype`. A backend without per-band nodata ignores it.
    nodata_override : NodataOverride or None
        Replaces the backend's own nodata values.
    """

    grid: Grid
    dtype: str
    geolocator: Geolocator | None = None
    is_striped: bool = False
    allows_gaps: bool = False
    nodata_override: NodataOverride | None = None

    @abstractmethod
    def read(self, indexes: Sequence[int], window: Window) -> Pixels:
        """Read zero-based bands, in a `window` inside the grid, into newly allocated arrays."""

    @abstractmethod
    def compute_fingerprint(self) -> str:
        """Return a string that changes whenever the pixels may have changed."""

    def override_nodata(self, override: NodataOverride) -> Self:
        """Return a copy that applies `override`. A subclass also removes its own nodata rules."""
        return replace(self, nodata_override=override)

    def apply_nodata(self, values: Array, valid: Array, *, allows_gaps: bool = False) -> Pixels:
        """Call `mask_nodata` with `nodata_override`, or else the conventional fill values."""
        if self.nodata_override is None:
            return mask_nodata(values, valid, allows_gaps=allows_gaps)
        value, requires_all_bands = self.nodata_override
        if requires_all_bands:
            valid &= (values != value).any(axis=0)
        fill_values = () if requires_all_bands or math.isnan(value) else (value,)
        return mask_nodata(values, valid, allows_gaps=allows_gaps, fill_values=fill_values)


@dataclass(frozen=True, kw_only=True, eq=False)
class ArrayBackend(RasterBackend):
    """A NumPy array of shape (bands, rows, cols). NaN and masked elements are nodata."""

    values: Array

    def read(self, indexes: Sequence[int], window: Window) -> Pixels:
        subset = self.values[:, *window.to_slices(self.grid.window)][list(indexes)]
        if self.allows_gaps:
            values = np.ma.filled(subset.astype(self.dtype, order="C", copy=False), np.nan)
            return self.apply_nodata(values, np.ones(window.shape, bool), allows_gaps=True)
        valid = ~np.asarray(np.ma.getmaskarray(subset).any(axis=0))
        return self.apply_nodata(np.ascontiguousarray(np.ma.getdata(subset)), valid)

    def compute_fingerprint(self) -> str:
        digest = hashlib.sha256(f"{self.values.shape}{self.dtype}".encode())
        for band in self.values:
            digest.update(np.ascontiguousarray(np.ma.getdata(band)).data)
            digest.update(np.ma.getmask(band).tobytes())
        return digest.hexdigest()


def mask_nodata(
    values: Array,
    valid: Array,
    *,
    allows_gaps: bool = False,
    fill_values: Sequence[float] = FILL_VALUES,
) -> Pixels:
    """Invalidate NaN and `fill_values`, and set invalid pixels to 0, in place.

    With `allows_gaps`, such float values become NaN, and a pixel is invalid only if all are.
    """
    max_fill_value = max(fill_values, default=-_MAX_VALID_MAGNITUDE)
    # The comparisons are false if an extreme is NaN.
    is_complete = (
        (values.dtype.kind not in "if" and max_fill_value < 0)
        or not values.size
        or (values.min() > max_fill_value and values.max() < _MAX_VALID_MAGNITUDE)
    )
    if not is_complete:
        has_data = np.ones(values.shape, bool)
        for fill_value in fill_values:
            has_data &= values != fill_value
        if values.dtype.kind == "f":
            has_data &= np.abs(values) < _MAX_VALID_MAGNITUDE
        if allows_gaps:
            np.copyto(values, np.nan, where=~has_data)
        valid &= has_data.any(axis=0) if allows_gaps else has_data.all(axis=0)
    if not valid.all():
        np.copyto(values, 0, where=~valid, casting="unsafe")
    return Pixels(values, valid)
