"""What one scene adds to the scenes of a batch that were completed before it.

Ground belongs to the first scene that has valid pixels there. A later scene contributes the
fragments of its polygons outside that ground, linked to the fragments that they continue.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from landlens.array_types import Array
from landlens.engine.atomic_files import save_arrays
from landlens.engine.block_store import BlockStore
from landlens.engine.blocks import Block
from landlens.engine.components.fragments import NODATA_CODE
from landlens.errors import InputError
from landlens.evaluation.object_metrics import ObjectMetrics, compute_central_pixel_area
from landlens.evaluation.pipeline import compute_classification_metrics
from landlens.evaluation.polygon_matching import compute_polygon_overlaps
from landlens.geometry.crs import LONLAT, transform_points
from landlens.geometry.extent import compute_overlap_window
from landlens.geometry.features import Features, compute_footprint
from landlens.geometry.geodesy import WGS84, compute_centre_lonlat, compute_ground_areas
from landlens.geometry.grid import Grid, Window
from landlens.geometry.polygon_overlay import subtract_polygons
from landlens.io.reader import open_source
from landlens.io.source import Source
from landlens.io.vector.rasterised_source import create_rasterised_source
from landlens.workflow.job import BatchSpecification, ScenePolygons
from landlens.workflow.job_context import JobContext
from landlens.workflow.polygons.layer import PolygonLayer, add_group_sums
from landlens.workflow.polygons.scene_fragments import cut_fragments
from landlens.workflow.polygons.zone_join import ZoneJoin, get_category_column
from landlens.workflow.zonal_statistics import ZonalTable, polygonise_tiles

# The two sets of fragments in a scene's file.
PREDICTED, REFERENCE = "predicted", "reference"
# Ground truth is clipped exactly at a scene's edge, unlike regularised detections.
_REFERENCE_SEAM_TOLERANCE = 0.1


class SceneMerger:
    """The completed scenes of a batch. Each has a file of arrays in `cache_directory`.

    Parameters
    ----------
    output_directory : Path
        Contains the subdirectory of each scene.
    cache_directory : Path
    specification : BatchSpecification
    """

    def __init__(
        self, output_directory: Path, cache_directory: Path, specification: BatchSpecification
    ) -> None:
        self._output_directory, self._cache_directory = output_directory, cache_directory
        self._specification = specification
        self._names: list[str] = []
        self._spheres = np.empty((0, 4))

    def get_path(self, name: str) -> Path:
        """Return the file with the contribution of the scene `name`."""
        return self._cache_directory / f"{name}.npz"

    def register_scene(self, name: str) -> None:
        """Make a completed scene a possible neighbour of those that follow."""
        if (path := self.get_path(name)).exists():
            with np.load(path) as arrays:
                self._spheres = np.vstack([self._spheres, arrays["sphere"]])
            self._names.append(name)

    def merge_scene(
        self, name: str, context: JobContext, scene: ScenePolygons, metrics: Mapping[str, Any]
    ) -> tuple[dict[str, float], ZonalTable | None]:
        """Save the contribution of a scene. Return its additive totals and its zonal table."""
        layer, grid = scene.layer, scene.layer.export.grid
        sphere = _compute_bounding_sphere(grid)
        distances = np.linalg.norm(self._spheres[:, :3] - sphere[:3], axis=1)
        indices = np.flatnonzero(distances <= self._spheres[:, 3] + sphere[3])
        map_paths = {
            self._names[index]: self._output_directory
            / self._names[index]
            / layer.export.schema.map_file
            for index in indices
        }
        neighbours = {key: open_source(path, collar=False) for key, path in map_paths.items()}
        shared_ground = _find_shared_ground(context, grid, neighbours)

        polygons = Features.concatenate(list(layer.iterate_counted_batches()))
        category_field = layer.export.schema.category_field
        categories = polygons.fields[category_field] if category_field else None
        previous = self._load_fragments(PREDICTED, neighbours, grid)
        geometries, fragment_arrays = cut_fragments(
            layer,
            shared_ground,
            previous,
            polygons.geometries,
            layer.export.schema.seam_tolerance,
            categories,
        )
        fragments = _scale_fragments(polygons, geometries, layer)
        fragment_arrays["areas"] = fragments.fields[layer.export.area_field]
        arrays = {f"{PREDICTED}_{key}": values for key, values in fragment_arrays.items()}
        if scene.truth is not None:
            arrays |= _score_pixels(context, scene, metrics["scores"], shared_ground)
        if (object_metrics := scene.object_metrics) is not None:
            previous_references = self._load_fragments(REFERENCE, neighbours, grid)
            references, fragment_arrays = cut_fragments(
                layer,
                shared_ground,
                previous_references,
                object_metrics.reference_polygons,
                _REFERENCE_SEAM_TOLERANCE,
            )
            arrays |= {f"{REFERENCE}_{key}": values for key, values in fragment_arrays.items()}
            arrays |= _compare_fragments(
                object_metrics, name, fragments, previous, references, grid
            )
        table = None
        if layer.zones is not None:
            zone_join = ZoneJoin(layer.zones, layer.export)
            overlaps = zone_join.add_batch(fragments)
            arrays |= {f"zone_{key}": values for key, values in overlaps._asdict().items()}
            table = layer.zonal_table
            if len(shared_ground) or (fragments.geometries != polygons.geometries).any():
                codes = _mark_shared_ground(context, layer.nodata_codes, shared_ground, neighbours)
                table = zone_join.build_table(layer.zones.compute_observed_areas(context, codes))
        # A scene that adds no ground is never a neighbour, which keeps repeated scenes linear.
        footprint = np.array([compute_footprint(grid)])
        new_ground = subtract_polygons(footprint, shared_ground)[0]
        sphere *= 1 if new_ground.area > 1e-9 * footprint[0].area else np.nan
        is_majority = np.array(layer.export.schema.count_majority)
        save_arrays(self.get_path(name), sphere=sphere, count_majority=is_majority, **arrays)
        return self._sum_totals(fragments, layer), table

    def _load_fragments(self, role: str, neighbours: Mapping[str, Source], grid: Grid) -> Features:
        """Return the fragments of `neighbours` in the CRS of `grid`."""
        fields = {
            "scene": np.empty(0, str),
            "index": np.empty(0, int),
            "category": np.empty(0, str),
        }
        batches = [Features(np.empty(0, object), fields)]
        for name, map_source in neighbours.items():
            with np.load(self.get_path(name)) as arrays:
                indices = np.flatnonzero(arrays.get(f"{role}_exists", []))
                if len(indices):
                    fragments = shapely.get_parts(shapely.from_wkb(arrays[f"{role}_wkb"].tobytes()))
                    fields = {
                        "scene": np.full(len(indices), name),
                        "index": indices,
                        "category": arrays[f"{role}_categories"][indices],
                    }
                    batches.append(
                        Features(fragments, fields, map_source.grid.crs).to_crs(grid.crs)
                    )
        return Features.concatenate(batches)

    def _sum_totals(self, fragments: Features, layer: PolygonLayer) -> dict[str, float]:
        """Return the values of those summary keys that are sums over the polygons."""
        area_field, category_field = layer.export.area_field, layer.export.schema.category_field
        areas, area_by_name = (
            fragments.fields[area_field],
            dict.fromkeys(layer.area_by_category, 0.0),
        )
        if category_field:
            add_group_sums(area_by_name, fragments.fields[category_field], areas)
        area_by_name[self._specification.area_prefix] = float(areas.sum())
        totals = {get_category_column(key, area_field): area for key, area in area_by_name.items()}
        for key in self._specification.totals.keys() & fragments.fields.keys():
            totals[key] = float(
                np.nansum(fragments.fields[key] * fragments.fields["counted_fraction"])
            )
        return totals


@dataclass(frozen=True, eq=False)
class _ExclusionMask:
    """A `ValidityMask` that is False where `excluded` is non-zero."""

    excluded: Source

    def read_valid(self, grid: Grid, window: Window) -> Array:
        return self.excluded.read_stored(grid, window).values[0] == 0

    def compute_fingerprint(self) -> str:
        return self.excluded.compute_fingerprint()


def _compute_bounding_sphere(grid: Grid) -> Array:
    """Return the centre (x, y, z) and radius of a sphere around `grid`, or NaN if unlocated."""
    if not grid.is_georeferenced:
        return np.full(4, np.nan)
    xs, ys = grid.sample_boundary(5)
    points = np.column_stack([xs, ys, np.full(len(xs), 1e3 * WGS84.a)])  # remote from the Earth
    if compute_centre_lonlat(grid) is not None:
        lons, lats = np.radians(transform_points(xs, ys, grid.crs, LONLAT))
        directions = [np.cos(lats) * np.cos(lons), np.cos(lats) * np.sin(lons), np.sin(lats)]
        points = WGS84.a * np.column_stack(directions)
    centre = points.mean(axis=0)
    return np.append(centre, 1.05 * np.linalg.norm(points - centre, axis=1).max())


def _find_shared_ground(context: JobContext, grid: Grid, neighbours: Mapping[str, Source]) -> Array:
    """Return polygons that cover the part of `grid` in which any neighbour is valid."""
    batches = [np.empty(0, object)]
    for name, map_source in neighbours.items():
        if (window := compute_overlap_window(grid, map_source.grid)).size:
            read_validity, stage = partial(_read_validity, map_source), _name_stage("valid", [name])
            valid = context.map_blocks(
                "Merging", read_validity, map_source.grid.crop(window), name=stage
            )
            for polygons, _ in polygonise_tiles(context, valid, [1]):
                batches.append(
                    Features(polygons, {}, map_source.grid.crs).to_crs(grid.crs).geometries
                )
    return np.concatenate(batches)


def _read_validity(source: Source, block: Block) -> Array:
    return source.read_stored(block.grid, block.window).valid.astype(np.uint8)


def _name_stage(label: str, scene_names: Iterable[str]) -> str:
    """Return a cache key that depends on the neighbours, which may differ in a resumed batch."""
    return label + hashlib.sha256(ascii(list(scene_names)).encode()).hexdigest()[:16]


def _create_exclusion_mask(polygons: Array, grid: Grid) -> _ExclusionMask:
    return _ExclusionMask(
        create_rasterised_source(Features(polygons, {}), grid, allow_disjoint=True)
    )


def _mark_shared_ground(
    context: JobContext, codes: BlockStore, shared_ground: Array, neighbours: Mapping[str, Source]
) -> BlockStore:
    """Return a copy of `codes` with NODATA_CODE on `shared_ground`."""
    mark_block = partial(_mark_block, codes, _create_exclusion_mask(shared_ground, codes.grid))
    return context.map_blocks(
        "Merging", mark_block, codes.grid, name=_name_stage("own", neighbours)
    )


def _mark_block(codes: BlockStore, mask: _ExclusionMask, block: Block) -> Array:
    valid = mask.read_valid(block.grid, block.window)
    return np.where(valid, codes.read(block.window), np.uint8(NODATA_CODE))


def _scale_fragments(polygons: Features, fragments: Array, layer: PolygonLayer) -> Features:
    """Return `fragments` with their areas, and as fractions of the original polygons."""
    area_field, correction = layer.export.area_field, layer.correction
    fractions = shapely.area(fragments) / np.maximum(shapely.area(polygons.geometries), 1e-300)
    areas = polygons.fields[area_field] * fractions
    if correction is not None:
        fractions = shapely.area(fragments) / shapely.area(correction.features.geometries)
    fields = {**polygons.fields, area_field: areas, "counted_fraction": fractions}
    return replace(polygons, geometries=fragments, fields=fields)


def _score_pixels(
    context: JobContext, scene: ScenePolygons, scores: Mapping[str, Any], shared_ground: Array
) -> dict[str, Array]:
    """Return the confusion matrix of the scene outside `shared_ground`."""
    confusion, grid = np.array(scores["confusion_matrix"]), scene.map_source.grid
    if len(shared_ground) and scene.truth is not None:
        predicted = scene.map_source.add_mask(_create_exclusion_mask(shared_ground, grid))
        confusion = np.zeros_like(confusion)
        # The inputs were scored once already, so the only error is that no pixel remains.
        with suppress(InputError):
            confusion = compute_classification_metrics(context, predicted, scene.truth).confusion
    return {"confusion": confusion, "confusion_areas": confusion * compute_central_pixel_area(grid)}


def _compare_fragments(
    metrics: ObjectMetrics,
    scene_name: str,
    fragments: Features,
    previous: Features,
    references: Array,
    grid: Grid,
) -> dict[str, Array]:
    """Return the arrays that give the accuracy by polygon once the fragments are joined."""
    # A corrected polygon of a previous scene may extend into this one.
    polygons = np.concatenate([fragments.geometries, previous.geometries])
    indices, reference_indices, overlap_areas = compute_polygon_overlaps(polygons, references)
    reference_areas = compute_ground_areas(references, grid)
    ground_ratios = reference_areas[reference_indices] / shapely.area(references[reference_indices])
    bounds = np.full((2, len(fragments)), np.nan)
    bounds[:, metrics.is_scored] = metrics.lower_bounds, metrics.upper_bounds
    return {
        "is_scored": metrics.is_scored,
        "lower_bounds": bounds[0] * fragments.fields["counted_fraction"],
        "upper_bounds": bounds[1] * fragments.fields["counted_fraction"],
        f"{REFERENCE}_areas": reference_areas,
        "pair_scenes": np.append(np.full(len(fragments), scene_name), previous.fields["scene"])[
            indices
        ],
        "pair_targets": np.append(np.arange(len(fragments)), previous.fields["index"])[indices],
        "pair_reference_indices": reference_indices,
        "pair_areas": overlap_areas * ground_ratios,
    }
