"""Corrected outlines, parcel output and exports of `detect_change`."""

import numpy as np
import pandas
import pytest
import shapely
from pyproj import Geod, Transformer

from landlens import detect_change
from tests.helpers import (
    UTM,
    build_transform,
    generate_texture,
    read_vector,
    write_raster,
    write_vector,
)

WEST, NORTH = 500_000, 3_600_000
PARCELS = [shapely.box(WEST + x, NORTH - 400, WEST + x + 300, NORTH) for x in (0, 300)]


@pytest.fixture(scope="module")
def images():
    before = generate_texture((3, 80, 120)).astype(np.uint8)
    after = before.copy()
    for slices in (np.s_[10:30, 10:30], np.s_[40:60, 50:80], np.s_[70:75, 100:105]):
        after[:, *slices] = np.reshape([235, 60, 40], (3, 1, 1))
    return before, after


@pytest.fixture(scope="module")
def arguments(tmp_path_factory, images):
    directory = tmp_path_factory.mktemp("corrections")
    return {
        "before": write_raster(directory / "a.tif", images[0], build_transform(5)),
        "after": write_raster(directory / "b.tif", images[1], build_transform(5)),
        "zones": write_vector(directory / "parcels.gpkg", PARCELS, owner=["Ada", "Bo"]),
        "min_area": 2000,
    }


@pytest.fixture(scope="module")
def initial_result(arguments):
    return detect_change(**arguments)


def test_detect_change_keys_output_by_parcel(initial_result):
    table, zones = initial_result.read_dataframe(), initial_result.read_geodataframe("zones.gpkg")
    assert table["owner"].tolist() == ["Ada", "Bo"]
    expected = Transformer.from_crs(UTM, 4326).transform(WEST + 100, NORTH - 100)
    assert (table["latitude"][0], table["longitude"][0]) == pytest.approx(expected, abs=1e-4)
    assert zones["changed_area_m2"].tolist() == pytest.approx([15_000, 10_000], rel=0.1)
    for label, area in initial_result.area_m2_by_type.items():
        assert zones[f"{label}_area_m2"].sum() == pytest.approx(area, abs=0.01)


@pytest.mark.parametrize(
    ("vector_format", "out_crs"), [("shp", 3857), ("kml", None), ("dxf", None)]
)
def test_detect_change_round_trip_changes_no_figure(
    arguments, initial_result, vector_format, out_crs
):
    exported = detect_change(**arguments, vector_format=vector_format, out_crs=out_crs)
    result = detect_change(**arguments, outlines=exported.files[f"changes.{vector_format}"])
    for key in initial_result.summary.keys() - {"inputs", "files", "seconds", "created"}:
        expected = initial_result.summary[key]
        is_area = "area" in key or "fraction" in key
        assert result.summary[key] == (pytest.approx(expected, rel=1e-5) if is_area else expected)
    np.testing.assert_array_equal(result.read("change.tif"), initial_result.read("change.tif"))
    expected_table = initial_result.read_dataframe()
    assert set(result.read_dataframe()) - set(expected_table) == {"overlap_m2"}
    pandas.testing.assert_frame_equal(result.read_dataframe()[list(expected_table)], expected_table)


def test_detect_change_measures_edited_drawn_and_restored_polygons(arguments, initial_result):
    polygons = initial_result.read_geodataframe()
    rejected = initial_result.read_geodataframe(layer="rejected")
    assert rejected["reason"].tolist() == ["min_area"]
    polygons.loc[0, "geometry"] = polygons.geometry[0].buffer(-10)
    drawn = polygons.loc[[0], ["geometry"]].assign(change_type="Building new", note="checked")
    drawn["geometry"] = [shapely.Point(WEST + 500, NORTH - 60).buffer(30)]
    edited = pandas.concat([polygons, rejected.drop(columns="reason"), drawn]).to_crs(4326)

    result = detect_change(**arguments, outlines=edited)
    _, fields = read_vector(result.files["changes.gpkg"])
    assert fields["source"].tolist() == ["edited", "model", "model", "drawn"]
    assert fields["id"].tolist() == [1, 2, 3, 4]
    assert (fields["change_type"][3], fields["note"][3]) == ("building_new", "checked")
    areas = [abs(Geod(ellps="WGS84").geometry_area_perimeter(p)[0]) for p in edited.geometry]
    assert result.changed_area_m2 == pytest.approx(sum(areas), rel=1e-5)
    assert result.area_m2_by_type["building_new"] == pytest.approx(areas[3], rel=1e-5)
    assert (result.read("change.tif") == 1).sum() * 25 == pytest.approx(sum(areas), rel=0.01)
    assert result.rejected_count == 0


def test_detect_change_counts_cut_polygon_once_in_batch(tmp_path, images):
    for date, image in zip("ab", images, strict=True):
        (tmp_path / date).mkdir()
        for start, stop in ((0, 70), (60, 120)):
            transform = build_transform(5, WEST + 5 * start)
            write_raster(tmp_path / date / f"{start}.tif", image[..., start:stop], transform)
    truth = shapely.box(WEST + 250, NORTH - 300, WEST + 400, NORTH - 200)
    result = detect_change(tmp_path / "a", tmp_path / "b", min_area=2000, truth=truth, method="cva")
    assert result.patch_count == 2
    assert result.changed_area_m2 == pytest.approx(25_000, rel=0.02)
    assert (result.scores["recall"], result.scores["precision"]) == pytest.approx((1, 0.6), 0.02)
