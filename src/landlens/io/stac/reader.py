"""Opening the selected STAC items as sources. Only the headers of their assets are read."""

from __future__ import annotations

import datetime
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from landlens.errors import InputError, format_list, remove_credentials
from landlens.geometry.features import compute_footprint
from landlens.geometry.grid import Grid
from landlens.io.area_of_interest import crop_to_area
from landlens.io.backend import Band
from landlens.io.formats.tile_index import create_tile_index
from landlens.io.gdal.file_backend import FileBackend, remove_nodata
from landlens.io.input_types import CatalogueDate, is_path
from landlens.io.products import sentinel2
from landlens.io.products.calibration import apply_fill_value, apply_product_bands
from landlens.io.products.quality_bands import (
    apply_quality_band,
    apply_stacked_quality_bands,
    resolve_mask_kind,
)
from landlens.io.products.table import SENTINEL2, Product, find_product
from landlens.io.source import MAX_MULTISPECTRAL_BANDS, Source, stack_sources
from landlens.io.stac.assets import RasterAsset, get_common_name, list_raster_assets
from landlens.io.stac.detection import split_asset_keys
from landlens.io.stac.search import ItemFilter, get_cloud_cover, get_item_date, select_items

# A date is preferred if its items cover this fraction of what the best date covers of the area.
_MIN_RELATIVE_COVERAGE = 0.9


@dataclass(frozen=True, eq=False)
class ItemSelection:
    """The selected items of one STAC input, by date, the least cloudy first."""

    items: Mapping[datetime.date, list[Any]]
    item_filter: ItemFilter
    asset_keys: Sequence[str]

    @classmethod
    def from_input(cls, value: Any, item_filter: ItemFilter) -> ItemSelection:
        name, asset_keys = f"the {type(value).__name__}", list[str]()
        if is_path(value):
            value, asset_keys = split_asset_keys(str(value))
            name = remove_credentials(value)
        items = defaultdict(list)
        for item in sorted(select_items(value, name, item_filter), key=get_cloud_cover):
            items[get_item_date(item)].append(item)
        return cls(dict(sorted(items.items())), item_filter, asset_keys)

    def open_items(self, date: datetime.date) -> list[Source]:
        """Open each item of `date`."""
        return [_open_item(item, self.asset_keys, self.item_filter) for item in self.items[date]]

    def open_scene(self, catalogue_date: CatalogueDate) -> Source:
        """Mosaic the items of one date, among those that cover the area best."""
        coverages = {d: self.item_filter.compute_coverage(items) for d, items in self.items.items()}
        min_coverage = _MIN_RELATIVE_COVERAGE * max(coverages.values())
        dates = [date for date, coverage in coverages.items() if coverage >= min_coverage]
        date = {
            "first": dates[0],
            "last": dates[-1],
            "clearest": min(reversed(dates), key=lambda d: get_cloud_cover(self.items[d][-1])),
        }[catalogue_date]
        sources = self.open_items(date)
        source = create_tile_index(sources[0].name, sources, allow_same_extent=True)
        if len(self.items) == 1:
            return source
        warning = (
            f"The STAC selection has {len(self.items)} dates, of which the {catalogue_date} was "
            f"used: {date}. Set `dates` to select another."
        )
        return source.add_warning(warning)


