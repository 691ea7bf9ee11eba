"""`measure_buildings` on a simulated village with known footprints."""

import csv
import itertools
import pickle
import shutil

import geopandas
import numpy as np
import pyproj
import pytest
import rasterio
import rioxarray
import shapely
from affine import Affine

from benchmarks.building_scoring import add_cloud, add_seeded_haze, darken_image
from landlens import InputError, measure_buildings
from landlens.buildings.extraction.segmentation import predict_views
from landlens.demo.synthetic.village import Village
from landlens.engine.block_engine import BlockEngine
from landlens.geometry.features import transform_to_pixels
from landlens.geometry.rasterisation import rasterise_geometries
from landlens.io.backend import Pixels
from landlens.models.model import Model
from tests.helpers import build_transform, read_vector, run_cli, write_raster, write_vector

GEOD = pyproj.Geod(ellps="WGS84")


def read_csv_rows(path):
    with path.open(encoding="utf-8-sig", newline="") as stream:
        return list(csv.DictReader(stream))


def read_areas(result):
    return read_vector(result.files["buildings.gpkg"])[1]["area_m2"]


def compute_total_area(village):
    return sum(building.footprint.area for building in village.buildings)


def transform_to_lonlat(geometries, crs):
    unproject = pyproj.Transformer.from_crs(crs, 4326, always_xy=True).transform
    return list(shapely.transform(geometries, unproject, interleaved=False))


@pytest.fixture(scope="module")
def baseline(ortho, truth):
    return measure_buildings(ortho, truth=truth)


@pytest.fixture(scope="module")
def roof_heights(truth, grid):
    """Return 6 m on and near the buildings and 0 elsewhere, at 1 m pixels."""
    dsm_grid = grid.downsample(1 / 0.15)
    roofs = transform_to_pixels(shapely.buffer(read_vector(truth)[0], 2), dsm_grid)
    return rasterise_geometries(roofs, np.full(len(roofs), 6, "u1"), dsm_grid.window).astype("f4")


def test_measure_buildings_matches_ground_truth(baseline, village):
    expected_area, scores = compute_total_area(village), baseline.scores
    assert baseline.building_area_m2 == pytest.approx(expected_area, rel=0.1)
    assert min(scores["iou"], scores["building_precision"], scores["building_recall"]) > 0.8
    assert scores["true_area_m2"] == pytest.approx(expected_area, rel=0.005)
    expected_error = baseline.building_area_m2 - expected_area
    assert scores["area_error_m2"] == pytest.approx(expected_error, abs=expected_area / 200)
    assert scores["true_buildings"] == len(village.buildings)
    assert scores["range_coverage"] >= 0.9


def test_measure_buildings_reports_ellipsoidal_area_and_perimeter(baseline, grid):
    polygons, fields = read_vector(baseline.files["buildings.gpkg"])
    areas, perimeters = np.transpose(
        [GEOD.geometry_area_perimeter(shape) for shape in transform_to_lonlat(polygons, grid.crs)]
    )
    assert fields["area_m2"] == pytest.approx(abs(areas), abs=0.011)
    assert fields["perimeter_m"] == pytest.approx(perimeters, abs=0.011)
    assert ((fields["low_m2"] < fields["area_m2"]) & (fields["area_m2"] < fields["high_m2"])).all()


def test_measure_buildings_writes_consistent_files(baseline, grid):
    polygons, _ = read_vector(baseline.files["buildings.gpkg"])
    rows = read_csv_rows(baseline.files["buildings.csv"])
    assert sum(float(row["area_m2"]) for row in rows) == pytest.approx(baseline.building_area_m2)
    assert len(rows) == len(polygons) == baseline.building_count
    codes = np.ones(len(polygons), np.uint8)
    expected_mask = rasterise_geometries(transform_to_pixels(polygons, grid), codes, grid.window)
    np.testing.assert_array_equal(baseline.read("buildings.tif"), expected_mask)


