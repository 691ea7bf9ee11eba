"""`open_source`: format dispatch, band selection and georeferencing for every raster input."""

from __future__ import annotations

import glob
import math
import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from affine import Affine

from landlens import limits
from landlens.errors import InputError, require_extra
from landlens.geometry.crs import CRSLike, format_crs, parse_crs
from landlens.geometry.geodesy import compute_mean_pixel_size_m
from landlens.geometry.grid import Grid
from landlens.io.discovery.file_listing import (
    POINT_CLOUD_SUFFIXES,
    expand_pattern,
    list_raster_files,
)
from landlens.io.formats.arrays import create_array_source, move_bands_first
from landlens.io.formats.palette import expand_palette
from landlens.io.formats.rasterio_datasets import get_dataset_path, open_dataset_copy
from landlens.io.formats.streams import is_http_url
from landlens.io.gdal.dataset_pool import is_url
from landlens.io.gdal.file_backend import redetect_collar
from landlens.io.input_types import (
    AreaInput,
    CatalogueDate,
    DateRange,
    RasterInput,
    TransformLike,
    is_path,
    is_rasterio_dataset,
    is_xarray_object,
)
from landlens.io.nodata.empty_bands import remove_empty_bands
from landlens.io.nodata.override import override_nodata
from landlens.io.nodata.quality_mask import create_quality_mask
from landlens.io.products import deliveries
from landlens.io.products.files import ProductFile, is_archive
from landlens.io.products.scenes import apply_stack_conventions, open_product_file
from landlens.io.source import (
    MAX_MULTISPECTRAL_BANDS,
    BandSelection,
    Source,
    align_source,
    stack_sources,
)
from landlens.io.stac.detection import is_stac_input
from landlens.parameters import MaskKind, validate_pixel_size

if TYPE_CHECKING:
    from landlens.io.stac.reader import ItemSelection

# In these formats a palette is a form of compression. In a GeoTIFF it denotes classes.
_INDEXED_COLOUR_FORMATS = ("PNG", "GIF", "BMP")


def open_source(
    image: RasterInput,
    *,
    bands: BandSelection | None = None,
    mask: RasterInput | None = None,
    mask_kind: MaskKind = "auto",
    crs: CRSLike | None = None,
    transform: TransformLike | None = None,
    pixel_size: float | None = None,
    collar: bool = True,
    nodata: float | str | None = None,
    dates: DateRange | None = None,
    max_cloud: float | None = None,
    area: AreaInput | None = None,
    catalogue_date: CatalogueDate = "clearest",
) -> Source:
    """Open a raster for windowed reading, without loading its pixels.

    Parameters
    ----------
    image : path, DataArray, Dataset, rasterio dataset, ndarray or list
        A file or URL; a product's directory, archive or metadata file; a directory or glob pattern
        of band files or tiles; a STAC item, catalogue or API, also as a pystac object; an xarray
        object; an open rasterio dataset; an array of shape (rows, cols) or (bands, rows, cols), in
        which NaN or a mask denotes nodata; or a list of these, whose bands are stacked.
    bands : str or sequence of int or str, optional
        One-based numbers, ranges or names, such as "1-3,nir". The default is all bands except
        quality bands, those in the file's bad-band list and those that contain only nodata.
    mask : same types as `image`, optional
        Cloud mask or quality band, on any grid.
    mask_kind : str, default "auto"
        Encoding of `mask`: "plain", "qa-pixel", "scl", "fmask", "hls-fmask", "modis-state",
        "modis-reliability", "udm2" or "qa60". "auto" infers it from the name and values.
    crs : str, int or CRS, optional
        CRS of an image that declares none.
    transform : affine.Affine or sequence of float, optional
        Pixel-to-map transform (a, b, c, d, e, f) of an image that has none, such as an array.
    pixel_size : float, optional
        Ground pixel size in metres of an image that has no CRS.
    collar : bool, default True
        Whether to detect an undeclared nodata collar. Disable it for labels and heights, in which
        0 is a valid value.
    nodata : float or "none", optional
        Nodata value, which replaces the declared one and detection.
    dates : str or pair of dates, optional
        Period of the STAC items to select, as "FIRST..LAST".
    max_cloud : float, optional
        Maximum cloud cover of the STAC items to select, in percent.
    area : path, GeoDataFrame, geometry or (west, south, east, north), optional
        Area that the selected STAC items must intersect. It does not crop the source.
    catalogue_date : {"clearest", "first", "last"}, default "clearest"
        Which date to open if the selected STAC items have several.

    Returns
    -------
    Source
        A lazy, picklable raster. `Source.read` returns its values and validity mask.

    Raises
    ------
    InputError
        If the input is missing, corrupt or of an unsupported type, or if `bands`, `mask`, `crs`,
        `transform` or `pixel_size` is inconsistent with it.

    Examples
    --------
    >>> source = open_source(np.ones((3, 40, 60)), crs=32651, transform=(2, 0, 5e5, 0, -2, 3e6))
    >>> source.read().values.shape
    (3, 40, 60)
    """
    if is_stac_input(image):
        source = select_stac_items(image, area, dates, max_cloud).open_scene(catalogue_date)
    else:
        source = _open_input(image, collar)
    if collar and source.metadata.format_name in _INDEXED_COLOUR_FORMATS:
        source = expand_palette(source)
    source = override_nodata(source, nodata)
    if isinstance(image, Source):
        source = _select_bands(source, bands)
    else:
        source = select_initial_bands(source, bands, is_imagery=collar)
    limits.BANDS.validate_count(source.band_count, source.name)
    if transform is not None:
        source = _assign_transform(source, transform)
    if crs is not None:
        source = _assign_crs(source, crs)
    if pixel_size is not None:
        source = _assign_pixel_size(source, pixel_size)
    if mask is not None:
        codes = align_source(open_source(mask, collar=False), source.grid, source.name)
        source = source.add_mask(create_quality_mask(codes, mask_kind))
    return source


