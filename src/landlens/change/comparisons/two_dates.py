"""Comparison of two images."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from landlens.change.change_types import BUILDING_TYPES
from landlens.change.comparisons.base import (
    Comparison,
    ComparisonResult,
    LayerSummary,
    create_image_preview,
)
from landlens.change.coregistration.registration import Registration, coregister_pair
from landlens.change.image_pair import ImagePair
from landlens.change.methods.base import ChangeDetection, ChangeMethod, create_method
from landlens.change.parameters import ChangeParameters
from landlens.change.polygons import TYPE_FIELD, add_fields, polygonise_change
from landlens.change.postprocessing import compute_change_map
from landlens.engine.block_engine import BlockEngine
from landlens.engine.block_store import BlockStore
from landlens.geometry.features import Features
from landlens.io.source import Source
from landlens.report.detail_crops import PreviewImage
from landlens.report.formatting import shorten_path
from landlens.report.images import ContrastStretch
from landlens.workflow.job_context import JobContext
from landlens.workflow.polygons.layer import PolygonLayer

# Post-classification also has the field "kind", and a total per kind in summary.json.
_BUILDING_CHANGE_NAMES = {
    code.label: code.label.removeprefix("building_") for code in BUILDING_TYPES
}


@dataclass(frozen=True)
class ScoredPair:
    """A co-registered pair and its score. `registration` is None if `align` is False."""

    pair: ImagePair
    registration: Registration | None
    detection: ChangeDetection

    @classmethod
    def compute(cls, context: JobContext, pair: ImagePair, method: ChangeMethod) -> ScoredPair:
        """Co-register `pair` and score it by `method`."""
        registration = None
        if method.parameters.align:
            pair, registration = coregister_pair(context, pair)
        return cls(pair, registration, method.score_change(context, pair))

    def build_warnings(self) -> list[str]:
        before, after = self.pair.before, self.pair.after
        warnings = [*self.detection.warnings]
        if self.registration:
            warnings += self.registration.warnings
        if before.files and (before.name, before.bands) == (after.name, after.bands):
            warnings.append(
                "Both dates are the same bands of one file. For a stacked file, set for example "
                '`before_bands="1-3"` and `after_bands="4-6"`.'
            )
        return warnings

    def build_metrics(self) -> dict[str, Any]:
        registration = self.registration.build_summary() if self.registration else None
        return {"registration": registration, **self.detection.metrics}

    def describe_registration(self) -> str:
        return self.registration.format_description() if self.registration else "Disabled"

    def create_preview(self, engine: BlockEngine, role: str) -> PreviewImage:
        """Return the preview of the image "before" or "after"."""
        image, grid = getattr(self.pair, role), self.pair.before.grid
        if not self.detection.has_thumbnails:
            return create_image_preview(engine, image, grid)
        thumbnail = self.detection.score.read_thumbnail(role)
        source = image.take_bands(self.pair.before.get_rgb_indices())
        return PreviewImage(source, grid, thumbnail, ContrastStretch.fit(thumbnail))


@dataclass(frozen=True, kw_only=True)
class _PairResult(ComparisonResult):
    scored_pair: ScoredPair
    codes: BlockStore

    def generate_polygons(self, engine: BlockEngine) -> Iterator[Features]:
        return polygonise_change(engine, self.codes, self.scored_pair.detection.score)

    def create_previews(self, engine: BlockEngine) -> dict[str, PreviewImage]:
        roles = ("before", "after")
        return {role.capitalize(): self.scored_pair.create_preview(engine, role) for role in roles}

    def add_derived_fields(self, engine: BlockEngine, polygons: Features) -> Features:
        if not self.scored_pair.detection.is_object_based:
            return polygons
        type_names = [_BUILDING_CHANGE_NAMES.get(label) for label in polygons.fields[TYPE_FIELD]]
        return add_fields(polygons, {"kind": np.array(type_names, object)})

    def summarise_layer(self, context: JobContext, layer: PolygonLayer) -> LayerSummary:
        type_names = _BUILDING_CHANGE_NAMES if self.scored_pair.detection.is_object_based else {}
        areas, area_field = layer.area_by_category, layer.export.area_field
        metrics = {
            f"{type_name}_{area_field}": round(areas[label], 3)
            for label, type_name in type_names.items()
        }
        return LayerSummary(metrics, [])


class PairComparison(Comparison):
    """Co-register, score and threshold one image pair."""

    def __init__(self, parameters: ChangeParameters, before: Source, after: Source) -> None:
        super().__init__(parameters)
        self.pair = create_pair(parameters, before, after)
        self.method = create_method(parameters, self.pair)
        self.reference, self.grid = before, self.pair.before.grid
        self.inputs = {"before": self.pair.before, "after": self.pair.after}
        self.model_fingerprint = self.method.model_fingerprint
        self.derived_fields = ("kind",) if parameters.method == "post-classification" else ()

    def compare_inputs(self, context: JobContext) -> ComparisonResult:
        scored_pair = ScoredPair.compute(context, self.pair, self.method)
        detection = scored_pair.detection
        change_map = compute_change_map(context, scored_pair.pair, detection, self.parameters)
        return _PairResult(
            mask=change_map.mask,
            score=detection.score,
            threshold=change_map.threshold,
            histogram=detection.histogram,
            subtitle=format_subtitle(self.pair.before, self.pair.after),
            properties={
                **detection.properties,
                "Co-registration": scored_pair.describe_registration(),
                **change_map.properties,
            },
            warnings=scored_pair.build_warnings(),
            metrics={**change_map.metrics, **scored_pair.build_metrics()},
            scored_pair=scored_pair,
            codes=change_map.codes,
        )


def create_pair(parameters: ChangeParameters, before: Source, after: Source) -> ImagePair:
    """Match the bands of two images, and crop them to the area of interest."""
    match_names = parameters.before_bands is None and parameters.after_bands is None
    pair = ImagePair.from_sources(before, after, match_names=match_names)
    return pair.crop_to_area(parameters.area)


def format_subtitle(before: Source, after: Source) -> str:
    """Return both file names, with their directories if the names are equal."""
    if before.short_name != after.short_name:
        return f"{before.short_name} \u2192 {after.short_name}"
    return f"{shorten_path(before.name)} \u2192 {shorten_path(after.name)}"
