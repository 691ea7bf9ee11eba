"""The elevations that each stereo pair measures, cached as layers on the grid of the surface."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import shapely

from landlens.array_types import Array
from landlens.engine.atomic_files import has_arrays, load_arrays, save_arrays, write_array
from landlens.geometry.grid import Window
from landlens.orthomosaic.compositing.exposure_compensation import ExposureModel, compute_gains
from landlens.orthomosaic.inputs.photo_metadata import Photo, compute_cache_key, downsample_image
from landlens.orthomosaic.matching.sift_features import rank_within_groups
from landlens.orthomosaic.reconstruction.camera_model import CameraPoses
from landlens.orthomosaic.reconstruction.scene_model import GroundMapping, SceneModel
from landlens.orthomosaic.surface.stereo_matching import (
    StereoView,
    compute_matching_bands,
    match_pyramid,
)
from landlens.orthomosaic.surface.stereo_pairs import StereoPair, select_stereo_pairs
from landlens.workflow.job_context import JobContext

# The downsampling factors of the pyramid. The first level only bounds the depths. The second
# matches foliage and weak texture, and fills the gaps of the last.
_PYRAMID_FACTORS = 4, 2, 1
_GAIN_GRID_SIZE = 16
# The weight of a match on blank ground. That of a well-correlated one is 1.
_MIN_MATCH_WEIGHT = 0.45
# Fractions of the flying height: the nearest surface, and the search below the lowest ground.
_MIN_RELATIVE_DEPTH, _DEPTH_MARGIN = 0.35, 0.03


class PairTask(NamedTuple):
    """The inputs of one pair, and the location of its layers."""

    poses: CameraPoses
    image_paths: list[Path]
    min_depth: float
    max_depth: float
    # The bounds of the overlap, in cells of the finest level.
    window: Window
    checkpoint_path: Path

    def get_layer(self, factor: int) -> tuple[Window, Path]:
        """Return the window and the file of the elevations and weights at one level."""
        window = Window(*(n // factor for n in self.window))
        return window.pad(1), self.checkpoint_path.with_suffix(f".{factor}.npy")


def match_pairs(
    context: JobContext,
    scene: SceneModel,
    exposure: ExposureModel,
    mapping: GroundMapping,
    cell_size: int,
    stereo_size: int,
) -> list[PairTask]:
    """Match the photos at a long side of `stereo_size`, onto cells of `cell_size` mosaic pixels."""
    pairs, directory = select_stereo_pairs(scene), context.create_cache_directory("stereo")
    paired_indices = sorted({index for pair in pairs for index in pair[:2]})
    photos = [(scene.photos[index], exposure.coefficients[index]) for index in paired_indices]
    prepare = partial(_prepare_pyramid, directory, stereo_size)
    list(context.map_items("Preparing stereo", prepare, photos))
    lowest = _find_lowest_elevations(scene)
    tasks = [_build_pair_task(scene, pair, lowest, cell_size, directory) for pair in pairs]
    list(context.map_items("Matching stereo pairs", partial(_match_pair, mapping), tasks))
    return tasks


def _get_image_path(directory: Path, photo: Photo) -> Path:
    return directory / f"{compute_cache_key(photo.name)}.npz"


def _prepare_pyramid(directory: Path, long_side: int, task: tuple[Photo, Array]) -> None:
    """Cache the matching bands of a photo. `task` is the photo and its gain coefficients."""
    photo, coefficients = task
    if has_arrays(path := _get_image_path(directory, photo)):
        return
    image, levels = photo.reload_image(long_side), {}
    fractions = np.moveaxis(np.indices((_GAIN_GRID_SIZE,) * 2)[::-1] + 0.5, 0, -1) / _GAIN_GRID_SIZE
    gains = compute_gains(
        coefficients, photo.normalise_pixels(fractions * (photo.width, photo.height))
    )
    for factor in _PYRAMID_FACTORS:
        size = photo.compute_scaled_size(long_side // factor)
        rgb = downsample_image(image, size) * cv2.resize(gains, size)
        levels[str(factor)] = compute_matching_bands(rgb)
    save_arrays(path, **levels)


def _find_lowest_elevations(scene: SceneModel) -> Array:
    """Return a low quantile of the elevations of the tie points in each photo."""
    reconstruction = scene.reconstruction
    photo_indices, point_indices = reconstruction.observations[:2]
    elevations = reconstruction.points[point_indices, 2]
    ranks = rank_within_groups(photo_indices, elevations)
    is_selected = ranks == reconstruction.observation_counts[photo_indices] // 50
    lowest = np.full(len(scene.photos), np.inf)
    lowest[photo_indices[is_selected]] = elevations[is_selected]
    return lowest


def _build_pair_task(
    scene: SceneModel, pair: StereoPair, lowest_elevations: Array, cell_size: int, directory: Path
) -> PairTask:
    indices = np.array(pair[:2])
    flying_height = float(scene.flying_heights[indices].mean())
    # Tie points miss many treetops, but hardly any low ground.
    lowest = min(
        scene.mapping.compute_ground_points(*shapely.get_coordinates(pair.overlap).T)[:, 2].min(),
        lowest_elevations[indices].min(),
    )
    left, top, right, bottom = (int(bound // cell_size) for bound in pair.overlap.bounds)
    return PairTask(
        scene.poses[indices],
        [_get_image_path(directory, scene.photos[index]) for index in indices],
        _MIN_RELATIVE_DEPTH * flying_height,
        float(scene.poses.centres[indices, 2].max() - lowest + _DEPTH_MARGIN * flying_height),
        Window(top, left, bottom - top + 1, right - left + 1),
        directory / f"pair{pair.first_index}_{pair.second_index}.npz",
    )


def _match_pair(mapping: GroundMapping, task: PairTask) -> None:
    """Cache the layers of one pair."""
    if has_arrays(task.checkpoint_path):
        return
    left, right = (load_arrays(path, *map(str, _PYRAMID_FACTORS)) for path in task.image_paths)
    levels = [
        (StereoView(task.poses[0], left_image), StereoView(task.poses[1], right_image))
        for left_image, right_image in zip(left, right, strict=True)
    ]
    _, *matches = match_pyramid(levels, task.min_depth, task.max_depth)
    for factor, (points, correlations) in zip(_PYRAMID_FACTORS[1:], matches, strict=True):
        window, path = task.get_layer(factor)
        level_mapping = replace(mapping, grid=mapping.grid.downsample(factor))
        write_array(path, _rasterise_points(points, correlations, level_mapping, window))
    save_arrays(task.checkpoint_path)


def _rasterise_points(
    points: Array, correlations: Array, mapping: GroundMapping, window: Window
) -> Array:
    """Return the elevations and weights of `points` on `window`. An empty cell has weight 0."""
    columns, rows = mapping.compute_pixel_coordinates(points)
    columns, rows = columns - window.col, rows - window.row
    inside = (columns >= 0) & (columns < window.width) & (rows >= 0) & (rows < window.height)
    cells = rows[inside].astype(int), columns[inside].astype(int)
    layer = np.zeros((2, *window.shape), np.float32)
    layer[0] = -np.inf
    layer[0, *cells] = points[inside, 2]
    layer[1, *cells] = (2 * correlations[inside] - 0.5).clip(_MIN_MATCH_WEIGHT, 1)
    # Where points are sparser than cells, the median fills the cells between them.
    medians = np.array([cv2.medianBlur(band, 3) for band in layer])
    return np.where(layer[1] > 0, layer, medians)
