"""`detect_change` on image pairs with a known change."""

import numpy as np
import pyproj
import pytest
import rasterio
import shapely
from affine import Affine
from rasterio.warp import Resampling, calculate_default_transform, reproject
from scipy import ndimage

from landlens import detect_change
from tests.helpers import (
    UTM,
    build_transform,
    generate_texture,
    read_vector,
    write_raster,
    write_vector,
)

ROOF = np.s_[:, 60:80, 100:120]
# `ROOF` in an image from `shift_and_brighten`, after co-registration.
SHIFTED_ROOF = np.s_[:, 61:81, 98:118]
UNSUPERVISED_METHODS = ["auto", "cva", "irmad"]


def convert_to_uint8(values):
    return values.round().clip(0, 255).astype(np.uint8)


def add_noise(values, sigma=3, seed=1):
    return convert_to_uint8(values + np.random.default_rng(seed).normal(0, sigma, values.shape))


def shift_and_brighten(values, order=3):
    shifted = ndimage.shift(values.astype(float), (0, -1.3, 2.4), order=order, mode="nearest")
    return convert_to_uint8(shifted * 1.2 + 15)


def add_roof(values, slices=ROOF):
    values = values.copy()
    values[slices] = np.array([235, 60, 40])[:, None, None]
    return values


def assert_only_roof_changed(result, slices=ROOF):
    predicted = result.read("change.tif") == 1
    expected = np.zeros(predicted.shape, bool)
    expected[slices[1:]] = True
    assert result.patch_count == 1
    assert (predicted & expected).sum() / (predicted | expected).sum() > 0.85


@pytest.fixture(scope="module")
def image():
    return convert_to_uint8(generate_texture())


@pytest.fixture(params=["levir/B/test_5.jpg", "sztaki/A/szada_2.jpg", "landsat/A/taizhou.tif"])
def real_image(request, data):
    with rasterio.open(data / "change" / request.param) as dataset:
        return dataset.read([1, 2, 3], window=((0, 400), (0, 400)))


@pytest.mark.parametrize("method", UNSUPERVISED_METHODS)
@pytest.mark.parametrize("sigma", [0, 3, 12])
def test_detect_change_ignores_noise(image, method, sigma):
    assert detect_change(image, add_noise(image, sigma), method=method).changed_fraction < 0.001


@pytest.mark.parametrize("method", UNSUPERVISED_METHODS)
def test_detect_change_corrects_shift_and_exposure(image, method):
    result = detect_change(image, add_roof(shift_and_brighten(image)), method=method)
    assert result.registration["shift_px"] == pytest.approx([2.4, -1.3], abs=0.05)
    assert_only_roof_changed(result, SHIFTED_ROOF)


@pytest.mark.parametrize("order", [1, 3])
def test_detect_change_ignores_perturbations_of_real_image(real_image, order):
    perturbed = shift_and_brighten(real_image, order)
    assert detect_change(real_image, add_noise(real_image, 2 * order)).changed_fraction < 0.001
    assert detect_change(real_image, perturbed).changed_fraction < 0.001
    assert_only_roof_changed(detect_change(real_image, add_roof(perturbed)), SHIFTED_ROOF)


def test_detect_change_corrects_shift_larger_than_tile():
    scene = convert_to_uint8(generate_texture((3, 700, 700)))
    result = detect_change(scene[:, :600, 85:685], scene[:, 70:670, :600])
    assert result.registration["shift_px"] == pytest.approx([85, -70], abs=0.05)
    assert result.patch_count == 0


def test_detect_change_does_not_shift_unrelated_images(image):
    result = detect_change(image, convert_to_uint8(generate_texture(seed=5)))
    assert (result.registration["reliable"], result.registration["applied"]) == (False, False)
    assert any("no shift was applied" in warning for warning in result.notes)


@pytest.mark.parametrize("fraction", [0.2, 0.4, 0.6, 0.8])
def test_detect_change_maps_large_flood(image, fraction):
    flooded = image.astype(float)
    flooded[:, : round(200 * fraction)] = np.array([20, 45, 90])[:, None, None]
    result = detect_change(add_noise(image), add_noise(flooded, seed=2))
    assert result.changed_fraction == pytest.approx(fraction, abs=0.02)


@pytest.mark.parametrize("method", UNSUPERVISED_METHODS)
def test_detect_change_is_not_biased_by_open_water(image, method):
    rng = np.random.default_rng(0)
    before, after = (
        np.concatenate([land, convert_to_uint8(rng.normal(20, sigma, (3, 200, 900)))], axis=2)
        for land, sigma in ((add_noise(image), 0.4), (add_roof(add_noise(image, seed=2)), 0.8))
    )
    assert_only_roof_changed(detect_change(before, after, method=method))


