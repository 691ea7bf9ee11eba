"""The spectral score of `auto`: Mahalanobis distance of each pixel's difference, per cluster.

The no-change variance depends on land cover: crops differ between any two dates and asphalt does
not. `before` is therefore clustered, and each cluster has a separate mean and covariance.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import chdtri

from landlens.array_types import Array
from landlens.change.methods import mahalanobis_kernels
from landlens.change.radiometry.normalisation import RadiometricNormalisation
from landlens.numerics.histogram import Histogram
from landlens.numerics.kmeans import compute_squared_distances, fit_kmeans

_CLUSTER_COUNT = 12
_MIN_CLUSTER_SIZE = 60
# Maximum distance of a cluster's mean difference from the scene's, in standard deviations. A
# larger one is change even if it affects the entire cluster, as when the only lake dries up.
_MAX_CLUSTER_OFFSET = 1.5
# Maximum ratio of a cluster's total variance to the scene's. Without it, a cluster that mostly
# changed would include its change in the no-change model.
_MAX_VARIANCE_RATIO = 16
# Diagonal loading, as a fraction of the mean variance. Without it, small errors along the
# lowest-variance direction (JPEG chroma, band misalignment) would outweigh real change.
_DIAGONAL_LOADING = 0.3
# Noise floor, in units of the scene's contrast.
_MIN_STANDARD_DEVIATION = 0.07
# The prior standard deviation is the larger of these fractions of a band's contrast and median.
_PRIOR_CONTRAST_FRACTION, _PRIOR_LEVEL_FRACTION = 0.5, 0.1
_PRIOR_THRESHOLD = 1.7
_THRESHOLD_STANDARD_DEVIATIONS = 3.0
_MIN_THRESHOLD_MEDIANS = 1.7
_MIN_THRESHOLD = 1.05


@dataclass(frozen=True, eq=False)
class ClusterMahalanobisScorer:
    """Change score in no-change standard deviations, so that unchanged pixels score below 1.

    Attributes
    ----------
    standardisation : (2, 2, bands) array
        Scale and offset that standardise each date.
    bounds : (2, bands) array
        Range of standardised values in which neither date is saturated.
    centres : (clusters, bands) array
        Cluster centres of the standardised `before` image.
    mean_differences : (clusters, bands) array
        Mean no-change difference.
    whitening_matrices : (clusters, bands, bands) array
        Inverse Cholesky factor of the no-change covariance, divided by ``sqrt(bands)``.
    variances : (clusters,) array
        No-change variance, averaged over bands.
    is_prior : bool
        Whether the no-change model is assumed instead of fitted.
    """

    standardisation: Array
    bounds: Array
    centres: Array
    mean_differences: Array
    whitening_matrices: Array
    variances: Array
    is_prior: bool = False
    halo = mahalanobis_kernels.HALO

    @classmethod
    def fit(
        cls,
        before: Array,
        after: Array,
        normalisation: RadiometricNormalisation,
        saturation_levels: tuple[float, float],
    ) -> ClusterMahalanobisScorer:
        """Fit to (bands, pixels) samples. A date that never saturates has a level of infinity."""
        band_count = len(before)
        standardisation, bounds = _compute_standardisation(normalisation, saturation_levels)
        before_points, after_points = (
            np.clip(values.T * scale + offset, *bounds)
            for values, (scale, offset) in zip((before, after), standardisation, strict=True)
        )
        spectra = np.ascontiguousarray(before_points.T.clip(-4, 4), np.float32)
        centres = fit_kmeans(spectra, _CLUSTER_COUNT)
        cluster_indices = compute_squared_distances(spectra[:, None], centres)[:, 0].argmin(axis=0)
        differences = after_points - before_points
        scene_model = _estimate_robust_covariance(
            differences, np.zeros(band_count), np.eye(band_count)
        )
        cluster_models = [
            _fit_cluster_model(differences[cluster_indices == index], *scene_model)
            for index in range(len(centres))
        ]
        means, covariances = (np.array(column) for column in zip(*cluster_models, strict=True))
        return cls._from_covariances(standardisation, bounds, centres, means, covariances)

    @classmethod
    def create_prior(
        cls, normalisation: RadiometricNormalisation, saturation_levels: tuple[float, float]
    ) -> ClusterMahalanobisScorer:
        """Return a scorer with a typical no-change variance, for a scene that has no reference."""
        relative_levels = np.abs(normalisation.centre) / normalisation.contrast
        deviations = np.maximum(_PRIOR_CONTRAST_FRACTION, _PRIOR_LEVEL_FRACTION * relative_levels)
        zeros = np.zeros((1, len(deviations)))
        standardisation, bounds = _compute_standardisation(normalisation, saturation_levels)
        covariances = np.diag(deviations**2)[None]
        scorer = cls._from_covariances(standardisation, bounds, zeros, zeros, covariances)
        return replace(scorer, is_prior=True)

    @classmethod
    def _from_covariances(
        cls, standardisation: Array, bounds: Array, centres: Array, means: Array, covariances: Array
    ) -> ClusterMahalanobisScorer:
        band_count = centres.shape[1]
        fields = (
            standardisation,
            bounds,
            centres,
            means,
            np.linalg.inv(np.linalg.cholesky(covariances)) / np.sqrt(band_count),
            np.trace(covariances, axis1=1, axis2=2) / band_count,
        )
        arrays: list[Any] = [np.ascontiguousarray(field, np.float32) for field in fields]
        return cls(*arrays)

    def __call__(self, before: Array, after: Array, valid: Array) -> Array:
        squared_distances, cluster_indices, planes = mahalanobis_kernels.compute_squared_distances(
            before,
            after,
            self.standardisation,
            self.bounds,
            self.centres,
            self.mean_differences,
            self.whitening_matrices,
        )
        distances = mahalanobis_kernels.suppress_edge_responses(
            squared_distances, cluster_indices, planes, valid, self.variances
        )
        return mahalanobis_kernels.smooth_scores(distances, valid)

    def select_threshold(self, histogram: Histogram, background: Histogram) -> tuple[float, str]:
        """Return an outlier threshold on the `background` scores, and its description.

        Change is usually rare, and Otsu's method would then split the unchanged pixels.
        """
        if self.is_prior:
            return _PRIOR_THRESHOLD, "fixed, because the scene has no unchanged reference"
        median = background.compute_quantile(0.5)
        standard_deviation = background.compute_robust_deviation()
        outlier_level = median + _THRESHOLD_STANDARD_DEVIATIONS * standard_deviation
        threshold = max(outlier_level, _MIN_THRESHOLD_MEDIANS * median)
        changed_counts = histogram.counts - background.counts
        changed_counts[: np.flatnonzero(background.counts)[-1]] = 0
        if changed_counts.any():
            # A wide change was excluded from the background, and must stay above the threshold.
            changed_median = Histogram(changed_counts).compute_quantile(0.5)
            threshold = min(threshold, float(np.sqrt(median * changed_median)))
        return max(threshold, _MIN_THRESHOLD), "above the scene's background variation"


def _compute_standardisation(
    normalisation: RadiometricNormalisation, saturation_levels: tuple[float, float]
) -> tuple[Array, Array]:
    """Return the `standardisation` and `bounds` of a scorer."""
    gain, offset, centre, contrast = normalisation
    standardisation = np.array([[np.ones(len(gain)), -centre], [gain, offset - centre]]) / contrast
    scales, offsets = standardisation[:, 0], standardisation[:, 1]
    max_levels = np.array(saturation_levels)[:, None]
    lower_bounds = np.where(np.isfinite(max_levels), offsets, -np.inf)
    upper_bounds = max_levels * scales + offsets
    return standardisation, np.array([lower_bounds.max(axis=0), upper_bounds.min(axis=0)])


def _estimate_robust_covariance(
    differences: Array, mean: Array, covariance: Array
) -> tuple[Array, Array]:
    """Return the mean and covariance of the inliers, starting from `mean` and `covariance`.

    Two concentration steps keep the nearest half of `differences`. Three reweighting steps then
    keep all within the 99 % chi-square quantile.
    """
    band_count = len(mean)
    quantile_ratio = chdtri(band_count, 0.01) / chdtri(band_count, 0.5)
    for cutoff in (1, 1, quantile_ratio, quantile_ratio, quantile_ratio):
        squared_distances = _compute_squared_mahalanobis(differences - mean, covariance)
        inliers = differences[squared_distances <= cutoff * np.median(squared_distances)]
        mean = inliers.mean(axis=0)
        ridge = 1e-6 * np.eye(band_count)
        covariance = (inliers - mean).T @ (inliers - mean) / len(inliers) + ridge
    return mean, covariance


def _fit_cluster_model(differences: Array, mean: Array, covariance: Array) -> tuple[Array, Array]:
    """Return one cluster's mean and covariance, shrunk towards the scene's `mean`, `covariance`."""
    band_count = len(mean)
    if len(differences) >= max(_MIN_CLUSTER_SIZE, 3 * band_count):
        cluster_mean, cluster_covariance = _estimate_robust_covariance(
            differences, mean, covariance
        )
        offset = cluster_mean - mean
        distance = np.sqrt(_compute_squared_mahalanobis(offset[None], covariance)[0] / band_count)
        mean = mean + offset * _MAX_CLUSTER_OFFSET / max(distance, _MAX_CLUSTER_OFFSET)
        inflation = np.trace(cluster_covariance) / np.trace(covariance) / _MAX_VARIANCE_RATIO
        covariance = (cluster_covariance / max(inflation, 1) + covariance) / 2
    loading = _DIAGONAL_LOADING * np.trace(covariance) / band_count + _MIN_STANDARD_DEVIATION**2
    return mean, covariance + loading * np.eye(band_count)


def _compute_squared_mahalanobis(offsets: Array, covariance: Array) -> Array:
    return ((offsets @ np.linalg.inv(np.linalg.cholesky(covariance)).T) ** 2).sum(axis=1)
