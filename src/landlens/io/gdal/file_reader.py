"""Interpretation of a GDAL dataset's header as a `Source`."""

from __future__ import annotations

import math
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.errors import RasterioError

from landlens import limits
from landlens.errors import InputError, format_list, remove_credentials
from landlens.geometry.crs import LONLAT
from landlens.geometry.geodesy import compute_mean_pixel_size_m
from landlens.geometry.geolocation import GdalGeolocator, compute_north_up_grid
from landlens.geometry.grid import Grid
from landlens.io.backend import Band
from landlens.io.bands import parse_common_name, parse_wavelength_nm
from landlens.io.formats import envi
from landlens.io.formats.variables import create_selection_error, is_coordinate_variable
from landlens.io.gdal.dataset_pool import (
    compute_modification_signature,
    is_url,
    open_dataset,
    translate_read_errors,
)
from landlens.io.gdal.file_backend import FileBackend
from landlens.io.gdal.memory_dataset import MemoryDataset
from landlens.io.gdal.remote import is_permanent_error, retry_remote_read
from landlens.io.labels.class_names import read_dataset_class_names
from landlens.io.metadata import SourceMetadata
from landlens.io.nodata.alpha_band import find_alpha_index, has_untagged_alpha
from landlens.io.nodata.collar import Collar, detect_collar, is_lossy
from landlens.io.source import MAX_MULTISPECTRAL_BANDS, Source, stack_sources
from landlens.numerics.integers import ceil_divide

_MAX_AERIAL_PIXEL_SIZE_M = 5
_MIN_CACHE_TILE_SIZE = 256
_COLOUR_NAMES = {ColorInterp.red: "red", ColorInterp.green: "green", ColorInterp.blue: "blue"}


def open_raster_file(path: str, *, collar: bool) -> Source:
    """Open a file or URL, reading only the header and the samples that nodata detection needs."""
    return retry_remote_read(lambda: _open_raster_file(path, collar))


def _open_raster_file(path: str, collar: bool) -> Source:
    name = remove_credentials(path)
    path = _resolve_gdal_path(path)
    with translate_read_errors(path), _open_named_dataset(path, name) as dataset:
        if dataset.count:
            return create_dataset_source(
                envi.decode_header(dataset), name, path=path, collar=collar
            )
        subdataset_paths = list(dataset.subdatasets)
    return _stack_subdatasets(name, subdataset_paths, collar)


def create_dataset_source(dataset: Any, name: str, *, path: str = "", collar: bool) -> Source:
    """Create the source of a `MemoryDataset`, or of a rasterio dataset opened from `path`."""
    if dataset.dtypes[0].startswith("complex"):
        raise InputError(f"{name} contains complex values. Convert it to amplitude first.")
    envi.validate_file_size(dataset, name)
    backend = _create_backend(dataset, path, collar)
    grid, geolocator = backend.grid, backend.geolocator
    return Source(
        name,
        compute_north_up_grid(geolocator, *grid.shape) if geolocator else grid,
        (backend,),
        _read_band_metadata(dataset, _list_data_indexes(dataset, backend.alpha_index)),
        metadata=_read_source_metadata(dataset, backend),
        class_names=read_dataset_class_names(dataset),
    )


def _resolve_gdal_path(path: str) -> str:
    """Resolve an ENVI header to its data file, and `file.nc:variable` to GDAL's syntax."""
    if is_url(path):
        return path
    if match := re.fullmatch(r"(?!netcdf:)(.+\.nc4?):(.+)", path, re.IGNORECASE):
        return f'NETCDF:"{Path(match[1]).absolute()}":{match[2]}'
    file = Path(path).absolute()
    if not file.exists():
        if re.match(r"/vsi|\w{2,}:", path):
            return path
        raise InputError(f"{path} does not exist. Check the path.")
    return str(envi.find_data_file(file, path) if file.suffix.lower() == ".hdr" else file)


def _open_named_dataset(path: str, name: str) -> Any:
    try:
        return open_dataset(path)
    except RasterioError as error:
        if is_url(path) and not is_permanent_error(error):
            raise
        if is_url(path):
            raise InputError(
                f"{name} cannot be opened. Check the URL, the credentials and that it is a raster."
            ) from None
        envi.validate_header_encoding(Path(path))
        raise InputError(
            f"{name} is corrupt, truncated or not a raster. Copy it again, or pass a GeoTIFF, "
            "JPEG 2000, ENVI, NetCDF, PNG or JPEG file."
        ) from error


