"""Smooth scene-wide fields, stored on a coarse lattice and interpolated at any pixel.

A field is estimated from a thumbnail and indexed by scene coordinates, so it is continuous
across block boundaries.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from landlens.array_types import Array


class CellLattice(NamedTuple):
    """Square cells that cover a thumbnail."""

    shape: tuple[int, int]
    # Thumbnail pixels per cell, and scene pixels per thumbnail pixel, along each axis.
    cell_size: int
    step: int

    @classmethod
    def from_thumbnail(cls, thumbnail: Array, step: int, cell_count: int) -> CellLattice:
        """Build a lattice with at most `cell_count` cells along the longer axis."""
        height, width = thumbnail.shape[-2:]
        size = math.ceil(max(height, width) / cell_count)
        return cls((math.ceil(height / size), math.ceil(width / size)), size, step)

    def group_pixels(self, thumbnail: Array) -> Array:
        """Reshape to (bands, cell rows, cell columns, pixels per cell), padding with NaN."""
        (row_count, column_count), size = self.shape, self.cell_size
        shape = (len(thumbnail), row_count * size, column_count * size)
        padded = np.full(shape, np.nan, np.float32)
        padded[:, : thumbnail.shape[1], : thumbnail.shape[2]] = thumbnail
        cells = padded.reshape(-1, row_count, size, column_count, size).transpose(0, 1, 3, 2, 4)
        return cells.reshape(-1, row_count, column_count, size * size)

    def compute_cell_coordinates(
        self, window: tuple[int, int, int, int], stride: int = 1
    ) -> tuple[Array, Array]:
        """Return the fractional cell rows and columns of a (row, column, height, width) window.

        The window is in the coordinates of the scene subsampled by `stride`.
        """
        scale = self.cell_size * self.step
        rows, columns = (
            ((np.arange(start, start + length) * stride + 0.5) / scale - 0.5)
            .clip(0, cell_count - 1)
            .astype(np.float32)
            for start, length, cell_count in zip(window[:2], window[2:], self.shape, strict=True)
        )
        return rows, columns


def interpolate_field(field: Array, rows: Array, columns: Array) -> Array:
    """Interpolate a 2-D `field` bilinearly on the grid of fractional `rows` and `columns`."""
    for axis, coordinates in ((1, columns), (0, rows)):
        indices = coordinates.astype(int)
        low, high = (field.take(indices + offset, axis, mode="clip") for offset in (0, 1))
        field = low + (high - low) * np.expand_dims(coordinates - np.floor(coordinates), 1 - axis)
    return field


def subsample_thumbnail(thumbnail: Array, step: int, max_size: int) -> tuple[Array, int]:
    """Subsample to at most `max_size` pixels per axis, and return the updated `step` too."""
    factor = math.ceil(max(thumbnail.shape[-2:]) / max_size)
    return thumbnail[:, ::factor, ::factor], step * factor
