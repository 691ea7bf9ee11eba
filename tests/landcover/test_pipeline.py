"""`classify`, from files and in-memory objects to results."""

import csv
import json
import sys

import geopandas
import numpy as np
import pytest
import rasterio
import rioxarray
from scipy import ndimage

from landlens import InputError, LandlensError, classify
from landlens.landcover import pixel_sampler, prediction
from tests.helpers import UTM, build_transform, write_raster, write_vector
from tests.landcover.scenes import (
    CODES,
    CUBE,
    FAST_OPTIONS,
    HEIGHT,
    LABELS,
    NAMES,
    WEST,
    assert_equal_rasters,
    build_square,
    write_cube,
)


def generate_noisy_cube(noise):
    cube = CUBE + np.random.default_rng(0).normal(0, noise, CUBE.shape).astype("f4")
    cube[:, 20:27, 30:50] = np.nan
    return cube


def test_classify_writes_codes_names_and_confidence(landcover_directory):
    with rasterio.open(landcover_directory / "out/classes.tif") as dataset:
        classes, names = dataset.read(1), json.loads(dataset.tags()["CLASS_NAMES"])
        assert len({dataset.colormap(1)[code] for code in NAMES}) == 3
        assert (dataset.transform, dataset.nodata) == (build_transform(), 0)
    with rasterio.open(landcover_directory / "out/confidence.tif") as dataset:
        confidence = dataset.read(1)
    assert names == {str(code): name for code, name in NAMES.items()}
    assert (classes == 0).sum() == np.isnan(confidence).sum() == 20
    assert (classes == CODES).mean() > 0.99
    assert np.nanmin(confidence) >= 0.33 and np.nanmax(confidence) <= 1
    edges = ndimage.morphological_gradient(CODES, 3) > 0
    assert confidence[LABELS > 0].mean() > confidence[edges].mean()


def test_classify_reports_accuracy_and_areas(landcover_directory):
    output_directory = landcover_directory / "out"
    with rasterio.open(output_directory / "classes.tif") as dataset:
        classes = dataset.read(1)
    summary = json.loads((output_directory / "summary.json").read_text(encoding="utf-8"))
    assert summary["kappa"] > 0.95 and summary["scores"]["scored_pixels"] == 24 * 36
    for entry in summary["classes"]:
        # The UTM scale factor on the central meridian is 0.9996.
        assert entry["area_m2"] == pytest.approx((classes == entry["code"]).sum() / 0.9996**2, 1e-5)
    html = (output_directory / "report.html").read_text(encoding="utf-8")
    assert "林地" in html and "Wavelength (nm)" in html and "<b>Meadow" not in html
    (zone,) = csv.DictReader((output_directory / "zones.csv").read_text("utf-8-sig").splitlines())
    assert float(zone["林地_area_m2"]) == pytest.approx((classes[18:30, 18:30] == 30).sum(), 0.01)


@pytest.mark.usefixtures("single_setting")
def test_classify_gives_same_result_for_dataarrays_and_geodataframes(landcover_directory):
    result = classify(
        rioxarray.open_rasterio(landcover_directory / "cube.tif"),
        height=rioxarray.open_rasterio(landcover_directory / "height.tif"),
        labels=geopandas.read_file(landcover_directory / "plots.gpkg"),
        class_field="code",
        zones=geopandas.read_file(landcover_directory / "zones.gpkg"),
        **FAST_OPTIONS,
    )
    for name in ("classes.tif", "confidence.tif"):
        with rasterio.open(landcover_directory / "out" / name) as dataset:
            np.testing.assert_array_equal(result.read(name), dataset.read(1))
    expected_zones = (landcover_directory / "out/zones.csv").read_bytes()
    assert result.files["zones.csv"].read_bytes() == expected_zones
    assert [entry["name"] for entry in result.classes] == list(NAMES.values())
    assert result.read_dataarray().rio.transform() == build_transform()


@pytest.mark.parametrize(
    "arrays",
    [{"spectral": np.moveaxis(CUBE, 0, -1), "height": HEIGHT}, {"height": HEIGHT}],
    ids=["bands_last", "height_only"],
)
@pytest.mark.usefixtures("single_setting")
def test_classify_georeferences_arrays_with_crs_and_transform(arrays):
    transform = build_transform(2)
    result = classify(**arrays, labels=LABELS, crs=UTM, transform=transform, **FAST_OPTIONS)
    with rasterio.open(result.files["classes.tif"]) as dataset:
        assert (dataset.crs, dataset.transform) == (UTM, transform)
    assert result.mapped_area_m2 == pytest.approx(4 * CODES.size, rel=0.002)


