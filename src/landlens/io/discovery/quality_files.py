"""Cloud masks and quality bands in a series: finding the image that each belongs to."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path, PurePath

from landlens.io.discovery.dates import search_date
from landlens.io.discovery.file_listing import list_raster_files
from landlens.io.products.file_names import normalise_scene, parse_layer_name
from landlens.io.products.files import ProductFile
from landlens.io.products.quality_bands import apply_quality_band
from landlens.io.source import Source
from landlens.parameters import MaskKind

_CLOUD_MASK_PATTERN = re.compile(r"(?<![a-z])cloud[-_ ]?mask(?![a-z])", re.IGNORECASE)


def is_mask_file(path: PurePath) -> bool:
    """Return whether `path` is named like a cloud mask or a product's quality band."""
    layer = parse_layer_name(path.stem)
    return bool(_CLOUD_MASK_PATTERN.search(path.stem) or (layer and layer.role == "quality"))


def get_product_key(path: PurePath) -> str:
    """Return a key that is equal for all files of one product."""
    scene = _get_scene(path.stem)
    match = search_date(scene)
    return scene[: match.end_index] if match else str(path.parent)


class MaskFileIndex:
    """The mask files of one directory, including those that the user's pattern does not match.

    Attributes
    ----------
    masks_by_image
        Masks that are named after one image, and apply only to it.
    masks_by_product
        All other masks, by `get_product_key`.
    """

    def __init__(self, directory: PurePath | None) -> None:
        rasters = list_raster_files(Path(directory)) if directory else []
        images = {normalise_scene(path.stem): path for path in rasters if not is_mask_file(path)}
        self.masks_by_image: dict[PurePath, list[ProductFile]] = defaultdict(list)
        self.masks_by_product: dict[str, list[ProductFile]] = defaultdict(list)
        for mask_path in filter(is_mask_file, rasters):
            stem, is_cloud_mask = _CLOUD_MASK_PATTERN.subn("", mask_path.stem)
            mask = ProductFile(str(mask_path))
            if image_path := images.get(
                normalise_scene(stem) if is_cloud_mask else _get_scene(stem)
            ):
                self.masks_by_image[image_path].append(mask)
            else:
                self.masks_by_product[get_product_key(mask_path)].append(mask)

    def is_image_mask(self, mask: ProductFile) -> bool:
        """Return whether `mask` is named after one image."""
        return any(mask in masks for masks in self.masks_by_image.values())


def apply_mask_files(source: Source, masks: Sequence[ProductFile], mask_kind: MaskKind) -> Source:
    """Mask `source`. `mask_kind` applies to cloud masks; a quality band's name gives its own."""
    has_quality_band = bool(source.masks)
    for mask in dict.fromkeys(masks):
        is_cloud_mask = _CLOUD_MASK_PATTERN.search(mask.path.stem)
        if is_cloud_mask or not has_quality_band:
            codes = mask.open_raster(collar=False)
            file_mask_kind = mask_kind if is_cloud_mask else "auto"
            source = apply_quality_band(source, codes, file_mask_kind, mask.path.name)
    return source


def _get_scene(stem: str) -> str:
    layer = parse_layer_name(stem)
    return layer.scene if layer and layer.is_certain else normalise_scene(stem)
