"""A source that is resampled through a smooth offset field."""

from __future__ import annotations

from dataclasses import dataclass, fields

import numpy as np

from landlens.array_types import Array
from landlens.geometry.grid import Grid, Window
from landlens.io.backend import Pixels
from landlens.io.resampling import Resampling, compute_cubic_weights
from landlens.io.source import Source
from landlens.numerics.jit import compile_kernel

_PHASE_COUNT = 64
# The four taps of cubic convolution, for each sub-pixel phase.
_CUBIC_WEIGHTS = compute_cubic_weights(
    np.arange(-1, 3) - np.arange(_PHASE_COUNT)[:, None] / _PHASE_COUNT
).astype(np.float32)


@dataclass(frozen=True, eq=False, kw_only=True)
class WarpedSource(Source):
    """A source whose value at a position is that of the original at position plus offset.

    It must be read onto grids in the CRS of `field_grid`.

    Attributes
    ----------
    field_grid : Grid
    offset_field : (rows + 1, columns + 1, 2) array
        Offset (x, y) at each pixel corner of `field_grid`, in map units. It is interpolated
        bilinearly, and extrapolated linearly.
    """

    field_grid: Grid
    offset_field: Array

    @classmethod
    def from_source(cls, source: Source, field_grid: Grid, offset_field: Array) -> WarpedSource:
        """Return `source`, warped by `offset_field`."""
        attributes = {field.name: getattr(source, field.name) for field in fields(Source)}
        return cls(**attributes, field_grid=field_grid, offset_field=offset_field)

    def read_stored(
        self,
        grid: Grid | None = None,
        window: Window | None = None,
        resampling: Resampling = "nearest",
    ) -> Pixels:
        grid = grid or self.field_grid
        window = window or grid.window
        to_field = np.reshape((~self.field_grid.transform @ grid.transform)[:6], (2, 3))
        to_pixels = np.reshape((~grid.transform)[:6], (2, 3))[:, :2]
        columns, rows = _compute_sample_phases(self.offset_field @ to_pixels.T, to_field, *window)
        top, left = int(rows.min()) // _PHASE_COUNT, int(columns.min()) // _PHASE_COUNT
        bottom, right = int(rows.max()) // _PHASE_COUNT, int(columns.max()) // _PHASE_COUNT
        extent = Window(top, left, bottom - top + 1, right - left + 1).pad(2)
        values, valid = super().read_stored(grid, extent, resampling)
        columns -= extent.col * _PHASE_COUNT
        rows -= extent.row * _PHASE_COUNT
        if resampling == "nearest":
            ys, xs = ((axis + _PHASE_COUNT // 2) // _PHASE_COUNT for axis in (rows, columns))
            return Pixels(np.ascontiguousarray(values[:, ys, xs]), valid[ys, xs])
        return Pixels(*_sample_cubic(values.astype(np.float32, copy=False), valid, columns, rows))

    def compute_fingerprint(self) -> str:
        return repr((super().compute_fingerprint(), self.field_grid, self.offset_field.tobytes()))


@compile_kernel
def _compute_sample_phases(
    field: Array, to_field: Array, top: int, left: int, height: int, width: int
) -> Array:
    """Return the (2, height, width) source columns and rows, in units of 1 / `_PHASE_COUNT`.

    Integer scene coordinates make a pixel's value independent of the window.
    """
    phases = np.empty((2, height, width), np.int64)
    for y in range(height):
        for x in range(width):
            column, row = left + x + 0.5, top + y + 0.5
            u = to_field[0, 0] * column + to_field[0, 1] * row + to_field[0, 2]
            v = to_field[1, 0] * column + to_field[1, 1] * row + to_field[1, 2]
            j, i = min(max(int(u), 0), field.shape[1] - 2), min(max(int(v), 0), field.shape[0] - 2)
            u, v = u - j, v - i
            for axis in range(2):
                upper = (1 - u) * field[i, j, axis] + u * field[i, j + 1, axis]
                lower = (1 - u) * field[i + 1, j, axis] + u * field[i + 1, j + 1, axis]
                position = (top + y if axis else left + x) + (1 - v) * upper + v * lower
                phases[axis, y, x] = int(np.floor(position * _PHASE_COUNT + 0.5))
    return phases


@compile_kernel
def _sample_cubic(values: Array, valid: Array, columns: Array, rows: Array) -> tuple[Array, Array]:
    """Interpolate at the given phases, normalising the weights over the valid neighbours."""
    output = np.zeros((len(values), *columns.shape), np.float32)
    output_valid = np.zeros(columns.shape, np.bool_)
    weights = np.empty((4, 4), np.float32)
    for y in range(columns.shape[0]):
        for x in range(columns.shape[1]):
            left, x_phase = divmod(np.uint64(columns[y, x]), np.uint64(_PHASE_COUNT))
            top, y_phase = divmod(np.uint64(rows[y, x]), np.uint64(_PHASE_COUNT))
            left, top = left - np.uint64(1), top - np.uint64(1)
            nearest_row = top + np.uint64(1 + (y_phase >= _PHASE_COUNT // 2))
            if not valid[nearest_row, left + np.uint64(1 + (x_phase >= _PHASE_COUNT // 2))]:
                continue
            output_valid[y, x], total_weight = True, np.float32(0)
            for i in range(4):
                for j in range(4):
                    is_valid = np.float32(valid[top + np.uint64(i), left + np.uint64(j)])
                    weight = _CUBIC_WEIGHTS[y_phase, i] * _CUBIC_WEIGHTS[x_phase, j] * is_valid
                    weights[i, j] = weight
                    total_weight += weight
            for band in range(len(values)):
                total = np.float32(0)
                for i in range(4):
                    row_total = np.float32(0)
                    for j in range(4):
                        value = values[band, top + np.uint64(i), left + np.uint64(j)]
                        row_total += weights[i, j] * value
                    total += row_total
                output[band, y, x] = total / total_weight
    return output, output_valid
