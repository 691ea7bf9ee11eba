"""Validation of feature matches, GPS positions and ground control against each other.

Robust estimators always return a solution. When most of the input is wrong, that solution has the
wrong position and scale, so these checks raise `InputError` instead.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from landlens.array_types import Array
from landlens.errors import InputError
from landlens.numerics.robust_regression import is_mirrored
from landlens.orthomosaic.inputs.photo_metadata import DEFAULT_GPS_ACCURACY_M
from landlens.orthomosaic.inputs.pose_priors import PosePriors
from landlens.orthomosaic.matching.feature_matcher import PairMatch
from landlens.orthomosaic.matching.view_graph import (
    estimate_relative_layout,
    find_largest_component,
)
from landlens.orthomosaic.reconstruction.ground_control import PolynomialTransform
from landlens.orthomosaic.reconstruction.sparse_reconstruction import SparseReconstruction

_MIN_PHOTO_COUNT = 4
# A fraction of the flying height.
_MAX_RELATIVE_MARK_SCATTER = 0.1
# Fractions of the dispersion of the GPS positions.
_MAX_RELATIVE_GPS_RESIDUAL, _MAX_RELATIVE_DEFORMATION = 0.8, 0.5


def validate_axis_order(priors: PosePriors, pair_matches: Sequence[PairMatch]) -> None:
    """Raise if the GPS positions are a mirror image of the layout that the matches imply."""
    layout = estimate_relative_layout(priors.focal_lengths, pair_matches)
    mask = priors.has_position & find_largest_component(layout.components)
    if mask.sum() >= _MIN_PHOTO_COUNT and is_mirrored(
        layout.positions[mask], priors.positions[mask], _compute_gps_tolerance(priors)
    ):
        raise InputError(
            "The photo positions are a mirror image of the layout of the matched photos. Check "
            "that each position has the easting or longitude first, with the correct sign."
        )


def validate_gps_residuals(priors: PosePriors, reconstruction: SparseReconstruction) -> None:
    """Raise if the GPS positions are unrelated to the layout. Inaccurate ones are valid."""
    mask = priors.has_position & (reconstruction.observation_counts > 0)
    if mask.sum() < _MIN_PHOTO_COUNT:
        return
    positions = priors.positions[mask]
    residual = np.median(abs(reconstruction.poses.positions[mask] - positions))
    dispersion = np.median(abs(positions - positions.mean()))
    if residual > max(_compute_gps_tolerance(priors), _MAX_RELATIVE_GPS_RESIDUAL * dispersion):
        raise InputError(
            f"The GPS positions do not follow the layout of the matched photos: their median "
            f"residual is {residual:.0f} m, and their dispersion {dispersion:.0f} m. Check that "
            "each position belongs to its photo, or set `gcp`."
        )


def validate_mark_scatter(observed: Array, surveyed: Array, flying_height: float) -> None:
    """Raise if the marks of a control point back-project to different ground positions."""
    scatters = [
        np.median(abs(np.diff(group)))
        for position in np.unique(surveyed)
        if len(group := observed[surveyed == position]) > 1
    ]
    if len(scatters) < 2:
        return
    scatter = np.quantile(scatters, 0.3, method="lower")
    if scatter > _MAX_RELATIVE_MARK_SCATTER * flying_height:
        raise InputError(
            f"Marks of the same control point are {scatter:.0f} m or more apart on the ground. "
            "Check that pixel_x and pixel_y are measured from the top left corner of these "
            "photos, at their current size."
        )


def validate_control_transform(
    priors: PosePriors, photo_mask: Array, transform: PolynomialTransform, point_count: int
) -> None:
    """Raise if `transform` scales or rotates the GPS track. Any translation is valid."""
    positions = priors.positions[photo_mask & priors.has_position]
    if len(positions) < 2:
        return
    deformation = np.std(transform.apply_forward(positions) - positions)
    tolerance = _compute_gps_tolerance(priors)
    if point_count > 2:
        # Redundant points that agree with each other are more credible than drifting GPS.
        tolerance = max(tolerance, _MAX_RELATIVE_DEFORMATION * float(np.std(positions)))
    if deformation > tolerance:
        raise InputError(
            f"The control points would scale or rotate the flight by {deformation:.0f} m relative "
            f"to its GPS positions; the maximum is {tolerance:.0f} m. Check their coordinates and "
            "marks, or add points so that an outlier can be identified."
        )


def _compute_gps_tolerance(priors: PosePriors) -> float:
    return 7 * max(float(np.median(priors.get_tag_values("accuracy_m"))), DEFAULT_GPS_ACCURACY_M)
