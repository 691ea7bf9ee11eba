"""Parser for OpenDroneMap's gcp_list.txt (ground control) and geo.txt (photo positions)."""

from __future__ import annotations

import math
import re
import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from rasterio.crs import CRS

from landlens.errors import InputError
from landlens.geometry.crs import LONLAT, parse_crs

_GCP_FORMAT = "geo_x geo_y geo_z pixel_x pixel_y image_name [label]"
_GEO_FORMAT = (
    "image_name geo_x geo_y [geo_z] [three angles] [horizontal_accuracy] [vertical_accuracy]"
)
_NUMBER_PATTERN = r"[+-]?(?:(?:\d+[.,]?\d*|\.\d+)(?:e[+-]?\d+)?|nan)"
_IMAGE_NAME_PATTERN = r".*\.(?:jpe?g|png|tiff?|dng|jp2)"
_SPREADSHEET_ERROR_PATTERN = r"#(N/A|NV\b|DIV/0!|NAME\?|[A-Z]+!)"
_NORTH_FIRST_HEADER_PATTERN = r"(gps_?)?(lat|north)\S* (gps_?)?(lon|lng|east)\S*"


class PointRecord(NamedTuple):
    """One line of either file. A field that the line lacks is NaN or empty."""

    # The file and line, for error messages.
    location: str
    image_name: str
    x: float
    y: float
    z: float = math.nan
    horizontal_accuracy: float = math.nan
    pixel_x: float = math.nan
    pixel_y: float = math.nan
    label: str = ""
    vertical_accuracy: float = math.nan


class _Line(NamedTuple):
    location: str
    fields: list[str]

    def parse_numbers(self, indices: Iterable[int], line_format: str) -> list[float]:
        texts = [self.fields[index] if index < len(self.fields) else "" for index in indices]
        for text in texts:
            if not _is_number(text):
                cause = f"{text!r} is not a number" if text else "a value is missing"
                raise InputError(f"{self.location}: {cause}. Expected: {line_format}")
        return [float(text.replace(",", ".")) for text in texts]


