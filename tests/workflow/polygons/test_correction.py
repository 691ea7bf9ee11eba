"""`outlines` from files that landlens did not write."""

import numpy as np
import pyogrio
import pytest
import shapely

from landlens import InputError, OutputError, measure_buildings
from tests.helpers import build_transform, write_raster
from tests.workflow.polygons.scenes import (
    NORTH,
    WEST,
    build_box,
    build_frame,
    compute_geodesic_area,
)

COURTYARD = build_box(5, 5, 25, 25) - build_box(10, 10, 15, 15)
TWO_PARTS = build_box(30, 5, 35, 10) | build_box(40, 5, 45, 12)
POLYGONS = [COURTYARD, TWO_PARTS, shapely.Point(500_045, 3_599_970).buffer(6)]


@pytest.mark.parametrize(
    ("suffix", "crs"), [("gpkg", 3857), ("shp", 4549), ("geojson", 4326), ("kml", 4326)]
)
def test_outlines_give_geodesic_area_and_preserve_columns(tmp_path, image, suffix, crs):
    columns = {"id": ["007", "B-2", None], "source": ["OSM"] * 3, "owner": ["李", "=1+1", None]}
    path = tmp_path / f"register.{suffix}"
    options = {"driver": "KML"} if suffix == "kml" else {}
    build_frame(POLYGONS, **columns).to_crs(crs).to_file(path, **options)
    result = measure_buildings(image, outlines=path)
    expected_areas = [compute_geodesic_area(polygon) for polygon in POLYGONS]
    assert result.building_area_m2 == pytest.approx(sum(expected_areas), rel=1e-4)
    rows, columns = 0.3 * (np.indices((150, 200)) + 0.5)
    is_inside = shapely.contains_xy(shapely.union_all(POLYGONS), WEST + columns, NORTH - rows)
    np.testing.assert_array_equal(result.read("buildings.tif"), is_inside)
    buildings = result.read_geodataframe()
    assert buildings["perimeter_m"][:2].tolist() == pytest.approx([100, 44], rel=1e-3)
    assert buildings["id"].tolist() == ["007", "B-2", "8"]
    assert buildings["owner"][:2].tolist() == ["李", "=1+1"]
    assert (set(buildings["source"]), set(buildings["user_source"])) == ({"drawn"}, {"OSM"})
    assert buildings["confidence"].isna().all()
    assert result.notes == []


def test_outlines_preserve_nullable_integers_and_primary_key(tmp_path, image):
    frame = build_frame(POLYGONS, id=[40, 50, 60], fid=[1.5, 1.5, 2], permit=[2**60 + 1, 0, 3])
    frame["permit"] = frame["permit"].astype("Int64").mask([False, True, False])
    frame.to_file(tmp_path / "a.gpkg", FID="id")
    result = measure_buildings(image, outlines=tmp_path / "a.gpkg")
    path = result.files["buildings.gpkg"]
    buildings = pyogrio.read_dataframe(path, layer=0, where="permit IS NOT NULL")
    assert buildings["id"].tolist() == [40, 60]
    assert buildings["permit"].tolist() == [2**60 + 1, 3]
    assert buildings["fid"].tolist() == [1.5, 2]


@pytest.mark.parametrize("seed", range(3))
def test_overlaps_count_once(image, seed):
    corners = np.random.default_rng(seed).uniform(1, 28, (12, 2))
    polygons = [build_box(x, y, x + 14, y + 9 + x / 5) for x, y in corners]
    polygons.append(polygons[0])
    zones = build_frame([build_box(0, 0, 20, 45), build_box(20, 0, 60, 45)])
    result = measure_buildings(image, outlines=build_frame(polygons), zones=zones)
    expected_area = compute_geodesic_area(shapely.union_all(polygons))
    assert result.building_area_m2 == pytest.approx(expected_area, rel=1e-4)
    zone_areas = result.read_dataframe("zones.csv")["building_area_m2"]
    assert zone_areas.sum() == pytest.approx(expected_area, rel=1e-4)
    buildings = result.read_geodataframe()
    assert shapely.equals(buildings.geometry.values, polygons).all()
    assert buildings["overlap_m2"].iloc[-1] == buildings["area_m2"].iloc[-1]
    assert buildings["zone"].notna().all()
    overlaps = result.read_dataframe("overlaps.csv")
    listed_pairs = set(map(frozenset, overlaps[["counted_in_id", "other_id"]].to_numpy() - 1))
    assert listed_pairs == {
        frozenset((i, j))
        for i in range(13)
        for j in range(i)
        if (polygons[i] & polygons[j]).area >= 0.01
    }
    assert "counted once" in result.notes[0]


def test_outlines_outside_imagery_are_reported(tmp_path):
    pixels = np.full((3, 150, 200), 100, np.uint8)
    pixels[:, :, 150:] = 0
    image = write_raster(tmp_path / "a.tif", pixels, build_transform(0.3), nodata=0)
    spans = [(5, 15), (40, 48), (50, 55), (900, 910)]
    geometries = [build_box(left, 5, right, 15) for left, right in spans]
    geometries.append(shapely.LineString([(500_001, 3_599_999), (500_009, 3_599_990)]))
    result = measure_buildings(image, outlines=build_frame(geometries))
    assert result.read_geodataframe()["cut_by_edge"].tolist() == [False, True]
    rejected = result.read_geodataframe(layer="rejected")
    assert rejected[["id", "reason"]].to_numpy().tolist() == [
        [3, "outside_image"],
        [4, "outside_image"],
    ]
    assert [note.split(": ")[1][:9] for note in result.notes] == ["1 feature", "id 3, 4.", "id 2."]


def test_outlines_may_be_empty(image):
    result = measure_buildings(image, outlines=build_frame([]), zones=build_box(0, 0, 9, 9))
    assert (result.building_count, result.building_area_m2) == (0, 0)


def test_open_outlines_rejects_disjoint_polygons(image):
    with pytest.raises(InputError, match="overlaps the image"):
        measure_buildings(image, outlines=build_frame([build_box(900, 0, 910, 10)]))


def test_outlines_are_never_replaced(tmp_path, image):
    path = measure_buildings(image, tmp_path, outlines=COURTYARD).files["buildings.gpkg"]
    content = path.read_bytes()
    for outlines in (path, tmp_path):
        with pytest.raises(OutputError, match="input"):
            measure_buildings(image, tmp_path, outlines=outlines, overwrite=True)
    assert path.read_bytes() == content