def select_stac_items(
    value: Any, area: AreaInput | None, dates: DateRange | None, max_cloud: float | None
) -> ItemSelection:
    """Load the items of a STAC input that meet the conditions, without opening their assets."""
    require_extra("stac", "pystac_client", "Reading STAC")
    from landlens.io.stac.reader import ItemSelection
    from landlens.io.stac.search import ItemFilter

    return ItemSelection.from_input(value, ItemFilter.from_parameters(area, dates, max_cloud))


def select_initial_bands(
    source: Source, bands: BandSelection | None = None, *, is_imagery: bool = True
) -> Source:
    """Select `bands` of a newly opened source, or by default its usable measurements."""
    if bands is not None:
        selected = _select_bands(source, bands)
    elif source.metadata.auxiliary_bands:
        selected = redetect_collar(source.remove_unused_bands())
    else:
        selected = source.remove_unused_bands()
    # A short selection is exact, whereas a range of a cube may span empty bands.
    is_exact = bands is not None and selected.band_count <= MAX_MULTISPECTRAL_BANDS
    limits.BANDS.validate_count(selected.band_count, source.name)
    return remove_empty_bands(selected) if is_imagery and not is_exact else selected


def _select_bands(source: Source, bands: BandSelection | None) -> Source:
    selected = source.select_bands(bands)
    return redetect_collar(selected) if selected.band_count < source.band_count else selected


def _open_input(image: Any, collar: bool) -> Source:
    if isinstance(image, Source):
        return image
    if is_path(image):
        return _open_path(os.fspath(image), collar)
    if isinstance(image, np.ndarray):
        return create_array_source(move_bands_first(image))
    if is_xarray_object(image):
        from landlens.io.formats.xarray_objects import open_xarray

        source = open_xarray(image, collar=collar)
    elif is_rasterio_dataset(image):
        if path := get_dataset_path(image):
            return _open_path(path, collar)
        source = open_dataset_copy(image, collar=collar)
    elif isinstance(image, Sequence) and not isinstance(image, bytes):
        return _open_band_list(image, collar)
    else:
        raise InputError(
            f"An object of type {type(image).__name__} is not a raster. Pass a path, a NumPy "
            "array, an xarray DataArray or Dataset, an open rasterio dataset or a STAC object."
        )
    return apply_stack_conventions(source) if collar else source


def _open_band_list(images: Sequence[RasterInput], collar: bool) -> Source:
    """Stack `images` in their order. Files are one another's neighbours, as URLs have no others."""
    if not images:
        raise InputError("The list of band files is empty. Pass at least one.")
    urls = [ProductFile(os.fspath(i)) for i in images if is_path(i) and is_url(os.fspath(i))]
    sources = [
        open_product_file(ProductFile(image), collar=collar, neighbours=urls)
        if isinstance(image, str) and is_url(image)
        else _open_input(image, collar)
        for image in images
    ]
    is_quality = [
        is_path(i) and deliveries.is_quality_file(ProductFile(os.fspath(i))) for i in images
    ]
    if collar and not all(is_quality) and any(source.masks for source in sources):
        sources = [source for source, skip in zip(sources, is_quality, strict=True) if not skip]
    first, *remaining = [
        source if any(source is image for image in images) else source.remove_unused_bands()
        for source in sources
    ]
    aligned = [align_source(source, first.grid, first.name) for source in remaining]
    return stack_sources(first.name, [first, *aligned]).update_metadata(
        bad_bands=(), auxiliary_bands=()
    )


