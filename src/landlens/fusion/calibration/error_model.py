"""The expected error of a predicted pixel.

Its square is a weighted sum of local powers. The weights are constants, and the withheld dates of
a series determine the overall scale and the scale of each band.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from landlens.array_types import Array
from landlens.fusion.calibration.interpolation_terms import InterpolationTerms, StepInterpolator
from landlens.fusion.temporal_interpolation import compute_mean_square

# The interval of this many expected errors on either side of a prediction has this probability.
INTERVAL_FACTOR = 1.645
INTERVAL_PROBABILITY = 0.9

# In the order of `_list_powers`. Fitted to three real sites by the quantile loss of the interval.
_POWER_WEIGHTS = (0.003, 0.023, 0.001, 0.054, 0.28, 0.11, 0.14, 0.015)
# The interval at which half of an image's detail has become unpredictable.
_DECORRELATION_DAYS = 30.0
# The constants count as this many withheld dates.
_PRIOR_DATE_COUNT = 0.5
# Without any coarse image, errors are this much larger, unless withheld dates measure the factor.
_DEFAULT_GAP_FACTOR = 1.5


class ErrorSample(NamedTuple):
    """Sampled pixels of one withheld date."""

    # Absolute errors divided by the uncalibrated expected error, with shape (bands, pixels).
    error_ratios: Array
    # The fraction of a complete image that was observed.
    weight: float


@dataclass(frozen=True, eq=False)
class ErrorModel:
    """Computes expected errors in the units of the fine images."""

    # The mean variance of the fine bands.
    scene_variance: float
    scale: float
    # The expected error of each band, relative to that of the pixel.
    band_factors: Array
    # The factor by which errors grow if no coarse image is nearer in time than the fine images.
    gap_factor: float = _DEFAULT_GAP_FACTOR

    @classmethod
    def from_prior(cls, band_scales: Array) -> ErrorModel:
        """Return the uncalibrated model for bands with the standard deviations `band_scales`."""
        deviations = band_scales.ravel().astype(float)
        variance = float(np.square(deviations).mean())
        return cls(variance, 1.0, deviations / np.sqrt(variance))

    def calibrate(self, samples: Sequence[ErrorSample]) -> ErrorModel:
        """Scale this uncalibrated model so that its interval has the stated coverage."""
        samples = [sample for sample in samples if sample.error_ratios.size]
        if not samples:
            return self
        ratios = np.hstack([sample.error_ratios for sample in samples])
        pixel_counts = [sample.error_ratios.shape[1] for sample in samples]
        weights = np.repeat(
            [sample.weight for sample in samples] / np.array(pixel_counts), pixel_counts
        )
        confidence = weights.sum() / (weights.sum() + _PRIOR_DATE_COUNT)

        def estimate_scale(values: Array, prior: float) -> float:
            order = np.argsort(values, axis=None)
            cumulative = np.cumsum(np.broadcast_to(weights, values.shape).ravel()[order])
            index = order[np.searchsorted(cumulative, INTERVAL_PROBABILITY * cumulative[-1])]
            measured = max(float(values.flat[index]) / INTERVAL_FACTOR, 1e-3)
            return float(measured**confidence * prior ** (1 - confidence))

        scale = estimate_scale(ratios, 1.0)
        band_scales = np.array(list(map(estimate_scale, ratios, self.band_factors)))
        return replace(self, scale=scale, band_factors=band_scales / scale)

    def compute_expected_error(
        self, interpolator: StepInterpolator, terms: InterpolationTerms, predicted: Array
    ) -> Array:
        """Return the expected error of each pixel of `predicted`, with shape (rows, columns)."""
        powers = _list_powers(self.scene_variance, interpolator, terms, predicted)
        variance = sum(
            np.float32(weight) * power for weight, power in zip(_POWER_WEIGHTS, powers, strict=True)
        )
        gap_factor = 1 + (self.gap_factor - 1) * interpolator.coarse_gap_fraction
        return np.sqrt(variance) * np.float32(self.scale * gap_factor)


def _list_powers(
    scene_variance: float,
    interpolator: StepInterpolator,
    terms: InterpolationTerms,
    predicted: Array,
) -> list[Array | float]:
    interpolation = terms.interpolation
    days = interpolation.effective_days
    decorrelation = days / (days + np.float32(_DECORRELATION_DAYS))
    return [
        scene_variance,
        scene_variance * decorrelation,
        terms.texture_power,
        terms.texture_power * decorrelation,
        interpolation.weighted_squared_change,
        compute_mean_square(predicted - interpolation.values),
        terms.anomaly_power,
        interpolator.mean_anomaly_power,
    ]
