"""The area of applicability (Meyer and Pebesma, 2021): pixels that resemble the training data."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.spatial import KDTree

from landlens.array_types import Array
from landlens.landcover.inputs import InputWindow
from landlens.landcover.methods.component_projection import ComponentProjection
from landlens.landcover.methods.ensemble_estimator import fit_trees
from landlens.landcover.methods.height_features import compute_local_means
from landlens.landcover.methods.model_arrays import decode_arrays, encode_arrays
from landlens.landcover.methods.pixel_features import PixelFeatures
from landlens.landcover.training.spatial_folds import SpatialFold
from landlens.numerics.jit import compile_kernel

# The halo of the local mean height.
APPLICABILITY_HALO = 1
_MAX_REFERENCE_COUNT = 1024
_TREE_COUNT = 16
_MIN_OBSERVED_BAND_FRACTION = 0.25
# The conventional minimum height of a tree or a building, in metres.
_MIN_OBJECT_HEIGHT = 2


class _ReferencePixels(NamedTuple):
    """Training pixels in the weighted feature space.

    Attributes
    ----------
    weights : ndarray of shape (features,)
    references : ndarray of shape (features, pixels)
    max_distance : ndarray of shape ()
    open_ground_height : ndarray of shape ()
        Half the median height of the lowest class, or 0 unless every class is above the ground.
    """

    weights: Array
    references: Array
    max_distance: Array
    open_ground_height: Array


@dataclass(frozen=True)
class ApplicabilityModel:
    """Compares pixels with a sample of the training pixels."""

    projection: ComponentProjection
    reference_set: _ReferencePixels

    @classmethod
    def fit(
        cls,
        projection: ComponentProjection,
        features: PixelFeatures,
        class_indices: Array,
        folds: Sequence[SpatialFold],
    ) -> ApplicabilityModel:
        """Weight the features by importance, and set the threshold from the held-out distances."""
        spectra, heights = np.ascontiguousarray(features.spectra.T), features.height_features.T
        table = _compute_features(projection, spectra, heights, features.has_height).T
        # Every class is represented equally, as far as its size allows.
        ranks = np.zeros(len(table))
        rng = np.random.default_rng(0)
        for class_index, count in enumerate(np.bincount(class_indices)):
            ranks[class_indices == class_index] = rng.permutation(count)
        selected = np.argsort(ranks, kind="stable")[:_MAX_REFERENCE_COUNT]
        trees = fit_trees(table[selected], class_indices[selected], rng, 1, _TREE_COUNT, "sqrt")
        importances = np.mean([tree.compute_feature_importances() for tree in trees], axis=0)
        # A feature that separates no known classes may still reveal an unknown one.
        importances = np.maximum(importances, 0.5 / len(importances))
        deviations = table.std(axis=0, dtype=np.float64)
        weights = (importances / np.where(deviations > 0, deviations, np.inf)).astype(np.float32)
        table = table * weights
        max_distance = _fit_max_distance(table, selected, folds)
        fields = (
            weights,
            table[selected].T,
            max_distance,
            _fit_ground_height(features, class_indices),
        )
        return cls(
            projection, _ReferencePixels(*(np.array(x, np.float32, order="C") for x in fields))
        )

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> ApplicabilityModel:
        return cls(
            ComponentProjection(**decode_arrays(stored["projection"])),
            _ReferencePixels(**decode_arrays(stored["reference_set"])),
        )

    def as_dict(self) -> dict[str, Any]:
        return {name: encode_arrays(record) for name, record in vars(self).items()}

    def compute_mask(self, pixels: InputWindow, pixel_mask: Array) -> Array:
        """Return the pixels of `pixel_mask` that are applicable. Only the height needs a halo."""
        weights, references, max_distance, open_ground_height = self.reference_set
        spectra, heights = (
            values.reshape(len(values), pixels.window.size)
            for values in (pixels.spectra.values, pixels.height.values)
        )
        candidates = pixel_mask.copy()
        if len(spectra):
            max_missing_count = (1 - _MIN_OBSERVED_BAND_FRACTION) * len(spectra)
            candidates &= pixels.missing_band_counts <= max_missing_count
        if open_ground_height:
            height, has_height = pixels.height.values[0], pixels.height.valid
            (local_mean,) = compute_local_means([height], has_height, APPLICABILITY_HALO)
            is_low = (height < _MIN_OBJECT_HEIGHT) & (local_mean < open_ground_height)
            candidates &= ~(has_height & is_low)
        table = _compute_features(self.projection, spectra, heights, pixels.height.valid.ravel())
        table *= weights[:, None]
        is_near = _find_near_pixels(table, candidates.ravel(), references, float(max_distance) ** 2)
        return is_near.reshape(pixel_mask.shape)


def _compute_features(
    projection: ComponentProjection, spectra: Array, heights: Array, has_height: Array
) -> Array:
    """Return (features, pixels): the projection, and the spectral residual that it omits."""
    table = projection.project_table(spectra, heights, has_height)
    if len(spectra) <= len(projection.axes):
        return table
    squared_norms = _sum_squares(spectra, projection.mean, projection.inverse_scale)
    for component in table[: len(projection.axes)]:
        squared_norms -= component**2
    return np.vstack([table, np.sqrt(np.maximum(squared_norms, 0))])


def _fit_max_distance(table: Array, selected: Array, folds: Sequence[SpatialFold]) -> float:
    """Return the upper whisker of the distances from held-out pixels to their fold's references."""
    distances = [
        KDTree(table[references]).query(table[test_mask])[0]
        for train_mask, test_mask in folds
        if len(references := selected[train_mask[selected]])
    ]
    # Without folds, each reference is compared with the others.
    distances = distances or [KDTree(table[selected]).query(table[selected], 2)[0][:, 1]]
    lower_quartile, upper_quartile = np.quantile(np.concatenate(distances), [0.25, 0.75])
    return float(upper_quartile + 1.5 * (upper_quartile - lower_quartile))


