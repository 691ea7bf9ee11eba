"""Linear interpolation in time between the nearest valid observations of each pixel."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from landlens.array_types import Array
from landlens.geometry.grid import Window


class Neighbour(NamedTuple):
    """An image near the target date."""

    interval_days: int
    # Returns a new array of shape (bands, rows, columns), with NaN as nodata.
    read: Callable[[Window], Array]


class NearestValues(NamedTuple):
    """The nearest valid observation of each pixel on one side of the target date."""

    values: Array
    # With shape (rows, columns). Both arrays are NaN where there is no observation.
    interval_days: Array


class Interpolation(NamedTuple):
    """The interpolated values of a window. A pixel observed on one side only keeps that value."""

    values: Array
    # The remaining arrays have shape (rows, columns).
    is_two_sided: Array
    nearest_days: Array
    # See `compute_effective_days`.
    effective_days: Array
    # Mean squared difference between the two observations, times w (1 - w) for the weight w.
    weighted_squared_change: Array


@dataclass(frozen=True, eq=False)
class TemporalNeighbours:
    """The images before and after a date, nearest first. At least one side is not empty."""

    before: Sequence[Neighbour]
    after: Sequence[Neighbour]

    def read_nearest(self, window: Window) -> list[NearestValues]:
        """Return the nearest valid observations of each side that has images."""
        return [_read_nearest_valid(side, window) for side in (self.before, self.after) if side]

    def interpolate(self, window: Window, *, use_nearest: bool = False) -> Interpolation:
        """Interpolate linearly, or take the nearest observation if `use_nearest` is True."""
        (first, first_days), *opposite = self.read_nearest(window)
        is_two_sided = np.zeros(window.shape, bool)
        squared_change = np.zeros(window.shape, np.float32)
        if not opposite:
            return Interpolation(first, is_two_sided, first_days, first_days, squared_change)
        second, second_days = opposite[0]
        nearest_days = np.fmin(first_days, second_days)
        if use_nearest:
            values = np.where(first_days == nearest_days, first, second)
            return Interpolation(values, is_two_sided, nearest_days, nearest_days, squared_change)
        weight = first_days / (first_days + second_days)
        is_two_sided = np.isfinite(weight)
        values = second - first
        squared_change = np.nan_to_num(compute_mean_square(values) * weight * (1 - weight))
        values *= weight
        values += first
        values[:, ~is_two_sided] = np.fmax(first[:, ~is_two_sided], second[:, ~is_two_sided])
        effective_days = np.where(is_two_sided, weight * second_days, nearest_days)
        return Interpolation(values, is_two_sided, nearest_days, effective_days, squared_change)


def compute_effective_days(intervals: Sequence[float]) -> float:
    """Return the interval to one observation that constrains a random walk as `intervals` do."""
    return 1 / sum(1 / interval for interval in intervals)


def compute_mean_square(values: Array) -> Array:
    """Average the squares over the first axis, in an order that is independent of the shape."""
    total = np.square(values[0])
    for plane in values[1:]:
        total += np.square(plane)
    return total / np.float32(len(values))


def _read_nearest_valid(neighbours: Sequence[Neighbour], window: Window) -> NearestValues:
    values = neighbours[0].read(window)
    days = np.full(window.shape, neighbours[0].interval_days, np.float32)
    for neighbour in neighbours[1:]:
        is_nodata = np.isnan(values[0])
        if not is_nodata.any():
            break
        np.copyto(values, neighbour.read(window), where=is_nodata)
        days[is_nodata] = neighbour.interval_days
    days[np.isnan(values[0])] = np.nan
    return NearestValues(values, days)
