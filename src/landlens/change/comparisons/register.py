"""Comparison of a register of building footprints with the roofs in a new image."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from landlens.array_types import Array
from landlens.buildings.extraction.extractor import BuildingExtractor
from landlens.buildings.extraction.preprocessing import build_imagery_warnings, select_model_grid
from landlens.buildings.parameters import BUNDLED_MODEL, DEFAULT_PIXEL_SIZE_M, ExtractionOptions
from landlens.change.building_matching import (
    DEFAULT_THRESHOLD,
    BuildingEvidence,
    find_building_changes,
)
from landlens.change.change_types import BUILDING_TYPES, ChangeType
from landlens.change.comparisons.base import (
    TYPE_LEGEND,
    Comparison,
    ComparisonResult,
    create_class_preview,
    create_image_preview,
)
from landlens.change.comparisons.register_alignment import RegisterOffset, estimate_register_offset
from landlens.change.parameters import ChangeParameters
from landlens.change.polygons import SCORE_FIELD, TYPE_FIELD, add_fields, create_features
from landlens.engine.block_engine import BlockEngine
from landlens.engine.block_store import BlockStore
from landlens.engine.blocks import Block
from landlens.engine.components.fragments import NODATA_CODE
from landlens.errors import InputError
from landlens.evaluation.polygon_matching import compute_polygon_overlaps
from landlens.geometry.features import (
    Features,
    compute_footprint,
    transform_to_map,
    transform_to_pixels,
)
from landlens.geometry.geodesy import compute_pixel_size_m, get_area_field_name
from landlens.geometry.grid import Grid
from landlens.geometry.polygon_overlay import retain_polygons
from landlens.io.area_of_interest import crop_to_area
from landlens.io.input_types import VectorInput
from landlens.io.source import Source
from landlens.io.vector.columns import create_unique_name, list_values
from landlens.io.vector.feature_store import FeatureStore
from landlens.io.vector.rasterised_source import create_rasterised_source
from landlens.io.vector.reader import read_polygons
from landlens.models.model import Model
from landlens.report.detail_crops import PreviewImage
from landlens.report.formatting import format_count
from landlens.workflow.job_context import JobContext
from landlens.workflow.polygons.schema import REASON_FIELD, SIGNATURE_FIELD

# "file" is a parameter of `numpy.savez`, which stores the fields.
_RESERVED_NAMES = ("id", "source", "zone", "longitude", "latitude", "x", "y", "file")
_REGISTER_COLOURS = ((235, 238, 240), (110, 120, 135))
# In pixels of the model. A batch of footprints is compared in one window.
_BATCH_TILE_SIZE, _MAX_FOOTPRINT_SIZE = 1024, 5000
_DEFAULT_MIN_AREA_M2 = 10
_MIN_CANDIDATE_SCORE = 0.3
_MAX_PLAUSIBLE_DEMOLISHED_FRACTION = 0.5


@dataclass(frozen=True, kw_only=True)
class _RegisterResult(ComparisonResult):
    changes: Features
    footprints: Source
    image: Source

    def generate_polygons(self, engine: BlockEngine) -> list[Features]:
        # One batch, so that each attribute of the register has one data type.
        return [self.changes]

    def create_previews(self, engine: BlockEngine) -> dict[str, PreviewImage]:
        grid = self.mask.grid
        return {
            "Register": create_class_preview(engine, self.footprints, _REGISTER_COLOURS, grid),
            "Image": create_image_preview(engine, self.image, grid),
        }


class RegisterComparison(Comparison):
    """Find the buildings that are new, demolished or altered relative to a register."""

    def __init__(self, parameters: ChangeParameters, register: VectorInput, image: Source) -> None:
        super().__init__(parameters)
        model = Model.open(parameters.model or BUNDLED_MODEL, "buildings", parameters.device)
        # Small roofs are extracted whatever `min_area` is, because their footprints need a match.
        options = ExtractionOptions(min_confidence=0)
        self.extractor, self.model_fingerprint = (
            BuildingExtractor(model, options),
            model.fingerprint,
        )
        threshold = parameters.threshold
        self.threshold = DEFAULT_THRESHOLD if threshold is None else float(threshold)
        self.reference, self.image = image, crop_to_area(image, parameters.area)
        self.grid = self.image.grid
        self.model_grid, self.estimated_pixel_size = select_model_grid(self.image, model)
        self.register = _read_register(register, parameters.encoding, image.grid, self.model_grid)
        self.inputs = {"before": register, "after": self.image}

    def compare_inputs(self, context: JobContext) -> ComparisonResult:
        extractor, grid, model_grid = self.extractor, self.grid, self.model_grid
        segmentation = extractor.segment_roofs(context, self.image, model_grid, self.reference.grid)
        batches = extractor.extract_polygons(context, segmentation, grid)
        roofs = BuildingEvidence(
            segmentation.probabilities.as_source().take_bands([0]),
            FeatureStore.from_batches(batches, context.create_cache_directory("roofs"), model_grid),
        )
        register, offset = self._align_register(roofs.polygons)
        directory = context.create_cache_directory("register")
        footprints = BuildingEvidence(
            self._rasterise_register(register, model_grid),
            FeatureStore.from_batches(_split_register(register, model_grid), directory, model_grid),
        )
        min_area = extractor.compute_min_pixel_area(grid, model_grid)
        changes = Features.concatenate(list(find_building_changes(footprints, roofs, min_area)))
        changes = self._describe_changes(changes, register)
        footprint_mask = self._rasterise_register(register, grid)
        score_block = partial(_score_block, footprint_mask, roofs.roofs, self.image)
        score = context.map_blocks("Scoring change", score_block, grid)
        model = extractor.model
        return _RegisterResult(
            mask=context.map_blocks("Locating nodata", partial(_mark_nodata, score), grid),
            is_mask_final=False,
            score=score,
            threshold=self.threshold,
            legend={code.label: TYPE_LEGEND[code.label] for code in BUILDING_TYPES},
            subtitle=f"{Path(register.name).name or 'Register'} \u2192 {self.image.short_name}",
            properties={
                "Method": f"Buildings extracted by {model.name}, compared with the register",
                "Altered": "An added or removed part of a registered building",
                "Alignment": self._describe_offset(offset),
                "Threshold": f"{self.threshold:.3g} (mean difference from the roof probability)",
            },
            warnings=[
                *build_imagery_warnings(self.image, model, self.estimated_pixel_size),
                *_build_warnings(changes, register),
            ],
            metrics={"registration": self._summarise_offset(offset)},
            changes=changes,
            footprints=footprint_mask,
            image=self.image,
        )

    def _align_register(self, roofs: FeatureStore) -> tuple[Features, RegisterOffset | None]:
        if not self.parameters.align:
            return self.register, None
        grid = self.model_grid
        footprints = transform_to_pixels(self.register.geometries, grid)
        roof_polygons = np.concatenate([batch.geometries for batch in roofs])
        estimate = estimate_register_offset(footprints, transform_to_pixels(roof_polygons, grid))
        if not estimate.is_significant:
            return self.register, estimate
        shifted = shapely.transform(footprints, lambda points: points + estimate.offset)
        return replace(self.register, geometries=transform_to_map(shifted, grid)), estimate

    def _rasterise_register(self, register: Features, grid: Grid) -> Source:
        is_inside = shapely.intersects(compute_footprint(grid), register.geometries)
        return create_rasterised_source(register.take(is_inside), grid)

    def _describe_changes(self, changes: Features, register: Features) -> Features:
        """Return the changes and candidates with their fields and the register's attributes."""
        changes = changes.take(changes.fields["score"] > min(_MIN_CANDIDATE_SCORE, self.threshold))
        changes = _remove_overlaps(changes)
        codes, scores = changes.fields["code"], changes.fields["score"]
        # A missed roof usually has a probability not far below the model's threshold.
        absences = (1 - (1 - scores) / self.extractor.threshold).clip(0)
        scores = np.where(codes == ChangeType.BUILDING_DEMOLISHED, absences, scores)
        labels = np.array([ChangeType(code).label for code in codes], object)
        fields = {SCORE_FIELD: scores.round(4), TYPE_FIELD: labels}
        features = create_features(changes.geometries, self.grid, fields)
        min_area = self.parameters.min_area
        if min_area is None:
            min_area = _DEFAULT_MIN_AREA_M2 if self.grid.has_scale else 0
        is_small = features.fields[get_area_field_name(self.grid)] < min_area
        reasons = np.select([scores <= self.threshold, is_small], ["threshold", "min_area"], "")
        features = add_fields(features, {REASON_FIELD: reasons})
        rows = self._find_register_rows(changes, register)
        for name, values in register.fields.items():
            unique_name = create_unique_name(
                name, [*_RESERVED_NAMES, *features.fields], "register_"
            )
            column = np.array([*map(_convert_attribute, list_values(values)), None], object)
            features = add_fields(features, {unique_name: column[rows]})
        return features

    def _find_register_rows(self, changes: Features, register: Features) -> Array:
        """Return the index of the footprint that each change belongs to, or -1."""
        codes = changes.fields["code"]
        # An extension touches its building, or overlaps it only after a buffer.
        margin = 4 * abs(self.model_grid.transform.determinant) ** 0.5
        margins = np.where(codes == ChangeType.BUILDING_ALTERED, margin, 0)
        indices, register_indices, areas = compute_polygon_overlaps(
            shapely.buffer(changes.geometries, margins), register.geometries
        )
        rows, order = np.full(len(changes), -1), np.argsort(areas, kind="stable")
        rows[indices[order]] = register_indices[order]
        rows[codes == ChangeType.BUILDING_NEW] = -1
        return rows

    def _summarise_offset(self, estimate: RegisterOffset | None) -> dict[str, Any] | None:
        if estimate is None:
            return None
        pixel_size = compute_pixel_size_m(self.model_grid)
        shift_m = (estimate.offset * pixel_size).round(2).tolist() if pixel_size else None
        return {
            "reliable": estimate.is_reliable,
            "applied": estimate.is_significant,
            "shift_m": shift_m if estimate.is_reliable else None,
        }

    def _describe_offset(self, estimate: RegisterOffset | None) -> str:
        if estimate is None:
            return "Disabled"
        support = f"{estimate.agreeing_count} of {estimate.footprint_count} footprints agree"
        if not estimate.is_reliable:
            return f"No consistent offset ({support}), so the register was not shifted"
        pixel_size = compute_pixel_size_m(self.model_grid) or DEFAULT_PIXEL_SIZE_M
        distance = np.hypot(*(estimate.offset * pixel_size))
        action = "Corrected" if estimate.is_significant else "Too small to correct"
        return f"{action}: the register was offset by {distance:.1f} m; {support}"


