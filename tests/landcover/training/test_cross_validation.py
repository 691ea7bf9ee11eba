"""Spatial folds, and the accuracy that they report."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from scipy.spatial.distance import cdist

from landlens import classify
from landlens.landcover.pixel_sampler import PixelSamples
from landlens.landcover.training.spatial_folds import generate_folds, label_regions
from tests.landcover.scenes import CUBE, HEIGHT, LABELS, compute_map_accuracy


@given(st.integers(0, 999), st.integers(1, 12))
def test_generate_folds_keeps_regions_intact_and_buffered(seed, buffer):
    rng = np.random.default_rng(seed)
    codes = rng.integers(1, 4, (9, 9))
    labels = np.kron(np.where(rng.random((9, 9)) < 0.4, codes, 0), np.ones((4, 4), int))
    codes, class_indices = np.unique(labels[labels > 0], return_inverse=True)
    samples = PixelSamples(np.argwhere(labels), class_indices, codes.tolist(), np.ones(len(codes)))
    distances = cdist(samples.positions, samples.positions, "chebyshev")
    is_adjacent = cdist(samples.positions, samples.positions) == 1
    is_adjacent &= class_indices[:, None] == class_indices
    test_counts = np.zeros(len(samples), int)
    for train_mask, test_mask in generate_folds(samples, label_regions(samples), 5, buffer):
        assert distances[np.ix_(train_mask, test_mask)].min() > buffer
        assert not is_adjacent[np.ix_(test_mask, ~test_mask)].any()
        assert set(class_indices[test_mask]) <= set(class_indices[train_mask])
        test_counts += test_mask
    assert test_counts.max() <= 1


def test_cross_validate_reports_random_baseline_on_smooth_noise():
    rng = np.random.default_rng(0)
    cube = ndimage.gaussian_filter(rng.normal(size=(10, 120, 120)), (0, 4, 4)) + 1
    codes = np.kron(rng.integers(1, 5, (8, 8)), np.ones((15, 15), int))
    result = classify(cube, labels=np.where(rng.random(codes.shape) < 0.15, codes, 0))
    assert result.overall_accuracy < 0.37 and abs(result.kappa) < 0.15
    # The map overfits the labels, which a random split of pixels would report as accuracy.
    assert compute_map_accuracy(result, codes) > 0.8


@pytest.mark.usefixtures("single_setting")
def test_cross_validate_names_classes_with_too_few_regions():
    labels = np.where(LABELS == 30, 0, LABELS)
    labels[5:11, 37:43] = 30
    result = classify(CUBE, height=HEIGHT, labels=labels, class_names={30: "Pine"})
    assert result.validation["unvalidated_classes"] == ["Pine"]
    assert "Too few separate regions to validate: Pine." in result.notes[0]


def test_cross_validate_reports_unknown_accuracy_without_folds():
    result = classify(CUBE[:, :16, :32], labels=LABELS[:16, :32])
    assert result.overall_accuracy is None and "accuracy is unknown" in result.notes[0]
