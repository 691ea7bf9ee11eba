"""Bundle adjustment of poses, intrinsics and tie points, with the photo tags as priors.

The solver is Levenberg-Marquardt on a Cauchy loss. The points are eliminated by the Schur
complement, which leaves a sparse system with six unknowns per photo and six per lens.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from landlens.array_types import Array
from landlens.orthomosaic.reconstruction.camera_model import CameraPoses, compute_rotation_matrices
from landlens.orthomosaic.reconstruction.tie_points import TieObservations

# In pixels. Keypoints are more precise than this, but the errors within a photo are correlated.
_OBSERVATION_SIGMA = 1.0
# The Cauchy scale of the pose priors, in standard deviations.
_PRIOR_LOSS_SCALE = 3.0


class GaussianPrior(NamedTuple):
    """Means and standard deviations. An infinite standard deviation means no prior."""

    means: Array
    sigmas: Array

    def compute_residuals(self, values: Array) -> Array:
        """Return the residuals of `values`, in standard deviations."""
        return (values - self.means) / self.sigmas


class AdjustmentPriors(NamedTuple):
    """The priors of a bundle adjustment."""

    # (photos, 3)
    centres: GaussianPrior
    # (photos, 2): the components of the gravity direction along the right and down camera axes.
    gravity: GaussianPrior
    # (lenses, 6)
    intrinsics: GaussianPrior
    # (photos,): the row of `intrinsics` that applies to each photo.
    lens_indices: Array
    # (photos,): a weak prior that resolves depth where there is no baseline, as in a hover.
    ground_elevations: GaussianPrior
    # (control points, 3): the surveyed coordinates of the last points.
    control: GaussianPrior | None = None


def adjust_bundle(
    poses: CameraPoses,
    points: Array,
    observations: TieObservations,
    priors: AdjustmentPriors,
    loss_scale: float,
    max_iterations: int,
) -> tuple[CameraPoses, Array]:
    """Return refined poses and points. `loss_scale` is the Cauchy scale in standard deviations."""
    problem = _AdjustmentProblem.from_observations(observations, priors, loss_scale)
    cost, damping = problem.compute_cost(poses, points), 1e-5
    for _ in range(max_iterations):
        equations = problem.build_normal_equations(poses, points)
        while True:
            new_poses, new_points = problem.apply_step(poses, points, equations, damping)
            if (new_cost := problem.compute_cost(new_poses, new_points)) > cost:
                # Intrinsics and depth are coupled along a curved valley that a linear step
                # leaves. Refining the points returns to it faster than more damping would.
                new_points = problem.refine_points(new_poses, new_points)
                new_cost = problem.compute_cost(new_poses, new_points)
            if new_cost <= cost:
                break
            if (damping := max(damping * 30, 1e-5)) > 1e4:
                return poses, points
        improvement = cost - new_cost
        poses, points, cost = new_poses, new_points, new_cost
        if improvement < 0.002 * cost and damping < 1e-5:
            break
        damping = max(damping / 30, 1e-10)
    return poses, points


class _NormalEquations(NamedTuple):
    """The Gauss-Newton system, partitioned into cameras (poses, then lenses) and points."""

    camera_hessian: sparse.bsr_array
    camera_gradient: Array
    # (points, 3, 3) diagonal blocks.
    point_hessian: Array
    point_gradient: Array
    point_camera_hessian: sparse.bsr_array


@dataclass(frozen=True)
class _AdjustmentProblem:
    observations: TieObservations
    priors: AdjustmentPriors
    # (points, 3)
    point_prior: GaussianPrior
    loss_scale: float

    @classmethod
    def from_observations(
        cls, observations: TieObservations, priors: AdjustmentPriors, loss_scale: float
    ) -> _AdjustmentProblem:
        # Divide a photo's prior among its points, so that its weight is independent of their count.
        indices, ground = observations.photo_indices, priors.ground_elevations
        sigmas = np.sqrt(np.bincount(indices)[indices]) * ground.sigmas[indices]
        shape = observations.point_count, 3
        prior = GaussianPrior(np.zeros(shape), np.full(shape, np.inf))
        prior.means[:, 2] = observations.average_by_point(ground.means[indices])
        prior.sigmas[:, 2] = observations.average_by_point(sigmas)
        if priors.control is not None:
            is_surveyed = np.isfinite(priors.control.sigmas)
            for target, values in zip(prior, priors.control, strict=True):
                np.copyto(target[-len(values) :], values, where=is_surveyed)
        return cls(observations, priors, prior, loss_scale)

    def compute_cost(self, poses: CameraPoses, points: Array) -> float:
        errors = self.observations.compute_reprojection_errors(poses, points) / _OBSERVATION_SIGMA
        _, squared_norms = self._compute_pose_residuals(poses)
        return float(
            compute_cauchy_loss(errors**2, self.loss_scale).sum()
            + compute_cauchy_loss(squared_norms, _PRIOR_LOSS_SCALE)[:, [0, 2, 3]].sum()
            + (self._compute_intrinsic_residuals(poses) ** 2).sum()
            + (self.point_prior.compute_residuals(points) ** 2).sum()
        )

    def refine_points(self, poses: CameraPoses, points: Array) -> Array:
        """Apply one Gauss-Newton step to the points, with the cameras fixed."""
        equations = self.build_normal_equations(poses, points)
        inverse = _build_block_diagonal(_invert_blocks(equations.point_hessian + 1e-9 * np.eye(3)))
        return points - (inverse @ equations.point_gradient).reshape(-1, 3)

    def build_normal_equations(self, poses: CameraPoses, points: Array) -> _NormalEquations:
        observations, photo_count = self.observations, len(poses.centres)
        photo_indices, point_indices = observations.photo_indices, observations.point_indices
        cameras = poses[photo_indices]
        residuals = cameras.project_points(points[point_indices]) - observations.image_points
        weights = 1 / (observations.pixel_sizes * _OBSERVATION_SIGMA)
        weights /= np.sqrt(1 + (np.hypot(*residuals.T) * weights / self.loss_scale) ** 2)
        pose_blocks, lens_blocks, point_blocks = (
            blocks * weights[:, None, None]
            for blocks in _compute_jacobians(cameras, points[point_indices])
        )
        residuals = (residuals * weights[:, None]).ravel()

        prior_hessian, prior_gradient = self._compute_prior_terms(poses)
        row_pointers = np.arange(len(weights) + 1)
        columns = [photo_indices, photo_count + self.priors.lens_indices[photo_indices]]
        camera_jacobian = sparse.bsr_array(
            (
                np.stack([pose_blocks, lens_blocks], 1).reshape(-1, 2, 6),
                np.column_stack(columns).ravel(),
                2 * row_pointers,
            ),
            shape=(len(residuals), 6 * len(prior_hessian)),
        )
        point_jacobian = sparse.bsr_array(
            (point_blocks, point_indices, row_pointers), shape=(len(residuals), points.size)
        )
        camera_transpose, point_transpose = camera_jacobian.T, point_jacobian.T
        point_hessian = (point_transpose @ point_jacobian).data
        point_gradient = (point_transpose @ residuals).reshape(-1, 3)
        point_hessian += np.eye(3) / self.point_prior.sigmas[:, None] ** 2
        point_gradient += self.point_prior.compute_residuals(points) / self.point_prior.sigmas
        return _NormalEquations(
            camera_transpose @ camera_jacobian + _build_block_diagonal(prior_hessian),
            camera_transpose @ residuals + prior_gradient.ravel(),
            point_hessian,
            point_gradient.ravel(),
            point_transpose @ camera_jacobian,
        )

    def apply_step(
        self, poses: CameraPoses, points: Array, equations: _NormalEquations, damping: float
    ) -> tuple[CameraPoses, Array]:
        """Solve the damped normal equations, and return the updated poses and points."""
        point_inverse = _build_block_diagonal(
            _invert_blocks(equations.point_hessian * (1 + damping * np.eye(3)) + 1e-9 * np.eye(3))
        )
        coupling = equations.point_camera_hessian
        scaled_coupling = point_inverse @ coupling
        scaled_gradient = point_inverse @ equations.point_gradient
        schur = (equations.camera_hessian - coupling.T @ scaled_coupling).tocsc()
        schur += sparse.diags_array(damping * schur.diagonal() + 1e-9)
        lu = splu(
            schur.tocsc(),
            permc_spec="MMD_AT_PLUS_A",
            diag_pivot_thresh=0,
            options={"SymmetricMode": True},
        )
        camera_step = lu.solve(coupling.T @ scaled_gradient - equations.camera_gradient)
        point_step = scaled_gradient + scaled_coupling @ camera_step
        pose_steps, lens_steps = np.split(camera_step.reshape(-1, 6), [len(poses.centres)])
        new_poses = CameraPoses(
            compute_rotation_matrices(pose_steps[:, :3]) @ poses.rotations,
            poses.centres + pose_steps[:, 3:],
            poses.intrinsics + lens_steps[self.priors.lens_indices],
        )
        return new_poses, points - point_step.reshape(-1, 3)

    def _compute_intrinsic_residuals(self, poses: CameraPoses) -> Array:
        first_indices = np.unique(self.priors.lens_indices, return_index=True)[1]
        return self.priors.intrinsics.compute_residuals(poses.intrinsics[first_indices])

    def _compute_pose_residuals(self, poses: CameraPoses) -> tuple[Array, Array]:
        """Return (photos, 5) residuals of east, north, up and the two gravity components.

        Also return, for each residual, the squared norm of its group: horizontal position,
        altitude or gravity. The robust loss applies per group.
        """
        centres = self.priors.centres.compute_residuals(poses.centres)
        gravity = self.priors.gravity.compute_residuals(-poses.rotations[:, :2, 2])
        residuals = np.hstack([centres, gravity])
        return residuals, np.add.reduceat(residuals**2, [0, 2, 3], axis=1)[:, [0, 0, 1, 2, 2]]

    def _compute_prior_terms(self, poses: CameraPoses) -> tuple[Array, Array]:
        """Return the (6, 6) Hessian blocks and gradients of the priors: poses, then lenses."""
        residuals, squared_norms = self._compute_pose_residuals(poses)
        weights = 1 / np.sqrt(1 + squared_norms / _PRIOR_LOSS_SCALE**2)
        jacobian = np.zeros((len(residuals), 5, 6))
        jacobian[:, :3, 3:] = np.eye(3) / self.priors.centres.sigmas[:, :, None]
        gravity = -poses.rotations[:, None, :, 2]
        jacobian[:, 3:, :3] = (
            np.cross(gravity, np.eye(3)[:2]) / self.priors.gravity.sigmas[:, :, None]
        )
        jacobian *= weights[:, :, None]
        lens_sigmas = self.priors.intrinsics.sigmas
        hessians = jacobian.transpose(0, 2, 1) @ jacobian, np.eye(6) / lens_sigmas[:, None] ** 2
        gradients = (
            np.einsum("nij,ni->nj", jacobian, residuals * weights),
            self._compute_intrinsic_residuals(poses) / lens_sigmas,
        )
        return np.concatenate(hessians), np.concatenate(gradients)


def _compute_jacobians(cameras: CameraPoses, points: Array) -> tuple[Array, Array, Array]:
    """Differentiate the projection by pose (n, 2, 6), intrinsics (n, 2, 6) and point (n, 2, 3)."""
    camera_points = cameras.transform_to_camera(points)
    depth = np.maximum(camera_points[:, 2:], 1e-3)
    undistorted = camera_points[:, :2] / depth
    focal_length, _, _, k1, k2, k3 = cameras.intrinsics.T
    r2, distortion = cameras.compute_distortion(undistorted)
    slope = 2 * (k1 + r2 * (2 * k2 + 3 * r2 * k3))
    d_undistorted = slope[:, None, None] * undistorted[:, :, None] * undistorted[:, None, :]
    d_undistorted += distortion[:, None, None] * np.eye(2)
    d_depth = -undistorted * (distortion + slope * (undistorted**2).sum(axis=1))[:, None]
    d_camera = np.dstack([d_undistorted, d_depth]) * (focal_length[:, None] / depth)[:, :, None]
    d_point = d_camera @ cameras.rotations
    d_intrinsics = np.empty((len(points), 2, 6))
    d_intrinsics[:, :, 0] = undistorted * distortion[:, None]
    d_intrinsics[:, :, 1:3] = np.eye(2)
    powers = focal_length[:, None] * np.column_stack([r2, r2 * r2, r2 * r2 * r2])
    d_intrinsics[:, :, 3:] = undistorted[:, :, None] * powers[:, None, :]
    d_pose = np.dstack([np.cross(camera_points[:, None, :], d_camera), -d_point])
    return d_pose, d_intrinsics, d_point


def compute_cauchy_loss(squared_residuals: Array, scale: float) -> Array:
    return scale**2 * np.log1p(squared_residuals / scale**2)


def _invert_blocks(blocks: Array) -> Array:
    """Invert symmetric (n, 3, 3) matrices by their adjugates, several times as fast as LAPACK."""
    adjugates = np.cross(blocks[:, [1, 2, 0]], blocks[:, [2, 0, 1]])
    determinants = (adjugates[:, 0] * blocks[:, 0]).sum(axis=1)
    # A singular block gets a zero inverse, so an unconstrained point does not move.
    return adjugates / np.where(determinants == 0, np.inf, determinants)[:, None, None]


def _build_block_diagonal(blocks: Array) -> sparse.bsr_array:
    count, size, _ = blocks.shape
    return sparse.bsr_array((blocks, np.arange(count), np.arange(count + 1)), (count * size,) * 2)
