import numpy as np

from landlens.geometry.features import Features
from landlens.io.labels.reader import decode_class_field


def decode_values(*values):
    codes, names = decode_class_field(Features(np.empty(0), {"C": np.array(values, object)}), "c")
    return codes.tolist(), list(names.values())


def test_decode_class_field_merges_spelling_variants():
    variants = "Grassland", "Grass trees", "grass_trees", None, "\uff27rass\u00a0 trees", "NA"
    assert decode_values(*variants) == ([2, 1, 1, 0, 1, 3], ["Grass trees", "Grassland", "NA"])


def test_decode_class_field_treats_null_words_among_numbers_as_unlabelled():
    assert decode_values("10", "NA", "30", "<Null>") == ([10, 0, 30, 0], [])
