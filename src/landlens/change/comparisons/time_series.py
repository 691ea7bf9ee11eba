"""Comparison of two or more later images with a baseline, at one threshold."""

from __future__ import annotations

import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import cv2
import numpy as np

from landlens.array_types import Array
from landlens.change.comparisons.base import Comparison, ComparisonResult, LayerSummary
from landlens.change.comparisons.image_dates import LabelledImage
from landlens.change.comparisons.two_dates import ScoredPair, create_pair
from landlens.change.methods.base import create_method
from landlens.change.parameters import ChangeParameters, parse_threshold
from landlens.change.polygons import add_fields, count_polygon_codes, polygonise_change
from landlens.change.postprocessing import (
    ChangeMap,
    binarise_values,
    compute_change_map,
    select_threshold,
)
from landlens.engine.block_engine import BlockEngine
from landlens.engine.block_store import BlockStore
from landlens.engine.blocks import Block
from landlens.engine.components.fragments import NODATA_CODE
from landlens.engine.components.operations import Components, compute_code_areas, recode_components
from landlens.geometry.features import Features
from landlens.geometry.geodesy import compute_mean_pixel_size_m, get_area_field_name
from landlens.report.detail_crops import PreviewImage
from landlens.report.formatting import format_area
from landlens.report.page import ReportSection, ReportTable
from landlens.workflow.job_context import JobContext
from landlens.workflow.polygons.layer import PolygonLayer, add_group_sums

_DATE_FIELDS = ("first_date", "last_date", "detection_count", "is_persistent")
# A date on which a smaller fraction of a polygon is valid neither confirms nor refutes it.
_MIN_OBSERVED_FRACTION = 0.25
# The outline of one change varies by this much between dates; at least one pixel is allowed.
_OUTLINE_TOLERANCE_M, _MAX_OUTLINE_TOLERANCE = 1.0, 16
_MAX_PREVIEW_COUNT = 4


@dataclass(frozen=True)
class _LaterDate:
    """One later image. `new_codes` is its `ChangeMap.codes` without the change of earlier dates."""

    label: str
    scored_pair: ScoredPair
    new_codes: BlockStore
    changed_area: float
    compared_area: float


@dataclass(frozen=True, kw_only=True)
class _SeriesResult(ComparisonResult):
    """`date_masks` has one band per item of `dates`, in the format of `mask`."""

    baseline_label: str
    dates: Sequence[_LaterDate]
    date_masks: BlockStore

    def generate_polygons(self, engine: BlockEngine) -> Iterator[Features]:
        for date in self.dates:
            yield from polygonise_change(engine, date.new_codes, date.scored_pair.detection.score)

    def create_previews(self, engine: BlockEngine) -> dict[str, PreviewImage]:
        previews = {self.baseline_label: self.dates[0].scored_pair.create_preview(engine, "before")}
        positions = np.linspace(0, len(self.dates) - 1, _MAX_PREVIEW_COUNT - 1)
        for date in (self.dates[index] for index in np.unique(positions.round().astype(int))):
            previews[date.label] = date.scored_pair.create_preview(engine, "after")
        return previews

    def add_derived_fields(self, engine: BlockEngine, polygons: Features) -> Features:
        counts = count_polygon_codes(engine, polygons.geometries, self.date_masks, 2)
        valid_counts = counts.sum(axis=2)
        min_counts = _MIN_OBSERVED_FRACTION * valid_counts.max(axis=1, keepdims=True)
        is_observed = valid_counts >= min_counts.clip(1)
        is_changed = is_observed & (counts[..., 1] >= counts[..., 0])
        has_change, has_started = is_changed.any(axis=1), is_changed.cumsum(axis=1) > 0
        labels = np.array([date.label for date in self.dates], object)
        values = (
            np.where(has_change, labels[is_changed.argmax(axis=1)], np.array(None)),
            np.where(has_change, labels[-1 - is_changed[:, ::-1].argmax(axis=1)], np.array(None)),
            is_changed.sum(axis=1),
            has_change & ~(has_started & is_observed & ~is_changed).any(axis=1),
        )
        return add_fields(polygons, dict(zip(_DATE_FIELDS, values, strict=True)))

    def summarise_layer(self, context: JobContext, layer: PolygonLayer) -> LayerSummary:
        area_field = layer.export.area_field
        new_areas = {date.label: 0.0 for date in self.dates}
        persistent_areas = dict(new_areas)
        for batch in layer.iterate_counted_batches():
            dated = batch.take(batch.fields["detection_count"] > 0).fields
            add_group_sums(new_areas, dated["first_date"], dated[area_field])
            areas = dated[area_field] * dated["is_persistent"]
            add_group_sums(persistent_areas, dated["first_date"], areas)
        entries, rows = [], []
        for date in self.dates:
            date_areas = {
                "compared": date.compared_area,
                "changed": date.changed_area,
                "new": new_areas[date.label],
                "persistent": persistent_areas[date.label],
            }
            rounded = {f"{key}_{area_field}": round(area, 3) for key, area in date_areas.items()}
            registration = date.scored_pair.build_metrics()["registration"]
            entries.append({"date": date.label, **rounded, "registration": registration})
            cells = (format_area(area, self.mask.grid.has_scale) for area in date_areas.values())
            rows.append([date.label, *cells])
        columns = ["Date", "Compared", "Detected on this date", "First seen", "of which persistent"]
        text = (
            f"Each date is compared with {self.baseline_label}. A polygon is persistent if it is "
            "changed on every date from its first one, except dates on which it is masked."
        )
        metrics = {
            f"persistent_{area_field}": round(sum(persistent_areas.values()), 3),
            "baseline_date": self.baseline_label,
            "dates": entries,
        }
        section = ReportSection("Dates", text, tables=[ReportTable(columns, rows)])
        return LayerSummary(metrics, [section])


