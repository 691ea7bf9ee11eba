"""ENVI header fields that GDAL exposes but does not apply."""

import codecs
import re
from pathlib import Path
from typing import Any

import numpy as np

from landlens.errors import InputError
from landlens.io.bands import parse_wavelength_nm
from landlens.io.discovery.file_listing import ENVI_DATA_SUFFIXES

_FIELD_PATTERN = re.compile(r"^\s*([^=\n]+?)\s*=\s*(\{[^}]*\}|.*)", re.MULTILINE)
# Nanometres and micrometres are absent: headers often confuse them, so the magnitude decides.
_NANOMETRES_PER_UNIT = {
    "angstroms": 0.1, "millimeters": 1e6, "mm": 1e6, "centimeters": 1e7, "cm": 1e7, "meters": 1e9,
    "m": 1e9,
}  # fmt: skip
_NANOMETRES_AT_UNIT_FREQUENCY = {"wavenumber": 1e7, "ghz": 299_792_458.0, "mhz": 299_792_458e3}


class _Windows1252Dataset:
    """A rasterio dataset whose header text, which rasterio would decode as UTF-8, is replaced."""

    def __init__(self, dataset: Any, header: str) -> None:
        self._dataset = dataset
        self._fields = {
            key.lower().replace(" ", "_"): value.strip()
            for key, value in _FIELD_PATTERN.findall(header)
        }
        names = read_header_list(self, "band_names")
        self.descriptions = names if len(names) == dataset.count else [None] * dataset.count

    def __getattr__(self, name: str) -> Any:
        return getattr(self._dataset, name)

    def tags(self, bidx: int = 0, ns: str | None = None) -> dict[str, str]:
        return self._fields if ns == "ENVI" else {}


def decode_header(dataset: Any) -> Any:
    """Return `dataset`, wrapped if its header is in Windows-1252, as ENVI for Windows writes it."""
    if dataset.driver != "ENVI":
        return dataset
    for header in (Path(file) for file in dataset.files if file.lower().endswith(".hdr")):
        if header.is_file() and "\ufffd" in header.read_text("utf-8", errors="replace"):
            return _Windows1252Dataset(dataset, header.read_text("cp1252", errors="replace"))
    return dataset


def validate_header_encoding(data_file: Path) -> None:
    """Raise InputError if the header of `data_file` has a byte-order mark, which GDAL rejects."""
    marks = {codecs.BOM_UTF16_LE: "UTF-16", codecs.BOM_UTF16_BE: "UTF-16", codecs.BOM_UTF8: "UTF-8"}
    for header in (data_file.with_suffix(".hdr"), Path(f"{data_file}.hdr")):
        for mark, encoding in marks.items():
            if header.is_file() and header.read_bytes().startswith(mark):
                raise InputError(
                    f"{header} is {encoding} text with a byte-order mark. "
                    "Save it as UTF-8 without one."
                )


def read_wavelengths_nm(dataset: Any) -> list[float | None]:
    """Convert the header's wavelengths from their `wavelength units`; empty if it has none."""
    texts = read_header_list(dataset, "wavelength")
    unit = "".join(read_header_list(dataset, "wavelength_units")).casefold()
    try:
        values = [float(text) for text in texts if text]
    except ValueError:
        return []
    if len(values) != dataset.count:
        return []
    is_index = len(values) > 1 and values == list(range(1, len(values) + 1))
    if unit == "index" or (is_index and unit in ("", "unknown")):
        return [None] * len(values)
    if unit in _NANOMETRES_PER_UNIT:
        return [value * _NANOMETRES_PER_UNIT[unit] for value in values]
    if unit in _NANOMETRES_AT_UNIT_FREQUENCY:
        return [_NANOMETRES_AT_UNIT_FREQUENCY[unit] / value if value else None for value in values]
    return [parse_wavelength_nm(None, {"wavelength": text}) for text in texts if text]


def find_data_file(header: Path, name: str) -> Path:
    """Return the data file of `header`. Raises InputError, citing `name`, if there is none."""
    for suffix in ENVI_DATA_SUFFIXES:
        for candidate in (header.with_suffix(suffix), header.with_suffix(suffix.upper())):
            if candidate.is_file():
                return candidate
    raise InputError(
        f"{name} is an ENVI header with no data file. Add {header.stem}.img to its directory."
    )


def validate_file_size(dataset: Any, name: str) -> None:
    """Raise InputError for a truncated ENVI file, which GDAL would pad with zeros."""
    file = Path(dataset.name)
    header = dataset.tags(ns="ENVI")
    if dataset.driver != "ENVI" or not file.is_file() or header.get("file_compression") == "1":
        return
    value_count = dataset.count * dataset.height * dataset.width
    data_size = value_count * np.dtype(dataset.dtypes[0]).itemsize
    expected_size = int(header.get("header_offset", 0)) + data_size
    if (size := file.stat().st_size) < expected_size:
        raise InputError(
            f"{name} is truncated: it has {size:,} of {expected_size:,} bytes. "
            "Copy or download it again."
        )


def read_bad_bands(dataset: Any) -> tuple[int, ...]:
    """Return the one-based numbers of the bands that are 0 in the bad-band list (`bbl`)."""
    flags = read_header_list(dataset, "bbl")
    bad_bands = tuple(number for number, flag in enumerate(flags, 1) if not flag.strip("0.eE+"))
    return bad_bands if len(bad_bands) < len(flags) == dataset.count else ()


def read_reflectance_divisor(dataset: Any) -> float:
    """Return the `reflectance scale factor`, by which stored values are divided, or 1."""
    try:
        return float(read_header_list(dataset, "reflectance_scale_factor")[0]) or 1.0
    except (IndexError, ValueError):
        return 1.0


def read_header_list(dataset: Any, key: str) -> list[str]:
    """Return the comma-separated items of the header field `key` (lower case), if it exists."""
    header = {name.casefold(): text for name, text in dataset.tags(ns="ENVI").items()}
    return [item.strip() for item in header[key].strip("{} ").split(",")] if key in header else []
