"""Segmentation of the buildings of both dates, and their comparison as polygons."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import cv2
import numpy as np

from landlens.array_types import Array
from landlens.buildings.extraction.extractor import BuildingExtractor
from landlens.buildings.extraction.preprocessing import build_imagery_warnings, select_model_grid
from landlens.buildings.extraction.segmentation import SegmentationResult
from landlens.change.building_matching import (
    DEFAULT_THRESHOLD,
    BuildingEvidence,
    find_building_changes,
)
from landlens.change.change_types import ChangeType
from landlens.change.image_pair import ImagePair
from landlens.engine.block_store import BlockStore
from landlens.engine.blocks import Block
from landlens.engine.components.fragments import NODATA_CODE
from landlens.engine.padding import add_mirror_padding, remove_mirror_padding
from landlens.engine.tiled_inference import map_tiles
from landlens.geometry.extent import compute_overlap_window
from landlens.geometry.features import Features
from landlens.geometry.grid import Grid, Window
from landlens.geometry.rasterisation import rasterise_geometries
from landlens.io.backend import Pixels
from landlens.io.source import Source
from landlens.io.vector.feature_store import FeatureStore
from landlens.models.model import Model
from landlens.workflow.job_context import JobContext

# A tile has a candidate if the roof probabilities differ by this much throughout this footprint.
_MIN_CANDIDATE_DIFFERENCE, _CANDIDATE_FOOTPRINT = 0.5, np.ones((9, 9), np.uint8)
# A date needs no confirmation if its roof probability at every candidate is below this.
_MIN_UNCERTAIN_PROBABILITY = 0.15
# The stride of the confirming model, and a multiple of the pooling stride of the others.
_CROP_MULTIPLE = 224
# Added to the threshold for an alteration, because the outlines of one roof vary between dates.
_ALTERATION_MARGIN = 0.2


class BuildingChanges(NamedTuple):
    """The result of `BuildingComparer.compare_buildings`, on the grid of `before`.

    Attributes
    ----------
    score : BlockStore
        Absolute difference in roof probability, NaN for nodata.
    codes : BlockStore
        The `ChangeType` of each changed building, 0 elsewhere and 255 for nodata.
    warnings : list of str
    """

    score: BlockStore
    codes: BlockStore
    warnings: list[str]


@dataclass(frozen=True)
class BuildingComparer:
    """Classifies buildings as new, demolished or altered.

    Attributes
    ----------
    extractor : BuildingExtractor
    threshold : float
        Minimum mean difference in roof probability.
    confirming_model : Model, optional
        A slower model with the same pixel size, which runs only where the dates differ.
    """

    extractor: BuildingExtractor
    threshold: float = DEFAULT_THRESHOLD
    confirming_model: Model | None = None

    def compare_buildings(self, context: JobContext, pair: ImagePair) -> BuildingChanges:
        """Compare the buildings of a co-registered `pair`."""
        extractor, model, grid = self.extractor, self.extractor.model, pair.before.grid
        scene = pair.uncropped
        scene_grid, estimated_pixel_size = select_model_grid(scene.before, model)
        if pair.after.grid.has_scale:
            select_model_grid(pair.after, model)  # raises if the pixels are too large
        model_grid = crop_to_tiles(scene_grid, grid, _CROP_MULTIPLE)
        # The fill of a masked cloud can resemble a roof, so both dates get the same nodata.
        segmentations = [
            extractor.segment_roofs(context, image.add_mask(_SourceValidity(other)), model_grid)
            for image, other in ((scene.before, scene.after), (scene.after, scene.before))
        ]
        if self.confirming_model:
            confirm = partial(_confirm_candidates, context, self.confirming_model)
            segmentations = [confirm(*segmentations), confirm(*reversed(segmentations))]
        before, after = (self._extract_date(context, date, grid) for date in segmentations)

        min_area = extractor.compute_min_pixel_area(grid, model_grid)
        batches = map(self._select_confident, find_building_changes(before, after, min_area))
        directory = context.create_stage_directory("changed_buildings")
        changes = FeatureStore.from_batches(batches, directory, grid)
        score_block = partial(_score_block, before.roofs, after.roofs, pair)
        score = context.map_blocks("Comparing roofs", score_block, grid)
        codes = context.map_blocks("Rasterising", partial(_rasterise_block, changes, score), grid)
        warnings = [
            *build_imagery_warnings(pair.before, model, estimated_pixel_size),
            *build_imagery_warnings(pair.after, model, estimated_pixel_size),
        ]
        return BuildingChanges(score, codes, list(dict.fromkeys(warnings)))

    def _select_confident(self, changes: Features) -> Features:
        is_alteration = changes.fields["code"] == ChangeType.BUILDING_ALTERED
        margin = min(_ALTERATION_MARGIN, (1 - self.threshold) / 2)
        return changes.take(changes.fields["score"] > self.threshold + margin * is_alteration)

    def _extract_date(
        self, context: JobContext, segmentation: SegmentationResult, image_grid: Grid
    ) -> BuildingEvidence:
        batches = self.extractor.extract_polygons(context, segmentation, image_grid)
        directory = context.create_stage_directory("buildings")
        polygons = FeatureStore.from_batches(batches, directory, segmentation.grid)
        return BuildingEvidence(segmentation.probabilities.as_source().take_bands([0]), polygons)


@dataclass(frozen=True, eq=False)
class _SourceValidity:
    """A mask of the pixels that are valid in `source`."""

    source: Source

    def read_valid(self, grid: Grid, window: Window) -> Array:
        return self.source.read_stored(grid, window).valid

    def compute_fingerprint(self) -> str:
        return self.source.compute_fingerprint()


def crop_to_tiles(scene_grid: Grid, area_grid: Grid, tile_size: int) -> Grid:
    """Return the tiles of `scene_grid` around `area_grid`, with one more tile of context.

    A network then sees an area of interest as it does in the whole scene.
    """
    window = compute_overlap_window(area_grid, scene_grid).pad(tile_size)
    top, left = (start // tile_size * tile_size for start in (window.row, window.col))
    window = Window(top, left, window.bottom - top, window.right - left)
    return scene_grid.crop(window.intersect(scene_grid.window))


def _confirm_candidates(
    context: JobContext, model: Model, date: SegmentationResult, other: SegmentationResult
) -> SegmentationResult:
    """Average the prediction of `model` into `date`, in the tiles where `other` differs from it."""
    image, first, second = (
        add_mirror_padding(store, model.tiling)
        for store in (date.rgb_image, date.probabilities, other.probabilities)
    )
    sources = [image.as_source(nodata=0), first.as_source(), second.as_source().take_bands([0])]
    probabilities = map_tiles(
        context,
        "Confirming buildings",
        partial(_confirm_tile, model),
        image.grid,
        sources,
        model.tiling,
        channel_count=2,
        required_input_count=2,
    )
    return replace(date, probabilities=remove_mirror_padding(probabilities, date.grid))


def _confirm_tile(model: Model, image: Pixels, first: Pixels, second: Pixels) -> Array:
    differences = np.abs(first.values[0] - second.values[0]) * (first.valid & second.valid)
    is_candidate = cv2.erode(differences, _CANDIDATE_FOOTPRINT) > _MIN_CANDIDATE_DIFFERENCE
    if not (first.values[0][is_candidate] > _MIN_UNCERTAIN_PROBABILITY).any():
        return first.values
    return (first.values + model.predict(image)) / 2


def _score_block(before_roofs: Source, after_roofs: Source, pair: ImagePair, block: Block) -> Array:
    before, after = block.read(before_roofs), block.read(after_roofs)
    valid = before.valid & after.valid
    # Refine the nodata edges at the resolution of the images, and apply the area of interest.
    if not valid.all() or pair.uncropped_before:
        valid &= block.read(pair.before).valid & block.read(pair.after).valid
    return np.where(valid, np.abs(after.values[0] - before.values[0]), np.float32(np.nan))


def _rasterise_block(changes: FeatureStore, score: BlockStore, block: Block) -> Array:
    features = changes.query_window(block.window)
    codes = rasterise_geometries(features.geometries, features.fields["code"], block.window)
    return np.where(np.isnan(score.read(block.window)), np.uint8(NODATA_CODE), codes)
