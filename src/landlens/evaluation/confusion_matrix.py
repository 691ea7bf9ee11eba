"""Counting pairs of class codes, matching two sets of classes, and the confusion matrix."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence

import numpy as np

from landlens import limits
from landlens.array_types import Array
from landlens.io.labels.class_names import normalise_class_name

# The pixel count of each (reference code, predicted code). None is nodata.
CodePairCounts = Counter[tuple[int | None, int | None]]


def count_code_pairs(
    reference: tuple[Array, Array],
    predicted: tuple[Array, Array],
    source_names: tuple[str, str] = ("truth", "prediction"),
) -> CodePairCounts:
    """Count the code pairs of two equally shaped (integer codes, valid mask) tuples.

    `source_names` identify the two inputs in the error for too many distinct codes.
    """
    reference_indices, reference_codes = _index_codes(*reference, source_names[0])
    predicted_indices, predicted_codes = _index_codes(*predicted, source_names[1])
    counts = np.bincount((reference_indices * len(predicted_codes) + predicted_indices).ravel())
    pair_counts: CodePairCounts = Counter()
    for key in np.flatnonzero(counts).tolist():
        row, column = divmod(key, len(predicted_codes))
        pair_counts[reference_codes[row], predicted_codes[column]] = int(counts[key])
    return pair_counts


def match_classes(
    reference_codes: Iterable[int],
    reference_names: Mapping[int, str],
    predicted_names: Mapping[int, Collection[str]],
) -> dict[int, int]:
    """Map each reference code to the code of the corresponding predicted class.

    `predicted_names` has every predicted class, with all of its names. If any name is common to
    both sides, named classes are matched by name, because the codes of a text field depend on which
    classes the file contains. All other classes are matched by code.

    An unmatched class retains its code, or receives a new one if that code is in use.
    """
    predicted_keys = {
        code: set(map(normalise_class_name, names)) for code, names in predicted_names.items()
    }
    reference_keys = {code: normalise_class_name(name) for code, name in reference_names.items()}
    name_matches = {
        code: [match for match, keys in predicted_keys.items() if key in keys]
        for code, key in reference_keys.items()
    }
    if not any(name_matches.values()):
        name_matches = {}
    mapping, used_codes = {}, set(predicted_names)
    for code in sorted(reference_codes):
        candidates = name_matches.get(code, [code] if code in predicted_names else [])
        if candidates:
            mapping[code] = code if code in candidates else candidates[0]
        else:
            mapping[code] = max(used_codes) + 1 if code in used_codes else code
            used_codes.add(mapping[code])
    return mapping


def compute_confusion_matrix(
    pair_counts: CodePairCounts,
    class_codes: Sequence[int],
    reference_mapping: Mapping[int, int],
    predicted_mapping: Mapping[int, int],
) -> tuple[Array, int]:
    """Tabulate `pair_counts` with a row (reference) and a column (prediction) per class code.

    The mappings convert counted codes to `class_codes`; a code that they omit is nodata. Returns
    the matrix and the number of labelled pixels that have no prediction.
    """
    class_indices = {code: index for index, code in enumerate(class_codes)}
    matrix, unscored_count = np.zeros((len(class_codes),) * 2, np.int64), 0
    for (reference, predicted), count in pair_counts.items():
        if reference is None or reference not in reference_mapping:
            continue
        if predicted is None or predicted not in predicted_mapping:
            unscored_count += count
        else:
            row = class_indices[reference_mapping[reference]]
            matrix[row, class_indices[predicted_mapping[predicted]]] += count
    return matrix, unscored_count


def _index_codes(codes: Array, valid: Array, source_name: str) -> tuple[Array, list[int | None]]:
    """Return each pixel's index in a list of codes whose last entry is None, and that list."""
    if codes.dtype == np.uint8:
        distinct_codes, indices = np.arange(256), codes
    else:
        distinct_codes, indices = np.unique(codes, return_inverse=True)
    limits.CLASSES.validate_count(len(distinct_codes), source_name)
    indices = np.where(valid, indices.astype(np.int32), len(distinct_codes))
    return indices, [*distinct_codes.tolist(), None]
