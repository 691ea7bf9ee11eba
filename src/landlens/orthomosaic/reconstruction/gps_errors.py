"""The accuracy of the GPS positions, estimated from their residuals against the matched photos."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from landlens.array_types import Array

_MIN_SAMPLE_COUNT = 5
# The median norm of a standard normal vector, in one and in two dimensions.
_MEDIAN_NORMS = 0.6745, 1.1774
# The parameters per axis that the fit to the photos absorbs: an offset and a gradient.
_ABSORBED_COUNT = 2


class GpsError(NamedTuple):
    """The error along one axis. The default is no evidence of any error."""

    # In metres.
    sigma: float = 0.0
    # The number of consecutive photos that share one error, which is large if the GPS drifts.
    correlation_length: float = 1.0

    @classmethod
    def from_residuals(cls, residuals: Array) -> GpsError:
        """Estimate from real or complex `residuals` in capture order, ignoring outliers."""
        count = len(residuals)
        if count < _MIN_SAMPLE_COUNT or not (median := float(np.median(abs(residuals)))):
            return cls()
        # For an autoregressive series, the variance of a step is 2 * (1 - correlation).
        step_ratio = float(np.median(abs(np.diff(residuals)))) / median
        correlation = min(max(1 - step_ratio**2 / 2, 0), 0.999)
        length = min((1 + correlation) / (1 - correlation), count / (_ABSORBED_COUNT + 1))
        retained_fraction = 1 - _ABSORBED_COUNT * length / count
        sigma = median / _MEDIAN_NORMS[np.iscomplexobj(residuals)] / math.sqrt(retained_fraction)
        return cls(sigma, length)

    def inflate_sigmas(self, nominal_sigmas: Array) -> Array:
        """Return the standard deviations with which the positions can be treated as independent."""
        excess_variance = max(self.sigma**2 - float(np.median(nominal_sigmas)) ** 2, 0)
        return np.sqrt(nominal_sigmas**2 + excess_variance * self.correlation_length)


class GpsErrors(NamedTuple):
    """The estimated errors of the positions and of the altitudes."""

    horizontal: GpsError = GpsError()
    vertical: GpsError = GpsError()
