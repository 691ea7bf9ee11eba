"""`evaluate`, and the scoring of a job's class map against its `truth`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from functools import partial
from typing import Unpack

import numpy as np

from landlens import limits
from landlens.engine.block_engine import BlockEngine
from landlens.engine.blocks import Block
from landlens.errors import InputError, format_list
from landlens.evaluation.classification_metrics import ClassificationMetrics
from landlens.evaluation.confusion_matrix import (
    CodePairCounts,
    compute_confusion_matrix,
    count_code_pairs,
    match_classes,
)
from landlens.evaluation.image_metrics import ImageMetrics, compute_image_metrics
from landlens.geometry.sampling import sample_windows
from landlens.io.gdal.file_backend import remove_nodata
from landlens.io.input_types import RasterInput, VectorInput
from landlens.io.labels.binary_encoding import (
    has_nodata_255,
    infer_binary_encoding,
    infer_subset_encoding,
)
from landlens.io.labels.class_names import normalise_class_name
from landlens.io.labels.reader import open_labels, read_label_codes
from landlens.io.reader import open_source
from landlens.io.source import Source
from landlens.io.vector.rasterised_source import RasterisedBackend
from landlens.io.vector.reader import is_vector_input
from landlens.parameters import EngineOptions

# An integer raster without class names is treated as an image if it has more distinct values.
_MAX_INFERRED_CLASS_COUNT = 64


def evaluate(
    prediction: RasterInput,
    truth: RasterInput | VectorInput,
    *,
    positive: int | None = None,
    unlabelled: int | None = None,
    class_field: str | None = None,
    encoding: str | None = None,
    **options: Unpack[EngineOptions],
) -> ClassificationMetrics | ImageMetrics:
    """Score a class map or a continuous image against ground truth, on the prediction's grid.

    Parameters
    ----------
    prediction : path, ndarray, DataArray, Dataset or rasterio dataset
        A map of class codes, or an image of continuous values such as a fused image.
    truth : path, ndarray, DataArray, Dataset, rasterio dataset, GeoDataFrame or geometry
        A raster on any grid, or polygons in any CRS. A two-class raster is 0/1 or 0/255; its nodata
        value is unlabelled, as is 255 in a 0/1/255 raster. Polygons cover the positive class unless
        `class_field` is set.
    positive : int, optional
        The value of the positive class in `truth`, if it is neither 1 nor 255.
    unlabelled : int, optional
        A value of `truth` to exclude.
    class_field : str, optional
        The attribute with each polygon's class code or name.
    encoding : str, optional
        The text encoding of a Shapefile that does not declare one.
    **options
        `workers`, `scheduler`, `block_size` and `quiet`, which do not change the result.

    Returns
    -------
    ClassificationMetrics or ImageMetrics
        For a class map, the confusion matrix and its metrics; with two classes, the positive class
        is first. For a continuous image, MAE, RMSE, spectral angle and SSIM.

    Raises
    ------
    InputError
        If an input cannot be read, the inputs have no valid pixel in common, or their classes
        cannot be matched.
    """
    if _is_continuous(prediction):
        with BlockEngine(**options) as engine:
            return compute_image_metrics(engine, open_source(prediction), open_source(truth))
    predicted = open_labels(prediction)
    reference = open_labels(truth, predicted, class_field=class_field, encoding=encoding)
    if class_field and reference.class_names and not predicted.class_names:
        raise InputError(
            f"{reference.name} has class names, but {predicted.name} has only codes. "
            "Set `class_field` to a field with those codes."
        )
    with BlockEngine(**options) as engine:
        return compute_classification_metrics(
            engine, predicted, reference, positive=positive, unlabelled=unlabelled
        )


def compute_classification_metrics(
    engine: BlockEngine,
    predicted: Source,
    reference: Source,
    *,
    positive: int | None = None,
    unlabelled: int | None = None,
) -> ClassificationMetrics:
    """Score the class map `predicted` on its grid. The keywords are those of `evaluate`."""
    if positive == 255 and has_nodata_255(reference):
        reference = remove_nodata(reference, only_value=255)
    pair_counts = _count_source_pairs(engine, reference, predicted)
    reference_codes = {code for code, _ in pair_counts if code is not None and code != unlabelled}
    predicted_codes = {code for _, code in pair_counts if code is not None}
    if _is_binary_comparison(predicted, predicted_codes, reference):
        predicted_mapping = infer_binary_encoding(predicted, predicted_codes)
        if positive is None and unlabelled is None:
            read_all_values = partial(_read_all_values, engine, reference)
            reference_mapping = infer_subset_encoding(reference, reference_codes, read_all_values)
        else:
            reference_mapping = infer_binary_encoding(reference, reference_codes, positive)
        names = {1: "changed", 0: "unchanged", **predicted.class_names}
    else:
        predicted_mapping = {code: code for code in predicted_codes}
        reference_mapping = _match_source_classes(
            reference, reference_codes, predicted, predicted_codes
        )
        names = _name_classes(predicted, predicted_codes, reference, reference_mapping)
    codes = list(names)
    confusion, unscored_count = compute_confusion_matrix(
        pair_counts, codes, reference_mapping, predicted_mapping
    )
    if not confusion.any():
        raise InputError(
            f"{reference.name} labels no valid pixel of {predicted.name}. "
            "Check that they cover the same area."
        )
    return ClassificationMetrics(codes, list(names.values()), confusion, unscored_count)


def _is_continuous(prediction: RasterInput) -> bool:
    """Return whether a sample has non-integer values, differing bands or many distinct values."""
    if is_vector_input(prediction):
        return False
    source = open_source(prediction, collar=False)
    if source.class_names or source.metadata.palette:
        return False
    windows = sample_windows(source.grid, count_per_axis=4)
    samples = [source.read(window=window) for window in windows]
    values = np.concatenate([sample.values[:, sample.valid] for sample in samples], axis=1)
    if source.metadata.format_name == "JPEG":  # A compressed 0/255 mask has few mid-tones.
        return bool(values.size and ((values > 64) & (values < 192)).mean() > 0.05)
    has_many_values = len(np.unique(values[0])) > _MAX_INFERRED_CLASS_COUNT
    return bool(has_many_values or (values % 1).any() or (values != values[0]).any())


def _is_binary_comparison(predicted: Source, predicted_codes: set[int], reference: Source) -> bool:
    """Return whether `predicted` is a mask, and no class name has another code in `reference`."""
    names = predicted.class_names
    codes_by_key = {normalise_class_name(name): code for code, name in names.items()}
    has_consistent_codes = all(
        codes_by_key.get(normalise_class_name(name), code) == code
        for code, name in reference.class_names.items()
    )
    return predicted_codes <= {0, 1, 255} and set(names) <= {0, 1} and has_consistent_codes


def _match_source_classes(
    reference: Source, reference_codes: set[int], predicted: Source, predicted_codes: set[int]
) -> dict[int, int]:
    """Map the reference codes to predicted codes, omitting 0 where it is background."""
    reference_names, predicted_names = reference.class_names, predicted.class_names
    classes = {code: [name] for code, name in predicted_names.items()}
    classes |= {code: [] for code in predicted_codes if code not in classes}
    both_have_names = bool(reference_names and predicted_names)
    if 0 not in classes or (both_have_names and 0 not in reference_names):
        reference_codes = reference_codes - {0}
    # The codes of a text field are arbitrary, so they cannot replace a match by name.
    if both_have_names and isinstance(reference.backends[0], RasterisedBackend):
        keys = set(map(normalise_class_name, predicted_names.values()))
        if keys.isdisjoint(map(normalise_class_name, reference_names.values())):
            raise InputError(
                f"The classes of {reference.name} ({format_list([*reference_names.values()], 4)}) "
                f"cannot be matched with those of {predicted.name} "
                f"({format_list([*predicted_names.values()], 4)}). "
                "Use the same names, or set `class_field` to a field with the map's codes."
            )
    return match_classes(reference_codes, reference_names, classes)


def _name_classes(
    predicted: Source,
    predicted_codes: set[int],
    reference: Source,
    reference_mapping: Mapping[int, int],
) -> dict[int, str]:
    """Return the name of every class that occurs in either input, in order of code."""
    reference_names = {
        reference_mapping.get(code): name for code, name in reference.class_names.items()
    }
    return {
        code: predicted.class_names.get(code) or reference_names.get(code) or str(code)
        for code in sorted({*predicted_codes, *reference_mapping.values()})
    }


def _read_all_values(engine: BlockEngine, labels: Source) -> set[int | None]:
    return {code for code, _ in _count_source_pairs(engine, labels, labels)}


def _count_source_pairs(
    engine: BlockEngine, reference: Source, predicted: Source
) -> CodePairCounts:
    pair_counts: CodePairCounts = Counter()
    count_block = partial(_count_block_pairs, reference, predicted)
    sources = [predicted, reference]
    for counts in engine.collect_blocks("Scoring", count_block, predicted.grid, sources=sources):
        pair_counts.update(counts)
        limits.CLASSES.validate_count(len({code for _, code in pair_counts}), predicted.name)
        limits.CLASSES.validate_count(len({code for code, _ in pair_counts}), reference.name)
    return pair_counts


def _count_block_pairs(reference: Source, predicted: Source, block: Block) -> CodePairCounts:
    return count_code_pairs(
        read_label_codes(reference, block.grid, block.window),
        read_label_codes(predicted, block.grid, block.window),
        (reference.name, predicted.name),
    )
