"""Resampling of a raster backend onto any grid.

Sample positions are computed from scene coordinates, never from window coordinates, so a pixel's
value does not depend on the window in which it is read. GDAL's warper has no such guarantee.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal, NamedTuple

import numpy as np
from affine import Affine

from landlens.array_types import Array
from landlens.geometry.crs import is_same_crs, transform_points
from landlens.geometry.grid import Grid, Window
from landlens.io.backend import Pixels, RasterBackend

# When downsampling, "bilinear" and "cubic" both compute the area-weighted mean.
Resampling = Literal["nearest", "bilinear", "cubic"]
_WindowReader = Callable[[Window], Pixels]
_PixelTransform = Callable[[Array, Array], tuple[Array, Array]]

_MAX_VALUES_PER_READ = 1 << 24
_LATTICE_STEP = 16
# Grids that differ by less than this many pixels everywhere are treated as aligned.
_ALIGNMENT_TOLERANCE = 1e-3
_MIN_AVERAGING_FACTOR = 1.25


def read_resampled(
    backend: RasterBackend,
    indexes: Sequence[int],
    grid: Grid,
    window: Window,
    resampling: Resampling,
) -> Pixels:
    """Read the zero-based bands `indexes` of `backend` onto a `window` of `grid`.

    Copied values keep the stored dtype; interpolated values are float32.
    """
    read = partial(_read_boundless, backend, indexes)
    max_pixels = max(_MAX_VALUES_PER_READ // len(indexes), 4096)
    transform = _compute_separable_transform(backend, grid)
    if transform is not None:
        return _read_separable(read, transform, resampling, max_pixels, window)
    to_source = partial(transform_to_backend_pixels, backend, grid)
    factor = 1 if resampling == "nearest" else _compute_downsampling_factor(to_source, grid)
    if factor > 1:
        read = partial(_read_separable, read, Affine.scale(factor), "bilinear", max_pixels)
    extent = backend.grid.downsample(factor).window
    cols, rows = (axis / factor for axis in _compute_source_coordinates(to_source, window))
    return _read_warped(read, extent, cols, rows, resampling, max_pixels)


def transform_to_backend_pixels(
    backend: RasterBackend, grid: Grid, cols: Array, rows: Array
) -> tuple[Array, Array]:
    """Transform pixel coordinates of `grid` to the stored pixel coordinates of `backend`."""
    geolocator = backend.geolocator or backend.grid
    with np.errstate(invalid="ignore"):
        xs, ys = transform_points(*grid.to_map(cols, rows), grid.crs, geolocator.crs)
        return geolocator.to_pixels(xs, ys)


def compute_cubic_weights(offsets: Array) -> Array:
    """Evaluate Keys' cubic convolution kernel (a = -0.5) at `offsets`, in pixels."""
    d = np.minimum(np.abs(offsets), 2)
    return np.where(d <= 1, (1.5 * d - 2.5) * d * d + 1, ((2.5 - 0.5 * d) * d - 4) * d + 2)


def _compute_separable_transform(backend: RasterBackend, grid: Grid) -> Affine | None:
    """Return the target-to-source pixel transform if it is axis-aligned, else None."""
    if backend.geolocator or not is_same_crs(backend.grid.crs, grid.crs):
        return None
    transform = ~backend.grid.transform @ grid.transform
    if max(abs(transform.b) * grid.height, abs(transform.d) * grid.width) > _ALIGNMENT_TOLERANCE:
        return None
    x_scale = _snap_to_integer(transform.a, grid.width) or transform.a
    y_scale = _snap_to_integer(transform.e, grid.height) or transform.e
    x_offset, y_offset = _snap_to_integer(transform.c), _snap_to_integer(transform.f)
    return Affine(x_scale, 0, x_offset, 0, y_scale, y_offset)


def _snap_to_integer(value: float, pixel_count: int = 1) -> float:
    """Round `value` if the error accumulated over `pixel_count` pixels is within tolerance."""
    rounded = round(value)
    return rounded if abs(value - rounded) * pixel_count < _ALIGNMENT_TOLERANCE else value


