"""Random training windows with geometric augmentation, read directly from the scenes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from landlens.array_types import Array
from landlens.errors import InputError
from landlens.geometry.grid import Window
from landlens.training.data.labelled_scene import LabelledScene, TrainingSample

_CELL_SIZE = 32
_INDEX_BLOCK_SIZE = 2048
_MAX_CELLS_PER_SCENE = 200_000
_MAX_OPENCV_CHANNELS = 4


@dataclass(frozen=True)
class GeometricAugmentation:
    """The random affine transform of a window. Flips and 90-degree rotations always apply."""

    # The probability of rotation, scaling and shear. Other windows are not interpolated.
    probability: float = 0.6
    max_rotation_degrees: float = 30
    scale_range: tuple[float, float] = (0.75, 1.33)
    # Anisotropic scaling and shear, as a fraction of the window size.
    max_shear: float = 0.08
    # The offset in pixels of every image but the last, relative to the labels.
    max_misregistration: float = 0
    # Whether the reflection of the scene, which fills a window beyond its edges, is labelled.
    labels_reflection: bool = False

    def sample_matrix(self, rng: np.random.Generator) -> Array:
        """Return a 2 x 2 matrix from window (column, row) offsets to scene offsets."""
        matrix = np.diag(rng.choice([-1.0, 1.0], 2))[:: rng.choice([-1, 1])]
        if rng.random() < self.probability:
            angle = math.radians(rng.uniform(-self.max_rotation_degrees, self.max_rotation_degrees))
            cosine, sine = math.cos(angle), math.sin(angle)
            rotation = np.array([[cosine, -sine], [sine, cosine]])
            shear = np.eye(2) + rng.uniform(-self.max_shear, self.max_shear, (2, 2))
            matrix = matrix @ rotation @ shear / math.exp(rng.uniform(*np.log(self.scale_range)))
        return matrix


class WindowSampler:
    """Samples windows from the labelled area of scenes.

    A window is located on a nonzero label with `foreground_probability`, and otherwise anywhere.
    `scene_weights` are relative sampling frequencies; by default they are proportional to area.
    """

    def __init__(
        self,
        scenes: Sequence[LabelledScene],
        augmentation: GeometricAugmentation | None = None,
        foreground_probability: float = 0.5,
        scene_weights: Sequence[float] | None = None,
    ) -> None:
        self.scenes = scenes
        self.augmentation = augmentation or GeometricAugmentation()
        self.foreground_probability = foreground_probability
        cells = [_find_cells(scene) for scene in scenes]
        self._labelled_index = _CellIndex([labelled for labelled, _ in cells], scene_weights)
        self._foreground_index = _CellIndex([foreground for _, foreground in cells], scene_weights)
        if not self._foreground_index.cell_count:
            raise InputError(
                "The training labels contain no foreground. Check that they overlap the images, "
                "and that not all labelled objects are in the validation data."
            )

    def sample_window(self, rng: np.random.Generator, size: int) -> TrainingSample:
        """Return new float32 images of `size` x `size`, with their labels and validity."""
        use_foreground = rng.random() < self.foreground_probability
        cell_index = self._foreground_index if use_foreground else self._labelled_index
        scene_index, corner = cell_index.sample_cell(rng)
        scene, max_offset = self.scenes[scene_index], self.augmentation.max_misregistration
        matrix = self.augmentation.sample_matrix(rng)
        radius = np.abs(matrix).sum(axis=1) * size / 2
        centre = corner + _CELL_SIZE / 2 + rng.uniform(-0.4, 0.4, 2) * size
        extent = np.array(scene.grid.shape[::-1])
        centre = np.clip(
            centre, np.minimum(radius, extent / 2), np.maximum(extent - radius, extent / 2)
        )
        column, row = np.floor(centre - radius - max_offset - 1).astype(int).tolist()
        width, height = np.ceil(2 * (radius + max_offset) + 3).astype(int).tolist()
        window = Window(row, column, height, width).intersect(scene.grid.window)
        images, labels, valid = scene.read(window)

        # An integer origin avoids interpolation for flips and 90-degree rotations.
        origin = np.round(centre - 0.5 - matrix @ np.full(2, (size - 1) / 2))
        origin -= (window.col, window.row)
        offsets = np.round(rng.uniform(-1, 1, (len(images), 2)) * max_offset)
        if rng.random() >= 0.5:
            offsets[:] = 0
        offsets[-1] = 0
        images = tuple(
            _warp_array(image, matrix, origin + offset, size).astype(np.float32, copy=False)
            for image, offset in zip(images, offsets, strict=True)
        )
        if labels.dtype == np.uint8:
            labels = _warp_array(labels.astype(np.float32), matrix, origin, size)
        else:
            labels = _warp_array(labels, matrix, origin, size, cv2.INTER_NEAREST)
        border = cv2.BORDER_REFLECT if self.augmentation.labels_reflection else cv2.BORDER_CONSTANT
        valid = _warp_array(valid.view(np.uint8), matrix, origin, size, cv2.INTER_NEAREST, border)
        return TrainingSample(images, labels, valid.view(bool))


def stack_samples(samples: Sequence[TrainingSample]) -> list[Array]:
    """Return each image as (batch, bands, rows, columns), then the labels and the validity mask."""
    images_by_date = zip(*(sample.images for sample in samples), strict=True)
    return [
        *(np.stack(images).transpose(0, 3, 1, 2) for images in images_by_date),
        np.stack([sample.labels for sample in samples]),
        np.stack([sample.valid for sample in samples]),
    ]


class _SceneCells(NamedTuple):
    # (column, row) of the top-left corners; a subsample in large scenes.
    corners: Array
    total_count: int


class _CellIndex:
    """The square cells of all scenes on which a window can be located."""

    def __init__(self, cells: Sequence[_SceneCells], scene_weights: Sequence[float] | None) -> None:
        self._corners = [scene_cells.corners for scene_cells in cells]
        counts = np.array([scene_cells.total_count for scene_cells in cells], float)
        self.cell_count = int(counts.sum())
        weights = counts if scene_weights is None else np.where(counts > 0, scene_weights, 0.0)
        self._cumulative_weights = np.cumsum(weights)

    def sample_cell(self, rng: np.random.Generator) -> tuple[int, Array]:
        """Return a scene index and the (column, row) of a cell's corner."""
        position = rng.random() * self._cumulative_weights[-1]
        scene_index = int(np.searchsorted(self._cumulative_weights, position, side="right"))
        corners = self._corners[scene_index]
        return scene_index, corners[rng.integers(len(corners))]


