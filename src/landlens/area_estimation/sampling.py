"""Allocation of a sample to strata, and random selection of its pixels."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from landlens.area_estimation.strata import Strata, StratumRule
from landlens.array_types import Array
from landlens.engine.block_engine import BlockEngine
from landlens.engine.blocks import Block
from landlens.errors import InputError
from landlens.geometry.grid import Window

# A variance needs two points. The preferred minimum applies where the sample size permits it.
MIN_STRATUM_SIZE, _PREFERRED_MIN_STRATUM_SIZE = 2, 30
# The anticipated error rate of a stratum, and the rare classes' area that is omitted beyond the
# buffer, relative to their mapped area.
_ANTICIPATED_ERROR_RATE, _ANTICIPATED_OMISSION_RATIO = 0.15, 0.15


class SamplePoints(NamedTuple):
    """Sample pixels, one array element per point."""

    rows: Array
    columns: Array
    stratum_indices: Array


def allocate_sample(strata: Strata, count: int) -> Array:
    """Return the number of points per stratum: Neyman allocation above a minimum size."""
    rule, capacities = strata.rule, strata.pixel_counts.sum(axis=0)
    stratum_count = np.count_nonzero(capacities)
    if count < MIN_STRATUM_SIZE * stratum_count:
        raise InputError(
            f"`count` must be at least {MIN_STRATUM_SIZE * stratum_count} for the "
            f"{stratum_count} strata of this map; got {count}."
        )
    error_rates = np.full(len(capacities), _ANTICIPATED_ERROR_RATE)
    if rule.buffer_index == 2 and rule.buffer_width:
        omitted_area = _ANTICIPATED_OMISSION_RATIO * strata.areas[list(rule.rare_indices)].sum()
        omission_rate = omitted_area / max(strata.areas[rule.background_index], omitted_area)
        error_rates[rule.background_index] = min(omission_rate, _ANTICIPATED_ERROR_RATE)
    weights = strata.areas * np.sqrt(error_rates * (1 - error_rates))
    min_size = np.clip(count // (2 * stratum_count), MIN_STRATUM_SIZE, _PREFERRED_MIN_STRATUM_SIZE)
    sizes = np.minimum(capacities, min_size)
    for _ in range(min(count, capacities.sum()) - sizes.sum()):
        variance_reductions = weights**2 / np.maximum(sizes * (sizes + 1), 1)
        sizes[np.where(sizes < capacities, variance_reductions, -1).argmax()] += 1
    return sizes


def select_sample(engine: BlockEngine, strata: Strata, sizes: Array, seed: int) -> SamplePoints:
    """Select `sizes` pixels per stratum without replacement, and return them in random order."""
    rng = np.random.default_rng(seed)
    requests: dict[Window, list[tuple[int, int]]] = {}
    for stratum_index in np.flatnonzero(sizes):
        offsets = np.append(0, strata.pixel_counts[:, stratum_index].cumsum())
        ranks = rng.choice(offsets[-1], sizes[stratum_index], replace=False)
        for rank, index in zip(ranks, np.searchsorted(offsets, ranks, "right") - 1, strict=True):
            request = int(stratum_index), int(rank - offsets[index])
            requests.setdefault(strata.windows[index], []).append(request)
    locate_pixels = partial(_locate_pixels, strata.rule, requests)
    grid = strata.rule.class_map.source.grid
    blocks = engine.collect_blocks("Selecting points", locate_pixels, grid, windows=list(requests))
    # The order must not reveal the mapped class to the interpreter.
    return SamplePoints(*rng.permutation(np.concatenate(list(blocks))).T)


def _locate_pixels(
    rule: StratumRule, requests: Mapping[Window, list[tuple[int, int]]], block: Block
) -> Array:
    """Convert a window's (stratum, rank) requests to rows of (row, column, stratum)."""
    window = block.window
    strata = rule.read_strata(window)
    stratum_indices, ranks = np.array(requests[window]).T
    flat_indices = np.empty_like(ranks)
    for index in np.unique(stratum_indices):
        is_selected = stratum_indices == index
        flat_indices[is_selected] = np.flatnonzero(strata == index)[ranks[is_selected]]
    rows, columns = np.divmod(flat_indices, window.width)
    return np.column_stack([rows + window.row, columns + window.col, stratum_indices])
