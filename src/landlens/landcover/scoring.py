"""Accuracy of a class map against test labels, which may use other codes and spellings."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping
from functools import partial

import numpy as np
from scipy import ndimage

from landlens import limits
from landlens.engine.block_engine import BlockEngine
from landlens.engine.block_store import BlockStore
from landlens.engine.blocks import Block
from landlens.engine.components.fragments import NODATA_CODE
from landlens.errors import InputError, format_list
from landlens.evaluation.classification_metrics import ClassificationMetrics
from landlens.evaluation.confusion_matrix import (
    CodePairCounts,
    compute_confusion_matrix,
    count_code_pairs,
    match_classes,
)
from landlens.io.labels.class_labels import UNLABELLED, ClassLabels
from landlens.io.labels.class_names import normalise_class_name
from landlens.io.source import Source
from landlens.landcover.legend import ClassLegend, get_class_name
from landlens.landcover.prediction import read_map_mask
from landlens.landcover.training.cross_validation import ValidationResult
from landlens.report.formatting import format_count, format_percent

# A test pixel within this distance of a training pixel is strongly correlated with it.
_ADJACENCY_RADIUS = 2


def validate_classes_comparable(
    truth: ClassLabels, model_names: Collection[str], model_has_explicit_codes: bool
) -> None:
    """Raise unless the two sides have a class name in common, or both have explicit codes."""
    model_keys = set(map(normalise_class_name, model_names))
    if any(normalise_class_name(name) in model_keys for name in truth.names.values()):
        return
    if not (truth.has_explicit_codes and model_has_explicit_codes):
        truth_text, model_text = (
            format_list(list(names), 4) or "codes only"
            for names in (truth.names.values(), model_names)
        )
        raise InputError(
            f"The classes of {truth.name} ({truth_text}) cannot be matched with the model's "
            f"({model_text}). Use the same names, or list each code and name in `class_names`."
        )


def score_class_map(
    engine: BlockEngine,
    class_indices: BlockStore,
    legend: ClassLegend,
    original_names: Mapping[int, str],
    truth: ClassLabels,
    training_labels: ClassLabels | None,
    mask: Source | None,
) -> ValidationResult:
    """Score a map of indices into `legend` against `truth`, excluding the training pixels.

    `truth` may also use `original_names`, which the classes had before `class_names` was applied.
    Test pixels in which `mask` is 0 are not scored.
    """
    pair_counts: CodePairCounts = Counter()
    training_count = adjacent_count = 0
    count_block = partial(_count_block_pairs, class_indices, truth, training_labels, mask)
    for block_pairs, block_training_count, block_adjacent_count in engine.collect_blocks(
        "Scoring", count_block, class_indices.grid, halo=_ADJACENCY_RADIUS
    ):
        pair_counts.update(block_pairs)
        training_count += block_training_count
        adjacent_count += block_adjacent_count
        limits.CLASSES.validate_count(len({code for code, _ in pair_counts}), truth.name)
    metrics = _compute_metrics(pair_counts, legend, original_names, truth.names)
    scored_count = int(metrics.confusion.sum())
    if not scored_count and training_count:
        raise InputError(
            f"Every pixel of {truth.name} is also a training pixel. Use separate test regions, "
            "or omit `truth` to validate on held-out regions."
        )
    if not scored_count:
        raise InputError(f"{truth.name} labels no valid pixel. Check that it covers the image.")

    warnings = list(truth.warnings)
    if training_count:
        warnings.append(
            f"The scores exclude {format_count(training_count, 'pixel')} of `truth` that the "
            "training labels also cover."
        )
    if adjacent_count > scored_count / 10:
        warnings.append(
            f"{format_percent(min(adjacent_count / scored_count, 1))} of the test pixels are "
            f"within {_ADJACENCY_RADIUS} pixels of a training pixel, which inflates the scores. "
            "Omit `truth` to validate on held-out regions."
        )
    if unmatched_names := metrics.names[len(legend) :]:
        warnings.append(f"`truth` has classes that the model lacks: {', '.join(unmatched_names)}.")
    return ValidationResult(
        metrics,
        scored_on="the truth",
        description=f"The map was compared with {truth.source.short_name}, pixel by pixel.",
        summary={"training_pixels_left_out": training_count},
        warnings=warnings,
    )


def _count_block_pairs(
    class_indices: BlockStore,
    truth: ClassLabels,
    training_labels: ClassLabels | None,
    mask: Source | None,
    block: Block,
) -> tuple[CodePairCounts, int, int]:
    """Count (code, class index) pairs, and test pixels on and adjacent to training pixels."""
    codes = truth.read(block.grid, block.window)
    test_mask, training_count, adjacent_count = codes != UNLABELLED, 0, 0
    if mask:
        test_mask &= read_map_mask(mask, block)
    if training_labels and test_mask.any():
        training_mask = training_labels.read(block.grid, block.padded_window) != UNLABELLED
        training_count = int((test_mask & block.crop_halo(training_mask)).sum())
        test_mask &= ~block.crop_halo(training_mask)
        adjacent_mask = ndimage.maximum_filter(training_mask, 2 * _ADJACENCY_RADIUS + 1)
        adjacent_count = int((test_mask & block.crop_halo(adjacent_mask)).sum())
    predicted = class_indices.read(block.window)[test_mask]
    pair_counts = count_code_pairs(
        (codes[test_mask], np.ones(len(predicted), bool)),
        (predicted, predicted != NODATA_CODE),
        (truth.name, "The class map"),
    )
    return pair_counts, training_count, adjacent_count


def _compute_metrics(
    pair_counts: CodePairCounts,
    legend: ClassLegend,
    original_names: Mapping[int, str],
    truth_names: Mapping[int, str],
) -> ClassificationMetrics:
    """Tabulate the legend's classes, followed by those that occur only in the truth."""
    names = dict(zip(legend.codes, legend.names, strict=True))
    truth_mapping = match_classes(
        {code for code, _ in pair_counts if code is not None},
        truth_names,
        {code: (name, original_names.get(code, name)) for code, name in names.items()},
    )
    for truth_code, code in truth_mapping.items():
        names.setdefault(code, get_class_name(truth_code, truth_names))
    codes = list(names)
    return ClassificationMetrics(
        codes,
        list(names.values()),
        *compute_confusion_matrix(pair_counts, codes, truth_mapping, dict(enumerate(legend.codes))),
    )
