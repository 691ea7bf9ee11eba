"""Conversion of change scores to a map: thresholding, filtering and one type per component."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import cv2
import numpy as np

from landlens.array_types import Array
from landlens.change.change_types import ChangeType
from landlens.change.image_pair import ImagePair
from landlens.change.methods.base import ChangeDetection
from landlens.change.parameters import ChangeParameters, parse_threshold
from landlens.engine.block_engine import BlockEngine
from landlens.engine.block_store import BlockStore
from landlens.engine.blocks import Block
from landlens.engine.components.fragments import NODATA_CODE
from landlens.engine.components.operations import Components, fill_holes, recode_components
from landlens.geometry.geodesy import compute_mean_pixel_size_m, get_area_field_name
from landlens.geometry.grid import Grid, Window
from landlens.numerics.histogram import Histogram, compute_histogram_counts
from landlens.report.formatting import format_area

# Closes gaps of up to two pixels, and reads two pixels around a block.
_CLOSING_FOOTPRINT = np.ones((3, 3), np.uint8)
_CLOSING_HALO = 2
# A component of this size is not noise, however weak its mean score.
_MIN_WIDE_PIXEL_COUNT = 10_000
# Added to the type of a rejected candidate, by reason. A smaller component is no candidate.
REJECTION_OFFSETS = {"min_area": 16, "mean_score": 32}
_MIN_CANDIDATE_PIXEL_COUNT = 16


@dataclass(frozen=True)
class ChangeMap:
    """The thresholded and filtered change.

    Attributes
    ----------
    mask : BlockStore
        0 unchanged, 1 changed, 255 nodata.
    codes : BlockStore
        `mask`, with the code of the `ChangeType` instead of 1, and with the rejected
        candidates, whose codes are raised by `REJECTION_OFFSETS`.
    threshold : float
        The threshold that was applied.
    properties : dict of str to str
        Rows of the report's method section.
    metrics : dict of str to float
        Additional entries of summary.json.
    """

    mask: BlockStore
    codes: BlockStore
    threshold: float
    properties: dict[str, str]
    metrics: dict[str, float]


def compute_change_map(
    engine: BlockEngine, pair: ImagePair, detection: ChangeDetection, parameters: ChangeParameters
) -> ChangeMap:
    """Threshold the score of `detection`, and filter the connected components."""
    score, grid, clean = detection.score, detection.score.grid, parameters.clean
    requested_threshold = parse_threshold(parameters.threshold)
    threshold, description = select_threshold(engine, pair, detection, requested_threshold)
    properties = {"Threshold": f"{threshold:.3g} ({description})"}
    if detection.is_object_based and (codes := detection.object_codes):
        return ChangeMap(_binarise_codes(engine, codes), codes, threshold, properties, {})

    min_area = parameters.min_area
    if min_area is None:
        min_area = _compute_default_min_area(grid) if clean else 0
    filters_by_score = clean and requested_threshold is None
    min_mean_score = threshold * detection.min_mean_score_factor if filters_by_score else 0.0
    apply_closing = clean and detection.needs_closing
    mask = engine.map_blocks(
        "Thresholding",
        partial(_threshold_block, score, threshold, apply_closing),
        grid,
        halo=_CLOSING_HALO if apply_closing else 0,
    )
    if clean:
        mask = fill_holes(engine, mask, max(min_area, 2 * _compute_default_min_area(grid)))
    if detection.object_codes is not None:
        overlay_block = partial(_overlay_objects, mask, detection.object_codes)
        mask = engine.map_blocks("Separating buildings", overlay_block, grid)
    votes = _ScoreAndVotes(grid, score.directory, score.block_shape, score, detection.pixel_types)
    classify = partial(_classify_components, min_area, min_mean_score)
    codes = recode_components(engine, "Classifying", mask, list(ChangeType), classify, votes)

    steps = {
        "gaps closed": apply_closing,
        "small holes filled": clean,
        f"regions under {format_area(min_area, grid.has_scale)} removed": min_area,
        f"regions with a mean score under {min_mean_score:.3g} removed": min_mean_score,
    }
    text = "; ".join(step for step, is_applied in steps.items() if is_applied) or "none"
    properties["Post-processing"] = text.capitalize()
    metrics = {f"min_{get_area_field_name(grid)}": min_area}
    return ChangeMap(_binarise_codes(engine, codes), codes, threshold, properties, metrics)


def select_threshold(
    engine: BlockEngine, pair: ImagePair, detection: ChangeDetection, requested: str | float | None
) -> tuple[float, str]:
    """Return the threshold and its description."""
    if requested is None:
        return detection.threshold, detection.threshold_description
    if not isinstance(requested, str):
        return requested, "as requested"
    histogram = detection.histogram
    if histogram is None:
        count_block = partial(_count_block_scores, detection.score)
        counts = engine.collect_blocks("Computing histogram", count_block, detection.score.grid)
        histogram = Histogram(np.asarray(sum(counts)))
    if not histogram.counts.any():
        raise pair.create_no_data_error()
    if requested == "otsu":
        return histogram.compute_otsu_threshold(), "Otsu's method"
    return histogram.compute_isodata_threshold(), "iterative selection"


def _compute_default_min_area(grid: Grid) -> float:
    """Return the default `min_area`: 10 m2 clamped to 4-100 pixels, or 16 pixels with no scale."""
    pixel_size = compute_mean_pixel_size_m(grid)
    if pixel_size is None:
        return 16
    # Half a pixel below each bound, so that the projection's scale factor cannot decide a tie.
    return float(f"{np.clip(10, 3.5 * pixel_size**2, 99.5 * pixel_size**2):.3g}")


def _threshold_block(
    score: BlockStore, threshold: float, apply_closing: bool, block: Block
) -> Array:
    scores = score.read(block.padded_window, fill=np.nan)
    codes: Array = (scores > np.float32(threshold)).view(np.uint8)
    if apply_closing:
        codes = cv2.morphologyEx(codes, cv2.MORPH_CLOSE, _CLOSING_FOOTPRINT)
    codes[np.isnan(scores)] = NODATA_CODE
    return codes


def _overlay_objects(mask: BlockStore, object_codes: BlockStore, block: Block) -> Array:
    codes = mask.read(block.window)
    return np.where(codes == 1, object_codes.read(block.window).clip(1, None), codes)


@dataclass(frozen=True)
class _ScoreAndVotes(BlockStore):
    """A view whose band 0 is the score, and whose band n is 1 where the pixel's type is n."""

    score: BlockStore
    pixel_types: BlockStore | None

    def read(self, window: Window | None = None, fill: float = 0) -> Array:
        scores = self.score.read(window, fill)
        if self.pixel_types is None:
            return np.stack([scores, np.ones_like(scores)])
        values = np.empty((1 + len(ChangeType), *scores.shape), np.float32)
        values[0] = scores
        codes = np.array(list(ChangeType), np.uint8)[:, None, None]
        np.equal(self.pixel_types.read(window), codes, out=values[1:])
        return values


