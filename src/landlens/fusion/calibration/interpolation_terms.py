"""The interpolation of the fine series to a date, and the coarse image's departure from it.

That departure, the anomaly, is the coarse target minus the same interpolation of the coarse
references. It is all that the coarse series adds to the fine series.
"""

from __future__ import annotations

import datetime
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from landlens.array_types import Array
from landlens.fusion.calibration.registration import compute_gradients
from landlens.fusion.coarse_grid import (
    CUBIC_RADIUS,
    apply_gaussian_filter,
    compute_cell_window,
    compute_gaussian_radius,
    crop_margin,
    upsample_cubic,
)
from landlens.fusion.inputs.image_pairs import ReferencePair, WindowFunction
from landlens.fusion.reference_selection import PredictionStep
from landlens.fusion.temporal_interpolation import (
    Interpolation,
    compute_effective_days,
    compute_mean_square,
)
from landlens.geometry.grid import Window

# Smoothing of the anomaly and of its power, in cells.
_ANOMALY_SIGMA = 0.8


class InterpolationTerms(NamedTuple):
    """A window of fine pixels. Powers are mean squares over the bands."""

    interpolation: Interpolation
    # The interpolated values with a margin of one pixel.
    padded_values: Array
    # The power of the differences between the diagonal neighbours of each interpolated pixel.
    texture_power: Array
    anomaly_power: Array


@dataclass(frozen=True, eq=False)
class StepInterpolator:
    """Interpolates the references of a step that has any."""

    step: PredictionStep
    # Whether only the nearest reference may be used.
    use_nearest: bool
    # The misregistration of the interpolation; see `estimate_offsets`.
    offset: Array
    # Of the sampled cells: the mean of each band, with shape (bands, 1, 1), and the mean square.
    mean_anomaly: Array
    mean_anomaly_power: float

    @classmethod
    def from_step(
        cls, step: PredictionStep, reference_count: int, offsets: Mapping[datetime.date, Array]
    ) -> StepInterpolator:
        offset = np.average(
            [offsets.get(pair.reference.date, np.zeros(2)) for pair in step.pairs],
            axis=0,
            weights=[1 / pair.interval_days for pair in step.pairs],
        )
        interpolator = cls(step, reference_count == 1, offset.astype(np.float32), np.zeros(0), 0.0)
        samples = map(
            interpolator._read_cell_anomaly, step.target.fusion_grid.sample_cell_windows()
        )
        anomaly = np.hstack([sample[:, np.isfinite(sample[0])] for sample in samples]).astype(float)
        cell_count = max(anomaly.shape[1], 1)
        return replace(
            interpolator,
            mean_anomaly=(anomaly.sum(axis=1) / cell_count).astype(np.float32)[:, None, None],
            mean_anomaly_power=float(compute_mean_square(anomaly).sum() / cell_count),
        )

    @property
    def is_two_sided(self) -> bool:
        return bool(self.step.before and self.step.after) and not self.use_nearest

    @property
    def effective_days(self) -> float:
        """See `compute_effective_days`."""
        return compute_effective_days([pair.interval_days for pair in self.step.pairs])

    @property
    def coarse_gap_fraction(self) -> float:
        """0 on a coarse date, and 1 if no coarse image is nearer in time than the fine ones."""
        return min(self.step.target.effective_gap_days / self.effective_days, 1.0)

    def read_terms(self, window: Window) -> InterpolationTerms:
        """Interpolate the fine images on `window`."""
        neighbours = self.step.build_neighbours(ReferencePair.read_fine_pixels)
        padded = neighbours.interpolate(window.pad(1), use_nearest=self.use_nearest)
        values = padded.values
        texture_power = np.fmax(compute_mean_square(values[:, 2:, 2:] - values[:, :-2, :-2]), 0)
        texture_power += np.fmax(compute_mean_square(values[:, 2:, :-2] - values[:, :-2, 2:]), 0)
        return InterpolationTerms(
            Interpolation(*(crop_margin(array, 1) for array in padded)),
            values,
            texture_power,
            np.maximum(self._upsample(self._read_cell_power, window, _ANOMALY_SIGMA)[0], 0),
        )

    def read_anomaly(self, window: Window, sigma: float = _ANOMALY_SIGMA) -> Array:
        """Return the anomaly on `window`, smoothed over `sigma` cells."""
        return self._upsample(self._read_cell_anomaly, window, sigma)

    def read_curvature(self, window: Window) -> Array:
        """Return the departure of the cells from the interpolation of the next references out."""
        return self._upsample(self._read_cell_curvature, window, 0)

    def compute_registration(self, terms: InterpolationTerms) -> Array:
        """Return the change that removes `offset` from the interpolation."""
        change, column_gradient = compute_gradients(terms.padded_values)
        change *= -self.offset[0]
        change -= self.offset[1] * column_gradient
        np.copyto(change, 0, where=np.isnan(change[0]))
        return change

    def _upsample(self, read_cells: WindowFunction, window: Window, sigma: float) -> Array:
        """Smooth cells and interpolate them on the fine pixels of `window`; nodata becomes 0."""
        ratio, margin = self.step.target.fusion_grid.ratio, compute_gaussian_radius(sigma)
        cell_window = compute_cell_window(window, ratio).pad(CUBIC_RADIUS)
        # Repeating the edge cells keeps the interpolation from tending to 0 at the scene's edge.
        padded_window = cell_window.pad(margin)
        inner_window = padded_window.intersect(self.step.target.fusion_grid.cell_grid.window)
        cells = np.nan_to_num(apply_gaussian_filter(read_cells(inner_window), sigma))
        padding = (
            (0, 0),
            (inner_window.row - padded_window.row, padded_window.bottom - inner_window.bottom),
            (inner_window.col - padded_window.col, padded_window.right - inner_window.right),
        )
        cells = crop_margin(np.pad(cells, padding, "edge"), margin)
        return upsample_cubic(cells, cell_window, window, ratio)

    def _read_cell_power(self, cell_window: Window) -> Array:
        return compute_mean_square(self._read_cell_anomaly(cell_window))[None]

    def _read_cell_curvature(self, cell_window: Window) -> Array:
        step, read = self.step, ReferencePair.read_clear_fine_cells
        inner = step.build_neighbours(read).interpolate(cell_window)
        if not step.outer_references:
            return np.zeros_like(inner.values)
        before, after = step.outer_references
        outer = (
            replace(step, before=[before], after=[after])
            .build_neighbours(read)
            .interpolate(cell_window)
        )
        # w (1 - w) for the interpolation weight w.
        factor = self.effective_days / sum(pair.interval_days for pair in step.pairs)
        difference = np.float32(factor) * (inner.values - outer.values)
        return np.where(inner.is_two_sided & outer.is_two_sided, difference, np.float32(0))

    def _read_cell_anomaly(self, cell_window: Window) -> Array:
        neighbours = self.step.build_neighbours(ReferencePair.read_paired_coarse_cells)
        interpolation = neighbours.interpolate(cell_window, use_nearest=self.use_nearest)
        return self.step.target.read_cells(cell_window) - interpolation.values
