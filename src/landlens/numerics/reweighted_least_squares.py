"""Iteratively reweighted least squares, for dense and sparse designs."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from landlens.array_types import Array

if TYPE_CHECKING:
    from scipy.sparse import sparray


def fit_reweighted_least_squares(
    design: Array | sparray,
    targets: Array,
    compute_weights: Callable[[Array], Array],
    iteration_count: int,
    *,
    weights: Array | float = 1.0,
    penalty: Array | sparray | float = 0.0,
) -> Array:
    """Return the coefficients of ``design @ coefficients = targets`` under a robust loss.

    Parameters
    ----------
    design : ndarray or sparse array, shape (n, terms)
    targets : ndarray, shape (n,) or (n, columns)
        Real or complex.
    compute_weights : callable
        Maps the residuals, ``targets - design @ coefficients``, to n robust weights.
    iteration_count : int
        The number of solutions. The first uses `weights` alone.
    weights : ndarray or float
        The prior weight of each row.
    penalty : ndarray or sparse array, shape (terms, terms)
        Added to the normal matrix. It must make a sparse system non-singular.
    """
    row_weights = weights * np.ones(len(targets))
    for _ in range(iteration_count):
        weighted = design.T * row_weights
        normal_matrix = weighted @ design + penalty
        if isinstance(normal_matrix, np.ndarray):
            coefficients = np.linalg.lstsq(normal_matrix, weighted @ targets)[0]
        else:
            # Imported here, because dense callers do not need SciPy's solvers.
            from scipy.sparse.linalg import spsolve

            coefficients = spsolve(normal_matrix.astype(targets.dtype).tocsc(), weighted @ targets)
        row_weights = weights * compute_weights(targets - design @ coefficients)
    return coefficients


def compute_cauchy_weights(residuals: Array, scale: float) -> Array:
    """Return the weights of the Cauchy loss, which are 1/2 at a residual of `scale`."""
    return 1 / (1 + (abs(residuals) / scale) ** 2)
