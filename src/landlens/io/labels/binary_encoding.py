"""The encoding of two-class masks.

0 is negative. 255 is positive in a 0/255 mask, and unlabelled in a 0/1/255 mask. An encoding maps
each labelled value to 0 or 1.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence

import numpy as np

from landlens.errors import InputError
from landlens.geometry.grid import Grid, Window
from landlens.geometry.sampling import sample_windows
from landlens.io.gdal.file_backend import FileBackend
from landlens.io.labels.reader import read_label_codes
from landlens.io.source import Source


def infer_binary_encoding(
    labels: Source, values: Collection[int], positive: int | None = None
) -> dict[int, int]:
    """Return the encoding of a mask whose distinct values are `values`.

    If `positive` is provided, every other value except 255 is negative.
    """
    if positive is not None:
        return {
            value: int(value == positive) for value in values if value != 255 or positive == 255
        }
    if set(values) <= {0, 1, 255}:
        return {0: 0, 1: 1} if 1 in values else {0: 0, 255: 1}
    raise InputError(
        f"{labels.name} has the values {', '.join(map(str, sorted(values)[:8]))}; expected 0/1 or "
        "0/255. Recode it, or score the map with evaluate and set `positive` and `unlabelled`."
    )


def infer_subset_encoding(
    labels: Source, values: Collection[int], read_all_values: Callable[[], set[int | None]]
) -> dict[int, int]:
    """Return the encoding of a mask from the `values` in a part of it.

    If they are ambiguous, `read_all_values` is called for those of the full mask (None is nodata).
    """
    is_tagged = has_nodata_255(labels)
    if set(values) <= {0, 255} and (is_tagged or 255 in values):
        all_values = read_all_values()
        if is_tagged and all_values == {0, None} and not labels.class_names:
            raise InputError(
                f"{labels.name} has only the values 0 and 255, and 255 is tagged as nodata. Remove "
                "the tag, or score the map with evaluate and `positive=255` or `unlabelled=255`."
            )
        if 1 in all_values:
            values = {*values, 1}
    return infer_binary_encoding(labels, values)


def infer_dataset_encoding(masks: Sequence[Source]) -> dict[int, int]:
    """Return the common encoding of a training dataset's masks, from a sample of their pixels."""
    all_values: set[int] = set()
    mask_with_255 = mask_with_1 = None
    for mask in masks:
        values: set[int] = set()
        for window in sample_windows(mask.grid, 2048, 12):
            values.update(read_distinct_codes(mask, mask.grid, window))
            infer_binary_encoding(mask, values)  # Raises as soon as another value occurs.
        if {1, 255} <= values:
            return infer_binary_encoding(mask, values)
        all_values |= values
        if 255 in values:
            mask_with_255 = mask_with_255 or mask
        if 1 in values:
            mask_with_1 = mask_with_1 or mask
    if mask_with_255 and mask_with_1:
        raise InputError(
            f"The positive value is 1 in {mask_with_1.name} and 255 in {mask_with_255.name}. Use "
            "one encoding for all masks; if 255 means unlabelled, tag it as nodata."
        )
    if all_values <= {0}:
        for mask in masks:
            validate_empty_mask_nodata(mask)
    return infer_binary_encoding(masks[0], all_values)


def read_distinct_codes(labels: Source, grid: Grid, window: Window) -> list[int]:
    """Read the distinct codes of the valid pixels in `window`."""
    codes, valid = read_label_codes(labels, grid, window)
    return np.unique(codes[valid]).tolist()


def has_nodata_255(mask: Source) -> bool:
    """Return whether the mask's nodata value is 255."""
    return any(
        isinstance(backend, FileBackend) and backend.nodata == 255 for backend in mask.backends
    )


def validate_empty_mask_nodata(mask: Source) -> None:
    """Raise if a mask without positive pixels has pixels of 255 that are tagged as nodata."""
    # A landlens result has class names, and its 255 is always nodata.
    if not has_nodata_255(mask) or mask.class_names:
        return
    windows = mask.grid.window.split(2048, 2048)
    if not all(mask.read_stored(window=window).valid.all() for window in windows):
        raise InputError(
            f"{mask.name} has only the values 0 and 255, and 255 is tagged as nodata, so it has no "
            "positive pixels. If 255 is the positive value, remove the tag."
        )


def validate_binary_labels(labels: Source) -> None:
    """Check the central window's values, so that an invalid mask fails before a long run."""
    height, width = labels.grid.shape
    centre = Window(height // 2, width // 2, 0, 0).pad(256).intersect(labels.grid.window)
    infer_binary_encoding(labels, read_distinct_codes(labels, labels.grid, centre))
