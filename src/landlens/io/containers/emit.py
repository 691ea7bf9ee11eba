"""EMIT granules: a swath, and a geometric lookup table (GLT) that maps it to a geographic grid."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from affine import Affine
from rasterio.crs import CRS

from landlens.geometry.grid import Grid, Window
from landlens.io.backend import Pixels
from landlens.io.containers.hdf5_backend import (
    Hdf5Backend,
    create_cube_bands,
    create_cube_source,
    open_hdf5,
    read_scalar,
)
from landlens.io.source import Source

_CUBE_NAMES = ("reflectance", "radiance", "mask")
_GLT_ROWS, _GLT_COLUMNS = "location/glt_y", "location/glt_x"
# The swath is rotated, so the bounding box of a window is read in strips of this many rows.
_STRIP_HEIGHT = 32


@dataclass(frozen=True, kw_only=True, eq=False)
class _LookupTableBackend(Hdf5Backend):
    """A swath on the grid of its GLT, whose indices are one-based, with 0 outside the swath."""

    def read(self, indexes: Sequence[int], window: Window) -> Pixels:
        values = np.zeros((len(indexes), *window.shape), self.dtype)
        with open_hdf5(self.location) as file:
            slices = window.to_slices(self.grid.window)
            rows, cols = (
                np.nan_to_num(file[name][slices]).astype(int) - 1
                for name in (_GLT_ROWS, _GLT_COLUMNS)
            )
            height, width = file[self.variable].shape[:2]
            valid = (rows >= 0) & (rows < height) & (cols >= 0) & (cols < width)
            strip_indices = np.where(valid, rows // _STRIP_HEIGHT, -1)
            for strip_index in np.unique(strip_indices[valid]):
                is_in_strip = strip_indices == strip_index
                strip_rows, strip_cols = rows[is_in_strip], cols[is_in_strip]
                top, left = strip_rows.min(), strip_cols.min()
                strip = self.read_values(
                    file,
                    indexes,
                    slice(top, strip_rows.max() + 1),
                    slice(left, strip_cols.max() + 1),
                )
                values[:, is_in_strip] = strip[:, strip_rows - top, strip_cols - left]
        return self.mask_fill(values, valid)


def open_emit(location: str, file: Any, variables: Mapping[str, Any]) -> Source | None:
    """Open the orthorectified cube, or return None if `file` has another layout."""
    name = next((name for name in _CUBE_NAMES if name in variables), None)
    if name is None or _GLT_ROWS not in variables:
        return None
    cube = variables[name]
    crs = CRS.from_user_input(read_scalar(file.attrs.get("spatial_ref", "EPSG:4326")))
    transform = Affine.from_gdal(*map(float, file.attrs["geotransform"]))
    backend = _LookupTableBackend(
        grid=Grid(crs, transform, *variables[_GLT_ROWS].shape),
        dtype=cube.dtype.name,
        location=location,
        variable=name,
        fill_value=float(read_scalar(cube.attrs.get("_FillValue", -9999))),
    )
    band_count = cube.shape[2]
    wavelengths = variables.get("sensor_band_parameters/wavelengths", [None] * band_count)
    is_good = variables.get("sensor_band_parameters/good_wavelengths", np.ones(band_count))
    bad_bands = np.flatnonzero(is_good[:] == 0) + 1
    return create_cube_source(
        [backend], create_cube_bands(wavelengths[:]), "EMIT NetCDF", bad_bands
    )
