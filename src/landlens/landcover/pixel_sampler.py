"""Selection of the training pixels, and reading the inputs around them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from landlens import limits
from landlens.array_types import Array
from landlens.engine.block_engine import BlockEngine
from landlens.engine.blocks import Block
from landlens.errors import InputError
from landlens.geometry.grid import Window
from landlens.io.labels.class_labels import UNLABELLED, ClassLabels
from landlens.landcover.inputs import ClassificationScene, InputWindow

# Neighbouring pixels are correlated, so more samples increase the time but hardly the accuracy.
_MAX_SAMPLE_COUNT = 12_000
_MIN_SAMPLES_PER_CLASS = 300
# Positions are grouped into cells of this size, and only those with positions are evaluated.
_CELL_SIZE = 64

# Takes a window and (rows, columns) indices into it; returns arrays with one row per index.
PositionFunction = Callable[[InputWindow, tuple[Array, Array]], Sequence[Array]]


@dataclass(frozen=True)
class PixelSamples:
    """Labelled pixels in row-major order.

    Attributes
    ----------
    positions : ndarray of shape (samples, 2)
        The row and the column of each sample.
    class_indices : ndarray of shape (samples,)
        Indices into `codes`.
    codes : list of int
        The class codes, in ascending order.
    sampled_fractions : ndarray of shape (classes,)
        The fraction of each class's labelled pixels that was sampled.
    """

    positions: Array
    class_indices: Array
    codes: list[int]
    sampled_fractions: Array

    def __len__(self) -> int:
        return len(self.class_indices)

    @property
    def class_counts(self) -> Array:
        return np.bincount(self.class_indices, minlength=len(self.codes))


def sample_labelled_pixels(
    engine: BlockEngine, scene: ClassificationScene, labels: ClassLabels
) -> PixelSamples:
    """Select the valid labelled pixels, or a stratified sample if there are too many."""
    labelled_counts: Counter[int] = Counter()
    records = np.empty((0, 3), np.int64)
    windows = list(scene.grid.window.split(*scene.select_block_shape(engine, 0)))
    for block_records, block_counts in engine.collect_blocks(
        "Finding labels", partial(_sample_block, scene, labels), scene.grid, windows=windows
    ):
        labelled_counts.update(block_counts)
        limits.TRAINED_CLASSES.validate_count(len(labelled_counts), labels.name)
        if len(block_records):
            max_counts = dict.fromkeys(labelled_counts, _MAX_SAMPLE_COUNT)
            records = _subsample(np.concatenate([records, block_records]), max_counts)
    fraction = _MAX_SAMPLE_COUNT / max(labelled_counts.total(), 1)
    max_counts = {
        code: max(round(count * fraction), _MIN_SAMPLES_PER_CLASS)
        for code, count in labelled_counts.items()
    }
    records = _subsample(records, max_counts)
    if not len(records):
        raise InputError(
            f"{labels.name} labels no valid pixel of {scene.primary_source.name}. "
            "Check that they cover the same area; in a raster, 0 and 255 mean unlabelled."
        )
    records = records[np.lexsort((records[:, 1], records[:, 0]))]
    codes, class_indices, counts = np.unique(records[:, 2], return_inverse=True, return_counts=True)
    if len(codes) == 1:
        raise InputError(
            f"{labels.name} has a single class ({labels.names.get(codes[0], codes[0])}) within the "
            "image; expected at least two. If 0 or 255 is a class, set `unlabelled` to another "
            "value."
        )
    sampled_fractions = counts / [labelled_counts[code] for code in codes]
    return PixelSamples(records[:, :2], class_indices, codes.tolist(), sampled_fractions)


def evaluate_at_positions(
    engine: BlockEngine,
    label: str,
    scene: ClassificationScene,
    positions: Array,
    functions: Sequence[PositionFunction],
    *,
    halo: int,
    function_indices: Array | None = None,
) -> list[Array]:
    """Evaluate a function at each of `positions`, reading only the blocks that contain any.

    `function_indices` selects one of `functions` per position; the default is the first. Each
    function receives `halo` pixels of context. The results are in the order of `positions`.
    """
    if function_indices is None:
        function_indices = np.zeros(len(positions), int)
    requests = np.column_stack([positions, function_indices])
    groups = _group_equal_rows(positions // scene.select_block_shape(engine, halo))
    evaluate_block = partial(_evaluate_block, scene, functions, halo)
    results = engine.map_items(label, evaluate_block, [requests[group] for group in groups])
    return _merge_group_results(results, groups)


def _evaluate_block(
    scene: ClassificationScene, functions: Sequence[PositionFunction], halo: int, requests: Array
) -> list[Array]:
    """Evaluate `requests`, whose rows are (row, column, function index)."""
    block_pixels = scene.read(_compute_bounding_window(requests[:, :2]).pad(halo))
    groups, results = _group_equal_rows(requests // (_CELL_SIZE, _CELL_SIZE, 1)), []
    for group in groups:
        rows, cols, function_indices = requests[group].T
        window = _compute_bounding_window(requests[group, :2]).pad(halo)
        function = functions[function_indices[0]]
        results.append(function(block_pixels.crop(window), (rows - window.row, cols - window.col)))
    return _merge_group_results(results, groups)


def _group_equal_rows(keys: Array) -> list[Array]:
    """Return the row indices of each distinct row of `keys`."""
    group_indices = np.unique(keys, axis=0, return_inverse=True)[1].ravel()
    boundaries = np.cumsum(np.bincount(group_indices))[:-1]
    return np.split(np.argsort(group_indices, kind="stable"), boundaries)


def _merge_group_results(
    results: Iterable[Sequence[Array]], groups: Sequence[Array]
) -> list[Array]:
    """Concatenate the results of `groups`, and restore the order before grouping."""
    order = np.argsort(np.concatenate(groups))
    return [np.concatenate(arrays)[order] for arrays in zip(*results, strict=True)]


def _compute_bounding_window(positions: Array) -> Window:
    return Window(*positions.min(axis=0).tolist(), *(np.ptp(positions, axis=0) + 1).tolist())


def _sample_block(
    scene: ClassificationScene, labels: ClassLabels, block: Block
) -> tuple[Array, dict[int, int]]:
    """Return a sample of (row, column, code) records, and each code's valid pixel count."""
    codes, origin = labels.read(block.grid, block.window), np.array(block.window[:2])
    if len(labelled_positions := np.argwhere(codes != UNLABELLED)):
        window = _compute_bounding_window(labelled_positions + origin)
        valid = scene.read_valid(window)
        codes[window.to_slices(block.window)][~valid] = UNLABELLED
    is_labelled = codes != UNLABELLED
    records = np.column_stack([np.argwhere(is_labelled) + origin, codes[is_labelled]])
    distinct_codes, counts = np.unique(records[:, 2], return_counts=True)
    limits.TRAINED_CLASSES.validate_count(len(distinct_codes), labels.name)
    code_counts = dict(zip(distinct_codes.tolist(), counts.tolist(), strict=True))
    return _subsample(records, dict.fromkeys(code_counts, _MAX_SAMPLE_COUNT)), code_counts


def _subsample(records: Array, max_counts: Mapping[int, int]) -> Array:
    """Select, for each code, the `max_counts[code]` records with the lowest position hashes.

    Unlike a random draw, this is independent of how the scene is split into blocks.
    """
    hashes = (records[:, 0].astype(np.uint64) << np.uint64(32)) + records[:, 1].astype(np.uint64)
    for multiplier in (0x9E3779B97F4A7C15, 0xD6E8FEB86659FD93):
        hashes = (hashes ^ hashes >> np.uint64(31)) * np.uint64(multiplier)
    selections = [np.empty(0, np.intp)]
    for code, max_count in max_counts.items():
        indices = np.flatnonzero(records[:, 2] == code)
        if len(indices) > max_count:
            indices = indices[np.argpartition(hashes[indices], max_count)[:max_count]]
        selections.append(indices)
    return records[np.concatenate(selections)]
