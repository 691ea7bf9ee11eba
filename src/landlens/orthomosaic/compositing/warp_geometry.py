"""The cells that each photo contributes to the mosaic, and their coordinates in that photo."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import cv2
import numpy as np

from landlens.array_types import Array
from landlens.engine.block_engine import BlockEngine
from landlens.engine.block_store import BlockStore
from landlens.geometry.grid import Window
from landlens.orthomosaic.compositing.seamlines import (
    NO_PHOTO,
    Seamlines,
    compute_cell_centres,
    compute_cell_window,
)
from landlens.orthomosaic.compositing.view_selection import (
    CandidateView,
    SurfacePatch,
    list_candidate_views,
    select_views,
)
from landlens.orthomosaic.reconstruction.camera_model import CameraPoses
from landlens.orthomosaic.reconstruction.scene_model import GroundMapping, SceneModel
from landlens.orthomosaic.surface.dense_surface import DenseSurface

# In cells of the surface.
_FEATHER_RADIUS = 4


class WarpGeometry(NamedTuple):
    """One photo's contribution. The arrays have one entry per cell of `cell_window`."""

    cell_window: Window
    # The cells to render.
    mask: Array
    # Defined in `mask` and in the cells adjacent to it, and NaN elsewhere.
    image_points: Array
    weights: Array


class WarpPlan(NamedTuple):
    """By photo index, a picklable function that computes its geometry in a worker."""

    # In mosaic pixels.
    cell_size: int
    geometries: dict[int, Callable[[], WarpGeometry]]


def plan_terrain_warp(scene: SceneModel, seamlines: Seamlines) -> WarpPlan:
    """Drape the photos on the terrain model."""
    geometries: dict[int, Callable[[], WarpGeometry]] = {}
    cell_size, full_window = seamlines.cell_size, Window(0, 0, *seamlines.photo_indices.shape)
    for index in np.intersect1d(scene.used_indices, seamlines.photo_indices).tolist():
        window = compute_cell_window(scene, index, cell_size)
        mask = seamlines.photo_indices[window.to_slices(full_window)] == index
        geometries[index] = partial(
            _compute_terrain_geometry, scene.mapping, scene.poses[index], cell_size, window, mask
        )
    return WarpPlan(cell_size, geometries)


def plan_surface_warp(
    engine: BlockEngine, scene: SceneModel, seamlines: Seamlines, surface: DenseSurface
) -> WarpPlan:
    """Project the photos onto the surface model, each where it is not occluded."""
    views = list_candidate_views(scene, surface)
    selection = select_views(engine, surface, seamlines, views)
    selected = {
        index
        for window in selection.iterate_windows()
        for index in np.unique(selection.read(window)).tolist()
    }
    geometries: dict[int, Callable[[], WarpGeometry]] = {
        view.photo_index: partial(_compute_surface_geometry, surface, selection, view)
        for view in views
        if view.photo_index in selected
    }
    return WarpPlan(surface.cell_size, geometries)


def _crop_to_mask(window: Window, mask: Array, padding: int) -> tuple[Window, Array]:
    """Return the padded bounding window of `mask`, and the mask in it as float32."""
    left, top, width, height = cv2.boundingRect(mask.view(np.uint8))
    cropped = np.pad(mask[top : top + height, left : left + width], padding).astype(np.float32)
    return Window(window.row + top, window.col + left, height, width).pad(padding), cropped


def _dilate_mask(mask: Array, radius: int) -> Array:
    return cv2.dilate(mask.astype(np.uint8), np.ones((2 * radius + 1,) * 2, np.uint8)) > 0


def _compute_terrain_geometry(
    mapping: GroundMapping, pose: CameraPoses, cell_size: int, window: Window, mask: Array
) -> WarpGeometry:
    window, mask = _crop_to_mask(window, mask, padding=2)
    # Smoothing removes the staircase of the cells; rescaling limits blending to about one cell.
    weights = (cv2.GaussianBlur(mask, (3, 3), 0.7) - 0.25) * 2
    points = mapping.compute_ground_points(*compute_cell_centres(window, cell_size))
    image_points = pose.project_points(points).astype(np.float32)
    return WarpGeometry(
        window, _dilate_mask(mask, 2), image_points, np.maximum(weights, 0.3 * mask)
    )


def _compute_surface_geometry(
    surface: DenseSurface, selection: BlockStore, view: CandidateView
) -> WarpGeometry:
    is_selected = selection.read(view.window, fill=NO_PHOTO) == view.photo_index
    window, selected = _crop_to_mask(view.window, is_selected, padding=_FEATHER_RADIUS + 1)
    weights = np.maximum(cv2.blur(selected, (2 * _FEATHER_RADIUS + 1,) * 2), 0.1 * selected)
    mask = weights > 0.05
    is_inside = np.zeros(window.shape, bool)
    is_inside[selection.grid.window.pad(1).intersect(window).to_slices(window)] = True
    patch, cells = SurfacePatch(surface, window), np.argwhere(_dilate_mask(mask, 1) & is_inside)
    image_points = np.full((*window.shape, 2), np.nan, np.float32)
    image_points[*cells.T], offsets = patch.project_cells(view, cells)
    # Beyond its own cells, a photo is blended in only where it is not occluded.
    is_feathered = selected[*cells.T] == 0
    cells, offsets = cells[is_feathered], offsets[is_feathered]
    mask[*cells.T] &= patch.grade_occlusions(cells, offsets) == 0
    return WarpGeometry(window, mask & is_inside, image_points, weights * mask)
