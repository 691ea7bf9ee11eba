"""The components of the default method, each against an independent computation."""

import numpy as np
import onnx
import pytest
from scipy.special import expit

from landlens.io.backend import Pixels
from landlens.landcover.methods.bilateral_filter import smooth_probabilities
from landlens.landcover.methods.ensemble_estimator import fit_ensemble, normalise_spectra
from landlens.landcover.methods.ensemble_export import export_ensemble
from landlens.landcover.methods.height_features import compute_height_features
from landlens.landcover.methods.pixel_features import PixelFeatures
from landlens.models.onnx_runtime import create_onnx_inference_function


def test_export_ensemble_matches_numpy_prediction():
    rng = np.random.default_rng(0)
    classes = rng.integers(3, size=300)
    spectra = (2 + rng.normal(0, 0.3, (3, 9))[classes] + rng.normal(0, 0.4, (300, 9))).astype("f4")
    height = (classes[:, None] + rng.normal(size=(300, 2))).astype("f4")
    has_height = rng.random(300) < 0.8
    features = PixelFeatures(spectra[:200], height[:200], has_height[:200])
    ensemble = fit_ensemble(features, classes[:200], 32, seed=0, thread_count=1)
    graph = export_ensemble(ensemble, [2 / 3])
    onnx.checker.check_model(graph, full_check=True)
    inputs = [spectra.T.copy(), height.T.copy(), has_height[None].astype("f4")]
    actual = create_onnx_inference_function(graph.SerializeToString(), "graph")(inputs)[0].T

    normalised, imputer = normalise_spectra(spectra), ensemble.height_imputer
    imputed = normalised @ imputer.spectral_weights + imputer.bias
    height = np.where(has_height[:, None], height, imputed).clip(*ensemble.height_feature_range)
    log_odds, tree_features = (
        normalised @ affine.spectral_weights + height @ affine.height_weights + affine.bias
        for affine in (ensemble.log_odds, ensemble.tree_features)
    )
    opposing_log_odds = np.zeros((300, 3, 3))
    opposing_log_odds[:, *ensemble.class_pairs.T] = -log_odds
    coupled = 1 / np.exp(opposing_log_odds - opposing_log_odds.swapaxes(1, 2)).sum(axis=2)
    votes = ensemble.class_weights * sum(
        tree.predict(np.ascontiguousarray(tree_features[:, forest.feature_indices], "f4"))
        for forest in ensemble.forests
        for tree in forest.trees
    )
    expected = sum(
        weight * scores / scores.sum(1, keepdims=True)
        for weight, scores in ((1 / 3, coupled), (2 / 3, votes))
    )
    assert np.percentile(np.abs(actual - expected), 98) < 1e-4


def test_fit_ensemble_recovers_log_odds_of_two_gaussians():
    rng = np.random.default_rng(1)
    classes = (rng.random(4000) < 0.25).astype(int)
    height = rng.normal(size=(4000, 1)) + 2 * classes[:, None]
    features = PixelFeatures(height[:, :0], height, np.ones(4000, bool))
    log_odds = fit_ensemble(features, classes, 4, seed=0, thread_count=1).log_odds
    test_heights = np.linspace(-1, 3, 9)
    # The factor 2 undoes the temperature scaling.
    actual = expit(2 * (test_heights * log_odds.height_weights[0] + log_odds.bias))
    assert actual == pytest.approx(expit(np.log(3) + 2 - 2 * test_heights), abs=0.03)


def test_compute_height_features_ignores_nodata_on_tilted_plane():
    rows, cols = np.indices((15, 15))
    valid = np.ones((15, 15), bool)
    valid[5, 5] = False
    plane = np.where(valid, 100 + 0.3 * cols + 0.4 * rows, 0).astype("f4")
    features = compute_height_features(Pixels(plane[None], valid), [2])[:, 7, 7]
    value, mean, _, above_minimum, below_maximum, *gradient_features = features
    assert mean == pytest.approx(plane[5:10, 5:10][valid[5:10, 5:10]].mean())
    assert (value, above_minimum, below_maximum) == pytest.approx((104.9, 1.1, 1.4), abs=1e-4)
    assert gradient_features == pytest.approx([0.5, 0, 1, 0, 0.5], abs=1e-3)


def test_smooth_probabilities_removes_noise_and_preserves_confident_line():
    foreground = np.full((30, 30), 0.05, "f4")
    foreground[:, 8], foreground[15, 22] = 0.95, 0.7
    valid = np.ones((30, 30), bool)
    valid[:3, 20:] = False
    smoothed = smooth_probabilities(np.where(valid, [1 - foreground, foreground], 0), valid)
    assert np.array_equal(smoothed.argmax(axis=0), np.indices((30, 30))[1] == 8)
    assert smoothed.sum(axis=0) == pytest.approx(valid.astype(float), abs=1e-5)
