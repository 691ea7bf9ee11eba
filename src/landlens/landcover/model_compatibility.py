"""The input statistics in a model card, and checking another scene against them."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from landlens.array_types import Array
from landlens.errors import InputError, format_list
from landlens.geometry.geodesy import compute_mean_pixel_size_m
from landlens.io.bands import build_expected_bands, match_bands
from landlens.io.source import Source
from landlens.landcover.band_quality import (
    count_valid_pixels_per_band,
    find_sample_windows,
    read_valid_pixels,
)
from landlens.landcover.dated_stack import list_stack_dates
from landlens.landcover.gap_filling import GapFiller
from landlens.landcover.inputs import ClassificationScene
from landlens.landcover.methods.model_arrays import decode_arrays, encode_arrays
from landlens.landcover.methods.pixel_features import PixelFeatures
from landlens.models.card_details import LandCoverDetails
from landlens.models.model import Model
from landlens.report.formatting import format_count, format_percent

# Water and snow differ by less than this factor; reflectance in 0-1 and in 0-10000 by more.
_BRIGHTNESS_ERROR_RATIO = 40
_BRIGHTNESS_WARNING_RATIO = 4
_PIXEL_SIZE_WARNING_RATIO = 1.5
# Fractions of a scene's heights that are outside the training range.
_HEIGHT_WARNING_FRACTION = 0.15
_HEIGHT_ERROR_FRACTION = 0.95


def collect_training_statistics(
    scene: ClassificationScene, features: PixelFeatures, class_indices: Array
) -> LandCoverDetails:
    """Describe the training inputs for the model card, from the training pixels' `features`."""
    details = LandCoverDetails()
    if scene.height:
        band_count = scene.height.band_count
        labelled_heights = features.height_features[features.has_height, :band_count]
        heights = np.vstack([labelled_heights, _sample_heights(scene, scene.height)])
        height_range = [heights.min(axis=0).tolist(), heights.max(axis=0).tolist()]
        details = replace(details, height_bands=band_count, height_range=height_range)
    if scene.spectra:
        details = replace(
            details,
            wavelengths_nm=_get_wavelengths(scene.spectra),
            unused_bands=list(scene.unused_bands),
            dates=list_stack_dates(scene.spectra) or None,
            gap_filler=encode_arrays(scene.gap_filler),
            brightness=_compute_median_brightness(features.spectra),
            mean_spectra=[
                features.spectra[class_indices == index].mean(0, np.float64).tolist()
                for index in np.unique(class_indices)
            ],
        )
    return details


def select_model_inputs(model: Model, scene: ClassificationScene) -> ClassificationScene:
    """Return `scene` with only the inputs and bands that `model` was trained on."""
    card, warnings = model.card, list(scene.warnings)
    expected_count = card.landcover_details.height_bands
    provided_count = scene.height.band_count if scene.height else 0
    if card.bands and not scene.spectra:
        raise InputError(f"{model.name} requires {len(card.bands)} spectral bands. Set `spectral`.")
    if expected_count > provided_count:
        actual = f"{scene.height.name} has {provided_count}" if scene.height else "there is none"
        raise InputError(
            f"{model.name} requires {format_count(expected_count, 'band')} of height data, but "
            f"{actual}. Set `height` to the type of data that it was trained on."
        )
    if provided_count and not expected_count:
        warnings.append(f"{model.name} was trained without height data, so `height` was ignored.")
    pixel_size = compute_mean_pixel_size_m(scene.grid)
    if _differ_by_ratio(pixel_size, card.pixel_size_m, _PIXEL_SIZE_WARNING_RATIO):
        warnings.append(
            f"{model.name} was trained on {card.pixel_size_m:.3g} m pixels, and these are "
            f"{pixel_size:.3g} m. Expect lower accuracy."
        )
    spectra = height = gap_filler = None
    if scene.spectra and card.bands:
        spectra = _select_spectral_bands(model, scene.spectra)
        spectra = _restore_stored_units(card.landcover_details, spectra)
        sampled_spectra = read_valid_pixels(spectra, spectra.grid, find_sample_windows(spectra))
        gap_filler = _load_gap_filler(card.landcover_details)
        # A date of a stack may be entirely cloudy.
        if not list_stack_dates(spectra):
            _validate_bands_have_data(model, spectra, sampled_spectra)
        warnings += _check_brightness(model, spectra, sampled_spectra)
    if scene.height and expected_count:
        height = scene.height.take_bands(range(expected_count))
    return replace(
        scene, spectra=spectra, height=height, warnings=tuple(warnings), gap_filler=gap_filler
    )


def check_height_range(model: Model, scene: ClassificationScene) -> list[str]:
    """Compare the heights with the training range; return warnings, or raise if nearly all differ.

    This detects, for example, elevations passed to a model trained on heights above ground.
    Any LiDAR points in `scene` must be rasterised.
    """
    if scene.height is None or not len(heights := _sample_heights(scene, scene.height)):
        return []
    minimum, maximum = np.array(model.card.landcover_details.height_range)
    tolerance = 0.05 * (maximum - minimum) + 1e-6
    is_outside = (heights < minimum - tolerance) | (heights > maximum + tolerance)
    outside_fractions = is_outside.mean(axis=0)
    band = int(outside_fractions.argmax())
    fraction = outside_fractions[band]
    ranges = (
        f"{model.name} was trained on {minimum[band]:.4g} to {maximum[band]:.4g} in height band "
        f"{band + 1}, and {scene.height.short_name} ranges from {heights[:, band].min():.4g} to "
        f"{heights[:, band].max():.4g}"
    )
    if fraction > _HEIGHT_ERROR_FRACTION:
        raise InputError(
            f"{ranges}. Set `height` to the same quantity (elevation, or height above ground) in "
            "the same units, or train on this scene."
        )
    if fraction < _HEIGHT_WARNING_FRACTION:
        return []
    return [f"{ranges}: about {format_percent(fraction)} is out of range. Check its units."]


