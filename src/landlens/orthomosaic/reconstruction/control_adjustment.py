"""Bundle adjustment with ground control points, and the intersection of marked points."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from landlens.array_types import Array
from landlens.numerics.reweighted_least_squares import (
    compute_cauchy_weights,
    fit_reweighted_least_squares,
)
from landlens.numerics.robust_regression import build_similarity_design
from landlens.orthomosaic.inputs.pose_priors import ControlObservations
from landlens.orthomosaic.reconstruction.bundle_adjustment import (
    GaussianPrior,
    adjust_bundle,
    compute_cauchy_loss,
)
from landlens.orthomosaic.reconstruction.camera_model import (
    CameraPoses,
    compute_rotation_matrices,
    convert_to_points,
    convert_to_positions,
)
from landlens.orthomosaic.reconstruction.sparse_reconstruction import SparseReconstruction
from landlens.orthomosaic.reconstruction.terrain_model import TerrainModel
from landlens.orthomosaic.reconstruction.tie_points import (
    MIN_TRIANGULATION_ANGLE,
    TieObservations,
    triangulate_points,
)

# The accuracy of a survey-grade receiver, in metres.
_MIN_CONTROL_SIGMA_M = 0.02
_SIGMA_REDUCTION_FACTOR = 3
# The increase of the reprojection cost, per control point, up to which the photos agree.
_MAX_COST_INCREASE = 30
_LOSS_SCALE = 2.0
# In long sides. Marks that miss their common intersection by more are not of one point.
_MAX_INTERSECTION_ERROR = 0.004
# The standard deviation of the slope of a block without control.
_BLOCK_SLOPE_SIGMA = np.radians(1)
# Equal heights on a steeper slope are placeholders.
_MAX_LEVEL_SLOPE = np.radians(1)


class MarkIntersections(NamedTuple):
    """Per mark, where its ray meets the other rays of its point, or else the terrain."""

    points: Array
    is_triangulated: Array


class ControlAdjustment(NamedTuple):
    """An adjusted reconstruction, and the horizontal accuracy that its control was given."""

    reconstruction: SparseReconstruction
    sigma_m: float


def intersect_marks(
    control: ControlObservations, reconstruction: SparseReconstruction, terrain: TerrainModel
) -> MarkIntersections:
    """Back-project each mark. Triangulation also locates a point on a roof or a wall."""
    poses, observations = reconstruction.poses, _convert_to_observations(control)
    points, angles = triangulate_points(observations, poses, reconstruction.ground_elevations)
    errors = observations.compute_reprojection_errors(poses, points) * observations.pixel_sizes
    is_consistent = observations.average_by_point(errors) < _MAX_INTERSECTION_ERROR
    indices, cameras = observations.point_indices, poses[control.photo_indices]
    is_triangulated = (is_consistent & (angles > MIN_TRIANGULATION_ANGLE))[indices]
    ground_elevations = terrain.back_project(cameras, control.image_points)[:, 2]
    elevations = np.where(is_triangulated, points[indices, 2], ground_elevations)
    return MarkIntersections(
        cameras.back_project(control.image_points, elevations), is_triangulated
    )


def adjust_to_control(
    reconstruction: SparseReconstruction,
    control: ControlObservations,
    observed: Array,
    is_translation: bool,
) -> ControlAdjustment:
    """Move the block onto `control`, then adjust it with the control points as observations.

    `observed` are the (marks, 3) intersections, and the elevations of `control` are in the same
    datum. With `is_translation`, GPS keeps determining the scale and the heading.

    The accuracy of the survey is unknown. Its standard deviation is reduced step by step, until
    the photos disagree with the result.
    """
    marks = _convert_to_observations(control)
    surveyed = marks.average_by_point(convert_to_points(control.positions, control.elevations))
    observed = marks.average_by_point(observed)
    matrix, translation = _fit_block_transform(observed, surveyed, is_translation)
    reconstruction = reconstruction.apply_similarity(matrix, translation)
    aligned = observed @ matrix.T + translation
    residuals, has_height = surveyed - aligned, np.isfinite(surveyed[:, 2])
    sigmas = np.full(3, np.sqrt(np.mean(residuals[:, :2] ** 2)))
    sigmas[2] = (
        max(np.median(abs(residuals[has_height, 2])) * 1.5, sigmas[0]) if has_height.any() else 0
    )
    sigmas = np.maximum(sigmas, _MIN_CONTROL_SIGMA_M)
    is_level = not has_height.any() or np.ptp(surveyed[has_height, 2]) == 0
    factors = np.array([_SIGMA_REDUCTION_FACTOR] * 2 + [1 if is_level else _SIGMA_REDUCTION_FACTOR])

    if reconstruction.adjustment is None:
        return ControlAdjustment(reconstruction, float(sigmas[0]))
    priors, ties = reconstruction.adjustment
    observations = ties.append_points(marks)
    poses = reconstruction.poses
    points = np.vstack(
        [triangulate_points(ties, poses, priors.ground_elevations.means)[0], aligned]
    )
    max_cost, accepted_sigma = np.inf, float(sigmas[0])
    while True:
        # A point that stays far from its coordinates is probably misrecorded.
        errors = np.where(np.isfinite(surveyed), surveyed - points[ties.point_count :], np.inf)
        point_sigmas = np.hypot(sigmas, errors / _SIGMA_REDUCTION_FACTOR)
        control_prior = GaussianPrior(np.nan_to_num(surveyed), point_sigmas)
        new_poses, points = adjust_bundle(
            poses, points, observations, priors._replace(control=control_prior), _LOSS_SCALE, 8
        )
        cost = _compute_reprojection_cost(observations, new_poses, points)
        if cost > max_cost:
            break
        max_cost = min(max_cost, cost + _MAX_COST_INCREASE * len(surveyed))
        poses, accepted_sigma = new_poses, float(sigmas[0])
        if ((reduced := np.maximum(sigmas / factors, _MIN_CONTROL_SIGMA_M)) == sigmas).all():
            break
        sigmas = reduced
    return ControlAdjustment(reconstruction.replace_poses(poses), accepted_sigma)


def _convert_to_observations(control: ControlObservations) -> TieObservations:
    point_indices = np.unique(control.positions, return_inverse=True)[1]
    return TieObservations(
        control.photo_indices, point_indices, control.image_points, control.pixel_sizes
    )


def _compute_reprojection_cost(
    observations: TieObservations, poses: CameraPoses, points: Array
) -> float:
    errors = observations.compute_reprojection_errors(poses, points)
    return float(compute_cauchy_loss(errors**2, _LOSS_SCALE).sum())


def _fit_block_transform(
    observed: Array, surveyed: Array, is_translation: bool
) -> tuple[Array, Array]:
    """Return the (3, 3) matrix and the translation of a 3D similarity onto `surveyed`."""
    source, target = convert_to_positions(observed), convert_to_positions(surveyed)
    factor = 1 + 0j
    if not is_translation:
        factor = np.linalg.lstsq(build_similarity_design(source), target)[0][1]
    matrix = abs(factor) * compute_rotation_matrices(np.array([[0, 0, np.angle(factor)]]))[0]
    differences = surveyed - observed @ matrix.T
    has_height = np.isfinite(surveyed[:, 2])
    if not is_translation and has_height.sum() >= 3:
        horizontal_rms = np.sqrt(differences[:, :2].var(axis=0).sum())
        east, north = _fit_slope(surveyed[has_height], differences[has_height, 2], horizontal_rms)
        if np.ptp(surveyed[has_height, 2]) > 0 or np.hypot(east, north) < _MAX_LEVEL_SLOPE:
            matrix = compute_rotation_matrices(np.array([[north, -east, 0]]))[0] @ matrix
            differences = surveyed - observed @ matrix.T
    vertical_offset = np.median(differences[has_height, 2]) if has_height.any() else 0
    return matrix, np.append(differences[:, :2].mean(axis=0), vertical_offset)


def _fit_slope(points: Array, differences: Array, min_sigma: float) -> Array:
    """Return the east and north gradients of `differences`, shrunk to zero if they are noisy."""
    design = np.column_stack([points[:, :2] - points[:, :2].mean(axis=0), np.ones(len(points))])
    residuals = differences - design @ np.linalg.lstsq(design, differences)[0]
    sigma = max(2 * float(np.median(abs(residuals))), min_sigma, _MIN_CONTROL_SIGMA_M)
    return fit_reweighted_least_squares(
        design,
        differences,
        lambda residuals: compute_cauchy_weights(residuals, 2 * sigma),
        iteration_count=5,
        penalty=np.diag([1, 1, 0]) * (sigma / _BLOCK_SLOPE_SIGMA) ** 2,
    )[:2]
