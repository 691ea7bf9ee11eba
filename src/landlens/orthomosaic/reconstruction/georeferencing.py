"""The position, scale and vertical datum of a reconstruction, with their uncertainty."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from landlens.array_types import Array
from landlens.errors import InputError
from landlens.orthomosaic.inputs.pose_priors import ControlObservations, PosePriors
from landlens.orthomosaic.matching.view_graph import find_largest_component
from landlens.orthomosaic.reconstruction import consistency_checks
from landlens.orthomosaic.reconstruction.camera_model import convert_to_positions
from landlens.orthomosaic.reconstruction.control_adjustment import (
    adjust_to_control,
    intersect_marks,
)
from landlens.orthomosaic.reconstruction.ground_control import (
    CheckPoint,
    ControlFit,
    PolynomialTransform,
    fit_ground_control,
    summarise_check_points,
)
from landlens.orthomosaic.reconstruction.sparse_reconstruction import SparseReconstruction
from landlens.orthomosaic.reconstruction.terrain_model import TerrainModel, fit_terrain

# In standard deviations: 90 % of a normal distribution in one and in two dimensions.
_INTERVAL_FACTOR, _RADIUS_FACTOR = 1.645, 2.146
# Relative standard deviations of the scale: from the height above take-off, and without it.
_ALTITUDE_SCALE_SIGMA, _MAX_SCALE_SIGMA = 0.06, 0.5
# A GPS scale that is more precise than this is not combined with the height above take-off.
_MIN_COMBINED_SCALE_SIGMA = 0.03


class Georeferencing(NamedTuple):
    """A reconstruction in its final position."""

    reconstruction: SparseReconstruction
    terrain: TerrainModel
    control_fit: ControlFit | None
    # Added to an elevation of the reconstruction to give one in `vertical_datum`.
    elevation_offset: float
    vertical_datum: str
    # The radius and the relative half-width that hold the error with a probability of 90 %.
    position_uncertainty_m: float
    scale_uncertainty: float
    check_points: Sequence[CheckPoint] = ()

    @property
    def transform(self) -> PolynomialTransform:
        return self.control_fit.transform if self.control_fit else PolynomialTransform()


def georeference_block(
    priors: PosePriors,
    reconstruction: SparseReconstruction,
    terrain: TerrainModel,
    is_used: Array,
    boundary: Array,
    pixel_size_m: float,
    order: int | None,
) -> Georeferencing:
    """Position the block by its control points or else by GPS, and evaluate the check points.

    `boundary` are positions around the footprints. With `order`, the control points determine a
    polynomial transform instead of entering the adjustment.
    """
    result = _georeference_by_gps(priors, reconstruction, terrain, is_used)
    control = priors.control.select_marks(is_used[priors.control.photo_indices])
    if control.marks:
        fit = _fit_marks(priors, result, control, is_used, boundary, pixel_size_m, order)
        result = _apply_control(result, control, fit, is_used, pixel_size_m, order is None)
    if not priors.check.marks:
        return result
    check = priors.check.select_marks(is_used[priors.check.photo_indices])
    if not check.marks:
        raise InputError("No point of `check_points` is marked in a photo of the mosaic.")
    horizontal, vertical = _compute_residuals(result, check)
    return result._replace(check_points=summarise_check_points(check.marks, horizontal, vertical))


def _georeference_by_gps(
    priors: PosePriors, reconstruction: SparseReconstruction, terrain: TerrainModel, is_used: Array
) -> Georeferencing:
    error, accuracies = reconstruction.gps_errors.horizontal, priors.get_tag_values("accuracy_m")
    located = is_used & priors.has_position
    located[is_used] &= find_largest_component(reconstruction.components[is_used])
    sigma = float(np.median(error.inflate_sigmas(accuracies)))
    scale_sigma = _compute_scale_sigma(reconstruction.poses.positions[located], sigma)

    poses, tagged_heights = reconstruction.poses, priors.get_tag_values("relative_altitude_m")
    heights = poses.centres[:, 2] - terrain.interpolate_elevations(poses.positions)
    has_height = located & (tagged_heights > 2) & (heights > 0)
    if has_height.any() and scale_sigma > _MIN_COMBINED_SCALE_SIGMA:
        log_ratio = float(np.median(np.log(tagged_heights[has_height] / heights[has_height])))
        total_sigma = math.hypot(scale_sigma, _ALTITUDE_SCALE_SIGMA)
        # A larger difference means that the take-off point is not level with the site.
        if abs(log_ratio) < 3 * total_sigma:
            scale = math.exp(log_ratio * (scale_sigma / total_sigma) ** 2)
            centre = np.append(poses.centres[is_used, :2].mean(axis=0), 0)
            reconstruction = reconstruction.apply_similarity(
                scale * np.eye(3), (1 - scale) * centre
            )
            terrain = fit_terrain(reconstruction, is_used)
            scale_sigma *= _ALTITUDE_SCALE_SIGMA / total_sigma

    offsets = (priors.get_tag_values("altitude_m") - reconstruction.poses.centres[:, 2])[is_used]
    offsets = offsets[np.isfinite(offsets)]
    return Georeferencing(
        reconstruction,
        terrain,
        control_fit=None,
        elevation_offset=float(np.median(offsets)) if len(offsets) else 0.0,
        vertical_datum="GPS altitude" if len(offsets) else "arbitrary",
        # Averaging does not reduce it, because most of a GPS error is common to the whole flight.
        position_uncertainty_m=_RADIUS_FACTOR * max(error.sigma, float(np.median(accuracies))),
        scale_uncertainty=_INTERVAL_FACTOR * min(scale_sigma, _MAX_SCALE_SIGMA),
    )


def _compute_scale_sigma(anchors: Array, position_sigma: float) -> float:
    dispersion = float(np.linalg.norm(anchors - anchors.mean())) if len(anchors) else 0
    return position_sigma / max(dispersion, 1e-6)


def _fit_marks(
    priors: PosePriors,
    block: Georeferencing,
    control: ControlObservations,
    is_used: Array,
    boundary: Array,
    pixel_size_m: float,
    order: int | None,
) -> ControlFit:
    """Fit a horizontal transform, which identifies the outlier marks, and validate it."""
    reconstruction = block.reconstruction
    observed = convert_to_positions(intersect_marks(control, reconstruction, block.terrain).points)
    is_connected = find_largest_component(reconstruction.components)[control.photo_indices]
    flying_height = float(np.median(reconstruction.flying_heights[is_used]))
    consistency_checks.validate_mark_scatter(
        observed[is_connected], control.positions[is_connected], flying_height
    )
    fit = fit_ground_control(
        control.marks,
        observed,
        control.positions,
        boundary,
        order=order,
        pixel_size_m=pixel_size_m,
        has_gps=bool(priors.has_position.any()),
    )
    consistency_checks.validate_control_transform(
        priors, is_used, fit.transform, len(fit.inlier_positions)
    )
    return fit


def _apply_control(
    block: Georeferencing,
    control: ControlObservations,
    fit: ControlFit,
    is_used: Array,
    pixel_size_m: float,
    is_adjusted: bool,
) -> Georeferencing:
    inliers = control.select_marks(fit.inlier_mask)
    observed = intersect_marks(inliers, block.reconstruction, block.terrain).points
    if (has_height := np.isfinite(inliers.elevations)).any():
        offset = float(np.median((inliers.elevations - observed[:, 2])[has_height]))
        block = block._replace(elevation_offset=offset, vertical_datum="control point heights")
    is_translation, sigma = fit.transform.transform_type == "shift", 0.0
    if is_adjusted:
        inliers = inliers._replace(elevations=inliers.elevations - block.elevation_offset)
        reconstruction, sigma = adjust_to_control(
            block.reconstruction, inliers, observed, is_translation
        )
        terrain = fit_terrain(reconstruction, is_used)
        block = block._replace(reconstruction=reconstruction, terrain=terrain)
        parameter_count = 1 if is_translation else 2
        fit = fit._replace(transform=PolynomialTransform(), name="bundle adjustment")
    else:
        parameter_count = len(fit.transform.coefficients)
    horizontal, vertical = _compute_residuals(block._replace(control_fit=fit), control)
    anchors = fit.inlier_positions
    fit = fit._replace(
        residuals=horizontal,
        vertical_residuals=vertical,
        is_redundant=len(anchors) > parameter_count,
    )
    redundancy = max(len(anchors) - parameter_count, 1) / len(anchors)
    sigma = max(fit.rms_m / math.sqrt(2 * redundancy), sigma, pixel_size_m)
    scale_uncertainty = block.scale_uncertainty
    if not is_translation:
        scale_uncertainty = _INTERVAL_FACTOR * _compute_scale_sigma(anchors, sigma)
    # The error of the scale and of the heading grows with the distance from the control.
    distance = float(np.median(abs(block.reconstruction.poses.positions[is_used] - anchors.mean())))
    return block._replace(
        control_fit=fit,
        position_uncertainty_m=math.hypot(_RADIUS_FACTOR * sigma, scale_uncertainty * distance),
        scale_uncertainty=scale_uncertainty,
    )


def _compute_residuals(block: Georeferencing, control: ControlObservations) -> tuple[Array, Array]:
    """Return surveyed minus mapped positions and elevations; the latter NaN if unmeasured."""
    points, is_triangulated = intersect_marks(control, block.reconstruction, block.terrain)
    horizontal = control.positions - block.transform.apply_forward(convert_to_positions(points))
    vertical = control.elevations - points[:, 2] - block.elevation_offset
    return horizontal, np.where(is_triangulated, vertical, np.nan)
