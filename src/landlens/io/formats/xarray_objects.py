"""xarray DataArrays and Datasets as sources, following the conventions of rioxarray and CF."""

from __future__ import annotations

import datetime
import math
from collections.abc import Hashable
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np
from affine import Affine
from rasterio.enums import ColorInterp

from landlens.array_types import Array
from landlens.errors import InputError, require_extra
from landlens.io.formats.arrays import get_supported_dtype
from landlens.io.gdal.file_reader import create_dataset_source
from landlens.io.gdal.memory_dataset import MemoryDataset
from landlens.io.source import Source

_RGBA = ColorInterp.red, ColorInterp.green, ColorInterp.blue, ColorInterp.alpha
# In pixels: the permitted deviation from a regular grid, and from the stored GeoTransform.
_MAX_COORDINATE_ERROR = 0.05
_MAX_TRANSFORM_ERROR = 1e-4


class _XarrayBand(NamedTuple):
    dtype: str
    description: str | None
    nodata: float | None
    scale: float
    offset: float
    unit: str | None
    tags: dict[str, str]


def open_xarray(data: Any, *, collar: bool) -> Source:
    """Wrap a DataArray or Dataset without copying or loading it.

    The bands are the one non-spatial dimension of a DataArray, or the variables of a Dataset that
    have both spatial dimensions. Raises InputError if there are several non-spatial dimensions or
    the coordinates are not a regular grid.
    """
    name = _get_name(data)
    require_extra("xarray", "rioxarray", f"Reading {name}")
    import_module("rioxarray")  # registers the `rio` accessor
    y_dim, x_dim = _find_spatial_dimensions(data, name)
    data, variables = _list_variables(data, y_dim, x_dim, name)
    arrays, bands = [], []
    for variable in variables:
        cube = _convert_to_cube(variable, y_dim, x_dim, name)
        arrays.append(cube.variable)
        bands += _read_bands(cube, variable.rio.nodata, is_stacked=len(variables) > 1)
    dtypes, descriptions, nodata_values, scales, offsets, units, tags = zip(*bands, strict=True)
    # A GeoTIFF written from this data would have the same default colour interpretation.
    is_rgb = len(bands) in (3, 4) and set(dtypes) == {"uint8"}
    crs = data.rio.crs
    dataset = MemoryDataset(
        arrays=arrays,
        driver="xarray",
        crs=crs,
        transform=_compute_transform(data, y_dim, x_dim, name),
        dtypes=dtypes,
        descriptions=descriptions,
        colorinterp=_RGBA[: len(bands)] if is_rgb else (ColorInterp.undefined,) * len(bands),
        nodatavals=nodata_values,
        scales=scales,
        offsets=offsets,
        units=units,
        dataset_tags={k: v for k, v in variables[0].attrs.items() if isinstance(v, str)},
        band_tags=tags,
        gcps=(data.rio.get_gcps() or (), crs),
    )
    return create_dataset_source(dataset, name, collar=collar)


def split_time_dimension(data: Any) -> list[tuple[datetime.date, Any]]:
    """Return the date and the DataArray or Dataset of each time step, in stored order.

    A scalar time coordinate gives one item, and an object with no time coordinate gives none.
    """
    time = _find_time_coordinate(data)
    if time is None:
        return []
    steps = [data.isel({time.dims[0]: i}) for i in range(time.size)] if time.ndim else [data]
    dates = map(_parse_date, np.atleast_1d(time.values))
    return list(zip(dates, steps, strict=True))


def _find_time_coordinate(data: Any) -> Any:
    candidates = [
        coordinate
        for name, coordinate in data.coords.items()
        if coordinate.ndim <= 1 and (coordinate.dtype.kind == "M" or name in ("time", "date"))
    ]
    # Catalogue loaders also add timestamps such as "created", so a dimension takes precedence.
    return max(
        candidates,
        key=lambda coordinate: (coordinate.name in data.dims, coordinate.name in ("time", "date")),
        default=None,
    )


def _parse_date(value: Any) -> datetime.date:
    """Convert a datetime64, cftime, datetime or ISO 8601 string to a date."""
    try:
        return datetime.date.fromisoformat(str(value)[:10])
    except ValueError as error:
        raise InputError(
            f"The time coordinate must contain dates; got {value}. Convert it to datetime64."
        ) from error


