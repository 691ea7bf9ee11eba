"""Accuracy of building polygons: per pixel, per building and by total area."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import shapely

from landlens.array_types import Array
from landlens.engine.block_engine import BlockEngine
from landlens.engine.block_store import BlockStore
from landlens.engine.blocks import Block
from landlens.engine.components.operations import polygonise_components
from landlens.evaluation.classification_metrics import ClassificationMetrics
from landlens.evaluation.pipeline import compute_classification_metrics
from landlens.evaluation.polygon_matching import match_polygons
from landlens.geometry.features import (
    Features,
    compute_footprint,
    transform_to_map,
    transform_to_pixels,
)
from landlens.geometry.geodesy import PixelAreaLattice, compute_ground_areas, get_area_field_name
from landlens.geometry.grid import Grid
from landlens.io.labels.binary_encoding import infer_binary_encoding, read_distinct_codes
from landlens.io.labels.reader import read_label_codes
from landlens.io.source import Source
from landlens.io.vector.rasterised_source import RasterisedBackend

_UNLABELLED_CODE, _BACKGROUND_CODE, _BUILDING_CODE = 0, 1, 2
_STAGE_LABEL = "Reading ground truth"


@dataclass(frozen=True, eq=False)
class ObjectMetrics:
    """Predicted buildings and their matches in the reference.

    Attributes
    ----------
    pixel_metrics : ClassificationMetrics
    reference_count : int
        The number of reference buildings within the imagery.
    reference_polygons : array of Polygon
        Those buildings, in map coordinates. Empty for metrics that are pooled over scenes.
    is_scored : ndarray of bool
        For each predicted building, whether it is on labelled pixels. The next arrays omit others.
    predicted_areas, lower_bounds, upper_bounds : ndarray of shape (buildings,)
        The area of each predicted building, and its uncertainty range.
    matched_areas : ndarray of shape (buildings,)
        The area of the matching reference building, or NaN.
    confusion_areas : ndarray of shape (2, 2)
        The confusion matrix of `pixel_metrics`, as areas.
    area_field : str
        The name of the area column, which includes the unit of all areas.
    """

    pixel_metrics: ClassificationMetrics
    reference_count: int
    reference_polygons: Array
    is_scored: Array
    predicted_areas: Array
    lower_bounds: Array
    upper_bounds: Array
    matched_areas: Array
    confusion_areas: Array
    area_field: str

    @classmethod
    def from_features(
        cls,
        engine: BlockEngine,
        batches: Iterable[Features],
        predicted: Source,
        imagery: Source,
        reference: Source,
        area_range_fields: Sequence[str],
    ) -> ObjectMetrics:
        """Score the polygons in `batches`, whose raster is `predicted`, against `reference`.

        Reference buildings where `imagery` has no data are excluded, as are predicted buildings on
        unlabelled pixels. `area_range_fields` are the columns of the lower and upper area bounds.
        """
        grid, area_field = predicted.grid, get_area_field_name(predicted.grid)
        pixel_metrics = compute_classification_metrics(engine, predicted, reference)
        mask = _decode_mask(engine, reference, grid)
        polygons = _extract_polygons(engine, reference, mask, grid)
        polygons = polygons[_sample_validity(engine, polygons, imagery)]
        # The index -1, for no match, selects the NaN.
        reference_areas = np.append(compute_ground_areas(polygons, grid), np.nan)
        tree, tables = shapely.STRtree(polygons), []
        for batch in batches:
            areas = [batch.fields[name] for name in (area_field, *area_range_fields)]
            matched_areas = reference_areas[match_polygons(batch.geometries, tree)]
            x, y = shapely.get_coordinates(shapely.point_on_surface(batch.geometries)).T
            tables.append([*areas, matched_areas, x, y])
        table = np.concatenate(tables, axis=1)
        is_scored = np.ones(table.shape[1], bool)
        if mask:
            labelled = mask.as_source(nodata=_UNLABELLED_CODE)
            is_scored = _sample_validity(engine, shapely.points(*table[4:]), labelled)
        table = table[:, is_scored]
        return cls(
            pixel_metrics,
            reference_count=len(polygons),
            reference_polygons=polygons,
            is_scored=is_scored,
            predicted_areas=table[0],
            lower_bounds=table[1],
            upper_bounds=table[2],
            matched_areas=table[3],
            confusion_areas=pixel_metrics.confusion * compute_central_pixel_area(grid),
            area_field=area_field,
        )

    def as_dict(self) -> dict[str, Any]:
        """Return the pixel, area and building metrics."""
        reference_area = float(self.confusion_areas[0].sum())
        area_error = float(self.confusion_areas[:, 0].sum()) - reference_area
        is_matched = np.isfinite(self.matched_areas)
        match_count = int(is_matched.sum())
        errors = np.abs(self.predicted_areas[is_matched] / self.matched_areas[is_matched] - 1)
        has_range = is_matched & np.isfinite(self.lower_bounds)
        is_in_range = (self.lower_bounds <= self.matched_areas) & (
            self.matched_areas <= self.upper_bounds
        )
        return {
            **self.pixel_metrics.as_dict(),
            f"true_{self.area_field}": round(reference_area, 2),
            f"area_error_{self.area_field.removeprefix('area_')}": round(area_error, 2),
            "relative_area_error": _divide(area_error, reference_area),
            "true_buildings": self.reference_count,
            "matched_buildings": match_count,
            "building_precision": _divide(match_count, len(is_matched)),
            "building_recall": _divide(match_count, self.reference_count),
            "median_building_area_error": float(np.median(errors)) if match_count else np.nan,
            "range_coverage": _divide(is_in_range.sum(), has_range.sum()),
        }


def compute_central_pixel_area(grid: Grid) -> float:
    """Return the ground area of the pixel at the centre of `grid`."""
    centre = np.array(grid.shape[::-1])[:, None] / 2
    return float(PixelAreaLattice.from_grid(grid).interpolate_areas(*centre)[0])


def extract_reference_polygons(engine: BlockEngine, reference: Source, grid: Grid) -> Array:
    """Return vector labels clipped to `grid`, or a mask's components, in map coordinates."""
    return _extract_polygons(engine, reference, _decode_mask(engine, reference, grid), grid)


