"""Selection of stereo pairs: a bounded number per ground point, whatever the overlap."""

from __future__ import annotations

from typing import NamedTuple

import cv2
import numpy as np
import shapely

from landlens.array_types import Array
from landlens.orthomosaic.reconstruction.scene_model import SceneModel

# Base-height ratios. A short base gives imprecise heights, and a long one dissimilar views.
_MIN_BASE_RATIO, _BEST_BASE_RATIO, _MAX_BASE_RATIO = 0.06, 0.25, 0.9
_MIN_OVERLAP_FRACTION = 0.05
# Per ground point and baseline direction. An edge parallel to the baseline has no disparity, so
# both directions are needed.
_TARGET_PAIR_COUNT = 3
_MIN_USEFUL_FRACTION = 0.25
_CELLS_PER_FOOTPRINT = 24
_MAX_CANDIDATES_PER_PHOTO = 40


class StereoPair(NamedTuple):
    """Two photos, and the intersection of their footprints in mosaic pixel coordinates."""

    first_index: int
    second_index: int
    overlap: shapely.Polygon


def select_stereo_pairs(scene: SceneModel) -> list[StereoPair]:
    """Take pairs in order of quality, as long as they cover ground that has too few."""
    indices = scene.used_indices[scene.is_matched[scene.used_indices]]
    if len(indices) < 2:
        return []
    footprints = shapely.convex_hull(scene.footprints)
    first, second = _list_candidates(scene, indices, footprints)
    overlaps = shapely.intersection(footprints[first], footprints[second])
    areas = shapely.area(footprints)
    fractions = shapely.area(overlaps) / np.maximum(areas[first], areas[second])
    qualities = fractions * np.minimum(_compute_base_ratios(scene, first, second), _BEST_BASE_RATIO)
    baselines = scene.poses.positions[second] - scene.poses.positions[first]
    # Relative to the best pair, so that the two classes are along and across the strips.
    reference = baselines[qualities.argmax()] if len(baselines) else 1
    is_transverse = abs(np.sin(np.angle(baselines / reference))) > np.sqrt(0.5)

    cell_size = np.sqrt(np.median(areas[indices])) / _CELLS_PER_FOOTPRINT
    counts = np.zeros((2, *np.add(scene.grid.downsample(cell_size).shape, 1)), np.int16)
    pairs = []
    for index in np.argsort(-qualities, kind="stable"):
        if fractions[index] < _MIN_OVERLAP_FRACTION:
            continue
        cells = _list_cells(overlaps[index], cell_size, counts.shape[1:])
        direction = int(is_transverse[index])
        is_useful = (counts[direction, *cells] < _TARGET_PAIR_COUNT).mean() > _MIN_USEFUL_FRACTION
        if is_useful or (counts[:, *cells].sum(axis=0) < 2).sum() > _CELLS_PER_FOOTPRINT / 2:
            counts[direction, *cells] += 1
            pairs.append(StereoPair(int(first[index]), int(second[index]), overlaps[index]))
    return sorted(pairs, key=lambda pair: pair[:2])


def _list_candidates(scene: SceneModel, indices: Array, footprints: Array) -> tuple[Array, Array]:
    """Return the overlapping pairs of one component that have a usable baseline."""
    tree, components, pairs = (
        shapely.STRtree(footprints[indices]),
        scene.reconstruction.components,
        [],
    )
    for index in indices:
        others = indices[tree.query(footprints[index])]
        others = others[(others > index) & (components[others] == components[index])]
        ratios = _compute_base_ratios(scene, index, others)
        climbs = abs(scene.poses.centres[others, 2] - scene.poses.centres[index, 2])
        is_usable = (ratios > _MIN_BASE_RATIO) & (ratios < _MAX_BASE_RATIO)
        # Rectification fails where the baseline points into the images.
        is_usable &= climbs < 0.5 * abs(
            scene.poses.positions[others] - scene.poses.positions[index]
        )
        order = np.argsort(abs(np.log(ratios[is_usable] / _BEST_BASE_RATIO)), kind="stable")
        pairs += [(index, other) for other in others[is_usable][order[:_MAX_CANDIDATES_PER_PHOTO]]]
    first, second = np.array(pairs, int).reshape(-1, 2).T
    return first, second


def _compute_base_ratios(scene: SceneModel, first: Array, second: Array) -> Array:
    positions, heights = scene.poses.positions, scene.flying_heights
    return 2 * abs(positions[first] - positions[second]) / (heights[first] + heights[second])


def _list_cells(
    polygon: shapely.Polygon, cell_size: float, shape: tuple[int, ...]
) -> tuple[Array, Array]:
    """Return the (rows, columns) of the cells that a convex `polygon` covers."""
    vertices = (shapely.get_coordinates(polygon) / cell_size).clip(0, np.subtract(shape[::-1], 1))
    vertices = vertices.astype(np.int32)
    left, top, width, height = cv2.boundingRect(vertices)
    mask = cv2.fillConvexPoly(np.zeros((height, width), np.uint8), vertices - (left, top), (1,))
    rows, columns = np.nonzero(mask)
    return rows + top, columns + left
