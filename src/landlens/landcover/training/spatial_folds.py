"""Spatial cross-validation folds, with a buffer between test and training pixels."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from landlens.array_types import Array
from landlens.landcover.pixel_sampler import PixelSamples

# Pixels of one class within this distance, in pixels, belong to one field, tree crown or roof.
_REGION_MERGE_DISTANCE = 8
_MAX_REGION_FRACTION = 2 / 3


class SpatialFold(NamedTuple):
    """Boolean masks over the samples. Samples in the buffer are in neither."""

    train_mask: Array
    test_mask: Array


def label_regions(samples: PixelSamples) -> Array:
    """Return each sample's region index, which starts at 0 within each class."""
    region_indices = np.zeros(len(samples), np.int64)
    for class_index, sampled_fraction in enumerate(samples.sampled_fractions):
        class_mask = samples.class_indices == class_index
        positions = samples.positions[class_mask]
        # The samples of a subsampled region must remain connected.
        adjacency_distance = 1 if sampled_fraction == 1 else 3 / math.sqrt(sampled_fraction)
        components = _label_components(positions, max(adjacency_distance, _REGION_MERGE_DISTANCE))
        # With dense labels, merging nearby regions would connect the entire scene.
        if np.bincount(components).max() > _MAX_REGION_FRACTION * len(components):
            components = _label_components(positions, adjacency_distance)
        region_indices[class_mask] = components
    return region_indices


def generate_folds(
    samples: PixelSamples, region_indices: Array, fold_count: int, buffer: int
) -> Iterator[SpatialFold]:
    """Yield up to `fold_count` folds whose training pixels are over `buffer` from the test pixels.

    Each class's regions are ordered along the longer axis of the labelled area and split into
    `fold_count` consecutive groups. A fold tests only the classes that it can train on.
    """
    coordinates = samples.positions[:, np.ptp(samples.positions, axis=0).argmax()]
    fold_indices = np.full(len(samples), -1)
    for class_index in range(len(samples.codes)):
        class_mask = samples.class_indices == class_index
        regions = region_indices[class_mask]
        sizes = np.bincount(regions)
        if len(sizes) > 1:
            order = np.argsort(np.bincount(regions, coordinates[class_mask]) / sizes, kind="stable")
            quantiles = (np.cumsum(sizes[order]) - sizes[order] / 2) / sizes.sum()
            quantiles[0] = 0
            region_folds = (quantiles * fold_count).astype(int)[np.argsort(order)]
            fold_indices[class_mask] = region_folds[regions]
    for fold_index in range(fold_count):
        test_mask = fold_indices == fold_index
        if test_mask.any():
            tree = KDTree(samples.positions[test_mask])
            train_mask = tree.query(samples.positions, p=np.inf)[0] > buffer
            trained_classes = np.unique(samples.class_indices[train_mask])
            test_mask &= np.isin(samples.class_indices, trained_classes)
            if test_mask.any() and len(trained_classes) > 1:
                yield SpatialFold(train_mask, test_mask)


def _label_components(positions: Array, max_distance: float) -> Array:
    edges = KDTree(positions).query_pairs(max_distance, output_type="ndarray")
    adjacency = coo_array((np.ones(len(edges), bool), tuple(edges.T)), (len(positions),) * 2)
    return connected_components(adjacency, directed=False)[1]