def _open_path(name: str, collar: bool) -> Source:
    path, file = Path(name), ProductFile(name)
    is_remote = is_url(name)
    if not is_remote and path.is_dir():
        files = deliveries.list_product_directory(path)
        if source := deliveries.open_scene(name, files, files, collar=collar, surface_only=True):
            return source
        tiles = [ProductFile(str(tile)) for tile in list_raster_files(path)]
        return deliveries.open_tiles(name, tiles, collar=collar)
    if not is_remote and re.search(r"\.mat(:\w+)?$", name, re.IGNORECASE):
        from landlens.io.formats.matlab import open_matlab

        return open_matlab(name, collar=collar)
    if path.suffix.lower() in POINT_CLOUD_SUFFIXES:
        raise InputError(
            f"{name} contains LiDAR points, not a raster. Only classify reads them, as `height`."
        )
    if not is_remote and not path.is_file() and glob.has_magic(name):
        return _open_pattern(name, collar)
    if is_http_url(name) or path.is_file():
        if is_archive(name):
            return deliveries.open_archive(file, collar=collar)
        if deliveries.is_metadata_file(file):
            return deliveries.open_metadata_file(file, collar=collar)
    return open_product_file(file, collar=collar)


def _open_pattern(pattern: str, collar: bool) -> Source:
    paths = expand_pattern(pattern)
    if len(paths) == 1:
        return _open_path(str(paths[0]), collar)
    files = [ProductFile(str(path)) for path in paths]
    one_file_per_directory = {file.path.parent: file for file in files}.values()
    neighbours = [item for file in one_file_per_directory for item in file.list_neighbours()]
    source = deliveries.open_scene(pattern, files, neighbours, collar=collar)
    return source or deliveries.open_tiles(pattern, files, collar=collar)


def _assign_transform(source: Source, transform: TransformLike) -> Source:
    """Georeference `source` by `transform`, unless it is already georeferenced."""
    affine = _parse_transform(transform)
    if source.grid.is_georeferenced or affine.is_identity:
        return source
    return source.assign_grid(Grid(None, affine, *source.grid.shape))


def _parse_transform(transform: TransformLike) -> Affine:
    try:
        coefficients = [float(value) for value in transform]
    except (TypeError, ValueError):
        coefficients = []
    if len(coefficients) in (6, 9) and all(map(math.isfinite, coefficients)):
        affine = Affine(*coefficients[:6])
        # In GDAL's order the origin comes first and the pixel width second.
        is_gdal_order = affine.c == affine.e == 0 and not isinstance(transform, Affine)
        if not affine.is_degenerate and not is_gdal_order:
            return affine
    raise InputError(
        "`transform` must be an invertible Affine, or its coefficients (a, b, c, d, e, f); got "
        f"{coefficients or transform}. Convert a GDAL geotransform with Affine.from_gdal."
    )


def _assign_crs(source: Source, crs: CRSLike) -> Source:
    """Assign `crs` to `source`, unless it declares a CRS."""
    parsed_crs = parse_crs(crs)
    if source.grid.crs is not None:
        return source
    if not source.grid.is_georeferenced:
        remedy = "Add its world file" if source.files else "Set `transform`"
        raise InputError(
            f"`crs` requires map coordinates, and {source.name} has no coordinates. "
            f"{remedy}, or set `pixel_size` instead."
        )
    grid = replace(source.grid, crs=parsed_crs)
    if not _has_plausible_coordinates(grid):
        x, y = grid.transform.c, grid.transform.f
        raise InputError(
            f"The coordinates of {source.name} ({x:.8g}, {y:.8g}) are not valid in "
            f"{format_crs(parsed_crs)}, whose unit is the {parsed_crs.units_factor[0]}. "
            "Set `crs` to the CRS of the coordinates."
        )
    if any(backend.geolocator for backend in source.backends):
        return replace(source, grid=grid)
    return source.assign_grid(grid)


def _has_plausible_coordinates(grid: Grid) -> bool:
    """Return whether the magnitude of the coordinates is consistent with the unit of the CRS."""
    xs, ys = grid.sample_boundary(2)
    # The edge pixels of a global grid may extend past the poles.
    resolution = math.sqrt(abs(grid.transform.determinant))
    in_degree_range = np.abs(xs).max() <= 360 + resolution and np.abs(ys).max() <= 90 + resolution
    if grid.crs is not None and grid.crs.is_geographic:
        return bool(in_degree_range)
    is_in_degrees = in_degree_range and resolution < 0.001
    return not is_in_degrees and math.isfinite(compute_mean_pixel_size_m(grid) or 0)


def _assign_pixel_size(source: Source, pixel_size: float) -> Source:
    """Set the scale of a source without a CRS, or validate `pixel_size` against its CRS."""
    validate_pixel_size(pixel_size)
    grid = source.grid
    if grid.crs is None:
        metres_per_unit = pixel_size / math.sqrt(abs(grid.transform.determinant))
        return replace(source, grid=replace(grid, metres_per_unit=metres_per_unit))
    actual_size = compute_mean_pixel_size_m(grid) or pixel_size
    if not math.isclose(actual_size, pixel_size, rel_tol=0.05):
        raise InputError(
            f"{source.name} is georeferenced in {format_crs(grid.crs)} with {actual_size:.3g} m "
            f"pixels, not {pixel_size:g} m. Omit `pixel_size`, which is for images with no CRS."
        )
    return source
