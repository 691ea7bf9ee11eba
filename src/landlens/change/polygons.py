"""The fields of change polygons, and conversions between the polygons and rasters."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from functools import partial

import numpy as np
import shapely

from landlens.array_types import Array
from landlens.change.change_types import ChangeType
from landlens.change.postprocessing import REJECTION_OFFSETS
from landlens.engine.block_engine import BlockEngine
from landlens.engine.block_store import BlockStore
from landlens.engine.blocks import Block
from landlens.engine.components.fragments import NODATA_CODE
from landlens.engine.components.operations import polygonise_components
from landlens.geometry.extent import compute_enclosing_window
from landlens.geometry.features import Features, transform_to_map, transform_to_pixels
from landlens.geometry.geodesy import compute_ground_areas, get_area_field_name
from landlens.geometry.grid import Grid
from landlens.geometry.rasterisation import rasterise_geometries
from landlens.io.vector.feature_store import FeatureStore
from landlens.workflow.polygons.schema import REASON_FIELD

TYPE_FIELD, SCORE_FIELD = "change_type", "mean_score"
AREA_DECIMALS = 4
# The change type and the rejection reason of each code of `ChangeMap.codes`.
_CODE_MEANINGS = {
    code + offset: (code.label, reason)
    for reason, offset in {"": 0, **REJECTION_OFFSETS}.items()
    for code in ChangeType
}
_TILE_SIZE = 1024


def create_features(polygons: Array, grid: Grid, fields: Mapping[str, Array]) -> Features:
    """Return `polygons`, which are in map coordinates, with their ground areas and `fields`."""
    areas = compute_ground_areas(polygons, grid).round(AREA_DECIMALS)
    return Features(polygons, {get_area_field_name(grid): areas, **fields}, grid.crs)


def add_fields(features: Features, fields: Mapping[str, Array]) -> Features:
    """Return `features` with `fields` appended or replaced."""
    return replace(features, fields={**features.fields, **fields})


def polygonise_change(
    engine: BlockEngine, codes: BlockStore, score: BlockStore
) -> Iterator[Features]:
    """Yield one polygon per component of `codes`, which has the format of `ChangeMap.codes`."""
    for components in polygonise_components(engine, codes, list(_CODE_MEANINGS), score):
        meanings = [_CODE_MEANINGS[code] for code in components.codes.tolist()]
        labels, reasons = np.array(meanings, object).reshape(-1, 2).T
        fields = {
            SCORE_FIELD: components.means[:, 0].astype(float).round(4),
            TYPE_FIELD: labels,
            REASON_FIELD: reasons,
        }
        yield create_features(transform_to_map(components.polygons, codes.grid), codes.grid, fields)


def create_type_label(text: str) -> str:
    """Return `text` in the spelling of `change_type`: lower-case words joined by underscores."""
    return re.sub(r"[\s_\-]+", "_", text.strip().lower())


def normalise_types(features: Features, labels: Collection[str]) -> Features:
    """Correct the spelling of the types that a user has typed, such as "Building new"."""
    texts = features.fields[TYPE_FIELD].tolist()
    types = [label if (label := create_type_label(text)) in labels else text for text in texts]
    return add_fields(features, {TYPE_FIELD: np.array(types, object)})


def rasterise_change(engine: BlockEngine, polygons: FeatureStore, mask: BlockStore) -> BlockStore:
    """Return 1 inside `polygons` and 0 elsewhere, with the nodata of `mask`."""
    return engine.map_blocks("Rasterising", partial(_rasterise_block, polygons, mask), mask.grid)


def count_polygon_codes(
    engine: BlockEngine, polygons: Array, store: BlockStore, code_count: int
) -> Array:
    """Count the pixels of each code in each of `polygons`, which are in map coordinates.

    `store` has the shape (bands, rows, columns), and the result (polygons, bands, `code_count`).
    Higher codes are ignored. A pixel of several polygons is counted in the smallest.
    """
    grid = store.grid
    band_count = len(store.read(compute_enclosing_window(0, 0, 1, 1)))
    counts = np.zeros((len(polygons), band_count, code_count), np.int32)
    polygons = transform_to_pixels(polygons, grid)
    tree, tasks = shapely.STRtree(polygons), []
    for window in grid.window.split(_TILE_SIZE, _TILE_SIZE):
        indices = tree.query(shapely.box(window.col, window.row, window.right, window.bottom))
        if len(indices):
            indices = indices[np.lexsort((indices, -shapely.area(polygons[indices])))]
            tasks.append((indices, (Block(grid, window), polygons[indices])))
    count_tile = partial(_count_tile_codes, store, code_count)
    results = engine.map_items("Measuring", count_tile, [task for _, task in tasks])
    for (indices, _), tile_counts in zip(tasks, results, strict=True):
        counts[indices] += tile_counts
    return counts


def _count_tile_codes(store: BlockStore, code_count: int, task: tuple[Block, Array]) -> Array:
    block, polygons = task
    # A polygon that contains no pixel centre takes the pixel of a point inside it.
    is_small = shapely.area(polygons) < 1
    geometries = np.where(is_small, shapely.point_on_surface(polygons), polygons)
    numbers = np.arange(1, len(polygons) + 1, dtype=np.int32)
    labels = rasterise_geometries(geometries, numbers, block.window)
    is_inside = labels > 0
    offsets = (labels[is_inside] - 1) * code_count
    counts = [
        np.bincount((offsets + codes)[codes < code_count], minlength=len(polygons) * code_count)
        for codes in store.read(block.window)[:, is_inside]
    ]
    return np.reshape(counts, (-1, len(polygons), code_count)).swapaxes(0, 1)


def _rasterise_block(store: FeatureStore, mask: BlockStore, block: Block) -> Array:
    polygons = store.query_window(block.window).geometries
    codes = rasterise_geometries(polygons, np.ones(len(polygons), np.uint8), block.window)
    return np.where(mask.read(block.window) == NODATA_CODE, np.uint8(NODATA_CODE), codes)
