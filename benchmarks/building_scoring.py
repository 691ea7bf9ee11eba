"""Scores of a building model's final polygons on labelled chips."""

import tempfile
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import rasterio.features
import shapely

from benchmarks.building_sites import SHARED_WALL, UNLABELLED, Chip
from benchmarks.harness import DATA
from landlens import measure_buildings
from landlens.buildings.area_uncertainty import fit_range_scale
from landlens.buildings.extraction.extractor import BuildingExtractor
from landlens.buildings.extraction.preprocessing import select_model_grid
from landlens.buildings.parameters import ExtractionOptions
from landlens.demo.synthetic.haze import add_haze
from landlens.engine.block_engine import BlockEngine
from landlens.evaluation.polygon_matching import match_polygons
from landlens.geometry.features import Features, transform_to_pixels
from landlens.geometry.rasterisation import rasterise_geometries
from landlens.io.formats.arrays import create_array_source
from landlens.models.model import Model

_CLOUD_FRACTION = 0.007


@dataclass
class SiteEvaluation:
    """Results for one site. Areas are in pixels of the image."""

    iou: float
    area_error: float
    # The fraction of the labelled pixels that is predicted as roof.
    roof_fraction: float
    predicted_count: int
    reference_count: int
    match_count: int
    # Rows: area, reference area and uncertainty of each match that no image edge truncates.
    matches: np.ndarray

    def compute_coverage(self, range_scale: float) -> float:
        """Return the fraction of the matches whose interval contains the reference area."""
        areas, reference_areas, uncertainties = self.matches
        return float(
            np.mean(np.abs(np.log(reference_areas / areas)) <= range_scale * uncertainties)
        )


def add_cloud(image: np.ndarray) -> np.ndarray:
    """Return a 10-bit copy with a cloud nine times as bright in one corner."""
    cloudy = image.astype(np.uint16) * 4
    size = round((_CLOUD_FRACTION * image[0].size) ** 0.5)
    cloudy[:, :size, :size] = 9000 + np.random.default_rng(0).integers(0, 500, (3, size, size))
    return cloudy


def darken_image(image: np.ndarray) -> np.ndarray:
    return (image * 0.15 + 1).astype(np.uint8)


def add_seeded_haze(image: np.ndarray) -> np.ndarray:
    return add_haze(image, np.random.default_rng(0))


def extract_chip_buildings(model: Model, chip: Chip, **options: object) -> Features:
    """Return the polygons in pixel coordinates. `options` are fields of `ExtractionOptions`."""
    extractor = BuildingExtractor(model, ExtractionOptions(**options))
    image = create_array_source(chip.image, chip.grid)
    with (
        tempfile.TemporaryDirectory() as directory,
        BlockEngine(Path(directory), workers=1, quiet=True) as engine,
    ):
        segmentation = extractor.segment_roofs(engine, image, select_model_grid(image, model)[0])
        batches = extractor.extract_polygons(engine, segmentation, chip.grid)
        buildings = Features.concatenate(list(batches))
    return Features(transform_to_pixels(buildings.geometries, chip.grid), buildings.fields)


def trace_reference_polygons(chip: Chip) -> np.ndarray:
    """Return the labelled buildings in pixel coordinates."""
    labels = chip.label_buildings()
    shapes = rasterio.features.shapes(labels, labels > 0)
    return np.array([shapely.geometry.shape(geometry) for geometry, _ in shapes], object)


def evaluate_site(
    model: Model,
    chips: Sequence[Chip],
    degrade: Callable[[np.ndarray], np.ndarray] | None = None,
    **options: object,
) -> SiteEvaluation:
    """Pool the scores of `chips`, after applying `degrade` to each image."""
    counts, matches = np.zeros(7, int), []
    for chip in chips:
        image = degrade(chip.image) if degrade else chip.image
        buildings = extract_chip_buildings(model, chip._replace(image=image), **options)
        polygons, references = buildings.geometries, trace_reference_polygons(chip)
        is_labelled = chip.mask != UNLABELLED
        codes = np.ones(len(polygons), np.uint8)
        predicted = rasterise_geometries(polygons, codes, chip.grid.window)[is_labelled] > 0
        expected = chip.mask[is_labelled] >= SHARED_WALL
        indices = match_polygons(polygons, references)
        is_complete = (indices >= 0) & ~buildings.fields["cut_by_edge"]
        matches.append(
            [
                shapely.area(polygons[is_complete]),
                shapely.area(references[indices[is_complete]]),
                buildings.fields["area_uncertainty"][is_complete],
            ]
        )
        pixel_counts = [mask.sum() for mask in (predicted & expected, predicted, expected)]
        object_counts = [len(polygons), len(references), (indices >= 0).sum()]
        counts += [*pixel_counts, predicted.size, *object_counts]
    overlap, predicted_area, expected_area, labelled_area, *object_counts = counts.tolist()
    return SiteEvaluation(
        overlap / max(predicted_area + expected_area - overlap, 1),
        predicted_area / max(expected_area, 1) - 1,
        predicted_area / labelled_area,
        *object_counts,
        np.concatenate(matches, axis=1),
    )


def evaluate_drone_scene(model: str | Path, name: str) -> dict[str, float]:
    """Return the scores of `measure_buildings`, with its defaults, on a full-resolution scene."""
    image = DATA / f"buildings/scenes/{name}.tif"
    truth = image.with_suffix(".geojson")
    return measure_buildings(image, model=model, truth=truth, workers=1, quiet=True).scores


def compute_mean_iou(evaluations: Iterable[SiteEvaluation]) -> float:
    return float(np.mean([site.iou for site in evaluations]))


def compute_median_area_error(evaluations: Iterable[SiteEvaluation]) -> float:
    return float(np.median([abs(site.area_error) for site in evaluations]))


def fit_site_range_scale(evaluations: Iterable[SiteEvaluation]) -> float:
    return fit_range_scale(*np.concatenate([site.matches for site in evaluations], axis=1))
