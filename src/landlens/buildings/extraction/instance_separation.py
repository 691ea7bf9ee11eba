"""Separation of touching roofs by seeded region growing, and sub-pixel contour tracing.

A seed is a connected part of the roof mask that excludes the predicted boundaries. All sizes are
in pixels of the model.
"""

from __future__ import annotations

import cv2
import numpy as np

from landlens.array_types import Array
from landlens.engine.components.kernels import trace_boundaries
from landlens.numerics.jit import compile_kernel

MAX_GROWTH_DISTANCE = 20
_MIN_SEED_AREA = 60
_MIN_SEED_PROBABILITY = 0.7
_MAX_SEED_DISTANCE = MAX_GROWTH_DISTANCE // 2
_PEAK_RADIUS = 12
# Radius of the neighbourhood that determines whether a pixel belongs to a seed.
SEED_HALO = _MIN_SEED_AREA // 2 + _MAX_SEED_DISTANCE + _PEAK_RADIUS + 4
_MIN_BOUNDARY_THRESHOLD = 0.25
_KERNEL = np.ones((3, 3), np.uint8)


def find_seeds(roof_probability: Array, boundary_probability: Array, threshold: float) -> Array:
    """Return a uint8 mask of the roof interiors, which exclude predicted boundaries."""
    # Boundaries are weaker in dense settlements, so the threshold follows the local maximum.
    boundary = np.nan_to_num(boundary_probability)
    peaks = cv2.dilate(boundary, np.ones((2 * _PEAK_RADIUS + 1,) * 2, np.uint8))
    is_interior = boundary < np.maximum(peaks * peaks / 2, _MIN_BOUNDARY_THRESHOLD)
    is_interior &= roof_probability > max(threshold, _MIN_SEED_PROBABILITY)
    seeds = _apply_morphological_opening(is_interior)
    _, labels, statistics, _ = cv2.connectedComponentsWithStats(seeds, connectivity=4)
    seeds &= (statistics[:, cv2.CC_STAT_AREA] >= _MIN_SEED_AREA)[np.asarray(labels, np.int32)]
    # A small or uncertain roof has no interior, so roofs that no seed reaches become seeds.
    roof_mask, reached = roof_probability > threshold, seeds
    for _ in range(_MAX_SEED_DISTANCE):
        reached = np.asarray(cv2.dilate(reached, _KERNEL), np.uint8) & roof_mask
    return seeds | _apply_morphological_opening(roof_mask & (reached == 0))


def _apply_morphological_opening(mask: Array) -> Array:
    return cv2.morphologyEx(mask.view(np.uint8), cv2.MORPH_OPEN, _KERNEL)


def grow_regions(labels: Array, roof_mask: Array) -> None:
    """Assign the label of the geodesically nearest seed to each roof pixel, in place."""
    pixels = np.nonzero(roof_mask[1:-1, 1:-1] & (labels[1:-1, 1:-1] == 0))
    rows, columns = (np.array(indices) for indices in pixels)
    _propagate_labels(labels, rows, columns, np.zeros(len(rows), labels.dtype))


@compile_kernel
def _propagate_labels(labels: Array, rows: Array, columns: Array, new_labels: Array) -> None:
    pending_count = len(rows)
    for _ in range(MAX_GROWTH_DISTANCE):
        for index in range(pending_count):
            y, x = rows[index] + 1, columns[index] + 1
            new_labels[index] = (
                labels[y - 1, x] or labels[y, x - 1] or labels[y, x + 1] or labels[y + 1, x]
            )
        remaining_count = 0
        for index in range(pending_count):
            labels[rows[index] + 1, columns[index] + 1] = new_labels[index]
            if not new_labels[index]:
                rows[remaining_count], columns[remaining_count] = rows[index], columns[index]
                remaining_count += 1
        pending_count = remaining_count


def trace_contours(
    regions: Array, probability: Array, threshold: float, column_offset: int, row_offset: int
) -> tuple[Array, Array, Array, Array]:
    """Trace the rings of each region at the sub-pixel level where `probability` is `threshold`.

    Parameters
    ----------
    regions : (height, width) int32 array
        Region index from 0, with -1 for background and along the array's border.
    probability : (height, width) array
        Roof probability, NaN for nodata.
    threshold : float
        Contour level.
    column_offset, row_offset : int
        Position of the arrays in the full grid, which is added to the points.

    Returns
    -------
    points : (points, 2) array
    ring_offsets : (rings + 1,) array
        Index of each ring's first point. A region's exterior ring precedes its holes.
    ring_regions : (rings,) array
        Region index of each ring.
    touches_nodata : (rings,) bool array
    """
    interior = regions[1:-1]
    rows, columns = np.nonzero(interior[:, 1:] != interior[:, :-1])
    run_regions = interior[rows, columns + 1]
    starts = np.flatnonzero(run_regions >= 0)
    runs = np.column_stack(
        [rows[starts], columns[starts], columns[starts + 1], run_regions[starts]]
    )
    corners, corner_offsets, ring_regions = trace_boundaries(runs.astype(np.int32), regions)
    points, ring_offsets, touches_nodata = _interpolate_crossings(
        corners, corner_offsets, probability, threshold, column_offset, row_offset
    )
    return points, ring_offsets, ring_regions, touches_nodata


@compile_kernel
def _interpolate_crossings(
    corners: Array,
    corner_offsets: Array,
    probability: Array,
    threshold: float,
    column_offset: int,
    row_offset: int,
) -> tuple[Array, Array, Array]:
    """Replace each pixel edge of the rings by the point where `probability` crosses `threshold`."""
    max_point_count = np.abs(corners[1:] - corners[:-1]).sum()
    points, ring_offsets = np.empty((max_point_count, 2)), np.zeros(len(corner_offsets), np.int64)
    touches_nodata, point_count = np.zeros(len(corner_offsets) - 1, np.bool_), 0
    for ring in range(len(touches_nodata)):
        for index in range(corner_offsets[ring], corner_offsets[ring + 1] - 1):
            x, y = corners[index, 0] + 1, corners[index, 1] + 1
            edge_x, edge_y = corners[index + 1, 0] + 1 - x, corners[index + 1, 1] + 1 - y
            dx, dy = np.sign(edge_x), np.sign(edge_y)
            for _ in range(abs(edge_x) + abs(edge_y)):
                # The region lies to the right of the direction (dx, dy).
                column, row = x + (dx - dy - 1) // 2, y + (dy + dx - 1) // 2
                inside, outside = probability[row, column], probability[row - dx, column + dy]
                fraction = 0.5  # the pixel edge, next to another roof or to nodata
                if outside <= threshold:
                    fraction = min(max((inside - threshold) / (inside - outside), 0.05), 0.95)
                touches_nodata[ring] |= np.isnan(outside)
                points[point_count, 0] = (column + column_offset) + (0.5 + fraction * dy)
                points[point_count, 1] = (row + row_offset) + (0.5 - fraction * dx)
                x, y, point_count = x + dx, y + dy, point_count + 1
        ring_offsets[ring + 1] = point_count
    return points[:point_count], ring_offsets, touches_nodata
