import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from landlens.evaluation.confusion_matrix import (
    compute_confusion_matrix,
    count_code_pairs,
    match_classes,
)


@given(st.integers(0, 999), st.sampled_from([np.uint8, np.int32]))
def test_compute_confusion_matrix_matches_scikit_learn(seed, dtype):
    rng, codes = np.random.default_rng(seed), [200, 0, 7]
    reference, predicted = rng.choice(codes, (2, 9, 11)).astype(dtype)
    is_labelled, is_predicted = rng.random((2, 9, 11)) < 0.8
    pair_counts = count_code_pairs((reference, is_labelled), (predicted, is_predicted))
    identity = {code: code for code in codes}
    matrix, unscored_count = compute_confusion_matrix(pair_counts, codes, identity, identity)
    valid = is_labelled & is_predicted
    expected = metrics.confusion_matrix(reference[valid], predicted[valid], labels=codes)
    np.testing.assert_array_equal(matrix, expected)
    assert unscored_count == (is_labelled & ~is_predicted).sum()


@pytest.mark.parametrize(
    ("reference_names", "expected"),
    [
        ({}, {1: 1, 2: 2, 3: 3}),
        ({1: "林地", 2: "水体"}, {1: 1, 2: 2, 3: 3}),
        ({1: "open_water", 2: "FOREST"}, {1: 2, 2: 1, 3: 3}),
        ({1: "Lake"}, {1: 2, 2: 2, 3: 3}),
        ({1: "Ice", 2: "Forest", 3: "Sand"}, {1: 3, 2: 1, 3: 4}),
    ],
)
def test_match_classes_prefers_names_to_codes(reference_names, expected):
    predicted_names = {1: ["Forest"], 2: ["Open water", "Lake"]}
    assert match_classes([1, 2, 3], reference_names, predicted_names) == expected