def _load_gap_filler(details: LandCoverDetails) -> GapFiller:
    if details.gap_filler:
        return GapFiller(**decode_arrays(details.gap_filler))
    # The class means are the only spectra in a model of landlens 0.1.
    return GapFiller.fit(np.array(details.mean_spectra, np.float32))


def _select_spectral_bands(model: Model, cube: Source) -> Source:
    details = model.card.landcover_details
    dates = list_stack_dates(cube)
    if dates and details.dates and len(dates) != len(details.dates):
        raise InputError(
            f"{model.name} requires {len(details.dates)} dates ({format_list(details.dates)}), but "
            f"{cube.name} has {len(dates)}. Pass one image from the same season for each."
        )
    unused_bands = details.unused_bands or []
    has_wavelengths = details.wavelengths_nm and _get_wavelengths(cube)
    if not has_wavelengths and cube.band_count == len(model.card.bands) + len(unused_bands):
        cube = cube.take_bands([i for i in range(cube.band_count) if i not in unused_bands])
    expected_bands = build_expected_bands(model.card.bands, details.wavelengths_nm)
    return match_bands(cube, expected_bands, expected_by=model.name)


def _restore_stored_units(details: LandCoverDetails, cube: Source) -> Source:
    """Remove the scale and offset for a model of landlens 0.1 that was trained without them."""
    if details.gap_filler or not cube.is_scaled:
        return cube
    stored = replace(cube, bands=tuple(replace(b, scale=1.0, offset=0.0) for b in cube.bands))
    windows = find_sample_windows(cube)
    for candidate in (cube, stored):
        spectra = read_valid_pixels(candidate, cube.grid, windows)
        brightness = _compute_median_brightness(spectra) if len(spectra) else None
        if not _differ_by_ratio(brightness, details.brightness, _BRIGHTNESS_ERROR_RATIO):
            return candidate
    return cube


def _validate_bands_have_data(model: Model, cube: Source, sampled_spectra: Array) -> None:
    """Raise if a band is nodata, or has a constant value that no training class has."""
    if len(sampled_spectra):
        class_means = np.array(model.card.landcover_details.mean_spectra)
        class_range = np.ptp(class_means, axis=0)
        is_constant = np.ptp(sampled_spectra, axis=0) == 0
        is_outlier = np.abs(sampled_spectra[0] - class_means).min(axis=0) > class_range / 4
        # If most bands are constant, the sample is fill or synthetic rather than defective.
        is_empty = is_constant & is_outlier & (class_range > 0) & (is_constant.mean() < 0.5)
    else:
        valid_counts = count_valid_pixels_per_band(cube)
        is_empty = (valid_counts == 0) & valid_counts.any()
    if is_empty.any():
        band_numbers = [str(cube.bands[index].index + 1) for index in np.flatnonzero(is_empty)]
        raise InputError(
            f"{model.name} requires bands in which {cube.name} has no data or a constant value: "
            f"{format_list(band_numbers)}. Train a model without them, using `bands`."
        )


def _check_brightness(model: Model, cube: Source, sampled_spectra: Array) -> list[str]:
    """Return a warning if the brightness differs from training, or raise if the units differ."""
    expected = model.card.landcover_details.brightness
    actual = _compute_median_brightness(sampled_spectra) if len(sampled_spectra) else None
    if not _differ_by_ratio(actual, expected, _BRIGHTNESS_WARNING_RATIO):
        return []
    comparison = (
        f"{model.name} was trained on a median value of {expected:.4g}, and that of "
        f"{cube.short_name} is {actual:.4g}."
    )
    if _differ_by_ratio(actual, expected, _BRIGHTNESS_ERROR_RATIO):
        raise InputError(f"{comparison} Rescale the image to the same units, or train on it.")
    return [f"{comparison} Check that they are in the same units."]


def _differ_by_ratio(actual: float | None, expected: float | None, ratio: float) -> bool:
    """Return whether two known, non-zero values differ by a factor of at least `ratio`."""
    return bool(actual and expected and not 1 / ratio < actual / expected < ratio)


def _get_wavelengths(cube: Source) -> list[float] | None:
    wavelengths = [band.wavelength_nm for band in cube.bands if band.wavelength_nm]
    return wavelengths if len(wavelengths) == cube.band_count else None


def _sample_heights(scene: ClassificationScene, height: Source) -> Array:
    """Read (pixels, bands) heights from windows in which the primary source has data."""
    windows = find_sample_windows(replace(scene.primary_source, grid=scene.grid))
    return read_valid_pixels(height, scene.grid, windows)


def _compute_median_brightness(spectra: Array) -> float:
    return float(np.median(np.abs(spectra).mean(axis=1)))
