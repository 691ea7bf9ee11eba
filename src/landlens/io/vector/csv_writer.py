"""CSV output that is safe to open in a spreadsheet."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from landlens.array_types import Array

_CONVERTIBLE_TEXT = re.compile(
    r"[\s.($]*(\d.*|true|false|(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)\D{0,7}\d.*)",
    re.IGNORECASE,
)
_FORMULA_PREFIX = re.compile(r"\s*[=+\-@]|[\t\r]")


def write_csv(
    path: Path, columns: Mapping[str, Sequence[Any] | Array], *, append: bool = False
) -> None:
    """Write or append equal-length `columns`, as UTF-8 with the byte-order mark Excel requires."""
    with path.open("a" if append else "w", encoding="utf-8-sig", newline="") as stream:
        header = [] if stream.tell() else [list(map(_format_cell, columns))]
        rows = chain(header, zip(*map(_format_column, columns.values()), strict=True))
        # The csv module does not support per-cell quoting.
        stream.write("".join((",".join(row) or '""') + "\r\n" for row in rows))


def is_converted_by_spreadsheet(text: str) -> bool:
    """Return whether a spreadsheet may parse `text` as a number, date, time or Boolean."""
    return _CONVERTIBLE_TEXT.fullmatch(text) is not None


def _format_column(values: Sequence[Any] | Array) -> Iterable[str]:
    if isinstance(values, np.ndarray) and values.dtype in (np.float64, np.int64, np.bool_):
        return ["" if value != value else str(value) for value in values.tolist()]
    # Text columns, such as a polygon's source or parcel, repeat a few values.
    format_text = cache(_format_cell)
    return [format_text(v) if isinstance(v, str) else _format_cell(v) for v in values]


def _format_cell(value: Any) -> str:
    if value is None or (isinstance(value, float | np.floating) and math.isnan(value)):
        return ""
    if not isinstance(value, str):
        return str(value)
    # The apostrophe prevents formula injection.
    text = f"'{value}" if _FORMULA_PREFIX.match(value) else str(value)
    # Quoting marks an ID as text without changing its value for programs that join on it.
    if is_converted_by_spreadsheet(text) or re.search(r'[",\r\n]', text):
        return '"{}"'.format(text.replace('"', '""'))
    return text
