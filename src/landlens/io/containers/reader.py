"""Identification of an HDF5 file's layout, and selection of a variable if it is unknown."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from landlens.errors import InputError, remove_credentials
from landlens.geometry.grid import Grid
from landlens.io.bands import parse_wavelength_nm
from landlens.io.containers.emit import open_emit
from landlens.io.containers.hdf5_backend import (
    Hdf5Backend,
    create_cube_bands,
    create_cube_source,
    list_variables,
    open_hdf5,
    read_scalar,
)
from landlens.io.containers.neon import open_neon
from landlens.io.containers.prisma import open_prisma
from landlens.io.formats.streams import is_http_url, open_stream
from landlens.io.formats.variables import (
    WAVELENGTH_NAME_PATTERN,
    create_selection_error,
    is_coordinate_variable,
)
from landlens.io.source import Source

_LAYOUT_READERS = (open_neon, open_emit, open_prisma)
_VARIABLE_SUFFIX_PATTERN = re.compile(r"(.+\.(?:h5|hdf5|he5)):/*(.+)", re.IGNORECASE)
_HDF5_SIGNATURE = b"\x89HDF"


def open_container(name: str) -> Source | None:
    """Open `file.h5` or `file.h5:variable`. Return None for a file that GDAL should read."""
    match = _VARIABLE_SUFFIX_PATTERN.fullmatch(name)
    location, requested = (match[1], match[2]) if match else (name, None)
    if not is_http_url(location):
        if not Path(location).is_file():
            return None
        location = str(Path(location).absolute())
    is_netcdf = remove_credentials(location).lower().endswith((".nc", ".nc4"))
    if is_netcdf:
        with open_stream(location) as stream:
            if stream.read(len(_HDF5_SIGNATURE)) != _HDF5_SIGNATURE:
                return None
    with open_hdf5(location) as file:
        variables = list_variables(file)
        source = None if requested else _open_known_layout(location, file, variables)
        if source is None and not is_netcdf:
            source = _open_variable(location, variables, requested)
    return replace(source, name=remove_credentials(name)) if source else None


def _open_known_layout(location: str, file: Any, variables: Mapping[str, Any]) -> Source | None:
    try:
        sources = (open_layout(location, file, variables) for open_layout in _LAYOUT_READERS)
        return next(filter(None, sources), None)
    except (LookupError, ValueError) as error:
        raise InputError(
            f"{location} lacks valid position or wavelength metadata ({error}). "
            "Pass the product as it was delivered."
        ) from error


def _open_variable(location: str, variables: Mapping[str, Any], requested: str | None) -> Source:
    """Open the `requested` variable, or the only image, without georeferencing."""
    shapes = {
        path: array.shape
        for path, array in variables.items()
        if array.ndim in (2, 3) and array.dtype.kind in "iuf" and sorted(array.shape)[-2] > 1
    }
    if requested is None:
        matches = [path for path in shapes if not is_coordinate_variable(path)]
    else:
        matches = [path for path in shapes if requested in (path, path.rpartition("/")[2])]
    if len(matches) != 1:
        raise create_selection_error(location, shapes, requested)
    array = variables[matches[0]]
    wavelengths: Any = next(
        (
            item[()].ravel()
            for path, item in variables.items()
            if WAVELENGTH_NAME_PATTERN.match(path.rpartition("/")[2]) and item.size in array.shape
        ),
        (),
    )
    shape = list(array.shape) if array.ndim == 3 else [*array.shape, 1]
    band_count = len(wavelengths) if len(wavelengths) and array.ndim == 3 else min(shape)
    band_axis = next(axis for axis in (2, 0, 1) if shape[axis] == band_count)
    del shape[band_axis]
    fill_value = array.attrs.get("_FillValue")
    backend = Hdf5Backend(
        grid=Grid.from_shape(*shape),
        dtype="float32" if array.dtype.name == "float16" else array.dtype.name,
        location=location,
        variable=matches[0],
        band_axis=band_axis,
        fill_value=None if fill_value is None else float(read_scalar(fill_value)),
    )
    wavelengths_nm = [parse_wavelength_nm(None, {"wavelength": str(nm)}) for nm in wavelengths]
    bands = create_cube_bands(
        wavelengths_nm if len(wavelengths_nm) == band_count else [None] * band_count,
        float(read_scalar(array.attrs.get("scale_factor", 1))),
        float(read_scalar(array.attrs.get("add_offset", 0))),
    )
    return create_cube_source([backend], bands, "HDF5")
