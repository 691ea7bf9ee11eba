"""The compiled scanline fill. It is a separate module so that Numba is imported on first use."""

import numpy as np

from landlens.array_types import Array
from landlens.numerics.jit import compile_kernel


@compile_kernel
def fill_polygons(
    output: Array, edges: Array, offsets: Array, codes: Array, row_offset: int, col_offset: int
) -> None:
    """Fill polygons by the even-odd rule, in place.

    Polygon i has the value `codes[i]` and the (x0, y0, x1, y1) rows
    `edges[offsets[i]:offsets[i + 1]]`. `output[0, 0]` is pixel (`row_offset`, `col_offset`).
    """
    crossings = np.empty(len(edges), np.int64)
    for polygon_index, code in enumerate(codes):
        polygon = edges[offsets[polygon_index] : offsets[polygon_index + 1]]
        if not len(polygon):
            continue
        top = int(np.floor(polygon[:, 1].min())) - row_offset
        bottom = int(np.ceil(polygon[:, 1].max())) - row_offset
        for row in range(max(top, 0), min(bottom, len(output))):
            y, crossing_count = row + row_offset + 0.5, 0
            for i in range(len(polygon)):
                x0, y0, x1, y1 = polygon[i, 0], polygon[i, 1], polygon[i, 2], polygon[i, 3]
                if (y0 <= y) == (y1 <= y):
                    continue
                col = int(np.floor(x0 + (y - y0) * (x1 - x0) / (y1 - y0) + 0.5)) - col_offset
                # Insertion sort: a scanline has few crossings.
                index, crossing_count = crossing_count, crossing_count + 1
                while index and crossings[index - 1] > col:
                    crossings[index], index = crossings[index - 1], index - 1
                crossings[index] = max(col, 0)
            for i in range(0, crossing_count, 2):
                output[row, crossings[i] : crossings[i + 1]] = code
