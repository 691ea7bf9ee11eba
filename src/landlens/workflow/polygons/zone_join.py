"""The attributes of each polygon's zone, and the totals of the polygons in each zone."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from landlens.array_types import Array
from landlens.geometry.features import Features
from landlens.io.vector.columns import create_unique_name, infer_column_dtype
from landlens.workflow.polygons.export import PolygonExport
from landlens.workflow.polygons.schema import ZONE_FIELD
from landlens.workflow.zonal_statistics import (
    PolygonStatistics,
    ZonalTable,
    ZoneOverlaps,
    Zones,
    build_coverage_table,
)

_ZONE_PREFIX = "zone_"
_SHAPEFILE_NAME_LENGTH = 10


class ZoneJoin:
    """Joins batches of polygons to `zones`, and accumulates their totals per zone."""

    def __init__(self, zones: Zones, export: PolygonExport) -> None:
        self.zones, self._export = zones, export
        self._zone_areas = zones.compute_areas()
        self._statistics = PolygonStatistics.zeros(len(zones))
        self._category_areas = {
            category: np.zeros(len(zones)) for category in export.schema.category_colours
        }

    def add_batch(self, batch: Features) -> ZoneOverlaps:
        """Add disjoint polygons to the totals, and return their overlaps with the zones."""
        schema, zone_count = self._export.schema, len(self.zones)
        overlaps = self.zones.compute_overlaps(batch.geometries)
        areas = batch.fields[self._export.area_field] if schema.count_majority else None
        self._statistics += PolygonStatistics.from_overlaps(overlaps, zone_count, areas)
        categories: Array = (
            batch.fields[schema.category_field] if schema.category_field else np.empty(0)
        )
        for category in sorted(set(categories.tolist())):
            weights = overlaps.areas * (categories == category)[overlaps.polygon_indices]
            totals = self._category_areas.setdefault(category, np.zeros(zone_count))
            totals += np.bincount(overlaps.zone_indices, weights, zone_count)
        return overlaps

    def select_zones(self, overlaps: ZoneOverlaps, polygon_count: int) -> Array:
        """Return the index of each polygon's zone, or -1.

        That is the zone with the largest overlap and, among nested zones, the smallest.
        """
        zone_indices, polygon_indices, overlap_areas = overlaps
        order = np.lexsort((zone_indices, self._zone_areas[zone_indices], -overlap_areas.round(2)))
        joined_indices, first_rows = np.unique(polygon_indices[order], return_index=True)
        selected = np.full(polygon_count, -1)
        selected[joined_indices] = zone_indices[order[first_rows]]
        return selected

    def build_table(self, observed_areas: Array) -> ZonalTable:
        """Return the coverage table, with one area column per category."""
        columns = self._export.schema.zone_columns
        table = build_coverage_table(self.zones, self._statistics, observed_areas, columns)
        statistics = dict(table.statistics)
        for category, areas in self._category_areas.items():
            name = create_unique_name(
                get_category_column(category, self._export.area_field), statistics, "type_"
            )
            areas = np.where(observed_areas > 0, areas, np.nan).round(columns.decimals)
            statistics[name] = areas[: table.row_count]
        return replace(table, statistics=statistics)


def get_category_column(category: str, area_field: str) -> str:
    """Return the name of the column or summary key with the area of `category`."""
    return re.sub(r"\W+", "_", f"{category}_{area_field}")


class ZoneAttributes:
    """The zone columns that are added to the polygons, under names that replace no other column.

    Parameters
    ----------
    zones : Zones
    job_names : collection of str
        The names of the job's own fields.
    user_names : collection of str
        The names of the other columns of corrected polygons.
    is_result : bool
        Whether the corrected polygons are from a result, which may have been joined to zones.

    Attributes
    ----------
    stale_names : set of str
        The user's columns that a previous join added, which this one replaces.
    """

    def __init__(
        self,
        zones: Zones,
        job_names: Collection[str],
        user_names: Collection[str],
        is_result: bool,
    ) -> None:
        was_joined = is_result and ZONE_FIELD in user_names
        self.stale_names = {ZONE_FIELD} if was_joined else set()
        self._columns: dict[str, Array] = {ZONE_FIELD: np.arange(1, len(zones) + 1)}
        for name, values in zones.features.fields.items():
            reserved_names = [*job_names, *self._columns]
            candidates = [
                _ZONE_PREFIX + name,
                create_unique_name(name, reserved_names, _ZONE_PREFIX),
            ]
            stale_columns = (
                (candidate, candidate[:length])
                for candidate in (candidates if was_joined else ())
                for length in (None, _SHAPEFILE_NAME_LENGTH)
                if candidate[:length] in set(user_names) - self.stale_names
            )
            if stale_column := next(stale_columns, None):
                self.stale_names.add(stale_column[1])
                name = stale_column[0]
            other_names = [*reserved_names, *(set(user_names) - self.stale_names)]
            self._columns[create_unique_name(name, other_names, _ZONE_PREFIX)] = values

    @property
    def dtypes(self) -> dict[str, np.dtype[Any]]:
        return {name: infer_column_dtype(values) for name, values in self._columns.items()}

    def take_rows(self, zone_indices: Array) -> Mapping[str, Array]:
        """Return the columns for polygons in the zones `zone_indices`; null for the index -1."""
        return {
            name: np.where(zone_indices >= 0, values[zone_indices], np.array(None))
            for name, values in self._columns.items()
        }
