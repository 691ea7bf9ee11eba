"""Adapting imagery to a model's ground pixel size and radiometric units."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from landlens.array_types import Array
from landlens.errors import InputError
from landlens.geometry.geodesy import compute_pixel_size_m
from landlens.geometry.grid import Grid
from landlens.geometry.sampling import sample_windows
from landlens.io.source import Source
from landlens.models.card import ModelCard

# Scale augmentation in training covers this ratio, and resampling would blur the image.
_MAX_RATIO_WITHOUT_RESAMPLING = 1.2
_MAX_UPSAMPLING_FACTOR = 4
# A larger ratio of magnitudes indicates different units, not a different season or scene.
_MAX_RATIO_IN_SAME_UNITS = 8
_SAMPLE_WINDOW_SIZE = 64
_MIN_SAMPLE_PIXELS = 1000


def compute_model_grid(grid: Grid, card: ModelCard, model_name: str) -> Grid:
    """Return `grid` at the model's ground pixel size, or unchanged if either size is unknown."""
    model_size, input_sizes = card.pixel_size_m, compute_pixel_size_m(grid)
    if model_size is None or input_sizes is None:
        return grid
    factors = [model_size / size for size in input_sizes]
    if min(factors) < 1 / _MAX_UPSAMPLING_FACTOR:
        raise InputError(
            f"{model_name} was trained on {model_size:.3g} m pixels and accepts up to "
            f"{_MAX_UPSAMPLING_FACTOR} times that size; the input has {max(input_sizes):.3g} m "
            "pixels. Pass finer imagery, or train a model at this resolution."
        )
    tolerance = _MAX_RATIO_WITHOUT_RESAMPLING
    if all(1 / tolerance <= factor <= tolerance for factor in factors):
        return grid
    return downsample_grid(grid, *factors)


def downsample_grid(grid: Grid, x_factor: float, y_factor: float) -> Grid:
    """Scale the pixel size by about these factors, keeping the extent of `grid` exactly."""
    width = max(round(grid.width / x_factor), 1)
    height = max(round(grid.height / y_factor), 1)
    return grid.downsample(grid.width / width, grid.height / height)


def rescale_to_training_units(source: Source, card: ModelCard) -> Source:
    """Match each band's mean and standard deviation to the training data's, if the units differ.

    One linear transform applies to the entire scene, so the result does not depend on tiling.
    `source` itself is returned if it is already in the training units.
    """
    if not {"mean", "deviation"} <= card.normalisation.keys():
        return source
    target_mean = np.array(card.normalisation["mean"])
    target_deviation = np.array(card.normalisation["deviation"])
    details = card.change_details
    always_rescale = details.stretch_each_image
    expects_uint8 = details.dtype == "uint8" and not always_rescale
    if expects_uint8 and source.dtype == np.uint8 and all(b.scale == 1 for b in source.bands):
        return source
    pixels = _sample_valid_pixels(source, 12 if always_rescale else 4)
    if pixels.shape[1] <= _MIN_SAMPLE_PIXELS:  # a sparse sample can miss a narrow footprint
        pixels = _sample_valid_pixels(source, 16)
    if not pixels.size:
        return source
    mean, deviation = pixels.mean(axis=1, dtype=float), pixels.std(axis=1, dtype=float)
    ratio = np.linalg.norm([mean, deviation]) / np.linalg.norm([target_mean, target_deviation])
    has_same_units = 1 / _MAX_RATIO_IN_SAME_UNITS < ratio < _MAX_RATIO_IN_SAME_UNITS
    exceeds_uint8 = expects_uint8 and np.percentile(pixels, 90) > 255
    if has_same_units and not (always_rescale or exceeds_uint8):
        return source
    gains = target_deviation / np.where(deviation > 0, deviation, 1)
    bands = tuple(
        replace(band, scale=band.scale * gain, offset=(band.offset - band_mean) * gain + target)
        for band, gain, band_mean, target in zip(
            source.bands, gains, mean, target_mean, strict=True
        )
    )
    return replace(source, bands=bands)


def _sample_valid_pixels(source: Source, count_per_axis: int) -> Array:
    """Return the valid pixels of evenly spaced windows, as (bands, pixels)."""
    windows = sample_windows(source.grid, _SAMPLE_WINDOW_SIZE, count_per_axis)
    samples = (source.read(window=window) for window in windows)
    return np.concatenate([values[:, valid] for values, valid in samples], axis=1)
