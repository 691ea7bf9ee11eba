"""Windowed reads of an HDF5 variable with any axis order."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from landlens.array_types import Array
from landlens.errors import InputError, remove_credentials
from landlens.geometry.grid import Window
from landlens.io.backend import Band, Pixels, RasterBackend
from landlens.io.formats.streams import is_http_url, open_stream
from landlens.io.gdal.dataset_pool import compute_modification_signature
from landlens.io.metadata import SourceMetadata
from landlens.io.source import Source


@dataclass(frozen=True, kw_only=True, eq=False)
class Hdf5Backend(RasterBackend):
    """One variable of an HDF5 file.

    Attributes
    ----------
    location : str
        Absolute path or HTTP URL.
    variable : str
        Path of the variable in the file.
    band_axis : int
        Position of the band axis, if there are three axes. Rows precede columns.
    fill_value : float or None
        Nodata value. A fill value of 0 applies only where all bands are 0.
    """

    location: str
    variable: str
    band_axis: int = 2
    fill_value: float | None = None

    def read(self, indexes: Sequence[int], window: Window) -> Pixels:
        with open_hdf5(self.location) as file:
            values = self.read_values(file, indexes, *window.to_slices(self.grid.window))
        return self.mask_fill(values, np.ones(window.shape, bool))

    def read_values(self, file: Any, indexes: Sequence[int], rows: slice, cols: slice) -> Array:
        """Read stored values of shape (bands, rows, cols) from the open `file`."""
        array = file[self.variable]
        if array.ndim == 2:
            stored = array[rows, cols][None]
        else:
            # One contiguous range is much faster in HDF5 than a list of bands.
            selection = [rows, cols]
            selection.insert(self.band_axis, slice(min(indexes), max(indexes) + 1))
            stored = np.moveaxis(array[tuple(selection)], self.band_axis, 0)
        return np.ascontiguousarray(stored[np.subtract(indexes, min(indexes))], self.dtype)

    def mask_fill(self, values: Array, valid: Array) -> Pixels:
        """Invalidate `fill_value` and the conventional fill values, in place."""
        if self.fill_value is not None and self.nodata_override is None:
            has_data = values != self.fill_value
            valid &= has_data.all(axis=0) if self.fill_value else has_data.any(axis=0)
        return self.apply_nodata(values, valid)

    def compute_fingerprint(self) -> str:
        return f"{self.location}|{compute_modification_signature([self.location])}|{self.variable}"


@contextmanager
def open_hdf5(location: str) -> Iterator[Any]:
    """Yield the open file, and convert a decoding error to an InputError."""
    import h5py

    try:
        with ExitStack() as stack:
            target = (
                stack.enter_context(open_stream(location)) if is_http_url(location) else location
            )
            yield stack.enter_context(h5py.File(target, "r", locking=False))
    except OSError as error:
        raise InputError(f"{location} is corrupt or truncated. Download it again.") from error


def list_variables(file: Any) -> dict[str, Any]:
    """Return the variables by path, except those whose values are in other files."""
    import h5py

    variables = {}

    def add_variable(path: str, item: Any) -> None:
        if isinstance(item, h5py.Dataset) and not item.external and not item.is_virtual:
            variables[path] = item

    file.visititems(add_variable)
    return variables


def read_scalar(value: Any) -> Any:
    """Convert an attribute or variable with one element to a Python number or string."""
    item = np.asarray(value).ravel()[0]
    item = item.item() if isinstance(item, np.generic) else item
    return item.decode(errors="replace") if isinstance(item, bytes) else item


def create_cube_bands(
    wavelengths_nm: Sequence[float | None], scale: float = 1.0, offset: float = 0.0
) -> list[Band]:
    """Return one band of the first backend for each wavelength."""
    return [
        Band(0, index, f"{nm:.1f} nm", None, round(float(nm), 3), scale, offset)
        if nm
        else Band(0, index, f"band {index + 1}", scale=scale, offset=offset)
        for index, nm in enumerate(wavelengths_nm)
    ]


def create_cube_source(
    backends: Sequence[Hdf5Backend],
    bands: Sequence[Band],
    format_name: str,
    bad_bands: Collection[int] = (),
) -> Source:
    """Create the source of a container. `bad_bands` are one-based."""
    backend = backends[0]
    metadata = SourceMetadata(
        format_name=format_name,
        nodata_reasons=()
        if backend.fill_value is None
        else (f"nodata value {backend.fill_value:g}",),
        georeferencing="transform" if backend.grid.is_georeferenced else None,
        files=() if is_http_url(backend.location) else (backend.location,),
        bad_bands=tuple(map(int, bad_bands)) if len(bad_bands) < len(bands) else (),
    )
    name = remove_credentials(backend.location)
    return Source(name, backend.grid, tuple(backends), tuple(bands), metadata=metadata)
