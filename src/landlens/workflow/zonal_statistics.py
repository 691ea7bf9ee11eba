"""Areas and polygon counts per zone, from exact polygon intersections."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import shapely
from rasterio.crs import CRS

from landlens.array_types import Array
from landlens.engine.block_engine import BlockEngine
from landlens.engine.block_store import BlockStore
from landlens.engine.blocks import Block
from landlens.engine.components.fragments import NODATA_CODE, Fragments
from landlens.geometry.features import Features, compute_footprint, transform_to_map
from landlens.geometry.geodesy import compute_ground_areas, get_area_field_name
from landlens.geometry.grid import Grid
from landlens.geometry.polygon_overlay import retain_polygons, subdivide_polygons
from landlens.io.input_types import VectorInput
from landlens.io.vector.columns import create_unique_name
from landlens.io.vector.csv_writer import write_csv
from landlens.io.vector.qgis_style import LayerStyle
from landlens.io.vector.reader import read_polygons
from landlens.io.vector.writer import select_polygon_type, write_features

ZONES_FILE, ZONE_POLYGONS_FILE = "zones.csv", "zones.gpkg"
_ZONE_STYLE = LayerStyle((230, 60, 200), fill_opacity=0)
# Rasters are polygonised in tiles, so that the time is linear however ragged a region is.
_TILE_SIZE = 256
# Polygons that only share an edge overlap by a rounding error.
_MIN_OVERLAP_PIXELS = 1e-4
_MIN_OBSERVED_FRACTION = 1e-6
# Polygon areas are rounded to two decimals.
_AREA_TOLERANCE = 0.01


@dataclass(frozen=True)
class CoverageColumns:
    """Column names and rounding of a table from `build_coverage_table`.

    `observed` and `covered` are prefixes, to which `area_m2` or `area_px` is appended.
    `count_first` puts the count before the covered area.
    """

    observed: str
    covered: str
    percent: str
    count: str
    decimals: int
    count_first: bool = False


class CoverageFields(NamedTuple):
    """The full column names of a coverage table."""

    zone_area: str
    observed_area: str
    covered_area: str
    percent: str
    polygon_count: str


class ZoneOverlaps(NamedTuple):
    """One entry per pair of a zone and a polygon that overlap, with the ground area."""

    zone_indices: Array
    polygon_indices: Array
    areas: Array


@dataclass(frozen=True, eq=False)
class ZonalTable:
    """Statistics with one row per zone.

    Attributes
    ----------
    attributes : mapping
        The attributes of the input zones, by name.
    statistics : mapping
        The zone area, followed by the job's columns.
    rank_column : str
        The column by which the report sorts the zones.
    coverage_fields : CoverageFields, optional
        Set for a table that `sum_coverage_tables` accepts.
    """

    attributes: Mapping[str, Array]
    statistics: Mapping[str, Array]
    rank_column: str = ""
    coverage_fields: CoverageFields | None = None

    @property
    def row_count(self) -> int:
        """The number of zones, or 0 if none of them intersects the scene."""
        return len(next(iter(self.statistics.values())))

    @property
    def columns(self) -> dict[str, Array]:
        """All columns in file order: zone number, attributes and statistics."""
        attributes: dict[str, Array] = {}
        for name, values in self.attributes.items():
            other_names = ["zone", *self.statistics, *attributes]
            attributes[create_unique_name(name, other_names, "source_")] = values
        return {"zone": np.arange(1, self.row_count + 1), **attributes, **self.statistics}

    def rank_covered_zones(self) -> Array:
        """Return the indices of the zones with a positive `rank_column`, in descending order."""
        values = self.statistics[self.rank_column]
        return np.argsort(-values, kind="stable")[: np.count_nonzero(values > 0)]

    def write_csv(self, path: Path, *, append: bool = False) -> None:
        """Write the table to `path`, or append its rows."""
        write_csv(path, self.columns, append=append)

    def write_polygons(self, path: Path, zones: Features, crs: CRS | None) -> None:
        """Write the polygons of `zones`, with the table as their attributes, in `crs` if set."""
        polygons = retain_polygons(zones.geometries[: self.row_count])
        batches = [Features(polygons, self.columns, zones.crs)]
        write_features(path, batches, select_polygon_type(polygons), crs=crs, style=_ZONE_STYLE)


class Zones:
    """Zone polygons in the CRS of a grid. They may overlap.

    Parameters
    ----------
    zones : path, GeoDataFrame or geometry
        The polygons, in any CRS.
    grid : Grid
        The job's grid.
    encoding : str, optional
        Text encoding of a Shapefile that declares none.
    allow_disjoint : bool
        Whether to accept zones that all lie outside `grid`.
    """

    def __init__(
        self,
        zones: VectorInput,
        grid: Grid,
        encoding: str | None = None,
        *,
        allow_disjoint: bool = False,
    ) -> None:
        self.grid = grid
        features = read_polygons(zones, encoding=encoding)
        aligned = features.align_to_grid(grid, allow_disjoint=allow_disjoint)
        self.features = replace(aligned, crs=grid.crs or aligned.crs)
        self._parts, self._part_zones = subdivide_polygons(self.features.geometries)
        self._tree = shapely.STRtree(self._parts)
        self._intersects_grid = bool(self._tree.query(compute_footprint(grid), "intersects").size)
        shapely.prepare(self._parts)

    def __len__(self) -> int:
        return len(self.features)

    def get_label(self, index: int) -> str:
        """Return the first text attribute of a zone, or its 1-based number."""
        values = (column[index] for column in self.features.fields.values())
        return next((value for value in values if isinstance(value, str)), f"Zone {index + 1}")

    def compute_areas(self) -> Array:
        """Return the ground area of each zone."""
        return compute_ground_areas(self.features.geometries, self.grid)

    def compute_overlaps(self, polygons: Array) -> ZoneOverlaps:
        """Return the overlaps of the zones with `polygons`, which are in map coordinates."""
        parts, part_polygons = subdivide_polygons(polygons)
        pairs = self._tree.query(parts)
        pairs = pairs[:, shapely.intersects(self._parts[pairs[1]], parts[pairs[0]])]
        overlaps, zones = parts[pairs[0]], self._parts[pairs[1]]
        is_partial = ~shapely.contains_properly(zones, overlaps)
        overlaps[is_partial] = shapely.intersection(zones[is_partial], overlaps[is_partial])
        min_area = _MIN_OVERLAP_PIXELS * abs(self.grid.transform.determinant)
        has_area = shapely.area(overlaps) > min_area
        return sum_overlaps(
            self._part_zones[pairs[1, has_area]],
            part_polygons[pairs[0, has_area]],
            compute_ground_areas(overlaps[has_area], self.grid),
        )

    def compute_observed_areas(self, engine: BlockEngine, codes: BlockStore) -> Array:
        """Return the area of each zone that is inside the grid and not nodata in `codes`."""
        footprint = np.array([compute_footprint(self.grid)])
        areas = compute_polygon_statistics(self, footprint).areas.astype(float)
        for polygons, _ in polygonise_tiles(engine, codes, [NODATA_CODE]):
            areas -= compute_polygon_statistics(self, polygons).areas
        return np.where(areas > _MIN_OBSERVED_FRACTION * self.compute_areas(), areas, 0)

    def build_table(self, columns: Mapping[str, Array], rank_column: str = "") -> ZonalTable:
        """Combine `columns` with each zone's attributes and area."""
        area_field = f"zone_{get_area_field_name(self.grid)}"
        statistics = {area_field: self.compute_areas().round(3), **columns}
        rows = slice(None if self._intersects_grid else 0)
        return ZonalTable(
            {name: values[rows] for name, values in self.features.fields.items()},
            {name: values[rows] for name, values in statistics.items()},
            rank_column,
        )


