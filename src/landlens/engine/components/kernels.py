"""Kernels that label the connected components of one block and trace their boundaries.

A component is a 4-connected set of pixels with the same code.
"""

import numpy as np

from landlens.array_types import Array
from landlens.numerics.jit import compile_kernel

# Columns of the component statistics. All except FIRST_PIXEL are summed when fragments merge.
PIXEL_COUNT, ROW_SUM, COLUMN_SUM, NODATA_EDGE_COUNT, FIRST_PIXEL = range(5)


@compile_kernel
def _find_root(parents: Array, node: int) -> int:
    while parents[node] != node:
        parents[node] = parents[parents[node]]
        node = parents[node]
    return node


@compile_kernel
def find_runs(codes: Array, is_selected: Array) -> tuple[Array, int]:
    """Return the runs, as rows of (row, start, stop, label), and the number of components.

    `codes` has a one-pixel border, which is not searched. `is_selected` is indexed by code. Labels
    start at 0.
    """
    height, width = codes.shape[0] - 2, codes.shape[1] - 2
    max_run_count = height
    for y in range(height):
        line = codes[y + 1]
        for x in range(width):
            max_run_count += line[x] != line[x + 1]
    runs = np.empty((max_run_count, 4), np.int32)
    parents = np.arange(max_run_count)
    count = previous_run = 0
    for y in range(height):
        line, row_start, x = codes[y + 1, 1:], count, 0
        while x < width:
            start, code = x, line[x]
            while x < width and line[x] == code:
                x += 1
            if not is_selected[code]:
                continue
            runs[count, 0], runs[count, 1], runs[count, 2] = y, start, x
            while previous_run < row_start and runs[previous_run, 2] <= start:
                previous_run += 1
            neighbour = previous_run
            while neighbour < row_start and runs[neighbour, 1] < x:
                if codes[y, runs[neighbour, 1] + 1] == code:
                    first, second = _find_root(parents, neighbour), _find_root(parents, count)
                    parents[max(first, second)] = min(first, second)
                neighbour += 1
            count += 1
        previous_run = row_start
    component_count = 0
    for run in range(count):
        root = _find_root(parents, run)
        runs[run, 3] = component_count if root == run else runs[root, 3]
        component_count += root == run
    return runs[:count], component_count


@compile_kernel
def compute_run_statistics(
    runs: Array,
    component_count: int,
    codes: Array,
    nodata_code: int,
    row: int,
    column: int,
    width: int,
) -> tuple[Array, Array]:
    """Return the statistics and the code of each component, in a scene of `width` columns."""
    statistics = np.zeros((component_count, 5), np.int64)
    component_codes = np.zeros(component_count, np.uint8)
    for run in range(len(runs)):
        y, start, stop, label = runs[run, 0], runs[run, 1], runs[run, 2], runs[run, 3]
        length = np.int64(stop - start)
        if statistics[label, PIXEL_COUNT] == 0:
            statistics[label, FIRST_PIXEL] = (row + y) * width + column + start
            component_codes[label] = codes[y + 1, start + 1]
        nodata_edge_count = int(codes[y + 1, start] == nodata_code) + int(
            codes[y + 1, stop + 1] == nodata_code
        )
        upper, lower = codes[y, start + 1 : stop + 1], codes[y + 2, start + 1 : stop + 1]
        for x in range(length):
            nodata_edge_count += int(upper[x] == nodata_code) + int(lower[x] == nodata_code)
        statistics[label, PIXEL_COUNT] += length
        statistics[label, ROW_SUM] += length * (row + y)
        statistics[label, COLUMN_SUM] += length * (2 * column + start + stop - 1) // 2
        statistics[label, NODATA_EDGE_COUNT] += nodata_edge_count
    return statistics, component_codes


@compile_kernel
def compute_run_sums(runs: Array, component_count: int, values: Array) -> Array:
    """Sum (bands, rows, columns) `values` by component, giving shape (components, bands)."""
    sums = np.zeros((component_count, len(values)), np.float64)
    for band in range(len(values)):
        for run in range(len(runs)):
            for x in range(runs[run, 1], runs[run, 2]):
                sums[runs[run, 3], band] += values[band, runs[run, 0], x]
    return sums


@compile_kernel
def fill_runs(output: Array, runs: Array, fill_values: Array) -> None:
    """Set each run in `output` to ``fill_values[label]``."""
    for run in range(len(runs)):
        line, value = output[runs[run, 0]], fill_values[runs[run, 3]]
        for x in range(runs[run, 1], runs[run, 2]):
            line[x] = value


@compile_kernel
def trace_boundaries(runs: Array, labels: Array) -> tuple[Array, Array, Array]:
    """Return the (x, y) vertices, start offsets and labels of the rings along pixel edges.

    `labels` is -1 in the background and in a one-pixel border. A component's exterior ring
    precedes its holes.
    """
    # A run has two vertical edges with at most two vertices each; a ring repeats one vertex.
    points = np.empty((5 * len(runs), 2), np.int32)
    starts = np.zeros(len(runs) + 1, np.int64)
    ring_labels = np.empty(len(runs), np.int64)
    visited = np.zeros(labels.shape, np.bool_)
    count = ring_count = 0
    for run in range(len(runs)):
        y0, x0, label = np.int64(runs[run, 0]), np.int64(runs[run, 1]), runs[run, 3]
        if visited[y0, x0]:
            continue
        # Follow the boundary clockwise, starting upwards along the run's left edge.
        x, y, dx, dy = x0, y0 + 1, 0, -1
        while True:
            if dy == -1:
                if visited[y - 1, x]:
                    break
                visited[y - 1, x] = True
            x, y = x + dx, y + dy
            ahead_left = labels[y + (dy - dx + 1) // 2, x + (dx + dy + 1) // 2] == label
            ahead_right = labels[y + (dy + dx + 1) // 2, x + (dx - dy + 1) // 2] == label
            # Turning left where the component touches itself diagonally keeps every ring simple.
            if ahead_left or not ahead_right:
                dx, dy = (dy, -dx) if ahead_left else (-dy, dx)
                points[count, 0], points[count, 1] = x, y
                count += 1
        points[count, 0], points[count, 1] = (
            points[starts[ring_count], 0],
            points[starts[ring_count], 1],
        )
        count += 1
        ring_labels[ring_count] = label
        ring_count += 1
        starts[ring_count] = count
    return points[:count], starts[: ring_count + 1], ring_labels[:ring_count]
