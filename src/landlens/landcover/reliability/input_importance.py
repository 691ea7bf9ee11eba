"""Permutation importance (Breiman, 2001) of band groups and inputs, on held-out regions.

A small forest replaces the fitted method, whose response to a spectrum with a permuted segment
would show its extrapolation rather than the information in that segment.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from landlens.array_types import Array
from landlens.io.source import Source
from landlens.landcover.dated_stack import list_band_dates
from landlens.landcover.methods.ensemble_estimator import fit_trees
from landlens.landcover.methods.pixel_features import PixelFeatures
from landlens.landcover.training.spatial_folds import SpatialFold

_MAX_GROUP_COUNT = 13
_MAX_BINS_PER_GROUP = 6
_MAX_PIXEL_COUNT = 1500
_TREE_COUNT = 12


class InputImportance(NamedTuple):
    """The field names are keys of summary.json.

    Attributes
    ----------
    name : str
    kind : {"input", "bands"}
    importance : float
        The decrease of the mean probability of the correct class when the values are permuted.
    """

    name: str
    kind: str
    importance: float


def measure_input_importance(
    spectra: Source | None,
    features: PixelFeatures,
    class_indices: Array,
    folds: Sequence[SpatialFold],
) -> list[InputImportance]:
    """Measure each input, then each date or range of bands in order."""
    band_groups = _group_bands(spectra) if spectra else []
    tables = [_summarise_bands(features.spectra[:, indices]) for _, indices in band_groups]
    table = np.hstack([*tables, features.height_features])
    edges = np.cumsum([0, *(group_table.shape[1] for group_table in tables)])
    items = [("Spectra", "input", slice(edges[-1])), ("Height", "input", slice(edges[-1], None))]
    items = [item for item in items if table[:, item[2]].size]
    items += [
        (name, "bands", slice(*edges[index : index + 2]))
        for index, (name, _) in enumerate(band_groups)
    ]
    rng, decreases = np.random.default_rng(0), []
    for fold in folds:
        train, test = (rng.permutation(np.flatnonzero(mask))[:_MAX_PIXEL_COUNT] for mask in fold)
        classes = np.unique(class_indices[train])
        trees = fit_trees(table[train], class_indices[train], rng, 1, _TREE_COUNT, "sqrt")
        # The donors are from all regions, because a fold may have only one class.
        donors = table[rng.integers(len(table), size=len(test))]
        variants = np.repeat(table[None, test], 1 + len(items), axis=0)
        for variant, (_, _, columns) in zip(variants[1:], items, strict=True):
            variant[:, columns] = donors[:, columns]
        rows = np.concatenate(variants, dtype=np.float32)
        votes = np.mean([tree.predict(rows) for tree in trees], axis=0)
        probabilities = votes.reshape(*variants.shape[:2], -1)
        correct = (probabilities * (class_indices[test, None] == classes)).sum(axis=2)
        decreases.append(correct[0] - correct[1:])
    return [
        InputImportance(name, kind, round(float(mean), 4))
        for (name, kind, _), mean in zip(items, np.hstack(decreases).mean(axis=1), strict=True)
    ]


def _group_bands(spectra: Source) -> list[tuple[str, Array]]:
    """Return the name and the band indices of each date, or of each range of adjacent bands."""
    if dates := list_band_dates(spectra):
        return [(date, np.flatnonzero(np.array(dates) == date)) for date in dict.fromkeys(dates)]
    groups = []
    group_count = min(spectra.band_count, _MAX_GROUP_COUNT)
    for indices in np.array_split(np.arange(spectra.band_count), group_count):
        first, last = spectra.bands[indices[0]], spectra.bands[indices[-1]]
        if len(indices) == 1:
            name = first.label
        elif first.wavelength_nm and last.wavelength_nm:
            name = f"{first.wavelength_nm:.0f} to {last.wavelength_nm:.0f} nm"
        else:
            name = f"{first.label} to {last.label}"
        groups.append((name, indices))
    return groups


def _summarise_bands(values: Array) -> Array:
    """Return the binned (pixels, bands) `values`, and their shape without the brightness."""
    bins = np.array_split(values, min(values.shape[1], _MAX_BINS_PER_GROUP), axis=1)
    means = np.column_stack([bin_values.mean(axis=1) for bin_values in bins])
    brightness = np.abs(means).mean(axis=1, keepdims=True) + 1e-12
    return np.hstack([means, np.diff(means, axis=1) / brightness])
