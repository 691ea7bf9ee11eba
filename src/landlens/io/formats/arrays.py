"""NumPy arrays as sources."""

import numpy as np

from landlens.array_types import Array
from landlens.errors import InputError
from landlens.geometry.grid import Grid
from landlens.io.backend import ArrayBackend, Band
from landlens.io.source import Source

_MAX_TRAILING_BANDS = 16


def create_array_source(values: Array, grid: Grid | None = None, name: str = "the array") -> Source:
    """Wrap an array of shape (rows, cols) or (bands, rows, cols), optionally on `grid`."""
    values = np.asanyarray(values)
    if values.ndim not in (2, 3) or values.dtype.kind not in "biuf" or not values.size:
        raise InputError(
            f"An array of shape {values.shape} and dtype {values.dtype} is not an image. "
            "Pass a numeric array of shape (rows, columns) or (bands, rows, columns)."
        )
    values = values if values.ndim == 3 else values[None]
    dtype = get_supported_dtype(values.dtype.name)
    grid = grid or Grid.from_shape(*values.shape[1:])
    backend = ArrayBackend(grid=grid, dtype=dtype, values=values.astype(dtype, copy=False))
    bands = tuple(Band(0, index, f"band {index + 1}") for index in range(len(values)))
    return Source(name, grid, (backend,), bands)


def get_supported_dtype(dtype: str) -> str:
    """Return `dtype`, or the nearest data type that GDAL and Numba support."""
    return {"bool": "uint8", "float16": "float32"}.get(dtype, dtype)


def move_bands_first(values: Array) -> Array:
    """Transpose (rows, cols, bands), identified by a short last axis, to (bands, rows, cols)."""
    if values.ndim == 3 and values.shape[2] < min(values.shape[:2]):
        height, width, band_count = values.shape
        if band_count <= _MAX_TRAILING_BANDS or height == width:
            return np.moveaxis(values, -1, 0)
    return values