def open_zones(
    zones: VectorInput | None, grid: Grid, encoding: str | None, *, allow_disjoint: bool = False
) -> Zones | None:
    """Open an optional `zones` argument. See `Zones`."""
    return None if zones is None else Zones(zones, grid, encoding, allow_disjoint=allow_disjoint)


def sum_overlaps(zone_indices: Array, polygon_indices: Array, areas: Array) -> ZoneOverlaps:
    """Merge the entries that have the same zone and polygon."""
    stride = zone_indices.max(initial=0) + 1
    keys, key_indices = np.unique(polygon_indices * stride + zone_indices, return_inverse=True)
    return ZoneOverlaps(
        keys % stride, keys // stride, np.bincount(key_indices, areas).astype(float)
    )


def polygonise_tiles(
    engine: BlockEngine, store: BlockStore, codes: Collection[int]
) -> Iterator[tuple[Array, Array]]:
    """Yield polygons that cover the pixels with `codes`, in map coordinates, and their codes.

    The polygons are cut along a fixed grid of tiles.
    """
    windows = list(store.grid.window.split(4 * _TILE_SIZE, 4 * _TILE_SIZE))
    polygonise_block = partial(_polygonise_block_tiles, store, codes)
    return engine.collect_blocks("Polygonising", polygonise_block, store.grid, windows=windows)


def _polygonise_block_tiles(
    store: BlockStore, codes: Collection[int], block: Block
) -> tuple[Array, Array]:
    values = store.read(block.window)
    is_uniform = values.min() == values.max()
    windows = [block.window] if is_uniform else block.window.split(_TILE_SIZE, _TILE_SIZE)
    tiles = [Fragments.from_block(store, codes, None, window) for window in windows]
    polygons = np.concatenate([tile.polygonise() for tile in tiles])
    return transform_to_map(polygons, store.grid), np.concatenate([tile.codes for tile in tiles])