def _find_cells(scene: LabelledScene) -> tuple[_SceneCells, _SceneCells]:
    """Return the cells with a labelled pixel, and those with a foreground pixel."""
    # An odd step does not align with the rows of a block.
    step = max(scene.grid.window.size // _CELL_SIZE**2 // _MAX_CELLS_PER_SCENE, 1) | 1
    labelled, foreground = [], []
    for window in scene.grid.window.split(_INDEX_BLOCK_SIZE, _INDEX_BLOCK_SIZE):
        labels, valid = scene.read_labels(window)
        labelled.append(_find_block_cells(valid, window, step))
        foreground.append(_find_block_cells(valid & (labels != 0), window, step))
    return _concatenate_cells(labelled), _concatenate_cells(foreground)


def _find_block_cells(mask: Array, window: Window, step: int) -> _SceneCells:
    for axis in (0, 1):
        mask = np.logical_or.reduceat(mask, range(0, mask.shape[axis], _CELL_SIZE), axis)
    corners = np.argwhere(mask)[:, ::-1] * _CELL_SIZE + (window.col, window.row)
    return _SceneCells(corners[::step].astype(np.int32), len(corners))


def _concatenate_cells(blocks: Sequence[_SceneCells]) -> _SceneCells:
    corners = np.concatenate([block.corners for block in blocks])
    return _SceneCells(corners, sum(block.total_count for block in blocks))


def _warp_array(
    values: Array,
    matrix: Array,
    origin: Array,
    size: int,
    interpolation: int = cv2.INTER_LINEAR,
    border_mode: int = cv2.BORDER_REFLECT,
) -> Array:
    if values.ndim == 3 and values.shape[2] > _MAX_OPENCV_CHANNELS:
        boundaries = range(_MAX_OPENCV_CHANNELS, values.shape[2], _MAX_OPENCV_CHANNELS)
        groups = np.split(values, boundaries, axis=2)
        return np.concatenate([_warp_array(group, matrix, origin, size) for group in groups], 2)
    warped = cv2.warpAffine(
        values,
        np.column_stack([matrix, origin]),
        (size, size),
        flags=interpolation | cv2.WARP_INVERSE_MAP,
        borderMode=border_mode,
    )
    return warped.reshape(size, size, *values.shape[2:])
