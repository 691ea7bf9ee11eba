"""EnMAP's METADATA.XML, which holds the wavelength, gain and offset of each band."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from xml.etree import ElementTree

from landlens.errors import InputError
from landlens.io.products.calibration import is_unscaled_integer
from landlens.io.products.files import ProductFile
from landlens.io.source import Source


def apply_metadata(source: Source, file: ProductFile, neighbours: Sequence[ProductFile]) -> Source:
    """Calibrate the spectral image `file` from the metadata among `neighbours`, if there is any."""
    expected_name = re.sub(r"SPECTRAL_IMAGE.*", "METADATA.XML", file.path.name.upper())
    metadata_file = next((n for n in neighbours if n.path.name.upper() == expected_name), None)
    if metadata_file is None:
        return source
    try:
        root = ElementTree.fromstring(metadata_file.read_text())
        properties = [
            (
                float(element.findtext("wavelengthCenterOfBand", "")),
                float(element.findtext("GainOfBand", "1")),
                float(element.findtext("OffsetOfBand", "0")),
            )
            for element in root.iterfind(".//bandCharacterisation/bandID")
        ]
    except (ElementTree.ParseError, ValueError) as error:
        raise InputError(
            f"{metadata_file.name} is corrupt or truncated. Download it again."
        ) from error
    if len(properties) != source.band_count:
        return source
    bands = [
        replace(band, wavelength_nm=wavelength_nm, scale=scale, offset=offset)
        if is_unscaled_integer(source, band)
        else replace(band, wavelength_nm=wavelength_nm)
        for band, (wavelength_nm, scale, offset) in zip(source.bands, properties, strict=True)
    ]
    return replace(source, bands=tuple(bands))