class SeriesComparison(Comparison):
    """Compare every later image with the first, and date each change."""

    derived_fields = _DATE_FIELDS

    def __init__(self, parameters: ChangeParameters, images: Sequence[LabelledImage]) -> None:
        super().__init__(parameters)
        self.labels = [image.label for image in images]
        self.reference = images[0].source
        self.pairs = [create_pair(parameters, self.reference, item.source) for item in images[1:]]
        self.methods = [create_method(parameters, pair) for pair in self.pairs]
        self.grid = self.pairs[0].before.grid
        # The role "after" is the last date, on which `draw_samples` shows its points.
        roles = [*(f"date_{number}" for number in range(2, len(images))), "after"]
        later_inputs = zip(roles, (pair.after for pair in self.pairs), strict=True)
        self.inputs = {"before": self.pairs[0].before, **dict(later_inputs)}
        fingerprints = (method.model_fingerprint for method in self.methods)
        self.model_fingerprint = next(filter(None, fingerprints), None)

    def compare_inputs(self, context: JobContext) -> ComparisonResult:
        scored_pairs = list(map(partial(ScoredPair.compute, context), self.pairs, self.methods))
        change_maps = self._compute_change_maps(context, scored_pairs)
        dates: list[_LaterDate] = []
        mask = None
        for label, scored_pair, change_map in zip(
            self.labels[1:], scored_pairs, change_maps, strict=True
        ):
            areas = compute_code_areas(context, change_map.mask, polygonised_codes=[1])
            if not areas[:2].any():
                raise scored_pair.pair.create_no_data_error()
            new_codes = self._find_new_change(context, change_map, mask, label == self.labels[-1])
            accumulate_block = partial(_accumulate_block, mask, new_codes)
            mask = context.map_blocks("Merging dates", accumulate_block, self.grid)
            changed_area, compared_area = float(areas[1]), float(areas[:2].sum())
            dates.append(_LaterDate(label, scored_pair, new_codes, changed_area, compared_area))
        assert mask is not None
        scores = [scored_pair.detection.score for scored_pair in scored_pairs]
        stack_block = partial(_stack_block, [change_map.mask for change_map in change_maps])
        return _SeriesResult(
            mask=mask,
            score=context.map_blocks("Merging scores", partial(_find_max_score, scores), self.grid),
            threshold=change_maps[0].threshold,
            subtitle=f"{len(self.labels)} dates, {self.labels[0]} \u2192 {self.labels[-1]}",
            properties={
                **scored_pairs[-1].detection.properties,
                **{
                    f"Co-registration of {date.label}": date.scored_pair.describe_registration()
                    for date in dates
                },
                **change_maps[-1].properties,
            },
            warnings=_merge_warnings(dates),
            metrics={**change_maps[-1].metrics, **scored_pairs[-1].build_metrics()},
            baseline_label=self.labels[0],
            dates=dates,
            date_masks=context.map_blocks("Stacking dates", stack_block, self.grid),
        )

    def _compute_change_maps(
        self, engine: BlockEngine, scored_pairs: Sequence[ScoredPair]
    ) -> list[ChangeMap]:
        """Threshold every pair at the median of the thresholds that each would have alone."""
        parameters = self.parameters
        requested = parse_threshold(parameters.threshold)
        threshold = statistics.median(
            select_threshold(engine, item.pair, item.detection, requested)[0]
            for item in scored_pairs
        )
        if isinstance(requested, str):
            parameters = replace(parameters, threshold=threshold)
        description = "for all dates: the median of their own thresholds"
        detections = (
            replace(item.detection, threshold=threshold, threshold_description=description)
            for item in scored_pairs
        )
        return [
            compute_change_map(engine, item.pair, detection, parameters)
            for item, detection in zip(scored_pairs, detections, strict=True)
        ]

    def _find_new_change(
        self,
        engine: BlockEngine,
        change_map: ChangeMap,
        earlier_mask: BlockStore | None,
        include_rejected: bool,
    ) -> BlockStore:
        """Return the codes of `change_map` outside `earlier_mask` and its outline tolerance."""
        pixel_size = compute_mean_pixel_size_m(self.grid) or _OUTLINE_TOLERANCE_M
        radius = int(np.clip(round(_OUTLINE_TOLERANCE_M / pixel_size), 1, _MAX_OUTLINE_TOLERANCE))
        subtract_block = partial(_subtract_block, change_map.codes, earlier_mask, include_rejected)
        codes = engine.map_blocks("Dating change", subtract_block, self.grid, halo=2 * radius)
        min_area = change_map.metrics.get(f"min_{get_area_field_name(self.grid)}")
        if earlier_mask is None or not (min_area := min_area or self.parameters.min_area):
            return codes
        rule = partial(_remove_small_parts, min_area)
        return recode_components(engine, "Filtering by area", codes, range(1, NODATA_CODE), rule)


