import math
from pathlib import Path

import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st

from landlens import InputError
from landlens.orthomosaic.inputs.photo_metadata import Photo
from landlens.orthomosaic.inputs.survey_points import (
    ControlMark,
    override_positions,
    read_control_list,
)

MARK = ControlMark("north gate", 235269.88, 3811198.11, "IMG 0037.jpg", 1202.79, 764.27)


@pytest.fixture(scope="module")
def write_text(tmp_path_factory):
    def write_input_file(text):
        path = tmp_path_factory.getbasetemp() / "input.txt"
        path.write_bytes(text.encode())
        return path

    return write_input_file


@given(
    crs=st.sampled_from(
        ["EPSG:32611", "epsg: 32611", "WGS84 UTM 11N", "+proj=utm +zone=11 +datum=WGS84"]
    ),
    delimiter=st.sampled_from([" ", "   ", "\t", ",", ", ", ";"]),
    newline=st.sampled_from(["\n", "\r\n", "\n\n"]),
    prefix=st.sampled_from(["", "\ufeff", "Survey of 2 June\n", "# 1 2 3 4 5 old.jpg\n"]),
    decimal_comma=st.booleans(),
)
def test_read_control_list_accepts_format_variants(
    write_text, crs, delimiter, newline, prefix, decimal_comma
):
    numbers = ["235269.88", "3811198.11", "NaN", "1202.79", "764.27"]
    if decimal_comma and "," not in delimiter:
        numbers = [number.replace(".", ",") for number in numbers]
    header = delimiter.join(["geo_x", "geo_y", "geo_z", "im_x", "im_y", "image_name"])
    line = delimiter.join([*numbers, "IMG 0037.jpg", '"north gate"'])
    control_list = read_control_list(write_text(prefix + newline.join([crs, header, line, ""])))
    assert (control_list.crs.to_epsg(), control_list.marks) == (32611, [MARK])


def test_read_control_list_follows_northing_first_header(write_text):
    text = (
        "EPSG:32611\n# northing easting z col row image\n3811198.11 235269.88 nan 1202.79 764.27 "
    )
    assert read_control_list(write_text(text + 'IMG 0037.jpg "north gate"')).marks == [MARK]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1 2 3 4 5 a.jpg", "has no CRS line"),
        ("EPSG:32611\n", "has no data"),
        ("EPSG:32611\n235269 3811198 12 34 a.jpg", "line 2: 'a.jpg' is not a number"),
        ("EPSG:32611\n235269 3811198 0 12 34", "line 2: a value is missing"),
        ("EPSG:32611\n235269 3811198 0 1,202 34 a.jpg", "decimal or a thousands"),
        ("EPSG:32611\n1,2,0,4,5,a.jpg\n#N/A,2,0,4,5,b.jpg", "line 3: '#N/A' is not a number"),
        ("EPSG:4326\n34.4 -119.8 0 12 34 a.jpg", "longitude comes first"),
        ("WGS84 UTM 77N\n1 2 3 4 5 a.jpg", "UTM zone must be"),
    ],
)
def test_read_control_list_reports_invalid_file(write_text, text, message):
    with pytest.raises(InputError, match=message):
        read_control_list(write_text(text))


@pytest.mark.parametrize("delimiter", [",", ", ", ";", "\t"])
def test_read_control_list_keeps_spaces_in_delimited_labels(write_text, delimiter):
    lines = [f"23526{n},3811198,12.5,1,2,a.jpg,GCP {n}".replace(",", delimiter) for n in (1, 2)]
    control_list = read_control_list(write_text("\n".join(["EPSG:32611", *lines])))
    assert [(mark.label, mark.z) for mark in control_list.marks] == [
        ("GCP 1", 12.5),
        ("GCP 2", 12.5),
    ]
    assert control_list.reserve_check_points(" gcp2,").check_labels == {"GCP 2"}
    with pytest.raises(InputError, match=r"`check_points` .*GCP 1.*; got GCP 3"):
        control_list.reserve_check_points(["GCP 1", "GCP 3"])


def test_read_control_list_converts_heights_in_feet(write_text):
    (mark,) = read_control_list(write_text("EPSG:2277\n3100000 10000000 1000 1 2 a.jpg")).marks
    assert mark.z == pytest.approx(304.8006)


def test_read_control_list_validates_geodataframe():
    geopandas = pytest.importorskip("geopandas")
    points = geopandas.GeoDataFrame([MARK], geometry=[shapely.Point(MARK.x, MARK.y)], crs=32611)
    assert read_control_list(points).marks == [MARK]
    with pytest.raises(InputError, match="columns image_name, pixel_x, pixel_y"):
        read_control_list(points.drop(columns="pixel_y"))
    with pytest.raises(InputError, match="non-numeric"):
        read_control_list(points.assign(pixel_y="top"))


def test_override_positions_replaces_tags(write_text):
    photos = [Photo(name, Path(name), 4, 3, lon=1, lat=1) for name in ("A.JPG", "b.jpg", "c.jpg")]
    text = "EPSG:32633\nimages\\a.jpg 500000 0.0 120 0 0 0 0.02\nb 500000 110530\nz.jpg 1 2"
    (a, b, c), unmatched_names = override_positions(photos, write_text(text))
    assert (a.lon, a.lat, a.altitude_m, a.accuracy_m) == pytest.approx((15, 0, 120, 0.03))
    assert (b.lon, b.lat) == pytest.approx((15, 1), abs=1e-4)
    assert (c, unmatched_names) == (photos[2], ["z.jpg"])
    (a, _, _), _ = override_positions(photos, write_text("EPSG:4326;;\na.jpg;5;6;;0;0;0;0,3;;"))
    assert (a.lon, a.lat, a.accuracy_m, math.isnan(a.altitude_m)) == (5, 6, 0.3, True)
    with pytest.raises(InputError, match="second position"):
        override_positions(photos, write_text("EPSG:4326\na.jpg 5 6\nA.jpg 5 7"))


@pytest.mark.parametrize(
    "text",
    [
        "EPSG:4326\nphoto,Latitude (deg),Longitude (deg),alt\na.jpg,47.5,8.5,1470",
        "Latitude and longitude of the photos\nEPSG:4326\na.jpg 8.5 47.5 1470 checked twice",
        "EPSG:4326\na.jpg;8,5;47,5;1 470,0",
        "EPSG:4326\na.jpg\t8,5\t47,5\t1\u00a0470",
        "EPSG:4326\na.jpg\uff0c\uff18.5\uff0c47.5\uff0c1470",
    ],
)
def test_override_positions_accepts_format_variants(write_text, text):
    (photo,), _ = override_positions([Photo("a.jpg", Path(), 4, 3)], write_text(text))
    assert (photo.lon, photo.lat, photo.altitude_m) == (8.5, 47.5, 1470)


def test_override_positions_detects_swapped_axes_from_tags(write_text):
    photos = [Photo(f"{i}.jpg", Path(), 4, 3, lon=8 + i / 1e4, lat=47) for i in range(3)]
    lines = [f"{photo.name} {photo.lat} {photo.lon}" for photo in photos]
    with pytest.raises(InputError, match="degrees from the GPS tags"):
        override_positions(photos, write_text("\n".join(["EPSG:4326", *lines])))
