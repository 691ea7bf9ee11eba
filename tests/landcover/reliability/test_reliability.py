"""Calibration, the area of applicability, input importance and `mask`."""

import json

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.special import softmax

from landlens import InputError, classify
from landlens.landcover.reliability.applicability import _find_near_pixels
from landlens.landcover.reliability.calibration import (
    compute_calibration_error,
    compute_confidence,
    fit_confidence_exponent,
)
from tests.landcover.scenes import CODES, CUBE, HEIGHT, LABELS, build_square, write_cube

pytestmark = pytest.mark.usefixtures("single_setting")


@pytest.mark.parametrize("temperature", [0.5, 2])
def test_fit_confidence_exponent_recovers_temperature(temperature):
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 2, (3900, 4))
    classes = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    probabilities = softmax(logits / temperature, axis=1)
    exponent = fit_confidence_exponent(probabilities, classes)
    assert exponent == pytest.approx(temperature, rel=0.1)
    is_correct = logits.argmax(axis=1) == classes
    errors = [
        compute_calibration_error(compute_confidence(probabilities.T, value), is_correct)
        for value in (exponent, 1)
    ]
    assert errors[0] < 0.03 and errors[1] > 0.1


@pytest.mark.parametrize("reference_count", [1, 64, 150])
def test_find_near_pixels_matches_exhaustive_search(reference_count):
    rng = np.random.default_rng(0)
    table, references = (rng.random((3, count), "f4") for count in (500, reference_count))
    candidates = rng.random(500) < 0.9
    expected = candidates & (cdist(table.T, references.T).min(axis=1) <= 0.15)
    assert np.array_equal(_find_near_pixels(table, candidates, references, 0.15**2), expected)


def test_classify_reports_unlabelled_cover_as_unknown(landcover_model):
    cube, is_new = CUBE.copy(), np.zeros(CODES.shape, bool)
    is_new[10:40, 20:70] = True
    cube[5:8, is_new] += 0.2
    result = classify(cube, height=HEIGHT, model=landcover_model, pixel_size=1)
    classes, is_applicable = result.read("classes.tif"), result.read("applicability.tif") == 1
    assert classes.all()
    assert is_applicable[is_new].mean() < 0.02 and is_applicable[~is_new].mean() > 0.9
    assert result.unknown_area_m2 == pytest.approx((~is_applicable).sum())
    for entry in result.classes:
        expected_area = (is_applicable & (classes == entry["code"])).sum()
        assert entry["applicable_area_m2"] == pytest.approx(expected_area)
    assert "unlike the training data" in " ".join(result.notes)


def test_classify_reports_open_ground_as_unknown_if_all_classes_are_tall():
    # A third of each label is ground, as in a bounding box around a crown.
    height = np.where(LABELS > 0, 12 + HEIGHT, 0)[:32, :32] * (np.arange(32) % 16 > 6)
    result = classify(CUBE[:, :32, :32], height=height, labels=LABELS[:32, :32], quiet=True)
    is_applicable = result.read("applicability.tif") == 1
    assert not is_applicable[:, :6].any() and is_applicable[height > 0].mean() > 0.9


def test_measure_input_importance_ignores_uninformative_bands(landcover_directory):
    summary = json.loads((landcover_directory / "out/summary.json").read_text(encoding="utf-8"))
    spectra, height, *bands = (item["importance"] for item in summary["importance"])
    assert spectra > 0.1 and height > 0.1
    # The class spectra cross in the central bands.
    assert np.mean(bands[5:7]) < np.mean([*bands[:3], *bands[-3:]]) / 2


def test_classify_maps_and_scores_only_mask(landcover_model, tmp_path):
    cube, options = (
        write_cube(tmp_path / "c.tif", CUBE),
        {"height": HEIGHT, "model": landcover_model},
    )
    mask = np.zeros(CODES.shape, bool)
    mask[14:34, 20:40] = True
    expected = np.where(mask, classify(cube, **options).read("classes.tif"), 0)
    for mask_input in (mask, build_square(24, 30, 10)):
        result = classify(cube, mask=mask_input, truth=CODES, **options)
        np.testing.assert_array_equal(result.read("classes.tif"), expected)
        assert result.scores["scored_pixels"] == 400 and result.overall_accuracy > 0.95
    with pytest.raises(InputError, match="selects no valid pixel"):
        classify(cube, mask=mask & False, **options)
