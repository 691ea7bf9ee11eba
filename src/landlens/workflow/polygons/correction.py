"""The user's polygons as a job's result: identified, checked against the image, and disjoint."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import shapely

from landlens import limits
from landlens.array_types import Array
from landlens.engine.block_engine import BlockEngine
from landlens.engine.block_store import BlockStore
from landlens.errors import InputError, format_list
from landlens.evaluation.polygon_matching import compute_polygon_overlaps
from landlens.geometry.features import Features, compute_footprint
from landlens.geometry.geodesy import compute_ground_areas
from landlens.geometry.polygon_overlay import retain_polygons
from landlens.io.vector.columns import list_values
from landlens.report.formatting import format_area, format_count
from landlens.workflow.polygons.export import OVERLAPS_FILE, PolygonExport
from landlens.workflow.polygons.outlines import Outlines, parse_identifiers
from landlens.workflow.polygons.provenance import DRAWN, MODEL, classify_sources
from landlens.workflow.polygons.schema import (
    ID_FIELD,
    REASON_FIELD,
    SIGNATURE_FIELD,
    SOURCE_FIELD,
    UNCLASSIFIED,
)
from landlens.workflow.zonal_statistics import Zones

OUTSIDE_REASON = "outside_image"
# A smaller overlap, in square metres or pixels, is subtracted but not listed.
_MIN_LISTED_OVERLAP = 0.01
_ROUNDING_FRACTION = 1e-6
# GeoPandas writes a Boolean column with nulls as text.
_BOOLEAN_TEXTS = {"true": 1, "false": 0, "": None}


class OverlapPairs(NamedTuple):
    """Pairs of polygons, by index, and the ground area that is counted only in the first."""

    counted_indices: Array
    other_indices: Array
    areas: Array


@dataclass(frozen=True)
class Correction:
    """The corrected polygons that cover valid pixels. All arrays have the order of `features`.

    Attributes
    ----------
    features : Features
        The polygons as drawn, with id, area, model fields, category, source, overlap and signature.
    user_fields : mapping
        The user's own columns.
    previous_fields : mapping
        The stored values of the schema's `derived_fields`, which may be outdated.
    counted_polygons : array of geometries
        Each polygon without the parts that are counted in another.
    is_truncated : array of bool
        Whether a polygon touches nodata or the edge of the image.
    overlaps : OverlapPairs
    rejected : Features
        The candidates that remain rejected, and the polygons that cover no valid pixel.
    is_result : bool
        Whether the polygons were read from a result, as opposed to an independent file.
    warnings : list of str
    """

    features: Features
    user_fields: Mapping[str, Array]
    previous_fields: Mapping[str, Array]
    counted_polygons: Array
    is_truncated: Array
    overlaps: OverlapPairs
    rejected: Features
    is_result: bool
    warnings: list[str]


def measure_outlines(
    engine: BlockEngine, outlines: Outlines, nodata_codes: BlockStore
) -> Correction:
    """Measure `outlines` on a scene that has NODATA_CODE in `nodata_codes` where it is invalid."""
    export, stored_fields = outlines.export, outlines.features.fields
    features, renumbered_ids = _identify_polygons(outlines)
    observed_fractions, is_truncated = _compute_coverage(engine, features, export, nodata_codes)
    is_observed = observed_fractions > 0
    if len(features) and not is_observed.any() and not outlines.is_batch_scene:
        raise InputError(
            f"No polygon of {features.name} covers a valid pixel. "
            "Check that `outlines` and `area` belong to this image."
        )
    outside = features.take(~is_observed & (not outlines.is_batch_scene))
    features = features.take(is_observed)
    counted_polygons, overlaps = _resolve_overlaps(features.geometries, export)
    overlap_areas = compute_ground_areas(features.geometries, export.grid)
    overlap_areas -= compute_ground_areas(counted_polygons, export.grid)
    overlap_areas = overlap_areas.clip(0).round(export.schema.area_decimals)
    features = replace(features, fields={**features.fields, export.overlap_field: overlap_areas})
    is_protruding = (observed_fractions[is_observed] < 0.99) & (not outlines.is_batch_scene)
    protruding = features.take(is_protruding & (features.fields[SOURCE_FIELD] != MODEL))
    return Correction(
        features,
        {name: values[is_observed] for name, values in outlines.user_fields.items()},
        {
            name: stored_fields[name][is_observed]
            for name in export.schema.derived_fields
            if name in stored_fields
        },
        counted_polygons,
        is_truncated[is_observed],
        overlaps,
        _collect_rejected(outlines, features, outside),
        SIGNATURE_FIELD in outlines.features.fields,
        _build_warnings(outlines, features, overlaps, renumbered_ids, outside, protruding),
    )


def _identify_polygons(outlines: Outlines) -> tuple[Features, list[Any]]:
    """Return the polygons with their fields, and the identifiers that several polygons had."""
    features, export = outlines.features, outlines.export
    ids = parse_identifiers(_get_column(features, ID_FIELD))
    signatures = list_values(_get_column(features, SIGNATURE_FIELD))
    has_id = np.array([value is not None for value in ids], bool)
    sources = classify_sources(features.geometries, signatures, has_id, export.grid)
    areas = compute_ground_areas(features.geometries, export.grid)
    # Splitting or copying a feature duplicates its id. The closest to the original retains it.
    assigned_ids, renumbered_ids = set(), []
    order = np.lexsort((-areas, sources == DRAWN, sources != MODEL))
    for index in order if SIGNATURE_FIELD in features.fields else ():
        if ids[index] is not None and ids[index] in assigned_ids:
            renumbered_ids.append(ids[index])
            ids[index] = None
        assigned_ids.add(ids[index])
    rejected_ids = _get_column(outlines.rejected, ID_FIELD) if outlines.rejected else np.empty(0)
    fields = {
        ID_FIELD: _fill_identifiers(ids, parse_identifiers(rejected_ids)),
        export.area_field: areas.round(export.schema.area_decimals),
        **_convert_job_fields(features, export, sources == MODEL),
        SOURCE_FIELD: sources,
        SIGNATURE_FIELD: np.where(sources == DRAWN, np.array(None), np.array(signatures, object)),
    }
    return replace(features, fields=fields), list(dict.fromkeys(renumbered_ids))


def _fill_identifiers(ids: list[Any], reserved_ids: list[Any]) -> Array:
    """Replace each None by a number above all `ids` and `reserved_ids`."""
    texts = map(str, [*ids, *reserved_ids])
    numbers = itertools.count(max((int(text) for text in texts if text.isdecimal()), default=0) + 1)
    filled = [next(numbers) if value is None else value for value in ids]
    if any(isinstance(value, str) for value in ids):
        return np.array([str(value) for value in filled], object)
    return np.array(filled, np.int64)


def _convert_job_fields(
    features: Features, export: PolygonExport, is_detection: Array
) -> dict[str, Array]:
    """Return the model fields, which are null unless `is_detection`, and the category."""
    fields, schema = {}, export.schema
    for name in schema.model_fields:
        try:
            values = np.where(is_detection, _get_column(features, name), np.array(None)).tolist()
            fields[name] = np.array([_BOOLEAN_TEXTS.get(str(v).lower(), v) for v in values], float)
        except (TypeError, ValueError) as error:
            raise InputError(
                f"The column {name} of {features.name} must contain numbers. Rename or delete it."
            ) from error
    if schema.category_field:
        values = list_values(_get_column(features, schema.category_field))
        categories = [" ".join(str(value or "").lower().split()) for value in values]
        limits.CLASSES.validate_count(len(set(categories)), f"The column {schema.category_field}")
        fields[schema.category_field] = np.array([c or UNCLASSIFIED for c in categories], object)
    return fields


def _get_column(features: Features, name: str) -> Array:
    return features.fields.get(name, np.full(len(features), None))


def _compute_coverage(
    engine: BlockEngine, features: Features, export: PolygonExport, nodata_codes: BlockStore
) -> tuple[Array, Array]:
    """Return each polygon's fraction on valid pixels, and whether it touches invalid ones."""
    grid = export.grid
    fractions, is_truncated = np.zeros(len(features)), np.ones(len(features), bool)
    is_inside = shapely.intersects(compute_footprint(grid), features.geometries)
    if is_inside.any():
        polygons = features.geometries[is_inside]
        half_pixel = abs(nodata_codes.grid.transform.determinant) ** 0.5 / 2
        regions = np.concatenate([polygons, shapely.buffer(polygons, half_pixel, quad_segs=1)])
        zones = Zones(Features(regions, {}, grid.crs), grid, allow_disjoint=True)
        ratios = zones.compute_observed_areas(engine, nodata_codes) / zones.compute_areas()
        fractions[is_inside], buffered_fractions = ratios.reshape(2, -1)
        is_truncated[is_inside] = buffered_fractions < 1 - _ROUNDING_FRACTION
    return fractions, is_truncated


