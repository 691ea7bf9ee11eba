"""The band names, scale, offset and fill value that a product's files do not store."""

from __future__ import annotations

import re
from dataclasses import replace

import numpy as np

from landlens.array_types import Array
from landlens.geometry.geodesy import compute_mean_pixel_size_m
from landlens.geometry.grid import Grid
from landlens.geometry.sampling import sample_windows
from landlens.io.backend import Band
from landlens.io.gdal.file_backend import FileBackend
from landlens.io.nodata.collar import Collar
from landlens.io.products.table import Product
from landlens.io.source import Source

_MAX_AERIAL_PIXEL_SIZE_M = 5
# A declared offset was already removed if this fraction of a band would be below this reflectance.
_MAX_NEGATIVE_FRACTION, _MIN_PLAUSIBLE_REFLECTANCE = 0.1, -0.03


def apply_product_bands(source: Source, product: Product, layer_text: str = "") -> Source:
    """Name and scale the bands of one file.

    `layer_text` is the part of the file name that denotes the layer. Otherwise the band labels do.
    """
    is_unnamed = all(
        band.has_default_name or band.label == f"band {band.index + 1}" for band in source.bands
    )
    order = next((o for o in product.band_orders if is_unnamed and len(o) == source.band_count), ())
    # A drone image may have named bands too, and "S2" in its name may denote a site.
    is_satellite_scale = (compute_mean_pixel_size_m(source.grid) or 0) > _MAX_AERIAL_PIXEL_SIZE_M
    bands, auxiliary_bands = [], []
    for index, band in enumerate(source.bands):
        text = layer_text or band.label
        match = re.fullmatch(product.band_pattern, text, re.IGNORECASE)
        code = order[index] if order else match[1].upper() if match else None
        if code is not None and product.bands:
            band = _name_band(band, product, code, is_label_default=is_unnamed)
        if re.fullmatch(product.auxiliary_pattern or r"(?!)", text, re.IGNORECASE) and not match:
            auxiliary_bands.append(index + 1)
        elif is_unscaled_integer(source, band):
            is_spectral = bool(code or (band.name and is_satellite_scale))
            band = _scale_band(band, product, text, is_spectral=is_spectral)
        bands.append(band)
    if len(auxiliary_bands) == len(bands):
        auxiliary_bands = []
    if tuple(bands) == source.bands and not (layer_text or auxiliary_bands):
        return source
    source = replace(source, bands=tuple(bands))
    return source.update_metadata(product=product.name, auxiliary_bands=tuple(auxiliary_bands))


def apply_fill_value(source: Source, product: Product) -> Source:
    """Treat the product's fill value as nodata in an integer file that declares none."""
    backend, fill_value = source.backends[0], product.fill_value
    if (
        fill_value is None
        or len(source.backends) > 1
        or not isinstance(backend, FileBackend)
        or backend.nodata is not None
        or source.dtype.kind == "f"
        or fill_value < np.iinfo(source.dtype).min
    ):
        return source
    if source.band_count == 1 or fill_value:
        backend = replace(backend, nodata=fill_value)
    else:
        # One band of a valid pixel may clip to 0.
        backend = replace(backend, collar=Collar(None, backend.grid.window), may_have_collar=False)
    reasons = [reason for reason in source.metadata.nodata_reasons if "collar" not in reason]
    reasons.insert(0, f"the product's fill value {fill_value}")
    return replace(source, backends=(backend,)).update_metadata(nodata_reasons=tuple(reasons))


def is_unscaled_integer(source: Source, band: Band) -> bool:
    """Return whether `band` has integers of at least 16 bits, and no scale or offset."""
    dtype = np.dtype(source.backends[band.backend_index].dtype)
    return dtype.kind in "iu" and dtype.itemsize > 1 and (band.scale, band.offset) == (1, 0)


def sample_stored_values(source: Source, grid: Grid | None = None) -> Array:
    """Return the stored (bands, pixels) of the valid pixels in a few windows of `grid`."""
    grid = grid or source.grid
    samples = (source.read_stored(grid, window) for window in sample_windows(grid, 256, 3))
    return np.concatenate([values[:, valid] for values, valid in samples], axis=1)


def is_offset_contradicted(stored: Array, scale: float, offset: float) -> bool:
    """Return whether `stored` (bands, pixels) would have an implausibly negative reflectance."""
    is_negative = stored * scale + offset < _MIN_PLAUSIBLE_REFLECTANCE
    return bool(stored.size and is_negative.mean(axis=1).max() > _MAX_NEGATIVE_FRACTION)


def _name_band(band: Band, product: Product, code: str, *, is_label_default: bool) -> Band:
    name = product.bands.get(code)
    return replace(
        band,
        label=name if name and is_label_default else band.label,
        name=name,
        wavelength_nm=product.wavelengths_nm.get(code, band.wavelength_nm),
        has_default_name=False,
    )


def _scale_band(band: Band, product: Product, text: str, *, is_spectral: bool) -> Band:
    for pattern, scale, offset in product.scalings:
        # An empty pattern denotes every spectral band.
        if re.search(pattern, text, re.IGNORECASE) and (pattern or is_spectral):
            return replace(band, scale=scale, offset=offset)
    return band
