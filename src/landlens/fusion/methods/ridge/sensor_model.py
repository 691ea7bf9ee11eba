"""The point spread, misregistration and gain of the coarse sensor, from one reference pair."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import product

import numpy as np

from landlens.array_types import Array
from landlens.fusion.coarse_grid import (
    apply_gaussian_filter,
    apply_subpixel_shift,
    compute_gaussian_radius,
    crop_margin,
)
from landlens.fusion.inputs.image_pairs import PredictionPair, ReferencePair
from landlens.numerics.integers import ceil_divide

# All lengths are in cells. Regressions use high-pass images, because haze and soil moisture are
# confounded with land cover at larger scales.
HIGH_PASS_SIGMA = 2.0
MAX_SHIFT = 2
PSF_SIGMA_CANDIDATES = (0.0, 0.35, 0.45, 0.55, 0.7, 0.85, 1.0, 1.3)

_DEFAULT_PSF_SIGMA = 0.55
_MIN_CELL_COUNT = 60
_MAX_SAMPLED_BANDS = 6
_MARGIN = (
    compute_gaussian_radius(HIGH_PASS_SIGMA)
    + compute_gaussian_radius(PSF_SIGMA_CANDIDATES[-1])
    + MAX_SHIFT
    + 1
)


@dataclass(frozen=True, eq=False)
class SensorModel:
    """The response of the coarse sensor, relative to the cell means of the fine image."""

    # Gaussian point spread in addition to the cell average, in cells.
    psf_sigma: float
    # The (row, column) shift that registers the coarse images, in cells.
    shift: tuple[float, float]
    # Contrast relative to the fine sensor, with shape (bands, 1, 1).
    gain: Array
    # Agreement of the two high-pass images, in [0, 1], with shape (bands, 1, 1).
    fidelity: Array


def apply_high_pass_filter(values: Array) -> Array:
    """Subtract a Gaussian low-pass image with `HIGH_PASS_SIGMA`."""
    return values - apply_gaussian_filter(values, HIGH_PASS_SIGMA)


def estimate_sensor_model(reference: ReferencePair) -> SensorModel:
    """Fit a `SensorModel` to the sampled cells of `reference`."""
    fine, coarse, sample_mask = _read_sample_mosaic(reference)
    cell_count = int(sample_mask.sum())
    if cell_count < _MIN_CELL_COUNT:
        unit_gain = np.ones((len(fine), 1, 1), np.float32)
        return SensorModel(_DEFAULT_PSF_SIGMA, (0, 0), unit_gain, np.zeros_like(unit_gain))

    def simulate_coarse(values: Array, psf_sigma: float) -> Array:
        return apply_high_pass_filter(apply_gaussian_filter(values, psf_sigma))[:, sample_mask]

    sampled_bands = slice(None, None, ceil_divide(len(fine), _MAX_SAMPLED_BANDS))
    shift = _estimate_shift(
        simulate_coarse(fine[sampled_bands], _DEFAULT_PSF_SIGMA),
        apply_high_pass_filter(coarse[sampled_bands]),
        sample_mask,
    )
    registered = np.where(np.isnan(fine), np.nan, apply_subpixel_shift(coarse, *shift))
    observed = apply_high_pass_filter(registered)[:, sample_mask]
    correlations = [
        _compute_mean_correlation(
            simulate_coarse(fine[sampled_bands], sigma), observed[sampled_bands]
        )
        for sigma in PSF_SIGMA_CANDIDATES
    ]
    max_correlation = max(correlations)
    psf_sigma = _DEFAULT_PSF_SIGMA
    if max_correlation > 0.3:
        psf_sigma = PSF_SIGMA_CANDIDATES[int(np.argmax(correlations))]

    simulated = simulate_coarse(fine, psf_sigma).astype(float)
    variance = np.square(simulated).mean(axis=1) + 1e-6
    relative_error = np.square(observed - simulated).mean(axis=1) / variance
    slope = (simulated * observed).mean(axis=1) / variance
    # The gain is shrunk towards 1 where cells are few, or the correlation or the variance is low.
    shrinkage_factor = (
        cell_count / (cell_count + _MIN_CELL_COUNT) * np.clip(2 * max_correlation - 0.6, 0, 1)
    )
    shrinkage_factors = np.where(variance > 1e-3, shrinkage_factor, 0.0)
    gain = np.clip(1 + shrinkage_factors * (slope - 1), 0.6, 1.6)
    fidelity = 1 / (1 + relative_error / 0.15)
    return SensorModel(
        psf_sigma,
        shift,
        gain.astype(np.float32)[:, None, None],
        fidelity.astype(np.float32)[:, None, None],
    )


def _read_sample_mosaic(reference: ReferencePair) -> tuple[Array, Array, Array]:
    """Return the sampled fine and coarse cells as standardised mosaics, and a mask of valid cells.

    The sample windows are concatenated horizontally. The mask excludes their margins, so filters
    do not mix adjacent windows.
    """
    pair = PredictionPair(reference, reference.coarse)
    samples = [
        pair.read_cells(cell_window.pad(_MARGIN))
        for cell_window in pair.fusion_grid.sample_cell_windows()
    ]
    max_height = max(cells.is_observed.shape[0] for cells in samples)

    def concatenate_windows(arrays: list[Array], pad_value: float) -> Array:
        padded_arrays = [
            np.pad(
                array, ((0, 0), (0, max_height - array.shape[1]), (0, 0)), constant_values=pad_value
            )
            for array in arrays
        ]
        return np.concatenate(padded_arrays, axis=2)

    fine = concatenate_windows([cells.fine for cells in samples], np.nan)
    coarse = concatenate_windows([cells.coarse for cells in samples], np.nan)
    masks = [np.pad(crop_margin(cells.is_observed, _MARGIN), _MARGIN)[None] for cells in samples]
    sample_mask = concatenate_windows(masks, False)[0]
    return reference.fine.standardise(fine), reference.fine.standardise(coarse), sample_mask


def _estimate_shift(simulated: Array, coarse: Array, sample_mask: Array) -> tuple[float, float]:
    """Return the shift of `coarse` that maximises its correlation with the `simulated` cells."""
    radius = MAX_SHIFT + 1
    rows, cols = np.nonzero(sample_mask)
    coarse = np.nan_to_num(coarse)
    offsets = range(-radius, radius + 1)
    correlations = np.reshape(
        [
            _compute_mean_correlation(simulated, coarse[:, rows - dy, cols - dx])
            for dy, dx in product(offsets, offsets)
        ],
        (len(offsets), len(offsets)),
    )
    row, col = map(int, np.unravel_index(correlations.argmax(), correlations.shape))
    if correlations[row, col] < 0.5 or max(abs(row - radius), abs(col - radius)) == radius:
        return 0, 0

    def interpolate_peak(index: int, profile: Array) -> float:
        left, peak, right = profile[index - 1 : index + 2]
        shift = index - radius + 0.5 * (right - left) / max(2 * peak - left - right, 1e-9)
        # A smaller shift is within the estimation error, and applying it would only blur.
        return round(float(shift), 2) if abs(shift) >= 0.1 else 0.0

    return interpolate_peak(row, correlations[:, col]), interpolate_peak(col, correlations[row])


def _compute_mean_correlation(first: Array, second: Array) -> float:
    """Return the mean per-band correlation of two zero-mean arrays of shape (bands, cells)."""
    variance_product = np.square(first).mean(axis=1) * np.square(second).mean(axis=1)
    return float(np.mean((first * second).mean(axis=1) / np.sqrt(variance_product + 1e-12)))
