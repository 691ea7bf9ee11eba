"""The published methods and thresholds, compared with their formulas."""

import numpy as np
import pytest
from scipy import linalg, stats

from landlens import detect_change
from landlens.change.methods.cva_irmad import fit_irmad_scorer
from landlens.change.radiometry.normalisation import RadiometricNormalisation
from landlens.numerics.histogram import Histogram, compute_histogram_counts
from tests.helpers import generate_texture


@pytest.fixture(scope="module")
def images():
    """Two four-band images that differ in radiometry, and in content in the first 20 rows."""
    before = generate_texture((4, 80, 90))
    noise = np.random.default_rng(0).normal(0, 4, before.shape)
    after = before * np.array([1.3, 0.8, 1, 2])[:, None, None] + 11 + noise
    after[:, :20] = generate_texture((4, 20, 90), seed=3)
    return before, after


def test_cva_score_equals_norm_of_difference(images):
    options = {"align": False, "normalise": False, "clean": False}
    result = detect_change(*images, method="cva", threshold="80", **options)
    expected = np.linalg.norm(images[1] - images[0], axis=0)
    np.testing.assert_allclose(result.read("score.tif"), expected, rtol=1e-5)
    np.testing.assert_array_equal(result.read("change.tif"), expected > 80)


def test_radiometric_normalisation_ignores_changed_pixels(images):
    normalisation = RadiometricNormalisation.fit(*(image.reshape(4, -1) for image in images))
    before_scale, after_scale = (image[:, 20:].std(axis=(1, 2)) for image in images)
    assert normalisation.gain == pytest.approx(before_scale / after_scale, rel=0.02)


def test_fit_irmad_scorer_matches_generalised_eigenproblem(images):
    x, y = (image.reshape(4, -1) for image in images)
    weights, previous_correlations = np.ones(x.shape[1]), 0
    for _ in range(50):
        covariance = np.cov(np.vstack([x, y]), aweights=weights, bias=True)
        sxx, sxy, syy = covariance[:4, :4], covariance[:4, 4:], covariance[4:, 4:]
        eigenvalues, x_vectors = linalg.eigh(sxy @ linalg.solve(syy, sxy.T), sxx)
        y_vectors = linalg.eigh(sxy.T @ linalg.solve(sxx, sxy), syy)[1]
        y_vectors *= np.sign(np.diag(x_vectors.T @ sxy @ y_vectors))
        correlations = np.sqrt(eigenvalues)
        x_centred, y_centred = (date - np.average(date, 1, weights)[:, None] for date in (x, y))
        variates = x_vectors.T @ x_centred - y_vectors.T @ y_centred
        chi_square = (variates**2 / (2 * (1 - correlations))[:, None]).sum(axis=0)
        weights = stats.chi2.sf(chi_square, 4)
        if np.abs(correlations - previous_correlations).max() < 1e-3:
            break
        previous_correlations = correlations
    scores = fit_irmad_scorer(x, y)(*images, np.ones((80, 90), bool))
    np.testing.assert_allclose(scores.ravel() ** 2, chi_square, rtol=1e-3)


@pytest.mark.parametrize("scale", [1e-3, 1, 1e4])
def test_histogram_thresholds_match_direct_search(scale):
    rng = np.random.default_rng(0)
    scores = np.abs(np.r_[rng.normal(3, 1, 9000), rng.normal(8, 2, 2000)] * scale).astype("f4")
    histogram = Histogram(compute_histogram_counts(np.r_[scores, np.float32(np.nan)]))

    def split_scores(threshold):
        return scores[scores <= threshold], scores[scores > threshold]

    def compute_within_class_variance(threshold):
        return sum(part.var() * part.size for part in split_scores(threshold))

    expected_otsu = min(np.linspace(2, 9, 700) * scale, key=compute_within_class_variance)
    expected_isodata = scores.mean()
    for _ in range(100):
        expected_isodata = sum(part.mean() for part in split_scores(expected_isodata)) / 2
    assert histogram.compute_otsu_threshold() == pytest.approx(expected_otsu, rel=0.01)
    assert histogram.compute_isodata_threshold() == pytest.approx(expected_isodata, rel=0.01)
    assert histogram.compute_quantile(0.5) == pytest.approx(np.median(scores), rel=0.01)
