"""Fitting the post-processing of a trained network: the area range and the correlation test."""

from __future__ import annotations

import tempfile
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import shapely

from landlens.array_types import Array
from landlens.buildings.area_uncertainty import fit_range_scale
from landlens.buildings.extraction.correlation_test import CorrelationTest
from landlens.buildings.extraction.extractor import BuildingExtractor
from landlens.buildings.parameters import ExtractionOptions
from landlens.engine.block_engine import BlockEngine
from landlens.evaluation.object_metrics import extract_reference_polygons
from landlens.evaluation.polygon_matching import compute_polygon_overlaps, match_polygons
from landlens.geometry.features import Features
from landlens.models.card_details import BuildingDetails
from landlens.models.model import Model
from landlens.training.data.labelled_scene import LabelledScene

# With fewer matched buildings, the 90th percentile of the area error is unreliable.
_MIN_MATCH_COUNT = 30
_MAX_SCENE_COUNT = 40


def calibrate_model(
    model: Model, training: Sequence[LabelledScene], validation: Sequence[LabelledScene]
) -> BuildingDetails:
    """Return the model's details, updated with the values that the scenes can determine.

    The area range requires validation scenes: training errors would underestimate it. The
    correlation test falls back to the training scenes.
    """
    details = model.card.building_details
    if not (validation or details.feature_count):
        return details
    extractor = BuildingExtractor(model, ExtractionOptions(correlation=False))
    tables = [
        _compare_with_reference(extractor, scene)
        for scene in _select_largest_scenes(validation or training)
    ]
    columns = {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}
    is_matched = np.isfinite(columns["reference_area"]) & ~columns["cut_by_edge"]
    if validation and is_matched.sum() >= _MIN_MATCH_COUNT:
        range_scale = fit_range_scale(
            *(columns[name][is_matched] for name in ("area", "reference_area", "area_uncertainty"))
        )
        details = replace(details, range_scale=round(range_scale, 3))
    if details.feature_count:
        overlap_areas = columns["overlap_area"]
        test = CorrelationTest.fit(
            columns["features"], overlap_areas, columns["area"] - overlap_areas
        )
        details = replace(details, correlation_test=asdict(test) if test else None)
    return details


def extract_scene_polygons(
    extractor: BuildingExtractor, scene: LabelledScene
) -> tuple[Features, Array]:
    """Return the predicted buildings in the labelled area, and the reference polygons."""
    image = replace(scene.images[0], masks=scene.images[0].masks + scene.labels.masks)
    with (
        tempfile.TemporaryDirectory(prefix="landlens-") as directory,
        BlockEngine(Path(directory), workers=1, quiet=True) as engine,
    ):
        segmentation = extractor.segment_roofs(engine, image, scene.grid)
        batches = list(extractor.extract_polygons(engine, segmentation, scene.grid))
        references = extract_reference_polygons(engine, scene.labels, scene.grid)
    return Features.concatenate(batches), references


def _select_largest_scenes(scenes: Sequence[LabelledScene]) -> list[LabelledScene]:
    largest = sorted(scenes, key=lambda scene: -scene.grid.window.size)[:_MAX_SCENE_COUNT]
    return [scene for scene in largest if scene.read(scene.grid.window).valid.any()]


def _compare_with_reference(extractor: BuildingExtractor, scene: LabelledScene) -> dict[str, Array]:
    """Return one row per predicted building. Areas are in pixels, because map units can differ."""
    predicted, references = extract_scene_polygons(extractor, scene)
    polygons, reference_tree = predicted.geometries, shapely.STRtree(references)
    overlaps = compute_polygon_overlaps(polygons, reference_tree)
    overlap_areas = np.bincount(overlaps.polygon_indices, overlaps.areas, len(polygons))
    # An unmatched polygon has the index -1, which selects the appended NaN.
    reference_areas = np.append(shapely.area(references), np.nan)
    pixel_area = abs(scene.grid.transform.determinant)
    return {
        **predicted.fields,
        "area": shapely.area(polygons) / pixel_area,
        "overlap_area": overlap_areas / pixel_area,
        "reference_area": reference_areas[match_polygons(polygons, reference_tree)] / pixel_area,
    }
