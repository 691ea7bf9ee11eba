"""Binary cloud masks and the quality bands of satellite products."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from landlens.array_types import Array
from landlens.errors import InputError
from landlens.geometry.grid import Grid, Window
from landlens.io.gdal.file_backend import remove_nodata
from landlens.io.products.file_names import parse_layer_name, parse_quality_label
from landlens.io.source import Source
from landlens.numerics.integers import ceil_divide
from landlens.parameters import MaskKind, validate_choice

# Names that derived masks and several encodings share.
_AMBIGUOUS_NAME_PATTERN = re.compile(r"(?<![a-z])(qa_pixel|scl|fmask)(?![a-z])", re.IGNORECASE)
_UDM2_BAND_COUNT, _UDM2_SNOW_INDEX = 8, 1
_SAMPLE_SIZE = 1024
# Every QA_PIXEL code except fill (1) has confidence bits set, and so is at least this large.
_MIN_QA_PIXEL_CODE = 5440
# Snow remains valid: it is land surface, and bright roofs and salt are often flagged as snow.
_INVALID_PIXEL_RULES: dict[str, Callable[[Array], Array]] = {
    "plain": lambda codes: codes != 0,
    # Bits 0 to 4: fill, dilated cloud, cirrus, cloud, shadow.
    "qa-pixel": lambda codes: codes & 0b11111 != 0,
    # Nodata, defective, shadow, medium and high cloud probability, cirrus.
    "scl": lambda codes: np.isin(codes, (0, 1, 3, 8, 9, 10)),
    # Shadow, cloud, nodata.
    "fmask": lambda codes: np.isin(codes, (2, 4, 255)),
    # Bits 1 to 3: cloud, adjacent to cloud or shadow, shadow. Fill (255) sets all of them.
    "hls-fmask": lambda codes: codes & 0b1110 != 0,
    # Bits 0 and 1: cloudy (1) or mixed (2). Bit 2: shadow. Bit 10: internal cloud flag.
    "modis-state": lambda codes: np.isin(codes & 3, (1, 2)) | (codes & 0b10000000100 != 0),
    # Rank 3: cloudy.
    "modis-reliability": lambda codes: codes == 3,
    # The sum of the bands "clear" and "snow".
    "udm2": lambda codes: codes == 0,
    # Bits 10 and 11: opaque cloud, cirrus.
    "qa60": lambda codes: codes & 0b110000000000 != 0,
}


@dataclass(frozen=True, eq=False)
class QualityMask:
    """A `ValidityMask` that decodes the sum of the bands of `codes` according to `mask_kind`."""

    codes: Source
    mask_kind: str

    @property
    def files(self) -> list[str]:
        return self.codes.files

    def read_valid(self, grid: Grid, window: Window) -> Array:
        """Return the clear pixels. Pixels outside the mask's extent count as clear."""
        values, is_covered = self.codes.read_stored(grid, window)
        codes = values[0] if self.mask_kind == "plain" else values.sum(axis=0, dtype=np.int32)
        return ~(_INVALID_PIXEL_RULES[self.mask_kind](codes) & is_covered)

    def compute_fingerprint(self) -> str:
        return self.mask_kind + self.codes.compute_fingerprint()


def create_quality_mask(source: Source, mask_kind: MaskKind = "auto") -> QualityMask:
    """Interpret `source` as a mask. Raises InputError if "auto" is ambiguous.

    Of several bands, the one that is labelled as a quality band is used, or else the first.
    """
    validate_choice("mask_kind", mask_kind, MaskKind)
    # Fill is one of the codes, so the nodata value must not be masked.
    source = remove_nodata(source)
    labelled = (i for i, band in enumerate(source.bands) if parse_quality_label(band.label))
    index = next(labelled, None)
    codes = source if index is None else source.take_bands([index])
    resolved_mask_kind = _find_named_mask_kind(codes) if mask_kind == "auto" else mask_kind
    if resolved_mask_kind is None and codes.band_count > 1:
        resolved_mask_kind = _infer_multiband_mask_kind(codes)
    has_snow_band = resolved_mask_kind == "udm2" and codes.band_count == _UDM2_BAND_COUNT
    codes = codes.take_bands([0, _UDM2_SNOW_INDEX] if has_snow_band else [0])
    return QualityMask(codes, resolved_mask_kind or _infer_mask_kind(codes))


def _find_named_mask_kind(codes: Source) -> str | None:
    """Return the encoding that the label or the file name identifies without ambiguity."""
    if codes.bands[0].label.casefold() == "clear":
        return "udm2"
    layers = map(parse_layer_name, (codes.bands[0].label, codes.short_name.rpartition(".")[0]))
    for layer in layers:
        if layer and layer.role == "quality" and not _AMBIGUOUS_NAME_PATTERN.search(layer.text):
            return layer.mask_kind
    return None


def _infer_multiband_mask_kind(codes: Source) -> str | None:
    """Return "udm2", or None if all bands are equal, as in a mask that was saved as RGB."""
    sample = _read_sample(codes)
    if (sample == sample[0]).all():
        return None
    # The first six bands of UDM2 are mutually exclusive classes, and the seventh is a percentage.
    is_udm2 = len(sample) == _UDM2_BAND_COUNT and sample[:6].sum(axis=0).max() == 1
    if is_udm2 and 1 < sample[6].max() <= 100:
        return "udm2"
    raise InputError(
        f"{codes.name} has {codes.band_count} different bands, so its encoding is unknown. "
        "Set `mask_kind`, which applies to its first band, or save the mask as one band."
    )


def _read_sample(codes: Source) -> Array:
    """Return the (bands, pixels) of the valid pixels of an overview."""
    sample_grid = codes.grid.downsample(ceil_divide(max(codes.grid.shape), _SAMPLE_SIZE))
    values, valid = codes.read_stored(sample_grid)
    return values[:, valid]


def _infer_mask_kind(codes: Source) -> str:
    label = codes.bands[0].label
    match = _AMBIGUOUS_NAME_PATTERN.search(f"{codes.short_name} {label}")
    keyword = match[1].lower() if match else ""
    # A product's file stem ends in the keyword. A name such as "scl_clouds" suggests a derivative.
    is_product_name = label.lower() == keyword or re.search(
        rf"{keyword}(_\d\dm)?\.\w+$", codes.short_name.lower()
    )
    if is_product_name and keyword in ("qa_pixel", "scl"):
        return keyword.replace("_", "-")
    values = set(np.unique(_read_sample(codes)).tolist())
    is_binary = values <= {0, 1, 255}
    if is_binary and keyword != "fmask":
        return "plain"
    if keyword in ("qa_pixel", "scl"):
        return keyword.replace("_", "-")
    if keyword and (is_product_name or not is_binary):
        has_fmask_codes = values <= {0, 1, 2, 3, 4, 255}
        return (
            "fmask" if has_fmask_codes and not codes.short_name.startswith("HLS") else "hls-fmask"
        )
    has_qa_pixel_codes = all(value == 1 or value >= _MIN_QA_PIXEL_CODE for value in values)
    if not keyword and codes.dtype == np.uint16 and has_qa_pixel_codes:
        return "qa-pixel"
    if max(values) in range(5, 12):
        return "scl"
    examples = ", ".join(f"{value:g}" for value in sorted(values)[:6])
    raise InputError(
        f"{codes.name} contains the codes {examples}, which match several mask encodings. "
        f"Set `mask_kind` to one of: {', '.join(_INVALID_PIXEL_RULES)}."
    )
