import csv
import json
import zipfile
from xml.etree import ElementTree

import numpy as np
import pyproj
import pytest
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st
from shapely import affinity

from landlens import InputError, plan_flight
from landlens.flight_planning.flight_lines import ExposurePattern, plan_route
from landlens.io.vector.reader import read_features
from tests.helpers import UTM, build_transform, run_cli, write_raster, write_vector

WEST, SOUTH = 500_200, 3_598_800
FIELD = affinity.rotate(shapely.box(WEST, SOUTH, WEST + 600, SOUTH + 150), 25)
TO_UTM = pyproj.Transformer.from_crs(4326, UTM, always_xy=True).transform
WPML = {"k": "http://www.opengis.net/kml/2.2", "w": "http://www.dji.com/wpmz/1.0.2"}


def run_plan(area=FIELD, **options):
    return plan_flight(area, **{"camera": "air2s", "gsd": 2, "crs": UTM, **options})


def read_litchi(result, name="litchi.csv"):
    with result.files[name].open() as stream:
        return [{k: float(v) for k, v in row.items()} for row in csv.DictReader(stream)]


def read_layer(result, name):
    return read_features(f"{result.files['flight.gpkg']}:{name}")


def read_waylines(result, name="mission.kmz"):
    with zipfile.ZipFile(result.files[name]) as archive:
        assert archive.namelist() == ["wpmz/template.kml", "wpmz/waylines.wpml"]
        ElementTree.fromstring(archive.read("wpmz/template.kml"))
        return ElementTree.fromstring(archive.read("wpmz/waylines.wpml"))


@pytest.fixture(scope="module")
def plan():
    return run_plan(speed=5)


@settings(max_examples=25)
@given(st.integers(0, 10_000), st.floats(0.3, 0.85), st.floats(0.2, 0.8), st.booleans())
def test_plan_route_covers_concave_areas_at_requested_overlap(seed, front, side, margin):
    rng = np.random.default_rng(seed)
    corners = rng.uniform(50, 400, 11) * np.exp(2j * np.pi * (np.arange(11) + rng.random(11)) / 11)
    area = shapely.Polygon(np.column_stack([corners.real, corners.imag]))
    area = area.difference(shapely.Point(rng.normal(0, 60, 2)).buffer(45, 3))
    pattern = ExposurePattern(60, 90, 60 * (1 - front), 90 * (1 - side), margin)
    route = plan_route(area, pattern)
    footprints = route.compute_footprints(pattern)
    assert shapely.union_all(footprints).buffer(1e-6).contains(area)

    points = np.vstack([rng.uniform(-400, 400, (300, 2)), shapely.get_coordinates(area)])
    points = shapely.points(points[shapely.intersects_xy(area, *points.T)])
    views = (shapely.distance(footprints[:, None], points) < 1e-6).sum(axis=0)
    assert views.min() >= (int(1 / (1 - front)) * int(1 / (1 - side)) if margin else 1)
    first = len(route.lines[0])
    overlaps = shapely.intersection(footprints[: first - 1], footprints[1:first])
    assert shapely.area(overlaps) / (60 * 90) == pytest.approx(front)
    offsets = np.unique((route.exposures / route.directions[0]).imag.round(5))
    assert np.diff(offsets) == pytest.approx(90 * (1 - side), abs=1e-4)


def test_plan_flight_metrics_match_formulas(plan):
    assert plan.altitude_m == pytest.approx(8.38 * 0.02 / (13.2 / 5472), abs=0.01)
    assert plan.photo_spacing_m == pytest.approx(3648 * 0.02 * 0.2, abs=0.01)
    assert plan.line_spacing_m == pytest.approx(5472 * 0.02 * 0.3, abs=0.01)
    assert plan.shutter_interval_s == pytest.approx(14.592 / 5, abs=0.01)
    assert plan.blur_px == pytest.approx(5 / 1000 / 0.02)
    assert plan.direction_deg == pytest.approx(65, abs=0.2)
    assert plan.line_count == 7
    assert 1 < plan.duration_min / (plan.route_length_m / 5 / 60) < 1.3
    assert plan.battery_count == np.ceil(plan.duration_min / (0.7 * 31))
    assert len(read_layer(plan, "exposures")) == plan.photo_count
    assert shapely.union_all(read_layer(plan, "footprints").geometries).contains(FIELD)
    assert "have not been flown" in plan.notes[0]


def test_plan_flight_mission_formats_have_same_route(plan):
    rows = read_litchi(plan)
    positions = [(row["longitude"], row["latitude"]) for row in rows]
    ends = shapely.get_coordinates(read_layer(plan, "waypoints").geometries)
    assert np.column_stack(TO_UTM(*np.transpose(positions))) == pytest.approx(ends, abs=0.01)
    assert [row["photo_distinterval"] for row in rows] == [14.59, -1] * 7
    assert abs(np.diff([row["heading(deg)"] for row in rows[::2]])) == pytest.approx(180, abs=0.2)

    items = json.loads(plan.files["mission.plan"].read_text())["mission"]["items"]
    assert [item["command"] for item in items] == [22, 178, 205, *[16, 206] * 14, 20]
    assert [(item["params"][5], item["params"][4]) for item in items[3:-1:2]] == positions
    assert [item["params"][0] for item in items[4::2]] == [14.59, 0] * 7


