import json

import geopandas
import numpy as np
import pyproj
import pytest
import rasterio
import rioxarray
import shapely
from sklearn import metrics

from landlens import InputError, evaluate
from tests.helpers import UTM, run_cli, write_raster, write_vector

RNG = np.random.default_rng(0)
TRUTH = (RNG.random((50, 60)) < 0.2).astype(np.uint8)
PREDICTED = TRUTH ^ (RNG.random((50, 60)) < 0.1)


def write_named_raster(path, codes, names):
    with rasterio.open(write_raster(path, codes), "r+") as dataset:
        dataset.update_tags(CLASS_NAMES=json.dumps(names))
    return path


def test_evaluate_matches_scikit_learn():
    rng = np.random.default_rng(1)
    truth = rng.integers(1, 5, (40, 50))
    predicted = np.where(rng.random(truth.shape) < 0.6, truth, rng.integers(1, 5, truth.shape))
    actual, vectors = evaluate(predicted, truth, block_size=16), (truth.ravel(), predicted.ravel())
    precision, recall, f1, _ = metrics.precision_recall_fscore_support(*vectors)
    np.testing.assert_array_equal(actual.confusion, metrics.confusion_matrix(*vectors))
    np.testing.assert_allclose(
        [actual.precision, actual.recall, actual.f1], [precision, recall, f1]
    )
    np.testing.assert_allclose(actual.iou, metrics.jaccard_score(*vectors, average=None))
    assert actual.macro_f1 == pytest.approx(metrics.f1_score(*vectors, average="macro"))
    assert actual.weighted_f1 == pytest.approx(metrics.f1_score(*vectors, average="weighted"))
    assert actual.overall_accuracy == pytest.approx(metrics.accuracy_score(*vectors))
    assert actual.average_accuracy == pytest.approx(metrics.balanced_accuracy_score(*vectors))
    assert actual.kappa == pytest.approx(metrics.cohen_kappa_score(*vectors))


@pytest.mark.parametrize(
    ("name", "values", "profile"),
    [
        ("a.tif", TRUTH, {}),
        ("a.tif", TRUTH, {"nodata": 0}),
        ("a.tif", TRUTH.astype(np.float32), {}),
        ("a.png", TRUTH * 255, {"driver": "PNG", "crs": None}),
        ("a.png", np.stack([TRUTH * 255] * 3), {"driver": "PNG", "crs": None}),
        ("a.jpg", TRUTH * 255, {"driver": "JPEG", "crs": None, "quality": 95}),
    ],
)
def test_evaluate_decodes_common_mask_formats(tmp_path, name, values, profile):
    truth = write_raster(tmp_path / name, values, **profile)
    actual = evaluate(write_raster(tmp_path / "map.tif", PREDICTED), truth)
    assert actual.names == ["changed", "unchanged"]
    assert actual.f1[0] == pytest.approx(metrics.f1_score(TRUTH.ravel(), PREDICTED.ravel()))


def test_evaluate_excludes_unlabelled_and_nodata_pixels():
    truth, predicted = TRUTH.copy(), PREDICTED.copy()
    truth[:10], predicted[-5:] = 255, 255
    actual = evaluate(predicted, truth)
    expected = metrics.confusion_matrix(
        TRUTH[10:-5].ravel(), PREDICTED[10:-5].ravel(), labels=[1, 0]
    )
    np.testing.assert_array_equal(actual.confusion, expected)
    assert actual.unscored_pixels == 300


def test_evaluate_requires_positive_for_ambiguous_masks(tmp_path):
    expected = evaluate(PREDICTED, TRUTH).confusion
    tagged_mask = write_raster(tmp_path / "mask.tif", TRUTH * 255, nodata=255)
    for truth, positive in ((TRUTH + 1, 2), (tagged_mask, 255)):
        with pytest.raises(InputError, match="`positive"):
            evaluate(PREDICTED, truth)
        actual = evaluate(PREDICTED, truth, positive=positive).confusion
        np.testing.assert_array_equal(actual, expected)


def test_evaluate_reprojects_polygons_from_files_and_in_memory_objects(tmp_path):
    predicted = np.zeros((50, 60), np.uint8)
    predicted[10:20, 10:30] = 1
    to_degrees = pyproj.Transformer.from_crs(UTM, 4326, always_xy=True).transform
    box = shapely.box(500_010, 3_599_980, 500_020, 3_599_990)
    polygons = [shapely.transform(box, to_degrees, interleaved=False)]
    map_path = write_raster(tmp_path / "map.tif", predicted)
    truth_path = write_vector(tmp_path / "truth.geojson", polygons, "EPSG:4326")
    expected = [[100, 0], [100, 2800]]
    process = run_cli("evaluate", map_path, truth_path, "--json")
    assert json.loads(process.stdout)["confusion_matrix"] == expected
    array = rioxarray.open_rasterio(map_path)
    assert evaluate(array, geopandas.read_file(truth_path)).confusion.tolist() == expected
    assert evaluate(array, box).confusion.tolist() == expected


def test_evaluate_returns_image_metrics_for_continuous_values():
    image = np.random.default_rng(2).random((2, 40, 40))
    assert evaluate(image + 0.25, image).as_dict()["rmse"] == pytest.approx(0.25, rel=1e-4)


def test_evaluate_matches_named_polygons_to_binary_map_by_name(tmp_path):
    codes = np.ones((10, 10), np.uint8)
    codes[:, :5] = 0
    path = write_named_raster(tmp_path / "map.tif", codes, {0: "Open water", 1: "Land"})
    lake = shapely.box(500_000, 3_599_990, 500_004, 3_600_000)
    truth = write_vector(tmp_path / "truth.gpkg", [lake], cover=["open_water"])
    assert evaluate(path, truth, class_field="cover").confusion.tolist() == [[40, 0], [0, 0]]


def test_evaluate_matches_by_code_only_if_codes_are_explicit(tmp_path):
    codes = TRUTH + 1
    path = write_named_raster(tmp_path / "map.tif", codes, {1: "Water", 2: "Forest"})
    translated = write_named_raster(tmp_path / "truth.tif", codes, {1: "水体", 2: "林地"})
    assert evaluate(path, translated).overall_accuracy == 1
    lake = shapely.box(500_000, 3_599_990, 500_004, 3_600_000)
    text_field = write_vector(tmp_path / "truth.gpkg", [lake], cover=["水体"])
    with pytest.raises(InputError, match="cannot be matched"):
        evaluate(path, text_field, class_field="cover")