def test_detect_change_maps_change_of_entire_cluster(image):
    lake_image = image.astype(float)
    lake_image[:, 40:120, 40:140] = np.array([5, 15, 60])[:, None, None]
    result = detect_change(add_noise(lake_image), add_noise(image, seed=2))
    assert result.changed_area_px == pytest.approx(8000, rel=0.03)


@pytest.mark.parametrize("method", UNSUPERVISED_METHODS)
def test_detect_change_handles_constant_image(method):
    before = np.full((3, 100, 130), 90, np.uint8)
    assert detect_change(before, add_roof(before), method=method).changed_area_px == 400


@pytest.mark.parametrize(
    ("crs", "lon", "lat"),
    [(UTM, 123.4, 32), ("EPSG:4326", 10, 60), ("EPSG:3857", 10, 60), ("EPSG:2263", -74, 40.7)],
)
def test_detect_change_reports_ellipsoidal_area(tmp_path, image, crs, lon, lat):
    geod = pyproj.Geod(ellps="WGS84")
    project = pyproj.Transformer.from_crs(4326, crs, always_xy=True).transform
    x, y = project(lon, lat)
    east, south = (project(*geod.fwd(lon, lat, azimuth, 0.5)[:2]) for azimuth in (90, 180))
    transform = Affine(east[0] - x, 0, x, 0, south[1] - y, y)
    before = write_raster(tmp_path / "a.tif", image, transform, crs)
    after = write_raster(tmp_path / "b.tif", add_roof(add_noise(image)), transform, crs)
    result = detect_change(before, after)
    _, fields = read_vector(result.files["changes.gpkg"])
    assert result.changed_area_m2 == pytest.approx(100, rel=0.003)
    assert fields["area_m2"] == pytest.approx([100], rel=0.003)


@pytest.mark.parametrize("method", UNSUPERVISED_METHODS)
def test_detect_change_is_independent_of_block_size_and_workers(image, method):
    after = add_roof(shift_and_brighten(add_noise(image, 6)), np.s_[:, 20:150, 30:75])
    after = np.ma.masked_array(after, np.broadcast_to(np.tri(200, 240, -150, bool), after.shape))
    expected = detect_change(image, after, method=method, workers=1)
    actual = detect_change(image, after, method=method, workers=3, block_size=37)
    for name in ("change.tif", "score.tif"):
        np.testing.assert_array_equal(actual.read(name), expected.read(name))
    polygons, fields = read_vector(actual.files["changes.gpkg"])
    expected_polygons, expected_fields = read_vector(expected.files["changes.gpkg"])
    assert shapely.equals_exact(polygons, expected_polygons).all()
    np.testing.assert_equal(fields, expected_fields)


@pytest.mark.parametrize(("crs", "scale"), [("EPSG:4326", 1), ("EPSG:3857", 0.4), (UTM, 3)])
def test_detect_change_resamples_after_onto_grid_of_before(tmp_path, image, crs, scale):
    roof = np.s_[:, 60:120, 99:159]
    bounds = 500_030, 3_599_820, 500_240, 3_600_000
    transform, width, height = calculate_default_transform(
        UTM, crs, 210, 180, *bounds, dst_width=round(210 / scale), dst_height=round(180 / scale)
    )
    warped = np.zeros((3, height, width), np.uint8)
    reproject(
        add_roof(image, roof),
        warped,
        src_transform=build_transform(),
        src_crs=UTM,
        dst_transform=transform,
        dst_crs=crs,
        resampling=Resampling.average if scale > 1 else Resampling.bilinear,
    )
    result = detect_change(
        write_raster(tmp_path / "a.tif", image),
        write_raster(tmp_path / "b.tif", warped, transform, crs, nodata=0),
    )
    assert_only_roof_changed(result, roof)
    assert (result.read("change.tif")[:, :25] == 255).all()
    with rasterio.open(result.files["change.tif"]) as dataset:
        assert (dataset.transform, dataset.crs) == (build_transform(), UTM)
        assert dataset.shape == (200, 240)


def test_detect_change_reads_both_dates_from_one_stack(tmp_path, image):
    stack = write_raster(tmp_path / "stack.tif", np.vstack([image, add_roof(image)]))
    assert_only_roof_changed(detect_change(stack, stack, before_bands="1-3", after_bands="4,5,6"))


def test_detect_change_matches_bands_by_name(tmp_path, image):
    before = write_raster(tmp_path / "a.tif", image, names=["red", "green", "blue"])
    after = write_raster(tmp_path / "b.tif", image[[2, 0, 1]], names=["Blue", "Red", "Green"])
    assert detect_change(before, after, method="cva").read("score.tif").max() < 1e-3