def _subtract_block(
    store: BlockStore, earlier_mask: BlockStore | None, include_rejected: bool, block: Block
) -> Array:
    codes = store.read(block.padded_window)
    if not include_rejected:
        codes[binarise_values(codes) == 0] = 0
    if earlier_mask is not None:
        was_changed = earlier_mask.read(block.padded_window) == 1
        is_new = (codes != 0) & (codes != NODATA_CODE) & ~was_changed
        footprint = np.ones((block.halo + 1, block.halo + 1), np.uint8)
        is_narrow = cv2.morphologyEx(is_new.view(np.uint8), cv2.MORPH_OPEN, footprint) == 0
        is_adjacent = cv2.dilate(was_changed.view(np.uint8), footprint, iterations=2) > 0
        codes[was_changed | (is_new & is_narrow & is_adjacent)] = 0
    return codes


def _remove_small_parts(min_area: float, components: Components) -> Array:
    # A candidate that was rejected for its area is small by definition.
    is_retained = (components.areas >= min_area * (1 - 1e-9)) | (
        binarise_values(components.codes) == 0
    )
    return components.codes * is_retained


def _accumulate_block(
    earlier_mask: BlockStore | None, new_codes: BlockStore, block: Block
) -> Array:
    """Return 1 where any date has changed, and nodata where all dates are nodata."""
    mask = binarise_values(new_codes.read(block.window))
    if earlier_mask is None:
        return mask
    earlier = earlier_mask.read(block.window)
    return np.where((mask == 1) | (earlier == NODATA_CODE), mask, earlier)


def _stack_block(stores: Sequence[BlockStore], block: Block) -> Array:
    return np.stack([store.read(block.window) for store in stores])


def _find_max_score(scores: Sequence[BlockStore], block: Block) -> Array:
    max_scores = scores[0].read(block.window)
    for score in scores[1:]:
        np.fmax(max_scores, score.read(block.window), out=max_scores)
    return max_scores


def _merge_warnings(dates: Sequence[_LaterDate]) -> list[str]:
    """Return each warning once, with its dates unless it applies to all."""
    labels_by_warning: dict[str, list[str]] = {}
    for date in dates:
        for warning in date.scored_pair.build_warnings():
            labels_by_warning.setdefault(warning, []).append(date.label)
    return [
        warning if len(labels) == len(dates) else f"{', '.join(labels)}: {warning}"
        for warning, labels in labels_by_warning.items()
    ]