def _create_backend(dataset: Any, path: str, infer_nodata: bool) -> FileBackend:
    alpha_index = find_alpha_index(dataset)
    if alpha_index is None and infer_nodata and has_untagged_alpha(dataset):
        alpha_index = 3
    indexes = _list_data_indexes(dataset, alpha_index)
    dtype = np.result_type(*(dataset.dtypes[index] for index in indexes))
    mask_flags = dataset.mask_flag_enums[0]
    has_mask = MaskFlags.per_dataset in mask_flags and MaskFlags.alpha not in mask_flags
    has_declared_collar = (
        alpha_index is not None or has_mask or (dataset.nodata == 0 and not is_lossy(dataset))
    )
    may_have_collar = (
        infer_nodata
        and not has_declared_collar
        and not _has_palette(dataset)
        # A larger raster can only be processed in part, and its overview is too expensive.
        and dataset.height * dataset.width <= limits.PIXELS.maximum
    )
    collar = detect_collar(dataset, indexes) if may_have_collar else None
    nodata_values = tuple(_normalise_nodata(value, dtype) for value in dataset.nodatavals)
    grid, geolocator = _read_georeferencing(dataset)
    if len(indexes) > MAX_MULTISPECTRAL_BANDS and set(nodata_values) == {0}:
        # Noisy hyperspectral bands clip to 0 over dark surfaces, so all bands must be 0.
        nodata_values, collar = (None,), Collar(None, grid.window)
    has_uniform_nodata = len(set(nodata_values)) == 1
    is_8_bit_colour = dtype == np.uint8 and len(indexes) in (3, 4) and has_uniform_nodata
    is_in_memory = isinstance(dataset, MemoryDataset)
    return FileBackend(
        grid=grid,
        dtype=dtype.name,
        geolocator=geolocator,
        is_striped=dataset.block_shapes[0][1] == dataset.width,
        path=path,
        modification_signature=compute_modification_signature(dataset.files),
        memory_dataset=dataset if is_in_memory else None,
        nodata=nodata_values[0],
        band_nodata=() if has_uniform_nodata else nodata_values,
        may_saturate=infer_nodata and is_8_bit_colour and _may_saturate(nodata_values[0], grid),
        may_have_collar=may_have_collar,
        alpha_index=alpha_index,
        has_mask=has_mask,
        collar=collar,
        cache_tile_shape=None if is_in_memory else _select_cache_tile_shape(dataset),
    )


def _list_data_indexes(dataset: Any, alpha_index: int | None) -> list[int]:
    return [index for index in range(dataset.count) if index != alpha_index]


def _has_palette(dataset: Any) -> bool:
    return dataset.colorinterp[0] == ColorInterp.palette


def _may_saturate(nodata: float | None, grid: Grid) -> bool:
    """Return whether valid 8-bit colour pixels may equal `nodata`."""
    if nodata == 0:
        # Satellite products reserve 0 for nodata, and their bands have different footprints.
        return not (compute_mean_pixel_size_m(grid) or 0) > _MAX_AERIAL_PIXEL_SIZE_M
    return nodata is not None


def _read_source_metadata(dataset: Any, backend: FileBackend) -> SourceMetadata:
    nodata_rules = {
        f"nodata value {dataset.nodata or 0:g}": dataset.nodata is not None,
        "alpha band": backend.alpha_index is not None,
        "stored mask": backend.has_mask,
        str(backend.collar): backend.may_have_collar and backend.collar is not None,
        "NaN": np.dtype(backend.dtype).kind == "f",
    }
    georeferencing = "transform" if backend.grid.is_georeferenced else None
    if isinstance(backend.geolocator, GdalGeolocator):
        georeferencing = "control points" if backend.geolocator.gcps else "RPCs"
    colour_table = dataset.colormap(1) if _has_palette(dataset) else {}
    return SourceMetadata(
        format_name=dataset.driver,
        nodata_reasons=tuple(rule for rule, applies in nodata_rules.items() if applies),
        georeferencing=georeferencing,
        palette={code: colour[:3] for code, colour in colour_table.items()},
        files=tuple(str(Path(file).absolute()) for file in dataset.files if "://" not in file),
        bad_bands=envi.read_bad_bands(dataset),
    )


