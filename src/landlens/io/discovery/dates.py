"""Parsing of dates in file names and in parameters."""

from __future__ import annotations

import calendar
import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from datetime import date, timedelta
from typing import NamedTuple

import numpy as np

from landlens import limits
from landlens.errors import InputError

DateLike = str | int | date | np.datetime64

_MONTH_NAMES = (
    "january", "february", "march", "april", "may", "june",
    "july", "august", "september", "october", "november", "december",
)  # fmt: skip
_MONTH_NUMBERS = {
    name[:length]: number for number, name in enumerate(_MONTH_NAMES, 1) for length in (3, 4, None)
}
_YEAR = r"(?P<year>19[7-9]\d|20\d\d)"
_DAY = r"(?P<day>\d\d?)"
_DAY_OF_YEAR = r"(?P<day_of_year>\d{3})"
_MONTH_NAME = rf"(?P<month>{'|'.join(_MONTH_NUMBERS)})"
_SEPARATOR = r"[-_./, ]*"
_UNAMBIGUOUS_PATTERNS = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        rf"(?<!\d){_YEAR}[-_./ \u5e74](?P<month>\d\d?)[-_./ \u6708]{_DAY}(?!\d)",
        rf"(?<!\d){_YEAR}(?P<month>\d\d)(?P<day>\d\d)(?=(?:\d{{6}}|\d{{4}})?(?!\d))",
        # MODIS (A2020123), HLS (2020123T1834) and AppEEARS (doy2020123, doy2020123000000).
        rf"(?<!\d){_YEAR}{_DAY_OF_YEAR}(?=000000|(?!\d))",
        # Landsat scene identifiers, in which the path and row precede the date.
        rf"L[CEMOT]\d{{7}}{_YEAR}{_DAY_OF_YEAR}[A-Z]{{3}}",
        rf"(?<!\d){_YEAR}{_SEPARATOR}{_MONTH_NAME}{_SEPARATOR}{_DAY}(?!\d)",
        rf"(?<![\da-z]){_DAY}{_SEPARATOR}{_MONTH_NAME}{_SEPARATOR}{_YEAR}(?!\d)",
        rf"(?<![a-z]){_MONTH_NAME}{_SEPARATOR}{_DAY}[-_./, ]+{_YEAR}(?!\d)",
    )
]
_YEAR_LAST_PATTERN = re.compile(
    rf"(?<![\da-z])(\d\d?)([-_./ ])(\d\d?)\2{_YEAR}(?!\d)", re.IGNORECASE
)
_LIST_SEPARATOR_PATTERN = re.compile(r"[,;\uff0c\uff1b\u3001]\s*(?=\d{4}\S|\d\d?[-./]\d)")
_RANGE_SEPARATOR_PATTERN = re.compile(r"\.{2,}|\sto\s|~", re.IGNORECASE)
# MODIS and VIIRS products whose names give the first day of their period, by its length in days.
# MCD43 and VNP43 are absent because they are named after the middle of theirs.
_COMPOSITE_PATTERNS = {
    period_days: re.compile(rf"(?<![a-z])(?:M[OYC]D|VNP|VJ[12])(?:{products})", re.IGNORECASE)
    for period_days, products in {
        8: "09[AQH]1|[12]1A2|[12]1C2|1[567]A2",
        16: "13(?:[AQC]1|A2)",
        30: "13(?:A3|C2)|[12]1C3",
    }.items()
}


class DateMatch(NamedTuple):
    """A date in `text`. The two interpretations differ only for forms such as 01.07.2020."""

    end_index: int
    day_first: date | None
    month_first: date | None
    text: str


def search_date(text: str) -> DateMatch | None:
    """Return the first date in `text`; product names put the acquisition date first."""
    matches = [
        DateMatch(match.end(), parsed_date, parsed_date, text)
        for pattern in _UNAMBIGUOUS_PATTERNS
        for match in pattern.finditer(text)
        if (parsed_date := _build_date(**match.groupdict()))
    ]
    if not matches and (match := _YEAR_LAST_PATTERN.search(text)):
        first, _, second, year = match.groups()
        day_first, month_first = _build_date(year, second, first), _build_date(year, first, second)
        if day_first or month_first:
            return DateMatch(match.end(), day_first, month_first, text)
    return min(matches, default=None)


def search_name_date(text: str) -> date | None:
    """Return the first date in `text`, read with the day first if it is ambiguous."""
    return match.day_first if (match := search_date(text)) else None


