"""The terrain model: a smooth surface through the lowest tie points.

Photos are orthorectified onto it. It excludes roofs and trees, because a smooth surface over them
would distort the adjacent roads.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import spsolve

from landlens.array_types import Array
from landlens.orthomosaic.matching.sift_features import rank_within_groups
from landlens.orthomosaic.reconstruction.camera_model import (
    CameraPoses,
    convert_to_points,
    convert_to_positions,
)
from landlens.orthomosaic.reconstruction.sparse_reconstruction import SparseReconstruction
from landlens.orthomosaic.reconstruction.tie_points import MIN_TRIANGULATION_ANGLE

_MAX_NODE_COUNT = 40_000
# Fractions of the flying height.
_RELATIVE_NODE_SPACING = 0.15
_RELATIVE_ROUGHNESS = 0.01
# (smoothness weight, loss scale in units of roughness) per iteration. Strong smoothing first
# rejects wide roofs; weak smoothing then recovers hills.
_SCHEDULE = ((30, 4), (30, 3), (10, 2), (1, 2), (0.1, 2), (0.1, 2), (0.1, 2), (0.3, 2), (1, 1))


@dataclass(frozen=True, eq=False)
class TerrainModel:
    """Elevations on a square lattice, extended beyond its border by the nearest value."""

    # The position of node (0, 0). Rows run north and columns east.
    origin: complex
    spacing: float
    node_elevations: Array

    def interpolate_elevations(self, positions: Array) -> Array:
        node_indices, weights = self.compute_bilinear_weights(positions)
        return (self.node_elevations.ravel()[node_indices] * weights).sum(axis=0)

    def compute_surface_points(self, positions: Array) -> Array:
        return convert_to_points(positions, self.interpolate_elevations(positions))

    def back_project(self, poses: CameraPoses, image_points: Array) -> Array:
        """Return the points where the rays through `image_points` intersect the terrain."""
        rays = poses.compute_rays(image_points)
        elevations = self.interpolate_elevations(poses.positions)
        for _ in range(5):
            points = poses.intersect_rays(rays, elevations)
            elevations = self.interpolate_elevations(convert_to_positions(points))
        return points

    def compute_bilinear_weights(self, positions: Array) -> tuple[Array, Array]:
        """Return the (4, ...) flat indices and weights of the nodes around each position."""
        row_count, column_count = self.node_elevations.shape
        coordinates = (positions - self.origin) / self.spacing
        x = np.clip(coordinates.real, 0, column_count - 1.001)
        y = np.clip(coordinates.imag, 0, row_count - 1.001)
        first = y.astype(int) * column_count + x.astype(int)
        x, y = x - np.floor(x), y - np.floor(y)
        return (
            np.stack([first, first + 1, first + column_count, first + column_count + 1]),
            np.stack([(1 - x) * (1 - y), x * (1 - y), (1 - x) * y, x * y]),
        )


def fit_terrain(reconstruction: SparseReconstruction, photo_mask: Array) -> TerrainModel:
    """Fit a thin plate below the photos in `photo_mask`, with an asymmetric robust loss."""
    flying_height = float(np.median(reconstruction.flying_heights[photo_mask]))
    cameras = reconstruction.poses.positions[photo_mask]
    origin = complex(cameras.real.min(), cameras.imag.min()) - (1 + 1j) * flying_height
    extent = complex(np.ptp(cameras.real), np.ptp(cameras.imag)) + (2 + 2j) * flying_height
    spacing = max(
        _RELATIVE_NODE_SPACING * flying_height,
        math.sqrt(extent.real * extent.imag / _MAX_NODE_COUNT),
    )
    shape = int(extent.imag / spacing) + 2, int(extent.real / spacing) + 2
    lattice = TerrainModel(origin, spacing, np.zeros(shape))
    roughness = _RELATIVE_ROUGHNESS * flying_height

    observations = reconstruction.observations
    valid = reconstruction.triangulation_angles > MIN_TRIANGULATION_ANGLE
    valid &= observations.average_by_point(photo_mask[observations.photo_indices]) > 0
    points = reconstruction.points[valid]
    # An isolated point can be a false match or a moving vehicle, and would lower the surface.
    counts = _count_neighbours(points / (spacing, spacing, 2 * roughness))
    low_points = _select_low_points(points[counts >= min(3, counts.max(initial=0))], spacing / 2)
    # Weak samples below the cameras constrain the surface where there are no tie points.
    prior_points = convert_to_points(cameras, reconstruction.ground_elevations[photo_mask])
    samples = np.vstack([low_points, prior_points])
    sample_weights = np.append(np.ones(len(low_points)), np.full(len(prior_points), 1e-3))

    node_indices, weights = lattice.compute_bilinear_weights(convert_to_positions(samples))
    sample_indices = np.broadcast_to(np.arange(len(samples)), node_indices.shape)
    design = sparse.csr_array(
        (weights.ravel(), (sample_indices.ravel(), node_indices.ravel())),
        shape=(len(samples), lattice.node_elevations.size),
    )
    bending = _build_bending_matrix(*shape)
    robust_weights = np.ones(len(samples))
    for smoothness, loss_scale in _SCHEDULE:
        weighted = design.T * (robust_weights * sample_weights)
        mean_weight = robust_weights @ sample_weights / sample_weights.sum()
        normal_matrix = weighted @ design + smoothness * bending * mean_weight
        elevations = spsolve(normal_matrix.tocsc(), weighted @ samples[:, 2], "MMD_AT_PLUS_A")
        residuals = (samples[:, 2] - design @ elevations) / (loss_scale * roughness)
        robust_weights = np.where(
            residuals > 0, (1 + residuals**2) ** -2.0, 1 / (1 + (residuals / 8) ** 2)
        )
    max_elevation = reconstruction.poses.centres[photo_mask, 2].max() - 0.1 * flying_height
    return TerrainModel(origin, spacing, np.minimum(elevations, max_elevation).reshape(shape))


def _count_neighbours(points: Array) -> Array:
    """Return the point count of each point's unit voxel, maximised over three grid offsets."""
    max_counts = np.zeros(len(points), int)
    for offset in (0, 1 / 3, 2 / 3):
        keys = np.floor(points + offset).astype(np.int64) @ np.array([1, 1 << 21, 1 << 42])
        _, voxel_indices, counts = np.unique(keys, return_inverse=True, return_counts=True)
        max_counts = np.maximum(max_counts, counts[voxel_indices])
    return max_counts


def _select_low_points(points: Array, cell_size: float) -> Array:
    """Return the point at the 1/8 quantile of elevation in each cell; the minimum is not robust."""
    keys = np.round(convert_to_positions(points) / cell_size)
    _, cell_indices, counts = np.unique(keys, return_inverse=True, return_counts=True)
    return points[rank_within_groups(cell_indices, points[:, 2]) == (counts[cell_indices] + 4) // 8]


def _build_bending_matrix(row_count: int, column_count: int) -> sparse.csr_array:
    """Return the thin-plate energy matrix, with a tension term that flattens extrapolation."""

    def build_gram_matrix(size: int, order: int) -> sparse.csr_array:
        differences = sparse.eye_array(size, format="csr")
        for _ in range(order):
            differences = differences[1:] - differences[:-1]
        return differences.T @ differences

    # (derivative order along rows, along columns, weight)
    terms = ((2, 0, 1), (0, 2, 1), (1, 1, 2), (1, 0, 0.05), (0, 1, 0.05))
    return sum(
        weight
        * sparse.kron(build_gram_matrix(row_count, i), build_gram_matrix(column_count, j), "csr")
        for i, j, weight in terms
    )
