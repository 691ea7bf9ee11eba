"""Relative radiometric normalisation of `after` to `before`, fitted on unchanged pixels."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from landlens.array_types import Array

_CONCENTRATION_STEP_COUNT = 6
_REWEIGHTING_STEP_COUNT = 3
_GROWTH_STEP_COUNT = 6
# Inlier cutoff of the reweighting steps, in multiples of the median residual.
_REWEIGHTING_CUTOFF = 2.5
# Lower, so that a population does not grow into an adjacent one.
_GROWTH_CUTOFF = 2.0
# Distance between the 10th and 90th percentiles of the standard normal distribution.
_NORMAL_INTERDECILE_RANGE = 2.563


class RadiometricNormalisation(NamedTuple):
    """Per-band linear map under which ``gain * after + offset`` is comparable with `before`.

    Attributes
    ----------
    gain, offset : (bands,) array
    centre, contrast : (bands,) array
        Median and robust standard deviation of `before`.
    """

    gain: Array
    offset: Array
    centre: Array
    contrast: Array

    @classmethod
    def create_identity(cls, before: Array) -> RadiometricNormalisation:
        """Return unit gain and zero offset, with the statistics of a (bands, pixels) sample."""
        band_count = len(before)
        centre, contrast = np.median(before, axis=1), _estimate_robust_scale(before, 10)
        return cls(np.ones(band_count), np.zeros(band_count), centre, contrast)

    @classmethod
    def fit(cls, before: Array, after: Array) -> RadiometricNormalisation:
        """Fit to (bands, pixels) samples, of which up to about half may have changed."""
        identity = cls.create_identity(before)
        # Clouds or a flood can bias any single initial estimate, so three are tried.
        gains = [
            _estimate_robust_scale(before, percentile) / _estimate_robust_scale(after, percentile)
            for percentile in (10, 25)
        ]
        after_median = np.median(after, axis=1)
        initial_estimates = [
            identity._replace(gain=gain, offset=identity.centre - gain * after_median)
            for gain in gains
        ]
        candidates = [
            estimate._refine_fit(before, after, _CONCENTRATION_STEP_COUNT, cutoff=1)
            for estimate in [*initial_estimates, identity]
        ]
        best = min(
            candidates, key=lambda fit: float(np.median(fit._compute_residuals(before, after)))
        )
        return best._refine_fit(before, after, _REWEIGHTING_STEP_COUNT, _REWEIGHTING_CUTOFF)

    def grow_inliers(
        self, before: Array, after: Array, inlier_mask: Array
    ) -> tuple[RadiometricNormalisation, Array]:
        """Extend `inlier_mask` to all pixels that follow its relation; return the fit and mask."""
        fit = self
        for _ in range(_GROWTH_STEP_COUNT):
            fit = fit._match_moments(before, after, inlier_mask)
            residuals = fit._compute_residuals(before, after)
            inlier_mask = residuals <= _GROWTH_CUTOFF * np.median(residuals[inlier_mask])
        return fit, inlier_mask

    def compute_difference(self, before: Array, after: Array) -> Array:
        """Return normalised `after` minus `before`, as (bands, pixels) in units of `contrast`."""
        return ((self.gain * after.T + self.offset - before.T) / self.contrast).T

    def _compute_residuals(self, before: Array, after: Array) -> Array:
        # Dividing by the gain penalises a fit that reduces the contrast of `after` to zero.
        return np.sqrt((1 / self.gain) @ self.compute_difference(before, after) ** 2)

    def _refine_fit(
        self, before: Array, after: Array, step_count: int, cutoff: float
    ) -> RadiometricNormalisation:
        """Iteratively match mean and variance on the pixels within `cutoff` median residuals."""
        fit = self
        for _ in range(step_count):
            residuals = fit._compute_residuals(before, after)
            fit = fit._match_moments(before, after, residuals <= cutoff * np.median(residuals))
        return fit

    def _match_moments(self, before: Array, after: Array, mask: Array) -> RadiometricNormalisation:
        before, after = before.compress(mask, axis=1), after.compress(mask, axis=1)
        standard_deviations = before.std(axis=1), after.std(axis=1)
        is_constant = np.minimum(*standard_deviations) == 0
        gain = np.divide(*standard_deviations, out=np.ones(len(before)), where=~is_constant)
        return self._replace(gain=gain, offset=before.mean(axis=1) - gain * after.mean(axis=1))


def _estimate_robust_scale(values: Array, percentile: float) -> Array:
    """Return each band's scaled range from `percentile` to ``100 - percentile``.

    For normal data and a `percentile` of 10, it equals the standard deviation.
    """
    low, high = np.percentile(values, (percentile, 100 - percentile), axis=1)
    fallback = np.where(values.std(axis=1) > 0, values.std(axis=1), 1)
    return np.where(high > low, (high - low) / _NORMAL_INTERDECILE_RANGE, fallback)
