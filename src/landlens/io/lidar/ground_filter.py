"""Ground filtering and interpolation on a grid of LiDAR heights, in which empty cells are NaN."""

import numpy as np
from scipy import ndimage

from landlens.array_types import Array

MAX_OBJECT_WIDTH_M = 64.0
_MAX_TERRAIN_SLOPE = 0.3
_MIN_HEIGHT_THRESHOLD_M = 0.4
_MAX_HEIGHT_THRESHOLD_M = 2.5


def filter_ground(min_heights: Array, cell_size_m: float) -> Array:
    """Return the per-cell minimum heights with the non-ground cells set to NaN.

    This is the progressive morphological filter of Zhang et al. (2003). A cell is non-ground if
    an opening lowers it by more than the maximum terrain slope explains.
    """
    surface, ground = fill_nearest(min_heights, np.inf), min_heights.copy()
    radius = 1
    while radius * cell_size_m <= MAX_OBJECT_WIDTH_M / 2:
        opened = ndimage.grey_opening(surface, size=2 * radius + 1, mode="nearest")
        threshold = _MIN_HEIGHT_THRESHOLD_M + _MAX_TERRAIN_SLOPE * radius * cell_size_m
        ground[surface - opened > min(threshold, _MAX_HEIGHT_THRESHOLD_M)] = np.nan
        surface, radius = opened, 2 * radius
    return ground


def interpolate_ground(ground: Array) -> Array:
    """Fill NaN by linear interpolation along rows and columns, weighted by inverse squared span.

    A plane is reproduced exactly. Cells that neither axis brackets take the nearest value.
    """
    if np.isnan(ground).all():
        return ground
    x_values, x_weights = _interpolate_rows(ground)
    y_values, y_weights = _interpolate_rows(ground.T)
    with np.errstate(invalid="ignore"):
        blended = (x_values * x_weights + (y_values * y_weights).T) / (x_weights + y_weights.T)
    return fill_nearest(blended, np.inf)


def fill_nearest(values: Array, max_distance: float) -> Array:
    """Replace NaN with the nearest value within `max_distance` cells."""
    is_missing = np.isnan(values)
    if is_missing.all() or not is_missing.any():
        return values
    distances, nearest = ndimage.distance_transform_edt(is_missing, return_indices=True)
    return np.where(distances <= max_distance, values[tuple(nearest)], np.nan)


def _interpolate_rows(values: Array) -> tuple[Array, Array]:
    """Return the linear interpolation along each row and its weight, 0 where not bracketed."""
    valid, width = ~np.isnan(values), values.shape[1]
    cols = np.arange(width)
    left = np.maximum.accumulate(np.where(valid, cols, -1), axis=1)
    right = np.minimum.accumulate(np.where(valid, cols, width)[:, ::-1], axis=1)[:, ::-1]
    is_bracketed = (left >= 0) & (right < width)
    start, end = (np.take_along_axis(values, i.clip(0, width - 1), 1) for i in (left, right))
    span = np.maximum(right - left, 1)
    interpolated = np.where(is_bracketed, start + (end - start) * (cols - left) / span, 0)
    return interpolated, np.where(is_bracketed, 1 / span**2, 0)
