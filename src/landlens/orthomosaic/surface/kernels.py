"""Compiled loops over elevation rasters, in which NaN is nodata."""

from __future__ import annotations

import numpy as np

from landlens.array_types import Array
from landlens.numerics.jit import compile_kernel


@compile_kernel
def fuse_elevations(
    layers: Array, tolerance: float, min_weight: float, top_bias: float, fused: Array
) -> None:
    """Write the weighted mode of `layers`, (n, 2, rows, columns) elevations and weights.

    A cell is unchanged unless the layers within `tolerance` of its mode have `min_weight` and at
    least a quarter of the total weight. The higher of two surfaces counts `top_bias` times,
    because oblique views also see the ground below eaves and crowns.
    """
    elevations, weights = np.empty(len(layers)), np.empty(len(layers))
    for row in range(fused.shape[0]):
        for column in range(fused.shape[1]):
            count, total_weight = 0, 0.0
            for index in range(len(layers)):
                if layers[index, 1, row, column] > 0:
                    elevations[count] = layers[index, 0, row, column]
                    weights[count] = layers[index, 1, row, column]
                    total_weight += weights[count]
                    count += 1
            best_weight, threshold = 0.0, max(min_weight, total_weight / 4)
            for candidate in range(count):
                weight, weighted_sum = 0.0, 0.0
                for index in range(count):
                    if abs(elevations[index] - elevations[candidate]) < tolerance:
                        weight += weights[index]
                        weighted_sum += weights[index] * elevations[index]
                elevation, required_weight = weighted_sum / weight, best_weight
                if best_weight and abs(elevation - fused[row, column]) > 2 * tolerance:
                    required_weight *= 1 / top_bias if elevation > fused[row, column] else top_bias
                if weight > max(threshold, required_weight):
                    best_weight, fused[row, column] = weight, elevation


@compile_kernel
def fill_gaps(
    elevations: Array, distances: Array, radius: int, min_direction_count: int, filled: Array
) -> None:
    """Write, in each gap cell, the lower median of the nearest values in eight directions.

    Unlike a mean, the median preserves walls (Hirschmueller, 2008). A cell is unchanged if fewer
    than `min_direction_count` directions have a value within `radius` cells. `distances` are
    chessboard distances to the nearest value, by which the search advances.
    """
    height, width = elevations.shape
    nearest = np.empty(8)
    for row in range(height):
        for column in range(width):
            if not 0 < distances[row, column] <= radius:
                continue
            count = 0
            for direction in range(9):
                row_step, column_step = direction // 3 - 1, direction % 3 - 1
                length = distances[row, column]
                while direction != 4 and length <= radius:
                    y, x = row + length * row_step, column + length * column_step
                    if not (0 <= y < height and 0 <= x < width):
                        break
                    length += distances[y, x]
                    if not distances[y, x]:
                        index = count
                        while index and nearest[index - 1] > elevations[y, x]:
                            nearest[index] = nearest[index - 1]
                            index -= 1
                        nearest[index] = elevations[y, x]
                        count += 1
                        break
            if count >= min_direction_count:
                filled[row, column] = nearest[(count - 1) // 2]


@compile_kernel
def smooth_elevations(elevations: Array, radius: int, tolerance: float, smoothed: Array) -> None:
    """Write the mean of the neighbours within `tolerance` of each cell, which preserves walls.

    Neighbours count in opposite pairs, so that a slope is unchanged. `radius` must be even.
    """
    for row in range(radius, elevations.shape[0] - radius):
        for column in range(radius, elevations.shape[1] - radius):
            centre, total, count = elevations[row, column], 0.0, 0
            for y in range(0, radius + 1, 2):
                for x in range(-radius if y else 0, radius + 1, 2):
                    first = elevations[row + y, column + x] - centre
                    second = elevations[row - y, column - x] - centre
                    if abs(first) < tolerance and abs(second) < tolerance:
                        total += first + second
                        count += 2
            smoothed[row, column] = centre + total / count


@compile_kernel
def trace_rays(
    elevations: Array,
    cells: Array,
    offsets: Array,
    steps: tuple[int, int],
    tolerance: float,
    visible: Array,
) -> None:
    """Clear `visible` where the surface blocks the ray from a cell, within a range of `steps`.

    `cells` are (n, 2) rows and columns, at least the last step from the border of `elevations`.
    `offsets` are (n, 3) rows, columns and metres from each cell to the camera.
    """
    max_elevation = -np.inf
    for value in elevations.flat:
        if value > max_elevation:
            max_elevation = value
    for index in range(len(cells)):
        row, column = cells[index, 0], cells[index, 1]
        length = max(abs(offsets[index, 0]), abs(offsets[index, 1]))
        for step in range(steps[0], min(steps[1], int(length)) + 1):
            fraction = step / length
            elevation = elevations[row, column] + tolerance + fraction * offsets[index, 2]
            if elevation > max_elevation:
                break
            y = row + round(fraction * offsets[index, 0])
            x = column + round(fraction * offsets[index, 1])
            if elevations[y, x] > elevation:
                visible[index] = False
                break