def _classify_components(min_area: float, min_mean_score: float, components: Components) -> Array:
    """Return each component's code in `ChangeMap.codes`."""
    is_object = components.codes != ChangeType.OTHER
    is_large = components.areas >= min_area * (1 - 1e-9)
    is_wide = components.pixel_counts >= _MIN_WIDE_PIXEL_COUNT
    is_strong = is_object | is_wide | (components.means[:, 0] >= min_mean_score)
    majority_types = components.means[:, 1:].argmax(axis=1) + 1
    offsets = np.select([~is_large, ~is_strong], list(REJECTION_OFFSETS.values()))
    is_retained = (offsets == 0) | (components.pixel_counts >= _MIN_CANDIDATE_PIXEL_COUNT)
    return (np.where(is_object, components.codes, majority_types) + offsets) * is_retained


def binarise_values(codes: Array) -> Array:
    """Convert values of `ChangeMap.codes` to those of `ChangeMap.mask`."""
    return np.where(codes == NODATA_CODE, codes, (codes > 0) & (codes <= int(max(ChangeType))))


def _binarise_codes(engine: BlockEngine, codes: BlockStore) -> BlockStore:
    return engine.map_blocks("Merging change types", partial(_binarise_block, codes), codes.grid)


def _binarise_block(store: BlockStore, block: Block) -> Array:
    return binarise_values(store.read(block.window))


def _count_block_scores(score: BlockStore, block: Block) -> Array:
    return compute_histogram_counts(score.read(block.window))