def resolve_dates(matches: Sequence[DateMatch]) -> list[date]:
    """Interpret all `matches` with one field order: 13.06.2020 makes 01.07.2020 a July date."""
    interpretations = (
        [match.day_first for match in matches],
        [match.month_first for match in matches],
    )
    solutions = {tuple(filter(None, dates)) for dates in interpretations if all(dates)}
    if len(solutions) == 1:
        return list(solutions.pop())
    ambiguous = next(match for match in matches if match.day_first != match.month_first)
    raise InputError(
        f"The date in {ambiguous.text} is ambiguous: either the day or the month could be first. "
        "Write dates as YYYY-MM-DD."
    )


def parse_date(value: DateLike) -> date:
    """Convert `value` to a date; raise `InputError` unless it contains exactly one."""
    if isinstance(value, date):
        return date(value.year, value.month, value.day)
    text = str(value).strip()
    match = search_date(text)
    if match is None:
        raise InputError(f"{text!r} is not a date. Write it as YYYY-MM-DD.")
    if search_date(text[match.end_index :]):
        raise InputError(
            f"{text!r} contains two dates. Write FIRST..LAST, or separate them with a comma."
        )
    return resolve_dates([match])[0]


def parse_date_range(value: DateLike | Sequence[DateLike]) -> tuple[date, date]:
    """Convert "FIRST..LAST", a pair of dates or one date to the first and last date.

    A bound may be a year or a month, as in 2023-06, or be omitted.
    """
    is_single = isinstance(value, DateLike)
    bounds: list[DateLike] = [value] if is_single else list(value)  # type: ignore[arg-type, list-item]
    if isinstance(value, str):
        separator = rf"{_RANGE_SEPARATOR_PATTERN.pattern}|(?<=[\dZ])[/,;]\s*(?=\d{{4}}-)"
        bounds = [*re.split(separator, value, maxsplit=1, flags=re.IGNORECASE)]
    if len(bounds) not in (1, 2):
        raise InputError(f"`dates` must be FIRST..LAST or two dates; got {len(bounds)} values.")
    first, last = _parse_period(bounds[0]), _parse_period(bounds[-1])
    return (last[0], first[1]) if first[0] > last[1] else (first[0], last[1])


def _parse_period(value: DateLike) -> tuple[date, date]:
    text = str(value).strip()
    if not text:
        return date(1900, 1, 1), date(2999, 12, 31)
    if match := re.fullmatch(rf"{_YEAR}(?:[-./](0?[1-9]|1[0-2]))?", text):
        year, first_month, last_month = int(match[1]), int(match[2] or 1), int(match[2] or 12)
        last_day = calendar.monthrange(year, last_month)[1]
        return date(year, first_month, 1), date(year, last_month, last_day)
    return parse_date(value), parse_date(value)


def find_composite_period(name: str) -> int | None:
    """Return the period in days of the composite product in the file `name`, or None."""
    periods = (days for days, pattern in _COMPOSITE_PATTERNS.items() if pattern.search(name))
    return next(periods, None)


def select_dates(
    requested: DateLike | Sequence[DateLike] | None,
    available: Collection[date],
    *,
    step_days: int | None = None,
    required: Collection[date] = (),
) -> list[date]:
    """Return the `requested` dates in order. By default, the range of the series is requested.

    A range FIRST..LAST selects the `available` and the `required` dates in it, or FIRST if there
    are none. With `step_days`, every such number of days from FIRST replaces the available dates,
    within the range of the series.
    """
    series_dates = sorted({*available, *required})
    if requested is None:
        requested = []
    items = [requested] if isinstance(requested, DateLike) else list(requested)
    ranges = [
        sorted(map(parse_date, _RANGE_SEPARATOR_PATTERN.split(text, maxsplit=1)))
        for item in items
        for text in _LIST_SEPARATOR_PATTERN.split(str(item))
    ]
    selected: set[date] = set()
    for bounds in ranges or [series_dates]:
        first, last, candidates = bounds[0], bounds[-1], series_dates
        if step_days:
            offsets = range(0, (min(last, series_dates[-1]) - first).days + 1, step_days)
            steps = (first + timedelta(offset) for offset in offsets)
            candidates = [*(day for day in steps if day >= series_dates[0]), *required]
        selected |= {day for day in candidates if first <= day <= last} or {first}
    limits.DATES.validate_count(len(selected), "The fused series")
    return sorted(selected)


def _build_date(year: str, month: str = "1", day: str = "1", day_of_year: str = "1") -> date | None:
    """Return the date of a month and day, or of a day of the year; None if it does not exist."""
    with suppress(ValueError):
        start = date(int(year), _MONTH_NUMBERS.get(month.lower()) or int(month), int(day))
        result = start + timedelta(int(day_of_year) - 1)
        if result.year == start.year:
            return result
    return None
