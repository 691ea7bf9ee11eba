"""Conversion of roof probabilities to one polygon per building.

The grid is divided into fixed cells. A building belongs to the cell that contains the first pixel
of its seed, and that cell's window is enlarged until it contains the entire building. Results
therefore do not depend on the block size. All sizes are in pixels of the model.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import cv2
import numpy as np
import shapely

from landlens.array_types import Array
from landlens.buildings.extraction.correlation_test import CorrelationTest
from landlens.buildings.extraction.instance_separation import (
    MAX_GROWTH_DISTANCE,
    SEED_HALO,
    find_seeds,
    grow_regions,
    trace_contours,
)
from landlens.buildings.extraction.regularisation import regularise_rings
from landlens.engine.block_engine import BlockEngine
from landlens.engine.block_store import BlockStore
from landlens.engine.blocks import Block
from landlens.geometry.features import Features
from landlens.geometry.grid import Window

_CELL_SIZE = 1024
# Within this distance of a window's edge, seeds and regions depend on pixels outside the window.
_BORDER_WIDTH = SEED_HALO + 2 * MAX_GROWTH_DISTANCE + 2
_INITIAL_HALO, _MAX_HALO = 96, 3072
# Smaller holes are skylights or stains, not courtyards.
_MIN_HOLE_AREA = 60
_MIN_REJECTED_AREA = 11
_MIN_PART_WIDTH = 2
_EPSILON = 1e-9
_SIMPLIFICATION_TOLERANCE = 0.15


@dataclass(frozen=True)
class PolygonisationOptions:
    """Options of `polygonise_buildings`.

    Attributes
    ----------
    threshold : float
        Probability above which a pixel is roof.
    min_area : float
        Minimum polygon area, in pixels.
    min_confidence : float
        Minimum mean roof probability of a region.
    regularise : bool
        Whether to fit straight walls and right angles.
    correlation_test : CorrelationTest, optional
        Test that each region must pass.
    include_rejected : bool
        Whether to return the rejected candidates too.
    """

    threshold: float
    min_area: float
    min_confidence: float = 0
    regularise: bool = True
    correlation_test: CorrelationTest | None = None
    include_rejected: bool = False


def polygonise_buildings(
    engine: BlockEngine, probabilities: BlockStore, options: PolygonisationOptions
) -> Iterator[Features]:
    """Yield one batch of non-overlapping polygons per cell, in pixel coordinates.

    `probabilities` has the channels of `SegmentationResult.probabilities`. The fields are
    "confidence", "cut_by_edge" and "features" (the mean features of each boundary). With
    `options.include_rejected`, the field "reason" names the parameter that rejected a candidate,
    and is empty for a building. Rejected candidates may overlap other polygons.
    """
    grid = probabilities.grid
    cells = list(grid.window.split(_CELL_SIZE, _CELL_SIZE))
    polygonise_cell = partial(_polygonise_cell, probabilities, options)
    batches = engine.collect_blocks("Polygonising", polygonise_cell, grid, windows=cells)
    # Bounds and polygons of the previous batches that can still overlap a later one.
    previous: list[tuple[Array, Array]] = []
    for cell, (buildings, rejected) in zip(cells, batches, strict=True):
        batch = buildings
        previous = [(box, shapes) for box, shapes in previous if box[3] > cell.row - _BORDER_WIDTH]
        if len(batch):
            left, _, right, _ = bounds = shapely.total_bounds(batch.geometries)
            neighbours = [shapes for box, shapes in previous if box[0] < right and box[2] > left]
            if neighbours:
                batch = _remove_overlaps(batch, np.concatenate(neighbours), options.min_area)
            previous.append((bounds, batch.geometries))
        yield batch if rejected is None else Features.concatenate([batch, rejected])


def _polygonise_cell(
    probabilities: BlockStore, options: PolygonisationOptions, block: Block
) -> tuple[Features, Features | None]:
    """Return the buildings of a cell and, if requested, its rejected candidates."""
    threshold = options.threshold
    window, channels, labels, cell_labels = _label_seeds(probabilities, threshold, block.window)
    region_count = len(cell_labels)
    grow_regions(labels, channels[0] > threshold)
    region_by_label = np.full(labels.max() + 1, -1, np.int32)
    region_by_label[cell_labels] = np.arange(region_count)
    regions = region_by_label[labels]
    regions[[0, -1]] = regions[:, [0, -1]] = -1

    points, ring_offsets, ring_regions, touches_nodata = trace_contours(
        regions, channels[0], threshold, window.col, window.row
    )
    is_truncated = np.bincount(ring_regions, touches_nodata, region_count) > 0
    polygons = _build_polygons(points, ring_offsets, ring_regions, options.regularise)
    extent = shapely.box(0, 0, *probabilities.grid.shape[::-1])
    polygons[is_truncated] = _select_largest_parts(
        shapely.intersection(polygons[is_truncated], extent)
    )

    confidence, features = _compute_region_means(regions, channels, region_count)
    areas, test = shapely.area(polygons), options.correlation_test
    failures = {
        "min_area": areas < max(options.min_area, 1),
        "min_confidence": confidence < options.min_confidence,
        "correlation": ~test.classify_regions(features) if test else np.zeros(region_count, bool),
    }
    reasons = np.select(list(failures.values()), list(failures), "").astype(object)
    fields = {"confidence": confidence, "cut_by_edge": is_truncated, "features": features}
    if options.include_rejected:
        fields["reason"] = reasons
    candidates, is_accepted = Features(polygons, fields), reasons == ""
    buildings = _remove_overlaps(candidates.take(is_accepted), None, options.min_area)
    if not options.include_rejected:
        return buildings, None
    return buildings, candidates.take(~is_accepted & (areas >= _MIN_REJECTED_AREA))


def _label_seeds(
    probabilities: BlockStore, threshold: float, cell: Window
) -> tuple[Window, Array, Array, Array]:
    """Label the seeds in a window that contains the entire buildings of `cell`.

    Returns the window, its probabilities, its seed labels, and the labels that belong to `cell`
    in raster order.
    """
    halo, max_window = _INITIAL_HALO, probabilities.grid.window.pad(2)
    while True:
        window = cell.pad(halo + _BORDER_WIDTH).intersect(max_window)
        channels = probabilities.read(window, fill=np.nan)
        seeds = find_seeds(channels[0], channels[1], threshold)
        _, labels, statistics, _ = cv2.connectedComponentsWithStats(seeds, connectivity=4)
        cell_seeds, is_complete = [], True
        interior = cell.pad(halo - 1)
        for label, (left, top, width, height, _) in enumerate(statistics[1:].tolist(), 1):
            box = Window(window.row + top, window.col + left, height, width)
            if not cell.row <= box.row < cell.bottom or not box.intersect(cell).size:
                continue
            is_complete &= box.intersect(interior) == box
            first_column = box.col + int((labels[top, left : left + width] == label).argmax())
            if cell.col <= first_column < cell.right:
                cell_seeds.append((top, first_column, label))
        if is_complete or halo >= _MAX_HALO:
            cell_labels = np.array([label for *_, label in sorted(cell_seeds)], int)
            return window, channels, labels, cell_labels
        halo *= 2


def _build_polygons(
    points: Array, ring_offsets: Array, ring_regions: Array, regularise: bool
) -> Array:
    """Return one valid polygon per region."""
    if not len(ring_regions):
        return np.empty(0, object)
    order = np.argsort(ring_regions, kind="stable")
    rings = _build_rings(points, ring_offsets)[order]
    is_exterior = np.diff(ring_regions[order], prepend=-1) > 0
    is_retained = is_exterior | (shapely.area(shapely.polygons(rings)) >= _MIN_HOLE_AREA)
    polygon_indices = ring_regions[order][is_retained]
    polygons = shapely.polygons(rings[is_retained], indices=polygon_indices)
    if not regularise:
        simplified = shapely.simplify(polygons, _SIMPLIFICATION_TOLERANCE)
        return _select_largest_parts(shapely.make_valid(simplified))
    rings = _build_rings(*regularise_rings(points, ring_offsets))[order]
    regularised = shapely.polygons(rings[is_retained], indices=polygon_indices)
    is_invalid = ~shapely.is_valid(regularised)
    repaired = shapely.make_valid(regularised[is_invalid], method="structure")
    regularised[is_invalid] = _remove_spikes(_select_largest_parts(repaired))
    return regularised


def _remove_spikes(polygons: Array) -> Array:
    """Remove the parts that are narrower than `_MIN_PART_WIDTH`. The result is a subset."""
    buffer = partial(shapely.buffer, join_style="mitre", mitre_limit=2)
    opened = buffer(buffer(polygons, -_MIN_PART_WIDTH / 2), _MIN_PART_WIDTH / 2 + _EPSILON)
    subsets = _select_largest_parts(shapely.intersection(polygons, opened))
    return shapely.simplify(subsets, 10 * _EPSILON)


def _build_rings(points: Array, ring_offsets: Array) -> Array:
    ring_indices = np.repeat(range(len(ring_offsets) - 1), np.diff(ring_offsets))
    return shapely.linearrings(points, indices=ring_indices)


def _compute_region_means(
    regions: Array, channels: Array, region_count: int
) -> tuple[Array, Array]:
    """Return each region's mean roof probability and its boundary-weighted mean features."""
    inside = regions >= 0
    roof, boundary, *features = (channel[inside] for channel in channels)
    sum_by_region = partial(np.bincount, regions[inside], minlength=region_count)
    feature_sums = np.array([sum_by_region(feature * boundary) for feature in features])
    feature_sums = feature_sums.reshape(len(features), region_count)
    confidence = sum_by_region(roof) / sum_by_region()
    return confidence, (feature_sums / (sum_by_region(boundary) + 1e-9)).T