def _open_item(item: Any, asset_keys: Sequence[str], item_filter: ItemFilter) -> Source:
    assets = list_raster_assets(item)
    names = [item.id, item.properties.get("platform"), item.collection_id]
    names += [asset.file.path.name for asset in assets]
    product = next(filter(None, (find_product(str(name)) for name in names)), None)
    image_assets = _select_image_assets(item.id, assets, asset_keys, product)
    opened = [_open_asset(asset, product) for asset in image_assets]
    source = stack_sources(_get_item_name(item), [source for source, _ in opened])
    if source.find_band_index("nir") is None:
        # The only near infrared band of Landsat is "nir08" in STAC.
        bands = (replace(b, name="nir") if b.name == "nir_narrow" else b for b in source.bands)
        source = replace(source, bands=tuple(bands))
    if product is SENTINEL2 and source.is_scaled:
        has_declared_offset = all(has_offset for _, has_offset in opened)
        source = _apply_sentinel2_offset(source, item, has_declared_offset, item_filter)
    source = apply_stacked_quality_bands(source, product)
    masks = [asset for asset in assets if asset.is_mask and asset not in image_assets]
    known_masks = {a.mask_kind: a for a in sorted(masks, key=_compute_preference) if a.mask_kind}
    for asset in known_masks.values() or masks:
        codes = asset.file.open_raster(collar=False)
        if not asset.mask_kind and (mask := asset.create_class_mask(remove_nodata(codes))):
            reasons = (*source.metadata.nodata_reasons, f"quality band {asset.key}")
            source = source.add_mask(mask).update_metadata(nodata_reasons=reasons)
        else:
            mask_kind = resolve_mask_kind(asset.mask_kind or "auto", product)
            source = apply_quality_band(source, codes, mask_kind, asset.key)
    return source


def _get_item_name(item: Any) -> str:
    """Return the item's location if that names it, or else its ID."""
    location = remove_credentials(item.get_self_href() or "")
    return location if item.id in location.rpartition("/")[2] else f"STAC item {item.id}"


def _select_image_assets(
    item_id: str, assets: Sequence[RasterAsset], keys: Sequence[str], product: Product | None
) -> list[RasterAsset]:
    """Return the assets with `keys`, or else the surface bands, or else the only image."""
    by_key = {asset.key.casefold(): asset for asset in assets}
    spectral = [asset for asset in assets if asset.is_spectral]
    if keys:
        candidates = [by_key[key.casefold()] for key in keys if key.casefold() in by_key]
        if len(candidates) == len(keys):
            return candidates
    elif single_band_assets := [a for a in spectral if _is_surface_band(a, product)]:
        preferred = {_get_label(a): a for a in sorted(single_band_assets, key=_compute_preference)}
        in_item_order = [asset for asset in assets if asset in preferred.values()]
        return sorted(in_item_order, key=_compute_spectral_order)
    else:
        images = [asset for asset in assets if not asset.is_preview and not asset.is_mask]
        data = [asset for asset in images if "data" in asset.roles]
        visual = [asset for asset in assets if "visual" in asset.roles or asset.key == "visual"]
        candidates = spectral or data or images or visual or list(assets)
        if len(candidates) == 1:
            return candidates
    if not assets:
        raise InputError(f"The STAC item {item_id} has no raster asset.")
    cause = f"lacks one of the assets {format_list(keys)}" if keys else "has several images"
    raise InputError(
        f"The STAC item {item_id} {cause}. Append the asset keys to its path or URL, as in "
        f"catalog.json#{assets[0].key}, from: {format_list([asset.key for asset in assets], 30)}."
    )


def _is_surface_band(asset: RasterAsset, product: Product | None) -> bool:
    layer = asset.layer
    if len(asset.bands) > 1 or (layer and layer.role == "image"):
        return False
    is_coded = layer and not layer.is_common_name and product and product.bands
    return layer.code in product.bands if is_coded and layer and product else True


def _get_label(asset: RasterAsset) -> str:
    layer = asset.layer
    return layer.label if layer else str(asset.bands[0].get("name") or asset.key)


def _compute_preference(asset: RasterAsset) -> tuple[float, bool]:
    """Order the copies of one band so that the finest GeoTIFF is last."""
    band, layer = asset.bands[0], asset.layer
    resolution = band.get("gsd") or band.get("spatial_resolution") or (layer and layer.resolution_m)
    return -float(resolution or 0), asset.file.path.suffix.lower() != ".jp2"