@pytest.mark.parametrize(
    ("name", "clear_code", "cloud_code"),
    [
        ("clouds", np.uint8(0), 255),
        ("LC08_x_QA_PIXEL", np.uint16(21824), 22280),
        ("quality", np.uint16(21824), 23888),
        ("T51_SCL_20m", np.uint8(4), 9),
        ("scene_Fmask", np.uint8(1), 4),
        ("HLS.L30.T51.v2.0.Fmask", np.uint8(64), 66),
    ],
)
def test_detect_change_treats_masked_clouds_as_nodata(
    tmp_path, image, name, clear_code, cloud_code
):
    after, codes = add_roof(image), np.full((100, 120), clear_code)
    after[:, 120:160, 20:80], codes[60:80, 10:40] = 250, cloud_code
    result = detect_change(
        write_raster(tmp_path / "a.tif", image),
        write_raster(tmp_path / "b.tif", after),
        after_mask=write_raster(tmp_path / f"{name}.tif", codes, build_transform(2)),
    )
    assert_only_roof_changed(result)
    assert (result.read("change.tif") == 255).sum() == 40 * 60


def test_detect_change_fills_holes_and_applies_min_area(image):
    after = add_roof(add_roof(image), np.s_[:, 150:158, 30:38])
    after[:, 68:72, 108:112] = image[:, 68:72, 108:112]
    assert detect_change(image, after, pixel_size=0.5).changed_area_m2 == pytest.approx(116)
    assert detect_change(image, after, pixel_size=0.5, min_area=17).changed_area_m2 == 100
    assert detect_change(image, after, clean=False).changed_area_px == 400 - 16 + 64


def test_detect_change_reports_changed_area_per_zone(tmp_path, image):
    after = add_roof(image)
    after[:, :, 200:] = 0
    unproject = pyproj.Transformer.from_crs(UTM, 4326, always_xy=True).transform
    boxes = [
        shapely.box(west, 3_599_800, east, 3_600_000)
        for west, east in ((500_000, 500_105), (500_105, 500_210), (500_210, 500_240))
    ]
    zones = list(shapely.transform(boxes, unproject, interleaved=False))
    result = detect_change(
        write_raster(tmp_path / "a.tif", image),
        write_raster(tmp_path / "b.tif", after, nodata=0),
        zones=write_vector(tmp_path / "z.gpkg", zones, "EPSG:4326", name=["东地", "=1+1", "c"]),
    )
    table = np.genfromtxt(
        result.files["zones.csv"], None, delimiter=",", names=True, encoding="utf-8-sig"
    )
    assert list(table["name"]) == ["东地", "'=1+1", "c"]
    assert table["changed_area_m2"] == pytest.approx([100, 300, np.nan], rel=2e-3, nan_ok=True)
    assert table["compared_area_m2"] == pytest.approx([21_000, 19_000, 0], rel=2e-3)


def test_detect_change_crops_to_area(tmp_path, image):
    before = write_raster(tmp_path / "a.tif", image)
    after = write_raster(tmp_path / "b.tif", add_roof(add_roof(image), np.s_[:, 160:190, :30]))
    result = detect_change(before, after, area="500050, 3599880, 500200, 3599980")
    assert result.read("change.tif").shape == (100, 150)
    assert result.changed_area_m2 == pytest.approx(400, rel=2e-3)


@pytest.mark.parametrize("vector_format", ["gpkg", "geojson", "shp", "dxf"])
@pytest.mark.parametrize("roof_count", [0, 1])
def test_detect_change_writes_vector_format(tmp_path, image, vector_format, roof_count):
    before = write_raster(tmp_path / "a.tif", image)
    after = write_raster(tmp_path / "b.tif", add_roof(image) if roof_count else image)
    result = detect_change(before, after, vector_format=vector_format)
    polygons, _ = read_vector(result.files[f"changes.{vector_format}"])
    polygons = [polygon for polygon in polygons if polygon.length]  # a DXF also has labels
    assert len(polygons) == roof_count
    if roof_count and vector_format != "geojson":
        assert polygons[0].bounds == (500_100, 3_599_920, 500_120, 3_599_940)


def test_detect_change_reaches_f1_on_taizhou(data):
    before, after, truth = (
        data / "change/landsat" / role / "taizhou.tif" for role in ("A", "B", "label")
    )
    assert detect_change(before, after, truth=truth).scores["f1"] >= 0.96


def test_detect_change_reaches_pooled_f1_on_oscd(data):
    directory, confusion = data / "change/oscd", np.zeros((2, 2))
    for before in (directory / "A").glob("*.tif"):
        after, truth = directory / "B" / before.name, directory / "label" / before.name
        confusion += detect_change(before, after, truth=truth).scores["confusion_matrix"]
    (true_positives, false_negatives), (false_positives, _) = confusion
    assert 2 * true_positives / (2 * true_positives + false_negatives + false_positives) >= 0.25
