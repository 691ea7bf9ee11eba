"""Applying a classifier to a scene, block by block."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from landlens.array_types import Array
from landlens.engine.block_engine import BlockEngine
from landlens.engine.block_store import BlockStore
from landlens.engine.blocks import Block, BlockResult
from landlens.engine.components.fragments import NODATA_CODE
from landlens.geometry.grid import Window
from landlens.io.backend import Pixels
from landlens.io.labels.reader import read_label_codes
from landlens.io.source import Source
from landlens.landcover.inputs import ClassificationScene, InputWindow
from landlens.landcover.methods.base import PixelClassifier
from landlens.landcover.methods.ensemble_classifier import EnsembleClassifier, PixelPlanes
from landlens.landcover.methods.registry import load_classifier
from landlens.landcover.reliability.applicability import APPLICABILITY_HALO, ApplicabilityModel
from landlens.landcover.reliability.calibration import compute_confidence
from landlens.models.model import Model

# Confidence is stored as uint8, multiplied by this factor.
_CONFIDENCE_SCALE = 250
_CONFIDENCE_LOOKUP = np.append(np.arange(NODATA_CODE) / _CONFIDENCE_SCALE, np.nan).astype("f4")
# With this many bands per class, the stored probabilities are no larger than a 16-bit cube.
_MIN_BANDS_PER_CLASS = 2
_MIN_DEFERRED_BAND_COUNT = 12
_REFINEMENT_BLOCK_SHAPE = 256, 512
# The status of a pixel. Valid pixels outside `mask` still provide context.
_INVALID, _UNMAPPED, _INAPPLICABLE, _APPLICABLE = range(4)


class PixelCounts(NamedTuple):
    classified: int
    without_height: int
    with_gaps: int


@dataclass(frozen=True)
class ClassMap:
    """The stored prediction for a scene."""

    # Each pixel's index in the legend, or NODATA_CODE.
    class_indices: BlockStore
    # The same, but with the class count at inapplicable pixels. None if the model cannot tell.
    applicable_indices: BlockStore | None
    # Three planes: the class index, the scaled confidence and the applicability.
    _decisions: BlockStore
    # The output of the stage that read the scene, with the image thumbnail and the pixel counts.
    _first_stage: BlockStore

    @cached_property
    def pixel_counts(self) -> PixelCounts:
        return PixelCounts(*self._first_stage.sum_counter("pixels").tolist())

    def read_confidence(self, window: Window) -> Array:
        return _CONFIDENCE_LOOKUP[self._decisions.read(window)[1]]

    def read_applicability(self, window: Window) -> Array:
        """Read 1 inside the area of applicability, 0 outside it, and NODATA_CODE."""
        return self._decisions.read(window)[2]

    def read_thumbnail(self) -> Array:
        """Return six planes: red, green, blue, class index, confidence and applicability."""
        image = self._first_stage.read_thumbnail("image")
        return np.vstack([image, self._decisions.read_thumbnail("map")])


@dataclass(frozen=True)
class _BlockPredictor:
    """The stage functions. `mask` is non-zero at the pixels to map."""

    scene: ClassificationScene
    classifier: PixelClassifier
    applicability: ApplicabilityModel | None
    confidence_exponent: float
    mask: Source | None

    def predict_decisions(self, block: Block) -> BlockResult:
        pixels, status, statistics = self._read_block(block, 0)
        probabilities = None
        if pixels and (is_mapped := status > _UNMAPPED).any():
            pixel_mask = np.pad(is_mapped, block.halo)
            probabilities = self.classifier.predict_probabilities(pixels, pixel_mask)
            probabilities = block.crop_halo(probabilities)
        decisions = self._encode_decisions(probabilities, status)
        thumbnails = {**decisions.thumbnails, **statistics.thumbnails}
        return BlockResult(decisions.values, statistics.counters, thumbnails)

    def predict_pixel_planes(self, plane_count: int, block: Block) -> BlockResult:
        """Return the status, followed by the `plane_count` planes of `PixelPlanes`."""
        assert isinstance(self.classifier, EnsembleClassifier)
        pixels, status, statistics = self._read_block(block, block.halo)
        planes = [np.zeros((plane_count, *status.shape), np.float32)]
        if pixels and status.any():
            pixel_planes = self.classifier.predict_pixel_planes(pixels, pixels.valid)
            planes = [block.crop_halo(values) for values in pixel_planes]
        values = np.concatenate([status[None], *planes], dtype=np.float32)
        return BlockResult(values, statistics.counters, statistics.thumbnails)

    def refine_decisions(self, store: BlockStore, block: Block) -> BlockResult:
        """Return the decisions from the stored output of `predict_pixel_planes`."""
        assert isinstance(self.classifier, EnsembleClassifier)
        values = store.read(block.padded_window)
        status, probabilities = block.crop_halo(values[0]), None
        if (is_mapped := status > _UNMAPPED).any():
            planes = PixelPlanes(*np.split(values[1:], np.cumsum(self.classifier.plane_counts)[:2]))
            pixel_mask = np.pad(is_mapped, block.halo)
            probabilities = self.classifier.refine_probabilities(planes, values[0] > 0, pixel_mask)
            probabilities = block.crop_halo(probabilities)
        return self._encode_decisions(probabilities, status)

    def _read_block(
        self, block: Block, height_only_border: int
    ) -> tuple[InputWindow | None, Array, BlockResult]:
        """Return the padded inputs, each pixel's status, and the counters and the thumbnail."""
        scene, shape, pixels = self.scene, block.window.shape, None
        status, rgb = np.zeros(shape, np.uint8), np.zeros((3, *shape), np.float32)
        counts = np.zeros(len(PixelCounts._fields), np.int64)
        if not scene.is_outside_tiles(block.window):
            pixels = scene.read(block.padded_window, height_only_border)
            is_applicable = is_mapped = valid = block.crop_halo(pixels.valid)
            if self.mask:
                is_applicable = is_mapped = valid & read_map_mask(self.mask, block)
            if self.applicability and is_mapped.any():
                pixel_mask = np.pad(is_mapped, block.halo)
                is_applicable = block.crop_halo(self.applicability.compute_mask(pixels, pixel_mask))
            status = valid.astype(np.uint8) + is_mapped + is_applicable
            bands = (pixels.spectra if scene.spectra else pixels.height).values
            rgb = block.crop_halo(bands[scene.primary_source.get_rgb_indices()])
            conditions = pixels.valid, ~pixels.height.valid, pixels.missing_band_counts > 0
            counts[:] = [(is_mapped & block.crop_halo(mask)).sum() for mask in conditions]
        thumbnails = {"image": Pixels(rgb, status > _INVALID)}
        return pixels, status, BlockResult(status, {"pixels": counts}, thumbnails)

    def _encode_decisions(self, probabilities: Array | None, status: Array) -> BlockResult:
        """Encode the most probable class, its confidence and its applicability as uint8 planes."""
        decisions, is_mapped = np.zeros((3, *status.shape), np.float32), status > _UNMAPPED
        if probabilities is not None:
            confidence = compute_confidence(probabilities, self.confidence_exponent)
            decisions[:] = probabilities.argmax(axis=0), confidence, status == _APPLICABLE
        planes = [decisions[0], decisions[1] * _CONFIDENCE_SCALE + 0.5, decisions[2]]
        encoded = np.where(is_mapped, planes, NODATA_CODE).astype(np.uint8)
        return BlockResult(encoded, thumbnails={"map": Pixels(decisions, is_mapped)})


