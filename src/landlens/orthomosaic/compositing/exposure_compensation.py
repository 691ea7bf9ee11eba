"""Exposure compensation: gains that equalise the colour of each tie point across its photos."""

from __future__ import annotations

from dataclasses import dataclass

import cv2
import numpy as np
from scipy import sparse

from landlens.array_types import Array
from landlens.numerics.reweighted_least_squares import (
    compute_cauchy_weights,
    fit_reweighted_least_squares,
)
from landlens.orthomosaic.reconstruction.camera_model import sample_image
from landlens.orthomosaic.reconstruction.scene_model import SceneModel

# Ridge penalties, in tie points: on the constant and two slopes of a photo, and on vignetting.
_PHOTO_PENALTIES = np.array([1.5, 1.0, 1.0])
_VIGNETTING_PENALTY = 0.5
# The mean squared radius of an image, at which the vignetting term is zero.
_MEAN_SQUARED_RADIUS = 0.12
# The Cauchy scale of the residuals of log colour.
_LOSS_SCALE = 0.06


@dataclass(frozen=True, eq=False)
class ExposureModel:
    """The log gain of each photo and band: a constant, two slopes and a vignetting term."""

    # (photos, 4, 3)
    coefficients: Array


def compute_gains(coefficients: Array, image_points: Array) -> Array:
    """Return (..., 3) float32 gains at (..., 2) image points, from one photo's `coefficients`."""
    basis = _evaluate_basis(image_points.clip(-0.5, 0.5))
    return np.exp(basis @ coefficients).astype(np.float32)


def fit_exposure_model(scene: SceneModel) -> ExposureModel:
    """Fit the gains by iteratively reweighted least squares on log colour differences."""
    observations, photo_count = scene.reconstruction.observations, len(scene.photos)
    if not observations.point_count:
        return ExposureModel(np.zeros((photo_count, 4, 3)))
    photo_indices, point_indices = observations.photo_indices, observations.point_indices
    colours = np.zeros((len(photo_indices), 3))
    for index in np.unique(photo_indices):
        in_photo = photo_indices == index
        # Tie points lie on edges, so average their neighbourhood.
        preview = cv2.blur(scene.load_preview(index), (5, 5))
        colours[in_photo] = sample_image(preview, observations.image_points[in_photo][None])[0]
    log_colours = np.log(colours + 2)

    lens_indices = np.unique(scene.priors.get_tag_values("camera_id"), return_inverse=True)[1]
    columns = np.column_stack(
        [3 * photo_indices[:, None] + np.arange(3), 3 * photo_count + lens_indices[photo_indices]]
    )
    penalties = np.append(
        np.tile(_PHOTO_PENALTIES, photo_count), np.full(lens_indices.max() + 1, _VIGNETTING_PENALTY)
    )
    basis = _evaluate_basis(observations.image_points)
    design = sparse.csr_array(
        (basis.ravel(), columns.ravel(), 4 * np.arange(len(colours) + 1)),
        shape=(len(colours), len(penalties)),
    )
    # One equation per pair of consecutive observations of a point, if neither is clipped.
    order = np.argsort(point_indices, kind="stable")
    first, second = order[:-1], order[1:]
    in_range = (colours.max(axis=1) < 250) & (colours.max(axis=1) > 8)
    valid = (point_indices[first] == point_indices[second]) & in_range[first] & in_range[second]
    first, second = first[valid], second[valid]
    design, targets = design[first] - design[second], log_colours[second] - log_colours[first]
    solution = fit_reweighted_least_squares(
        design,
        targets,
        lambda residuals: compute_cauchy_weights(np.sqrt((residuals**2).mean(axis=1)), _LOSS_SCALE),
        iteration_count=4,
        penalty=sparse.diags_array(penalties),
    )
    photo_terms = solution[: 3 * photo_count].reshape(photo_count, 3, 3)
    vignetting = solution[3 * photo_count :]
    return ExposureModel(np.concatenate([photo_terms, vignetting[lens_indices, None]], axis=1))


def _evaluate_basis(image_points: Array) -> Array:
    x, y = image_points[..., 0], image_points[..., 1]
    return np.stack([np.ones_like(x), x, y, x * x + y * y - _MEAN_SQUARED_RADIUS], axis=-1)
