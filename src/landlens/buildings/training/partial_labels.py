"""Restricting incomplete polygon labels, so that unlabelled buildings are not background."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import shapely

from landlens.buildings.extraction.extractor import BuildingExtractor
from landlens.buildings.parameters import LabelCoverage
from landlens.buildings.training.calibration import extract_scene_polygons
from landlens.evaluation.polygon_matching import compute_polygon_overlaps
from landlens.geometry.extent import compute_enclosing_window
from landlens.geometry.features import Features, transform_to_map, transform_to_pixels
from landlens.io.area_of_interest import AreaMask
from landlens.io.vector.rasterised_source import create_rasterised_source
from landlens.training.data.labelled_scene import LabelledScene

# Distances in model pixels. Pixels within the background radius of a polygon count as labelled.
_BACKGROUND_RADIUS = 30
_CONTEXT_RADIUS = 32
_EAVES_RADIUS = 3
_HIGH_CONFIDENCE = 0.8
# Labels are partial if a larger fraction of the high-confidence building area has no polygon.
_MAX_UNLABELLED_FRACTION = 0.3


def mask_unlabelled_area(
    scene: LabelledScene, extractor: BuildingExtractor, coverage: LabelCoverage
) -> LabelledScene:
    """Return `scene` with labels only near its polygons, or unchanged if they are complete."""
    if coverage == "complete":
        return scene
    predicted, references = extract_scene_polygons(extractor, scene)
    if not len(references):
        return scene  # an empty label file means that there are no buildings
    polygons = transform_to_pixels(predicted.geometries, scene.grid)
    references = transform_to_pixels(references, scene.grid)
    labelled_roofs = shapely.union_all(references)
    overlaps = compute_polygon_overlaps(polygons, references)
    areas = shapely.area(polygons)
    overlap_areas = np.bincount(overlaps.polygon_indices, overlaps.areas, len(polygons))
    is_unlabelled = overlap_areas < 0.5 * areas
    is_confident = predicted.fields["confidence"] > _HIGH_CONFIDENCE
    # A model with low recall on the labels cannot show that they are complete.
    has_high_recall = overlaps.areas.sum() > 0.5 * labelled_roofs.area
    unlabelled_area = areas[is_confident & is_unlabelled].sum()
    is_complete = unlabelled_area <= _MAX_UNLABELLED_FRACTION * areas[is_confident].sum()
    if coverage == "auto" and has_high_recall and is_complete:
        return scene

    background = labelled_roofs.buffer(_BACKGROUND_RADIUS, quad_segs=2)
    shapely.prepare(background)
    unlabelled_roofs = polygons[is_unlabelled & shapely.intersects(background, polygons)]
    background -= shapely.union_all(shapely.buffer(unlabelled_roofs, _EAVES_RADIUS, quad_segs=2))
    valid_area = transform_to_map(np.array([background | labelled_roofs]), scene.grid)
    features = Features(valid_area, {}, scene.grid.crs, scene.name)
    mask = AreaMask(create_rasterised_source(features, scene.grid))
    window = compute_enclosing_window(*labelled_roofs.bounds)
    window = window.pad(_BACKGROUND_RADIUS + _CONTEXT_RADIUS).intersect(scene.grid.window)
    return replace(scene, labels=scene.labels.add_mask(mask)).crop(window, scene.name)
