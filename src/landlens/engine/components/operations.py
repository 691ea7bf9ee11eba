"""Operations on complete connected components, however many blocks they span.

The input is a uint8 block store of codes in which 255 is nodata. A component is a 4-connected set
of pixels with the same code.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import shapely

from landlens import limits
from landlens.array_types import Array
from landlens.engine.block_engine import BlockEngine
from landlens.engine.block_store import BlockStore
from landlens.engine.blocks import Block
from landlens.engine.components import kernels
from landlens.engine.components.fragments import (
    BlockBoundaryLabels,
    FragmentMerger,
    Fragments,
    merge_fragments,
)
from landlens.geometry.geodesy import PixelAreaLattice
from landlens.geometry.grid import Window

ColumnTable = dict[str, Array]
_BATCH_SIZE = 20_000


@dataclass(frozen=True, eq=False)
class Components:
    """Properties of connected components, one array element per component."""

    codes: Array
    pixel_counts: Array
    # Square metres, or pixels on a grid with no scale.
    areas: Array
    # Whether it touches the scene boundary or nodata, so that its true extent is unknown.
    is_truncated: Array
    # Shape (components, bands): means of the `values` raster.
    means: Array
    # Polygons in pixel coordinates. Empty except from `polygonise_components`.
    polygons: Array

    @classmethod
    def from_table(cls, table: Mapping[str, Array], pixel_areas: PixelAreaLattice) -> Components:
        statistics = table["statistics"]
        pixel_counts = statistics[:, kernels.PIXEL_COUNT]
        centroid = (
            statistics[:, kernels.COLUMN_SUM] / pixel_counts,
            statistics[:, kernels.ROW_SUM] / pixel_counts,
        )
        return cls(
            table["codes"],
            pixel_counts,
            pixel_counts * pixel_areas.interpolate_areas(*centroid),
            statistics[:, kernels.NODATA_EDGE_COUNT] > 0,
            # Rounding to float32 removes the dependence on summation order.
            (table["sums"] / pixel_counts[:, None]).astype(np.float32),
            table.get("polygons", np.empty(0, object)),
        )

    def __len__(self) -> int:
        return len(self.codes)


def recode_components(
    engine: BlockEngine,
    label: str,
    store: BlockStore,
    codes: Collection[int],
    rule: Callable[[Components], Array],
    values: BlockStore | None = None,
) -> BlockStore:
    """Return a copy of `store` in which `rule` assigns new codes to the components of `codes`.

    `values` is the raster whose means the rule receives in `Components.means`.
    """
    find_fragments = partial(Fragments.from_block, store, codes, values)
    compute_codes = partial(_apply_rule, rule, PixelAreaLattice.from_grid(store.grid))
    merger, tables, block_slices, count = FragmentMerger(), [], {}, 0
    for window, boundary_labels, table in engine.collect_blocks(
        label, partial(_find_boundary_fragments, find_fragments), store.grid
    ):
        size = len(table["codes"])
        merger.add_block(window, boundary_labels.relabel(count + np.arange(size)))
        tables.append(table)
        block_slices[window] = slice(count, count + size)
        count += size
    labels = merger.pop_component_labels(count)
    boundary_codes = compute_codes(merge_fragments(labels, _concatenate_tables(tables)))[labels]
    recode_block = partial(
        _recode_block,
        store,
        find_fragments,
        compute_codes,
        {w: boundary_codes[s] for w, s in block_slices.items()},
    )
    return engine.map_blocks(label, recode_block, store.grid)


def fill_holes(engine: BlockEngine, store: BlockStore, max_area: float) -> BlockStore:
    """Set enclosed components of code 0 to 1 if their area is at most `max_area`."""
    return recode_components(engine, "Filling holes", store, [0], partial(_is_small_hole, max_area))


def remove_small_components(
    engine: BlockEngine,
    store: BlockStore,
    min_area: float,
    values: BlockStore | None = None,
    min_mean: float = 0,
) -> BlockStore:
    """Set components of code 1 to 0 if below `min_area`, or below `min_mean` in `values`."""
    rule = partial(_is_large_enough, min_area, min_mean)
    return recode_components(engine, "Filtering by area", store, [1], rule, values)


def polygonise_components(
    engine: BlockEngine, store: BlockStore, codes: Collection[int], values: BlockStore | None = None
) -> Iterator[Components]:
    """Yield at least one batch of components with polygons, holding one block row in memory.

    Components are ordered by bottom row, then by first pixel, for any block size.
    """
    pixel_areas = PixelAreaLattice.from_grid(store.grid)
    find_fragments = partial(_polygonise_block, partial(Fragments.from_block, store, codes, values))
    merger, count = FragmentMerger(), 0
    tables: list[ColumnTable] = []
    for window, boundary_labels, table in engine.collect_blocks(
        "Polygonising", find_fragments, store.grid
    ):
        merger.add_block(window, boundary_labels.relabel(count + np.arange(len(table["codes"]))))
        tables.append(table)
        count += len(table["codes"])
        if window.right < store.grid.width:
            continue
        fragments, labels = _concatenate_tables(tables), merger.pop_component_labels(count)
        bottom_labels = np.concatenate(list(merger.previous_row.values()))
        is_incomplete = np.isin(labels, labels[bottom_labels[bottom_labels >= 0]])
        complete = _merge_polygons(_select_rows(fragments, ~is_incomplete), labels[~is_incomplete])
        for start in range(0, max(len(complete["codes"]), 1), _BATCH_SIZE):
            batch = _select_rows(complete, slice(start, start + _BATCH_SIZE))
            polygons = shapely.normalize(shapely.from_wkb(batch["polygons"]))
            yield Components.from_table({**batch, "polygons": polygons}, pixel_areas)

        new_labels = np.append(np.cumsum(is_incomplete) - 1, -1)
        merger.previous_row = {
            column: new_labels[edge] for column, edge in merger.previous_row.items()
        }
        _, first_indices, group_indices = np.unique(
            labels[is_incomplete], return_index=True, return_inverse=True
        )
        tables, count = [_select_rows(fragments, is_incomplete)], int(is_incomplete.sum())
        merger.add_links(np.arange(count), first_indices[group_indices])


def compute_code_areas(
    engine: BlockEngine, store: BlockStore, polygonised_codes: Collection[int] = ()
) -> Array:
    """Return the area of each of the 256 codes, in square metres or, without a scale, in pixels.

    The number of components of `polygonised_codes` is checked against `limits.POLYGONS` here,
    because polygonisation is much slower.
    """
    measure_block = partial(
        _measure_block, store, PixelAreaLattice.from_grid(store.grid), list(polygonised_codes)
    )
    # Fixed windows, so that the sum's rounding does not depend on the block size.
    windows = list(store.grid.window.split(1024, 1024))
    areas, count = np.zeros(256), 0
    for block_areas, components in engine.collect_blocks(
        "Measuring", measure_block, store.grid, windows=windows
    ):
        areas, count = areas + block_areas, count + components
        limits.POLYGONS.validate_count(count, "The result", is_partial_count=True)
    return areas


def _measure_block(
    store: BlockStore, pixel_areas: PixelAreaLattice, counted_codes: list[int], block: Block
) -> tuple[Array, int]:
    """Return the area per code, and the number of complete components of `counted_codes`."""
    fragments = Fragments.from_block(store, range(256), None, block.window)
    areas = np.bincount(
        fragments.codes, Components.from_table(_build_table(fragments), pixel_areas).areas, 256
    )
    return areas, int(
        np.isin(
            np.delete(fragments.codes, fragments.boundary_labels.get_boundary_labels()),
            counted_codes,
        ).sum()
    )


def _is_small_hole(max_area: float, components: Components) -> Array:
    return (components.areas <= max_area) & ~components.is_truncated


def _is_large_enough(min_area: float, min_mean: float, components: Components) -> Array:
    return (components.areas >= min_area * (1 - 1e-9)) & (components.means >= min_mean).all(axis=1)


def _build_table(fragments: Fragments) -> ColumnTable:
    return {"codes": fragments.codes, "statistics": fragments.statistics, "sums": fragments.sums}


def _select_rows(table: ColumnTable, selection: Array | slice) -> ColumnTable:
    return {name: column[selection] for name, column in table.items()}


def _concatenate_tables(tables: Sequence[ColumnTable]) -> ColumnTable:
    return {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}


def _apply_rule(
    rule: Callable[[Components], Array], pixel_areas: PixelAreaLattice, table: ColumnTable
) -> Array:
    return rule(Components.from_table(table, pixel_areas)).astype(np.uint8)


def _find_boundary_fragments(
    find_fragments: Callable[[Window], Fragments], block: Block
) -> tuple[Window, BlockBoundaryLabels, ColumnTable]:
    """Return only fragments that continue into other blocks, which bounds memory."""
    fragments = find_fragments(block.window)
    get_boundary_labels = fragments.boundary_labels.get_boundary_labels()
    boundary_labels = fragments.boundary_labels.relabel(
        np.searchsorted(get_boundary_labels, np.arange(len(fragments)))
    )
    return block.window, boundary_labels, _select_rows(_build_table(fragments), get_boundary_labels)


def _recode_block(
    store: BlockStore,
    find_fragments: Callable[[Window], Fragments],
    compute_codes: Callable[[ColumnTable], Array],
    boundary_codes: Mapping[Window, Array],
    block: Block,
) -> Array:
    fragments = find_fragments(block.window)
    codes = compute_codes(_build_table(fragments))
    codes[fragments.boundary_labels.get_boundary_labels()] = boundary_codes[block.window]
    output = store.read(block.window)
    kernels.fill_runs(output, fragments.runs, codes)
    return output


def _polygonise_block(
    find_fragments: Callable[[Window], Fragments], block: Block
) -> tuple[Window, BlockBoundaryLabels, ColumnTable]:
    fragments = find_fragments(block.window)
    polygons = fragments.polygonise()
    # Polygons are buffered as WKB until the row ends, in a quarter of the memory.
    columns = {"polygons": shapely.to_wkb(polygons), "bottom_row": shapely.bounds(polygons)[:, 3]}
    return block.window, fragments.boundary_labels, {**_build_table(fragments), **columns}


def _merge_polygons(fragments: ColumnTable, labels: Array) -> ColumnTable:
    components = merge_fragments(labels, fragments)
    order = np.argsort(labels, kind="stable")
    starts = np.flatnonzero(np.diff(labels[order], prepend=-1))
    sizes = np.diff(starts, append=len(order))
    polygons = fragments["polygons"][order[starts]]
    for label in np.flatnonzero(sizes > 1):
        members = fragments["polygons"][order[starts[label] : starts[label] + sizes[label]]]
        polygons[label] = _remove_collinear_vertices(
            shapely.union_all(shapely.from_wkb(members))
        ).wkb
    components["polygons"] = polygons
    bottom_rows = np.maximum.reduceat(fragments["bottom_row"][order], starts)
    return _select_rows(
        components, np.lexsort((components["statistics"][:, kernels.FIRST_PIXEL], bottom_rows))
    )


def _remove_collinear_vertices(polygon: shapely.Polygon) -> shapely.Polygon:
    """Remove the vertices that block boundaries introduce into straight edges."""
    rings = []
    for ring in shapely.get_rings(polygon):
        points = shapely.get_coordinates(ring)[:-1]
        is_corner = (np.roll(points, 1, axis=0) != np.roll(points, -1, axis=0)).all(axis=1)
        rings.append(points[is_corner])
    return shapely.Polygon(rings[0], rings[1:])