def _fit_ground_height(features: PixelFeatures, class_indices: Array) -> float:
    """Return `open_ground_height`.

    Outlines of crowns and roofs include some ground, so the distance alone would accept it.
    """
    if not features.has_height.any():
        return 0
    heights, classes = features.height_features[:, 0], class_indices[features.has_height]
    medians = [np.median(heights[features.has_height][classes == i]) for i in np.unique(classes)]
    return float(min(medians) / 2) if min(medians) >= _MIN_OBJECT_HEIGHT else 0


@compile_kernel
def _sum_squares(spectra: Array, mean: Array, inverse_scale: Array) -> Array:
    sums = np.zeros(spectra.shape[1], np.float32)
    for band in range(len(spectra)):
        values, offset, factor = spectra[band], mean[band], inverse_scale[band]
        for column in range(len(values)):
            standardised = (values[column] - offset) * factor
            sums[column] += standardised * standardised
    return sums


@compile_kernel
def _find_near_pixels(
    table: Array, candidates: Array, references: Array, max_squared_distance: float
) -> Array:
    """Return the `candidates` whose column of `table` is within the distance of a reference."""
    is_near = np.zeros(len(candidates), np.bool_)
    chunk_size, reference_count = 64, references.shape[1]
    distances, start = np.empty(chunk_size, np.float32), 0
    limit = np.float32(max_squared_distance)
    for column in np.flatnonzero(candidates):
        # The search resumes at the references that matched the previous pixel.
        for _ in range(0, reference_count, chunk_size):
            count = min(chunk_size, reference_count - start)
            distances[:] = 0
            for feature in range(len(table)):
                value, chunk = table[feature, column], references[feature, start : start + count]
                for index in range(count):
                    difference = chunk[index] - value
                    distances[index] += difference * difference
            match_count = 0
            for index in range(count):
                match_count += distances[index] <= limit
            if match_count:
                is_near[column] = True
                break
            start = (start + count) % reference_count
    return is_near
