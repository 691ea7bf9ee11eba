"""Tie points: ground features that are observed in two or more photos."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from landlens.array_types import Array
from landlens.orthomosaic.matching.feature_matcher import PairMatch
from landlens.orthomosaic.reconstruction.camera_model import CameraPoses

# Radians between the rays of a point. Below this, its elevation is too uncertain to use.
MIN_TRIANGULATION_ANGLE = 0.05
_ELEVATION_PRIOR_WEIGHT = 1e-6


class TieObservations(NamedTuple):
    """One entry per observation of a tie point. Point indices are consecutive from 0."""

    photo_indices: Array
    point_indices: Array
    image_points: Array
    # The detection pixel size, in long sides.
    pixel_sizes: Array

    @property
    def point_count(self) -> int:
        return int(self.point_indices.max(initial=-1)) + 1

    def select_observations(self, mask: Array) -> tuple[TieObservations, Array]:
        """Keep the observations in `mask` whose points are still observed at least twice.

        Return them, reindexed, and the previous index of each retained point.
        """
        counts = np.bincount(self.point_indices, mask, self.point_count)
        mask = mask & (counts[self.point_indices] >= 2)
        retained_indices, point_indices = np.unique(self.point_indices[mask], return_inverse=True)
        selected = TieObservations(
            self.photo_indices[mask], point_indices, self.image_points[mask], self.pixel_sizes[mask]
        )
        return selected, retained_indices

    def append_points(self, other: TieObservations) -> TieObservations:
        """Return the observations of both, with the points of `other` numbered last."""
        other = other._replace(point_indices=other.point_indices + self.point_count)
        return TieObservations(*map(np.concatenate, zip(self, other, strict=True)))

    def average_by_point(self, values: Array) -> Array:
        """Reduce (observations, ...) `values` to their (points, ...) means."""
        indices, point_count = self.point_indices, self.point_count
        columns = values.reshape(len(values), np.prod(values.shape[1:], dtype=int)).T
        sums = np.column_stack([np.bincount(indices, column, point_count) for column in columns])
        means = sums / np.maximum(np.bincount(indices, minlength=point_count), 1)[:, None]
        return means.reshape(point_count, *values.shape[1:])

    def compute_reprojection_errors(self, poses: CameraPoses, points: Array) -> Array:
        """Return the reprojection error of each observation, in detection pixels."""
        projected = poses[self.photo_indices].project_points(points[self.point_indices])
        return np.hypot(*(projected - self.image_points).T) / self.pixel_sizes


def build_tracks(pair_matches: Sequence[PairMatch]) -> tuple[TieObservations, list[Array]]:
    """Chain pairwise matches into tie points.

    Return the observations and, for each pair, its (matches, 2) observation indices.
    """
    match_counts = [pair.match_count for pair in pair_matches]
    index_pairs = [(pair.first_index, pair.second_index) for pair in pair_matches]
    photo_indices = np.repeat(index_pairs, match_counts, axis=0).ravel()
    keypoint_ids = np.concatenate([pair.keypoint_ids for pair in pair_matches]).ravel()
    keys = photo_indices.astype(np.int64) << 32 | keypoint_ids
    _, unique_indices, observation_indices = np.unique(keys, return_index=True, return_inverse=True)
    edges = observation_indices.reshape(-1, 2)
    graph = sparse.coo_array((np.ones(len(edges)), edges.T), shape=(len(unique_indices),) * 2)
    image_points = np.concatenate([pair.image_points for pair in pair_matches]).reshape(-1, 2)
    pixel_sizes = np.repeat([pair.pixel_size for pair in pair_matches], 2 * np.array(match_counts))
    observations = TieObservations(
        photo_indices[unique_indices],
        csgraph.connected_components(graph, directed=False)[1].astype(np.int64),
        image_points[unique_indices],
        pixel_sizes[unique_indices],
    )
    return observations, np.split(edges, np.cumsum(match_counts)[:-1])


def triangulate_points(
    observations: TieObservations, poses: CameraPoses, ground_elevations: Array
) -> tuple[Array, Array]:
    """Return the least-squares ray intersections and their triangulation angles in radians.

    Near-parallel rays do not constrain depth, so a weak prior keeps such points at the
    `ground_elevations` of their photos.
    """
    cameras = poses[observations.photo_indices]
    rays = cameras.compute_rays(observations.image_points)
    projectors = np.eye(3) - rays[:, :, None] * rays[:, None, :]
    normal_matrices = observations.average_by_point(projectors)
    rhs = observations.average_by_point(np.einsum("nij,nj->ni", projectors, cameras.centres))
    prior_elevations = observations.average_by_point(ground_elevations[observations.photo_indices])
    normal_matrices[:, 2, 2] += _ELEVATION_PRIOR_WEIGHT
    rhs[:, 2] += _ELEVATION_PRIOR_WEIGHT * prior_elevations
    resultant_lengths = np.linalg.norm(observations.average_by_point(rays), axis=1).clip(0, 1)
    points = np.linalg.solve(normal_matrices, rhs[..., None])[..., 0]
    return points, 2 * np.arccos(resultant_lengths)
