"""How far an image lies outside the range of its neighbours in time.

A change that persists lies within that range, because one neighbour shares it. Excursions are in
standard deviations of the fine bands: positive for cloud, and negative for shadow.
"""

from __future__ import annotations

import datetime
from collections.abc import Iterable
from typing import Literal, NamedTuple

import numpy as np

from landlens.array_types import Array

# An excursion of which the other sensor shows this fraction is a real event.
CONFIRMATION_FRACTION = 0.4
# Cells that `grow_outliers` reads on each side of a cell.
GROWTH_RADIUS = 4
# The threshold next to an outlier, relative to the threshold of the outlier itself.
GROWTH_FRACTION = 0.35

# Cloud and shadow move all bands in one direction, whereas growth and harvest do not.
_MIN_SIGN_AGREEMENT = 0.7
# Cloud on less than a quarter of an image does not affect this quantile.
_DISPERSION_QUANTILE = 0.75


class ScreenedImage(NamedTuple):
    """The fractions of an image's valid pixels that were removed."""

    sensor: Literal["fine", "coarse"]
    date: datetime.date
    cloud_fraction: float
    shadow_fraction: float


def compute_range(images: Iterable[Array]) -> tuple[Array, Array]:
    """Return the minimum and the maximum of `images`, ignoring NaN."""
    stack = np.stack(list(images))
    return np.fmin.reduce(stack), np.fmax.reduce(stack)


def compute_excursion(values: Array, low: Array, high: Array, band_scales: Array) -> Array:
    """Return the mean signed distance from [low, high]; 0 if bands disagree or one is NaN."""
    distances = (values - np.clip(values, low, high)) / band_scales
    total = sum(distances)
    is_consistent = np.abs(total) >= _MIN_SIGN_AGREEMENT * sum(np.abs(distances))
    return np.where(is_consistent, total / np.float32(len(values)), np.float32(0))


def compute_dispersion(differences: Array, band_scales: Array) -> float:
    """Return the typical magnitude of `differences` of shape (bands, cells), or NaN."""
    magnitudes = np.abs(differences / band_scales.reshape(-1, 1)).mean(axis=0)
    magnitudes = magnitudes[np.isfinite(magnitudes)]
    return float(np.quantile(magnitudes, _DISPERSION_QUANTILE)) if magnitudes.size else np.nan


def is_confirmed(excursion: Array, other_excursion: Array) -> Array:
    """Return where the other sensor shows `excursion`, allowing for one cell of misregistration."""
    magnitude = np.where(excursion > 0, dilate(other_excursion), dilate(-other_excursion))
    return magnitude > CONFIRMATION_FRACTION * np.abs(excursion)


def grow_outliers(scores: Array) -> Array:
    """Return +1 or -1 where `scores` exceed 1 in magnitude, and in weaker adjacent cells."""
    signs = np.zeros(scores.shape, np.int8)
    for sign in (1, -1):
        is_outlier = sign * scores > 1
        if is_outlier.any():
            for _ in range(GROWTH_RADIUS):
                is_outlier = dilate(is_outlier) & (sign * scores > GROWTH_FRACTION)
            signs[is_outlier] = sign
    return signs


def dilate(values: Array) -> Array:
    """Return the maximum of each 3 x 3 neighbourhood of a two-dimensional array."""
    padded = np.pad(values, 1, "edge")
    rows = np.maximum(np.maximum(padded[:-2], padded[1:-1]), padded[2:])
    return np.maximum(np.maximum(rows[:, :-2], rows[:, 1:-1]), rows[:, 2:])
