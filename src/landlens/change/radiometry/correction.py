"""Selection of the radiometric correction, bounded so that it cannot absorb a wide change."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from landlens.array_types import Array
from landlens.change.image_pair import ImagePair
from landlens.change.radiometry.background_sample import BackgroundSample
from landlens.change.radiometry.normalisation import RadiometricNormalisation
from landlens.errors import InputError
from landlens.io.source import Source

# Limits of what illumination, view angle and haze do to reflectance: the gain, and the shift of
# the median, which has a relative part, an absolute part, and a part for the visible bands.
_MAX_GAIN = 1.5
_MAX_RELATIVE_SHIFT, _MAX_ABSOLUTE_SHIFT, _MAX_HAZE_SHIFT = 0.35, 0.02, 0.05
_VISIBLE_BANDS = ("coastal", "blue", "green", "red")
# Sentinel-2 products add this to every band since January 2022, and stacks often do not say so.
_BASELINE_OFFSET = 0.1
# Limit of the colour shift of uncalibrated images, as a factor relative to the common gain.
_MAX_COLOUR_SHIFT = 1.15
# Ratio between the factors of two bands from which uncalibrated dates are not comparable.
_MAX_BAND_RATIO = 2.0
# Range of the median reflectance of red and near infrared. Raw 16-bit counts are outside it.
_MEDIAN_REFLECTANCE_RANGE = 0.005, 0.6
# Images whose mean values differ by a larger factor are in different units.
_MAX_COMMON_UNIT_RATIO = 8
_NO_REFERENCE_WARNING = (
    "No part of the scene is clearly alike on both dates, so they were compared with a fixed "
    "tolerance. Check for cloud, and that both images show the same area."
)
_BOUNDED_WARNING = (
    "The whole scene differs by more than sun and haze explain, so the difference is mapped as "
    "change, with a fixed tolerance. Check that both images have the same processing level."
)


class RadiometricCorrection(NamedTuple):
    """The normalisation to apply, and how it was obtained.

    Attributes
    ----------
    normalisation : RadiometricNormalisation
    description : str
    reflectance_scale : float or None
        The value of reflectance 1, if both dates are calibrated.
    is_bounded : bool
        Whether the scene has no unchanged reference, so that its statistics must not be used.
    warnings : tuple of str
    """

    normalisation: RadiometricNormalisation
    description: str
    reflectance_scale: float | None
    is_bounded: bool = False
    warnings: tuple[str, ...] = ()


def select_correction(
    pair: ImagePair, sample: BackgroundSample, *, is_enabled: bool
) -> RadiometricCorrection:
    """Fit the correction to `sample`, within physical bounds where the units allow them.

    Raises InputError if the dates have neither an unchanged reference nor a common unit.
    """
    before, after = sample.before, sample.after
    scale = _find_reflectance_scale(pair.before, before)
    has_common_scale = scale == _find_reflectance_scale(pair.after, after)
    scale = scale if has_common_scale else None
    has_common_unit = scale is not None or _has_common_unit(pair, before, after)
    warnings: tuple[str, ...] = () if sample.has_reference else (_NO_REFERENCE_WARNING,)
    if not is_enabled:
        identity = RadiometricNormalisation.create_identity(before)
        # Without this, the no-change model would absorb a difference that the user wants mapped.
        is_bounded = bool(warnings) or _is_shifted(identity, before, after)
        return RadiometricCorrection(identity, "Not normalised", scale, is_bounded, warnings)
    if not sample.has_reference:
        if not has_common_unit:
            raise InputError(
                f"{pair.before.name} and {pair.after.name} cannot be reconciled: no part of the "
                "scene is alike on both dates, and their values are in different units. Check "
                "that they show the same area without cloud, or convert both to reflectance."
            )
        if scale:
            fit = RadiometricNormalisation.fit(before, after)
            return _create_baseline_correction(fit, scale, _NO_REFERENCE_WARNING)
        fit = _estimate_exposure_correction(before, after)
        description = f"Corrected for exposure only, with a gain of {_format_gains(fit)}"
        return RadiometricCorrection(fit, description, scale, True, warnings)
    fit = RadiometricNormalisation.fit(before, after)
    if scale:
        if not _is_explicable(fit, pair.before, scale):
            return _create_baseline_correction(fit, scale, _BOUNDED_WARNING)
        gain = fit.gain.clip(1 / _MAX_GAIN, _MAX_GAIN)
        fit = fit._replace(gain=gain, offset=fit.centre - gain * _compute_after_centre(fit))
    if not scale and has_common_unit:
        warnings = _check_band_ratios(pair, before, after)
    description = (
        "Later image normalised to the earlier on unchanged pixels, with a gain of "
        f"{_format_gains(fit)}"
    )
    return RadiometricCorrection(fit, description, scale, False, warnings)


def _is_shifted(identity: RadiometricNormalisation, before: Array, after: Array) -> bool:
    """Return whether the median difference of any band exceeds the contrast of that band."""
    return bool(np.abs(np.median(identity.compute_difference(before, after), axis=1)).max() > 1)


def _has_common_unit(pair: ImagePair, before: Array, after: Array) -> bool:
    if pair.before.dtype == pair.after.dtype == np.uint8:
        return pair.before.is_scaled == pair.after.is_scaled
    low, high = sorted(float(np.abs(values).mean()) for values in (before, after))
    return high <= _MAX_COMMON_UNIT_RATIO * low


def _check_band_ratios(pair: ImagePair, before: Array, after: Array) -> tuple[str, ...]:
    """Warn of a scene-wide colour shift. Raises InputError if it is the signature of a burn."""
    before_levels, after_levels = np.median(before, axis=1), np.median(after, axis=1)
    if min(before_levels.min(), after_levels.min()) <= 0:
        return ()
    factors = after_levels / before_levels
    if factors.max() <= _MAX_BAND_RATIO * factors.min():
        return ()
    low, high = (pair.after.bands[index] for index in (factors.argmin(), factors.argmax()))
    cause = (
        f"Over the whole scene, {low.name or low.label} changed by a factor of "
        f"{factors.min():.2g} and {high.name or high.label} by {factors.max():.2g}, which sun and "
        "haze do not explain."
    )
    if "nir" in (low.name, high.name) and pair.before.dtype == pair.after.dtype:
        raise InputError(
            f"{cause} The dates cannot be reconciled: all of the ground has changed, or the "
            "calibration has. Include unchanged surroundings, convert both images to reflectance, "
            "or set `normalise=False` if they are in the same units."
        )
    return (
        f"{cause} This was corrected as a difference of calibration. If all of the ground has "
        "changed, that change is not in the map: set `normalise=False`.",
    )


def _compute_after_centre(fit: RadiometricNormalisation) -> Array:
    """Return the value of `after` that corresponds to the median of `before`."""
    return (fit.centre - fit.offset) / fit.gain


def _format_gains(normalisation: RadiometricNormalisation) -> str:
    gain_range = normalisation.gain.min(), normalisation.gain.max()
    return " to ".join(dict.fromkeys(f"{gain:.3g}" for gain in gain_range))


def _find_baseline_offset(fit: RadiometricNormalisation, reflectance_scale: float) -> float:
    """Return the Sentinel-2 offset, with its sign, if every band is shifted by about that much."""
    shifts = (fit.centre - _compute_after_centre(fit)) / reflectance_scale
    offset = np.copysign(_BASELINE_OFFSET, shifts[0])
    is_shifted = np.abs(shifts - offset) < _BASELINE_OFFSET / 2
    return float(offset * reflectance_scale * (is_shifted.mean() > 0.5))


def _is_explicable(fit: RadiometricNormalisation, source: Source, reflectance_scale: float) -> bool:
    """Return whether sun and atmosphere can explain the shift of every band's median."""
    after_centre = _compute_after_centre(fit) + _find_baseline_offset(fit, reflectance_scale)
    haze_shifts = _MAX_HAZE_SHIFT * np.array([band.name in _VISIBLE_BANDS for band in source.bands])
    max_shifts = _MAX_RELATIVE_SHIFT * np.maximum(fit.centre, after_centre)
    max_shifts += (_MAX_ABSOLUTE_SHIFT + haze_shifts) * reflectance_scale
    return bool((np.abs(fit.centre - after_centre) <= max_shifts).all())


