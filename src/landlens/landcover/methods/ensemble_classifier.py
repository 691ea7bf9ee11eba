"""Applying a model of the default method: pixel classifiers, a context forest and a filter."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from landlens.array_types import Array
from landlens.landcover.inputs import InputWindow
from landlens.landcover.methods.base import ModelFunction
from landlens.landcover.methods.bilateral_filter import (
    EDGE_FILTER_RADIUS,
    FIELD_FILTER_RADIUS,
    smooth_probabilities,
    smooth_within_fields,
)
from landlens.landcover.methods.component_projection import ComponentProjection
from landlens.landcover.methods.context_features import compute_context_features
from landlens.landcover.methods.height_features import compute_height_features

# A batch of this size fits the CPU cache, and a fixed size makes rounding reproducible.
_BATCH_SIZE = 512


class EnsembleSetting(NamedTuple):
    """The choices that cross-validation makes for a scene. The defaults use no spectral context.

    Attributes
    ----------
    tree_weight : float
        The weight of the trees in the pixel probabilities. The discriminants have the remainder.
    context_weight : float
        The weight of the context forest. The pixel probabilities have the remainder.
    context_radius : int
        The radius of the context forest's largest window, or 0 if there is none.
    has_large_fields : bool
        Whether `smooth_within_fields` replaces `smooth_probabilities`.
    """

    tree_weight: float = 2 / 3
    context_weight: float = 0
    context_radius: int = 0
    has_large_fields: bool = False


class PixelPlanes(NamedTuple):
    """The result of the stage that reads the spectra, each as (planes, rows, columns)."""

    # One set of classes for each distinct `tree_weight`.
    probabilities: Array
    guide: Array
    components: Array


@dataclass(frozen=True)
class EnsembleClassifier:
    """Applies a graph of `export_ensemble`, with the probabilities of each setting in turn.

    Attributes
    ----------
    texture_radii : tuple of int
        Empty if the graph does not use height.
    input_row_counts : tuple of int
        The row count of each graph input. Required only with a context forest.
    projection : ComponentProjection or None
        Required only with a context forest.
    guide_count : int
        The row count of the output "guide", or 0 if there is none.
    """

    run_model: ModelFunction
    class_count: int
    texture_radii: tuple[int, ...]
    smooth: bool
    settings: tuple[EnsembleSetting, ...] = (EnsembleSetting(),)
    input_row_counts: tuple[int, ...] = ()
    projection: ComponentProjection | None = None
    guide_count: int = 0

    @property
    def halo(self) -> int:
        return max(self.texture_radius, self._context_radius) + self._filter_radius

    @property
    def texture_radius(self) -> int:
        """The halo of `predict_pixel_planes`, which it requires only in the height."""
        return max(self.texture_radii, default=0)

    @property
    def refinement_radius(self) -> int:
        """The halo of `refine_probabilities`."""
        return self._context_radius + self._filter_radius

    @property
    def plane_counts(self) -> tuple[int, int, int]:
        """The number of planes in each field of `PixelPlanes`."""
        component_count = self.projection.plane_count if self.projection else 0
        probability_count = self.class_count * len(list_tree_weights(self.settings))
        return probability_count, self.guide_count, component_count

    @property
    def _context_radius(self) -> int:
        return max(setting.context_radius for setting in self.settings)

    @property
    def _filter_radius(self) -> int:
        if not self.smooth:
            return 0
        has_large_fields = any(setting.has_large_fields for setting in self.settings)
        return FIELD_FILTER_RADIUS if has_large_fields else EDGE_FILTER_RADIUS

    def predict_probabilities(self, pixels: InputWindow, pixel_mask: Array) -> Array:
        planes = self.predict_pixel_planes(pixels, self._dilate_mask(pixel_mask, pixels.valid))
        return self.refine_probabilities(planes, pixels.valid, pixel_mask)

    def predict_pixel_planes(self, pixels: InputWindow, pixel_mask: Array) -> PixelPlanes:
        """Evaluate everything that depends on the spectra, for the pixels in `pixel_mask`."""
        inputs = [pixels.spectra.values] if len(pixels.spectra.values) else []
        if self.texture_radii:
            inputs.append(compute_height_features(pixels.height, self.texture_radii))
            inputs.append(pixels.height.valid[None].astype(np.float32))
        has_guide = self.guide_count > 0
        outputs = self._run_graph(dict(enumerate(inputs)), slice(1 + has_guide), pixel_mask)
        empty = outputs[0][:0]
        components = self.projection.project_window(pixels) if self.projection else empty
        return PixelPlanes(outputs[0], outputs[1] if has_guide else empty, components)

    def refine_probabilities(self, planes: PixelPlanes, valid: Array, pixel_mask: Array) -> Array:
        """Add the context forest and apply the filter, for the pixels in `pixel_mask`."""
        pixel_mask = self._dilate_mask(pixel_mask, valid)
        shape = -1, self.class_count, *valid.shape
        tree_weights, radii = list_tree_weights(self.settings), list_context_radii(self.settings)
        if radii:
            features = compute_context_features(planes.components, valid, max(radii))
            inputs = {len(self.input_row_counts) - 1: features}
            votes = self._run_graph(inputs, slice(-1, None), pixel_mask)[0].reshape(shape)
        results = []
        for tree_weight, context_weight, radius, has_large_fields in self.settings:
            result = planes.probabilities.reshape(shape)[tree_weights.index(tree_weight)]
            if radius:
                result = (1 - context_weight) * result + context_weight * votes[radii.index(radius)]
            if self.smooth and has_large_fields:
                result = smooth_within_fields(result, planes.guide, pixel_mask)
            elif self.smooth:
                result = smooth_probabilities(result, pixel_mask)
            results.append(result)
        return results[0] if len(results) == 1 else np.concatenate(results)

    def _dilate_mask(self, pixel_mask: Array, valid: Array) -> Array:
        return ndimage.maximum_filter(pixel_mask, 2 * self._filter_radius + 1) & valid

    def _run_graph(
        self, inputs: dict[int, Array], output_slice: slice, pixel_mask: Array
    ) -> list[Array]:
        """Run the graph on the planes of `inputs`, by input index. Other inputs get one pixel."""
        unused = {
            index: np.ones((row_count, 1), np.float32)
            for index, row_count in enumerate(self.input_row_counts)
        }
        tables = {index: planes.reshape(len(planes), -1) for index, planes in inputs.items()}
        indices = np.flatnonzero(pixel_mask)
        batches = np.pad(indices, (0, -len(indices) % _BATCH_SIZE), "edge").reshape(-1, _BATCH_SIZE)
        outputs: list[Array] = []
        for batch in batches:
            runs = _find_runs(batch)
            columns = {
                index: np.concatenate([table[:, run] for run, _ in runs], axis=1)
                for index, table in tables.items()
            }
            results = self.run_model(*(unused | columns).values())[output_slice]
            outputs = outputs or [np.zeros((len(r), pixel_mask.size), np.float32) for r in results]
            for output, result in zip(outputs, results, strict=True):
                for run, batch_slice in runs:
                    output[:, run] = result[:, batch_slice]
        return [output.reshape(-1, *pixel_mask.shape) for output in outputs]


def list_tree_weights(settings: Sequence[EnsembleSetting]) -> list[float]:
    """Return the distinct tree weights, in the order of the graph's pixel probabilities."""
    return sorted({setting.tree_weight for setting in settings})


def list_context_radii(settings: Sequence[EnsembleSetting]) -> list[int]:
    """Return the distinct context radii, in the order of the graph's context forests."""
    return sorted({setting.context_radius for setting in settings} - {0})


def _find_runs(indices: Array) -> list[tuple[slice | Array, slice]]:
    """Split `indices` into slices, which copy faster, each with its own range in `indices`."""
    starts = (np.flatnonzero(indices[1:] != indices[:-1] + 1) + 1).tolist()
    if len(starts) > len(indices) // 16:
        return [(indices, slice(None))]
    return [
        (slice(indices[start], indices[stop - 1] + 1), slice(start, stop))
        for start, stop in pairwise([0, *starts, len(indices)])
    ]
