"""A matrix product in which each column is rounded independently of the others."""

import numpy as np

from landlens.array_types import Array
from landlens.numerics.jit import compile_kernel

# The partial sums of this many columns fit the first-level cache.
_CHUNK_SIZE = 512


@compile_kernel
def multiply_columns(weights: Array, table: Array) -> Array:
    """Return the float32 product `weights @ table`. BLAS rounds by the shape of `table`."""
    product = np.zeros((len(weights), table.shape[1]), np.float32)
    for start in range(0, table.shape[1], _CHUNK_SIZE):
        for table_row in range(len(table)):
            values = table[table_row, start : start + _CHUNK_SIZE]
            for product_row in range(len(weights)):
                sums = product[product_row, start : start + _CHUNK_SIZE]
                weight = weights[product_row, table_row]
                for column in range(len(values)):
                    sums[column] += weight * values[column]
    return product