def _compute_spectral_order(asset: RasterAsset) -> tuple[float, tuple[int, str]]:
    layer = asset.layer
    is_coded = layer is not None and not layer.is_common_name
    wavelength = 0 if is_coded else asset.bands[0].get("center_wavelength", 0)
    return wavelength, layer.sort_key if layer else (0, "")


def _open_asset(asset: RasterAsset, product: Product | None) -> tuple[Source, bool]:
    """Return the calibrated source, and whether the asset or its file declares the offset."""
    nodata = asset.bands[0].get("nodata")
    has_fill_value = nodata is not None or (product is not None and product.fill_value is not None)
    source = asset.file.open_raster(collar=not has_fill_value)
    has_declared_offset = source.is_scaled or "offset" in asset.bands[0]
    backend = source.backends[0]
    is_finite = nodata is not None and math.isfinite(float(nodata))
    if is_finite and isinstance(backend, FileBackend) and backend.nodata is None:
        source = replace(source, backends=(replace(backend, nodata=float(nodata or 0)),))
        reasons = (f"nodata value {nodata}", *source.metadata.nodata_reasons)
        source = source.update_metadata(nodata_reasons=reasons)
    # One entry describes all bands, and a longer list may include the alpha band.
    fields = asset.bands if len(asset.bands) >= source.band_count else [{}] * source.band_count
    is_cube = source.band_count > MAX_MULTISPECTRAL_BANDS
    bands = [_apply_band_fields(band, fields[i], is_cube) for i, band in enumerate(source.bands)]
    layer = asset.layer
    if source.band_count == 1:
        name = bands[0].name or (layer.code if layer and layer.is_common_name else None)
        bands = [replace(bands[0], label=_get_label(asset), name=name)]
    source = replace(source, bands=tuple(bands))
    if product:
        has_layer_text = layer is not None and (source.band_count == 1 or layer.role == "image")
        source = apply_product_bands(
            source, product, layer.text if layer and has_layer_text else ""
        )
        source = apply_fill_value(source, product)
    return source, has_declared_offset


def _apply_band_fields(band: Band, fields: Mapping[str, Any], is_cube: bool) -> Band:
    if name := get_common_name(fields):
        band = replace(band, name=name, has_default_name=False)
    # The broad bands of different sensors correspond by name, not by wavelength.
    if (micrometres := fields.get("center_wavelength")) and (is_cube or not name):
        band = replace(band, wavelength_nm=micrometres * 1000 if micrometres < 100 else micrometres)
    if "scale" in fields or "offset" in fields:
        band = replace(
            band, scale=float(fields.get("scale", 1)), offset=float(fields.get("offset", 0))
        )
    return replace(band, label=str(fields.get("name") or band.label))


def _apply_sentinel2_offset(
    source: Source, item: Any, has_declared_offset: bool, item_filter: ItemFilter
) -> Source:
    properties = {key.rpartition(":")[2]: value for key, value in item.properties.items()}
    baseline = properties.get("processing_baseline") or item.properties.get("processing:version")
    offset = None
    if properties.get("boa_offset_applied"):
        offset = 0.0
    elif has_declared_offset:
        offset = source.bands[0].offset
    elif baseline and str(baseline).replace(".", "", 1).isdigit():
        offset = sentinel2.get_baseline_offset(float(baseline))
    grid = _compute_area_grid(source, item_filter)
    file_name = source.files[0] if source.files else item.id
    return sentinel2.apply_offset(source, offset, lambda: source, file_name=file_name, grid=grid)


def _compute_area_grid(source: Source, item_filter: ItemFilter) -> Grid:
    """Return the part of the source's grid that the area covers, so that no other tile is read."""
    if item_filter.area is None:
        return source.grid
    area = item_filter.area.align_to_grid(source.grid, allow_disjoint=True)
    footprint = compute_footprint(source.grid)
    if not any(footprint.intersection(geometry).area for geometry in area.geometries):
        return source.grid
    return crop_to_area(source, area).grid
