import numpy as np
import pytest

from landlens import InputError
from landlens.io.labels.binary_encoding import infer_dataset_encoding, infer_subset_encoding
from landlens.io.labels.reader import open_labels


def open_mask(values):
    return open_labels(np.array([values], np.uint8))


@pytest.mark.parametrize(
    ("mask_values", "expected"),
    [
        ([(0, 0), (0, 255)], {0: 0, 255: 1}),
        ([(0, 1), (0, 0)], {0: 0, 1: 1}),
        ([(0, 255), (0, 1, 255)], {0: 0, 1: 1}),
    ],
)
def test_infer_dataset_encoding_uses_all_masks(mask_values, expected):
    assert infer_dataset_encoding([open_mask(values) for values in mask_values]) == expected


def test_infer_dataset_encoding_rejects_mixed_encodings():
    with pytest.raises(InputError, match=r"positive value is 1 in .* and 255 in"):
        infer_dataset_encoding([open_mask((0, 1)), open_mask((0, 255))])


@pytest.mark.parametrize(
    ("all_values", "expected"), [({0, 255}, {0: 0, 255: 1}), ({0, 1, 255}, {0: 0, 1: 1})]
)
def test_infer_subset_encoding_resolves_255_from_full_mask(all_values, expected):
    assert infer_subset_encoding(open_mask((0, 255)), {0, 255}, lambda: all_values) == expected
