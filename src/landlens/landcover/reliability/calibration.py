"""Temperature scaling (Guo et al., 2017) of class probabilities, fitted on held-out pixels."""

from __future__ import annotations

import numpy as np

from landlens.array_types import Array

# The reciprocals of the temperature.
_EXPONENTS = 2 ** np.arange(-3, 2.01, 0.125)
# A few held-out regions cannot establish more, and a confidence of 1 would not rank the pixels.
_MAX_ACCURACY = 0.99
_BIN_COUNT = 10
_MAX_FITTED_PIXEL_COUNT = 4000


def compute_confidence(probabilities: Array, exponent: float) -> Array:
    """Return the largest of the (classes, ...) `probabilities` after scaling by `exponent`."""
    ratios = probabilities / np.maximum(probabilities.max(axis=0), 1e-20)
    # Smaller ratios would underflow to subnormal numbers, which are slow.
    return 1 / (np.maximum(ratios, 1e-8) ** exponent).sum(axis=0)


def fit_confidence_exponent(probabilities: Array, class_indices: Array) -> float:
    """Return the exponent with which the mean confidence of (pixels, classes) is the accuracy."""
    step = 1 + len(class_indices) // _MAX_FITTED_PIXEL_COUNT
    probabilities, class_indices = probabilities[::step], class_indices[::step]
    accuracy = min(float((probabilities.argmax(axis=1) == class_indices).mean()), _MAX_ACCURACY)
    means = [compute_confidence(probabilities.T, float(value)).mean() for value in _EXPONENTS]
    return float(np.interp(accuracy, means, _EXPONENTS))


def compute_calibrated_losses(probabilities: Array, class_indices: Array) -> Array:
    """Return each pixel's Brier score after calibration, so that blurring is not penalised."""
    exponent = fit_confidence_exponent(probabilities, class_indices)
    scaled = np.maximum(probabilities, 1e-8).astype(np.float64) ** exponent
    scaled /= scaled.sum(axis=1, keepdims=True)
    scaled[np.arange(len(scaled)), class_indices] -= 1
    return (scaled**2).sum(axis=1)


def compute_calibration_error(confidence: Array, is_correct: Array) -> float:
    """Return the expected calibration error in ten bins of equal width."""
    bins = np.minimum(confidence * _BIN_COUNT, _BIN_COUNT - 1).astype(int)
    return float(np.abs(np.bincount(bins, confidence - is_correct)).sum() / len(confidence))
