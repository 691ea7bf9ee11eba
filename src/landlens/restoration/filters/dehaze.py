"""Haze removal with the dark channel prior (He, Sun and Tang, 2011).

The scattering model I = J t + A (1 - t) is inverted for the scene radiance J. In aerial imagery the
transmission t varies much more slowly than the surface, so the dark channel uses a wide window, and
a white roof is not mistaken for haze.
"""

from __future__ import annotations

from dataclasses import dataclass

import cv2
import numpy as np

from landlens.array_types import Array
from landlens.geometry.grid import Window
from landlens.numerics.lattice import CellLattice, interpolate_field, subsample_thumbnail

_CELL_COUNT = 128
_MAX_THUMBNAIL_SIZE = 1024
# The dark channel window, as a fraction of the scene size, and its minimum in pixels.
_WINDOW_FRACTION, _MIN_WINDOW_SIZE = 0.12, 48
# The dark channel of a haze-free scene, relative to the atmospheric light.
_HAZE_FREE_DARK_LEVEL = 0.12
# Over this range of the scene's dark level, the correction rises from none to full strength.
_STRENGTH_RAMP = (0.2, 0.3)
# Sand, water and fields have no shadows, so local transmission is bounded by the scene's.
_MIN_RELATIVE_TRANSMISSION = 0.8
_MIN_TRANSMISSION = 0.2
# As a fraction of the white level. A forest scene has no pixel as bright as its atmospheric light.
_MIN_ATMOSPHERIC_LIGHT = 0.7


@dataclass(frozen=True, eq=False)
class HazeModel:
    """The atmospheric light per band, and the transmission per lattice cell."""

    atmospheric_light: Array
    transmission: Array
    lattice: CellLattice

    @classmethod
    def fit(cls, thumbnail: Array, white_level: float, step: int = 1) -> HazeModel | None:
        """Fit to a (bands, rows, columns) thumbnail of every `step`-th pixel, with NaN as nodata.

        Return None if no haze is detected.
        """
        thumbnail, step = subsample_thumbnail(thumbnail, step, _MAX_THUMBNAIL_SIZE)
        lattice = CellLattice.from_thumbnail(thumbnail, step, _CELL_COUNT)
        cell_minima = np.fmin.reduce(lattice.group_pixels(thumbnail), axis=-1)
        valid = np.isfinite(cell_minima).all(axis=0)
        if not valid.any():
            return None
        min_window_cells = _MIN_WINDOW_SIZE / (lattice.cell_size * step)
        radius = round(max(_WINDOW_FRACTION * max(lattice.shape), min_window_cells) / 2)
        kernel = np.ones((2 * radius + 1,) * 2, np.uint8)
        minima = np.stack([cv2.erode(np.where(valid, b, np.inf), kernel) for b in cell_minima])
        dark_colour = np.median(minima[:, valid], axis=1)
        light = _estimate_atmospheric_light(thumbnail, dark_colour, white_level)
        if not light.min() > 0:
            return None

        dark_channel = (minima / light[:, None, None]).min(axis=0)
        # A low quantile, because a bright dark channel may only mean an area without shadows.
        dark_level = float(np.quantile(dark_channel[valid], 0.3))
        strength = np.interp(dark_level, _STRENGTH_RAMP, (0, 1))
        if not strength:
            return None
        dark_channel = np.where(np.isfinite(dark_channel), dark_channel, dark_level)
        lower_bound = _MIN_RELATIVE_TRANSMISSION * (1 - dark_level)
        initial = np.maximum(1 - dark_channel.astype(np.float32), lower_bound)
        initial = initial / (1 - _HAZE_FREE_DARK_LEVEL)
        guide = np.where(valid, (cell_minima / light[:, None, None]).min(axis=0), dark_level)
        refined = _apply_guided_filter(guide.astype(np.float32), initial, radius, epsilon=0.02)
        transmission = 1 - strength * (1 - refined.clip(_MIN_TRANSMISSION, 1))
        return cls(light, transmission.astype(np.float32), lattice)

    def __call__(self, values: Array, window: Window, stride: int = 1) -> Array:
        """Dehaze (bands, rows, columns) values in `window`, subsampled by `stride`."""
        light = self.atmospheric_light[:, None, None]
        rows, columns = self.lattice.compute_cell_coordinates(window, stride)
        transmission = interpolate_field(self.transmission, rows, columns)
        return np.maximum((values - light) / transmission + light, 0)

    @property
    def median_transmission(self) -> float:
        """The median transmission over the scene."""
        return float(np.median(self.transmission))


def _apply_guided_filter(guide: Array, values: Array, radius: int, epsilon: float) -> Array:
    """Approximate `values` by a locally linear function of `guide` (He, Sun and Tang, 2013)."""

    def apply_box_filter(plane: Array) -> Array:
        return cv2.blur(plane, (2 * radius + 1,) * 2, borderType=cv2.BORDER_REFLECT)

    guide_mean, values_mean = apply_box_filter(guide), apply_box_filter(values)
    variance = apply_box_filter(guide * guide) - guide_mean**2
    slope = (apply_box_filter(guide * values) - guide_mean * values_mean) / (variance + epsilon)
    return apply_box_filter(slope) * guide + apply_box_filter(values_mean - slope * guide_mean)


def _estimate_atmospheric_light(thumbnail: Array, dark_colour: Array, white_level: float) -> Array:
    """Combine the intensity of the brightest grey pixels with the tint of the darkest pixels."""
    brightest_grey = float(np.nanquantile(thumbnail.min(axis=0), 0.999))
    intensity = max(brightest_grey, _MIN_ATMOSPHERIC_LIGHT * white_level)
    tint = dark_colour / dark_colour.mean() if dark_colour.min() > 0 else np.ones_like(dark_colour)
    # The tint is damped, because much of a shadow's colour comes from the surface.
    return (intensity * (1 + 0.4 * (tint - 1)).clip(0.85, 1.15)).astype(np.float32)
