"""Edge-preserving local statistics. Saved models depend on the features and their order."""

from __future__ import annotations

import numpy as np

from landlens.array_types import Array
from landlens.landcover.methods.bilateral_filter import apply_bilateral_filter

# The dilations of the 3 x 3 passes that lead to each window radius from the previous one.
_DILATIONS_BY_RADIUS = {2: (1, 1), 4: (2,), 8: (4,)}
# Windows stop at edges as strong as a road's or a roof's, but span crop rows and tree crowns.
_CUTOFF = 4.0


def count_context_features(plane_count: int, radius: int) -> int:
    """Return the number of planes that `compute_context_features` returns."""
    return plane_count * (1 + 2 * sum(level <= radius for level in _DILATIONS_BY_RADIUS))


def compute_context_features(planes: Array, valid: Array, radius: int) -> Array:
    """Return `planes`, then their local means and standard deviations in windows up to `radius`.

    `planes` is the result of `ComponentProjection.project_window`. Pixels outside `valid` have no
    weight. The features of a smaller `radius` are the leading ones.
    """
    features = np.empty((count_context_features(len(planes), radius), *valid.shape), np.float32)
    groups = iter(features.reshape(-1, *planes.shape))
    next(groups)[:] = planes
    moments = np.concatenate([planes, planes**2])
    for level, dilations in _DILATIONS_BY_RADIUS.items():
        if level <= radius:
            passes = [(dilation, _CUTOFF) for dilation in dilations]
            moments = apply_bilateral_filter(moments, valid, passes, fixed_guide=planes)
            means, deviations = next(groups), next(groups)
            means[:] = moments[: len(planes)]
            np.subtract(moments[len(planes) :], np.square(means, out=deviations), out=deviations)
            np.sqrt(np.maximum(deviations, 0, out=deviations), out=deviations)
    return features
