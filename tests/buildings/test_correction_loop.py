"""The model's polygons, edited as in a GIS and passed back as `outlines`."""

import geopandas
import numpy as np
import pandas
import pytest
import shapely
from shapely.affinity import translate

from landlens import measure_buildings
from landlens.io.vector.reader import read_polygons
from tests.helpers import write_raster

RUN_KEYS = ("inputs", "settings", "files", "seconds", "notes", "haze_transmission")


@pytest.fixture(scope="module")
def options(ortho, truth, village, grid):
    x, y = grid.transform.c, grid.transform.f
    zones = geopandas.GeoDataFrame(
        {"id": [11, 12], "parcel_number": ["007", "A/2"]},
        geometry=[shapely.box(west, y - 108, west + 60, y) for west in (x, x + 60)],
        crs=grid.crs,
    )
    # The eastern buildings are level with the ground, so they become rejected candidates.
    dsm_grid = grid.downsample(1 / 0.3)
    xs, ys = dsm_grid.to_map(*np.indices(dsm_grid.shape)[::-1] + 0.5)
    footprints = village.compute_footprints(grid).geometries
    roofs = shapely.union_all(footprints[shapely.bounds(footprints)[:, 0] < x + 120])
    elevations = (100 + 5 * shapely.contains_xy(roofs, xs, ys)).astype("f4")
    dsm = write_raster(ortho.with_name("dsm.tif"), elevations, dsm_grid.transform, grid.crs)
    return {"zones": zones, "height": dsm, "truth": truth}


@pytest.fixture(scope="module")
def detected(ortho, options):
    return measure_buildings(ortho, **options)


@pytest.mark.parametrize("suffix", ["gpkg", "shp", "geojson", "kml", "dxf"])
def test_round_trip_changes_no_figure(ortho, options, detected, suffix):
    exported = measure_buildings(
        ortho, outlines=detected.directory, vector_format=suffix, **options
    )
    result = measure_buildings(ortho, outlines=exported.files[f"buildings.{suffix}"], **options)
    for key in detected.summary.keys() - RUN_KEYS:
        assert result.summary[key] == detected.summary[key], key
    for name in ("buildings.csv", "zones.csv"):
        table = result.read_dataframe(name).drop(columns="overlap_m2", errors="ignore")
        pandas.testing.assert_frame_equal(table, detected.read_dataframe(name), check_like=True)
    np.testing.assert_array_equal(result.read("buildings.tif"), detected.read("buildings.tif"))


def test_source_survives_reprojection_and_rounding(tmp_path, ortho, detected):
    frame = detected.read_geodataframe().to_crs(4326)
    frame.to_file(tmp_path / "a.geojson", COORDINATE_PRECISION=7)
    result = measure_buildings(ortho, outlines=tmp_path / "a.geojson")
    assert result.polygons_by_source == {"model": len(frame), "edited": 0, "drawn": 0}
    table = result.read_dataframe()
    assert "height_m" not in table
    assert table["previous_height_m"].tolist() == frame["height_m"].tolist()


def test_edits_are_classified_and_measured(tmp_path, ortho, options, detected):
    frame, rejected = detected.read_geodataframe(), detected.read_geodataframe(layer="rejected")
    assert "height" in set(rejected["reason"])
    polygons = frame.geometry.to_numpy().copy()
    west, south, east, north = polygons[2].bounds
    left_half = shapely.box(west, south, 0.7 * east + 0.3 * west, north)
    frame.loc[0, "geometry"] = polygons[0].buffer(-0.5, join_style="mitre")
    frame.loc[1, "geometry"] = translate(polygons[1], 0.2)
    frame.loc[2, "geometry"] = polygons[2] & left_half
    frame["owner"] = [f"owner {index}" for index in frame.index]
    restored = rejected.nlargest(1, "area_m2")
    additions = [
        frame.loc[[2]].assign(geometry=[polygons[2] - left_half]),
        frame.loc[[4]].assign(geometry=[polygons[3]]),
        geopandas.GeoDataFrame(geometry=[polygons[5]], crs=frame.crs),
        restored.drop(columns="reason"),
    ]
    edited = pandas.concat([frame.drop([3, 5]), *additions], ignore_index=True)
    path = tmp_path / "edited.gpkg"
    edited.to_file(path, layer="buildings")
    rejected.to_file(path, layer="rejected")
    assert len(read_polygons(path)) == len(edited)

    result = measure_buildings(ortho, outlines=path, **options)
    buildings = result.read_geodataframe()
    expected_sources = ["edited"] * 3 + ["model"] * (len(frame) - 5)
    assert buildings["source"].tolist() == [*expected_sources, "edited", "drawn", "drawn", "model"]
    first_new_id = rejected["id"].max() + 1
    expected_ids = [*edited["id"][:-4], *range(first_new_id, first_new_id + 3), *restored["id"]]
    assert buildings["id"].tolist() == expected_ids
    assert buildings["owner"].fillna("").tolist() == edited["owner"].fillna("").tolist()
    assert (buildings["confidence"].isna() == (buildings["source"] != "model")).all()
    assert buildings["height_m"][0] == pytest.approx(5, abs=0.1)
    assert result.building_area_m2 == pytest.approx(edited.union_all().area / 0.9996**2, rel=1e-4)
    assert result.rejected_count == len(rejected) - 1
    assert any("1 polygon with a height_m under 2" in note for note in result.notes)
    second_round = measure_buildings(ortho, outlines=result.directory, **options)
    assert second_round.read_geodataframe().equals(buildings)


def test_buildings_carry_attributes_of_their_zone(options, detected):
    buildings, zones = detected.read_geodataframe(), options["zones"]
    overlaps = np.array([buildings.intersection(zone).area for zone in zones.geometry])
    is_inside, indices = overlaps.max(axis=0) > 0, overlaps.argmax(axis=0)
    for name, column in (("parcel_number", "parcel_number"), ("id", "zone_id")):
        assert buildings[column][is_inside].tolist() == zones[name][indices[is_inside]].tolist()
        assert buildings[column][~is_inside].isna().all()
    parcels = detected.read_geodataframe("zones.gpkg")
    assert parcels.geom_equals(zones.geometry).all()
    assert parcels["building_area_m2"].tolist() == pytest.approx(overlaps.sum(axis=1), rel=0.001)