def _read_boundless(backend: RasterBackend, indexes: Sequence[int], window: Window) -> Pixels:
    """Read a window that may exceed the backend's grid. Outside pixels are invalid."""
    overlap = window.intersect(backend.grid.window)
    if overlap == window:
        return backend.read(indexes, window)
    values = np.zeros((len(indexes), *window.shape), backend.dtype)
    valid = np.zeros(window.shape, bool)
    if overlap.size:
        slices = overlap.to_slices(window)
        values[:, *slices], valid[slices] = backend.read(indexes, overlap)
    return Pixels(values, valid)


class _AxisFilter(NamedTuple):
    """Filter taps along one axis. Indices are relative to the source pixel `offset`."""

    offset: int
    length: int
    starts: Array
    weights: Array
    nearest: Array


def _build_axis_filter(
    step: float, origin: float, start: int, count: int, resampling: Resampling
) -> _AxisFilter:
    """Build the taps of `count` target pixels from `start`; source = origin + step * target."""
    centres = origin + step * (np.arange(start, start + count) + 0.5)
    factor = abs(step)
    if resampling == "nearest" or (factor == 1 and origin % 1 == 0):
        starts, weights = np.floor(centres), np.ones((1, count))
    elif factor >= _MIN_AVERAGING_FACTOR:
        low, high = centres - factor / 2, centres + factor / 2
        starts = np.floor(low)
        is_aligned = factor % 1 == 0 and origin % 1 == 0
        tap_count = math.ceil(factor) if is_aligned else math.ceil(factor) + 1
        edges = starts + np.arange(tap_count)[:, None]
        weights = np.maximum(np.minimum(edges + 1, high) - np.maximum(edges, low), 0) / factor
    else:
        radius = 2 if resampling == "cubic" else 1
        starts = np.floor(centres - 0.5) - radius + 1
        distances = np.abs(starts + np.arange(2 * radius)[:, None] + 0.5 - centres)
        weights = compute_cubic_weights(distances) if resampling == "cubic" else 1 - distances
    offset = int(starts.min())
    return _AxisFilter(
        offset,
        int(starts.max()) + len(weights) - offset,
        starts.astype(np.int64) - offset,
        weights.astype(np.float32),
        np.floor(centres).astype(np.int64) - offset,
    )


