"""Georeferencing of the relative 2D layout, which initialises the bundle adjustment."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from landlens.array_types import Array
from landlens.errors import InputError
from landlens.numerics.robust_regression import build_similarity_design, fit_least_median_squares
from landlens.orthomosaic.inputs.pose_priors import PosePriors
from landlens.orthomosaic.matching.feature_matcher import (
    PairMatch,
    convert_image_points_to_complex,
)
from landlens.orthomosaic.matching.view_graph import PlanarLayout, estimate_relative_layout
from landlens.orthomosaic.reconstruction.gps_errors import GpsError

# The maximum relative error of a component's scale and heading, as fitted to its anchors.
# Above it the tags are used; without altitude tags the fallback limit applies.
_MAX_RELATIVE_ERROR = 0.15
_FALLBACK_MAX_RELATIVE_ERROR = 0.5
_LOCAL_ANCHOR_COUNT = 16
_CONTROL_ACCURACY_M = 0.05
# As a fraction of the flying height: the error of the layout itself, from tilt and relief.
_MAX_RELATIVE_LAYOUT_ERROR = 0.1


def estimate_georeferenced_layout(
    priors: PosePriors,
    pair_matches: Sequence[PairMatch],
    max_relative_error: float = _MAX_RELATIVE_ERROR,
) -> PlanarLayout:
    """Transform each component to the local frame by its anchors: GPS, or else control points.

    Where the anchors do not determine scale and heading, the altitude and yaw tags do.
    """
    relative = estimate_relative_layout(priors.focal_lengths, pair_matches)
    positions, factors = np.full((2, len(priors)), np.nan, complex)
    underdetermined = []
    for component in np.unique(relative.components):
        members = np.flatnonzero(relative.components == component)
        source, target, accuracy = _collect_anchors(priors, relative, members)
        global_fit = _fit_similarity(source, target, accuracy / max_relative_error, accuracy)
        if global_fit is None:
            if len(source):
                underdetermined.append((members, source, target))
            continue
        local_accuracy = max(accuracy, _estimate_local_error(source, target))
        for index in members:
            # Drift accumulates along a chain of pairs, so prefer a fit to the nearest anchors.
            local_fit = None
            if len(source) > 2 * _LOCAL_ANCHOR_COUNT:
                nearest = np.argsort(abs(source - relative.positions[index]))[:_LOCAL_ANCHOR_COUNT]
                local_fit = _fit_similarity(
                    source[nearest], target[nearest], 20 * local_accuracy, 3 * accuracy
                )
            translation, factor = local_fit or global_fit
            positions[index] = translation + factor * relative.positions[index]
            factors[index] = factor * relative.factors[index]
    has_no_scale = np.isnan(factors).all() and np.isnan(priors.median_relative_altitude)
    if has_no_scale and max_relative_error < _FALLBACK_MAX_RELATIVE_ERROR:
        return estimate_georeferenced_layout(priors, pair_matches, _FALLBACK_MAX_RELATIVE_ERROR)

    tag_factors = _estimate_factors_from_tags(priors, factors) if underdetermined else factors
    for members, source, target in underdetermined:
        estimates = tag_factors[members] / relative.factors[members]
        factor = np.median(abs(estimates)) * np.exp(1j * np.angle(estimates.sum()))
        offsets = target - factor * source
        translation = np.median(offsets.real) + 1j * np.median(offsets.imag)
        positions[members] = translation + factor * relative.positions[members]
        factors[members] = factor * relative.factors[members]
    return PlanarLayout(relative.components, positions, factors, relative.pair_matches)


def estimate_layout_error(priors: PosePriors, layout: PlanarLayout) -> GpsError:
    """Return the error of the GPS positions, if it is too large to be that of the layout."""
    located = priors.has_position & (np.bincount(layout.components)[layout.components] > 2)
    error = GpsError.from_residuals((priors.positions - layout.positions)[located])
    max_sigma = _MAX_RELATIVE_LAYOUT_ERROR * np.nanmedian(abs(layout.factors)) if error.sigma else 0
    return error if error.sigma > max_sigma else GpsError()


def _estimate_local_error(source: Array, target: Array) -> float:
    """Return the typical residual of a similarity over neighbouring anchors."""
    if len(source) <= 2 * _LOCAL_ANCHOR_COUNT:
        return 0
    residuals = []
    for centre in source[:: len(source) // _LOCAL_ANCHOR_COUNT]:
        nearest = np.argsort(abs(source - centre))[:_LOCAL_ANCHOR_COUNT]
        design = build_similarity_design(source[nearest])
        residuals.append(target[nearest] - design @ np.linalg.lstsq(design, target[nearest])[0])
    return float(np.median(np.abs(residuals)))


def _collect_anchors(
    priors: PosePriors, layout: PlanarLayout, members: Array
) -> tuple[Array, Array, float]:
    """Return a component's anchors in its own frame and in the local frame, and their accuracy."""
    located = members[priors.has_position[members]]
    control = priors.control
    in_component = np.isin(control.photo_indices, members)
    if len(located) >= 2 or not in_component.any():
        accuracy = max((priors.photos[index].accuracy_m for index in located), default=0)
        return layout.positions[located], priors.positions[located], accuracy
    indices = control.photo_indices[in_component]
    image_points = convert_image_points_to_complex(control.image_points[in_component])
    offsets = image_points / priors.focal_lengths[indices]
    source = layout.positions[indices] + layout.factors[indices] * offsets
    return source, control.positions[in_component], _CONTROL_ACCURACY_M