def _get_name(data: Any) -> str:
    name = f"the {type(data).__name__}"
    time = _find_time_coordinate(data)
    return name if time is None or time.ndim else f"{name} at {str(time.values)[:10]}"


def _find_spatial_dimensions(data: Any, name: str) -> tuple[Hashable, Hashable]:
    """Return the (y, x) dimension names."""
    from rioxarray.exceptions import MissingSpatialDimensionError

    try:
        return data.rio.y_dim, data.rio.x_dim
    except MissingSpatialDimensionError as error:
        if {"lat", "lon"} <= set(data.dims):
            return "lat", "lon"
        raise InputError(
            f"The spatial dimensions of {name} cannot be identified among {tuple(data.dims)}. "
            "Rename them to y and x."
        ) from error


def _list_variables(
    data: Any, y_dim: Hashable, x_dim: Hashable, name: str
) -> tuple[Any, list[Any]]:
    """Return `data` with its CF grid mappings as coordinates, and its raster variables."""
    import xarray

    if isinstance(data, xarray.DataArray):
        return data, [data]
    # Without decode_coords="all", xarray.open_dataset leaves the CRS among the data variables.
    grid_mappings = {variable.attrs.get("grid_mapping") for variable in data.values()}
    if names := grid_mappings & set(data):
        data = data.set_coords(names)
    variables = [variable for variable in data.values() if {y_dim, x_dim} <= set(variable.dims)]
    if not variables:
        raise InputError(f"No variable of {name} has both dimensions {y_dim} and {x_dim}.")
    return data, variables


def _convert_to_cube(variable: Any, y_dim: Hashable, x_dim: Hashable, name: str) -> Any:
    """Return `variable` with the dimensions (band, y, x)."""
    if variable.dtype.kind not in "biuf" or not variable.size:
        raise InputError(
            f"{name} must contain real numbers and not be empty; "
            f"got dtype {variable.dtype} and shape {variable.shape}."
        )
    extra_dims = [dim for dim in variable.dims if dim not in (y_dim, x_dim)]
    band_dims = [dim for dim in extra_dims if variable.sizes[dim] > 1]
    if len(band_dims) > 1:
        raise InputError(
            f"{name} has the dimensions {dict(variable.sizes)}, but an image has at most one "
            f"besides {y_dim} and {x_dim}. Select one image, as in .isel({band_dims[0]}=0)."
        )
    band_dims = band_dims or [dim for dim in extra_dims if dim == "band"]
    cube = variable.isel({dim: 0 for dim in extra_dims if dim not in band_dims})
    if not band_dims:
        # This loads a file-backed variable, but not a Dask array.
        cube = cube.expand_dims("band")
    return cube.transpose(..., y_dim, x_dim)


def _read_bands(cube: Any, nodata: Any, *, is_stacked: bool) -> list[_XarrayBand]:
    """Read the band metadata of a (band, y, x) variable, which may be one of several."""
    count, band_coordinate = cube.shape[0], cube[cube.dims[0]]
    descriptions = _read_band_attribute(cube, "long_name")
    if count > 1 and isinstance(cube.attrs.get("long_name"), str):
        descriptions = [None] * count  # xarray.concat copies the first band's attributes
    if band_coordinate.dtype.kind in "OUT":
        descriptions = [str(label) for label in band_coordinate.values]
    elif cube.name is not None and not str(cube.name).startswith("band_"):
        # rioxarray generates the names band_data and band_1, band_2, ..., which carry no meaning.
        if count == 1:
            descriptions = [str(cube.name)]
        elif is_stacked:
            descriptions = [f"{cube.name}[{index + 1}]" for index in range(count)]
    scales = _read_band_attribute(cube, "scale_factor", "scales")
    offsets = _read_band_attribute(cube, "add_offset", "offsets")
    units = _read_band_attribute(cube, "units")
    wavelengths = np.atleast_1d(cube.coords.get("wavelength", ()))
    return [
        _XarrayBand(
            dtype=get_supported_dtype(cube.dtype.name),
            description=descriptions[index],
            nodata=None if nodata is None else float(nodata),
            scale=float(scales[index] or 1),
            offset=float(offsets[index] or 0),
            unit=None if units[index] is None else str(units[index]),
            tags={"wavelength": str(wavelengths[index])} if len(wavelengths) == count else {},
        )
        for index in range(count)
    ]


