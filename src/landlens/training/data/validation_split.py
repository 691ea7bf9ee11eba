"""Splitting scenes into training and validation sets that share no image and no area."""

from __future__ import annotations

import hashlib
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
import shapely
from scipy.cluster.hierarchy import DisjointSet

from landlens.errors import InputError
from landlens.geometry.crs import LONLAT, transform_points
from landlens.geometry.geodesy import compute_centre_lonlat
from landlens.geometry.grid import Grid, Window
from landlens.numerics.integers import ceil_divide
from landlens.training.data.labelled_scene import LabelledScene

_VALIDATION_FRACTION = 0.2
_MIN_GROUP_COUNT = 5
_MAX_SCENES_FOR_BLOCK_SPLIT = 20
_BLOCKS_PER_AXIS = 3
_MIN_BLOCK_SIZE = 32
# Adjacent map sheets overlap slightly along their borders.
_MAX_IGNORED_OVERLAP_FRACTION = 0.02

_Split = tuple[list[LabelledScene], list[LabelledScene]]


def split_scenes(scenes: Sequence[LabelledScene]) -> _Split:
    """Return 80 % for training and 20 % for validation, as blocks if there are few scenes.

    The split depends only on the data, not on the seed or the network.
    """
    groups = _group_overlapping_scenes(scenes)
    if len(groups) < _MIN_GROUP_COUNT and len(scenes) <= _MAX_SCENES_FOR_BLOCK_SPLIT:
        blocks = [block for scene in scenes for block in _split_into_blocks(scene)]
        groups = _group_overlapping_scenes(blocks)
    if len(groups) < _MIN_GROUP_COUNT <= len(scenes):
        return _split_overlapping_tiles(scenes)
    counts = [sum(scene.count_foreground_pixels() for scene in group) for group in groups]
    foreground_indices = [index for index in np.argsort(counts, kind="stable") if counts[index]]
    if len(foreground_indices) < 2:
        raise InputError(
            "The labels cover too few separate areas for both training and validation. "
            "Label at least two separate parts of the imagery."
        )
    background_indices = [index for index, count in enumerate(counts) if not count]
    # Stratified by foreground pixel count, so that both sets have dense and sparse scenes.
    validation_indices = {
        *_select_evenly_spaced(foreground_indices, min_count=1),
        *_select_evenly_spaced(background_indices, min_count=0),
    }
    training: list[LabelledScene] = []
    validation: list[LabelledScene] = []
    for index, group in enumerate(groups):
        (validation if index in validation_indices else training).extend(group)
    return training, validation


def validate_disjoint_scenes(
    training: Sequence[LabelledScene], held_out: Sequence[LabelledScene]
) -> None:
    """Raise InputError if both sets contain the same pixels or cover the same area."""
    scenes = [*training, *held_out]
    for first, second in _find_overlapping_pairs(scenes):
        if first < len(training) <= second:
            raise InputError(
                f"Held-out scene {scenes[second].name} has the same image or area as training "
                f"scene {scenes[first].name}, which would inflate the scores. Remove one of them."
            )


def _select_evenly_spaced(indices: Sequence[int], min_count: int) -> list[int]:
    """Select the validation fraction of `indices`."""
    count = max(round(len(indices) * _VALIDATION_FRACTION), min_count)
    return [indices[int((rank + 0.5) * len(indices) / count - 0.5)] for rank in range(count)]


def _split_overlapping_tiles(scenes: Sequence[LabelledScene]) -> _Split:
    """Use the last tiles for validation, and exclude the training tiles that overlap them."""
    training_count = len(scenes) - round(len(scenes) * _VALIDATION_FRACTION)
    excluded_indices = {
        first for first, second in _find_overlapping_pairs(scenes) if second >= training_count
    }
    training = [scenes[index] for index in range(training_count) if index not in excluded_indices]
    validation = list(scenes[training_count:])
    if not training or not any(scene.count_foreground_pixels() for scene in validation):
        raise InputError(
            "The scenes overlap too much for a validation split. Pass validation data as `val`."
        )
    return training, validation


def _group_overlapping_scenes(scenes: Sequence[LabelledScene]) -> list[list[LabelledScene]]:
    """Return the connected components of the overlap relation."""
    components = DisjointSet(range(len(scenes)))
    for pair in _find_overlapping_pairs(scenes):
        components.merge(*pair)
    return [
        [scenes[index] for index in sorted(indices)]
        for indices in sorted(components.subsets(), key=min)
    ]


def _find_overlapping_pairs(scenes: Sequence[LabelledScene]) -> Iterator[tuple[int, int]]:
    """Yield the indices, lower first, of scenes with an identical image or a common area."""
    indices_by_digest = defaultdict[bytes, list[int]](list)
    for index, scene in enumerate(scenes):
        for digest in _compute_image_digests(scene):
            yield from ((earlier_index, index) for earlier_index in indices_by_digest[digest])
            indices_by_digest[digest].append(index)
    footprints = np.array([_compute_lonlat_footprint(scene.grid) for scene in scenes], object)
    for first, second in shapely.STRtree(footprints).query(footprints).T.tolist():
        if first < second:
            overlap_area = footprints[first].intersection(footprints[second]).area
            smaller_area = min(footprints[first].area, footprints[second].area)
            if overlap_area > _MAX_IGNORED_OVERLAP_FRACTION * smaller_area:
                yield first, second


def _compute_lonlat_footprint(grid: Grid) -> shapely.Geometry | None:
    if compute_centre_lonlat(grid) is None:
        return None
    boundary = np.column_stack(transform_points(*grid.sample_boundary(5), grid.crs, LONLAT))
    return shapely.make_valid(shapely.Polygon(boundary)) if np.isfinite(boundary).all() else None


def _compute_image_digests(scene: LabelledScene) -> set[bytes]:
    """Hash the central window of each image. Constant images are skipped: they match trivially."""
    height, width = scene.grid.shape
    centre = Window(height // 2, width // 2, 0, 0).pad(64).intersect(scene.grid.window)
    images = [image.astype(np.float32) for image in scene.read(centre).images]
    return {hashlib.sha256(image.data).digest() for image in images if np.ptp(image, (0, 1)).any()}


def _split_into_blocks(scene: LabelledScene) -> list[LabelledScene]:
    block_shape = [
        max(ceil_divide(length, _BLOCKS_PER_AXIS), _MIN_BLOCK_SIZE) for length in scene.grid.shape
    ]
    return [
        scene.crop(window, f"{scene.name} from row {window.row}, column {window.col}")
        for window in scene.grid.window.split(*block_shape)
    ]
