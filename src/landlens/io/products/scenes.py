"""Opening the files of one scene as one named, calibrated and masked source."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from landlens.errors import InputError
from landlens.io.discovery.dates import search_date
from landlens.io.products import enmap, sentinel2
from landlens.io.products.calibration import (
    apply_fill_value,
    apply_product_bands,
    is_offset_contradicted,
    sample_stored_values,
)
from landlens.io.products.file_names import LayerName, normalise_scene, parse_layer_name
from landlens.io.products.files import ProductFile
from landlens.io.products.quality_bands import (
    apply_quality_band,
    apply_stacked_quality_bands,
    resolve_mask_kind,
)
from landlens.io.products.table import ENMAP, SENTINEL2, Product, find_product, identify_product
from landlens.io.source import Source, align_source, stack_sources

_SENTINEL2_TAG_PATTERN = re.compile(r"_ADD_OFFSET|PROCESSING_BASELINE=|SENTINEL-2")


class LayerFile(NamedTuple):
    """A file whose name denotes a layer of a scene."""

    file: ProductFile
    layer: LayerName


def parse_layer_files(files: Iterable[ProductFile], role: str | None = None) -> list[LayerFile]:
    """Return the rasters among `files` that are named like a layer, optionally with one `role`."""
    layers = ((file, parse_layer_name(file.path.stem)) for file in files)
    return [
        LayerFile(file, layer)
        for file, layer in layers
        if layer and role in (None, layer.role) and file.is_raster
    ]


def open_product_file(
    file: ProductFile, *, collar: bool, neighbours: Sequence[ProductFile] | None = None
) -> Source:
    """Open one raster, with the conventions of its product if it belongs to one.

    `collar` is False for labels, heights and masks, to which no quality band applies.
    `neighbours` are the files that may belong to the same scene; by default those beside it.
    """
    layer, product = parse_layer_name(file.path.stem), find_product(file.path.name)
    is_band = layer is not None and layer.role == "band" and layer.is_certain
    has_fill_value = is_band and product is not None and product.fill_value is not None
    source = file.open_raster(collar=collar and not has_fill_value)
    if layer and is_band and source.band_count == 1:
        neighbours = file.list_neighbours() if neighbours is None else neighbours
        stack = open_band_files(source.name, [LayerFile(file, layer)], neighbours, collar=collar)
        return stack if collar else replace(stack, masks=())
    if not collar or (layer and layer.role == "quality"):
        return source
    return apply_stack_conventions(source, file, neighbours)


def apply_stack_conventions(
    source: Source, file: ProductFile | None = None, neighbours: Sequence[ProductFile] | None = None
) -> Source:
    """Apply the product that the name of `file` or the band labels of `source` identify."""
    product = identify_product(file.path.name if file else "", [b.label for b in source.bands])
    if product is None or source.metadata.format_name == "HDF4":
        return apply_stacked_quality_bands(source, None)
    if neighbours is None:
        neighbours = file.list_neighbours() if file else []
    layer = parse_layer_name(file.path.stem) if file else None
    image_layer = layer if layer and layer.role == "image" else None
    named = apply_product_bands(source, product, image_layer.text if image_layer else "")
    named = apply_stacked_quality_bands(named, product)
    if named.bands != source.bands:
        named = apply_fill_value(named, product)
    scaled_indices = [
        i for i, band in enumerate(named.bands) if band.scale != source.bands[i].scale
    ]
    if product is ENMAP and file:
        named = enmap.apply_metadata(named, file, neighbours)
    elif product is SENTINEL2 and scaled_indices:
        evidence = replace(named, masks=())
        metadata_file = sentinel2.find_metadata_file(file, neighbours) if file else None
        offset = sentinel2.read_declared_offset(source, file, metadata_file)
        file_name = file.path.name if file else ""
        named = sentinel2.apply_offset(named, offset, lambda: evidence, file_name=file_name)
    elif scaled_indices and (band := named.bands[scaled_indices[0]]).offset < 0:
        # Exports keep the band names after the user has rescaled the values.
        stored = sample_stored_values(replace(named, masks=()).take_bands(scaled_indices[:1]))
        if is_offset_contradicted(stored, band.scale, band.offset):
            bands = zip(named.bands, source.bands, strict=True)
            restored = (replace(b, scale=raw.scale, offset=raw.offset) for b, raw in bands)
            named = replace(named, bands=tuple(restored))
    if file is None:
        return named
    scene = image_layer.scene if image_layer else normalise_scene(file.path.stem)
    quality_files = [q for q in parse_layer_files(neighbours, "quality") if q.layer.scene == scene]
    return apply_quality_files(named, quality_files, product, scene)


def open_band_files(
    name: str,
    band_files: Sequence[LayerFile],
    neighbours: Sequence[ProductFile],
    *,
    collar: bool,
    surface_only: bool = False,
) -> Source:
    """Stack `band_files` in spectral order, each at its finest resolution.

    The scene's metadata and quality bands are taken from `neighbours`. With `surface_only`, the
    panchromatic, thermal, cirrus and water-vapour bands are excluded.
    """
    if len(scenes := sorted({item.layer.scene for item in band_files})) > 1:
        raise InputError(
            f"{name} contains the bands of {len(scenes)} scenes, such as {scenes[0]} and "
            f'{scenes[1]}. Select one with a quoted pattern, such as "DIRECTORY/SCENE*".'
        )
    first_file, layer_files = band_files[0].file, parse_layer_files(neighbours)
    scene_files = [*band_files, *(item for item in layer_files if item.layer.scene == scenes[0])]
    product = _identify_band_files(first_file, scene_files, neighbours)
    if surface_only and product:
        band_files = [
            item
            for item in band_files
            if item.layer.code in product.bands or item.layer.is_common_name
        ] or band_files
    source, is_scaled_by_table = _stack_band_files(name, band_files, product, collar)
    if product is SENTINEL2 and is_scaled_by_table:
        evidence_files = [
            item
            for item in scene_files
            if product.bands.get(item.layer.code, item.layer.code) in sentinel2.EVIDENCE_BAND_NAMES
        ]
        metadata_file = sentinel2.find_metadata_file(first_file, neighbours)
        source = sentinel2.apply_offset(
            source,
            sentinel2.read_declared_offset(source, first_file, metadata_file),
            lambda: _stack_band_files(name, evidence_files or band_files, product, False)[0],
            file_name=first_file.path.name,
        )
    quality_files = [item for item in scene_files if item.layer.role == "quality"]
    other_scenes = {item.layer.scene for item in layer_files if item.layer.role != "quality"}
    if not quality_files and len(band_files) > 1 and other_scenes <= set(scenes):
        # The only scene of a directory also takes a quality band that is named differently.
        quality_files = [
            item
            for item in layer_files
            if item.layer.role == "quality" and not search_date(item.layer.scene)
        ]
    return apply_quality_files(source, quality_files, product, scenes[0])


def apply_quality_files(
    source: Source, quality_files: Sequence[LayerFile], product: Product | None, scene: str
) -> Source:
    """Apply each quality layer once, at its finest resolution."""
    by_resolution = sorted(quality_files, key=lambda item: -item.layer.resolution_m)
    for file, layer in {item.layer.text.upper(): item for item in by_resolution}.values():
        # Another name, such as "scl_clouds", suggests a derivative, so its values are examined.
        mask_kind = resolve_mask_kind(layer.mask_kind, product) if layer.scene == scene else "auto"
        codes = file.open_raster(collar=False)
        source = apply_quality_band(source, codes, mask_kind, file.path.name)
    return source


def _stack_band_files(
    name: str, band_files: Sequence[LayerFile], product: Product | None, collar: bool
) -> tuple[Source, bool]:
    """Return the stack, and whether its scale comes from `product` instead of the files."""

    def compute_preference(item: LayerFile) -> tuple[bool, int]:
        # Landsat ARD has both surface and top-of-atmosphere reflectance.
        return not item.layer.text.upper().startswith(("TOA", "BT")), -item.layer.resolution_m

    preferred = {item.layer.label: item for item in sorted(band_files, key=compute_preference)}
    sources, is_scaled_by_table = list[Source](), False
    for file, layer in sorted(preferred.values(), key=lambda item: item.layer.sort_key):
        raw = file.open_raster(collar=collar and (product is None or product.fill_value is None))
        common_name = layer.code if layer.is_common_name else raw.bands[0].name
        band = replace(raw.bands[0], label=layer.label, name=common_name, has_default_name=False)
        source = replace(raw, bands=(band,)) if raw.band_count == 1 else raw
        if product and raw.band_count == 1:
            source = apply_fill_value(apply_product_bands(source, product, layer.text), product)
            is_scaled_by_table |= source.is_scaled and not raw.is_scaled
        sources.append(
            align_source(source, sources[0].grid, sources[0].name) if sources else source
        )
    return stack_sources(name, sources), is_scaled_by_table


def _identify_band_files(
    file: ProductFile, scene_files: Sequence[LayerFile], neighbours: Sequence[ProductFile]
) -> Product | None:
    """Identify by the file names, a dated directory name, the metadata file or the tags."""
    labels = [item.layer.text for item in scene_files]
    if product := identify_product(file.path.name, labels):
        return product
    directory_name = file.path.parent.name
    if search_date(directory_name) and (product := find_product(directory_name)):
        return product
    # A bare name such as B04.jp2. Other sensors have no leading zero, or more bands.
    is_unprefixed = not scene_files[0].layer.scene and "B13" not in labels
    is_sentinel2 = (
        (is_unprefixed and any(re.fullmatch(r"B0[2-8]", label.upper()) for label in labels))
        or sentinel2.find_metadata_file(file, neighbours)
        or _SENTINEL2_TAG_PATTERN.search(sentinel2.read_tags(file.open_raster(collar=False)))
    )
    return SENTINEL2 if is_sentinel2 else None