def predict_class_map(
    engine: BlockEngine, scene: ClassificationScene, model: Model, smooth: bool, mask: Source | None
) -> ClassMap:
    """Classify every valid pixel of `scene`, or those in which `mask` is non-zero.

    For a cube with many bands, the steps that use neighbouring spectra are a separate stage, which
    avoids decoding and classifying each block's halo. The result is the same.
    """
    classifier, details = load_classifier(model, smooth), model.card.landcover_details
    applicability = None
    if details.applicability:
        applicability = ApplicabilityModel.from_dict(details.applicability)
    predictor = _BlockPredictor(
        scene, classifier, applicability, details.confidence_exponent or 1, mask
    )
    class_count = len(model.card.classes)
    if isinstance(classifier, EnsembleClassifier) and _should_defer_refinement(scene, classifier):
        first_stage = engine.map_blocks(
            "Mapping",
            partial(predictor.predict_pixel_planes, sum(classifier.plane_counts)),
            scene.grid,
            halo=classifier.texture_radius,
            shape=scene.select_block_shape(engine, 0),
        )
        decisions = engine.map_blocks(
            "Smoothing",
            partial(predictor.refine_decisions, first_stage),
            scene.grid,
            halo=classifier.refinement_radius,
            shape=None if engine.block_size else _REFINEMENT_BLOCK_SHAPE,
        )
    else:
        halo = max(classifier.halo, APPLICABILITY_HALO)
        shape = scene.select_block_shape(engine, halo)
        first_stage = decisions = engine.map_blocks(
            "Mapping", predictor.predict_decisions, scene.grid, halo=halo, shape=shape
        )
    read_indices = partial(_read_class_indices, decisions, None)
    class_indices, applicable_indices = (
        engine.map_blocks("Collecting", read_indices, scene.grid),
        None,
    )
    if applicability:
        read_indices = partial(_read_class_indices, decisions, class_count)
        applicable_indices = engine.map_blocks("Collecting unknown", read_indices, scene.grid)
    return ClassMap(class_indices, applicable_indices, decisions, first_stage)


def read_map_mask(mask: Source, block: Block) -> Array:
    """Read the pixels of `block` in which `mask` is valid and non-zero."""
    codes, valid = read_label_codes(mask, block.grid, block.window)
    return valid & (codes != 0)


def _should_defer_refinement(scene: ClassificationScene, classifier: EnsembleClassifier) -> bool:
    min_band_count = max(_MIN_BANDS_PER_CLASS * classifier.class_count, _MIN_DEFERRED_BAND_COUNT)
    has_many_bands = scene.spectra is not None and scene.spectra.band_count >= min_band_count
    return has_many_bands and not scene.is_sparse


def _read_class_indices(
    decisions: BlockStore, inapplicable_index: int | None, block: Block
) -> Array:
    class_indices, _, applicability = decisions.read(block.window)
    if inapplicable_index is None:
        return class_indices
    return np.where(applicability == 0, np.uint8(inapplicable_index), class_indices)
