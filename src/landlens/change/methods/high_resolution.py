"""The evidence of `auto` on colour imagery of 1 m or finer: buildings and image features.

At this resolution, shadows, lawns and parked cars differ more in colour than a new roof does. The
spectral score therefore only sharpens the distance between image features, unless it is very high.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

import cv2
import numpy as np

from landlens.array_types import Array
from landlens.buildings.extraction.extractor import BuildingExtractor
from landlens.buildings.extraction.preprocessing import convert_to_rgb
from landlens.buildings.parameters import BUNDLED_MODEL, ExtractionOptions
from landlens.change.change_types import BUILDING_TYPES
from landlens.change.image_pair import ImagePair
from landlens.change.methods.base import ChangeDetection
from landlens.change.methods.building_comparison import (
    BuildingChanges,
    BuildingComparer,
    crop_to_tiles,
)
from landlens.change.parameters import ChangeParameters
from landlens.engine.block_store import BlockStore
from landlens.engine.blocks import Block, BlockResult
from landlens.engine.tiled_inference import map_tiles
from landlens.geometry.geodesy import compute_mean_pixel_size_m
from landlens.io.backend import Pixels
from landlens.io.source import Source
from landlens.models.model import Model
from landlens.models.preprocessing import downsample_grid
from landlens.numerics.histogram import Histogram, compute_histogram_counts
from landlens.workflow.job_context import JobContext

_FAST_MODEL, _FEATURE_MODEL = "buildings-fast", "feature-change"
# The following are relative to the thresholds of the spectral score and of the feature distance.
# Exponent of the spectral score in its product with the feature distance.
_SPECTRAL_EXPONENT = 0.1
# The feature distance that is change. It is below 1, as weak responses are filtered by mean score.
_MIN_FEATURE_DISTANCE = 0.9
# A spectral score that is change by itself, and one below which the pixel is unchanged.
_STRONG_SPECTRAL_SCORE, _WEAK_SPECTRAL_SCORE = 3.0, 0.35
# So is a pixel below this fraction of a nearby peak, which keeps the outline of a strong change.
_WEAK_PEAK_FRACTION = 0.1
# The score of a changed building is this plus its difference in roof probability.
_BUILDING_SCORE = 2.0
_MIN_MEAN_SCORE_FACTOR = 1.1
# Within this distance of a changed building, land change is its shadow or its outline's error.
_BUILDING_MARGIN_M, _MAX_MARGIN_PIXELS, _MARGIN_SCORE = 2.0, 48, 0.5


@dataclass(frozen=True)
class HighResolutionEvidence:
    """The three bundled models with which `auto` refines its spectral score."""

    comparer: BuildingComparer
    feature_model: Model
    fingerprint: str

    @classmethod
    def open(cls, parameters: ChangeParameters) -> HighResolutionEvidence:
        """Load the models."""
        fast_model, confirming_model = (
            Model.open(name, "buildings", parameters.device)
            for name in (_FAST_MODEL, BUNDLED_MODEL)
        )
        # It is too small to gain from a GPU.
        feature_model = Model.open(_FEATURE_MODEL, "change")
        options = ExtractionOptions(min_area=parameters.min_area, min_confidence=0, dehaze=False)
        extractor = BuildingExtractor(fast_model, options)
        comparer = BuildingComparer(extractor, confirming_model=confirming_model)
        models = fast_model, confirming_model, feature_model
        return cls(comparer, feature_model, ",".join(model.fingerprint for model in models))

    def refine_detection(
        self, context: JobContext, pair: ImagePair, spectral: ChangeDetection
    ) -> ChangeDetection:
        """Combine the `spectral` detection with buildings and features, at the same threshold."""
        grid = pair.before.grid
        buildings = self.comparer.compare_buildings(context, pair)
        distances = self._compute_feature_distances(context, pair)
        margin = round(_BUILDING_MARGIN_M / (compute_mean_pixel_size_m(grid) or 1))
        combine_block = partial(_combine_block, spectral, distances.as_source(), buildings)
        halo = min(margin, _MAX_MARGIN_PIXELS)
        score = context.map_blocks("Combining evidence", combine_block, grid, halo=halo)
        properties = {
            **spectral.properties,
            "Method": "Buildings of both dates compared; other change from the distance between "
            "image features, weighted by the spectral difference",
            "Models": f"{_FAST_MODEL}, confirmed by {BUNDLED_MODEL}; {_FEATURE_MODEL}",
        }
        is_cropped = pair.uncropped is not pair
        return replace(
            spectral,
            score=score,
            histogram=None if is_cropped else Histogram(score.sum_counter("scores")),
            has_thumbnails=False,
            object_codes=buildings.codes,
            min_mean_score_factor=_MIN_MEAN_SCORE_FACTOR,
            properties=properties,
            warnings=[*spectral.warnings, *buildings.warnings],
        )

    def _compute_feature_distances(self, context: JobContext, pair: ImagePair) -> BlockStore:
        model, scene = self.feature_model, pair.uncropped
        assert model.card.pixel_size_m is not None
        factor = model.card.pixel_size_m / (compute_mean_pixel_size_m(scene.before.grid) or 1)
        scene_grid = downsample_grid(scene.before.grid, factor, factor)
        # A contrast stretch would amplify the noise of a hazy date.
        sources = [
            convert_to_rgb(image, scene_grid, subtract_black=False)
            for image in (scene.before, scene.after)
        ]
        grid = crop_to_tiles(scene_grid, pair.before.grid, model.tiling.stride)
        predict_tile = partial(_predict_tile, model)
        return map_tiles(context, "Comparing features", predict_tile, grid, sources, model.tiling)


def _predict_tile(model: Model, before: Pixels, after: Pixels) -> Array:
    """Return the feature distance relative to that which is change."""
    assert model.card.threshold is not None
    # Nodata on one date must not differ from the image on the other.
    valid = before.valid & after.valid
    images = (Pixels(image.values.clip(0, 255), valid) for image in (before, after))
    return model.predict(*images) / np.float32(_MIN_FEATURE_DISTANCE * model.card.threshold)


def _combine_block(
    spectral: ChangeDetection,
    distances: Source,
    buildings: BuildingChanges,
    block: Block,
) -> BlockResult:
    threshold = np.float32(spectral.threshold)
    footprint = np.ones((2 * block.halo + 1,) * 2, np.uint8)
    padded_scores = spectral.score.read(block.padded_window) / threshold
    scores = block.crop_halo(padded_scores)
    peaks = block.crop_halo(cv2.dilate(np.nan_to_num(padded_scores), footprint))
    weak_scores = np.maximum(_WEAK_PEAK_FRACTION * peaks, _WEAK_SPECTRAL_SCORE)
    products = distances.read(block.grid, block.window).values[0] * scores**_SPECTRAL_EXPONENT
    land = np.maximum(np.minimum(products, scores / weak_scores), scores / _STRONG_SPECTRAL_SCORE)

    codes = buildings.codes.read(block.padded_window)
    is_building = np.isin(codes, BUILDING_TYPES)
    is_near = block.crop_halo(cv2.dilate(is_building.view(np.uint8), footprint)) > 0
    np.minimum(land, _MARGIN_SCORE, out=land, where=is_near)
    roofs = _BUILDING_SCORE + buildings.score.read(block.window)
    combined = np.where(block.crop_halo(is_building) & ~np.isnan(land), roofs, land) * threshold
    return BlockResult(combined, {"scores": compute_histogram_counts(combined)})
