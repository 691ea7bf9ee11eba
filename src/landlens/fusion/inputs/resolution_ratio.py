"""The resolution ratio: the number of fine pixels across a coarse pixel."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from landlens.array_types import Array
from landlens.engine.block_engine import BlockEngine
from landlens.engine.blocks import Block
from landlens.errors import InputError
from landlens.fusion.coarse_grid import sample_subwindows
from landlens.fusion.inputs.series import FusionSeries
from landlens.fusion.parameters import MAX_RATIO
from landlens.geometry.grid import Grid
from landlens.io.discovery.dated_images import DatedImage
from landlens.io.resampling import transform_to_backend_pixels
from landlens.io.source import Source
from landlens.numerics.integers import ceil_divide

# Landsat and MODIS.
_DEFAULT_RATIO = 16
_DEFAULT_BASIS = "assumed"
_LAGS = np.unique(np.round(2 ** np.arange(0, 7, 0.25)).astype(int))
_MAX_SAMPLED_IMAGES = 8
# See `_estimate_smoothness_length`. On images interpolated from a known pixel size, the exponent
# falls below this value at a lag close to that size.
_SMOOTHNESS_EXPONENT = 2.4


class ResolutionRatio(NamedTuple):
    """The ratio, and a description of how it was determined."""

    value: float
    basis: str

    @property
    def cell_size(self) -> int:
        """The size in fine pixels of the cells on which fine and coarse images are compared."""
        return max(round(self.value), 1)

    @property
    def is_default(self) -> bool:
        return self.basis == _DEFAULT_BASIS


def is_resampled(coarse: Source, fine_grid: Grid) -> bool:
    """Return whether `coarse` is stored at about the resolution of `fine_grid`."""
    return _compute_grid_ratio(coarse, fine_grid) < 1.5


def estimate_resolution_ratio(
    engine: BlockEngine, series: FusionSeries, provided_ratio: float | None
) -> ResolutionRatio:
    """Return `provided_ratio`, or the ratio from the grids, the pixel values or the default."""
    grid = series.grid
    native_images = [image for image in series.coarse if not is_resampled(image.source, grid)]
    source = (native_images or series.coarse)[0].source
    grid_ratio = _compute_grid_ratio(source, grid)
    if not 0.5 <= grid_ratio <= MAX_RATIO:
        raise InputError(
            f"The pixels of {source.name} are {grid_ratio:.3g} times the size of the fine pixels. "
            "Check that `fine` and `coarse` are not swapped, and check the CRS of each."
        )
    if provided_ratio is not None:
        return ResolutionRatio(provided_ratio, "as provided")
    if native_images:
        return ResolutionRatio(grid_ratio, "from the grids")

    def read_samples(image: DatedImage) -> list[Array]:
        windows = sample_subwindows(series.covered_window, 256, 2)
        read = partial(_read_first_bands, image)
        return list(engine.collect_blocks("Estimating the ratio", read, grid, windows=windows))

    for image in series.coarse[:: ceil_divide(len(series.coarse), _MAX_SAMPLED_IMAGES)]:
        samples = read_samples(image)
        transposed_samples = [sample.swapaxes(1, 2) for sample in samples]
        # Reprojection shears pixels, and the longer axis is the safer estimate.
        ratio = _estimate_run_length([*samples, *transposed_samples]) or max(
            map(_estimate_smoothness_length, (samples, transposed_samples))
        )
        if ratio:
            return ResolutionRatio(round(ratio, 1), "estimated from the coarse images")
    if _compute_roughness(samples) > 2 * _compute_roughness(read_samples(series.fine[0])):
        raise InputError(
            f"{image.source.name} has more fine detail than the fine images. Check that `fine` and "
            "`coarse` are not swapped, or set `ratio`."
        )
    return ResolutionRatio(_DEFAULT_RATIO, _DEFAULT_BASIS)


def _compute_grid_ratio(coarse: Source, grid: Grid) -> float:
    """Return the size of a stored pixel of `coarse` in pixels of `grid`, at the grid centre."""
    cols, rows = grid.width / 2 + np.array([0, 1, 0]), grid.height / 2 + np.array([0, 0, 1])
    backend = coarse.backends[coarse.bands[0].backend_index]
    xs, ys = transform_to_backend_pixels(backend, grid, cols, rows)
    area = abs((xs[1] - xs[0]) * (ys[2] - ys[0]) - (xs[2] - xs[0]) * (ys[1] - ys[0]))
    return 1 / math.sqrt(area) if area > 0 else 1.0


def _read_first_bands(image: DatedImage, block: Block) -> Array:
    return image.read(block.grid, block.window, "nearest")[:4]


def _compute_roughness(samples: Sequence[Array]) -> float:
    """Return the first band's mean absolute gradient over its standard deviation; NaN if flat."""
    values = np.hstack([sample[0].ravel() for sample in samples])
    gradients = np.abs(np.hstack([np.diff(sample[0]).ravel() for sample in samples]))
    values, gradients = values[np.isfinite(values)], gradients[np.isfinite(gradients)]
    return float(gradients.mean() / values.std()) if gradients.any() else math.nan


def _estimate_run_length(samples: Sequence[Array]) -> float | None:
    """Return the length of the constant runs that nearest-neighbour resampling leaves, if any."""
    sample_run_lengths = []
    for values in samples:
        rows, cols = np.nonzero((np.abs(np.diff(values)) > 0).any(axis=0))
        sample_run_lengths.append(np.diff(cols)[np.diff(rows) == 0])
    run_lengths = np.concatenate(sample_run_lengths)
    if not run_lengths.size or (mode := np.bincount(run_lengths).argmax()) < 2:
        return None
    inliers = run_lengths[np.abs(run_lengths - mode) <= 1]
    return float(inliers.mean()) if inliers.size > 0.4 * run_lengths.size else None


def _estimate_smoothness_length(samples: Sequence[Array]) -> float:
    """Return the lag along rows up to which an interpolated image is smooth, or 0 if unknown.

    The mean squared second difference grows with at least the cube of the lag within a coarse
    pixel, and about linearly beyond it.
    """
    log_lags, log_energies = [], []
    for lag in _LAGS:
        profiles = [sample[:, ::4] for sample in samples if sample.shape[2] > 2 * lag]
        differences = [
            values[..., 2 * lag :] - 2 * values[..., lag:-lag] + values[..., : -2 * lag]
            for values in profiles
        ]
        differences = [values[:, np.isfinite(values[0])] for values in differences]
        if sum(values.shape[1] for values in differences) > 50:
            energy = np.square(np.hstack(differences), dtype=float).mean(axis=1)
            if energy.any():
                log_lags.append(np.log(lag))
                log_energies.append(np.log(energy[energy > 0]).mean())
    if len(log_lags) < 4:
        return 0
    exponents = np.gradient(log_energies, log_lags)
    peak_index = int(exponents.argmax())
    rough_indices = peak_index + np.flatnonzero(exponents[peak_index:] < _SMOOTHNESS_EXPONENT)
    if not rough_indices.size or rough_indices[0] == peak_index:
        return 0
    bracket = [rough_indices[0], rough_indices[0] - 1]
    log_lag = np.interp(_SMOOTHNESS_EXPONENT, exponents[bracket], np.array(log_lags)[bracket])
    return float(np.exp(log_lag))
