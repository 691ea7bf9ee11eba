"""Selection of the unchanged pixels to which the no-change statistics are fitted.

A robust estimator follows the majority of its sample, which fails when water or change covers most
of the scene. Correlated texture does not identify unchanged ground either, because a burn or a
drought preserves it. The sample is therefore divided into populations that each follow one linear
relation between the dates, and the reference is the one that sun and atmosphere explain best.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from landlens.array_types import Array
from landlens.change.radiometry.normalisation import RadiometricNormalisation
from landlens.change.radiometry.pixel_sample import PixelSample
from landlens.numerics.kmeans import compute_squared_distances, fit_kmeans

_MIN_INVARIANT_CORRELATION, _MIN_INVARIANT_COUNT = 0.7, 200
_POPULATION_COUNT, _MAX_POPULATION_SAMPLE_SIZE = 8, 4000
# Minimum fraction of the candidate pixels in a population, and correlation of its two dates.
_MIN_POPULATION_FRACTION, _MIN_POPULATION_CORRELATION = 0.04, 0.6
# Cost of a population per unit of log size. One ninth of the size costs a 30 % colour shift.
_SIZE_WEIGHT = 0.12
# Range of log brightness ratios that has a cost: a smaller one is exposure, a larger one units.
_EXPOSURE_RANGE = 0.1, 1.1
# Cost of a brightness ratio, relative to the same ratio between two bands.
_EXPOSURE_WEIGHT = 0.6
# An alternative overlaps the reference by less than this fraction, and its mean difference exceeds
# this distance, in units of the scene's contrast.
_MAX_ALTERNATIVE_OVERLAP, _MIN_ALTERNATIVE_DISTANCE = 0.25, 1.2
# It is also less plausible by this much, or was not selected although it is this much larger.
_MIN_ALTERNATIVE_EXCESS, _MIN_ALTERNATIVE_SIZE_RATIO = 0.5, 1.5
# A pixel has changed if its local contrast differs by this factor, as under water or cloud.
_CHANGED_CONTRAST_FACTOR = 4
# A pixel is textureless below this fraction of the invariant pixels' contrast, on both dates.
_TEXTURELESS_CONTRAST_FRACTION = 0.15
# A pixel has changed above this multiple of the reference pixels' median difference.
_CHANGED_DIFFERENCE_FACTOR = 5
# Fraction of changed or of textureless pixels that the robust estimators tolerate.
_MAX_CONTAMINATION = 0.25


class BackgroundSample(NamedTuple):
    """Mostly unchanged pixels of both dates.

    Attributes
    ----------
    before, after : (bands, pixels) array
    quantile_range : (float, float)
        Quantiles of the scene's scores that the sample represents. Excluded textureless pixels
        score lower, and excluded changed pixels higher.
    has_reference : bool
        False if no population of unchanged pixels was found, so that nothing was excluded.
    """

    before: Array
    after: Array
    quantile_range: tuple[float, float] = (0.0, 1.0)
    has_reference: bool = True


class _Population(NamedTuple):
    normalisation: RadiometricNormalisation
    mask: Array
    # The mean of each date, as (bands, 1).
    means: tuple[Array, Array]
    implausibility: float

    @property
    def cost(self) -> float:
        return self.implausibility - _SIZE_WEIGHT * float(np.log(self.mask.mean()))

    def has_alternative(self, other: _Population) -> bool:
        """Return whether `other` is a separate population that has changed relative to this."""
        is_disjoint = self.mask[other.mask].mean() < _MAX_ALTERNATIVE_OVERLAP
        is_distant = (
            _compute_distances(self.normalisation, *other.means)[0] > _MIN_ALTERNATIVE_DISTANCE
        )
        is_implausible = other.implausibility > self.implausibility + _MIN_ALTERNATIVE_EXCESS
        is_majority = other.mask.mean() > _MIN_ALTERNATIVE_SIZE_RATIO * self.mask.mean()
        return bool(is_disjoint and is_distant and (is_implausible or is_majority))


def select_background(sample: PixelSample, *, include_textureless: bool) -> BackgroundSample:
    """Limit the changed and the textureless pixels of `sample`.

    Textureless pixels above `_MAX_CONTAMINATION` are reduced to that fraction if
    `include_textureless` is true, and otherwise removed entirely.
    """
    before, after = sample.before, sample.after
    is_invariant = sample.correlations > _MIN_INVARIANT_CORRELATION
    # Unrelated texture is as often anticorrelated as correlated.
    expected_count = (sample.correlations < -_MIN_INVARIANT_CORRELATION).sum()
    if is_invariant.sum() < max(_MIN_INVARIANT_COUNT, 2 * expected_count):
        is_invariant[:] = True
    populations = _find_populations(before[:, is_invariant], after[:, is_invariant])
    if not populations:
        return BackgroundSample(before, after, has_reference=False)
    reference = min(populations, key=lambda population: population.cost)
    median_contrasts = np.median(sample.contrasts[:, is_invariant], axis=1, keepdims=True)
    low, high = np.sort(sample.contrasts / median_contrasts, axis=0)
    is_textureless = high < _TEXTURELESS_CONTRAST_FRACTION
    distances = _compute_distances(reference.normalisation, before, after)
    alternatives = list(filter(reference.has_alternative, populations))
    is_candidate = np.ones(len(distances), bool)
    for alternative in alternatives:
        is_candidate &= distances <= _compute_distances(alternative.normalisation, before, after)
    has_same_texture = is_textureless | (high <= _CHANGED_CONTRAST_FACTOR * low)
    is_anchor = is_invariant & is_candidate
    is_selected = has_same_texture & _select_near_anchors(before, after, is_anchor)
    if not 0 < (is_selected & is_candidate).mean() < (1 - _MAX_CONTAMINATION) * is_candidate.mean():
        is_selected[:] = True
    is_selected &= is_candidate
    unchanged_fraction = float(is_selected.mean())

    textureless_indices = np.flatnonzero(is_selected & is_textureless)
    textured_count = is_selected.sum() - len(textureless_indices)
    max_count = int(textured_count * _MAX_CONTAMINATION / (1 - _MAX_CONTAMINATION))
    if len(textureless_indices) > max_count:
        shuffled_indices = np.random.default_rng(0).permutation(textureless_indices)
        is_selected[shuffled_indices[max_count if include_textureless else 0 :]] = False
    return BackgroundSample(
        before.compress(is_selected, axis=1),
        after.compress(is_selected, axis=1),
        (unchanged_fraction - float(is_selected.mean()), unchanged_fraction),
    )


def _find_populations(before: Array, after: Array) -> list[_Population]:
    """Grow one population from each cluster of the differences. Several may coincide."""
    step = before.shape[1] // _MAX_POPULATION_SAMPLE_SIZE + 1
    before, after = before[:, ::step], after[:, ::step]
    overall = RadiometricNormalisation.fit(before, after)
    differences = overall.compute_difference(before, after).astype(np.float32)
    centres = fit_kmeans(differences, _POPULATION_COUNT)
    labels = compute_squared_distances(differences[:, None], centres)[:, 0].argmin(axis=0)
    populations = []
    for label in np.unique(labels):
        normalisation, mask = overall.grow_inliers(before, after, labels == label)
        inliers = before[:, mask], after[:, mask]
        if mask.mean() < _MIN_POPULATION_FRACTION or not _is_correlated(*inliers):
            continue
        implausibility = _compute_implausibility(*inliers)
        means = inliers[0].mean(axis=1, keepdims=True), inliers[1].mean(axis=1, keepdims=True)
        populations.append(_Population(normalisation, mask, means, implausibility))
    return populations


def _is_correlated(before: Array, after: Array) -> bool:
    x, y = (values - values.mean(axis=1, keepdims=True) for values in (before, after))
    norms = np.linalg.norm(x, axis=1) * np.linalg.norm(y, axis=1)
    # Bands that are constant on both dates do not count.
    return bool((x * y).sum() >= _MIN_POPULATION_CORRELATION * norms.sum())


def _compute_implausibility(before: Array, after: Array) -> float:
    """Return how far the dates are from differing by a moderate factor common to all bands."""
    before_levels, after_levels = before.mean(axis=1), after.mean(axis=1)
    is_positive = (before_levels > 0) & (after_levels > 0)
    if not is_positive.any():
        return 0.0
    log_ratios = np.log(before_levels[is_positive] / after_levels[is_positive])
    exposure = np.clip(abs(log_ratios.mean()), *_EXPOSURE_RANGE)
    return float(np.ptp(log_ratios) + _EXPOSURE_WEIGHT * exposure)


def _select_near_anchors(before: Array, after: Array, is_anchor: Array) -> Array:
    """Return the pixels whose difference is comparable with that of the anchor pixels."""
    normalisation = RadiometricNormalisation.fit(before[:, is_anchor], after[:, is_anchor])
    distances = _compute_distances(normalisation, before, after)
    return distances <= _CHANGED_DIFFERENCE_FACTOR * max(np.median(distances[is_anchor]), 0.05)


def _compute_distances(
    normalisation: RadiometricNormalisation, before: Array, after: Array
) -> Array:
    return np.linalg.norm(normalisation.compute_difference(before, after), axis=0)
