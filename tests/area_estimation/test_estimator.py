import numpy as np
import pytest

from landlens.area_estimation.estimator import estimate_stratified_areas


def test_estimate_stratified_areas_reproduces_olofsson_example():
    counts = np.array([[66, 0, 5, 4], [0, 55, 8, 12], [1, 0, 153, 11], [2, 1, 9, 313]])
    hectares = 0.09 * np.array([200_000, 150_000, 3_200_000, 6_450_000])
    estimate = estimate_stratified_areas(counts, hectares, np.arange(4))
    half_widths = [6_158, 3_756, 15_510, 16_282]
    assert estimate.areas == pytest.approx([21_158, 11_686, 285_770, 581_386], abs=1)
    assert estimate.upper_limits - estimate.areas == pytest.approx(half_widths, abs=1)
    assert estimate.areas - estimate.lower_limits == pytest.approx(half_widths, abs=1)
    assert estimate.users_accuracies == pytest.approx([0.88, 0.73, 0.93, 0.96], abs=0.005)
    assert estimate.producers_accuracies == pytest.approx([0.75, 0.85, 0.93, 0.96], abs=0.005)
    assert estimate.overall_accuracy == pytest.approx(0.95, abs=0.005)
    # Halving the half-width takes four times the points.
    assert estimate.compute_additional_point_counts(6_158 / 21_158 / 2)[0] == pytest.approx(
        3 * 640, abs=2
    )


def test_estimate_stratified_areas_allows_for_unobserved_omissions():
    estimate = estimate_stratified_areas(
        np.array([[200, 0], [0, 50]]), np.array([990.0, 10]), np.arange(2)
    )
    assert 9.5 < estimate.lower_limits[1] < estimate.areas[1] == 10
    assert estimate.upper_limits[1] > 10 + 990 / 200
    assert estimate.lower_limits[0] == pytest.approx(1000 - estimate.upper_limits[1])


def test_estimate_stratified_areas_covers_true_area():
    rng, areas = np.random.default_rng(0), np.array([800.0, 130, 70])
    proportions, sizes = np.array([0.01, 0.9, 0.3]), np.array([250, 90, 60])
    estimates = [
        estimate_stratified_areas(np.column_stack([sizes - hits, hits]), areas, np.array([0, 1, 0]))
        for hits in rng.binomial(sizes, proportions, (1000, 3))
    ]
    is_covered = [
        item.lower_limits[1] <= areas @ proportions <= item.upper_limits[1] for item in estimates
    ]
    assert 0.92 < np.mean(is_covered) < 0.98
