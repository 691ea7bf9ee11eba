"""Fitting the default classifier: pairwise linear discriminants and extremely randomised trees.

Similar classes differ along low-variance spectral directions, which a covariance matrix pooled
over all classes obscures. Each pair of classes therefore has a separate discriminant.
"""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg

from landlens.array_types import Array
from landlens.landcover.methods.pixel_features import PixelFeatures
from landlens.numerics.integers import ceil_divide

# Adjacent bands are binned down to this count, which bounds the cost of fitting.
_MAX_CHANNEL_COUNT = 224
_PRINCIPAL_COMPONENT_COUNT = 10
_RIDGE_PENALTY = 1e-3
# A pair's covariance is shrunk towards the pooled covariance with this weight, in pixels.
_SHRINKAGE_PIXEL_COUNT = 30
# Neighbouring pixels are correlated, which makes the discriminants overconfident.
_TEMPERATURE = 2
_NEAREST_CLASS_COUNT = 3
_FOREST_COUNT = 4
_SPECTRAL_SEGMENT_COUNT = 12
# With fewer pixels, a fit mostly holds the GIL.
_MIN_THREADED_PIXEL_COUNT = 2000
_GUIDE_COMPONENT_COUNT = 6
BRIGHTNESS_EPSILON = 1e-12


class AffineMap(NamedTuple):
    """An affine function of normalised spectra and height features, with a column per output."""

    spectral_weights: Array
    height_weights: Array
    bias: Array


class SubspaceForest(NamedTuple):
    """Trees fitted on a subset of the rows of a feature table."""

    trees: Sequence[Any]
    feature_indices: Array


@dataclass(frozen=True)
class PixelEnsemble:
    """The fitted parameters of the default classifier.

    Attributes
    ----------
    height_imputer : AffineMap
        Predicts the height features of a pixel that has a spectrum but no height.
    height_feature_range : ndarray of shape (2, features)
        The training minimum and maximum, to which the features are clipped. Labels avoid object
        edges, where the features are far larger and a discriminant would extrapolate.
    class_pairs : ndarray of shape (pairs, 2)
        The class indices of each discriminant.
    log_odds : AffineMap
        The log odds of the first class of each pair against the second.
    tree_features : AffineMap
        The inputs of the trees.
    forests : list of SubspaceForest
    class_weights : ndarray of shape (classes,)
        The weight of a tree's vote for each class.
    """

    height_imputer: AffineMap
    height_feature_range: Array
    class_pairs: Array
    log_odds: AffineMap
    tree_features: AffineMap
    forests: list[SubspaceForest]
    class_weights: Array


def normalise_spectra(spectra: Array) -> Array:
    """Divide (pixels, bands) spectra by their brightness, and append its logarithm as a column.

    Shadows change the brightness more than the shape of a spectrum.
    """
    if not spectra.shape[1]:
        return spectra
    brightness = np.abs(spectra).mean(axis=1, keepdims=True) + BRIGHTNESS_EPSILON
    return np.hstack([spectra / brightness, np.log(brightness)])


def fit_ensemble(
    features: PixelFeatures, class_indices: Array, tree_count: int, seed: int, thread_count: int
) -> PixelEnsemble:
    """Fit the ensemble. `class_indices` start at 0, and every class has at least one pixel."""
    space = _FeatureSpace(features)
    spectral_columns = np.arange(space.spectral_column_count)
    height_columns = np.arange(space.spectral_column_count, space.column_count)
    statistics = _ClassStatistics(space.values, class_indices)
    pixel_counts = statistics.pixel_counts
    pairs = np.array(list(combinations(range(len(pixel_counts)), 2)))
    weights, bias = statistics.fit_discriminants(pairs, np.arange(space.column_count))
    bias += np.log(pixel_counts[pairs[:, 0]] / pixel_counts[pairs[:, 1]])

    rng = np.random.default_rng(seed)
    common_directions = np.hstack(
        [space.compute_principal_axes(), np.eye(space.column_count)[:, height_columns]]
    )
    if space.spectral_column_count:
        subspaces = _sample_spectral_subspaces(spectral_columns, rng)
    else:
        subspaces = [height_columns] * _FOREST_COUNT
    subspace_directions = [
        statistics.fit_discriminants(statistics.find_nearest_pairs(columns), columns)[0]
        for columns in subspaces
    ]
    directions = np.hstack([common_directions, *subspace_directions])
    projected = (space.values @ directions).astype(np.float32)

    common_count = common_directions.shape[1]
    # Height features are listed twice, so that splits sample them as often as spectral ones.
    repeated_indices = np.arange(common_count - len(height_columns), common_count)
    forests, start = [], common_count
    for forest_directions in subspace_directions:
        stop = start + forest_directions.shape[1]
        feature_indices = np.r_[:common_count, repeated_indices, start:stop]
        trees = fit_trees(
            projected[:, feature_indices],
            class_indices,
            rng,
            thread_count,
            tree_count // _FOREST_COUNT,
            0.5,
        )
        forests.append(SubspaceForest(trees, feature_indices))
        start = stop
    return PixelEnsemble(
        height_imputer=space.height_imputer,
        height_feature_range=space.height_feature_range,
        class_pairs=pairs,
        log_odds=space.build_affine_map(weights / _TEMPERATURE, bias / _TEMPERATURE),
        tree_features=space.build_affine_map(directions, np.zeros(directions.shape[1])),
        forests=forests,
        # Smoothing favours frequent classes; this partly compensates.
        class_weights=pixel_counts**-0.5,
    )


