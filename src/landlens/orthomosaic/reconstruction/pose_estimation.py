"""Camera poses and a sparse point cloud from matched pairs of photos."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import compress

import numpy as np

from landlens.array_types import Array
from landlens.numerics.robust_regression import build_similarity_design, fit_least_median_squares
from landlens.orthomosaic.inputs.pose_priors import PosePriors
from landlens.orthomosaic.matching.feature_matcher import (
    PairMatch,
    convert_image_points_to_complex,
)
from landlens.orthomosaic.matching.view_graph import PlanarLayout
from landlens.orthomosaic.reconstruction.bundle_adjustment import (
    AdjustmentPriors,
    GaussianPrior,
    adjust_bundle,
)
from landlens.orthomosaic.reconstruction.camera_model import (
    CameraPoses,
    compute_rotation_matrices,
    convert_to_points,
    convert_to_positions,
)
from landlens.orthomosaic.reconstruction.gps_errors import GpsError, GpsErrors
from landlens.orthomosaic.reconstruction.initial_poses import (
    estimate_georeferenced_layout,
    estimate_layout_error,
)
from landlens.orthomosaic.reconstruction.sparse_reconstruction import SparseReconstruction
from landlens.orthomosaic.reconstruction.tie_points import (
    TieObservations,
    build_tracks,
    triangulate_points,
)

_MAX_REPROJECTION_ERROR_PX = 2.0
# In long sides.
_MAX_INITIAL_ERROR = 0.15
# Standard deviations of the intrinsics. That of the focal length is relative.
_INTRINSIC_SIGMAS = np.array([0.03, 0.005, 0.005, 0.1, 0.03, 0.003])
_INITIAL_TILT_SIGMA = np.radians(1.5)
_MIN_TILT_SIGMA = np.radians(0.3)
# A smaller apparent tilt can result from altitude noise.
_MIN_UNTAGGED_TILT_DEGREES = 8
# GPS altitudes that differ from the layout by this fraction of the flying height have drifted.
_MAX_RELATIVE_ALTITUDE_ERROR = 0.1
# The adjustment is repeated while the estimated GPS accuracy changes by more than this factor.
_MAX_SIGMA_CHANGE, _MAX_REWEIGHTING_COUNT = 1.5, 3


def estimate_poses(priors: PosePriors, pair_matches: Sequence[PairMatch]) -> SparseReconstruction:
    """Initialise and adjust the cameras, repeating without the pairs that remain outliers."""
    for remaining_attempts in (2, 1, 0):
        layout = estimate_georeferenced_layout(priors, pair_matches)
        is_registered = np.isfinite(layout.positions)
        pair_matches = [pair for pair in layout.pair_matches if is_registered[pair.first_index]]
        poses, nominal_priors, gps_errors = _initialise_poses(priors, layout)
        adjustment_priors = _weight_gps(priors, nominal_priors, gps_errors)
        elevations = adjustment_priors.ground_elevations.means
        if not pair_matches:
            indices, points = np.zeros(0, int), np.zeros((0, 3))
            empty = TieObservations(indices, indices, np.zeros((0, 2)), np.zeros(0))
            return SparseReconstruction(
                poses, is_registered, layout.components, elevations, empty, points, np.zeros(0)
            )
        observations, pair_edges = build_tracks(pair_matches)
        subset = _subsample_points(observations, pair_edges, max_points_per_pair=12)
        poses = _run_coarse_adjustment(poses, adjustment_priors, subset)
        errors = _compute_triangulation_errors(observations, poses, elevations)
        inlier_mask = [
            np.median(errors[edges].max(axis=1)) < 2 * _MAX_REPROJECTION_ERROR_PX
            for edges in pair_edges
        ]
        if all(inlier_mask) or not remaining_attempts:
            break
        pair_matches = list(compress(pair_matches, inlier_mask))

    is_valid = errors < 3 * _MAX_REPROJECTION_ERROR_PX
    subset = _subsample_points(observations, pair_edges, max_points_per_pair=50, valid=is_valid)
    if subset.point_count:
        matched_indices = np.unique(subset.photo_indices)
        points, _ = triangulate_points(subset, poses, elevations)
        gps_errors = _estimate_gps_errors(priors, nominal_priors, poses, matched_indices)
        for _ in range(_MAX_REWEIGHTING_COUNT):
            adjustment_priors = _weight_gps(priors, nominal_priors, gps_errors)
            adjustment_priors = _update_tilt_prior(adjustment_priors, poses, matched_indices)
            poses, points = adjust_bundle(
                poses, points, subset, adjustment_priors, loss_scale=2.0, max_iterations=10
            )
            gps_errors = _estimate_gps_errors(priors, nominal_priors, poses, matched_indices)
            sigmas = _weight_gps(priors, nominal_priors, gps_errors).centres.sigmas
            if _is_similar(sigmas, adjustment_priors.centres.sigmas):
                break
    poses = _align_to_control(priors, layout.components, poses, elevations)
    for max_error in (3 * _MAX_REPROJECTION_ERROR_PX, _MAX_REPROJECTION_ERROR_PX):
        errors = _compute_triangulation_errors(observations, poses, elevations)
        observations, _ = observations.select_observations(errors < max_error)
    points, angles = triangulate_points(observations, poses, elevations)
    return SparseReconstruction(
        poses,
        is_registered,
        layout.components,
        elevations,
        observations,
        points,
        angles,
        gps_errors,
        adjustment=(adjustment_priors, subset) if subset.point_count else None,
    )


def estimate_untagged_tilt(priors: PosePriors, reconstruction: SparseReconstruction) -> float:
    """Return the forward tilt in degrees of a camera without a pitch tag, or 0 if insignificant.

    Under a nadir prior, such a camera is reconstructed with an altitude drift along every strip.
    """
    poses = reconstruction.poses
    forward_steps = (np.diff(poses.positions) * np.exp(-1j * poses.headings[:-1])).imag
    altitude_drifts = np.diff(priors.altitude_prior[0] - poses.centres[:, 2])
    is_untagged = np.isnan(priors.get_tag_values("pitch")) & reconstruction.is_registered
    valid = is_untagged[1:] & (np.diff(reconstruction.components) == 0)
    valid &= np.isfinite(altitude_drifts)
    # A drift of the GPS altitude leaves the reconstruction level.
    altitude_drifts = np.minimum(
        altitude_drifts * np.sign(forward_steps), 2 * abs(np.diff(poses.centres[:, 2]))
    )
    valid &= abs(forward_steps) > 0.05 * reconstruction.flying_heights[1:]
    tilts = np.degrees(np.arctan(altitude_drifts[valid] / abs(forward_steps[valid])))
    is_significant = len(tilts) >= 4 and np.quantile(tilts, 0.2) > _MIN_UNTAGGED_TILT_DEGREES
    return float(np.median(tilts)) if is_significant else 0.0


def _compute_triangulation_errors(
    observations: TieObservations, poses: CameraPoses, ground_elevations: Array
) -> Array:
    points, _ = triangulate_points(observations, poses, ground_elevations)
    return observations.compute_reprojection_errors(poses, points)


def _estimate_gps_errors(
    priors: PosePriors, nominal: AdjustmentPriors, poses: CameraPoses, photo_indices: Array
) -> GpsErrors:
    residuals = (nominal.centres.means - poses.centres)[photo_indices]
    has_altitude = np.isfinite(priors.altitude_prior[0])[photo_indices]
    return GpsErrors(
        GpsError.from_residuals(
            convert_to_positions(residuals[priors.has_position[photo_indices]])
        ),
        GpsError.from_residuals(residuals[has_altitude, 2]),
    )


def _weight_gps(
    priors: PosePriors, nominal: AdjustmentPriors, errors: GpsErrors
) -> AdjustmentPriors:
    """Widen the priors of the camera centres by the errors that exceed the tagged accuracy."""
    horizontal = errors.horizontal.inflate_sigmas(priors.get_tag_values("accuracy_m"))
    vertical = errors.vertical.inflate_sigmas(priors.altitude_prior[1])
    sigmas = np.maximum(nominal.centres.sigmas, np.column_stack([horizontal, horizontal, vertical]))
    return nominal._replace(centres=nominal.centres._replace(sigmas=sigmas))


def _is_similar(sigmas: Array, previous_sigmas: Array) -> bool:
    is_finite = np.isfinite(sigmas)
    ratios = sigmas[is_finite] / previous_sigmas[is_finite]
    return bool((abs(np.log(ratios)) < np.log(_MAX_SIGMA_CHANGE)).all())


def _initialise_poses(
    priors: PosePriors, layout: PlanarLayout
) -> tuple[CameraPoses, AdjustmentPriors, GpsErrors]:
    """Return the initial poses, the priors at their tagged accuracy, and any gross GPS errors."""
    is_registered = np.isfinite(layout.positions)
    positions = np.where(is_registered, layout.positions, 0)
    factors = np.where(is_registered, layout.factors, 1)
    heights = abs(factors)
    altitudes, altitude_sigmas = priors.altitude_prior
    has_altitude = is_registered & np.isfinite(altitudes)
    vertical_error = GpsError()
    if has_altitude.any():
        altitudes = altitudes - np.median((altitudes - heights)[has_altitude])
        # An altitude that implies a ground elevation far from the median is a GPS outlier.
        has_altitude &= abs(altitudes - heights) < 3 * np.median(heights[is_registered])
        error = GpsError.from_residuals((altitudes - heights)[has_altitude])
        max_sigma = _MAX_RELATIVE_ALTITUDE_ERROR * np.median(heights[is_registered])
        if priors.can_altitude_drift and error.sigma > max_sigma:
            vertical_error = error
    altitudes = np.where(has_altitude, altitudes, heights)
    initial_altitudes = heights if vertical_error.sigma else altitudes
    poses = CameraPoses.from_angles(
        convert_to_points(positions, initial_altitudes),
        np.angle(factors),
        priors.get_tag_values("pitch"),
        priors.focal_lengths,
    )

    # A component with fewer than two GPS positions is a free network. A weak prior at its
    # initial estimate fixes the gauge.
    has_position = priors.has_position & is_registered
    is_free = np.bincount(layout.components, has_position)[layout.components] < 2
    gauge_sigmas = np.where(is_free, 0.3 * heights, np.inf)
    horizontal_sigmas = np.where(has_position, priors.get_tag_values("accuracy_m"), gauge_sigmas)
    vertical_sigmas = np.where(has_altitude, altitude_sigmas, gauge_sigmas)
    centres = GaussianPrior(
        convert_to_points(np.where(has_position, priors.positions, positions), altitudes),
        np.column_stack([horizontal_sigmas, horizontal_sigmas, vertical_sigmas]),
    )
    tilt_sigmas = np.full((len(positions), 2), _INITIAL_TILT_SIGMA)
    gravity = GaussianPrior(-poses.rotations[:, :2, 2], tilt_sigmas)

    _, first_indices, lens_indices = np.unique(
        priors.get_tag_values("camera_id"), return_index=True, return_inverse=True
    )
    is_default_focal_length = np.isnan(priors.get_tag_values("focal_length")[first_indices])
    sigmas = np.tile(_INTRINSIC_SIGMAS, (len(first_indices), 1))
    sigmas[:, 0] *= priors.focal_lengths[first_indices] * np.where(is_default_focal_length, 5, 1)
    intrinsics = GaussianPrior(poses.intrinsics[first_indices], sigmas)
    ground_elevations = GaussianPrior(
        initial_altitudes - heights, heights * np.where(is_free, 0.05, 0.3)
    )
    poses = CameraPoses(poses.rotations, poses.centres, intrinsics.means[lens_indices])
    nominal = AdjustmentPriors(centres, gravity, intrinsics, lens_indices, ground_elevations)
    return poses, nominal, GpsErrors(estimate_layout_error(priors, layout), vertical_error)


def _subsample_points(
    observations: TieObservations,
    pair_edges: Sequence[Array],
    max_points_per_pair: int,
    valid: Array | bool = True,
) -> TieObservations:
    """Limit the tie points of each pair; more would add run time but little accuracy."""
    point_indices, point_count = observations.point_indices, observations.point_count
    valid = np.broadcast_to(valid, point_indices.shape)
    # Prefer long tracks. One random order for all pairs makes them select the same points.
    track_lengths = np.bincount(point_indices).clip(max=4)
    priorities = track_lengths + 2 * np.random.default_rng(0).random(point_count)
    is_selected = np.zeros(point_count, bool)
    for edges in pair_edges:
        candidates = point_indices[edges[valid[edges].all(axis=1), 0]]
        is_selected[candidates[np.argsort(-priorities[candidates])[:max_points_per_pair]]] = True
    return observations.select_observations(is_selected[point_indices] & valid)[0]


def _run_coarse_adjustment(
    poses: CameraPoses, priors: AdjustmentPriors, observations: TieObservations
) -> CameraPoses:
    """Adjust with fixed intrinsics first, so that they do not absorb the initial pose errors."""
    indices = observations.photo_indices
    elevations = priors.ground_elevations.means[indices]
    points = observations.average_by_point(
        poses[indices].back_project(observations.image_points, elevations)
    )
    # A false match would converge to a point near a camera, where it has high leverage.
    errors = observations.compute_reprojection_errors(poses, points) * observations.pixel_sizes
    observations, retained_indices = observations.select_observations(errors < _MAX_INITIAL_ERROR)
    if not observations.point_count:
        return poses
    fixed_intrinsics = priors.intrinsics._replace(sigmas=priors.intrinsics.sigmas / 1000)
    poses, points = adjust_bundle(
        poses,
        points[retained_indices],
        observations,
        priors._replace(intrinsics=fixed_intrinsics),
        loss_scale=30.0,
        max_iterations=8,
    )
    return adjust_bundle(poses, points, observations, priors, loss_scale=3.0, max_iterations=10)[0]


def _update_tilt_prior(
    priors: AdjustmentPriors, poses: CameraPoses, matched_indices: Array
) -> AdjustmentPriors:
    """Set the standard deviation of the tilt prior to the scatter of the adjusted tilts.

    Errors in the intrinsics deform the block into a dome, which enlarges the ground by several
    percent and makes the tilts vary linearly with position. A tight tilt prior suppresses that.
    """
    if len(matched_indices) < 6:
        return priors
    cameras = poses[matched_indices]
    camera_errors = -cameras.rotations[:, :2, 2] - priors.gravity.means[matched_indices]
    map_errors = convert_image_points_to_complex(camera_errors) * np.exp(1j * cameras.headings)
    design = build_similarity_design(cameras.positions)
    scatter = np.median(abs(map_errors - design @ np.linalg.lstsq(design, map_errors)[0]))
    sigmas = np.full_like(priors.gravity.sigmas, max(scatter, _MIN_TILT_SIGMA))
    return priors._replace(gravity=GaussianPrior(priors.gravity.means, sigmas))


def _align_to_control(
    priors: PosePriors, components: Array, poses: CameraPoses, ground_elevations: Array
) -> CameraPoses:
    """Transform each adjusted free network onto its control points with a similarity."""
    control = priors.control
    rotations, centres = poses.rotations.copy(), poses.centres.copy()
    for component in np.unique(components[control.photo_indices]):
        members = components == component
        in_component = members[control.photo_indices]
        targets = control.positions[in_component]
        if priors.has_position[members].sum() >= 2 or len(np.unique(targets)) < 2:
            continue
        indices = control.photo_indices[in_component]
        points = poses[indices].back_project(
            control.image_points[in_component], ground_elevations[indices]
        )
        design = build_similarity_design(convert_to_positions(points))
        (translation, factor), _ = fit_least_median_squares(design, targets, 0.2)
        elevations = ground_elevations[members]
        altitudes = elevations + (centres[members, 2] - elevations) * abs(factor)
        positions = translation + factor * convert_to_positions(centres[members])
        centres[members] = convert_to_points(positions, altitudes)
        rotations[members] @= compute_rotation_matrices(np.array([[0, 0, -np.angle(factor)]]))
    return CameraPoses(rotations, centres, poses.intrinsics)
