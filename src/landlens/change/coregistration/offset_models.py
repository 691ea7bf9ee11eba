"""Translation, affine and local models of tile offsets, selected by cross-validation."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import combinations
from typing import Literal

import numpy as np

from landlens.array_types import Array
from landlens.change.coregistration.tile_matching import TileMatches

ModelName = Literal["translation", "affine", "local"]

# Maximum prediction error of an inlier tile, in pixels.
_INLIER_TOLERANCE = 1.5
# Maximum distance of a local offset from the affine model, in pixels.
_MAX_LOCAL_OFFSET = 6.0
# Maximum rotation in radians, or relative scale error. Tiles no longer correlate beyond it.
_MAX_DISTORTION = 0.06
_MIN_INLIER_COUNTS = {"affine": 5, "local": 12}
# A more flexible model must reduce the squared cross-validation error by this factor, and by the
# square of this many pixels per tile.
_MAX_ERROR_RATIO, _MIN_IMPROVEMENT = 0.5, 0.12
# Prior variances of the Gaussian process, relative to the variance of a measured offset.
_AFFINE_VARIANCE, _LOCAL_VARIANCE = 1e7, 50.0
# Correlation length of local offsets, as a fraction of the scene's size.
_LOCAL_LENGTH = 0.25


@dataclass(frozen=True, eq=False)
class OffsetModel:
    """The offset of `after` from `before` as a function of position, both as (x, y) in pixels.

    The affine and local models are Gaussian processes: `translation` plus a sum of kernels that
    are centred on the inlier `positions`.
    """

    name: ModelName
    translation: Array
    positions: Array
    weights: Array
    scene_size: float

    def predict_offsets(self, positions: Array) -> Array:
        """Return the (points, 2) offsets at (points, 2) `positions`."""
        kernel = _compute_kernel(self.name, positions, self.positions, self.scene_size)
        return self.translation + kernel @ self.weights


def fit_offset_model(matches: TileMatches, scene_size: float) -> tuple[OffsetModel, Array]:
    """Return the simplest model that predicts omitted tiles well, and its inlier mask.

    `matches` must not be empty.
    """
    positions, offsets = matches.positions, matches.offsets
    is_neighbour = np.linalg.norm(offsets[:, None] - offsets, axis=-1) <= _INLIER_TOLERANCE
    inlier_mask = is_neighbour[np.argmax(is_neighbour @ matches.peak_heights)]
    translation = np.median(offsets[inlier_mask], axis=0)
    model = OffsetModel("translation", translation, np.empty((0, 2)), np.empty((0, 2)), scene_size)
    errors = np.linalg.norm(offsets - translation, axis=1)
    affine_errors = _find_affine_consensus(positions, offsets)
    tolerances: dict[ModelName, float] = {"affine": _INLIER_TOLERANCE, "local": _MAX_LOCAL_OFFSET}
    for name, tolerance in tolerances.items():
        fit = _fit_gaussian_process(name, matches, affine_errors <= tolerance, scene_size)
        if fit and _is_improvement(errors, fit[1]):
            model, errors = fit
            inlier_mask = errors <= _INLIER_TOLERANCE
    return model, inlier_mask


def _find_affine_consensus(positions: Array, offsets: Array) -> Array:
    """Return each tile's error under the best affine model through any three tiles."""
    triples = np.array(list(combinations(range(len(positions)), 3)), int).reshape(-1, 3)
    design = np.column_stack([positions, np.ones(len(positions))])
    triples = triples[np.abs(np.linalg.det(design[triples])) > 1]
    coefficients = np.linalg.solve(design[triples], offsets[triples])
    coefficients = coefficients[np.abs(coefficients[:, :2]).max(axis=(1, 2)) <= _MAX_DISTORTION]
    if not len(coefficients):
        return np.full(len(positions), np.inf)
    errors = np.linalg.norm(design @ coefficients - offsets, axis=-1)
    return errors[(np.minimum(errors, _INLIER_TOLERANCE) ** 2).sum(axis=1).argmin()]


def _fit_gaussian_process(
    name: ModelName, matches: TileMatches, candidate_mask: Array, scene_size: float
) -> tuple[OffsetModel, Array] | None:
    """Drop the worst candidate until all are inliers; return the model and leave-one-out errors."""
    indices = np.flatnonzero(candidate_mask)
    while len(indices) >= _MIN_INLIER_COUNTS[name]:
        positions, offsets = matches.positions[indices], matches.offsets[indices]
        kernel = _compute_kernel(name, positions, positions, scene_size)
        precision = np.linalg.inv(kernel + np.eye(len(indices)))
        translation = offsets.mean(axis=0)
        weights = precision @ (offsets - translation)
        inlier_errors = np.linalg.norm(weights, axis=1) / np.diag(precision)
        if inlier_errors.max() <= _INLIER_TOLERANCE:
            errors = np.full(len(candidate_mask), np.inf)
            errors[indices] = inlier_errors
            return OffsetModel(name, translation, positions, weights, scene_size), errors
        indices = np.delete(indices, inlier_errors.argmax())
    return None


def _is_improvement(errors: Array, new_errors: Array) -> bool:
    # Tiles that neither model explains are mismatches, and would dilute the ratio.
    is_explained = np.minimum(errors, new_errors) <= _INLIER_TOLERANCE
    cost, new_cost = (
        np.mean(np.minimum(values[is_explained], _INLIER_TOLERANCE) ** 2)
        for values in (errors, new_errors)
    )
    return bool(new_cost <= min(_MAX_ERROR_RATIO * cost, cost - _MIN_IMPROVEMENT**2))


def _compute_kernel(name: ModelName, first: Array, second: Array, scene_size: float) -> Array:
    first, second = first / scene_size - 0.5, second / scene_size - 0.5
    kernel = _AFFINE_VARIANCE * (1 + first @ second.T)
    if name == "local":
        squared_distances = ((first[:, None] - second) ** 2).sum(axis=-1)
        kernel += _LOCAL_VARIANCE * np.exp(-squared_distances / (2 * _LOCAL_LENGTH**2))
    return kernel
