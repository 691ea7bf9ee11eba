"""Photometric and surface augmentation of building imagery.

Images are float32 RGB of (rows, columns, 3) in [0, 1]. `roof_mask` is float32 (rows, columns).
"""

from __future__ import annotations

import cv2
import numpy as np

from landlens.array_types import Array

_GREY_PROJECTION = np.full((3, 3), 1 / 3)
# The cross-product matrix of the grey axis, about which hue rotates.
_HUE_GENERATOR = np.array([[0, -1, 1], [1, 0, -1], [-1, 1, 0]]) / np.sqrt(3)
_RUST_COLOUR = np.array([0.45, 0.27, 0.2])
_COLOUR_TEMPERATURE_AXIS = np.array([0.8, 0.2, -1])


def randomise_colour(image: Array, rng: np.random.Generator, hue_deviation: float = 0.2) -> Array:
    """Randomise hue, saturation, tint and exposure. `hue_deviation` is in radians."""
    angle = rng.normal(0, hue_deviation)
    chroma = np.cos(angle) * (np.eye(3) - _GREY_PROJECTION) + np.sin(angle) * _HUE_GENERATOR
    matrix = _GREY_PROJECTION + np.exp(rng.normal(-0.15, 0.4)) * chroma
    gains = np.exp(rng.normal(0, 0.2) + rng.normal(0, 0.05, (3, 1)))
    return np.clip(cv2.transform(image, gains * matrix), 0, 1)


def recolour_roofs(image: Array, roof_mask: Array, rng: np.random.Generator) -> Array:
    """Give the roofs a random colour, and leave the background unchanged."""
    recoloured = randomise_colour(image * rng.uniform(0.5, 1.1), rng, hue_deviation=1.5)
    if rng.random() < 0.4:
        recoloured = cv2.transform(recoloured, 0.85 * _GREY_PROJECTION + 0.15 * np.eye(3))
    return blend_images(image, recoloured, roof_mask)


def simulate_sheet_roofs(image: Array, roof_mask: Array, rng: np.random.Generator) -> Array:
    """Replace the roofs by random, mostly rusty metal sheets, keeping their high-pass component."""
    base_colour = _RUST_COLOUR if rng.random() < 0.6 else rng.uniform(0.2, 0.7, 3)
    sheets, angle = np.empty_like(image), rng.uniform(0, 90)
    sheets[:] = base_colour * rng.uniform(0.6, 1.2)
    for _ in range(rng.integers(roof_mask.size // 100 + 1)):
        metal_colour = np.full(3, rng.uniform(0.3, 0.9))
        colour = base_colour * rng.uniform(0.6, 1.4) if rng.random() < 0.6 else metal_colour
        rectangle = rng.uniform(0, len(image), 2).tolist(), rng.uniform(3, 14, 2).tolist(), angle
        cv2.fillConvexPoly(sheets, cv2.boxPoints(rectangle).astype(np.int32), colour.tolist())
    grey = cv2.transform(image, _GREY_PROJECTION)
    textured = cv2.GaussianBlur(sheets, (3, 3), 0.6) * grey / (cv2.blur(grey, (15, 15)) + 0.02)
    return blend_images(image, textured.clip(0, 1), roof_mask * np.float32(rng.uniform(0.5, 1)))


def simulate_pavement(image: Array, roof_mask: Array, rng: np.random.Generator) -> Array:
    """Turn bare soil into concrete or asphalt, so that grey alone does not predict a roof."""
    red, green, blue = cv2.split(cv2.blur(image, (5, 5)))
    vegetation = np.clip(12 * (2 * green - red - blue) / (red + green + blue + 0.05) - 0.2, 0, 1)
    grey = cv2.transform(image, _GREY_PROJECTION)
    if rng.random() < 0.6:
        grey = 0.7 * cv2.medianBlur(grey, 5) + 0.3 * grey
    gains = rng.uniform(0.6, 1.35) * np.exp(rng.normal(0, 0.03, 3))
    pavement = cv2.transform(cv2.pow(grey, rng.uniform(0.5, 1.2)), np.diag(gains)).clip(0, 1)
    pavement_mask = 1 - roof_mask
    if rng.random() < 0.8:
        pavement_mask = pavement_mask * (1 - vegetation)
    return blend_images(image, pavement, pavement_mask * np.float32(rng.uniform(0.7, 1)))


def blend_images(background: Array, foreground: Array, alpha: Array) -> Array:
    """Composite `foreground` over `background`, with `alpha` of (rows, columns)."""
    return cv2.blendLinear(background, foreground, 1 - alpha, alpha)


def apply_photometric_augmentation(image: Array, rng: np.random.Generator) -> Array:
    """Randomise the white balance, gamma, resolution, haze and noise of a square image."""
    if rng.random() < 0.5:  # drone cameras often have a large white balance error
        gains = np.exp(rng.normal(0, 0.16) * _COLOUR_TEMPERATURE_AXIS + rng.normal(0, 0.03, 3))
        image = cv2.transform(image, np.diag(gains)).clip(0, 1)
    image = cv2.pow(randomise_colour(image, rng), float(np.exp(rng.normal(0, 0.25))))
    size = image.shape[0]
    if (selector := rng.random()) < 0.2:  # pixels up to twice the model's pixel size
        reduced_size = round(size / rng.uniform(1.2, 2.1))
        downsampled = cv2.resize(image, (reduced_size, reduced_size), interpolation=cv2.INTER_AREA)
        image = cv2.resize(downsampled, (size, size), interpolation=cv2.INTER_LINEAR)
    elif selector < 0.45:  # blur or sharpening
        blurred = cv2.GaussianBlur(image, (5, 5), 1.0)
        image = image + rng.uniform(-0.7, 1.0) * (image - blurred)
    if (selector := rng.random()) < 0.25:  # haze
        transmission = _sample_smooth_field(size, rng) * 0.1 + rng.uniform(0.3, 0.85)
        atmospheric_light = np.empty_like(image)
        atmospheric_light[:] = rng.uniform(0.7, 0.98) + rng.normal(0, 0.03, 3)
        image = blend_images(atmospheric_light, image, transmission.clip(0.2, 1))
    elif selector < 0.4:  # local colour equalisation, as applied by enhancement filters
        local_mean = cv2.blur(image, (size // 2, size // 2))
        gain = rng.uniform(0.15, 0.28) / (float(image.std()) + 0.02)
        image = 0.5 + gain * (image - local_mean)
    if rng.random() < 0.3:
        noise = rng.standard_normal((size, size, 1), np.float32)
        image = image + rng.uniform(0, 0.025) * noise
    return np.clip(image, 0, 1)


def _sample_smooth_field(size: int, rng: np.random.Generator) -> Array:
    corner_values = rng.uniform(-1, 1, (2, 2)).astype(np.float32)
    return cv2.resize(corner_values, (size, size), interpolation=cv2.INTER_LINEAR)
