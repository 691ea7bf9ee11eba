"""Stratified estimators of area and accuracy.

References
----------
Olofsson, Foody, Herold, Stehman, Woodcock and Wulder (2014). Good practices for estimating area
and assessing accuracy of land change. Remote Sensing of Environment 148, 42-57.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from landlens.array_types import Array

_NORMAL_QUANTILE = 1.96


@dataclass(frozen=True, eq=False)
class AreaEstimate:
    """Estimates with one array element per class. An undefined accuracy is NaN."""

    mapped_areas: Array
    areas: Array
    standard_errors: Array
    # The limits of the 95 % confidence interval.
    lower_limits: Array
    upper_limits: Array
    users_accuracies: Array
    producers_accuracies: Array
    overall_accuracy: float
    # Shape (mapped classes, reference classes), as fractions of the total area.
    error_matrix: Array
    point_count: int

    def compute_additional_point_counts(self, relative_half_width: float) -> Array:
        """Return the further points, allocated like the sample, that reach a precision.

        The count is NaN for a class whose estimated area is zero.
        """
        half_widths = np.maximum(self.upper_limits - self.areas, self.areas - self.lower_limits)
        factors = _divide(half_widths, relative_half_width * self.areas) ** 2
        return np.maximum(np.ceil(self.point_count * (factors - 1)), 0)


def estimate_stratified_areas(
    counts: Array, stratum_areas: Array, class_indices: Array, stratum_sizes: Array | None = None
) -> AreaEstimate:
    """Estimate class areas and accuracies from a stratified random sample.

    Parameters
    ----------
    counts : ndarray, shape (strata, classes)
        Number of points by stratum and reference class. No row may sum to zero.
    stratum_areas : ndarray, shape (strata,)
        Area of each stratum.
    class_indices : ndarray, shape (strata,)
        Mapped class of each stratum. Several strata may have the same one.
    stratum_sizes : ndarray, shape (strata,), optional
        Pixel count of each stratum, for the finite population correction.

    Returns
    -------
    AreaEstimate
        Equations 1 to 3 and 9 to 11 of Olofsson et al., in the unit of `stratum_areas`.

    Notes
    -----
    If the sample has no omission of a class in the stratum with the most area per point, that
    stratum's estimated variance is zero, although a single omission would add its area per point.
    The upper limit then includes the variance of half an omitted point in that stratum.
    """
    class_count, point_counts = counts.shape[1], counts.sum(axis=1, keepdims=True)
    weights, proportions = stratum_areas[:, None], counts / point_counts
    correction = 1.0 if stratum_sizes is None else 1 - point_counts / stratum_sizes[:, None]
    variances = correction * proportions * (1 - proportions) / np.maximum(point_counts - 1, 1)
    standard_errors = np.sqrt((weights**2 * variances).sum(axis=0))

    is_mapped = class_indices[:, None] == np.arange(class_count)
    matrix = is_mapped.T @ (weights * proportions)
    mapped_areas, areas, total_area = matrix.sum(axis=1), matrix.sum(axis=0), stratum_areas.sum()

    zero_event_bounds = _NORMAL_QUANTILE * weights * np.sqrt(0.5 * correction) / point_counts
    omission_bounds = np.where(is_mapped, 0, zero_event_bounds)
    dominant_strata = omission_bounds.argmax(axis=0), np.arange(class_count)
    unobserved_areas = np.where(counts[dominant_strata] == 0, omission_bounds[dominant_strata], 0)
    # In a map of two classes, the omission of one is the commission of the other.
    overestimates = unobserved_areas[::-1] if class_count == 2 else 0
    half_widths = _NORMAL_QUANTILE * standard_errors
    return AreaEstimate(
        mapped_areas=mapped_areas,
        areas=areas,
        standard_errors=standard_errors,
        lower_limits=np.maximum(areas - np.hypot(half_widths, overestimates), 0),
        upper_limits=np.minimum(areas + np.hypot(half_widths, unobserved_areas), total_area),
        users_accuracies=_divide(matrix.diagonal(), mapped_areas),
        producers_accuracies=_divide(matrix.diagonal(), areas),
        overall_accuracy=float(matrix.trace() / total_area),
        error_matrix=matrix / total_area,
        point_count=int(point_counts.sum()),
    )


def _divide(numerators: Array, denominators: Array) -> Array:
    return numerators / np.where(denominators > 0, denominators, np.nan)