def _create_baseline_correction(
    fit: RadiometricNormalisation, reflectance_scale: float, warning: str
) -> RadiometricCorrection:
    """Return the correction that trusts the calibration of both dates, instead of `fit`."""
    gain, offset = np.ones(len(fit.gain)), _find_baseline_offset(fit, reflectance_scale)
    description = "Reflectance compared as calibrated"
    if offset:
        description += f", after removal of an offset of {abs(offset):g}"
    normalisation = fit._replace(gain=gain, offset=offset * gain)
    return RadiometricCorrection(normalisation, description, reflectance_scale, True, (warning,))


def _estimate_exposure_correction(before: Array, after: Array) -> RadiometricNormalisation:
    """Return a moderate gain per band, for samples in one unit that have no unchanged pixels."""
    identity = RadiometricNormalisation.create_identity(before)
    after_centre = np.median(after, axis=1)
    if min(identity.centre.min(), after_centre.min()) <= 0:
        return identity
    ratios = identity.centre / after_centre
    common_gain = np.exp(np.log(ratios).mean()).clip(1 / _MAX_GAIN, _MAX_GAIN)
    gain = ratios.clip(common_gain / _MAX_COLOUR_SHIFT, common_gain * _MAX_COLOUR_SHIFT)
    return identity._replace(gain=gain)


def _find_reflectance_scale(source: Source, values: Array) -> float | None:
    indices = [source.find_band_index(name) for name in ("red", "nir")]
    if None in indices or (source.dtype.itemsize == 1 and not source.is_scaled):
        return None
    median, (low, high) = np.median(values[np.array(indices)]), _MEDIAN_REFLECTANCE_RANGE
    return next((scale for scale in (1.0, 1e4) if low <= median / scale <= high), None)
