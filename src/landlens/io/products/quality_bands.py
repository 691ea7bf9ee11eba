"""Application of the quality bands of a stack, and of those in separate files."""

from __future__ import annotations

from landlens.io.nodata.quality_mask import create_quality_mask
from landlens.io.products.file_names import parse_quality_label
from landlens.io.products.table import Product
from landlens.io.source import Source, align_source
from landlens.parameters import MaskKind


def apply_quality_band(source: Source, codes: Source, mask_kind: MaskKind, name: str) -> Source:
    """Mask `source` by `codes`, and record `name` among its nodata rules."""
    mask = create_quality_mask(align_source(codes, source.grid, source.name), mask_kind)
    nodata_reasons = (*source.metadata.nodata_reasons, f"quality band {name}")
    return source.add_mask(mask).update_metadata(nodata_reasons=nodata_reasons)


def apply_stacked_quality_bands(source: Source, product: Product | None) -> Source:
    """Apply the quality bands of a multi-band `source`, and mark them as auxiliary."""
    mask_kinds = [parse_quality_label(band.label) for band in source.bands]
    if all(mask_kinds):
        return source
    masked, auxiliary_bands = source, set(source.metadata.auxiliary_bands)
    for index, mask_kind in enumerate(mask_kinds):
        label = source.bands[index].label
        # "State" is an ordinary word, and a quality band only in Earth Engine's MOD09Q1.
        if mask_kind and (product or label.casefold() != "state"):
            mask_kind = resolve_mask_kind(mask_kind, product)
            masked = apply_quality_band(masked, source.take_bands([index]), mask_kind, label)
            auxiliary_bands.add(index + 1)
    return masked.update_metadata(auxiliary_bands=tuple(sorted(auxiliary_bands)))


def resolve_mask_kind(mask_kind: MaskKind, product: Product | None) -> MaskKind:
    """Return `mask_kind`, or "auto" for an Fmask outside HLS, which has other codes."""
    product_mask_kinds = [layer.mask_kind for layer in product.quality_layers] if product else []
    return "auto" if mask_kind == "hls-fmask" and mask_kind not in product_mask_kinds else mask_kind