def fit_context_forest(
    features: Array, class_indices: Array, tree_count: int, seed: int, thread_count: int
) -> SubspaceForest:
    """Fit trees on (pixels, features) context features."""
    # Few candidates per split, because windows make many features separate the training regions.
    rng = np.random.default_rng([seed, 1])
    trees = fit_trees(features, class_indices, rng, thread_count, tree_count, "sqrt")
    return SubspaceForest(trees, np.arange(features.shape[1]))


def fit_filter_guide(
    features: PixelFeatures, class_indices: Array, height_band_count: int
) -> AffineMap:
    """Fit the guide of `smooth_within_fields`: components and heights of equal variance."""
    projection = fit_spectral_projection(features.spectra, class_indices, _GUIDE_COMPONENT_COUNT)
    heights = features.height_features
    observed = heights[features.has_height] if features.has_height.any() else heights
    deviations = observed[:, :height_band_count].std(axis=0)
    height_weights = np.eye(heights.shape[1], height_band_count)
    height_weights /= np.where(deviations > 0, deviations, np.inf)
    spectral_weights = np.pad(projection, ((0, 0), (0, height_band_count)))
    height_weights = np.pad(height_weights, ((0, 0), (projection.shape[1], 0)))
    norm = np.sqrt(spectral_weights.shape[1])
    return AffineMap(
        spectral_weights[:-1] / norm, height_weights / norm, spectral_weights[-1] / norm
    )


def fit_spectral_projection(spectra: Array, class_indices: Array, component_count: int) -> Array:
    """Fit a projection from normalised spectra to components of unit variance.

    Components are ranked by total over within-class variance. Plain principal components would
    rank noise and shadow above the small differences between crops or species.

    Returns float32 weights of shape (bands + 2, components), whose last row is the bias.
    """
    if not spectra.shape[1]:
        return np.zeros((1, 0), np.float32)
    space = _FeatureSpace(PixelFeatures(spectra, spectra[:, :0], np.zeros(len(spectra), bool)))
    pooled_covariance = _ClassStatistics(space.values, class_indices).pooled_covariance
    variances, vectors = linalg.eigh(
        space.values.T @ space.values / len(spectra),
        pooled_covariance + _RIDGE_PENALTY * np.eye(space.column_count),
    )
    weights = (vectors / np.sqrt(variances.clip(1e-3)))[:, ::-1][:, :component_count]
    projection = space.build_affine_map(weights, np.zeros(weights.shape[1]))
    return np.vstack([projection.spectral_weights, projection.bias]).astype(np.float32)


class _FeatureSpace:
    """Standardised training pixels: binned normalised spectra, then height features."""

    def __init__(self, features: PixelFeatures) -> None:
        spectra, height_features, has_height = features
        self._binning = _build_binning_matrix(spectra.shape[1])
        channels = normalise_spectra(spectra.astype(np.float64)) @ self._binning
        self.spectral_column_count = split = channels.shape[1]
        self.column_count = split + height_features.shape[1]
        observed = height_features[has_height] if has_height.any() else height_features
        self.height_feature_range = np.array([observed.min(axis=0), observed.max(axis=0)])
        self._mean, self._scale = (
            np.concatenate([reduce(x, axis=0, dtype=np.float64) for x in (channels, observed)])
            for reduce in (np.mean, np.std)
        )
        # An infinite scale gives constant features a weight of 0.
        self._scale[self._scale <= 1e-6 * np.abs(self._mean)] = np.inf
        self.values = (np.hstack([channels, height_features]) - self._mean) / self._scale

        # Missing height features are imputed by ridge regression on the spectra.
        predictors, targets = np.hsplit(self.values[has_height], [split])
        gram = predictors.T @ predictors + (0.1 * len(predictors) + 1) * np.eye(split)
        slopes = np.linalg.solve(gram, predictors.T @ targets)
        self.values[~has_height, split:] = self.values[~has_height, :split] @ slopes
        slopes = np.pad(slopes * observed.std(axis=0), ((0, height_features.shape[1]), (0, 0)))
        self.height_imputer = self.build_affine_map(slopes, self._mean[split:])

    def compute_principal_axes(self) -> Array:
        """Return the leading principal axes of the spectral columns as (columns, axes)."""
        channels = self.values[:, : self.spectral_column_count]
        axes = np.linalg.eigh(channels.T @ channels)[1][:, ::-1][:, :_PRINCIPAL_COMPONENT_COUNT]
        return np.pad(axes, ((0, self.column_count - self.spectral_column_count), (0, 0)))

    def build_affine_map(self, weights: Array, bias: Array) -> AffineMap:
        """Fold the binning and standardisation into an affine function of `values`."""
        weights = weights / self._scale[:, None]
        spectral_weights, height_weights = np.vsplit(weights, [self.spectral_column_count])
        return AffineMap(
            self._binning @ spectral_weights, height_weights, bias - self._mean @ weights
        )


