"""Separation of nodata from saturated pixels in 8-bit colour, where both have the same value."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from landlens.array_types import Array
from landlens.geometry.grid import Window
from landlens.io.nodata.collar import compute_contrast

# Maximum width and height of a saturated component, in pixels. It bounds the halo to read.
_MAX_SATURATED_SIZE = 256
_MAX_SMALL_COMPONENT_PIXELS = 16
_NEAR_SATURATION_LEVELS = 32


@dataclass(frozen=True)
class SaturationFilter:
    """Classifies pixels that equal `nodata`, independently of the window in which they are read.

    `read_rgb` returns the three colour bands of any window inside `extent`.
    """

    nodata: float
    read_rgb: Callable[[Window], Array]
    extent: Window

    def compute_nodata_mask(self, rgb: Array, window: Window) -> Array:
        """Return where all bands equal nodata, except in components with a gradual boundary."""
        is_nodata = self._match_all_bands(rgb)
        if not self._match_any_band(rgb).any():
            return is_nodata
        if max(window.shape) > _MAX_SATURATED_SIZE and is_nodata.all():
            return is_nodata
        select = partial(self._select_components, rgb, window)
        if is_nodata.any():
            is_nodata &= ~select(self._match_all_bands, _MAX_SATURATED_SIZE, self._is_saturated)
        # Writers reserve 0 per band, so a component too small to be an object is nodata.
        if self.nodata == 0:
            is_nodata |= select(self._match_any_band, _MAX_SMALL_COMPONENT_PIXELS, _is_small)
        return is_nodata

    def _match_all_bands(self, rgb: Array) -> Array:
        return np.asarray((rgb == np.uint8(self.nodata)).all(axis=0))

    def _match_any_band(self, rgb: Array) -> Array:
        return np.asarray((rgb == np.uint8(self.nodata)).any(axis=0))

    def _select_components(
        self,
        rgb: Array,
        window: Window,
        match: Callable[[Array], Array],
        max_size: int,
        predicate: Callable[[Array, _ComponentPixels], Array],
    ) -> Array:
        """Return the mask of the components of `match` up to `max_size` that satisfy `predicate`.

        The halo is increased until no component that intersects `window` is truncated.
        """
        for halo in sorted({0, _MAX_SMALL_COMPONENT_PIXELS + 1, max_size + 1}):
            padded = window.pad(halo).intersect(self.extent)
            rgb = self.read_rgb(padded) if halo else rgb
            pixels = _ComponentPixels.from_mask(match(rgb), max_size)
            rows, cols = pixels.rows + padded.row, pixels.cols + padded.col
            inside = (rows >= window.row) & (rows < window.bottom)
            inside &= (cols >= window.col) & (cols < window.right)
            is_truncated = (rows == padded.row) & (self.extent.row < padded.row)
            is_truncated |= (cols == padded.col) & (self.extent.col < padded.col)
            is_truncated |= (rows == padded.bottom - 1) & (self.extent.bottom > padded.bottom)
            is_truncated |= (cols == padded.right - 1) & (self.extent.right > padded.right)
            if not pixels.sum_by_component(is_truncated)[inside].any():
                break
        mask, selected = np.zeros(window.shape, bool), inside & predicate(rgb, pixels)
        mask[rows[selected] - window.row, cols[selected] - window.col] = True
        return mask

    def _is_saturated(self, rgb: Array, pixels: _ComponentPixels) -> Array:
        """Return, per pixel, whether most neighbours of its component are nearly saturated."""
        offsets = np.indices((3, 3)).reshape(2, 9, 1) - 1
        rows = (pixels.rows + offsets[0]).clip(0, rgb.shape[1] - 1)
        cols = (pixels.cols + offsets[1]).clip(0, rgb.shape[2] - 1)
        contrast = compute_contrast(rgb[:, rows, cols], self.nodata)
        signs = np.where(contrast <= _NEAR_SATURATION_LEVELS, 1, -1)
        return pixels.sum_by_component(signs.sum(axis=0, where=contrast > 0)) > 0


class _ComponentPixels(NamedTuple):
    """A sparse list of pixels, with the connected component label of each."""

    rows: Array
    cols: Array
    labels: Array

    @classmethod
    def from_mask(cls, mask: Array, max_size: int) -> _ComponentPixels:
        """List the pixels of the components whose width and height are at most `max_size`."""
        import cv2

        label_count, label_image = cv2.connectedComponents(mask.view(np.uint8))
        flat_indices = np.flatnonzero(mask)
        labels: Array = label_image.ravel()[flat_indices]
        is_candidate = (np.bincount(labels, minlength=label_count) <= max_size**2)[labels]
        pixels = cls(*np.divmod(flat_indices[is_candidate], mask.shape[1]), labels[is_candidate])
        is_within_size = np.ones(len(pixels.labels), bool)
        for coordinates in (pixels.rows, pixels.cols):
            minima = np.full(label_count, max(mask.shape))
            np.minimum.at(minima, pixels.labels, coordinates)
            exceeds_size = coordinates - minima[pixels.labels] >= max_size
            is_within_size &= pixels.sum_by_component(exceeds_size) == 0
        return cls(*(values[is_within_size] for values in pixels))

    def sum_by_component(self, values: Array) -> Array:
        """Return, per pixel, the sum of `values` over its component."""
        return np.bincount(self.labels, values)[self.labels]


def _is_small(_rgb: Array, pixels: _ComponentPixels) -> Array:
    return pixels.sum_by_component(np.ones(len(pixels.labels))) <= _MAX_SMALL_COMPONENT_PIXELS