def read_utf8_text(path: Path) -> str:
    """Return the text of `path`. Raise `InputError` if it is unreadable or not UTF-8."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    except OSError as error:
        reason = (error.strerror or "").lower()
        raise InputError(f"{path} cannot be read ({reason}). Check the path.") from error


def parse_gcp_file(path: Path) -> tuple[CRS, list[PointRecord]]:
    """Return the CRS and the control marks of a gcp_list.txt file."""
    crs, lines, axis_order = _read_lines(path, x_column=0)
    records = []
    for line in lines:
        x, y, z, pixel_x, pixel_y = line.parse_numbers([*axis_order, 2, 3, 4], _GCP_FORMAT)
        image_name, remaining = _split_image_name(line.fields[5:])
        if not image_name or not math.isfinite(x + y + pixel_x + pixel_y):
            raise InputError(f"{line.location}: a value is missing. Expected: {_GCP_FORMAT}")
        record = PointRecord(line.location, image_name, x, y, z, pixel_x=pixel_x, pixel_y=pixel_y)
        records.append(record._replace(label=remaining[0]) if remaining else record)
    return crs, records


def parse_geo_file(path: Path) -> tuple[CRS, list[PointRecord]]:
    """Return the CRS and the photo positions of a geo.txt file."""
    crs, lines, axis_order = _read_lines(path, x_column=1)
    records = []
    for line in lines:
        image_name, fields = _split_image_name(line.fields)
        # A free-text comment can follow the numbers.
        number_count = next(
            (index for index, text in enumerate(fields) if index > 1 and _is_comment(text)),
            len(fields),
        )
        indices = [*axis_order, *range(2, min(number_count, 8))]
        values = _Line(line.location, fields).parse_numbers(indices, _GEO_FORMAT)
        x, y, z, *_, horizontal, vertical = values + [math.nan] * (8 - len(values))
        records.append(
            PointRecord(line.location, image_name, x, y, z, horizontal, vertical_accuracy=vertical)
        )
    return crs, records


def normalise_text(text: str) -> str:
    """Convert full-width digits and commas, and the Unicode minus sign, to ASCII."""
    return unicodedata.normalize("NFKC", text).replace("\u2212", "-")


def _read_lines(path: Path, x_column: int) -> tuple[CRS, list[_Line], tuple[int, int]]:
    """Return the CRS, the data lines, and the offsets of x and y, which a header can swap."""
    crs, lines, axis_order = None, list[_Line](), (0, 1)
    for line_number, text in enumerate(read_utf8_text(path).splitlines(), 1):
        text = normalise_text(_remove_digit_grouping(text)).strip()
        if crs is None and (crs := _parse_crs_line(text.strip("\"',;\t "))) is not None:
            continue
        is_comment = text.startswith("#") and not re.match(_SPREADSHEET_ERROR_PATTERN, text)
        fields = [] if is_comment else _split_fields(text)
        has_image_name = any(map(_is_image_name, fields))
        if has_image_name or sum(map(_is_number, fields)) >= max(2, len(fields) / 2):
            lines.append(_Line(f"{path}, line {line_number}", fields))
        elif not lines:
            header = _split_fields(re.sub(r"\(.*?\)|\[.*?]|#", "", text))[x_column : x_column + 2]
            if re.fullmatch(_NORTH_FIRST_HEADER_PATTERN, " ".join(header), re.I):
                axis_order = (1, 0)
    if crs is None:
        raise InputError(
            f"{path} has no CRS line. Start it with a line such as EPSG:32611, "
            "WGS84 UTM 11N or a PROJ string."
        )
    if not lines:
        raise InputError(f"{path} has no data after its CRS line. Add one line per point.")
    _validate_decimal_commas(lines)
    return crs, lines, axis_order


def _remove_digit_grouping(text: str) -> str:
    """Remove the spaces within a delimited number such as 3 811 198,11."""
    space = "[ \xa0\u202f]" if ";" in text else "[\xa0\u202f]"
    pattern = rf"(?<![^;\t|])[+-]?\d{{1,3}}({space}\d{{3}})+([.,]\d*)?(?![^;\t|])"
    return re.sub(pattern, lambda match: re.sub(space, "", match[0]), text)


def _parse_crs_line(text: str) -> CRS | None:
    if utm := re.fullmatch(r"WGS\W*84\W+UTM\W*(?:zone\W*)?(\d\d?)\W*([NS])\w*", text, re.I):
        if not 1 <= int(utm[1]) <= 60:
            raise InputError(f"The UTM zone must be in [1, 60]; got {text!r}.")
        return parse_crs((32600 if utm[2] in "Nn" else 32700) + int(utm[1]))
    if re.fullmatch(r"WGS\W*84", text, re.I):
        return LONLAT
    if code := re.fullmatch(r"EPSG\W*(\d+)(?:\+\d+)?", text, re.I):
        return parse_crs(f"EPSG:{code[1]}")
    if re.match(r"\+\w+=", text):
        crs = parse_crs(re.sub(r"[\s,;\"]+(?=\+)", " ", text))
        # Prefer the EPSG code, by which other software identifies the CRS.
        return parse_crs(crs.to_epsg(70) or crs) if "+datum=" in text else crs
    return parse_crs(text) if re.match(r"(PROJ|GEOG)CR?S\[", text) else None


def _split_fields(text: str) -> list[str]:
    """Split a line. A comma is a delimiter only if no other delimiter explains the line."""
    word_count = len(re.split(r"[\s;|]+", text))
    is_comma_delimited = ", " in text or (
        text.count(",") >= word_count and not re.search(r"[;|\t]", text)
    )
    # Fill empty cells with NaN, so that the following fields keep their indices.
    text = re.sub(r"([;,])\s*(?=\1)", r"\1nan", text.strip(";,\t "))
    delimiters = r";|\t," if is_comma_delimited else r";|\t"
    fields: list[str] = []
    for quoted, cell in re.findall(rf'"([^"]*)"|([^{delimiters}"]+)', text):
        # A delimited cell of text, such as the label GCP 1, keeps its spaces.
        words = cell.split()
        is_text = len(words) > 1 and not any(map(_is_image_name, words)) and _is_comment(words[0])
        is_delimited = re.search(f"[{delimiters}]", text) and cell.strip() != text
        fields += [" ".join(words)] if is_text and is_delimited else words or [quoted.strip()]
    return [field for field in fields if field]


def _validate_decimal_commas(lines: Sequence[_Line]) -> None:
    """Raise if every comma in a number could also be a thousands separator."""
    numbers = [
        (line, field)
        for line in lines
        for field in line.fields
        if _is_number(field) and "," in field
    ]
    if numbers and all(re.fullmatch(r"[+-]?[1-9]\d{0,2},\d{3}", field) for _, field in numbers):
        line, field = numbers[0]
        raise InputError(
            f"{line.location}: the comma in {field} can be a decimal or a thousands separator. "
            "Write numbers with a decimal point and no other separator."
        )


def _split_image_name(fields: Sequence[str]) -> tuple[str, list[str]]:
    """Return the leading image name, which can contain spaces, and the remaining fields."""
    end = next((index + 1 for index, field in enumerate(fields) if _is_image_name(field)), 1)
    return " ".join(fields[:end]), list(fields[end:])


def _is_image_name(text: str) -> bool:
    return re.fullmatch(_IMAGE_NAME_PATTERN, text, re.I) is not None


def _is_number(text: str) -> bool:
    return re.fullmatch(_NUMBER_PATTERN, text, re.I) is not None


def _is_comment(text: str) -> bool:
    return not _is_number(text) and text[0].isalpha()
