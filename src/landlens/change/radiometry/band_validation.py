"""Detection of constant and swapped bands, which would hide change or invent it."""

from __future__ import annotations

import numpy as np

from landlens.array_types import Array
from landlens.change.image_pair import ImagePair
from landlens.change.radiometry.pixel_sample import PixelSample
from landlens.errors import InputError
from landlens.io.source import MAX_MULTISPECTRAL_BANDS, Source

# A band is constant if this percentile and its complement differ only by rounding error.
_CONSTANT_PERCENTILE, _RELATIVE_ROUNDING_ERROR = 0.1, 1e-5
# Added to the eigenvalues of the band correlation matrix, so that whitening does not amplify noise.
_WHITENING_RIDGE = 2e-3
# Required mean correlation of the reordered bands, and its excess over that of the given order.
_MIN_SWAPPED_CORRELATION, _MIN_SWAPPED_EXCESS = 0.35, 0.3
_MIN_PIXEL_COUNT = 500


def validate_bands_vary(pair: ImagePair, sample: PixelSample) -> None:
    """Raise InputError if a band is constant on one date and varies on the other."""
    dates = (pair.before, sample.before, sample.after), (pair.after, sample.after, sample.before)
    for source, values, other_values in dates:
        is_invalid = _is_constant(values, _CONSTANT_PERCENTILE) & ~_is_constant(other_values, 25)
        if not is_invalid.any():
            continue
        index = int(is_invalid.argmax())
        value = f"{np.median(values[index]):g}"
        if is_invalid.all():
            raise InputError(
                f"{source.name} is blank: {_format_band(source, index)} is {value} everywhere, and "
                "no band varies. Pass another image."
            )
        remaining = ",".join(str(number) for number in np.flatnonzero(~is_invalid) + 1)
        raise InputError(
            f"In {source.name}, {_format_band(source, index)} is constant ({value}), but it varies "
            f'on the other date. Repair the file, or omit the band, as in `bands="{remaining}"`.'
        )


def validate_band_order(pair: ImagePair, sample: PixelSample) -> None:
    """Raise InputError if the bands of `after` match those of `before` in another order."""
    band_count, pixel_count = sample.before.shape
    if not 1 < band_count <= MAX_MULTISPECTRAL_BANDS or pixel_count < _MIN_PIXEL_COUNT:
        return
    order = find_band_permutation(sample.before, sample.after)
    if order is None:
        return
    index = int(np.flatnonzero(order != np.arange(band_count))[0])
    numbers = ",".join(str(pair.after.bands[matched].index + 1) for matched in order)
    raise InputError(
        f"The bands of {pair.after.name} are swapped: its {_format_band(pair.after, order[index])} "
        f"matches {_format_band(pair.before, index)} of {pair.before.name}. State their order, "
        f'as in `after_bands="{numbers}"`.'
    )


def find_band_permutation(before: Array, after: Array) -> Array | None:
    """Return the order of `after` that clearly matches `before` better than the given one."""
    correlations = _whiten_bands(before) @ _whiten_bands(after).T / before.shape[1]
    if (correlations.argmax(axis=1) == np.arange(len(before))).all():
        return None

    from scipy.optimize import linear_sum_assignment

    indices, order = linear_sum_assignment(correlations, maximize=True)
    is_moved = indices != order
    if not is_moved.any():
        return None
    reordered = correlations[indices, order][is_moved].mean()
    excess = reordered - np.diag(correlations)[is_moved].mean()
    return order if reordered > _MIN_SWAPPED_CORRELATION and excess > _MIN_SWAPPED_EXCESS else None


def _whiten_bands(values: Array) -> Array:
    """Remove the brightness that all bands share, by symmetric (ZCA) whitening."""
    centred = values - values.mean(axis=1, keepdims=True)
    standardised = centred / (centred.std(axis=1, keepdims=True) + 1e-30)
    eigenvalues, eigenvectors = np.linalg.eigh(standardised @ standardised.T / values.shape[1])
    return eigenvectors / np.sqrt(eigenvalues + _WHITENING_RIDGE) @ eigenvectors.T @ standardised


def _is_constant(values: Array, percentile: float) -> Array:
    low, high = np.percentile(values, (percentile, 100 - percentile), axis=1)
    return high - low <= _RELATIVE_ROUNDING_ERROR * np.abs(high)


def _format_band(source: Source, index: int) -> str:
    band = source.bands[index]
    name = band.name or band.label
    return name if name.startswith("band ") else f"band {band.index + 1} ({name})"
