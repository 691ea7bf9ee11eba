"""Descriptions, names and fingerprints of inputs, for `info`, summaries and resumption."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from landlens import limits
from landlens.errors import remove_credentials
from landlens.geometry.crs import CRSLike, format_crs
from landlens.geometry.geodesy import compute_centre_lonlat, compute_pixel_size_m
from landlens.geometry.grid import Grid
from landlens.io.gdal.dataset_pool import close_idle_datasets, compute_modification_signature
from landlens.io.input_types import (
    AreaInput,
    DateRange,
    RasterInput,
    TransformLike,
    is_path,
    is_rasterio_dataset,
    is_vector_object,
)
from landlens.io.reader import open_source
from landlens.io.source import BandSelection, Source
from landlens.io.vector.conversion import convert_to_features, get_vector_name
from landlens.io.vector.reader import split_layer_path

_MAX_VALUES_PER_READ = 1 << 24


def info(
    image: RasterInput,
    *,
    bands: BandSelection | None = None,
    crs: CRSLike | None = None,
    transform: TransformLike | None = None,
    pixel_size: float | None = None,
    nodata: float | str | None = None,
    dates: DateRange | None = None,
    max_cloud: float | None = None,
    area: AreaInput | None = None,
) -> dict[str, Any]:
    """Describe how every job interprets a raster, and count its valid pixels.

    Parameters
    ----------
    image : path, DataArray, Dataset, rasterio dataset or ndarray
        Any input that `open_source` accepts.
    bands : str or sequence of int or str, optional
        One-based numbers, ranges or names, such as "1-3,nir".
    crs : str, int or CRS, optional
        CRS of an image that declares none.
    transform : affine.Affine or sequence of float, optional
        Pixel-to-map transform of an image that has none.
    pixel_size : float, optional
        Ground pixel size in metres of an image that has no CRS.
    nodata : float or "none", optional
        Nodata value, which replaces the declared one and detection.
    dates : str or pair of dates, optional
        Period of the STAC items to select, as "FIRST..LAST".
    max_cloud : float, optional
        Maximum cloud cover of the STAC items to select, in percent.
    area : path, GeoDataFrame, geometry or (west, south, east, north), optional
        Area that the selected STAC items must intersect.

    Returns
    -------
    dict
        JSON-compatible size, georeferencing, band metadata and nodata rules. "valid_pixels"
        counts the pixels that have data, and "clear_pixels" those that also pass the product's
        quality band.

    Raises
    ------
    InputError
        If the input cannot be opened or decoded.
    """
    source = open_source(
        image,
        bands=bands,
        crs=crs,
        transform=transform,
        pixel_size=pixel_size,
        nodata=nodata,
        dates=dates,
        max_cloud=max_cloud,
        area=area,
    )
    stored = source
    if source.backends[0].geolocator:
        # Count the stored pixels, not those of the rectified north-up grid.
        stored = replace(source.assign_grid(source.backends[0].grid), masks=())
    limits.PIXELS.validate_count(stored.grid.window.size, source.name)
    try:
        valid_count = _count_valid_pixels(replace(stored, masks=()))
        clear_count = _count_valid_pixels(stored) if stored.masks else valid_count
    finally:
        close_idle_datasets()
    wavelengths = [band.wavelength_nm for band in source.bands]
    scales = [band.scale for band in source.bands]
    offsets = [band.offset for band in source.bands]
    return {
        **describe_source(source),
        "width": stored.grid.width,
        "height": stored.grid.height,
        "valid_pixels": valid_count,
        "clear_pixels": clear_count,
        **source.metadata.to_dict(),
        "rgb_bands": [index + 1 for index in source.get_rgb_indices()],
        "wavelengths_nm": None if set(wavelengths) == {None} else wavelengths,
        "scales": None if set(scales) == {1} else scales,
        "offsets": None if set(offsets) == {0} else offsets,
    }


def describe_source(source: Source) -> dict[str, Any]:
    """Return the name, grid and bands of `source` as JSON values, without reading pixels."""
    return {
        "path": source.name,
        **describe_grid(source.grid),
        "bands": source.band_count,
        "band_names": [band.name or band.label for band in source.bands],
        "dtype": source.dtype.name,
    }


def describe_grid(grid: Grid) -> dict[str, Any]:
    """Return the size and georeferencing of `grid` as JSON values."""
    pixel_size, centre = compute_pixel_size_m(grid), compute_centre_lonlat(grid)
    return {
        "width": grid.width,
        "height": grid.height,
        "crs": format_crs(grid.crs),
        "transform": list(grid.transform)[:6] if grid.is_georeferenced else None,
        "pixel_size_m": [float(f"{size:.6g}") for size in pixel_size] if pixel_size else None,
        "centre_lonlat": [round(degrees, 6) for degrees in centre] if centre else None,
    }


def describe_input(value: Any) -> dict[str, Any]:
    """Return the entry of a summary's "inputs" for a path, a `Source` or an in-memory input."""
    return describe_source(value) if isinstance(value, Source) else {"path": get_input_name(value)}


def get_input_name(value: Any) -> str:
    """Return the path of an input without credentials, or a description of an in-memory one."""
    if is_path(value):
        return remove_credentials(os.fspath(value))
    if isinstance(value, Source) or is_rasterio_dataset(value):
        return remove_credentials(value.name)
    if is_vector_object(value):
        return get_vector_name(value)
    return "the array" if isinstance(value, np.ndarray) else f"the {type(value).__name__}"


def compute_input_fingerprint(value: Any) -> str:
    """Return a string that changes whenever the content of an input may have changed."""
    if is_path(value):
        signature = compute_modification_signature([split_layer_path(value)[0]])
        return f"{Path(value).absolute()}|{signature}"
    if is_vector_object(value):
        return convert_to_features(value).compute_fingerprint()
    return _get_source(value).compute_fingerprint()


def list_input_files(value: Any) -> list[Path]:
    """Return the local files of an input, which no output may replace."""
    if is_path(value):
        return [Path(split_layer_path(value)[0])]
    return [] if is_vector_object(value) else [Path(file) for file in _get_source(value).files]


def _get_source(value: RasterInput) -> Source:
    return value if isinstance(value, Source) else open_source(value, collar=False)


def _count_valid_pixels(source: Source) -> int:
    width = source.grid.width if source.is_striped else 1024
    height = max(_MAX_VALUES_PER_READ // (width * source.band_count), 1)
    windows = source.grid.window.split(height, width)
    return sum(int(source.read_stored(window=window).valid.sum()) for window in windows)