def _resolve_overlaps(polygons: Array, export: PolygonExport) -> tuple[Array, OverlapPairs]:
    """Subtract from each polygon the larger ones that overlap it."""
    areas = shapely.area(polygons)
    ranks = np.argsort(np.argsort(-areas, kind="stable"))
    pairs = shapely.STRtree(polygons).query(polygons, "intersects")
    pairs = pairs[:, ranks[pairs[0]] < ranks[pairs[1]]]
    intersections = shapely.intersection(*polygons[pairs])
    has_area = shapely.area(intersections) > _ROUNDING_FRACTION * areas[pairs[1]]
    pairs, counted_polygons = pairs[:, has_area], polygons.copy()
    for counted_index, index in pairs.T:
        counted_polygons[index] = counted_polygons[index].difference(polygons[counted_index])
    is_covered = shapely.area(counted_polygons) <= _ROUNDING_FRACTION * areas
    counted_polygons[is_covered] = shapely.Polygon()
    overlap_areas = compute_ground_areas(intersections[has_area], export.grid)
    order = np.argsort(-overlap_areas, kind="stable")
    order = order[overlap_areas[order] >= _MIN_LISTED_OVERLAP]
    counted_indices, other_indices = pairs[:, order]
    overlaps = OverlapPairs(counted_indices, other_indices, overlap_areas[order])
    return retain_polygons(counted_polygons), overlaps