def _read_band_attribute(cube: Any, *keys: str) -> list[Any]:
    """Return one value per band from the first of the attributes `keys` that exists."""
    value = next((cube.attrs[key] for key in keys if key in cube.attrs), None)
    count, band_dim = cube.shape[0], cube.dims[0]
    if not isinstance(value, list | tuple | np.ndarray):
        return [value] * count
    # Selecting bands does not subset attributes, but the coordinate retains the band numbers.
    numbers = cube[band_dim].values
    has_numbers = band_dim in cube.coords and numbers.dtype.kind in "iu"
    if has_numbers and numbers.min() >= 1 and numbers.max() <= len(value):
        return [value[number - 1] for number in numbers]
    return list(value) if len(value) == count else [None] * count


def _compute_transform(data: Any, y_dim: Hashable, x_dim: Hashable, name: str) -> Affine:
    """Derive the transform from the coordinates, because slicing leaves the stored one stale."""
    stored = _read_stored_transform(data)
    height, width = data.sizes[y_dim], data.sizes[x_dim]
    if y_dim in data.coords and x_dim in data.coords:
        xs, ys = data[x_dim].values, data[y_dim].values
        is_index = np.array_equal(xs, np.arange(width)) and np.array_equal(ys, np.arange(height))
        if is_index and data.rio.crs is None:
            return Affine.identity()
        a, x = _fit_axis(xs, stored.a, f"{x_dim} coordinates of {name}")
        e, y = _fit_axis(ys, stored.e, f"{y_dim} coordinates of {name}")
        b = d = 0.0
    elif "xc" in data.coords and "yc" in data.coords:  # rioxarray's layout of a rotated grid
        xs, ys = (data[key].transpose(y_dim, x_dim).values for key in ("xc", "yc"))
        subject = f"xc and yc coordinates of {name}"
        (a, x), (b, _) = _fit_axis(xs[0], stored.a, subject), _fit_axis(xs[:, 0], stored.b, subject)
        (d, y), (e, _) = _fit_axis(ys[0], stored.d, subject), _fit_axis(ys[:, 0], stored.e, subject)
    else:
        return stored
    transform = Affine(a, b, x, d, e, y) @ Affine.translation(-0.5, -0.5)
    # If the data is a window of the stored grid, reuse its exact coefficients.
    relative = ~stored @ transform
    offset = Affine.translation(round(relative.c), round(relative.f))
    corners = (0, 0), (width, 0), (0, height)
    error = max(math.dist(relative @ corner, offset @ corner) for corner in corners)
    return stored @ offset if error < _MAX_TRANSFORM_ERROR else transform


def _read_stored_transform(data: Any) -> Affine:
    grid_mapping = data.coords.get(data.rio.grid_mapping)
    transform = Affine.identity()
    if grid_mapping is not None and "GeoTransform" in grid_mapping.attrs:
        transform = Affine.from_gdal(*map(float, grid_mapping.attrs["GeoTransform"].split()))
    return Affine.identity() if transform.is_degenerate else transform


def _fit_axis(centres: Array, default_step: float, subject: str) -> tuple[float, float]:
    """Return the step and the first value of evenly spaced pixel centres."""
    if centres.dtype.kind in "iuf":
        values = centres.astype(np.float64)
        if len(values) == 1:
            return default_step, float(values[0])
        step = (values[-1] - values[0]) / (len(values) - 1)
        residuals = np.abs(values - values[0] - step * np.arange(len(values)))
        rounding_error = 2 * np.spacing(np.abs(centres).max())
        if residuals.max() <= max(_MAX_COORDINATE_ERROR * abs(step), rounding_error):
            return float(step), float(values[0])
    raise InputError(f"The {subject} are not evenly spaced numbers. Resample to a regular grid.")
