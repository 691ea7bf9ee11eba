"""The band and mask metadata of an item's assets, in the forms of STAC 1.0 and 1.1."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any
from urllib.parse import urljoin

import numpy as np

from landlens.array_types import Array
from landlens.errors import InputError
from landlens.geometry.grid import Grid, Window
from landlens.io.bands import parse_common_name
from landlens.io.formats.streams import is_http_url
from landlens.io.products.file_names import LayerName, parse_layer_name, parse_quality_label
from landlens.io.products.files import ProductFile
from landlens.io.source import Source
from landlens.parameters import MaskKind

_RASTER_MEDIA_TYPE_PATTERN = re.compile(r"image/|hdf|netcdf")
_PREVIEW_ROLES = {"thumbnail", "overview", "visual", "graphic"}
_MASK_ROLES = {"cloud", "cloud-shadow"}
_REMOTE_SCHEME_PATTERN = re.compile(r"(https?|s3|gs|az)://", re.IGNORECASE)
_INVALID_CLASS_PATTERN = re.compile(r"cloud|cirrus|shadow|no.?data|fill|defective", re.IGNORECASE)
_VALID_CLASS_PATTERN = re.compile(
    r"^(not?|non)[-_ ](?!data)|free|clear|(cast|topo\w*).shadow", re.I
)
# The names of the `eo` extension that differ from those of landlens.
_COMMON_NAMES = {
    "nir08": "nir_narrow", "rededge071": "rededge", "rededge075": "rededge2",
    "rededge078": "rededge3", "yellow": "yellow", "green05": "green_i",
}  # fmt: skip
_NON_SURFACE_PATTERN = re.compile(r"pan|cirrus|nir09|lwir\d*")


@dataclass(frozen=True, eq=False)
class RasterAsset:
    """A raster asset. `bands` holds the fields of each band, without extension prefixes."""

    key: str
    file: ProductFile
    roles: frozenset[str]
    bands: Sequence[Mapping[str, Any]]

    @property
    def mask_kind(self) -> MaskKind | None:
        """The encoding, if the asset is a quality band of a product in the table."""
        layer = parse_layer_name(self.file.path.stem)
        file_mask_kind = layer.mask_kind if layer and layer.role == "quality" else None
        labels = self.key, str(self.bands[0].get("name", ""))
        return next(filter(None, map(parse_quality_label, labels)), file_mask_kind)

    @property
    def layer(self) -> LayerName | None:
        """The band code in the band name, the key or the file name."""
        texts = str(self.bands[0].get("name", "")), self.key, self.file.path.stem
        layers = [layer for text in texts if (layer := parse_layer_name(text))]
        layers = [layer for layer in layers if layer.role != "quality" and layer.is_certain]
        # Of "B4" and "SR_B4", the latter identifies the scaling.
        return max(layers, key=lambda n: (not n.is_common_name, len(n.text)), default=None)

    @property
    def is_preview(self) -> bool:
        return bool(self.roles & _PREVIEW_ROLES) or self.key.startswith(("thumb", "visual", "TCI"))

    @property
    def is_mask(self) -> bool:
        """Whether the asset is a known quality band, has a cloud role or has a cloud class."""
        has_cloud_class = any("cloud" in name.lower() for name in self._list_class_names())
        # A probability, such as Earth Search's "cloud", has no threshold that suits every scene.
        is_probability = "PRB" in self.file.path.name or "prob" in self.key.lower()
        has_mask_role = bool(self.roles & _MASK_ROLES) and not is_probability
        return bool(self.mask_kind) or has_cloud_class or has_mask_role

    @property
    def is_spectral(self) -> bool:
        """Whether the metadata or a name identifies reflective bands at the surface."""
        common_name = str(self.bands[0].get("common_name", ""))
        if len(self.bands) == 1 and _NON_SURFACE_PATTERN.fullmatch(common_name):
            return False
        has_metadata = any({"common_name", "center_wavelength"} & set(band) for band in self.bands)
        return not self.is_preview and not self.is_mask and (has_metadata or bool(self.layer))

    def create_class_mask(self, codes: Source) -> ClassMask | None:
        """Return the mask that the `classification` extension describes, if it does."""
        band = self.bands[0]
        fields = [*band.get("bitfields", ()), {"offset": 0, "length": 31, **band}]
        rules = []
        for field in fields:
            field_name = "" if field is fields[-1] else str(field.get("name", ""))
            if "confidence" in field_name:
                continue
            values = [c["value"] for c in field.get("classes", ()) if _is_invalid_class(c)]
            if field_name and field["length"] == 1 and _is_invalid_class(field):
                values = values or [1]
            if values:
                offset = field["offset"] if field_name else 0
                rules.append((int(offset), int(field["length"]), tuple(values)))
        return ClassMask(codes.take_bands([0]), tuple(rules)) if rules else None

    def _list_class_names(self) -> list[str]:
        band = self.bands[0]
        entries = [*band.get("classes", ()), *band.get("bitfields", ())]
        return [_get_class_name(entry) for entry in entries]


@dataclass(frozen=True, eq=False)
class ClassMask:
    """A `ValidityMask`. Each rule is (first bit, bit count, invalid values of those bits)."""

    codes: Source
    rules: tuple[tuple[int, int, tuple[int, ...]], ...]

    @property
    def files(self) -> list[str]:
        return self.codes.files

    def read_valid(self, grid: Grid, window: Window) -> Array:
        (codes,), is_covered = self.codes.read_stored(grid, window)
        is_invalid = np.zeros(window.shape, bool)
        for offset, length, values in self.rules:
            is_invalid |= np.isin((codes.astype(np.int64) >> offset) & ((1 << length) - 1), values)
        return ~(is_invalid & is_covered)

    def compute_fingerprint(self) -> str:
        return f"{self.rules}|{self.codes.compute_fingerprint()}"


def list_raster_assets(item: Any) -> list[RasterAsset]:
    """Return the raster assets of a pystac item, in its order."""
    assets = []
    for key, asset in item.assets.items():
        file = ProductFile(asset.href)
        is_raster = _RASTER_MEDIA_TYPE_PATTERN.search(asset.media_type or "") or file.is_raster
        if is_raster:
            file, roles = ProductFile(_resolve_href(item, asset)), frozenset(asset.roles or ())
            assets.append(RasterAsset(key, file, roles, _merge_band_fields(asset.extra_fields)))
    return assets


def get_common_name(band: Mapping[str, Any]) -> str | None:
    """Return the landlens name of a band with the STAC fields `band`, or None."""
    text = str(band.get("common_name") or band.get("name") or "")
    return _COMMON_NAMES.get(text) or parse_common_name(text)


def _resolve_href(item: Any, asset: Any) -> str:
    item_location = item.get_self_href() or ""
    if not is_http_url(item_location):
        return (asset.get_absolute_href() or asset.href).removeprefix("file://")
    location = urljoin(item_location, asset.href)
    if not _REMOTE_SCHEME_PATTERN.match(location):
        raise InputError(f"The remote STAC item {item.id} has the local asset {asset.href}.")
    return location


def _merge_band_fields(fields: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Return the fields of each band; at least one. Those of the asset apply to all its bands."""
    band_lists = [fields.get(key) or () for key in ("eo:bands", "raster:bands", "bands")]
    return [
        {
            key.rpartition(":")[2]: value
            for part in (fields, *parts)
            for key, value in part.items()
            if value is not None and not key.startswith("proj:")
        }
        for parts in list(zip_longest(*band_lists, fillvalue={})) or [()]
    ]


def _get_class_name(entry: Mapping[str, Any]) -> str:
    return str(entry.get("name") or entry.get("description") or "")


def _is_invalid_class(entry: Mapping[str, Any]) -> bool:
    name = _get_class_name(entry)
    is_invalid = _INVALID_CLASS_PATTERN.search(name) and not _VALID_CLASS_PATTERN.search(name)
    return bool(is_invalid or entry.get("nodata"))
