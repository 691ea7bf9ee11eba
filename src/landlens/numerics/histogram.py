"""Logarithmic histogram of non-negative scores, with quantiles and automatic thresholds."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from landlens.array_types import Array

# The bin index is the leading bits of a float32: 256 bins per octave, from 2^-20 to 2^28. This
# needs no preliminary pass for the range, and outliers do not reduce the resolution.
_BIT_SHIFT = 15
_FIRST_BIN, _BIN_COUNT = (127 - 20) << 8, 48 << 8
_BIN_EDGES = (
    np.arange(_FIRST_BIN, _FIRST_BIN + _BIN_COUNT + 1, dtype=np.int32) << _BIT_SHIFT
).view(np.float32)
_BIN_CENTRES = (_BIN_EDGES[:-1].astype(float) + _BIN_EDGES[1:]) / 2
_MAX_ISODATA_ITERATIONS = 1000


def compute_histogram_counts(scores: Array) -> Array:
    """Return the bin counts of non-negative float32 `scores`, ignoring NaN."""
    leading_bits = scores.view(np.uint32).ravel() >> _BIT_SHIFT
    counts = np.bincount(leading_bits, minlength=1 << 16)[: 255 << 8]
    counts[_FIRST_BIN] += counts[:_FIRST_BIN].sum()
    counts[_FIRST_BIN + _BIN_COUNT - 1] += counts[_FIRST_BIN + _BIN_COUNT :].sum()
    return counts[_FIRST_BIN : _FIRST_BIN + _BIN_COUNT]


@dataclass(frozen=True, eq=False)
class Histogram:
    """Statistics of the bin counts that `compute_histogram_counts` returns."""

    counts: Array

    def compute_quantile(self, fraction: float) -> float:
        """Return the score below which `fraction` of the samples lie."""
        return _compute_weighted_quantile(_BIN_CENTRES, self.counts, fraction)

    def clip_quantiles(self, low: float, high: float) -> Histogram:
        """Return the histogram of the samples between the quantiles `low` and `high`."""
        first, last = math.floor(low * self.counts.sum()), math.ceil(high * self.counts.sum())
        return Histogram(np.diff(np.cumsum(self.counts).clip(first, last), prepend=first))

    def compute_robust_deviation(self) -> float:
        """Return the median absolute deviation, scaled to a normal standard deviation."""
        distances = np.abs(_BIN_CENTRES - self.compute_quantile(0.5))
        order = np.argsort(distances, kind="stable")
        return 1.4826 * _compute_weighted_quantile(distances[order], self.counts[order], 0.5)

    def compute_otsu_threshold(self) -> float:
        """Return the threshold that maximises the between-class variance."""
        low_count, high_count, low_mean, high_mean = self._compute_class_statistics()
        variance = np.nan_to_num(low_count * high_count * (high_mean - low_mean) ** 2)
        if not variance.any():
            return self._get_upper_bound()
        # All thresholds within a run of empty bins are equivalent: take the midpoint.
        maxima = np.flatnonzero(variance == variance.max())
        return float(_BIN_EDGES[maxima[0] + 1] + _BIN_EDGES[maxima[-1] + 1]) / 2

    def compute_isodata_threshold(self) -> float:
        """Return the Ridler-Calvard threshold, the midpoint of the two class means."""
        _, _, low_mean, high_mean = self._compute_class_statistics()
        threshold = float(np.average(_BIN_CENTRES, weights=self.counts))
        for _ in range(_MAX_ISODATA_ITERATIONS):
            index = max(int(np.searchsorted(_BIN_CENTRES, threshold, side="right")) - 1, 0)
            previous, threshold = threshold, float(low_mean[index] + high_mean[index]) / 2
            if math.isnan(threshold):
                return self._get_upper_bound()
            if threshold == previous:
                break
        return threshold

    def resample_bins(self, max_score: float, bin_count: int = 80) -> tuple[Array, Array]:
        """Return the centres and sample fractions of uniform bins from 0 to `max_score`."""
        edges = np.linspace(0, max_score, bin_count + 1)
        cumulative = np.interp(edges, _BIN_EDGES[1:], np.cumsum(self.counts), left=0)
        return (edges[:-1] + edges[1:]) / 2, np.diff(cumulative) / self.counts.sum()

    def _compute_class_statistics(self) -> tuple[Array, Array, Array, Array]:
        """Return the counts and means of both classes for a threshold after each bin."""
        low_count = np.cumsum(self.counts, dtype=float)
        moment = np.cumsum(self.counts * _BIN_CENTRES)
        high_count = low_count[-1] - low_count
        with np.errstate(invalid="ignore", divide="ignore"):
            return low_count, high_count, moment / low_count, (moment[-1] - moment) / high_count

    def _get_upper_bound(self) -> float:
        return float(_BIN_EDGES[np.flatnonzero(self.counts)[-1] + 1])


def _compute_weighted_quantile(sorted_values: Array, counts: Array, fraction: float) -> float:
    cumulative = np.cumsum(counts)
    return float(sorted_values[np.searchsorted(cumulative, fraction * cumulative[-1])])
