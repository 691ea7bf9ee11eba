"""Fit-FC (Wang and Atkinson 2018): regression fitting, spatial filtering, residual compensation."""

from __future__ import annotations

from functools import partial

import numpy as np

from landlens.array_types import Array
from landlens.fusion.coarse_grid import (
    CUBIC_RADIUS,
    compute_cell_window,
    compute_pixel_window,
    crop_margin,
    upsample_cubic,
    upsample_nearest,
)
from landlens.fusion.inputs.image_pairs import PredictionPair, WindowFunction
from landlens.fusion.methods.base import FusionMethod
from landlens.fusion.methods.similar_pixels import average_similar_pixels
from landlens.geometry.grid import Window

SIMILAR_PIXEL_COUNT = 30
# Added to the local variance, as a fraction of the band variance. It shrinks the slope of target on
# reference towards 1 in uniform areas.
RIDGE_PENALTY = 1e-3


class FitFcMethod(FusionMethod):
    """Fusion by local linear regression between the two coarse images."""

    title = "Fit-FC"

    def build_single_predictor(self, pair: PredictionPair) -> WindowFunction:
        return partial(_predict_window, pair, self.radius)


def _predict_window(pair: PredictionPair, radius: int, window: Window) -> Array:
    ratio, padded_window = pair.fusion_grid.ratio, window.pad(radius)
    cell_window = compute_cell_window(padded_window, ratio).pad(CUBIC_RADIUS)
    fit_window = cell_window.pad(1)
    cells, fine = pair.read_cells(fit_window), pair.fine.read(padded_window)
    is_inside = np.zeros(fit_window.shape, bool)
    is_inside[fit_window.intersect(pair.fusion_grid.cell_grid.window).to_slices(fit_window)] = True
    coarse = pair.fine.standardise(cells.coarse)
    change = cells.change / pair.fine.standard_deviation
    slope, intercept = _fit_local_regression(coarse, change, is_inside)
    residual = crop_margin(change, 1) - slope * crop_margin(coarse, 1) - intercept
    # Cells outside the grid have no regression, so their residual is 0.
    residual = np.where(crop_margin(is_inside, 1), np.nan_to_num(residual), 0)

    slices = padded_window.to_slices(compute_pixel_window(cell_window, ratio))
    guide = pair.fine.standardise(fine)
    fitted_change = (
        upsample_nearest(slope, ratio)[:, *slices] * guide
        + upsample_nearest(intercept, ratio)[:, *slices]
    )
    residual = upsample_cubic(residual, cell_window, padded_window, ratio)
    prediction = fine + pair.fine.standard_deviation * (fitted_change + residual)
    return average_similar_pixels(guide, prediction, radius, SIMILAR_PIXEL_COUNT)


def _fit_local_regression(coarse: Array, change: Array, is_inside: Array) -> tuple[Array, Array]:
    """Regress `change` on `coarse` in each 3 x 3 neighbourhood; the outermost cells are cropped."""
    valid = is_inside & np.isfinite(coarse[0] + change[0])

    def sum_neighbours(values: Array) -> Array:
        values = np.where(valid, values, 0)
        row_sums = values[..., :-2, :] + values[..., 1:-1, :] + values[..., 2:, :]
        return row_sums[..., :-2] + row_sums[..., 1:-1] + row_sums[..., 2:]

    x, y = coarse.astype(float), change.astype(float)
    count = sum_neighbours(np.ones(valid.shape))
    count[count == 0] = np.nan
    mean_x, mean_y = sum_neighbours(x) / count, sum_neighbours(y) / count
    variance = sum_neighbours(x * x) / count - mean_x * mean_x
    slope = (sum_neighbours(x * y) / count - mean_x * mean_y) / (variance + RIDGE_PENALTY)
    return slope.astype(np.float32), (mean_y - slope * mean_x).astype(np.float32)
