"""Change vector analysis (CVA) and IR-MAD: the norm of a linear transform of both dates."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.special import chdtrc, chdtri

from landlens.array_types import Array
from landlens.change.radiometry.normalisation import RadiometricNormalisation
from landlens.numerics.histogram import Histogram
from landlens.numerics.jit import compile_kernel

_MAX_ITERATIONS = 50
_CONVERGENCE_TOLERANCE = 1e-3
# Keeps the variance of a MAD variate positive when the dates are nearly identical.
_MIN_VARIANCE = 1e-4
# Fraction of pure-noise pixels that may exceed the default threshold.
_FALSE_ALARM_RATE = 1e-3


@dataclass(frozen=True, eq=False)
class LinearScorer:
    """Change score ``norm(matrix @ [before, after] + offset)``.

    Attributes
    ----------
    matrix : (bands, 2 * bands) array
    offset : (bands,) array
    min_threshold : float
        Lower bound of the default threshold.
    """

    matrix: Array
    offset: Array
    min_threshold: float
    halo = 0

    def __call__(self, before: Array, after: Array, valid: Array) -> Array:
        return _compute_transform_norm(before, after, valid, self.matrix, self.offset)

    def select_threshold(self, histogram: Histogram, background: Histogram) -> tuple[float, str]:
        """Return Otsu's threshold or the noise floor, whichever is higher, and its description.

        Otsu's method finds two classes even in pure noise.
        """
        band_count = len(self.matrix)
        quantile_ratio = chdtri(band_count, _FALSE_ALARM_RATE) / chdtri(band_count, 0.5)
        noise_level = float(background.compute_quantile(0.5) * np.sqrt(quantile_ratio))
        noise_floor = max(noise_level, self.min_threshold)
        otsu_threshold = histogram.compute_otsu_threshold()
        if otsu_threshold >= noise_floor:
            return otsu_threshold, "Otsu's method"
        return noise_floor, "noise floor"


def build_cva_scorer(normalisation: RadiometricNormalisation) -> LinearScorer:
    """Return the CVA scorer: the norm of the normalised difference, in the units of `before`."""
    matrix = np.hstack([-np.eye(len(normalisation.gain)), np.diag(normalisation.gain)])
    min_threshold = 0.15 * float(np.linalg.norm(normalisation.contrast))
    return LinearScorer(matrix, normalisation.offset, min_threshold)


def fit_irmad_scorer(before: Array, after: Array) -> LinearScorer:
    """Fit IR-MAD to (bands, pixels) samples. The score is the square root of its chi-square."""
    band_count, stacked = len(before), np.vstack([before, after])
    before_bands, after_bands = slice(band_count), slice(band_count, None)
    # The ridge allows constant and duplicate bands, as in a greyscale image saved as RGB.
    ridge = np.diag(1e-9 * np.where(np.ptp(stacked, axis=1) > 0, stacked.var(axis=1), 1))
    weights, previous_correlations = np.ones(stacked.shape[1]), np.full(band_count, np.inf)
    for _ in range(_MAX_ITERATIONS):
        mean = stacked @ weights / weights.sum()
        centred = stacked - mean[:, None]
        covariance = (centred * weights) @ centred.T / weights.sum() + ridge
        before_whitening = np.linalg.inv(np.linalg.cholesky(covariance[before_bands, before_bands]))
        after_whitening = np.linalg.inv(np.linalg.cholesky(covariance[after_bands, after_bands]))
        # Canonical correlation analysis is the SVD of the whitened cross-covariance.
        left_vectors, correlations, right_vectors = np.linalg.svd(
            before_whitening @ covariance[before_bands, after_bands] @ after_whitening.T
        )
        standard_deviations = np.sqrt(np.maximum(2 * (1 - correlations), _MIN_VARIANCE))
        matrix = np.hstack([left_vectors.T @ before_whitening, -right_vectors @ after_whitening])
        matrix /= standard_deviations[:, None]
        weights = chdtrc(band_count, ((matrix @ centred) ** 2).sum(axis=0)) + 1e-300
        if np.abs(correlations - previous_correlations).max() < _CONVERGENCE_TOLERANCE:
            break
        previous_correlations = correlations
    min_threshold = float(np.sqrt(chdtri(band_count, _FALSE_ALARM_RATE)))
    return LinearScorer(matrix, -matrix @ mean, min_threshold)


@compile_kernel
def _compute_transform_norm(
    before: Array, after: Array, valid: Array, matrix: Array, offset: Array
) -> Array:
    band_count, height, width = before.shape
    scores = np.empty((height, width), np.float32)
    variate, total = np.empty(width), np.empty(width)
    for y in range(height):
        total[:] = 0
        for component in range(len(matrix)):
            variate[:] = offset[component]
            for band in range(2 * band_count):
                weight = matrix[component, band]
                if weight != 0:
                    line = before[band, y] if band < band_count else after[band - band_count, y]
                    for x in range(width):
                        variate[x] += weight * line[x]
            for x in range(width):
                total[x] += variate[x] * variate[x]
        for x in range(width):
            scores[y, x] = np.sqrt(total[x]) if valid[y, x] else np.nan
    return scores
