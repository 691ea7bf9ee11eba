import json
import shutil

import numpy as np
import pyogrio
import pytest
import rasterio
import shapely
from scipy import ndimage

import landlens
from landlens import InputError
from tests.helpers import build_transform, generate_texture, run_cli, write_raster

SHAPE, PIXEL_SIZE = (150, 1100), 2


def detect_rectangles(directory, width):
    before = generate_texture((3, *SHAPE)).astype(np.uint8) // 2
    after = before.copy()
    after[:, 30:90, 1000 : 1000 + width] += 100
    after[:, 100:140, 200:300] += 100
    paths = [
        write_raster(directory / name, values, build_transform(PIXEL_SIZE))
        for name, values in (("before.tif", before), ("after.tif", after))
    ]
    options = {"method": "cva", "threshold": 50, "align": False, "normalise": False}
    return landlens.detect_change(*paths, directory / "change", **options)


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    return detect_rectangles(tmp_path_factory.mktemp("map"), 60)


@pytest.fixture(scope="module")
def sample(result):
    return landlens.draw_samples(result, count=120, seed=1)


def read_points(result, sample):
    """Return the fields, with the pixel of each point."""
    metadata, _, geometries, columns = pyogrio.raw.read(sample.files["samples.gpkg"])
    with rasterio.open(result.files["change.tif"]) as dataset:
        pixels = rasterio.transform.rowcol(
            dataset.transform, *shapely.get_coordinates(shapely.from_wkb(geometries)).T
        )
    return dict(zip(metadata["fields"], columns, strict=True)), tuple(pixels)


def write_table(path, fields, separator=","):
    rows = [list(fields), *zip(*fields.values(), strict=True)]
    path.write_text("".join(separator.join(map(str, row)) + "\n" for row in rows))
    return path


def test_draw_samples_strata_match_distance_transform(result, sample):
    fields, pixels = read_points(result, sample)
    is_changed = result.read("change.tif") == 1
    is_near = ndimage.distance_transform_edt(~is_changed) <= sample.buffer_width_px
    expected = np.where(is_changed, 2, np.where(is_near, 3, 1))
    np.testing.assert_array_equal(fields["stratum"], expected[pixels])
    np.testing.assert_array_equal(fields["mapped"], is_changed[pixels])
    assert np.isnan(fields["reference"]).all()
    assert len(set(zip(*pixels, strict=True))) == 120
    areas = [stratum["area_m2"] for stratum in sample.strata]
    assert areas == pytest.approx(np.bincount(expected.ravel())[1:] * PIXEL_SIZE**2, rel=0.002)
    assert np.count_nonzero(np.diff(fields["stratum"])) > 20


def test_draw_samples_depends_on_seed_only(result, sample):
    pixels = read_points(result, sample)[1]
    for seed, is_equal in ((1, True), (2, False)):
        repeated = landlens.draw_samples(result.directory, count=120, seed=seed, block_size=64)
        assert np.array_equal(read_points(result, repeated)[1], pixels) == is_equal


def test_estimate_areas_corrects_mapped_area(result, sample):
    pytest.importorskip("geopandas")
    truth = ndimage.binary_dilation(result.read("change.tif") == 1, iterations=4)
    points = sample.read_geodataframe()
    points["reference"] = truth[read_points(result, sample)[1]].astype(int)
    estimate = landlens.estimate_areas(result, samples=points)
    changed = estimate.classes[1]
    assert changed["mapped_area_m2"] == pytest.approx(result.changed_area_m2, rel=1e-3)
    assert changed["mapped_area_m2"] < changed["low_m2"] < truth.sum() * 4 < changed["high_m2"]
    assert changed["users_accuracy"] == 1 > changed["producers_accuracy"]
    assert estimate.read_dataframe()["area_m2"][1] == changed["area_m2"]


def test_estimate_areas_accepts_spreadsheet_export(result, sample, tmp_path):
    fields = read_points(result, sample)[0]
    fields["reference"] = np.where(fields["mapped"] == 1, " Changed", "0.0")
    path = write_table(
        tmp_path / "labels.csv", {key.upper(): values for key, values in fields.items()}, ";"
    )
    path.write_text(path.read_text() + ";;;;\n", encoding="utf-8-sig")
    changed = landlens.estimate_areas(result, samples=path).classes[1]
    assert changed["area_m2"] == changed["mapped_area_m2"]


def test_estimate_areas_rejects_invalid_samples(result, sample, tmp_path):
    fields = read_points(result, sample)[0]
    fields["reference"] = fields["mapped"]
    cases = {
        r"Stratum 3 \(unchanged \(buffer\)\) has 0 points": {
            key: values[fields["stratum"] != 3] for key, values in fields.items()
        },
        "reference '7', which is not a class": {**fields, "reference": fields["mapped"] * 7},
        "repeats the points with id 1": {**fields, "id": np.ones(120, int)},
        "lacks the columns stratum": {key: fields[key] for key in ("id", "mapped", "reference")},
    }
    for message, table in cases.items():
        with pytest.raises(InputError, match=message):
            landlens.estimate_areas(result, samples=write_table(tmp_path / "labels.csv", table))
    with pytest.raises(InputError, match=r"120 of the 120 points in .* are unlabelled"):
        landlens.estimate_areas(result, samples=sample.files["samples.gpkg"])
    with pytest.raises(InputError, match="drawn from another map"):
        landlens.estimate_areas(
            detect_rectangles(tmp_path, 61), samples=write_table(tmp_path / "labels.csv", fields)
        )


def test_draw_samples_names_missing_inputs(tmp_path):
    with pytest.raises(InputError, match="no readable summary"):
        landlens.draw_samples(tmp_path)
    codes = np.kron([[1, 2, 12]], np.ones((24, 24))).astype(np.uint8)
    cube = generate_texture((4, *codes.shape)) + 40.0 * codes
    result = landlens.classify(
        cube, labels=codes * (np.arange(72) % 24 == 12), validate=False, pixel_size=3
    )
    with pytest.raises(InputError, match="Set `image`"):
        landlens.draw_samples(result)
    sample = landlens.draw_samples(result, count=30, image=cube)
    assert [stratum["mapped"] for stratum in sample.strata] == [1, 2, 12]
    assert sum(stratum["area_m2"] for stratum in sample.strata) == pytest.approx(9 * codes.size)


def test_review_page_exports_labels_for_estimate(result, tmp_path):
    playwright = pytest.importorskip("playwright.sync_api")
    if not (executable := shutil.which("chromium")):
        pytest.skip("Chromium is not installed")
    sample = landlens.draw_samples(result, count=12)
    mapped = read_points(result, sample)[0]["mapped"]
    with playwright.sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=executable).new_page()
        page.goto(sample.files["review.html"].as_uri())
        assert page.evaluate("[...document.images].map(image => image.naturalWidth)") == [49, 49]
        assert page.locator("[aria-pressed=true]").count() == 0
        for key in (1 - mapped[0], "ArrowLeft", *mapped[:5]):
            page.keyboard.press(str(key))
        page.reload()
        assert page.inner_text("h1") == "Point 6 of 12"
        for code in mapped[5:]:
            page.keyboard.press(str(code))
        with page.expect_download() as download:
            page.click("#export")
        download.value.save_as(tmp_path / "samples.csv")
    process = run_cli(
        "estimate", result.directory, "--samples", tmp_path / "samples.csv", "-o", tmp_path / "out"
    )
    assert process.returncode == 0, process.stderr
    summary = json.loads((tmp_path / "out" / "summary.json").read_bytes())
    assert (summary["point_count"], summary["overall_accuracy"]) == (12, 1)
