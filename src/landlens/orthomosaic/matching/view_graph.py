"""The graph of matched photos: its connected components and their relative 2D layout."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from itertools import compress
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from landlens.array_types import Array
from landlens.numerics.reweighted_least_squares import (
    compute_cauchy_weights,
    fit_reweighted_least_squares,
)
from landlens.orthomosaic.matching.feature_matcher import PairMatch

_MAX_HEADING_RESIDUAL = np.radians(20)


class PlanarLayout(NamedTuple):
    """A similarity transform from each photo to the ground plane, NaN where it is unknown.

    In complex numbers, ground = position + factor * image_point / focal_length. The modulus of
    the factor is therefore the height of the camera above the ground.
    """

    # The connected component of each photo.
    components: Array
    positions: Array
    factors: Array
    # The pairs that are consistent with the layout.
    pair_matches: Sequence[PairMatch]


def label_components(photo_count: int, pair_matches: Sequence[PairMatch]) -> Array:
    """Return the index of the connected component of each photo."""
    graph = _build_graph(photo_count, pair_matches)
    return csgraph.connected_components(graph, directed=False)[1]


def find_largest_component(components: Array) -> Array:
    """Return a mask of the entries that have the most frequent component index."""
    return components == np.bincount(components).argmax()


def estimate_relative_layout(
    focal_lengths: Array, pair_matches: Sequence[PairMatch]
) -> PlanarLayout:
    """Lay out each component in its own frame, in which cameras are at a height of about 1.

    Pairs that are inconsistent with the rest of the graph are removed.
    """
    photo_count = len(focal_lengths)
    if not pair_matches:
        positions, factors = np.zeros(photo_count, complex), np.ones(photo_count, complex)
        return PlanarLayout(np.arange(photo_count), positions, factors, pair_matches)
    edges = first, second = _get_edges(pair_matches)
    pair_factors = np.array([pair.factor for pair in pair_matches])
    ratios = pair_factors * focal_lengths[first] / focal_lengths[second]
    weights = np.sqrt([min(pair.match_count, 100) for pair in pair_matches]) / 10

    angles = _estimate_spanning_tree_angles(photo_count, pair_matches)
    residuals = np.angle(ratios / np.exp(1j * (angles[first] - angles[second])))
    angles += _solve_differences(photo_count, edges, residuals, weights, loss_scale=0.05)
    residuals = np.angle(ratios / np.exp(1j * (angles[first] - angles[second])))
    if (outlier_mask := abs(residuals) > _MAX_HEADING_RESIDUAL).any():
        return estimate_relative_layout(focal_lengths, list(compress(pair_matches, ~outlier_mask)))

    # A small constant tilt appears as a steady climb, so the heights are regularised.
    log_heights = _solve_differences(
        photo_count, edges, np.log(abs(ratios)), weights, loss_scale=0.1, ridge_penalty=0.02
    )
    factors = np.exp(log_heights + 1j * angles)
    translations = np.array([pair.translation for pair in pair_matches])
    baselines = factors[second] * translations / focal_lengths[second]
    positions = _solve_differences(photo_count, edges, baselines, weights, loss_scale=0.1)
    residuals = abs(positions[first] - positions[second] - baselines)
    if (outlier_mask := residuals > 0.2 + 0.5 * abs(baselines)).any():
        return estimate_relative_layout(focal_lengths, list(compress(pair_matches, ~outlier_mask)))
    components = label_components(photo_count, pair_matches)
    return PlanarLayout(components, positions, factors, pair_matches)


def _get_edges(pair_matches: Sequence[PairMatch]) -> tuple[Array, Array]:
    pairs = [(pair.first_index, pair.second_index) for pair in pair_matches]
    edges = np.array(pairs, np.int32).reshape(-1, 2)
    return edges[:, 0], edges[:, 1]


def _build_graph(photo_count: int, pair_matches: Sequence[PairMatch]) -> sparse.csr_array:
    costs = [1 / pair.match_count for pair in pair_matches]
    shape = photo_count, photo_count
    return sparse.csr_array((costs, _get_edges(pair_matches)), shape=shape, dtype=float)


def _estimate_spanning_tree_angles(photo_count: int, pair_matches: Sequence[PairMatch]) -> Array:
    """Return headings from the strongest pairs. A tree has no cycle, so no 2 pi ambiguity."""
    edges = csgraph.minimum_spanning_tree(_build_graph(photo_count, pair_matches)).nonzero()
    factors = {(pair.first_index, pair.second_index): pair.factor for pair in pair_matches}
    angles = np.angle(
        [
            factors[i, j] if (i, j) in factors else 1 / factors[j, i]
            for i, j in zip(*edges, strict=True)
        ]
    )
    return _solve_differences(photo_count, edges, angles, np.ones(len(angles)), loss_scale=np.inf)


def _solve_differences(
    node_count: int,
    edges: tuple[Array, Array],
    differences: Array,
    weights: Array,
    loss_scale: float,
    ridge_penalty: float = 1e-8,
) -> Array:
    """Solve values[edges[0]] - values[edges[1]] = differences under a Cauchy loss."""
    identity = sparse.eye_array(node_count, format="csr")
    return fit_reweighted_least_squares(
        identity[edges[0]] - identity[edges[1]],
        differences,
        partial(compute_cauchy_weights, scale=loss_scale),
        iteration_count=4 if np.isfinite(loss_scale) else 1,
        weights=weights,
        penalty=ridge_penalty * identity,
    )