def _fit_similarity(
    source: Array, target: Array, min_dispersion: float, accuracy: float
) -> tuple[complex, complex] | None:
    """Return (translation, factor), or None if the inlier anchors are too close together."""
    if len(source) < 2:
        return None
    (translation, factor), inlier_mask = fit_least_median_squares(
        build_similarity_design(source), target, 4 * accuracy
    )
    dispersion = np.linalg.norm(target[inlier_mask] - target[inlier_mask].mean())
    # The unit of the source frame is about one flying height.
    is_hovering = np.linalg.norm(source[inlier_mask] - source[inlier_mask].mean()) < 0.1
    return None if is_hovering or dispersion <= min_dispersion else (translation, factor)


def _estimate_factors_from_tags(priors: PosePriors, factors: Array) -> Array:
    """Estimate the NaN `factors` from tags, calibrated against the photos with known factors."""
    known_indices = np.flatnonzero(np.isfinite(factors))
    heights = priors.get_tag_values("relative_altitude_m")
    heights = np.where(heights > 2, heights, priors.median_relative_altitude)
    if len(known_indices):
        height_ratios = abs(factors[known_indices]) / heights[known_indices]
        median_height = float(np.median(abs(factors[known_indices])))
        heights = np.nan_to_num(heights * np.median(height_ratios), nan=median_height)
    elif np.isnan(heights).any():
        raise InputError(
            "Cannot determine the scale of the mosaic: the photos have no relative altitude tag, "
            "and no overlapping photos are far enough apart. Provide more photos, or at least "
            "two control points in `gcp`."
        )
    yaw_directions = [
        np.exp(-1j * np.radians(priors.get_tag_values(tag))) for tag in ("gimbal_yaw", "flight_yaw")
    ]
    steps = np.append(np.diff(priors.positions), np.nan)
    steps = np.where(np.isfinite(steps), steps, np.roll(steps, 1))
    course_directions = np.exp(1j * (np.angle(steps) - np.pi / 2))
    directions = np.ones(len(factors), complex)
    for index in np.flatnonzero(np.isnan(factors)):
        nearest = known_indices[np.argsort(abs(known_indices - index), kind="stable")[:5]]
        best_consistency = -1.0
        for candidate in (*yaw_directions, course_directions, np.ones(len(factors))):
            errors = factors[nearest] / abs(factors[nearest]) * np.conj(candidate[nearest])
            errors = errors[np.isfinite(errors)]
            correction = errors.mean() if len(errors) else 1e-3
            # Candidates are in order of preference; a later one must be clearly more consistent.
            if np.isfinite(candidate[index]) and abs(correction) > best_consistency + 0.02:
                best_consistency = abs(correction)
                directions[index] = candidate[index] * np.exp(1j * np.angle(correction))
    return directions * heights