def test_write_wpml_splits_exposures_at_waypoint_limit(plan):
    positions = []
    for name in ("mission.kmz", "mission_2.kmz"):
        placemarks = read_waylines(plan, name).findall(".//k:Placemark", WPML)
        assert len(placemarks) <= 200
        for index, placemark in enumerate(placemarks):
            assert int(placemark.findtext("w:index", None, WPML)) == index
            if "Pass" in placemark.findtext(".//w:waypointTurnMode", None, WPML):
                assert 0 < float(placemark.findtext(".//w:waypointTurnDampingDist", None, WPML)) < 7
            if placemark.findtext(".//w:fileSuffix", None, WPML):
                assert placemark.findtext(".//w:useGlobalPayloadLensIndex", None, WPML) == "0"
                positions.append(placemark.findtext("k:Point/k:coordinates", None, WPML).split(","))
    exposures = shapely.get_coordinates(read_layer(plan, "exposures").geometries)
    positions = np.column_stack(TO_UTM(*np.array(positions, float).T))
    assert positions == pytest.approx(exposures, abs=0.05)
    assert any("mission.kmz is the first of 2 files" in note for note in plan.notes)


@pytest.mark.parametrize(("width", "height"), [(1200, 1000), (2600, 30)])
def test_plan_flight_respects_distance_limits(width, height):
    result = run_plan(shapely.box(WEST, SOUTH, WEST + width, SOUTH + height), camera="mavic3e")
    home, photographed = np.array(TO_UTM(*result.summary["takeoff"])), 0
    for rows in (read_litchi(result, name) for name in result.files if name.startswith("litchi")):
        path = np.array([TO_UTM(row["longitude"], row["latitude"]) for row in rows])
        legs = np.hypot(*np.diff([home, *path, home], axis=0).T)
        assert legs.sum() < 30_000
        assert np.hypot(*(path[0] - path[-1])) < 2000
        photographed += legs[1:][[row["photo_distinterval"] > 0 for row in rows]].sum()
    steps = result.photo_count - result.line_count
    assert photographed == pytest.approx(steps * result.photo_spacing_m, rel=1e-3)
    items = json.loads(result.files["mission.plan"].read_text())["mission"]["items"]
    path = [TO_UTM(*item["params"][5:3:-1]) for item in items if item["command"] in (16, 22)]
    assert np.hypot(*np.diff(path, axis=0).T).max() < 900


def test_write_wpml_uses_distance_trigger_for_enterprise_drone():
    result = run_plan(camera="DJI Mavic 3 Enterprise")
    root = read_waylines(result)
    assert root.findtext(".//w:droneEnumValue", None, WPML) == "77"
    assert len(root.findall(".//k:Placemark", WPML)) == 2 * result.line_count
    assert len(root.findall(".//w:actionTriggerParam", WPML)) == result.line_count


def test_write_litchi_matches_columns_of_real_export(plan, data):
    reference = (data / "flights/bogota_niza/litchi_mission.csv").read_text().splitlines()
    written = plan.files["litchi.csv"].read_text().splitlines()
    assert written[0] == reference[0]
    assert {line.count(",") for line in written} == {45}


def write_dem(path, compute_elevation, **options):
    xs, ys = np.meshgrid(500_002 + 4 * np.arange(300), 3_599_498 - 4 * np.arange(300))
    return write_raster(
        path / "dem.tif", compute_elevation(xs, ys), build_transform(4, north=3_599_500), **options
    )