def _read_separable(
    read: _WindowReader, transform: Affine, resampling: Resampling, max_pixels: int, window: Window
) -> Pixels:
    """Resample through an axis-aligned `transform`, reading about `max_pixels` at a time."""
    x_scale, _, x_offset, _, y_scale, y_offset = transform[:6]
    if x_scale == y_scale == 1 and x_offset % 1 == y_offset % 1 == 0:
        return read(Window(window.row + int(y_offset), window.col + int(x_offset), *window.shape))
    rows = _build_axis_filter(y_scale, y_offset, window.row, window.height, resampling)
    cols = _build_axis_filter(x_scale, x_offset, window.col, window.width, resampling)
    source_window = Window(rows.offset, cols.offset, rows.length, cols.length)
    if source_window.size > max(max_pixels, 1.5 * window.size) and window.height > 1:
        strip_height = max(window.height * max_pixels // source_window.size, 1)
        strips = [
            _read_separable(read, transform, resampling, max_pixels, strip)
            for strip in window.split(strip_height, window.width)
        ]
        return _concatenate_pixels(strips, -2)
    values, valid = read(source_window)
    if resampling == "nearest":
        return Pixels(
            *(array.take(rows.nearest, -2).take(cols.nearest, -1) for array in (values, valid))
        )

    from landlens.io.resampling_kernels import apply_separable_filter

    taps = rows.starts, rows.weights, cols.starts, cols.weights
    output = apply_separable_filter(values, *taps)
    if valid.all():
        return Pixels(output, np.ones(window.shape, bool))
    # Invalid neighbours were read as 0, so normalise by the total weight of the valid ones.
    valid_weight = 1 - apply_separable_filter((~valid).view(np.uint8)[None], *taps)[0]
    if max(abs(x_scale), abs(y_scale)) >= _MIN_AVERAGING_FACTOR:
        output_valid = valid_weight >= 0.5
    else:
        output_valid = valid[rows.nearest][:, cols.nearest]
    output *= np.divide(1, valid_weight, out=np.zeros_like(valid_weight), where=output_valid)
    return Pixels(output, np.ascontiguousarray(output_valid))


def _compute_downsampling_factor(to_source: _PixelTransform, grid: Grid) -> int:
    """Return the number of source pixels per axis to average before interpolation."""
    step = np.array([0.0, 1.0, 0.0])
    cols, rows = to_source(grid.width / 2 + step, grid.height / 2 + np.roll(step, 1))
    with np.errstate(invalid="ignore"):
        min_scale = np.hypot(cols[1:] - cols[0], rows[1:] - rows[0]).min()
    return max(int(min_scale + 0.3), 1) if np.isfinite(min_scale) else 1


def _compute_source_coordinates(to_source: _PixelTransform, window: Window) -> list[Array]:
    """Return the source [cols, rows] of the pixel centres, interpolated from an exact lattice."""
    rows, row_remainders = np.divmod(np.arange(window.row, window.bottom), _LATTICE_STEP)
    cols, col_remainders = np.divmod(np.arange(window.col, window.right), _LATTICE_STEP)
    nodes = np.meshgrid(np.arange(cols[0], cols[-1] + 2), np.arange(rows[0], rows[-1] + 2))
    rows, cols = rows - rows[0], cols - cols[0]
    coordinates = []
    for lattice in to_source(nodes[0] * _LATTICE_STEP + 0.5, nodes[1] * _LATTICE_STEP + 0.5):
        lattice = np.where(np.isfinite(lattice), lattice, np.nan)
        along_x = lattice[:, cols] + np.diff(lattice)[:, cols] * (col_remainders / _LATTICE_STEP)
        interpolated = np.diff(along_x, axis=0)[rows]
        interpolated *= row_remainders[:, None] / _LATTICE_STEP
        interpolated += along_x[rows]
        coordinates.append(interpolated)
    return coordinates


def _read_warped(
    read: _WindowReader,
    extent: Window,
    cols: Array,
    rows: Array,
    resampling: Resampling,
    max_pixels: int,
) -> Pixels:
    """Sample at source coordinates `cols` and `rows`, reading about `max_pixels` at a time."""
    inside = (cols >= 0) & (cols < extent.width) & (rows >= 0) & (rows < extent.height)
    source_window = Window(0, 0, 1, 1)
    if inside.any():
        top, left = (int(axis.min(where=inside, initial=np.inf)) for axis in (rows, cols))
        bottom, right = (int(axis.max(where=inside, initial=0)) for axis in (rows, cols))
        source_window = Window(top, left, bottom - top + 1, right - left + 1).pad(1)
    if source_window.size > max(max_pixels, 2 * cols.size) and cols.size > 1:
        split_axis = -1 if cols.shape[1] > cols.shape[0] else -2
        col_halves, row_halves = (np.array_split(axis, 2, split_axis) for axis in (cols, rows))
        halves = [
            _read_warped(read, extent, half_cols, half_rows, resampling, max_pixels)
            for half_cols, half_rows in zip(col_halves, row_halves, strict=True)
        ]
        return _concatenate_pixels(halves, split_axis)
    values, valid = read(source_window)
    cols, rows = cols - source_window.col, rows - source_window.row
    if resampling == "nearest":
        ys, xs = (np.where(inside, axis, 0).astype(np.intp) for axis in (rows, cols))
        return Pixels(np.ascontiguousarray(values[:, ys, xs] * inside), valid[ys, xs] & inside)

    from landlens.io.resampling_kernels import sample_bilinear

    return Pixels(*sample_bilinear(values.astype(np.float32, copy=False), valid, cols, rows))


def _concatenate_pixels(blocks: list[Pixels], axis: int) -> Pixels:
    return Pixels(*(np.concatenate(arrays, axis) for arrays in zip(*blocks, strict=True)))