def test_measure_buildings_gives_same_result_for_dataarray_and_geodataframe(
    tmp_path, ortho, truth, grid, roof_heights
):
    x, y = grid.transform.c, grid.transform.f
    halves = [shapely.box(west, y - 108, west + 75, y) for west in (x, x + 75)]
    study_area = shapely.box(x + 10, y - 100, x + 140, y - 5)
    vector_paths = {
        "zones": write_vector(tmp_path / "z.gpkg", halves, grid.crs.to_wkt(), name=["w", "e"]),
        "area": write_vector(tmp_path / "a.gpkg", [study_area], grid.crs.to_wkt()),
        "truth": truth,
    }
    elevations = np.random.default_rng(0).normal(100, 1, (108, 150)).astype("f4") + roof_heights
    dsm = write_raster(
        tmp_path / "h.tif", elevations, grid.downsample(1 / 0.15).transform, grid.crs
    )
    expected = measure_buildings(ortho, height=dsm, **vector_paths)
    frames = {name: geopandas.read_file(path) for name, path in vector_paths.items()}
    with rioxarray.open_rasterio(ortho) as image, rioxarray.open_rasterio(dsm) as height:
        actual = measure_buildings(image, height=height, **frames)
    assert actual.building_count == expected.building_count > 0
    assert actual.scores == expected.scores
    assert actual.read_dataarray().equals(expected.read_dataarray())
    assert actual.read_geodataframe().equals(expected.read_geodataframe())
    assert actual.read_dataframe("zones.csv").equals(expected.read_dataframe("zones.csv"))


def test_measure_buildings_is_picklable_and_independent_of_block_size(
    baseline, ortho, truth, monkeypatch
):
    map_items = BlockEngine.map_items

    def map_pickled_function(engine, label, function, items):
        return map_items(engine, label, pickle.loads(pickle.dumps(function)), items)

    monkeypatch.setattr(BlockEngine, "map_items", map_pickled_function)
    result = measure_buildings(ortho, truth=truth, block_size=100, workers=2)
    assert read_areas(result).tolist() == read_areas(baseline).tolist()


@pytest.mark.parametrize(
    ("crs", "lon", "lat"),
    [("EPSG:3857", 10, 55), ("EPSG:4326", 10, 55), ("EPSG:2277", -97.7, 30.3)],
)
def test_measure_buildings_is_independent_of_crs(tmp_path, baseline, pixels, crs, lon, lat):
    project = pyproj.Transformer.from_crs(4326, crs, always_xy=True).transform
    pixel_size = 0.15 / 0.9996  # the baseline is on the central meridian of its UTM zone
    x, y = project(lon, lat)
    east, south = (project(*GEOD.fwd(lon, lat, azimuth, pixel_size)[:2]) for azimuth in (90, 180))
    transform = Affine(east[0] - x, 0, x, 0, south[1] - y, y)
    result = measure_buildings(write_raster(tmp_path / "a.tif", pixels, transform, crs))
    assert read_areas(result) == pytest.approx(read_areas(baseline), rel=0.002)


@pytest.mark.parametrize(
    ("pixel_size", "extent", "seed"), [(0.02, (48, 42), 3), (0.6, (150, 108), 7)]
)
def test_measure_buildings_supports_documented_pixel_sizes(pixel_size, extent, seed):
    village = Village.generate(*extent, seed=seed)
    result = measure_buildings(village.render(pixel_size), pixel_size=pixel_size)
    assert result.building_area_m2 == pytest.approx(compute_total_area(village), rel=0.15)


def test_measure_buildings_removes_haze(baseline, pixels):
    result = measure_buildings(add_seeded_haze(pixels), pixel_size=0.15, dehaze=True)
    assert result.haze_transmission < 0.7
    assert result.building_area_m2 == pytest.approx(baseline.building_area_m2, rel=0.06)


@pytest.mark.parametrize("degrade", [darken_image, add_cloud, add_seeded_haze])
def test_measure_buildings_is_insensitive_to_exposure(baseline, pixels, degrade):
    result = measure_buildings(degrade(pixels), pixel_size=0.15)
    assert result.building_area_m2 == pytest.approx(baseline.building_area_m2, rel=0.05)


def test_measure_command_reports_pixels_without_scale(tmp_path, baseline, pixels):
    path = write_raster(tmp_path / "photo.png", pixels, crs=None, driver="PNG")
    process = run_cli("measure", path, "-o", tmp_path / "out")
    assert "--pixel-size" in process.stdout, process.stderr
    assert "m²" not in process.stdout
    rows = read_csv_rows(tmp_path / "out/buildings.csv")
    assert not any(name.endswith(("_m2", "_m")) for name in rows[0])
    total_area = sum(float(row["area_px"]) for row in rows) * 0.15**2
    assert total_area == pytest.approx(baseline.building_area_m2, rel=0.12)