def _read_register(
    register: VectorInput, encoding: str | None, image_grid: Grid, model_grid: Grid
) -> Features:
    """Return the single-part footprints that intersect `model_grid`, in its map coordinates."""
    features = read_polygons(register, encoding=encoding)
    if not len(features):
        raise InputError(f"{features.name} is empty. To map all buildings, use `landlens measure`.")
    features = features.align_to_grid(image_grid)
    features = features.take(shapely.intersects(compute_footprint(model_grid), features.geometries))
    fields = {name: values for name, values in features.fields.items() if name != SIGNATURE_FIELD}
    features = _split_parts(replace(features, fields=fields, crs=image_grid.crs))
    bounds = shapely.bounds(transform_to_pixels(features.geometries, model_grid))
    if (bounds[:, 2:] - bounds[:, :2] > _MAX_FOOTPRINT_SIZE).any():
        raise InputError(
            f"{features.name} has a polygon that is over "
            f"{_MAX_FOOTPRINT_SIZE * DEFAULT_PIXEL_SIZE_M:,.0f} m wide. `before` must contain "
            "building footprints; pass parcels or districts as `zones`."
        )
    return features


def _split_register(register: Features, grid: Grid) -> Iterator[Features]:
    """Yield the geometries of `register` in one or more spatially compact batches."""
    corners = shapely.bounds(transform_to_pixels(register.geometries, grid))[:, 1::-1]
    _, tile_indices = np.unique(corners // _BATCH_TILE_SIZE, axis=0, return_inverse=True)
    order = np.argsort(tile_indices, kind="stable")
    for indices in np.split(order, np.flatnonzero(np.diff(tile_indices[order])) + 1):
        yield Features(register.geometries[indices], {}, register.crs)


def _remove_overlaps(changes: Features) -> Features:
    """Leave ground that several polygons cover, as in a register with duplicates, to the best."""
    polygons, ranks = changes.geometries.copy(), np.argsort(np.argsort(-changes.fields["score"]))
    for index, other_index in shapely.STRtree(changes.geometries).query(polygons, "intersects").T:
        if ranks[other_index] < ranks[index]:
            polygons[index] = polygons[index].difference(changes.geometries[other_index])
    return _split_parts(replace(changes, geometries=polygons))


def _split_parts(features: Features) -> Features:
    """Return one feature per polygon part that has an area."""
    parts, indices = shapely.get_parts(retain_polygons(features.geometries), return_index=True)
    return replace(features.take(indices), geometries=parts).take(shapely.area(parts) > 0)


def _convert_attribute(value: Any) -> Any:
    """Return `value` in a JSON type, as `FeatureStore` requires."""
    return value if isinstance(value, str | int | float | None) else str(value)


def _build_warnings(changes: Features, register: Features) -> list[str]:
    accepted, warnings = changes.take(changes.fields[REASON_FIELD] == ""), []
    types = accepted.fields[TYPE_FIELD]
    demolished_count = int((types == ChangeType.BUILDING_DEMOLISHED.label).sum())
    if demolished_count > max(_MAX_PLAUSIBLE_DEMOLISHED_FRACTION * len(register), 2):
        warnings.append(
            f"{demolished_count:,} of {len(register):,} registered polygons have no roof. Check "
            "that `before` contains building footprints, and that its CRS is correct."
        )
    new_buildings = accepted.geometries[types == ChangeType.BUILDING_NEW.label]
    extent = shapely.GeometryCollection(list(register.geometries)).convex_hull
    outside_count = int((~shapely.intersects(extent, new_buildings)).sum())
    if outside_count > max(len(new_buildings) / 2, 10):
        warnings.append(
            f"{format_count(outside_count, 'new building')} lie outside the extent of the "
            "register. If it covers only part of the image, set `area` to that part."
        )
    return warnings


def _score_block(footprints: Source, roofs: Source, image: Source, block: Block) -> Array:
    probabilities, valid = block.read(roofs)
    if not valid.all():  # refine the nodata edges at the resolution of the image
        valid &= image.read_stored(block.grid, block.window).valid
    scores = np.abs(probabilities[0] - block.read(footprints).values[0])
    return np.where(valid, scores.round(2), np.float32(np.nan))


def _mark_nodata(score: BlockStore, block: Block) -> Array:
    return np.isnan(score.read(block.window)) * np.uint8(NODATA_CODE)
