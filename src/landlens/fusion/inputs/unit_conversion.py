"""Estimation of the linear conversion from the coarse images' units to the fine images' units."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import permutations

import numpy as np

from landlens.array_types import Array

# Minimum number of cells for a reliable estimate of contrast or correlation.
MIN_RELIABLE_CELL_COUNT = 30
# Two sensors that observe one scene agree within this relative difference of their means, and
# within this ratio of their contrasts.
_LEVEL_TOLERANCE = 0.4
_CONTRAST_TOLERANCE = 2.5
# Seasonal change never reaches this ratio of magnitudes; a missing scale factor does.
_MAX_SAME_UNIT_RATIO = 40.0
# From Landsat Collection 2 digital numbers to reflectance. Exports often omit them.
LANDSAT_SCALE, _LANDSAT_OFFSET = 2.75e-5, -0.2
# (scale, offset) to kelvin, from kelvin, Celsius, MOD11 and Landsat Collection 2.
_KELVIN_CONVERSIONS = ((1, 0), (1, 273.15), (0.02, 0), (0.00341802, 149))


@dataclass(frozen=True, eq=False)
class UnitConversion:
    """``fine = gain * coarse + offsets``."""

    gain: float = 1.0
    # One for each band, or None for a pure scaling.
    offsets: Array | None = None
    # The fine value of zero reflectance, which spectral indices subtract.
    zero_reflectance: float = 0.0

    def apply(self, values: Array) -> Array:
        """Convert coarse `values` whose first axis is the band."""
        scaled = values if self.gain == 1 else values * np.float32(self.gain)
        if self.offsets is None:
            return scaled
        return scaled + self.offsets.astype(np.float32).reshape(-1, *[1] * (values.ndim - 1))

    def take_bands(self, indices: Sequence[int]) -> UnitConversion:
        """Return the conversion of the bands at `indices`."""
        if self.offsets is None:
            return self
        return UnitConversion(self.gain, self.offsets[list(indices)])

    def build_warnings(self) -> list[str]:
        """Describe the conversion, unless it is the identity."""
        operations = []
        if self.gain != 1:
            operations.append(f"multiplied by {self.gain:,.6g}")
        if self.offsets is not None:
            operations.append(f"offset by about {np.median(self.offsets):,.4g}")
        if not operations:
            return []
        return [
            "The units of the coarse and the fine images differ, so the coarse values were "
            f"{' and '.join(operations)}."
        ]


def estimate_unit_conversion(fine: Array, coarse: Array) -> UnitConversion:
    """Estimate the conversion from the cells of one date, each with shape (bands, cells).

    The candidates are, in order: a known product conversion, a power of ten, and a fitted line.
    """
    fine, coarse = fine.astype(float), coarse.astype(float)
    fine_level, coarse_level = compute_rms(fine), compute_rms(coarse)
    if not (fine_level and coarse_level):
        return UnitConversion()
    cell_count, fine_means, coarse_means = fine.shape[1], fine.mean(axis=1), coarse.mean(axis=1)
    contrast_ratio = None
    if cell_count > 3 and all(
        _compute_contrast(values) > 1e-5 * compute_rms(values) for values in (fine, coarse)
    ):
        contrast_ratio = _compute_contrast(fine) / _compute_contrast(coarse)
    power_of_ten = round_to_power_of_ten(fine_level / coarse_level)
    # Sorting makes the comparison independent of the band order, which is not yet verified.
    level_error = compute_rms(np.sort(fine_means) - power_of_ten * np.sort(coarse_means))
    is_level_consistent = level_error < _LEVEL_TOLERANCE * fine_level

    for conversion in _find_known_conversions(fine_means, coarse_means):
        # The means alone are ambiguous: reflectances of 0.03 and 300 also fit Celsius and kelvin.
        if contrast_ratio:
            observed_gain, tolerance = contrast_ratio, 5.0
        else:
            observed_gain, tolerance = (
                power_of_ten if is_level_consistent else conversion.gain,
                30.0,
            )
        if 1 / tolerance < observed_gain / conversion.gain < tolerance:
            return conversion
    # The contrasts of uncorrelated images say nothing about their units.
    if contrast_ratio is None or not np.nanmean(np.diag(correlate_bands(fine, coarse))) > 0.5:
        return UnitConversion(power_of_ten)
    # A temperature in kelvin can be ten times that in Celsius; only the contrast reveals it.
    tolerance = _CONTRAST_TOLERANCE * (1 if cell_count >= MIN_RELIABLE_CELL_COUNT else 2)
    is_contrast_consistent = 1 / tolerance < contrast_ratio / power_of_ten < tolerance
    if is_level_consistent and (power_of_ten == 1 or is_contrast_consistent):
        return UnitConversion(power_of_ten)
    rounded_gain = round_to_power_of_ten(contrast_ratio)
    gain = rounded_gain if 2 / 3 < contrast_ratio / rounded_gain < 3 / 2 else contrast_ratio
    return UnitConversion(gain, fine_means - gain * coarse_means)


def select_median_conversion(conversions: Sequence[UnitConversion]) -> UnitConversion:
    """Return the conversion of median gain among the majority type: with or without offsets."""
    scalings = [conversion for conversion in conversions if conversion.offsets is None]
    affine = [conversion for conversion in conversions if conversion.offsets is not None]
    majority = scalings if len(scalings) >= len(affine) else affine
    return sorted(majority, key=lambda conversion: conversion.gain)[(len(majority) - 1) // 2]


def have_same_units(first_level: float, second_level: float) -> bool:
    """Return whether two RMS values are close enough to be in the same units."""
    return second_level / _MAX_SAME_UNIT_RATIO < first_level < second_level * _MAX_SAME_UNIT_RATIO


def compute_rms(values: Array) -> float:
    """Return the root mean square of all `values`."""
    return math.sqrt(np.mean(np.square(values, dtype=float)))


def round_to_power_of_ten(value: float) -> float:
    """Return the power of ten nearest to `value` on a logarithmic scale."""
    return 10.0 ** round(math.log10(value))


def correlate_bands(fine: Array, coarse: Array) -> Array:
    """Return the correlation of each fine band (rows) with each coarse band; NaN if constant."""
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.corrcoef(fine, coarse)[: len(fine), len(fine) :]


def _compute_contrast(values: Array) -> float:
    return math.sqrt(values.var(axis=1).mean())


def _find_known_conversions(fine_means: Array, coarse_means: Array) -> Iterator[UnitConversion]:
    """Yield the product conversions under which the band means agree."""
    band_count = len(fine_means)
    zero_reflectance = -_LANDSAT_OFFSET / LANDSAT_SCALE
    for coarse_scale in (1, 1e-4):
        reflectance = coarse_means * coarse_scale
        difference = (fine_means - zero_reflectance) * LANDSAT_SCALE - reflectance
        if compute_rms(difference) < _LEVEL_TOLERANCE * compute_rms(reflectance):
            offsets = np.full(band_count, zero_reflectance)
            yield UnitConversion(coarse_scale / LANDSAT_SCALE, offsets, zero_reflectance)
    for (scale, offset), (coarse_scale, coarse_offset) in permutations(_KELVIN_CONVERSIONS, 2):
        kelvin = fine_means * scale + offset
        difference = kelvin - (coarse_means * coarse_scale + coarse_offset)
        if kelvin.min() > 220 and kelvin.max() < 350 and compute_rms(difference) < 15:
            offsets = np.full(band_count, (coarse_offset - offset) / scale)
            yield UnitConversion(coarse_scale / scale, offsets)