def test_measure_buildings_preserves_nodata_at_full_resolution(tmp_path, pixels, grid, truth):
    image = pixels.clip(1)
    image[:, :, 601:] = 0
    path = write_raster(tmp_path / "a.tif", image, grid.transform, grid.crs, nodata=0)
    result = measure_buildings(path, truth=truth)
    with rasterio.open(result.files["buildings.tif"]) as dataset:
        assert (dataset.transform, dataset.nodata) == (grid.transform, 255)
        np.testing.assert_array_equal(dataset.read(1) == 255, image[0] == 0)
    assert result.scores["building_recall"] > 0.8


def test_measure_buildings_divides_count_and_area_between_zones(tmp_path, baseline, ortho, grid):
    x, y = grid.transform.c, grid.transform.f
    boxes = [
        shapely.box(x + west, y - 120, x + east, y + 9)
        for west, east in ((-9, 70), (70, 160), (300, 320))
    ]
    zones, names = transform_to_lonlat(boxes, grid.crs), ["东村", "=1+1", "outside"]
    path = write_vector(tmp_path / "z.gpkg", zones, "EPSG:4326", name=names)
    rows = read_csv_rows(measure_buildings(ortho, zones=path).files["zones.csv"])
    *inside_rows, outside_row = rows
    assert [row["name"] for row in rows] == ["东村", "'=1+1", "outside"]
    assert sum(int(row["building_count"]) for row in rows) == baseline.building_count
    total_area = sum(float(row["building_area_m2"]) for row in inside_rows)
    assert total_area == pytest.approx(baseline.building_area_m2, abs=0.2)
    expected_percent = 100 * float(rows[0]["building_area_m2"]) / (70 * 108)
    assert float(rows[0]["coverage_percent"]) == pytest.approx(expected_percent, rel=0.003)
    assert outside_row["building_area_m2"] == ""


def test_measure_buildings_counts_building_once_per_level_of_nested_zones(
    tmp_path, baseline, ortho, grid
):
    polygons, fields = read_vector(baseline.files["buildings.gpkg"])
    house = polygons[fields["area_m2"].argmax()]
    west, south, east, north = house.bounds
    edges = west + (east - west) * np.array([0, 0.38, 0.62, 1])
    parcels = [
        shapely.box(left, south, right, north) & house for left, right in itertools.pairwise(edges)
    ]
    assert max(shapely.area(parcels)) < house.area / 2
    zones = write_vector(tmp_path / "z.gpkg", [*parcels, house.buffer(0.5)], grid.crs.to_wkt())
    rows = read_csv_rows(measure_buildings(ortho, zones=zones).files["zones.csv"])
    *parcel_counts, district_count = (int(row["building_count"]) for row in rows)
    assert (sum(parcel_counts), district_count) == (1, 1)


def test_measure_buildings_adds_sloped_area_without_changing_plan_area(
    tmp_path, baseline, ortho, grid, roof_heights
):
    ramp = np.tan(np.radians(30)) * np.arange(150, dtype="f4") + roof_heights
    dsm = write_raster(tmp_path / "h.tif", ramp, grid.downsample(1 / 0.15).transform, grid.crs)
    result = measure_buildings(ortho, height=dsm)
    assert result.building_area_m2 == baseline.building_area_m2
    expected_area = result.building_area_m2 / np.cos(np.radians(30))
    assert result.roof_area_m2 == pytest.approx(expected_area, rel=0.002)


@pytest.mark.parametrize("vector_format", ["gpkg", "shp", "geojson", "dxf"])
def test_measure_buildings_writes_empty_result(tmp_path, vector_format):
    path = write_raster(tmp_path / "f.tif", np.full((3, 40, 50), 90, "u1"), build_transform(0.3))
    zeros = np.zeros((40, 50), "f4")
    result = measure_buildings(path, height=zeros, truth=zeros, vector_format=vector_format)
    assert (result.building_count, result.building_area_m2) == (0, 0)
    assert result.files[f"buildings.{vector_format}"].exists()


