"""Linear regression with outlier rejection. Planar coordinates are complex numbers."""

from __future__ import annotations

import numpy as np

from landlens.array_types import Array

_TRIAL_COUNT = 200
_MAX_REFIT_ITERATIONS = 5
# A residual above this multiple of the median residual is an outlier.
_OUTLIER_FACTOR = 5


def fit_least_median_squares(
    design: Array, targets: Array, min_outlier_residual: float
) -> tuple[Array, Array]:
    """Return the coefficients and the inlier mask of ``design @ coefficients = targets``.

    A row whose residual is at most `min_outlier_residual` is always an inlier.
    """
    row_count, term_count = design.shape
    inlier_mask = np.ones(row_count, bool)
    if row_count > term_count + 1:
        subsets = np.random.default_rng(0).integers(row_count, size=(_TRIAL_COUNT, term_count))
        candidates = np.linalg.pinv(design[subsets]) @ targets[subsets, None]
        residuals = abs(candidates[..., 0] @ design.T - targets)
        median_rank = (row_count + term_count) // 2
        medians = np.partition(residuals, median_rank, axis=1)[:, median_rank]
        threshold = max(_OUTLIER_FACTOR * medians.min(), min_outlier_residual)
        inlier_mask = residuals[medians.argmin()] <= threshold
    return refit_inliers(design, targets, inlier_mask, min_outlier_residual)


def refit_inliers(
    design: Array, targets: Array, inlier_mask: Array, min_outlier_residual: float
) -> tuple[Array, Array]:
    """Alternate least squares on the inliers with reclassification of all rows."""
    for _ in range(_MAX_REFIT_ITERATIONS):
        coefficients = np.linalg.lstsq(design[inlier_mask], targets[inlier_mask])[0]
        residuals = abs(design @ coefficients - targets)
        unique_count = len(np.unique(targets[inlier_mask]))
        if unique_count <= design.shape[1]:
            return coefficients, inlier_mask
        # Correct for the degrees of freedom that the fit consumes.
        scale = np.median(residuals[inlier_mask]) * unique_count / (unique_count - design.shape[1])
        updated_mask = residuals <= max(_OUTLIER_FACTOR * scale, min_outlier_residual)
        if (updated_mask == inlier_mask).all():
            return coefficients, inlier_mask
        inlier_mask = updated_mask
    return np.linalg.lstsq(design[inlier_mask], targets[inlier_mask])[0], inlier_mask


def is_mirrored(points: Array, targets: Array, noise: float) -> bool:
    """Return whether `targets` are a reflection of `points`, as with swapped axes."""

    def fit_design(design: Array) -> tuple[Array, float]:
        coefficients = fit_least_median_squares(design, targets, noise)[0]
        return coefficients, float(np.quantile(abs(design @ coefficients - targets), 0.75))

    similarity_design = build_similarity_design(points - points.mean())
    affine_design = np.column_stack([similarity_design, similarity_design[:, 1].conj()])
    (_, rotation, reflection), affine_residual = fit_design(affine_design)
    if abs(reflection) <= abs(rotation):
        return False
    return fit_design(similarity_design)[1] > max(3 * affine_residual, noise)


def build_similarity_design(points: Array) -> Array:
    """Return the design matrix of ``targets = translation + rotation * points``."""
    return np.column_stack([np.ones(len(points)), points])
