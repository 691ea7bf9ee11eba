"""Reading of points from a CSV file with coordinate columns."""

from __future__ import annotations

import csv
import math
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
import shapely
from rasterio.crs import CRS

from landlens import limits
from landlens.array_types import Array
from landlens.errors import InputError
from landlens.geometry.crs import LONLAT
from landlens.geometry.features import Features

_DELIMITERS = ",;\t|"
_MAX_TITLE_LINES = 20
# Patterns of the x and y headings, with their CRS. None means the CRS of the image.
_COORDINATE_HEADINGS = (
    (r"(decimal)?(lon|long|lng|longitude)(dd|deg)?", r"(decimal)?(lat|latitude)(dd|deg)?", LONLAT),
    (r"(point|utm)?(x|easting)m?", r"(point|utm)?(y|northing)m?", None),
)


class _TableHeader(NamedTuple):
    line_index: int
    delimiter: str
    headings: list[str]
    coordinate_columns: list[int]
    crs: CRS | None


def read_point_table(path: Path, encoding: str | None) -> Features:
    """Read one point per row. The other columns become attributes."""
    lines = path.read_text(encoding or "utf-8").lstrip("\ufeff").splitlines(keepends=True)
    limits.FEATURES.validate_count(len(lines) - 1, str(path))
    header = _find_header(path, lines)
    reader = csv.reader(
        lines[header.line_index + 1 :], delimiter=header.delimiter, skipinitialspace=True
    )
    rows, coordinates = [], []
    for cells in reader:
        row = [cell.strip() for cell in cells] + [""] * len(header.headings)
        if any(row):
            location = f"Line {header.line_index + 1 + reader.line_num} of {path}"
            coordinates.append(_parse_coordinates(row, header, location))
            rows.append(row)
    fields = {
        heading: _convert_texts([row[column] for row in rows])
        for column, heading in enumerate(header.headings)
        if heading and column not in header.coordinate_columns
    }
    return Features(shapely.points(np.reshape(coordinates, (-1, 2))), fields, header.crs, str(path))


def _find_header(path: Path, lines: list[str]) -> _TableHeader:
    for line_index, line in enumerate(lines[:_MAX_TITLE_LINES]):
        for delimiter in _DELIMITERS:
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            keys = [re.sub(r"wgs84|[\W_]", "", cell.casefold()) for cell in cells]
            for *patterns, crs in _COORDINATE_HEADINGS:
                columns = [
                    column
                    for pattern in patterns
                    for column, key in enumerate(keys)
                    if re.fullmatch(pattern, key)
                ]
                if len(columns) == 2:
                    headings = [cell.strip() for cell in cells]
                    return _TableHeader(line_index, delimiter, headings, columns, crs)
    raise InputError(
        f"{path} has no coordinate columns. Name one longitude and one latitude, or x and y for "
        "the CRS of the image."
    )


def _parse_coordinates(row: list[str], header: _TableHeader, location: str) -> list[float]:
    if any(row[len(header.headings) :]):
        raise InputError(
            f"{location} has more values than the header has columns. Quote values that contain "
            f"{header.delimiter!r}."
        )
    texts = [row[column] for column in header.coordinate_columns]
    try:
        x, y = (float(text.replace(",", ".").replace("\u2212", "-")) for text in texts)
    except ValueError:
        x = y = math.nan
    if not math.isfinite(x + y):
        raise InputError(f"{location} has the coordinates {texts}; expected two decimal numbers.")
    if header.crs is not None and (abs(x) > 360 or abs(y) > 90):
        raise InputError(
            f"{location} has longitude {x:g} and latitude {y:g}, which are out of range. "
            "Check that the columns are in degrees and are not swapped."
        )
    return [x, y]


def _convert_texts(texts: list[str]) -> Array:
    """Return integers if every text is one without leading zeros, and otherwise the texts."""
    if all(re.fullmatch(r"0|-?[1-9]\d{0,17}", text) for text in texts):
        return np.array(texts, np.int64)
    return np.array([text or None for text in texts], object)