def test_measure_buildings_continues_batch_after_failed_scene(tmp_path, baseline, ortho):
    (tmp_path / "in").mkdir()
    for name in ("east.tif", "west.tif"):
        shutil.copy(ortho, tmp_path / "in" / name)
    (tmp_path / "in/truncated.tif").write_bytes(b"II*\0")
    result = measure_buildings(tmp_path / "in", tmp_path / "out")
    assert result.building_count == baseline.building_count  # both cover the same ground
    assert list(result.failed_scenes) == ["truncated"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pixel_size": 10}, "too coarse"),
        ({"threshold": 50}, r"`threshold` must be in \(0, 1\); got 50"),
        ({"min_area": -1}, "`min_area`"),
        ({"views": 9}, r"`views` must be in \[1, 8\]"),
        ({"height": np.zeros((32, 32))}, "`pixel_size`"),
        ({"height": np.zeros((3, 32, 32)), "pixel_size": 0.3}, "one band"),
        ({"gcp": "gcp_list.txt"}, "flight"),
    ],
)
def test_measure_buildings_names_cause_of_invalid_input(options, message):
    with pytest.raises(InputError, match=message):
        measure_buildings(np.ones((3, 32, 32), np.uint8), **options)


def test_measure_buildings_rejects_surface_model_as_image():
    elevations = np.random.default_rng(0).uniform(100, 110, (1, 20, 20)).astype(np.float32)
    with pytest.raises(InputError, match="like a surface model"):
        measure_buildings(elevations, pixel_size=0.3)


def test_measure_buildings_rejects_low_resolution_surface_model(tmp_path, ortho, grid):
    dsm_grid = grid.downsample(40)
    elevations = np.random.default_rng(0).uniform(100, 110, dsm_grid.shape).astype(np.float32)
    dsm = write_raster(tmp_path / "dsm.tif", elevations, dsm_grid.transform, grid.crs)
    with pytest.raises(InputError, match=r"`height` must have pixels of at most 2\.5 m"):
        measure_buildings(ortho, height=dsm)


def test_measure_buildings_scores_real_scene_against_raster_truth(data):
    stem = data / "buildings/scenes/zanzibar_utm"
    result = measure_buildings(f"{stem}.tif", truth=f"{stem}_mask.tif")
    assert result.scores["true_area_m2"] == pytest.approx(597.4, rel=0.01)
    assert result.scores["iou"] > 0.7


def test_measure_buildings_gives_same_area_inside_small_area_of_interest(baseline, ortho):
    polygons, fields = read_vector(baseline.files["buildings.gpkg"])
    for index in np.flatnonzero(fields["cut_by_edge"] == 0)[:3]:
        box = polygons[index].buffer(2).envelope
        result = measure_buildings(ortho, area=box.bounds)
        assert read_areas(result).max() == pytest.approx(fields["area_m2"][index], rel=0.05)
        # The boundary is accurate to one pixel of the model.
        assert result.imaged_area_m2 == pytest.approx(box.area, abs=0.3 * box.length)


def test_measure_buildings_splits_and_deduplicates_truth(tmp_path, baseline, ortho, truth, grid):
    polygons = list(read_vector(truth)[0])
    geometries = [shapely.MultiPolygon(polygons), *polygons[:4]]
    path = write_vector(tmp_path / "dissolved.geojson", geometries, grid.crs.to_wkt())
    scores = measure_buildings(ortho, truth=path).scores
    for name in ("true_buildings", "building_precision", "building_recall"):
        assert scores[name] == baseline.scores[name]


def test_measure_buildings_excludes_unlabelled_pixels_from_scores(baseline, ortho):
    mask = baseline.read("buildings.tif")
    mask[:, mask.shape[1] // 2 :] = 255
    scores = measure_buildings(ortho, truth=mask).scores
    assert scores["true_buildings"] < baseline.building_count
    assert scores["iou"] > 0.95


def test_predict_views_is_rotation_equivariant_with_eight_views(pixels):
    model, image = Model.open("buildings-fast"), pixels[:, 256:448:2, 64:320:2].astype(np.float32)
    original, rotated = (
        predict_views(model, 8, Pixels(view, np.ones(view.shape[1:], bool)))
        for view in (image, np.rot90(image, axes=(1, 2)))
    )
    assert original.std() > 0.01
    assert np.rot90(original, axes=(1, 2)) == pytest.approx(rotated, abs=1e-5)