def _remove_overlaps(batch: Features, neighbours: Array | None, min_area: float) -> Features:
    """Subtract `neighbours` from each polygon or, if None, the preceding polygons of `batch`."""
    polygons = batch.geometries.copy()
    subtrahends = batch.geometries if neighbours is None else neighbours
    # Rows: index into `polygons`, index into `subtrahends`.
    pairs = shapely.STRtree(subtrahends).query(polygons)
    if neighbours is None:
        pairs = pairs[:, pairs[1] < pairs[0]]
    pairs = pairs[:, shapely.intersects(polygons[pairs[0]], subtrahends[pairs[1]])]
    trimmed_indices = np.unique(pairs[0])
    while pairs.size:
        indices, first_pairs = np.unique(pairs[0], return_index=True)
        differences = shapely.difference(polygons[indices], subtrahends[pairs[1, first_pairs]])
        polygons[indices] = _select_largest_parts(differences)
        pairs = np.delete(pairs, first_pairs, axis=1)
    polygons[trimmed_indices] = _remove_spikes(polygons[trimmed_indices])
    return replace(batch, geometries=polygons).take(shapely.area(polygons) >= max(min_area, 1))


def _select_largest_parts(geometries: Array) -> Array:
    """Replace each geometry that is not a polygon by its largest part, in place."""
    for index in np.flatnonzero(shapely.get_type_id(geometries) != shapely.GeometryType.POLYGON):
        parts = shapely.get_parts(shapely.get_parts(geometries[index]))
        geometries[index] = max([shapely.Polygon(), *parts], key=lambda part: part.area)
    return geometries
