"""Compiled resampling loops. They are a separate module so that Numba is imported on first use."""

import numpy as np

from landlens.array_types import Array
from landlens.numerics.jit import compile_kernel


@compile_kernel
def apply_separable_filter(
    values: Array, row_starts: Array, row_weights: Array, col_starts: Array, col_weights: Array
) -> Array:
    """Filter (bands, rows, cols) `values` vertically and then horizontally, in float32.

    On each axis, output i is the sum over taps of `weights[tap, i] * input[starts[i] + tap]`.
    """
    band_count, _, input_width = values.shape
    output_width = len(col_starts)
    output = np.zeros((band_count, len(row_starts), output_width), np.float32)
    row_buffer = np.empty(input_width, np.float32)
    is_unit_stride = True
    for x in range(output_width):
        is_unit_stride &= col_starts[x] == col_starts[0] + x
    for band in range(band_count):
        for y in range(len(row_starts)):
            row_buffer[:] = 0
            for tap in range(len(row_weights)):
                weight = row_weights[tap, y]
                if weight != 0:
                    input_row = values[band, row_starts[y] + tap]
                    for x in range(input_width):
                        row_buffer[x] += weight * np.float32(input_row[x])
            output_row = output[band, y]
            for tap in range(len(col_weights)):
                weights = col_weights[tap]
                if is_unit_stride:  # contiguous access, which the compiler vectorises
                    shifted = row_buffer[col_starts[0] + tap :]
                    for x in range(output_width):
                        output_row[x] += weights[x] * shifted[x]
                else:
                    shifted = row_buffer[tap:]
                    for x in range(output_width):
                        output_row[x] += weights[x] * shifted[np.uint64(col_starts[x])]
    return output


@compile_kernel
def sample_bilinear(values: Array, valid: Array, cols: Array, rows: Array) -> tuple[Array, Array]:
    """Interpolate (bands, rows, cols) `values` at 2-D arrays of fractional pixel coordinates.

    Weights are normalised over the valid neighbours. Returns the float32 samples and their
    validity mask, which is False at NaN coordinates and where the nearest pixel is invalid.
    """
    band_count, height, width = values.shape
    output = np.zeros((band_count, *cols.shape), np.float32)
    output_valid = np.zeros(cols.shape, np.bool_)
    for y in range(cols.shape[0]):
        for x in range(cols.shape[1]):
            col, row = cols[y, x], rows[y, x]
            if not (0.5 <= col < width - 0.5 and 0.5 <= row < height - 0.5):
                continue
            if not valid[int(row), int(col)]:
                continue
            left, top = int(col - 0.5), int(row - 0.5)
            right_weight, bottom_weight = np.float32(col - 0.5 - left), np.float32(row - 0.5 - top)
            left_weight, top_weight = np.float32(1) - right_weight, np.float32(1) - bottom_weight
            w00 = left_weight * top_weight * valid[top, left]
            w01 = right_weight * top_weight * valid[top, left + 1]
            w10 = left_weight * bottom_weight * valid[top + 1, left]
            w11 = right_weight * bottom_weight * valid[top + 1, left + 1]
            scale = np.float32(1) / (w00 + w01 + w10 + w11)
            output_valid[y, x] = True
            for band in range(band_count):
                upper = w00 * values[band, top, left] + w01 * values[band, top, left + 1]
                lower = w10 * values[band, top + 1, left] + w11 * values[band, top + 1, left + 1]
                output[band, y, x] = (upper + lower) * scale
    return output, output_valid
