"""The table of products. Every pattern is a case-insensitive regular expression."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from landlens.parameters import MaskKind

# The first group is the band code.
DEFAULT_BAND_PATTERN = r"(?:(?:S[RT]|TOA|BT)_)?(?:BAND|B)_?0?(\d{1,2}|8A)(?:_VCID_\d)?"


class Scaling(NamedTuple):
    """The conversion of the integer layers whose name contains `layer_pattern`."""

    layer_pattern: str
    scale: float
    offset: float = 0.0


class QualityLayer(NamedTuple):
    """The name of a quality band, and its encoding."""

    layer_pattern: str
    mask_kind: MaskKind


@dataclass(frozen=True, kw_only=True, eq=False)
class Product:
    """The conventions of one product.

    Attributes
    ----------
    name : str
    file_pattern : str
        Occurs anywhere in a file name.
    label_pattern : str, optional
        Identifies renamed files. It occurs in their band labels, joined by spaces.
    band_pattern : str
        Name of a band, in a file name or a band description. Its first group is the band code.
    image_pattern : str, optional
        The part of a file name that denotes a multi-band image.
    bands : mapping of str to str or None
        Common name of each surface band, by band code.
    wavelengths_nm : mapping of str to float
        Centre wavelength, by band code.
    band_orders : sequence of sequence of str
        Band codes of a multi-band file that has no band descriptions, for each band count.
    scalings : sequence of Scaling
        The first that matches applies, unless the file has a scale of its own.
    fill_value : int, optional
        Nodata value of a file that declares none.
    quality_layers : sequence of QualityLayer
    auxiliary_pattern : str, optional
        Labels of the bands in a stack that are not measurements.
    """

    name: str
    file_pattern: str
    label_pattern: str | None = None
    band_pattern: str = DEFAULT_BAND_PATTERN
    image_pattern: str | None = None
    bands: Mapping[str, str | None] = field(default_factory=dict)
    wavelengths_nm: Mapping[str, float] = field(default_factory=dict)
    band_orders: Sequence[Sequence[str]] = ()
    scalings: Sequence[Scaling] = ()
    fill_value: int | None = None
    quality_layers: Sequence[QualityLayer] = ()
    auxiliary_pattern: str | None = None


_TM_BANDS = {"1": "blue", "2": "green", "3": "red", "4": "nir", "5": "swir1", "7": "swir2"}
_OLI_BANDS = {
    "1": "coastal", "2": "blue", "3": "green", "4": "red", "5": "nir", "6": "swir1", "7": "swir2",
}  # fmt: skip
_MSI_BANDS = {
    "1": "coastal", "2": "blue", "3": "green", "4": "red", "5": "rededge", "6": "rededge2",
    "7": "rededge3", "8": "nir", "8A": "nir_narrow", "11": "swir1", "12": "swir2",
}  # fmt: skip
_SUPERDOVE_BANDS = ("coastal", "blue", "green_i", "green", "yellow", "red", "rededge", "nir")
_REFLECTANCE_X_10000 = (Scaling("", 1e-4),)
_LANDSAT_SCALINGS = (
    Scaling(r"(SR|TOA)_B\d", 2.75e-5, -0.2),
    Scaling(r"(ST|BT)_B\d", 0.00341802, 149.0),
)
_LANDSAT_QUALITY = (QualityLayer("QA_PIXEL", "qa-pixel"),)
_LANDSAT_AUXILIARY = r"(S[RT]_)?(\w+_)?QA(_\w+)?|SR_ATMOS_OPACITY|ST_(?!B\d)\w+|[SV][AZ]A"
_HLS_QUALITY = (QualityLayer("Fmask", "hls-fmask"),)
_HLS_AUXILIARY = r"[SV][AZ]A"
_SENTINEL2_QUALITY = (QualityLayer("SCL", "scl"), QualityLayer("QA60", "qa60"))

SENTINEL2 = Product(
    name="Sentinel-2",
    file_pattern=r"(?<![A-Z\d])(S2[A-D]?(?![A-Z\d])|T\d\d[A-Z]{3}_|MSIL[12])|Sentinel[-_ ]?2(?!\d)",
    label_pattern=r"\bB8A\b|^(?=.*\bB\d)(?=.*\b(SCL|QA60)\b)",
    bands=_MSI_BANDS,
    # The offset depends on the scene. See `sentinel2`.
    scalings=_REFLECTANCE_X_10000,
    fill_value=0,
    quality_layers=_SENTINEL2_QUALITY,
    auxiliary_pattern=r"AOT|WVP|TCI_[RGB]|MSK_\w+|QA[12]0|CL[DMP]|SNW|dataMask",
)
ENMAP = Product(
    name="EnMAP",
    file_pattern=r"ENMAP\d\d-|SPECTRAL_IMAGE",
    image_pattern=r"SPECTRAL_IMAGE(_COG)?",
    fill_value=-32768,
    quality_layers=(QualityLayer(r"QL_QUALITY_(CLOUD|CLOUDSHADOW)(_COG)?", "plain"),),
)
MODIS = Product(
    name="MODIS",
    file_pattern=r"M[OY]D(09|13)|MCD43|sur_refl_b0|Nadir_Reflectance_Band",
    label_pattern=r"sur_refl_b0|Nadir_Reflectance_Band",
    band_pattern=r"(?:sur_refl_b0|Nadir_Reflectance_Band)([1-7])(?:_1)?",
    bands={
        "1": "red",
        "2": "nir",
        "3": "blue",
        "4": "green",
        "5": None,
        "6": "swir1",
        "7": "swir2",
    },
    wavelengths_nm={"1": 645, "2": 858, "3": 469, "4": 555, "5": 1240, "6": 1640, "7": 2130},
    band_orders=("1234567",),
    scalings=(Scaling(r"refl|^(NDVI|EVI)$", 1e-4),),
    quality_layers=(
        QualityLayer(r"state_1km(_1)?|sur_refl_state_\d+m|StateQA|^State$", "modis-state"),
        QualityLayer(r"SummaryQA|pixel[_ ]reliability", "modis-reliability"),
    ),
    auxiliary_pattern=(
        r".*(QA|QC|Quality|Zenith|Azimuth|Day_?Of_?Year|obscov|num_obs|_(sz|vz|ra)\w*$).*"
        r"|Range|gflags|orbit_pnt|granule_pnt|iobs_res|q_scan"
    ),
)

# The first match applies, so a more specific entry precedes a general one.
PRODUCTS = (
    Product(
        name="HLS L30",
        file_pattern=r"HLS[-_.]?L30",
        bands=_OLI_BANDS,
        scalings=(Scaling(r"B1[01]", 0.01), *_REFLECTANCE_X_10000),
        quality_layers=_HLS_QUALITY,
        auxiliary_pattern=_HLS_AUXILIARY,
    ),
    Product(
        name="HLS S30",
        file_pattern=r"HLS[-_.]?S30",
        label_pattern=r"^(?=.*\bB8A\b)(?=.*\bFmask\b)",
        # B8A is adjusted to the near infrared of Landsat, and B08 is not.
        bands={**_MSI_BANDS, "8": "nir_broad", "8A": "nir"},
        scalings=_REFLECTANCE_X_10000,
        quality_layers=_HLS_QUALITY,
        auxiliary_pattern=_HLS_AUXILIARY,
    ),
    Product(
        name="Landsat 8 and 9",
        file_pattern=r"(?<![A-Z])(L[CO]0?[89]|L0[89]\.\d|Landsat[-_ ]?0?[89](?!\d))",
        label_pattern=r"\b(SR_B6|ST_B10)\b",
        bands=_OLI_BANDS,
        scalings=_LANDSAT_SCALINGS,
        fill_value=0,
        quality_layers=_LANDSAT_QUALITY,
        auxiliary_pattern=_LANDSAT_AUXILIARY,
    ),
    Product(
        name="Landsat 4 to 7",
        file_pattern=r"(?<![A-Z])(L[TE]0?[457]|L0[457]\.\d|Landsat[-_ ]?0?[457](?!\d))",
        label_pattern=r"\bST_B6\b|^(?=.*\bSR_B1\b)(?=.*\bSR_B5\b)(?=.*\bSR_B7\b)",
        bands=_TM_BANDS,
        scalings=_LANDSAT_SCALINGS,
        fill_value=0,
        quality_layers=_LANDSAT_QUALITY,
        auxiliary_pattern=_LANDSAT_AUXILIARY,
    ),
    Product(
        # Its exports have no offset, and a scale that depends on the chosen data type.
        name="Sentinel-2 from Copernicus Browser",
        file_pattern=r"Sentinel-2_L[12][AC]_.*\(Raw\)",
        bands=_MSI_BANDS,
        fill_value=0,
        quality_layers=_SENTINEL2_QUALITY,
    ),
    MODIS,
    Product(
        name="VIIRS",
        file_pattern=r"(VNP|VJ[12])09|SurfReflect_[IM]\d",
        label_pattern=r"SurfReflect_[IM]\d",
        band_pattern=r"(?:SurfReflect_)?([IM]\d{1,2})(?:_1)?",
        bands={
            "M2": "coastal", "M3": "blue", "M4": "green", "M5": "red", "M7": "nir", "M10": "swir1",
            "M11": "swir2", "I1": "red", "I2": "nir", "I3": "swir1",
        },
        scalings=_REFLECTANCE_X_10000,
    ),
    Product(
        name="PlanetScope",
        file_pattern=r"AnalyticMS|_BGRN_|(?<![A-Z])udm2",
        image_pattern=r"(AnalyticMS|BGRN)(_(Analytic|SR|8b|harmonized|toar))*(?!_DN_udm)",
        bands={name: name for name in _SUPERDOVE_BANDS},
        band_orders=(("blue", "green", "red", "nir"), _SUPERDOVE_BANDS),
        scalings=(Scaling(r"_SR|_toar", 1e-4),),
        fill_value=0,
        quality_layers=(QualityLayer("udm2", "udm2"),),
    ),
    ENMAP,
    Product(
        name="EMIT",
        file_pattern=r"EMIT_L2A_",
        image_pattern=r"(?<=EMIT_L2A_)RFL",
        # The first band of the mask product is the cloud flag.
        quality_layers=(QualityLayer(r"(?<=EMIT_L2A_)MASK", "plain"),),
    ),
    SENTINEL2,
    Product(
        name="Landsat",
        file_pattern=r"(?<![A-Z])S[RT]_B\d",
        label_pattern=r"\bS[RT]_B\d",
        scalings=_LANDSAT_SCALINGS,
        fill_value=0,
        quality_layers=_LANDSAT_QUALITY,
        auxiliary_pattern=_LANDSAT_AUXILIARY,
    ),
)  # fmt: skip
QUALITY_LAYERS = tuple(
    dict.fromkeys(layer for product in PRODUCTS for layer in product.quality_layers)
)


@lru_cache(maxsize=1 << 16)
def find_product(name: str) -> Product | None:
    """Return the product that a file or scene `name` identifies."""
    return next((p for p in PRODUCTS if re.search(p.file_pattern, name, re.IGNORECASE)), None)


def find_product_by_labels(labels: Sequence[str]) -> Product | None:
    """Return the product whose band labels include `labels`."""
    text = " ".join(labels)
    matches = (
        product
        for product in PRODUCTS
        if product.label_pattern and re.search(product.label_pattern, text, re.IGNORECASE)
    )
    return next(matches, None)


def identify_product(name: str, labels: Sequence[str]) -> Product | None:
    """Identify by `name`, or by `labels` if that gives no product or one without band names."""
    product = find_product(name)
    is_specific = product is not None and (product.bands or product.image_pattern)
    return product if is_specific else find_product_by_labels(labels) or product