@pytest.mark.parametrize("ceiling", [120, 69.6])
def test_plan_flight_follows_terrain_below_ceiling(tmp_path, ceiling):
    def compute_elevation(xs, ys):
        ridge = 150 * np.exp(-(((ys - SOUTH - 480) / 60) ** 2))
        return 400 + 25 * np.sin((xs - WEST) / 60) + 0.1 * (ys - SOUTH) + ridge

    home = TO_UTM(123.003, 32.5323)
    result = run_plan(
        dem=write_dem(tmp_path, compute_elevation), ceiling=ceiling, takeoff="123.003, 32.5323"
    )
    parts = [read_litchi(result, name) for name in result.files if name.startswith("litchi")]
    assert len(parts) > 1 and max(map(len, parts)) <= 99
    for name in (name for name in result.files if name.endswith(".kmz")):
        assert len(read_waylines(result, name).findall(".//k:Placemark", WPML)) <= 200
    columns = "latitude", "longitude", "altitude(m)", "photo_distinterval"
    missions = [np.array([[row[c] for c in columns] for row in rows]) for rows in parts]
    items = json.loads(result.files["mission.plan"].read_text())["mission"]["items"]
    missions.append(np.array([[*i["params"][4:], 0] for i in items if i["command"] == 16]))
    photographed = 0
    for lat, lon, altitude, interval in map(np.transpose, missions):
        path = np.column_stack([*TO_UTM(lon, lat), altitude])
        assert path[[0, -1], :2] == pytest.approx(np.array([home, home]), abs=5.1)
        x, y, z = np.moveaxis(np.linspace(path[:-1], path[1:], 20), -1, 0)
        above, shooting = z + compute_elevation(*home) - compute_elevation(x, y), interval[:-1] > 0
        assert abs(above / result.altitude_m - 1).max() < 0.105
        assert abs(above[:, shooting] / result.altitude_m - 1).max(initial=0) < 0.023
        assert above.max() <= ceiling + 0.1
        photographed += np.hypot(*np.diff(path[:, :2], axis=0)[shooting].T).sum()
    steps = result.photo_count - result.line_count
    assert photographed == pytest.approx(steps * result.photo_spacing_m, abs=1)
    assert result.duration_min > (result.route_length_m / result.speed_m_s + 150 / 3) / 60
    summit = (z - above).max()
    assert summit + 69 < result.return_height_m < summit + 120
    assert read_waylines(result).findtext(".//w:globalRTHHeight", None, WPML) == str(
        result.return_height_m
    )


@pytest.mark.parametrize("fill", [0, -9999])
def test_plan_flight_rejects_clipped_dem(tmp_path, fill):
    dem = write_dem(
        tmp_path, lambda xs, ys: np.where(shapely.contains_xy(FIELD, xs, ys), 60.0, fill)
    )
    with pytest.raises(InputError, match="no height under part of the route"):
        run_plan(dem=dem)


def test_plan_flight_converts_feet_and_rejects_hillshade(tmp_path):
    def compute_elevation_ft(xs, _):
        return (xs - WEST - 100).clip(0) * 0.1 / 0.3048

    result = run_plan(
        dem=write_dem(tmp_path, compute_elevation_ft), height_unit="ft", takeoff=(123.002, 32.527)
    )
    exposures = read_layer(result, "exposures")
    expected = result.altitude_m + 0.3048 * compute_elevation_ft(
        shapely.get_x(exposures.geometries), 0
    )
    assert exposures.fields["altitude_m"] == pytest.approx(expected, abs=1.5)
    with pytest.raises(InputError, match="hillshade"):
        run_plan(
            dem=write_dem(tmp_path, lambda xs, ys: compute_elevation_ft(xs, ys).astype(np.uint8))
        )


def test_plan_flight_respects_litchi_limits(tmp_path):
    result = run_plan(dem=write_dem(tmp_path, lambda xs, _: xs - WEST), takeoff=(123.002, 32.527))
    assert "litchi.csv" not in result.files
    assert any("no litchi.csv" in note for note in result.notes)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"gsd": 4}, r"139\.0 m, above the `ceiling` of 120 m\. Set `gsd` to 3\.45"),
        ({"speed": 10}, r"1\.46 s, but the camera needs 2 s\. Set `speed` to 7\.29"),
        ({"gsd": 0.02}, "in centimetres"),
        ({"gsd": float("nan")}, "`gsd` must be"),
        ({"side_overlap": 100}, "0 to 95"),
        ({"camera": "gopro"}, "one of air2s"),
        ({"camera": None, "focal_length": 9}, "`sensor_width`"),
        ({"shutter": "fast"}, "must be an exposure time"),
        ({"takeoff": "32.5,123"}, "50 km from the area"),
        ({"takeoff": "123.1,32.53"}, r"9\.\d km from the take-off point.* safely gives 22"),
        ({"crs": 4326}, "range of its CRS"),
        ({"area": FIELD.buffer(50_000)}, "the limit is"),
        ({"area": FIELD.centroid}, "contains no polygons"),
    ],
)
def test_plan_flight_rejects_invalid_parameters(options, message):
    with pytest.raises(InputError, match=message):
        run_plan(**options)


def test_plan_command_accepts_custom_camera(tmp_path):
    area = write_vector(tmp_path / "\u7530 1.gpkg", [FIELD])
    camera = ["--sensor-width", 36, "--focal-length", 35, "--image-size", "8192 x 5460"]
    process = run_cli("plan", area, "--gsd", 2, *camera, "--ceiling", 200, "-o", tmp_path / "out")
    assert process.returncode == 0, process.stderr
    assert f"{35 * 0.02 * 8192 / 36:.1f} m" in process.stdout


def test_plan_flight_accepts_geodataframe(plan):
    geopandas = pytest.importorskip("geopandas")
    result = run_plan(geopandas.GeoDataFrame(geometry=[FIELD], crs=UTM), crs=None, speed=5)
    assert read_litchi(result) == read_litchi(plan)
