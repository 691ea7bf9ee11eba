import itertools

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from landlens.orthomosaic.compositing.seamlines import _solve_minimum_cut


@given(st.integers(0, 10_000))
def test_solve_minimum_cut_matches_exhaustive_search(seed):
    rng = np.random.default_rng(seed)
    benefits, edge_costs = rng.integers(-9, 9, 7) / 4, rng.integers(0, 6, 8) / 4
    first, second = np.array([[0, 1, 2, 3, 4, 5, 0, 2], [1, 2, 3, 4, 5, 6, 3, 6]])

    def compute_objective(mask):
        return benefits[mask].sum() - edge_costs[mask[first] != mask[second]].sum()

    masks = np.array(list(itertools.product([False, True], repeat=7)))
    solution = _solve_minimum_cut(benefits, first, second, edge_costs)
    assert compute_objective(solution) == max(map(compute_objective, masks))
