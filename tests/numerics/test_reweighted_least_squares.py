from functools import partial

import numpy as np
import pytest
from scipy import sparse

from landlens.numerics.reweighted_least_squares import (
    compute_cauchy_weights,
    fit_reweighted_least_squares,
)


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_fit_reweighted_least_squares_ignores_outliers(convert):
    design = np.column_stack([np.ones(50), np.linspace(-1, 1, 50)])
    targets = design @ [2, 3j] + 40 * (np.arange(50) % 10 == 0)
    coefficients = fit_reweighted_least_squares(
        convert(design),
        targets,
        partial(compute_cauchy_weights, scale=0.1),
        iteration_count=6,
        penalty=convert(1e-9 * np.eye(2)),
    )
    assert coefficients == pytest.approx([2, 3j], abs=1e-3)