def test_classify_is_independent_of_deferred_smoothing(landcover_model, monkeypatch):
    cube = generate_noisy_cube(0.1)
    options = {"height": HEIGHT, "model": landcover_model, "block_size": 40}
    deferred = classify(cube, **options)
    monkeypatch.setattr(prediction, "_MIN_BANDS_PER_CLASS", 99)
    assert_equal_rasters(classify(np.moveaxis(cube, 0, -1), **options), deferred)


@pytest.mark.usefixtures("single_setting")
def test_classify_is_independent_of_blocks_and_workers_when_subsampling(monkeypatch):
    monkeypatch.setattr(pixel_sampler, "_MAX_SAMPLE_COUNT", 1200)
    options = {"height": HEIGHT, "labels": CODES, **FAST_OPTIONS}
    single_block = classify(generate_noisy_cube(0.2), workers=1, **options)
    small_blocks = classify(generate_noisy_cube(0.2), block_size=23, workers=3, **options)
    sample_count = sum(entry["training_pixels"] for entry in single_block.classes)
    assert sample_count == pytest.approx(1200, abs=2)
    # Fields that touch at a corner form one region, which subsampling must not split.
    assert [entry["regions"] for entry in single_block.classes] == [3, 3, 3]
    assert_equal_rasters(small_blocks, single_block)


@pytest.mark.usefixtures("single_setting")
def test_classify_handles_code_0_large_codes_small_and_overlapping_polygons(tmp_path):
    plots = [*(build_square(8, col) for col in (8, 24, 11)), build_square(8.1, 40.1, 0.2)]
    labels = write_vector(tmp_path / "plots.gpkg", plots, code=[0, 3110, 3110, 7])
    cube = write_cube(tmp_path / "cube.tif", CUBE)
    result = classify(cube, labels=labels, class_field="code", **FAST_OPTIONS)
    counts = {entry["code"]: entry["training_pixels"] for entry in result.classes}
    assert counts == {0: 18, 7: 1, 3110: 54}
    assert result.read("classes.tif")[8, [6, 24]].tolist() == [0, 3110]


def test_classify_rejects_unusable_labels_and_parameters(tmp_path):
    cube = write_cube(tmp_path / "cube.tif", CUBE)
    (tmp_path / "points.csv").write_text("x,y,code\n")
    distant_plots = [build_square(900, 9), build_square(900, 30)]
    distant_vector = write_vector(tmp_path / "far.gpkg", distant_plots, code=[1, 2])
    distant_raster = write_raster(tmp_path / "far.tif", LABELS, build_transform(1, WEST + 5000))
    for options, message in [
        ({"labels": distant_vector, "class_field": "code"}, r"far\.gpkg overlaps"),
        ({"labels": distant_vector}, "`class_field` is required.*Available fields: code"),
        ({"labels": tmp_path / "points.csv"}, r"`class_field` is required for .*points\.csv"),
        ({"labels": distant_raster}, "do not overlap"),
        ({"labels": LABELS * 0}, "labels no valid pixel"),
        ({"labels": np.where(LABELS == 20, LABELS, 0)}, r"a single class \(20\)"),
        ({"labels": np.arange(CODES.size).reshape(CODES.shape) % 200}, "is 150"),
        ({"labels": LABELS, "height": HEIGHT * np.nan}, "no height at any labelled pixel"),
        ({"labels": LABELS, "inputs": "height"}, "selects an input that was not provided"),
        ({"labels": LABELS, "steps": 5}, '`steps` applies only .* `method="a3clnn"`'),
        ({"labels": LABELS, "method": "a3clnn", "window": 8}, "`window` must be odd; got 8"),
        ({"labels": LABELS, "buffer": 0}, "`buffer` must be"),
        ({}, "either `labels`"),
    ]:
        with pytest.raises(InputError, match=message):
            classify(cube, tmp_path / "out", **options)
        assert not (tmp_path / "out").exists()


def test_classify_names_train_extra_without_pytorch(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(LandlensError, match=r"pip install .*\[train\]"):
        classify(CUBE, labels=LABELS, method="a3clnn")


def test_classify_is_accurate_on_neon_forest_plots(data):
    mosaic = data / "landcover/neon_osbs/mosaic.mat"
    variables = {"height": "chm", "labels": "train_disjoint", "truth": "test_disjoint"}
    result = classify(mosaic, **{role: f"{mosaic}:{name}" for role, name in variables.items()})
    assert result.overall_accuracy >= 0.9 and result.kappa >= 0.68
