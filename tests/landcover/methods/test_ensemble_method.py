"""The spatial context of the default method, and its selection."""

import numpy as np
import pytest
from scipy.signal import correlate2d

from landlens import classify
from landlens.landcover import prediction
from landlens.landcover.methods import ensemble_method
from landlens.landcover.methods.context_features import compute_context_features
from landlens.landcover.methods.ensemble_classifier import EnsembleSetting
from landlens.models.model import Model
from tests.landcover.scenes import CODES, LABELS, assert_equal_rasters

ROAD_COLUMN = 46


def generate_textured_scene():
    """Return a cube and codes. Codes 20 and 30 differ only in texture, and code 10 has a road."""
    rng = np.random.default_rng(0)
    codes = CODES.copy()
    codes[:, ROAD_COLUMN] = 10
    ramp = np.linspace(0.1, 0.4, 12)[:, None, None]
    gain = 1 + np.where(codes == 30, 0.12, 0.04) * rng.normal(size=codes.shape)
    cube = np.where(codes == 10, ramp, ramp[::-1] * gain)
    return (cube + rng.normal(0, 0.005, cube.shape)).astype("f4"), codes


def test_compute_context_features_matches_box_filters_and_stops_at_edges():
    rng = np.random.default_rng(0)
    plane = rng.normal(0, 0.01, (20, 20)).astype("f4")
    plane[:, 14:] += 5
    _, mean, deviation = compute_context_features(plane[None], np.ones((20, 20), bool), 2)
    kernel = np.outer([1, 2, 3, 2, 1], [1, 2, 3, 2, 1]) / 81
    expected_mean, mean_square = (
        correlate2d(x[:, :14], kernel, "valid") for x in (plane, plane**2)
    )
    assert mean[2:-2, 2:12] == pytest.approx(expected_mean, abs=1e-4)
    assert deviation[2:-2, 2:12] == pytest.approx(np.sqrt(mean_square - expected_mean**2), abs=1e-4)
    assert np.abs(mean - plane).max() < 0.05


def test_classify_selects_context_for_texture_and_keeps_one_pixel_road():
    cube, codes = generate_textured_scene()
    result = classify(cube, labels=LABELS, quiet=True)
    assert Model.open(result.files["model.onnx"]).card.architecture_options["context_radius"]
    is_correct = result.read("classes.tif") == codes
    assert is_correct.mean() > 0.93 and is_correct[:, ROAD_COLUMN].mean() > 0.95


def test_classify_selects_no_context_if_pixels_suffice(landcover_model):
    options = Model.open(landcover_model).card.architecture_options
    assert (options["context_radius"], options["has_large_fields"]) == (0, False)


def test_classify_with_widest_setting_is_independent_of_blocks(monkeypatch):
    setting = EnsembleSetting(1 / 2, 1 / 3, 8, has_large_fields=True)
    monkeypatch.setattr(ensemble_method, "_LOSS_FACTORS", {setting: 1})
    cube, codes = generate_textured_scene()
    cube[:, 20:27, 10:30] = cube[3:6, 40:50, 60:90] = np.nan
    result = classify(cube, labels=LABELS, validate=False, quiet=True)
    assert (result.read("classes.tif") == codes)[:, ROAD_COLUMN].mean() > 0.95
    options = {"model": result.files["model.onnx"], "block_size": 41, "quiet": True}
    assert_equal_rasters(classify(cube, **options), result)
    monkeypatch.setattr(prediction, "_MIN_BANDS_PER_CLASS", 99)
    assert_equal_rasters(classify(cube, **options), result)