def _read_band_metadata(dataset: Any, indexes: list[int]) -> tuple[Band, ...]:
    # rasterio rebuilds these tuples on every access.
    descriptions, units = dataset.descriptions, dataset.units
    scales, offsets = dataset.scales, dataset.offsets
    divisor = envi.read_reflectance_divisor(dataset)
    wavelengths = envi.read_wavelengths_nm(dataset) or [
        parse_wavelength_nm(description, dataset.tags(number))
        for number, description in enumerate(descriptions, 1)
    ]
    names = [parse_common_name(description) for description in descriptions]
    has_default_names = False
    if not any(names):
        # The colour interpretation is often GDAL's default, so descriptions take precedence.
        names = [_COLOUR_NAMES.get(colour) for colour in dataset.colorinterp]
        has_default_names = names[:3] == list(_COLOUR_NAMES.values())
    return tuple(
        Band(
            backend_index=0,
            index=index,
            label=descriptions[index] or names[index] or f"band {index + 1}",
            name=names[index],
            wavelength_nm=wavelengths[index],
            scale=scales[index] / divisor,
            offset=offsets[index],
            unit=units[index],
            has_default_name=has_default_names and index < 3,
        )
        for index in indexes
    )


def _select_cache_tile_shape(dataset: Any) -> tuple[int, int] | None:
    """Return a multiple of the stored tile shape, or None if caching would not save time."""
    height, width = dataset.block_shapes[0]
    is_expensive = dataset.compression or dataset.driver == "JP2OpenJPEG" or "://" in dataset.name
    if width == dataset.width or not is_expensive:
        return None
    return (
        height * ceil_divide(_MIN_CACHE_TILE_SIZE, height),
        width * ceil_divide(_MIN_CACHE_TILE_SIZE, width),
    )


def _read_georeferencing(dataset: Any) -> tuple[Grid, GdalGeolocator | None]:
    """Return the stored grid and any geolocator. An identity transform counts as absent."""
    if not dataset.transform.is_identity and not dataset.transform.is_degenerate:
        return Grid(dataset.crs or None, dataset.transform, *dataset.shape), None
    pixel_grid = Grid.from_shape(*dataset.shape)
    gcps, gcp_crs = dataset.gcps
    if len(gcps) >= 3:
        return pixel_grid, GdalGeolocator(gcp_crs or None, gcps=gcps)
    return pixel_grid, GdalGeolocator(LONLAT, rpcs=dataset.rpcs) if dataset.rpcs else None


def _normalise_nodata(nodata: float | None, dtype: np.dtype[Any]) -> float | None:
    """Return `nodata` if it is finite and representable in `dtype`, else None."""
    if nodata is None or not math.isfinite(nodata):
        return None
    if dtype.kind == "f":
        return nodata if abs(nodata) <= float(np.finfo(dtype).max) else None
    is_representable = np.iinfo(dtype).min <= nodata <= np.iinfo(dtype).max and nodata % 1 == 0
    return nodata if is_representable else None


def _get_variable_name(subdataset_path: str) -> str:
    return subdataset_path.rpartition(":")[2].lstrip("/")


def _stack_subdatasets(name: str, paths: list[str], collar: bool) -> Source:
    """Stack the variables of a container file that are on its largest grid."""
    variables = {
        _get_variable_name(path): open_raster_file(path, collar=collar)
        for path in paths
        if not is_coordinate_variable(_get_variable_name(path))
    }
    if not variables:
        raise InputError(f"{name} contains no raster bands. Pass an image.")
    grid = max((source.grid for source in variables.values()), key=lambda grid: grid.window.size)
    candidates = {
        key: source for key, source in variables.items() if source.grid.shape == grid.shape
    }
    counts = {source.band_count for source in candidates.values()}
    # Variables are the bands of one image only if they are alike; a cube beside its slope is not.
    are_bands = (
        paths[0].lower().startswith("netcdf")
        and len({key.rpartition("/")[0] for key in variables}) == len(counts) == 1
        and max(counts) <= MAX_MULTISPECTRAL_BANDS
    )
    has_larger_cube = any(source.band_count > max(counts) for source in variables.values())
    if len(variables) > 1 and (not are_bands or has_larger_cube):
        if not paths[0].lower().startswith("netcdf"):
            raise InputError(f"{name} contains several images. Pass one of: {format_list(paths)}.")
        shapes = {key: (s.band_count, *s.grid.shape) for key, s in variables.items()}
        raise create_selection_error(name, shapes)
    selected = []
    for variable, source in candidates.items():
        bands = tuple(
            replace(band, label=f"{variable}[{band.index + 1}]")
            if source.band_count > 1
            else replace(band, label=variable, name=parse_common_name(variable))
            for band in source.bands
        )
        selected.append(replace(source, bands=bands))
    band_counts = {variable: source.band_count for variable, source in variables.items()}
    return stack_sources(name, selected).update_metadata(subdatasets=band_counts)
