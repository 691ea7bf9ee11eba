"""The source photo of each cell of a true orthophoto, with occlusion by the surface model."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import cv2
import numpy as np

from landlens.array_types import Array
from landlens.engine.block_engine import BlockEngine
from landlens.engine.block_store import BlockStore
from landlens.engine.blocks import Block
from landlens.geometry.grid import Window
from landlens.orthomosaic.compositing.seamlines import NO_PHOTO, Seamlines, compute_cell_window
from landlens.orthomosaic.inputs.photo_metadata import Photo
from landlens.orthomosaic.reconstruction.camera_model import CameraPoses, convert_to_points
from landlens.orthomosaic.reconstruction.scene_model import SceneModel
from landlens.orthomosaic.surface import kernels
from landlens.orthomosaic.surface.dense_surface import DenseSurface

# Added to the squared tangent of the view angle, in increasing order of precedence.
_SEAMLINE_COST, _OCCLUSION_COST, _UNMATCHED_COST = -10, 100, 1000
# In cells: the enlargement of roofs for projection, and the clearance that a ray should have.
_SURFACE_MARGIN, _CLEARANCE = 1, 5
# In cell sizes. Noise in the surface does not occlude.
_OCCLUSION_TOLERANCE = 4
# The length of the longest occlusion, in long sides of a photo.
_MAX_OCCLUSION_LENGTH = 0.25


class CandidateView(NamedTuple):
    """A photo, and the bounds of its footprint in the cells of the surface."""

    photo_index: int
    photo: Photo
    pose: CameraPoses
    window: Window
    is_matched: bool


class SurfacePatch:
    """The surface in a window, with enough context to find the occlusions in it."""

    def __init__(self, surface: DenseSurface, window: Window) -> None:
        self._surface, self._window = surface, window
        self._radius = round(_MAX_OCCLUSION_LENGTH * surface.footprint_length)
        padded = window.pad(self._radius)
        elevations = surface.store.read(padded.pad(_CLEARANCE), fill=-np.inf)[0]

        def dilate_surface(radius: int) -> Array:
            dilated = cv2.dilate(elevations, np.ones((2 * radius + 1,) * 2, np.uint8))
            return np.ascontiguousarray(dilated[padded.to_slices(padded.pad(_CLEARANCE))])

        # A roof that is too small in the surface would be painted on the ground beside it.
        # One that is too large keeps its outline.
        self._elevations, self._envelope = map(dilate_surface, (_SURFACE_MARGIN, _CLEARANCE))

    def project_cells(self, view: CandidateView, cells: Array) -> tuple[Array, Array]:
        """Return the image points of (n, 2) rows and columns, and their offsets to the camera."""
        mapping = self._surface.mapping
        rows, columns = (cells + np.add(self._window[:2], 0.5)).T
        elevations = self._elevations[*(cells + self._radius).T]
        points = convert_to_points(mapping.compute_positions(columns, rows), elevations)
        column, row = mapping.compute_pixel_coordinates(view.pose.centres)
        offsets = np.column_stack([row - rows, column - columns, view.pose.centres[2] - elevations])
        return view.pose.project_points(points), offsets

    def grade_occlusions(self, cells: Array, offsets: Array) -> Array:
        """Return 0 for a clear ray along `offsets`, 1 for a near miss and 2 for an occlusion."""
        tolerance = _OCCLUSION_TOLERANCE * self._surface.mapping.grid.transform.a
        cells, grades = np.ascontiguousarray(cells + self._radius), np.zeros(len(cells), int)
        for grade, surface, first_step in (
            (1, self._envelope, 2 * _CLEARANCE),
            (2, self._elevations, 1),
        ):
            visible = np.ones(len(cells), bool)
            steps = first_step, self._radius
            kernels.trace_rays(surface, cells, offsets, steps, tolerance, visible)
            grades[~visible] = grade
        return grades


def list_candidate_views(scene: SceneModel, surface: DenseSurface) -> list[CandidateView]:
    return [
        CandidateView(
            index,
            scene.photos[index],
            scene.poses[index],
            compute_cell_window(scene, index, surface.cell_size),
            bool(scene.is_matched[index]),
        )
        for index in scene.used_indices.tolist()
    ]


def select_views(
    engine: BlockEngine, surface: DenseSurface, seamlines: Seamlines, views: Sequence[CandidateView]
) -> BlockStore:
    """Return the photo index of each cell: that of the seamlines, unless it is occluded there."""
    select = partial(_select_block_views, surface, seamlines, views)
    return engine.map_blocks("Finding occlusions", select, surface.mapping.grid, plane_count=40)


def _select_block_views(
    surface: DenseSurface, seamlines: Seamlines, views: Sequence[CandidateView], block: Block
) -> Array:
    window = block.window
    patch = SurfacePatch(surface, window)
    rows, columns = np.mgrid[window.row : window.bottom, window.col : window.right] + 0.5
    preferred = seamlines.get_photo_indices(columns * surface.cell_size, rows * surface.cell_size)
    photo_indices, costs = np.full(window.shape, NO_PHOTO, np.int16), np.full(window.shape, np.inf)

    def apply_view(view: CandidateView, mask: Array, base_cost: float) -> None:
        """Assign `view` to the cells of `mask` at which it has the lowest cost so far."""
        overlap = view.window.intersect(window)
        rows, columns = overlap.to_slices(window)
        cells = np.argwhere(mask[rows, columns]) + np.array([rows.start, columns.start])
        image_points, offsets = patch.project_cells(view, cells)
        distances = np.hypot(offsets[:, 0], offsets[:, 1]) * surface.mapping.grid.transform.a
        new_costs = (distances / offsets[:, 2]) ** 2 + base_cost
        new_costs += 0 if view.is_matched else _UNMATCHED_COST
        # The margin keeps all pixels of the cell inside the photo.
        margin = 2 / surface.footprint_length + 2 / view.photo.long_side
        is_candidate = view.photo.compute_border_distances(image_points) > margin
        is_candidate &= new_costs < costs[*cells.T]
        cells, new_costs = cells[is_candidate], new_costs[is_candidate]
        new_costs += _OCCLUSION_COST * patch.grade_occlusions(cells, offsets[is_candidate])
        is_better = new_costs < costs[*cells.T]
        costs[*cells[is_better].T] = new_costs[is_better]
        photo_indices[*cells[is_better].T] = view.photo_index

    views = [view for view in views if view.window.intersect(window).size]
    for view in views:
        apply_view(view, preferred == view.photo_index, _SEAMLINE_COST)
    is_unresolved = (costs >= 0) & (preferred != NO_PHOTO)
    for view in views:
        apply_view(view, is_unresolved, 0)
    return photo_indices
