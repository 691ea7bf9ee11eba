"""Writing a job's polygons with their table, zones and rejected candidates, and their totals."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import shapely

from landlens.array_types import Array
from landlens.engine.block_store import BlockStore
from landlens.geometry.features import Features
from landlens.io.vector.columns import create_unique_name
from landlens.io.vector.csv_writer import write_csv
from landlens.io.vector.feature_store import FeatureStore
from landlens.io.vector.qgis_style import LayerStyle
from landlens.io.vector.reader import REJECTED_LAYER
from landlens.io.vector.writer import select_polygon_type, write_features
from landlens.workflow.job_context import JobContext
from landlens.workflow.polygons.correction import Correction
from landlens.workflow.polygons.export import OVERLAPS_FILE, PolygonExport
from landlens.workflow.polygons.provenance import DRAWN, EDITED, MODEL, SOURCES, compute_signatures
from landlens.workflow.polygons.schema import (
    ID_FIELD,
    REASON_FIELD,
    SIGNATURE_FIELD,
    SOURCE_FIELD,
    ZONE_FIELD,
)
from landlens.workflow.polygons.zone_join import ZoneAttributes, ZoneJoin
from landlens.workflow.zonal_statistics import ZONE_POLYGONS_FILE, ZonalTable, Zones

_SOURCE_COLOURS = {EDITED: (0, 200, 255), DRAWN: (60, 220, 90)}
_REJECTED_STYLE = LayerStyle((255, 90, 40), fill_opacity=0, is_dashed=True)
_POSITION_NAMES = ("longitude", "latitude", "x", "y")


@dataclass
class PolygonLayer:
    """A job's accepted polygons, and their totals, in which overlapping ground counts once.

    Attributes
    ----------
    export : PolygonExport
    store : FeatureStore
        The polygons, with the job's fields and "source".
    nodata_codes : BlockStore
        NODATA_CODE where the scene is invalid.
    zones : Zones or None
    correction : Correction or None
        None if the polygons were detected.
    count : int
        The number of polygons, except those that lie entirely within others.
    largest_polygons : Features
        In descending order of area.
    zonal_table : ZonalTable or None
    """

    export: PolygonExport
    store: FeatureStore
    nodata_codes: BlockStore
    zones: Zones | None
    correction: Correction | None
    count: int = 0
    area: float = 0.0
    rejected_count: int = 0
    area_by_category: dict[str, float] = field(default_factory=dict)
    area_by_source: dict[str, float] = field(default_factory=lambda: dict.fromkeys(SOURCES, 0.0))
    count_by_source: Counter[str] = field(default_factory=Counter)
    largest_polygons: Features = field(default_factory=lambda: Features(np.empty(0, object), {}))
    zonal_table: ZonalTable | None = None

    @property
    def metrics(self) -> dict[str, Any]:
        """The entries of summary.json that all polygon jobs share."""
        overlap_field, correction = self.export.overlap_field, self.correction
        overlap_area = correction.features.fields[overlap_field].sum() if correction else 0
        return {
            "polygons_by_source": {source: self.count_by_source[source] for source in SOURCES},
            f"overlap_{self.export.area_field}": round(float(overlap_area), 2),
            "rejected_count": self.rejected_count,
        }

    @property
    def warnings(self) -> list[str]:
        return self.export.build_warnings() + (self.correction.warnings if self.correction else [])

    def iterate_counted_batches(self) -> Iterator[Features]:
        """Yield the polygons without the parts, and the areas, that are counted in others."""
        return map(self.remove_overlaps, self.store)

    def remove_overlaps(self, batch: Features) -> Features:
        """Return a batch of `store` in the form of `iterate_counted_batches`."""
        if self.correction is None:
            return batch
        area_field = self.export.area_field
        areas = batch.fields[area_field] - batch.fields[self.export.overlap_field]
        fields = {**batch.fields, area_field: areas}
        return replace(batch, geometries=self.correction.counted_polygons, fields=fields)

    def add_totals(self, batch: Features, counted: Features) -> None:
        """Add `batch`, which is `counted` without its overlaps, to the totals."""
        areas = counted.fields[self.export.area_field]
        self.count += int((~shapely.is_empty(counted.geometries)).sum())
        self.area += float(areas.sum())
        self.count_by_source.update(batch.fields[SOURCE_FIELD])
        add_group_sums(self.area_by_source, batch.fields[SOURCE_FIELD], areas)
        if category_field := self.export.schema.category_field:
            add_group_sums(self.area_by_category, batch.fields[category_field], areas)
        self.largest_polygons = self.largest_polygons.merge_largest(batch, self.export.area_field)


def add_group_sums(totals: dict[str, float], groups: Array, values: Array) -> None:
    """Add the sum of the `values` of each distinct element of `groups` to `totals`."""
    for group in sorted(set(groups.tolist())):
        totals[group] = totals.get(group, 0.0) + float(values[groups == group].sum())


def write_polygon_layer(
    context: JobContext,
    export: PolygonExport,
    batches: Iterable[Features],
    nodata_codes: BlockStore,
    zones: Zones | None = None,
    correction: Correction | None = None,
) -> PolygonLayer:
    """Stage the polygon file, its table, zones.gpkg and overlaps.csv.

    Parameters
    ----------
    context : JobContext
    export : PolygonExport
    batches : iterable of Features
        One or more batches with the area field. Rows with a non-empty "reason" are rejected. With
        `correction`, one batch: its features, with any fields that the job has added.
    nodata_codes : BlockStore
        NODATA_CODE where the scene is invalid, on any grid with the scene's CRS.
    zones : Zones, optional
    correction : Correction, optional
    """
    directory, schema = context.create_cache_directory(export.schema.name), export.schema
    candidates = FeatureStore(directory / REJECTED_LAYER, export.grid)
    if correction is None:
        batches = _separate_candidates(batches, candidates)
    store = FeatureStore.from_batches(batches, directory, export.grid)
    layer = PolygonLayer(export, store, nodata_codes, zones, correction)
    layer.area_by_category = dict.fromkeys(schema.category_colours, 0.0)
    zone_join = None if zones is None else ZoneJoin(zones, export)
    _write_accepted_polygons(context, layer, zone_join)
    rejected = [correction.rejected] if correction else _number_candidates(candidates, layer.count)
    layer.rejected_count = len(correction.rejected) if correction else sum(candidates.batch_sizes)
    if layer.rejected_count or export.rejected_file == export.polygon_file:
        _write_layer(
            context, layer, export.rejected_file, REJECTED_LAYER, rejected, _REJECTED_STYLE
        )
    if correction is not None:
        write_csv(context.get_staged_path(OVERLAPS_FILE), build_overlap_columns(layer, correction))
    if zones is not None and zone_join is not None:
        observed_areas = zones.compute_observed_areas(context, nodata_codes)
        layer.zonal_table = table = zone_join.build_table(observed_areas)
        path = context.get_staged_path(ZONE_POLYGONS_FILE)
        table.write_polygons(path, zones.features, export.out_crs)
    return layer


def build_overlap_columns(layer: PolygonLayer, correction: Correction) -> dict[str, Array]:
    """Return the table of overlapping pairs, in descending order of area."""
    (counted_indices, other_indices, areas), export = correction.overlaps, layer.export
    ids, polygons = correction.features.fields[ID_FIELD], correction.features.geometries
    intersections = shapely.intersection(polygons[counted_indices], polygons[other_indices])
    return {
        "counted_in_id": ids[counted_indices],
        "other_id": ids[other_indices],
        export.overlap_field: areas.round(2),
        **export.compute_position_columns(intersections),
    }


def _separate_candidates(
    batches: Iterable[Features], candidates: FeatureStore
) -> Iterator[Features]:
    """Yield the accepted polygons, numbered from 1, and append the others to `candidates`."""
    accepted_count = 0
    for batch in batches:
        fields = {name: values for name, values in batch.fields.items() if name != ID_FIELD}
        reasons = fields.pop(REASON_FIELD, np.full(len(batch), "")).astype(object)
        is_accepted = reasons == ""
        candidates.append_batch(
            replace(batch, fields={**fields, REASON_FIELD: reasons}).take(~is_accepted)
        )
        accepted = replace(batch, fields=fields).take(is_accepted)
        ids = accepted_count + np.arange(1, len(accepted) + 1)
        accepted_count += len(accepted)
        sources = np.full(len(accepted), MODEL, object)
        yield replace(accepted, fields={ID_FIELD: ids, **accepted.fields, SOURCE_FIELD: sources})


def _number_candidates(candidates: FeatureStore, last_id: int) -> Iterator[Features]:
    """Continue the numbering, so that a candidate keeps its id when it is restored."""
    for batch in candidates:
        ids = last_id + np.arange(1, len(batch) + 1)
        last_id += len(batch)
        signatures = compute_signatures(batch.geometries)
        yield replace(batch, fields={ID_FIELD: ids, **batch.fields, SIGNATURE_FIELD: signatures})


def _write_accepted_polygons(
    context: JobContext, layer: PolygonLayer, zone_join: ZoneJoin | None
) -> None:
    """Write the polygons and their table, and accumulate the totals of `layer` and `zone_join`."""
    export, schema = layer.export, layer.export.schema
    job_names = [*next(iter(layer.store)).fields, SIGNATURE_FIELD, *_POSITION_NAMES]
    user_fields, zone_attributes = _resolve_column_names(layer, job_names)

    def generate_batches() -> Iterator[Features]:
        for batch in layer.store:
            counted, fields = layer.remove_overlaps(batch), dict(batch.fields)
            layer.add_totals(batch, counted)
            signatures = fields.pop(SIGNATURE_FIELD, None)
            if zone_join is not None and zone_attributes is not None:
                overlaps = zone_join.add_batch(counted)
                if layer.correction is not None:  # a polygon within another one also has a zone
                    overlaps = zone_join.zones.compute_overlaps(batch.geometries)
                fields |= zone_attributes.take_rows(zone_join.select_zones(overlaps, len(batch)))
            fields |= user_fields
            positions = export.compute_position_columns(batch.geometries)
            write_csv(context.get_staged_path(export.table_file), fields | positions, append=True)
            if signatures is None:
                signatures = compute_signatures(batch.geometries)
            yield replace(batch, fields={**fields, SIGNATURE_FIELD: signatures})

    if schema.category_field:
        style = LayerStyle(schema.colour, schema.category_field, schema.category_colours)
    else:
        style = LayerStyle(
            _SOURCE_COLOURS[DRAWN], SOURCE_FIELD, {MODEL: schema.colour, **_SOURCE_COLOURS}
        )
    dtypes = zone_attributes.dtypes if zone_attributes else {}
    _write_layer(
        context, layer, export.polygon_file, schema.name, generate_batches(), style, dtypes
    )


def _resolve_column_names(
    layer: PolygonLayer, job_names: list[str]
) -> tuple[dict[str, Array], ZoneAttributes | None]:
    """Return the user's columns and the zone columns, renamed where they conflict."""
    correction, zone_attributes = layer.correction, None
    columns = dict(correction.user_fields) if correction else {}
    # Values that this run does not recompute, such as heights, may have been typed in.
    for name, values in correction.previous_fields.items() if correction else ():
        if name not in job_names:
            columns[create_unique_name(f"previous_{name}", columns, "previous_")] = values
    job_names = [*job_names, *layer.export.schema.derived_fields]
    if layer.zones is not None:
        is_result = correction is not None and correction.is_result
        zone_attributes = ZoneAttributes(layer.zones, job_names, columns, is_result)
        columns = {
            name: columns[name] for name in columns if name not in zone_attributes.stale_names
        }
        job_names = [*job_names, ZONE_FIELD]
    user_fields: dict[str, Array] = {}
    for name, values in columns.items():
        other_names = itertools.chain(job_names, user_fields)
        user_fields[create_unique_name(name, other_names, "user_")] = values
    return user_fields, zone_attributes


def _write_layer(
    context: JobContext,
    layer: PolygonLayer,
    file_name: str,
    layer_name: str,
    batches: Iterable[Features],
    style: LayerStyle,
    dtypes: Mapping[str, np.dtype[Any]] | None = None,
) -> None:
    export, correction, geometry_type = layer.export, layer.correction, "Polygon"
    if correction is not None:
        polygons = [correction.features.geometries, correction.rejected.geometries]
        geometry_type = select_polygon_type(np.concatenate(polygons))
    write_features(
        context.get_staged_path(file_name),
        batches,
        geometry_type,
        layer_name,
        grid=export.grid,
        crs=export.file_crs,
        style=style,
        dtypes=dtypes,
    )
