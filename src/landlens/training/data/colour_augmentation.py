"""Radiometric augmentation for images with any band count and units."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cache

import cv2
import numpy as np

from landlens.array_types import Array

_NOISE_POOL_SIZE = 1 << 20
_MAX_OPENCV_CHANNELS = 4


def jitter_colour(
    image: Array,
    rng: np.random.Generator,
    normalisation: Mapping[str, Sequence[float]],
    strength: float = 1.0,
) -> Array:
    """Randomise the contrast, tint, sharpness and noise of a float32 (rows, columns, bands) image.

    All amplitudes are relative to the "deviation" of each band in `normalisation`.
    """
    mean, deviation = np.array(normalisation["mean"]), np.array(normalisation["deviation"])
    band_count = len(mean)

    def sample_amplitude(maximum: float, count: int | None = None) -> Array:
        return np.asarray(rng.triangular(-1, 0, 1, count)) * maximum * strength

    # Saturation, contrast and tint apply to standardised values, and form one affine transform.
    grey = np.full((band_count, band_count), 1 / band_count)
    matrix = grey + np.exp(sample_amplitude(0.7)) * (np.eye(band_count) - grey)
    matrix *= np.exp(sample_amplitude(0.45) + sample_amplitude(0.1, band_count))[:, None]
    matrix = deviation[:, None] * matrix / deviation
    brightness_shift = sample_amplitude(0.8) + sample_amplitude(0.25, band_count)
    offset = mean - matrix @ mean + deviation * brightness_shift
    if band_count <= _MAX_OPENCV_CHANNELS:
        image = cv2.transform(image, np.column_stack([matrix, offset])).reshape(image.shape)
        if rng.random() < 0.3 * strength:
            blurred = cv2.GaussianBlur(image, (5, 5), rng.uniform(0.5, 1.3)).reshape(image.shape)
            image = blurred if rng.random() < 0.7 else 2 * image - blurred
    else:
        image = image @ matrix.T.astype(np.float32) + offset.astype(np.float32)
    if rng.random() < 0.25 * strength and image.size < _NOISE_POOL_SIZE:
        start = rng.integers(_NOISE_POOL_SIZE - image.size)
        noise = _get_noise_pool()[start : start + image.size].reshape(image.shape)
        image += noise * np.float32(deviation.min() * rng.uniform(0, 0.12))
    return image


@cache
def _get_noise_pool() -> Array:
    """Return precomputed Gaussian noise; slicing it is much faster than generating new noise."""
    return np.random.default_rng(0).standard_normal(_NOISE_POOL_SIZE, np.float32)