@dataclass(frozen=True, eq=False)
class PolygonStatistics:
    """Covered area and polygon count per zone. The statistics of several batches add up."""

    areas: Array
    counts: Array

    @classmethod
    def zeros(cls, zone_count: int) -> PolygonStatistics:
        """Return the statistics of no polygons."""
        return cls(np.zeros(zone_count), np.zeros(zone_count, int))

    @classmethod
    def from_overlaps(
        cls, overlaps: ZoneOverlaps, zone_count: int, polygon_areas: Array | None = None
    ) -> PolygonStatistics:
        """Sum the areas of `overlaps` per zone, and count the polygons.

        Without `polygon_areas` a polygon is counted in every zone that it overlaps; with them,
        only in the zones that contain the majority of its area.
        """
        zone_indices, polygon_indices, overlap_areas = overlaps
        areas = np.bincount(zone_indices, overlap_areas, zone_count)
        if polygon_areas is not None:
            is_majority = _select_majority(polygon_indices, overlap_areas, polygon_areas)
            zone_indices = zone_indices[is_majority]
        return cls(areas, np.bincount(zone_indices, minlength=zone_count))

    def __add__(self, other: PolygonStatistics) -> PolygonStatistics:
        return PolygonStatistics(self.areas + other.areas, self.counts + other.counts)


def compute_polygon_statistics(
    zones: Zones, polygons: Array, polygon_areas: Array | None = None
) -> PolygonStatistics:
    """Return `PolygonStatistics.from_overlaps` for `polygons` in map coordinates."""
    overlaps = zones.compute_overlaps(polygons)
    return PolygonStatistics.from_overlaps(overlaps, len(zones), polygon_areas)


def _select_majority(polygon_indices: Array, overlap_areas: Array, polygon_areas: Array) -> Array:
    """Return a mask of the overlaps in whose zone the polygon is counted."""
    threshold = polygon_areas[polygon_indices] / 2 + _AREA_TOLERANCE
    is_majority = overlap_areas > threshold
    # Zones may be nested, so the minority overlaps are ranked separately: if together they hold
    # the majority of a polygon, the largest of them counts it.
    minority_areas = np.where(is_majority, 0, overlap_areas)
    max_areas = np.zeros(len(polygon_areas))
    np.maximum.at(max_areas, polygon_indices, minority_areas)
    totals = np.bincount(polygon_indices, minority_areas, len(polygon_areas))
    candidates = np.flatnonzero(minority_areas == max_areas[polygon_indices])
    is_largest = np.zeros(len(overlap_areas), bool)
    is_largest[candidates[np.unique(polygon_indices[candidates], return_index=True)[1]]] = True
    return is_majority | (is_largest & (totals[polygon_indices] > threshold))


def compute_class_areas(
    engine: BlockEngine, zones: Zones, class_indices: BlockStore, class_count: int
) -> Array:
    """Return the ground area of each class in each zone, with shape (zones, classes)."""
    areas = np.zeros((len(zones), class_count))
    for polygons, codes in polygonise_tiles(engine, class_indices, range(class_count)):
        zone_indices, polygon_indices, overlap_areas = zones.compute_overlaps(polygons)
        np.add.at(areas, (zone_indices, codes[polygon_indices]), overlap_areas)
    return areas


def build_coverage_table(
    zones: Zones, statistics: PolygonStatistics, observed_areas: Array, columns: CoverageColumns
) -> ZonalTable:
    """Tabulate observed area, covered area, covered percentage and polygon count per zone."""
    unit = get_area_field_name(zones.grid)
    names = CoverageFields(
        f"zone_{unit}",
        f"{columns.observed}_{unit}",
        f"{columns.covered}_{unit}",
        columns.percent,
        columns.count,
    )
    covered_areas, percentages = _compute_coverage(statistics.areas, observed_areas)
    observed = {names.observed_area: observed_areas.round(columns.decimals)}
    coverage = {
        names.covered_area: covered_areas.round(columns.decimals),
        names.percent: percentages.round(columns.decimals),
    }
    counts = {names.polygon_count: statistics.counts}
    values = observed | (counts | coverage if columns.count_first else coverage | counts)
    return replace(zones.build_table(values, names.covered_area), coverage_fields=names)


def sum_coverage_tables(
    tables: Sequence[ZonalTable], attributes: Mapping[str, Array], polygon_counts: Array
) -> ZonalTable:
    """Sum the areas of non-empty coverage tables that have equal zones and `coverage_fields`."""
    names = tables[0].coverage_fields
    assert names is not None
    statistics: dict[str, Array] = {}
    for table in tables:
        for name, values in table.statistics.items():
            statistics[name] = statistics.get(name, 0) + np.nan_to_num(values)
    observed_areas = statistics[names.observed_area]
    _, percentages = _compute_coverage(statistics[names.covered_area], observed_areas)
    statistics = {
        name: np.where(observed_areas > 0, values, np.nan).round(3)
        for name, values in statistics.items()
    } | {
        names.zone_area: tables[-1].statistics[names.zone_area],
        names.observed_area: observed_areas.round(3),
        names.percent: percentages.round(3),
        names.polygon_count: polygon_counts,
    }
    return ZonalTable(attributes, statistics, names.covered_area, names)


def _compute_coverage(covered_areas: Array, observed_areas: Array) -> tuple[Array, Array]:
    """Return covered area and percentage. Both are NaN, not 0, in a zone with no valid pixels."""
    covered_areas = np.where(observed_areas > 0, covered_areas, np.nan)
    return covered_areas, 100 * covered_areas / np.maximum(observed_areas, 1e-300)
