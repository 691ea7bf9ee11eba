"""Removal of linear motion blur.

The blur is estimated from the parallel lines of zeros that it causes in the power spectrum, and
removed with a finite Wiener filter.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache, lru_cache, partial
from typing import NamedTuple

import numpy as np

from landlens.array_types import Array
from landlens.engine.block_engine import BlockEngine
from landlens.engine.blocks import Block
from landlens.geometry.sampling import sample_windows
from landlens.io.source import Source
from landlens.numerics.jit import compile_kernel
from landlens.restoration.parameters import BLUR_LENGTH_RANGE

PATCH_SIZE = 128
MIN_BLUR_LENGTH, MAX_BLUR_LENGTH = 1.0, BLUR_LENGTH_RANGE.high
# The radial frequencies at which the spectrum is sampled, in cycles per pixel.
_FREQUENCIES = np.linspace(0.025, 0.42, 48)
# The minimum regularises the filter against errors in the estimated blur.
_MIN_NOISE_RATIO, _MAX_NOISE_RATIO = 0.009, 0.1
# The fraction of spectral variance that a blur must explain, without and with prior knowledge.
_MIN_BLIND_SCORE, _MIN_INFORMED_SCORE = 0.4, 0.2


class MotionBlur(NamedTuple):
    """A linear point spread function.

    Attributes
    ----------
    length : float
        Length in pixels.
    angle : float
        Direction in degrees, anticlockwise from the x axis.
    noise_ratio : float
        Noise power, relative to the power of the difference between adjacent pixels.
    """

    length: float
    angle: float
    noise_ratio: float = 0.012

    def compute_transfer_function(self, x_frequencies: Array, y_frequencies: Array) -> Array:
        """Return the gain at frequencies in cycles per pixel."""
        angle = np.radians(self.angle)
        return np.sinc(
            self.length * (x_frequencies * np.cos(angle) - y_frequencies * np.sin(angle))
        )


def estimate_source_blur(
    engine: BlockEngine, image: Source, length: float | None = None, angle: float | None = None
) -> MotionBlur | None:
    """Estimate the blur parameters that are None. Return None if there is no blur to remove."""
    if length is not None and length < MIN_BLUR_LENGTH:
        return None
    windows = sample_windows(image.grid, PATCH_SIZE, 7)
    read_patch = partial(_read_patch, image)
    samples = engine.collect_blocks("Estimating blur", read_patch, image.grid, windows=windows)
    patches = [patch for patch in samples if patch is not None]
    if length is not None and angle is not None:
        if not patches:
            return MotionBlur(length, angle % 180)
        noise_ratio = _PolarSpectrum.from_patches(patches).estimate_noise_ratio()
        return MotionBlur(length, angle % 180, noise_ratio)
    lengths = np.geomspace(2, 30, 28) if length is None else [length]
    angles = np.arange(0, 180, 3.0) if angle is None else [angle]
    min_score = _MIN_BLIND_SCORE if length is None and angle is None else _MIN_INFORMED_SCORE
    return estimate_blur(patches, lengths, angles, min_score)


def estimate_blur(
    patches: Sequence[Array],
    lengths: Sequence[float] | Array,
    angles: Sequence[float] | Array,
    min_score: float = _MIN_INFORMED_SCORE,
) -> MotionBlur | None:
    """Search `lengths` and `angles` for the blur that best explains the spectrum of `patches`.

    The patches are greyscale squares of `PATCH_SIZE` pixels. Return None if the best candidate
    explains less than the fraction `min_score` of the variance.
    """
    if not patches:
        return None
    spectrum = _PolarSpectrum.from_patches(patches)
    candidates = (MotionBlur(float(length), float(angle)) for length in lengths for angle in angles)
    coarse = max(candidates, key=spectrum.score_blur)
    scales = np.linspace(0.94, 1.06, 7) if len(lengths) > 1 else [1]
    offsets = np.linspace(-2, 2, 5) if len(angles) > 1 else [0]
    candidates = (
        MotionBlur(coarse.length * scale, coarse.angle + offset)
        for scale in scales
        for offset in offsets
    )
    best = max(candidates, key=spectrum.score_blur)
    if spectrum.score_blur(best) < min_score:
        return None
    length, angle = round(float(best.length), 2), round(float(best.angle % 180), 1)
    return MotionBlur(length, angle, spectrum.estimate_noise_ratio())


def compute_halo(blur: MotionBlur) -> int:
    """Return the radius of the deblurring filter in pixels."""
    return math.ceil(2.5 * blur.length) + 2


def remove_blur(values: Array, valid: Array, blur: MotionBlur) -> Array:
    """Deblur (bands, rows, columns) values. Pixels that are not `valid` do not contribute."""
    filter_taps = _design_wiener_filter(blur)
    halo = compute_halo(blur)
    mask = np.pad(valid, halo).astype(np.float32)
    convolve = _compile_convolution()
    return np.stack(
        [
            convolve(np.pad(band.astype(np.float32), halo), mask, *filter_taps, halo)
            for band in values
        ]
    )


class _PolarSpectrum(NamedTuple):
    """The mean power spectrum of some patches, sampled by (radial frequency, direction)."""

    x_frequencies: Array
    y_frequencies: Array
    detrended_log_power: Array
    signal_power: Array
    noise_power: float

    @classmethod
    def from_patches(cls, patches: Sequence[Array]) -> _PolarSpectrum:
        stack = np.array(patches, np.float32)
        taper = np.hanning(PATCH_SIZE).astype(np.float32)
        stack = (stack - stack.mean(axis=(1, 2), keepdims=True)) * taper * taper[:, None]
        power = abs(np.fft.fft2(stack)) ** 2
        log_power = np.log(power + 1e-9 * power.mean() + 1e-30).mean(axis=0)
        points = _FREQUENCIES[:, None] * np.exp(1j * np.radians(np.arange(0, 180, 3)))
        columns, rows = (
            np.round(axis * PATCH_SIZE).astype(int) for axis in (points.real, points.imag)
        )
        log_power = log_power[rows, columns]
        return cls(
            x_frequencies=columns.astype(np.float32) / PATCH_SIZE,
            y_frequencies=rows.astype(np.float32) / PATCH_SIZE,
            detrended_log_power=_remove_trends(log_power),
            signal_power=np.exp(np.percentile(log_power, 90, axis=1, keepdims=True)),
            noise_power=float(np.exp(np.percentile(log_power, 5))),
        )

    def estimate_noise_ratio(self) -> float:
        difference_power = self.signal_power[:, 0] * 4 * np.sin(np.pi * _FREQUENCIES) ** 2
        ratios = self.noise_power / difference_power
        # Doubled, because JPEG suppresses noise at the high frequencies where it is measured.
        noise_ratio = _MIN_NOISE_RATIO + 2 * float(np.median(ratios[8:30]))
        return round(min(noise_ratio, _MAX_NOISE_RATIO), 4)

    def score_blur(self, blur: MotionBlur) -> float:
        """Return the fraction of the variance of the detrended log power that `blur` explains."""
        # The offset models spectral leakage from the taper into the zeros.
        gain = blur.compute_transfer_function(self.x_frequencies, self.y_frequencies) ** 2 + 0.002
        expected = _remove_trends(np.log(self.signal_power * gain + self.noise_power))
        total = (self.detrended_log_power**2).sum()
        residual = ((self.detrended_log_power - expected) ** 2).sum()
        return float(1 - residual / total) if total > 0 else 0.0


def _remove_trends(log_power: Array) -> Array:
    """Subtract the decay with frequency, and the anisotropy that roads and crop rows cause."""
    log_power = log_power - log_power.mean(axis=1, keepdims=True)
    return log_power - log_power.mean(axis=0)


def _read_patch(image: Source, block: Block) -> Array | None:
    values, valid = block.read(image)
    return values.mean(axis=0) if valid.sum() == PATCH_SIZE**2 else None


@lru_cache(maxsize=8)
def _design_wiener_filter(blur: MotionBlur) -> tuple[Array, Array, Array]:
    """Solve the normal equations for taps along the blur; return rows, columns and weights."""
    radius, angle = compute_halo(blur), math.radians(blur.angle)
    rows, columns = np.mgrid[-radius : radius + 1, -radius : radius + 1].reshape(2, -1)
    rotated = (columns - 1j * rows) * np.exp(-1j * angle)
    is_tap = (abs(rotated.imag) <= 1.5) & (abs(rotated.real) <= radius - 1)
    rows, columns = rows[is_tap], columns[is_tap]
    y_frequencies = np.fft.fftfreq(4 * radius + 4)[:, None]
    x_frequencies = y_frequencies.T
    # The power of natural images falls with the square of the frequency.
    signal_power = 1 / (
        4 * np.sin(np.pi * x_frequencies) ** 2 + 4 * np.sin(np.pi * y_frequencies) ** 2 + 1e-6
    )
    transfer = blur.compute_transfer_function(x_frequencies, y_frequencies)
    autocorrelation = np.fft.ifft2(signal_power * transfer**2 + blur.noise_ratio).real
    cross_correlation = np.fft.ifft2(signal_power * transfer).real
    weights = np.linalg.solve(
        autocorrelation[rows[:, None] - rows, columns[:, None] - columns],
        cross_correlation[rows, columns],
    )
    return rows, columns, weights.astype(np.float32)


def _convolve_masked(
    band: Array, mask: Array, rows: Array, columns: Array, weights: Array, halo: int
) -> Array:
    """Add each tap's weighted difference from the centre pixel, so masked taps have no effect."""
    height, width = band.shape[0] - 2 * halo, band.shape[1] - 2 * halo
    result = np.empty((height, width), np.float32)
    for y in range(height):
        centre, total = band[y + halo, halo : halo + width], result[y]
        total[:] = centre
        for tap in range(len(weights)):
            row, column, weight = y + halo + rows[tap], halo + columns[tap], weights[tap]
            neighbours = band[row, column : column + width]
            neighbour_mask = mask[row, column : column + width]
            for x in range(width):
                total[x] += weight * neighbour_mask[x] * (neighbours[x] - centre[x])
        total *= mask[y + halo, halo : halo + width]
    return result


# Compiled on first use: importing Numba takes longer than rendering a small flight.
_compile_convolution = cache(partial(compile_kernel, _convolve_masked))
