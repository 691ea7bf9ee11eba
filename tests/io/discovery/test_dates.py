"""Dates in file names and in parameters."""

from datetime import date

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from landlens import InputError
from landlens.io.discovery.dates import parse_date, parse_date_range, search_date, select_dates

FILE_NAME_FORMATS = [
    "fine_%Y-%m-%d.tif",
    "scene %Y_%m_%d v2.tif",
    "%Y%m%d.tif",
    "%Y%m%d1030.tif",
    "L8_%d%b%Y.tif",
    "%Y-%B-%d ndvi.tif",
    "L8_%d.%m.%Y.tif",
    "LC08_L2SP_044034_%Y%m%d_20250101_02_T1_SR_B4.TIF",
    "LE7044034%Y%jEDC00_B3.tif",
    "S2A_MSIL2A_%Y%m%dT183921_N0214_R070_T11SNS_20250101T225312.SAFE",
    "HLS.L30.T11SNS.%Y%jT181539.v2.0.B04.tif",
    "MOD09GA.A%Y%j.h08v05.061.2025001031234.hdf",
    "MOD09GA.061_sur_refl_b01_1_doy%Y%j_aid0001.tif",
    "%Y\u5e74%m\u6708%d\u65e5.tif",
]
AVAILABLE_DATES = [date(2020, 6, day) for day in (1, 5, 9)]


@given(st.dates(date(1984, 1, 1), date(2030, 12, 31)), st.sampled_from(FILE_NAME_FORMATS))
def test_search_date_finds_acquisition_date(expected, name_format):
    assert search_date(expected.strftime(name_format)).day_first == expected


@pytest.mark.parametrize(
    "text", ["2020-06-13", " 2020/6/13", "20200613", "2020165", "13.06.2020", "June 13, 2020"]
)
def test_parse_date_accepts_common_formats(text):
    assert parse_date(text) == date(2020, 6, 13)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("03/04/2020", "ambiguous"),
        ("2020-02-30", "not a date"),
        ("2020-06-01:2020-06-30", "two dates"),
    ],
)
def test_parse_date_rejects_invalid_text(text, message):
    with pytest.raises(InputError, match=message):
        parse_date(text)


@pytest.mark.parametrize("separator", ["..", " to ", "~"])
def test_select_dates_expands_range(separator):
    assert select_dates(f"2020-06-02{separator}2020-06-30", AVAILABLE_DATES) == AVAILABLE_DATES[1:]


@pytest.mark.parametrize("separator", [", ", ";", "\uff0c"])
def test_select_dates_splits_list(separator):
    assert select_dates(f"2020-06-09{separator}2020-06-01", AVAILABLE_DATES) == AVAILABLE_DATES[::2]


def test_select_dates_accepts_integers_and_datetime64():
    requested = [20200605, np.datetime64("2020-06-09T10:30")]
    assert select_dates(requested, AVAILABLE_DATES) == AVAILABLE_DATES[1:]


@pytest.mark.parametrize(
    ("requested", "expected_days"),
    [
        (None, [1, 4, 5, 7]),
        ("2020-05-29..2020-12-31", [1, 4, 5, 7]),
        ("2020-06-06..2020-06-09", [6, 9]),
    ],
)
def test_select_dates_steps_within_series_and_adds_required_dates(requested, expected_days):
    actual = select_dates(requested, AVAILABLE_DATES, step_days=3, required=[date(2020, 6, 5)])
    assert actual == [date(2020, 6, day) for day in expected_days]


@pytest.mark.parametrize(
    "value",
    [
        "2024-02-01..2024-02-29",
        "2024-02-29 to 2024-02-01",
        "2024-02-01T00:00:00Z/2024-02-29T23:59:59Z",
        "20240201..20240229",
        "2024-02",
        ("2024-02-01", date(2024, 2, 29)),
    ],
)
def test_parse_date_range_accepts_common_spellings(value):
    assert parse_date_range(value) == (date(2024, 2, 1), date(2024, 2, 29))