def _collect_rejected(outlines: Outlines, accepted: Features, outside: Features) -> Features:
    """Return the previous candidates that were not restored or redrawn, followed by `outside`."""
    reasons = np.full(len(outside), OUTSIDE_REASON, object)
    fields = {name: values for name, values in outside.fields.items() if name != SOURCE_FIELD}
    outside = replace(outside, fields={**fields, REASON_FIELD: reasons})
    candidates, export = outlines.rejected, outlines.export
    if not candidates:
        return outside
    polygons = candidates.geometries
    # A candidate is not hidden by the unchanged detection that it overlapped from the start.
    signatures = list_values(_get_column(candidates, SIGNATURE_FIELD))
    corrected = accepted.geometries[accepted.fields[SOURCE_FIELD] != MODEL]
    indices, _, overlap_areas = compute_polygon_overlaps(polygons, corrected)
    is_redrawn = np.bincount(indices, overlap_areas, len(polygons)) > shapely.area(polygons) / 2
    restored_signatures = set(accepted.fields[SIGNATURE_FIELD]) - {None}
    is_restored = np.array([signature in restored_signatures for signature in signatures])
    candidate_fields = {
        ID_FIELD: np.array(parse_identifiers(_get_column(candidates, ID_FIELD)), object),
        export.area_field: compute_ground_areas(polygons, export.grid).round(
            export.schema.area_decimals
        ),
        **_convert_job_fields(candidates, export, np.ones(len(candidates), bool)),
        SIGNATURE_FIELD: np.array(signatures, object),
        REASON_FIELD: _get_column(candidates, REASON_FIELD),
    }
    remaining = replace(candidates, fields=candidate_fields).take(~is_redrawn & ~is_restored)
    return Features.concatenate([remaining, outside])


def _build_warnings(
    outlines: Outlines,
    accepted: Features,
    overlaps: OverlapPairs,
    renumbered_ids: list[Any],
    outside: Features,
    protruding: Features,
) -> list[str]:
    export, warnings = outlines.export, []
    if len(overlaps.areas):
        area = format_area(accepted.fields[export.overlap_field].sum(), export.grid.has_scale)
        warnings.append(
            f"`outlines` has {format_count(len(overlaps.areas), 'overlap')} of {area} in total. "
            f"That area is counted once; {OVERLAPS_FILE} lists the polygons."
        )
    if outlines.non_polygon_count:
        count = format_count(outlines.non_polygon_count, "feature")
        warnings.append(f"Excluded: {count} of `outlines` with no area, such as open lines.")
    for text, ids in (
        ("Excluded, because they cover no valid pixel", outside.fields[ID_FIELD]),
        ("Counted in full, although partly outside the imagery", protruding.fields[ID_FIELD]),
        ("Split or copied, so that the additional polygons have new ids", renumbered_ids),
    ):
        if len(ids):
            warnings.append(f"{text}: id {format_list([str(value) for value in ids])}.")
    return warnings
