"""The weights with which the coarse information and the fine series correct a linear interpolation.

A prediction's departure from the interpolation has three components: the scene-wide mean of the
coarse anomaly, the rest of the smoothed anomaly, and the detail that the method adds. Noise in the
coarse series affects them differently, so each has its own weight. The other fine dates add two
components: the curvature of the series, and the misregistration of the references.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from landlens.array_types import Array
from landlens.fusion.calibration.interpolation_terms import InterpolationTerms, StepInterpolator
from landlens.geometry.grid import Window

_COARSE_LEVELS = (0.02, 0.1, 0.2, 0.3, 0.45, 0.6, 0.75, 0.85, 0.93, 1.0)
# The candidate weights of each component. A curvature of 0.5 is cubic interpolation.
_WEIGHT_LEVELS = {
    "scene_mean": _COARSE_LEVELS,
    "regional": _COARSE_LEVELS,
    "detail": _COARSE_LEVELS,
    "curvature": (0.0, 0.25, 0.5),
    "registration": (0.0, 0.5, 1.0, 1.4),
}
_COARSE_COMPONENT_COUNT = 3
_CANDIDATES = np.stack(np.meshgrid(*_WEIGHT_LEVELS.values()), axis=-1).reshape(
    -1, len(_WEIGHT_LEVELS)
)
# The weights that leave the method's prediction unchanged.
_PRIOR_WEIGHTS = np.array([1.0, 1.0, 1.0, 0.0, 0.0])
# The cost of departing from those, as a fraction of one date's error. It breaks ties.
_PRIOR_COST = 0.003
# Each date gives one sample of the scene mean, so its weight is drawn towards the regional weight.
_SCENE_MEAN_COST = 0.3
# Between these multiples of the usual anomaly, an anomaly changes from noise into an event, which
# has full weight however little the coarse series contributes on other dates.
_MIN_EVENT_AMPLITUDE, _MAX_EVENT_AMPLITUDE = 3.0, 6.0


class BlendSample(NamedTuple):
    """The sufficient statistics of one withheld date."""

    effective_days: float
    pixel_count: int
    # Mean products of the components and, last, of the error that they should explain.
    moments: Array


@dataclass(frozen=True, eq=False)
class BlendWeights:
    """The weight of each component at an interval of `effective_days`."""

    weights: Array
    effective_days: float
    # The median power of the anomaly on the withheld dates.
    noise_power: float

    @classmethod
    def from_prior(cls) -> BlendWeights:
        """Return the weights of a series in which no date can be interpolated and checked."""
        return cls(_PRIOR_WEIGHTS, 1.0, 0.0)

    def as_dict(self) -> dict[str, float]:
        """Return the weights by the name of their component."""
        return dict(zip(_WEIGHT_LEVELS, self.weights.tolist(), strict=True))

    def blend(
        self,
        interpolator: StepInterpolator,
        terms: InterpolationTerms,
        fused: Array,
        window: Window,
    ) -> Array:
        """Combine the `fused` values of `window` with their interpolation."""
        if not interpolator.is_two_sided:
            return fused
        linear, is_two_sided = terms.interpolation.values, terms.interpolation.is_two_sided
        has_coarse_data = np.isfinite(fused[0]) & (interpolator.coarse_gap_fraction < 1)
        fused = np.where(is_two_sided & ~has_coarse_data, linear, fused)
        if np.array_equal(self.weights, _PRIOR_WEIGHTS):
            return fused
        weights = _scale_weights(self.weights, interpolator.effective_days / self.effective_days)
        mean, regional, detail, curvature, registration = weights.astype(np.float32)
        # The components are expanded, so that fewer arrays of the window's size are computed.
        correction = fused - linear
        correction *= detail - 1
        correction += (mean - regional) * interpolator.mean_anomaly
        if regional != detail:
            correction += (regional - detail) * interpolator.read_anomaly(window)
        if curvature:
            correction += curvature * interpolator.read_curvature(window)
        if registration:
            correction += registration * interpolator.compute_registration(terms)
        correction *= _compute_noise_probability(terms, self.noise_power)
        np.add(fused, correction, out=fused, where=is_two_sided)
        return fused


def sum_blend_products(
    interpolator: StepInterpolator,
    noise_power: float,
    fused: Array,
    observed: Array,
    window: Window,
) -> tuple[Array, int]:
    """Return the sums for `BlendSample.moments` over `window`, and the number of pixels."""
    terms, anomaly = interpolator.read_terms(window), interpolator.read_anomaly(window)
    is_used = terms.interpolation.is_two_sided & np.isfinite(fused[0] + observed[0])
    probability = _compute_noise_probability(terms, noise_power)
    departure, mean = fused - terms.interpolation.values, interpolator.mean_anomaly
    components = (
        mean,
        anomaly - mean,
        departure - anomaly,
        interpolator.read_curvature(window),
        interpolator.compute_registration(terms),
    )
    variables = [probability * component for component in components]
    variables.append(observed - fused + probability * departure)
    matrix = np.stack([variable[:, is_used].ravel() for variable in variables]).astype(float)
    return matrix @ matrix.T, int(is_used.sum())


def fit_blend_weights(
    samples: Sequence[BlendSample], noise_power: float
) -> tuple[BlendWeights, list[BlendWeights]]:
    """Minimise the mean RMSE of `samples`; return that fit, and the fit without each sample."""
    effective_days = float(np.median([sample.effective_days for sample in samples]))
    max_pixel_count = max(sample.pixel_count for sample in samples)
    costs = []
    for sample in samples:
        weights = _scale_weights(_CANDIDATES, sample.effective_days / effective_days)
        coefficients = np.column_stack([weights, -np.ones(len(weights))])
        squared_errors = (coefficients @ sample.moments * coefficients).sum(axis=1)
        costs.append(np.sqrt(squared_errors.clip(0)) * sample.pixel_count / max_pixel_count)
    date_cost = np.mean([cost.min() for cost in costs]) or 1.0
    penalty = _PRIOR_COST * np.square(_CANDIDATES - _PRIOR_WEIGHTS).sum(axis=1)
    penalty += _SCENE_MEAN_COST * np.square(_CANDIDATES[:, 0] - _CANDIDATES[:, 1])
    total_cost = sum(costs) + date_cost * penalty
    fit, *leave_one_out_fits = (
        BlendWeights(_CANDIDATES[np.argmin(total_cost - cost)], effective_days, noise_power)
        for cost in (0, *costs)
    )
    return fit, leave_one_out_fits


def _scale_weights(weights: Array, interval_ratio: float) -> Array:
    """Rescale the coarse weights as Wiener gains, for a signal that grows with the interval."""
    scaled = weights.copy()
    gains = scaled[..., :_COARSE_COMPONENT_COUNT]
    gains[:] = gains * interval_ratio / (1 - gains + gains * interval_ratio)
    return scaled


def _compute_noise_probability(terms: InterpolationTerms, noise_power: float) -> Array:
    """Return 1 where the anomaly is of the usual size, and 0 where it is an event."""
    amplitude = np.sqrt(terms.anomaly_power) / np.float32(np.sqrt(noise_power) + 1e-20)
    ramp = (_MAX_EVENT_AMPLITUDE - amplitude) / (_MAX_EVENT_AMPLITUDE - _MIN_EVENT_AMPLITUDE)
    return ramp.clip(0, 1)
