"""Reader for delimited text files with a class code and a class name in each row."""

from __future__ import annotations

import csv
import re
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

from landlens.errors import InputError
from landlens.io.input_types import PathLike

_CODE_PATTERN = re.compile(r"[+-]?\d+(?:[.,]0+)?")
_DELIMITERS = ",;\t|\uff0c"
# Column heading patterns, in order of preference.
_CODE_HEADING_PATTERNS = (r"code|value|码|值", r"^(?!f|o).*id$|^class$|号")
_NAME_HEADING_PATTERNS = (r"name|名", r"class|label|cover|类")
# Truncation keeps the lines of a non-tabular file within the field size limit of `csv`.
_MAX_LINE_LENGTH = 4096

Row = list[str]


def read_class_table(path: PathLike, encoding: str | None) -> dict[int, str]:
    """Read class names by code. Titles, totals, empty rows and `#` comments are skipped."""
    try:
        lines = Path(path).read_text(encoding or "utf-8").lstrip("\ufeff").splitlines()
    except OSError as error:
        raise InputError(f"{path} cannot be read. Check the path.") from error
    except (UnicodeError, LookupError) as error:
        raise InputError(
            f"{path} cannot be decoded as {encoding or 'UTF-8'}. "
            'Save it as UTF-8, or set its encoding, for example `encoding="gbk"`.'
        ) from error
    rows = _drop_title(_split_rows([line for line in lines if not line.lstrip().startswith("#")]))
    entries = [row for row in rows if _is_entry(row)]
    if not entries:
        raise InputError(f"{path} has no classes. Expected rows of a code and a name: 1,Water.")
    preceding_rows = rows[: rows.index(entries[0])]
    header = next((row for row in reversed(preceding_rows) if sum(map(bool, row)) > 1), [])
    code_column = _select_column(_find_columns(entries, _is_code), header, _CODE_HEADING_PATTERNS)
    # A name may be a number, such as a year, but a column of text is preferred.
    numeric_columns = [
        column for column in _find_columns(entries, _is_code) if column != code_column
    ]
    name_columns = _find_columns(entries, _is_name) or numeric_columns or [code_column]
    name_column = _select_column(name_columns, header, _NAME_HEADING_PATTERNS)
    names: dict[int, str] = {}
    for row in entries:
        code_text = _get_cell(row, code_column)
        name = " ".join(_get_cell(row, name_column).split())
        if name and _is_code(code_text):
            code = int(re.split("[.,]", code_text)[0])
            if names.setdefault(code, name) != name:
                raise InputError(
                    f"{path} names class {code} both {names[code]!r} and {name!r}. "
                    'List each code once, in a column with the heading "code".'
                )
    return names


def _split_rows(lines: Sequence[str]) -> list[Row]:
    """Split `lines` by the delimiter that gives the most rows with a code and a name."""
    tables = [[_split_line(line, delimiter) for line in lines] for delimiter in _DELIMITERS]
    delimited = max(tables, key=_count_entries)
    space_separated = [line.split(maxsplit=1) for line in lines]
    if _count_entries(space_separated) > 2 * _count_entries(delimited):
        return space_separated
    return delimited


def _split_line(line: str, delimiter: str) -> Row:
    reader = csv.reader([line[:_MAX_LINE_LENGTH]], delimiter=delimiter, skipinitialspace=True)
    return [cell.replace("\0", "").strip() for cell in next(reader)]


def _drop_title(rows: list[Row]) -> list[Row]:
    """Drop the rows above the header, since a title with a year would parse as an entry."""
    header_index = next((index for index, row in enumerate(rows) if _is_header(row)), 0)
    title, body = rows[:header_index], rows[header_index:]
    return body if _count_entries(title) < _count_entries(body) else rows


def _count_entries(rows: Sequence[Row]) -> int:
    return sum(map(_is_entry, rows))


def _is_header(row: Row) -> bool:
    has_headings = all(
        any(re.search("|".join(patterns), cell, re.IGNORECASE) for cell in row)
        for patterns in (_NAME_HEADING_PATTERNS, _CODE_HEADING_PATTERNS)
    )
    return has_headings and sum(map(bool, row)) > 1 and not _is_entry(row)


def _is_entry(row: Row) -> bool:
    code_count = sum(map(_is_code, row))
    return code_count > 1 or (code_count == 1 and any(map(_is_name, row)))


def _is_code(cell: str) -> bool:
    return bool(_CODE_PATTERN.fullmatch(cell))


def _is_name(cell: str) -> bool:
    """Return whether `cell` contains letters and is not a hexadecimal colour."""
    return any(map(str.isalpha, cell)) and not re.fullmatch(r"#[\da-fA-F]{6,8}", cell)


def _find_columns(rows: Sequence[Row], predicate: Callable[[str], bool]) -> list[int]:
    """Return the columns with over half as many `predicate` matches as the best column."""
    counts = Counter(column for row in rows for column, cell in enumerate(row) if predicate(cell))
    return sorted(column for column, count in counts.items() if count > max(counts.values()) / 2)


def _select_column(columns: Sequence[int], header: Row, patterns: Sequence[str]) -> int:
    """Select by heading, or else the first with any heading: R and pandas omit it for the index."""
    for pattern in (*patterns, "."):
        for column in columns:
            if re.search(pattern, _get_cell(header, column), re.IGNORECASE):
                return column
    return columns[0]


def _get_cell(row: Row, column: int) -> str:
    return row[column] if column < len(row) else ""