def _extract_polygons(
    engine: BlockEngine, reference: Source, mask: BlockStore | None, grid: Grid
) -> Array:
    backend = reference.backends[0]
    if isinstance(backend, RasterisedBackend):
        # A dissolved feature has several buildings, and merged layers may have duplicates.
        parts = shapely.get_parts(transform_to_map(backend.geometries, backend.grid))
        _, unique_indices = np.unique(shapely.to_wkb(shapely.normalize(parts)), return_index=True)
        polygons = shapely.intersection(parts[np.sort(unique_indices)], compute_footprint(grid))
        return polygons[shapely.area(polygons) > 0]
    assert mask is not None
    batches = polygonise_components(engine, mask, [_BUILDING_CODE])
    return np.concatenate([transform_to_map(batch.polygons, grid) for batch in batches])


def _decode_mask(engine: BlockEngine, reference: Source, grid: Grid) -> BlockStore | None:
    """Recode a raster reference as unlabelled, background or building. None for vector labels."""
    if isinstance(reference.backends[0], RasterisedBackend):
        return None
    block_values = engine.collect_blocks(
        _STAGE_LABEL, partial(_read_block_values, reference), grid, sources=[reference]
    )
    encoding = infer_binary_encoding(reference, set().union(*block_values))
    decode_block = partial(_decode_block, reference, encoding)
    return engine.map_blocks(_STAGE_LABEL, decode_block, grid, sources=[reference])


def _read_block_values(reference: Source, block: Block) -> list[int]:
    return read_distinct_codes(reference, block.grid, block.window)


def _decode_block(reference: Source, encoding: dict[int, int], block: Block) -> Array:
    codes, valid = read_label_codes(reference, block.grid, block.window)
    decoded = np.full(codes.shape, _UNLABELLED_CODE, np.uint8)
    for value, is_positive in encoding.items():
        decoded[valid & (codes == value)] = _BUILDING_CODE if is_positive else _BACKGROUND_CODE
    return decoded


def _sample_validity(engine: BlockEngine, geometries: Array, source: Source) -> Array:
    """Return whether `source` is valid at an interior point of each geometry."""
    points = shapely.point_on_surface(transform_to_pixels(geometries, source.grid))
    cols, rows = shapely.get_coordinates(points).astype(int).T
    find_points = partial(_find_valid_points, source, cols, rows)
    indices = engine.collect_blocks(_STAGE_LABEL, find_points, source.grid, sources=[source])
    return np.isin(np.arange(len(geometries)), np.concatenate(list(indices)))


def _find_valid_points(source: Source, cols: Array, rows: Array, block: Block) -> Array:
    """Return the indices of the points that are inside `block` and on valid pixels."""
    window = block.window
    y, x = rows - window.row, cols - window.col
    indices = np.flatnonzero((y >= 0) & (y < window.height) & (x >= 0) & (x < window.width))
    if not indices.size:
        return indices
    return indices[source.read_stored(window=window).valid[y[indices], x[indices]]]


def _divide(numerator: float, denominator: float) -> float:
    return float(numerator / denominator) if denominator else np.nan
