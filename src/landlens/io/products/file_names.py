"""The scene and the layer that a file name or a band label denotes."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import Literal, NamedTuple

from landlens.io.bands import parse_common_name
from landlens.io.products.table import DEFAULT_BAND_PATTERN, QUALITY_LAYERS, find_product
from landlens.parameters import MaskKind

_SPECTRAL_ORDER = ("coastal", "blue", "green", "red", "rededge", "nir", "swir1", "swir2")
_WORD_PATTERN = re.compile(r"[^\W_]+")


class LayerName(NamedTuple):
    """The parts of a file name.

    Attributes
    ----------
    role : {"band", "image", "quality"}
        One band, a multi-band image or a quality band.
    scene : str
        The name without the layer, which is equal for all files of a scene.
    text : str
        The part of the name that denotes the layer, such as "SR_B4".
    code : str
        Band code, such as "4" or "8A", or common name.
    resolution_m : int
        Resolution suffix of the layer; 0 if it has none.
    mask_kind : str
        Encoding of a quality band.
    is_certain : bool
        False for a word in the middle of the name of an unknown product, as in "red_river.tif".
    """

    role: Literal["band", "image", "quality"]
    scene: str
    text: str
    code: str = ""
    resolution_m: int = 0
    mask_kind: MaskKind = "auto"
    is_certain: bool = True

    @property
    def is_common_name(self) -> bool:
        return self.code in _SPECTRAL_ORDER

    @property
    def label(self) -> str:
        """The label of the band, which is the same for every spelling of its code."""
        if self.is_common_name:
            return self.code
        is_default_code = re.fullmatch(DEFAULT_BAND_PATTERN, self.text, re.IGNORECASE)
        return f"B{self.code}" if is_default_code else self.text

    @property
    def sort_key(self) -> tuple[int, str]:
        if self.is_common_name:
            return _SPECTRAL_ORDER.index(self.code), ""
        return int(re.sub(r"\D", "", self.code) or 0), self.code


@lru_cache(maxsize=1 << 16)
def parse_layer_name(stem: str) -> LayerName | None:
    """Find a quality band, a product image, a band code or a common band name in `stem`."""
    for pattern, mask_kind in QUALITY_LAYERS:
        if match := _search_layer(pattern, stem):
            return _create_layer_name("quality", match)._replace(mask_kind=mask_kind)
    product = find_product(stem)
    if product and product.image_pattern:
        match = _search_layer(product.image_pattern, stem)
        return _create_layer_name("image", match) if match else None
    for pattern in (
        product.band_pattern if product else DEFAULT_BAND_PATTERN,
        DEFAULT_BAND_PATTERN,
    ):
        if match := _search_layer(pattern, stem):
            is_certain = product is not None or match.end() == len(stem)
            layer = _create_layer_name("band", match)
            return layer._replace(code=match[2].upper(), is_certain=is_certain)
    return _parse_common_name_layer(stem)


def parse_quality_label(label: str) -> MaskKind | None:
    """Return the encoding of the quality band that has the band description `label`, or None."""
    layer = parse_layer_name(label)
    return layer.mask_kind if layer and layer.role == "quality" and not layer.scene else None


def normalise_scene(text: str) -> str:
    """Return a key that ignores letter case and separators."""
    return "_".join(_WORD_PATTERN.findall(text.casefold()))


def _search_layer(pattern: str, stem: str) -> re.Match[str] | None:
    """Return the last match of `pattern` between separators, with any resolution suffix."""
    layer_pattern = rf"(?<![^\W_])({pattern})(?:[-_ ](?P<resolution>\d\d)m)?(?![^\W_])"
    return next(reversed([*re.finditer(layer_pattern, stem, re.IGNORECASE)]), None)


def _create_layer_name(
    role: Literal["band", "image", "quality"], match: re.Match[str]
) -> LayerName:
    scene = normalise_scene(f"{match.string[: match.start()]} {match.string[match.end() :]}")
    return LayerName(role, scene, match[1], resolution_m=int(match["resolution"] or 0))


def _parse_common_name_layer(stem: str) -> LayerName | None:
    words = _WORD_PATTERN.findall(stem)
    for end in range(len(words), 0, -1):
        for start in (max(end - 2, 0), end - 1):  # match "red edge" before "edge"
            text = "".join(words[start:end])
            if len(text) > 2 and (name := parse_common_name(text)):
                scene = normalise_scene(" ".join(words[:start] + words[end:]))
                return LayerName("band", scene, text, name, is_certain=end == len(words))
    return None
