"""Pixel windows and georeferenced pixel grids."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from affine import Affine
from rasterio.crs import CRS

from landlens.array_types import Array


class Window(NamedTuple):
    """A rectangle of pixels, given by its top-left offset and size. It may exceed its grid."""

    row: int
    col: int
    height: int
    width: int

    @property
    def shape(self) -> tuple[int, int]:
        """The (height, width) in pixels."""
        return self.height, self.width

    @property
    def bottom(self) -> int:
        """The exclusive end row."""
        return self.row + self.height

    @property
    def right(self) -> int:
        """The exclusive end column."""
        return self.col + self.width

    @property
    def size(self) -> int:
        """The pixel count."""
        return self.height * self.width

    def pad(self, margin: int) -> Window:
        """Return the window extended by `margin` pixels in every direction."""
        return Window(
            self.row - margin, self.col - margin, self.height + 2 * margin, self.width + 2 * margin
        )

    def intersect(self, window: Window) -> Window:
        """Return the intersection with `window`, which has size 0 if they are disjoint."""
        row, col = max(self.row, window.row), max(self.col, window.col)
        bottom, right = min(self.bottom, window.bottom), min(self.right, window.right)
        return Window(row, col, max(bottom - row, 0), max(right - col, 0))

    def intersects_bounds(self, bounds: Array) -> Array:
        """Return which (left, top, right, bottom) rows of pixel `bounds` intersect the window."""
        left, top, right, bottom = bounds.T
        return (left < self.right) & (right > self.col) & (top < self.bottom) & (bottom > self.row)

    def to_slices(self, outer: Window) -> tuple[slice, slice]:
        """Return the slices that select this window from an array that covers `outer`."""
        row, col = self.row - outer.row, self.col - outer.col
        return slice(row, row + self.height), slice(col, col + self.width)

    def to_ranges(self) -> tuple[tuple[int, int], tuple[int, int]]:
        """Return the (start, stop) rows and columns, as rasterio's `window` argument."""
        return (self.row, self.bottom), (self.col, self.right)

    def split(self, height: int, width: int) -> Iterator[Window]:
        """Yield subwindows of at most `height` x `width` pixels, in row-major order."""
        for row in range(self.row, self.bottom, height):
            for col in range(self.col, self.right, width):
                yield Window(row, col, min(height, self.bottom - row), min(width, self.right - col))

    def iter_tiles(self, height: int, width: int) -> Iterator[Window]:
        """Yield the intersecting tiles of a `height` x `width` tiling anchored at pixel (0, 0)."""
        if not self.size:
            return
        for row in range(self.row // height * height, self.bottom, height):
            for col in range(self.col // width * width, self.right, width):
                yield Window(row, col, height, width)


@dataclass(frozen=True)
class Grid:
    """The CRS, affine transform and shape of a raster.

    Attributes
    ----------
    crs : rasterio.crs.CRS or None
        Coordinate reference system of the map coordinates.
    transform : affine.Affine
        Mapping from the (column, row) of pixel corners to map coordinates.
    height, width : int
        Size in pixels.
    is_georeferenced : bool
        False if the map coordinates are only pixel coordinates.
    metres_per_unit : float or None
        Ground length of one map unit, for a grid that has a pixel size but no CRS.
    """

    crs: CRS | None
    transform: Affine
    height: int
    width: int
    is_georeferenced: bool = True
    metres_per_unit: float | None = None

    @classmethod
    def from_shape(cls, height: int, width: int) -> Grid:
        """Create a grid without georeferencing."""
        return cls(None, Affine.identity(), height, width, is_georeferenced=False)

    @property
    def shape(self) -> tuple[int, int]:
        """The (height, width) in pixels."""
        return self.height, self.width

    @property
    def window(self) -> Window:
        """The window that covers the full grid."""
        return Window(0, 0, self.height, self.width)

    @property
    def has_scale(self) -> bool:
        """Whether lengths and areas can be expressed in metres."""
        return self.crs is not None or self.metres_per_unit is not None

    def crop(self, window: Window) -> Grid:
        """Return the grid of `window`, which may exceed this grid."""
        translated = self.translate(window.col, window.row)
        return replace(translated, height=window.height, width=window.width)

    def translate(self, cols: float, rows: float) -> Grid:
        """Return the grid whose origin is at pixel (`cols`, `rows`) of this grid."""
        return replace(self, transform=self.transform @ Affine.translation(cols, rows))

    def downsample(self, factor: float, row_factor: float | None = None) -> Grid:
        """Return the covering grid with the same origin and pixels `factor` times as large."""
        row_factor = row_factor or factor
        return replace(
            self,
            transform=self.transform @ Affine.scale(factor, row_factor),
            height=max(math.ceil(self.height / row_factor - 1e-6), 1),
            width=max(math.ceil(self.width / factor - 1e-6), 1),
        )

    def to_map(self, cols: Array, rows: Array) -> tuple[Array, Array]:
        """Convert fractional pixel coordinates to map coordinates (xs, ys)."""
        return _apply_transform(self.transform, cols, rows)

    def to_pixels(self, xs: Array, ys: Array) -> tuple[Array, Array]:
        """Convert map coordinates to fractional (cols, rows). Pixel centres are at index + 0.5."""
        return _apply_transform(~self.transform, xs, ys)

    def sample_boundary(self, points_per_edge: int = 33) -> tuple[Array, Array]:
        """Return map coordinates along the boundary, densified for reprojection."""
        ramp = np.linspace(0, 1, points_per_edge)
        zeros, ones = np.zeros_like(ramp), np.ones_like(ramp)
        cols = np.concatenate([ramp, ones, ramp[::-1], zeros]) * self.width
        rows = np.concatenate([zeros, ramp, ones, ramp[::-1]]) * self.height
        return self.to_map(cols, rows)


def _apply_transform(transform: Affine, xs: Array, ys: Array) -> tuple[Array, Array]:
    a, b, c, d, e, f = transform[:6]
    return a * xs + b * ys + c, d * xs + e * ys + f