class _ClassStatistics:
    """The mean and scatter matrix of each class."""

    def __init__(self, values: Array, class_indices: Array) -> None:
        self.pixel_counts = np.bincount(class_indices)
        groups = [values[class_indices == index] for index in range(len(self.pixel_counts))]
        self._means = np.array([group.mean(axis=0) for group in groups])
        centred_groups = (group - mean for group, mean in zip(groups, self._means, strict=True))
        self._scatters = np.array([centred.T @ centred for centred in centred_groups])
        self.pooled_covariance = self._scatters.sum(axis=0) / len(values)

    def fit_discriminants(self, pairs: Array, columns: Array) -> tuple[Array, Array]:
        """Return Fisher's weights and bias for each class pair, using only `columns`."""
        scatters = self._scatters[:, columns[:, None], columns]
        prior_scatter = _SHRINKAGE_PIXEL_COUNT * self.pooled_covariance[np.ix_(columns, columns)]
        ridge = _RIDGE_PENALTY * np.eye(len(columns))
        weights = np.zeros((self._means.shape[1], len(pairs)))
        for pair_index, (first, second) in enumerate(pairs):
            count = self.pixel_counts[first] + self.pixel_counts[second] + _SHRINKAGE_PIXEL_COUNT
            covariance = (scatters[first] + scatters[second] + prior_scatter) / count + ridge
            difference = self._means[first, columns] - self._means[second, columns]
            weights[columns, pair_index] = linalg.cho_solve(
                linalg.cho_factor(covariance), difference
            )
        return weights, -(self._means[pairs].mean(axis=1) * weights.T).sum(axis=1)

    def find_nearest_pairs(self, columns: Array) -> Array:
        """Pair each class with its nearest classes by Mahalanobis distance in `columns`."""
        ridge = _RIDGE_PENALTY * np.eye(len(columns))
        covariance = self.pooled_covariance[np.ix_(columns, columns)] + ridge
        means = self._means[:, columns]
        products = means @ np.linalg.solve(covariance, means.T)
        # The term that is constant within a row does not affect the ranking.
        distances = np.diag(products) - 2 * products
        np.fill_diagonal(distances, np.inf)
        nearest = distances.argsort(axis=1)[:, : min(_NEAREST_CLASS_COUNT, len(means) - 1)]
        pairs = np.column_stack([np.arange(len(means)).repeat(nearest.shape[1]), nearest.ravel()])
        return np.unique(np.sort(pairs, axis=1), axis=0)


def _build_binning_matrix(band_count: int) -> Array:
    """Return the matrix that sums adjacent normalised bands and retains the brightness column."""
    if not band_count:
        return np.zeros((0, 0))
    bins = np.arange(band_count) // ceil_divide(band_count, _MAX_CHANNEL_COUNT)
    return np.eye(bins[-1] + 2)[np.append(bins, bins[-1] + 1)]


def _sample_spectral_subspaces(columns: Array, rng: np.random.Generator) -> list[Array]:
    """Split the spectrum's segments into random complementary halves, to decorrelate forests."""
    bands, brightness = columns[:-1], columns[-1]
    segment_count = min(_SPECTRAL_SEGMENT_COUNT, len(bands))
    subspaces = []
    for _ in range(_FOREST_COUNT // 2):
        selected = (rng.permutation(segment_count) % 2 == 0)[bands * segment_count // len(bands)]
        subspaces += [np.append(bands[mask], brightness) for mask in (selected, ~selected)]
    return subspaces


def fit_trees(
    features: Array,
    class_indices: Array,
    rng: np.random.Generator,
    thread_count: int,
    tree_count: int,
    max_features: float | str,
) -> list[Any]:
    """Fit extremely randomised trees. A forest estimator's overhead exceeds small fits."""
    from sklearn import config_context
    from sklearn.tree import ExtraTreeClassifier

    features = np.asfortranarray(features, np.float32)

    def fit_tree(seed: int) -> Any:
        # Tree traversal dominates prediction time, and the entropy gives shallow trees.
        tree = ExtraTreeClassifier(
            criterion="entropy", max_features=max_features, random_state=seed
        )
        with config_context(skip_parameter_validation=True):
            return tree.fit(features, class_indices, check_input=False).tree_

    seeds = rng.integers(2**31, size=tree_count).tolist()
    if thread_count == 1 or len(features) < _MIN_THREADED_PIXEL_COUNT:
        return list(map(fit_tree, seeds))
    with ThreadPoolExecutor(thread_count) as executor:
        return list(executor.map(fit_tree, seeds))
