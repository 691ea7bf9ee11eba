"""Seamline selection: the source photo of each cell of the mosaic.

Photos are added one at a time to a coarse raster of cells, and a minimum cut selects the cells
that each one replaces (after Kwatra et al., 2003). A seam is inexpensive where the photos are
similar, as on the ground, and expensive across roofs, whose relief displacement differs between
photos. Near-nadir views are preferred.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import cv2
import numpy as np
import shapely
from scipy import sparse
from scipy.sparse import csgraph

from landlens.array_types import Array
from landlens.engine.progress import track_progress
from landlens.geometry.grid import Window
from landlens.orthomosaic.compositing.exposure_compensation import ExposureModel, compute_gains
from landlens.orthomosaic.reconstruction.camera_model import convert_to_positions, sample_image
from landlens.orthomosaic.reconstruction.scene_model import SceneModel
from landlens.orthomosaic.reconstruction.tie_points import MIN_TRIANGULATION_ANGLE

NO_PHOTO = -1
_FOOTPRINT_PADDING_CELLS = 2
_CELLS_PER_LONG_SIDE = 96
_SAMPLES_PER_AXIS = 3
# A seam costs 1 per cell where the colour difference equals the mean brightness.
_SEAM_LENGTH_COST = 0.02
_OFF_NADIR_COST = 0.15
_UNMATCHED_PHOTO_COST = 1.0
_ELEVATED_OBJECT_COST = 0.6
# `maximum_flow` requires integer capacities.
_CAPACITY_SCALE = 400
# Slices of each cell and its neighbour to the right, and of each cell and the one below.
_NEIGHBOUR_SLICES: tuple[tuple[Any, Any], ...] = (
    (np.s_[:, :-1], np.s_[:, 1:]),
    (np.s_[:-1], np.s_[1:]),
)


@dataclass(frozen=True, eq=False)
class Seamlines:
    """A raster of photo indices whose cell (0, 0) starts at mosaic pixel (0, 0)."""

    # In mosaic pixels.
    cell_size: int
    # `NO_PHOTO` where no photo covers the cell.
    photo_indices: Array

    def get_photo_indices(self, columns: Array, rows: Array) -> Array:
        """Return the photo index at mosaic pixel coordinates."""
        max_indices = np.array(self.photo_indices.shape) - 1
        cells = np.column_stack([rows.ravel(), columns.ravel()]) // self.cell_size
        return self.photo_indices[*cells.astype(int).clip(0, max_indices).T].reshape(columns.shape)


class _CellImage(NamedTuple):
    """One photo, or the current composite, resampled to cells."""

    # (rows, columns, samples) uint8: several RGB samples per cell.
    colours: Array
    # The data cost of each cell; infinite where there is no image.
    costs: Array
    # The density of tie points above the terrain, in [0, 1].
    elevated_density: Array


def compute_cell_window(scene: SceneModel, photo_index: int, cell_size: int) -> Window:
    """Return the padded bounding window of a photo's footprint, in cells."""
    bounds = shapely.bounds(scene.footprints[photo_index]) // cell_size
    left, top, right, bottom = bounds.astype(int).tolist()
    window = Window(top, left, bottom - top + 1, right - left + 1).pad(_FOOTPRINT_PADDING_CELLS)
    return window.intersect(scene.grid.downsample(cell_size).window)


def compute_cell_centres(window: Window, cell_size: int) -> tuple[Array, Array]:
    """Return the mosaic (columns, rows) of the centres of the cells in `window`."""
    rows, columns = np.mgrid[window.row : window.bottom, window.col : window.right]
    return (columns + 0.5) * cell_size, (rows + 0.5) * cell_size


def find_seamlines(scene: SceneModel, exposure: ExposureModel, quiet: bool) -> Seamlines:
    """Assign each cell of the mosaic to one photo."""
    used_indices = scene.used_indices
    footprint_lengths = scene.pixel_sizes * scene.priors.get_tag_values("long_side")
    length_px = np.median(footprint_lengths[used_indices]) / scene.grid.transform.a
    cell_size = max(round(length_px / _CELLS_PER_LONG_SIDE), 1)
    full_window = scene.grid.downsample(cell_size).window
    shape = full_window.shape
    photo_indices = np.full(shape, NO_PHOTO, np.int16)
    composite = _CellImage(
        np.zeros((*shape, 3 * _SAMPLES_PER_AXIS**2), np.uint8),
        np.full(shape, np.inf, np.float32),
        np.zeros(shape, np.float32),
    )
    # The costs of the existing seams to the right of each cell and below it.
    seam_costs = np.zeros((2, *shape), np.float32)
    elevated_points = _select_elevated_points(scene)
    for index in track_progress(used_indices, len(used_indices), "Finding seamlines", quiet):
        window = compute_cell_window(scene, index, cell_size)
        slices = window.to_slices(full_window)
        new = _resample_to_cells(scene, exposure, elevated_points, index, window, cell_size)
        old = _CellImage(*(layer[slices] for layer in composite))
        is_assigned = _assign_cells(old, new, seam_costs[:, *slices])
        photo_indices[slices][is_assigned] = index
        for old_layer, new_layer in zip(old, new, strict=True):
            old_layer[is_assigned] = new_layer[is_assigned]
    return Seamlines(cell_size, photo_indices)


def _select_elevated_points(scene: SceneModel) -> Array:
    reconstruction = scene.reconstruction
    points = reconstruction.points[reconstruction.triangulation_angles > MIN_TRIANGULATION_ANGLE]
    heights = points[:, 2] - scene.terrain.interpolate_elevations(convert_to_positions(points))
    return points[heights > 0.03 * np.median(reconstruction.flying_heights[scene.used_indices])]


def _resample_to_cells(
    scene: SceneModel,
    exposure: ExposureModel,
    elevated_points: Array,
    photo_index: int,
    window: Window,
    cell_size: int,
) -> _CellImage:
    pose, photo, n = scene.poses[photo_index], scene.photos[photo_index], _SAMPLES_PER_AXIS
    ground_points = scene.mapping.compute_ground_points(*compute_cell_centres(window, cell_size))
    image_points = pose.project_points(ground_points).astype(np.float32)
    sample_points = cv2.resize(image_points, None, fx=n, fy=n)
    colours = sample_image(scene.load_preview(photo_index), sample_points)
    colours = colours.reshape(window.height, n, window.width, n, 3).swapaxes(1, 2)
    colours = (
        colours * compute_gains(exposure.coefficients[photo_index], image_points)[:, :, None, None]
    )
    colours = colours.clip(0, 255).astype(np.uint8).reshape(*window.shape, -1)

    offsets = ground_points - pose.centres
    costs = _OFF_NADIR_COST * (offsets[..., 0] ** 2 + offsets[..., 1] ** 2) / offsets[..., 2] ** 2
    if not scene.is_matched[photo_index]:
        costs += _UNMATCHED_PHOTO_COST
    # Cells on the image border are only partly covered, so any other photo is preferred there.
    distances = photo.compute_border_distances(image_points) * _CELLS_PER_LONG_SIDE
    costs = np.where(distances > 1, costs, np.where(distances > -1, costs + 10 - distances, np.inf))

    radius = 2 * abs(offsets[..., 2]).max()
    nearby = elevated_points[abs(convert_to_positions(elevated_points) - pose.positions) < radius]
    columns, rows = scene.mapping.compute_pixel_coordinates(
        scene.terrain.back_project(pose, pose.project_points(nearby))
    )
    extent = (window.row, window.bottom), (window.col, window.right)
    counts = np.histogram2d(rows / cell_size, columns / cell_size, window.shape, extent)[0]
    return _CellImage(colours, costs, np.minimum(cv2.GaussianBlur(counts, (0, 0), 1.5) * 15, 1))


def _assign_cells(old: _CellImage, new: _CellImage, seam_costs: Array) -> Array:
    """Return the mask of the cells that `new` replaces, and update `seam_costs` in place."""
    has_old, has_new = np.isfinite(old.costs), np.isfinite(new.costs)
    overlap = has_old & has_new
    is_assigned = has_new & ~has_old
    if not overlap.any():
        return is_assigned
    old_colours, new_colours = old.colours[overlap], new.colours[overlap]
    differences = cv2.absdiff(old_colours, new_colours).astype(np.float32)
    rms_differences = np.sqrt((differences * differences).mean(axis=1))
    cell_costs = np.zeros(overlap.shape, np.float32)
    cell_costs[overlap] = rms_differences / (new_colours.mean() + 5)
    # Blending extends into the adjacent cell, so a seam must keep that distance from a difference.
    cell_costs = (cell_costs + cv2.dilate(cell_costs, np.ones((3, 3), np.uint8))) / 2
    density = np.maximum(old.elevated_density, new.elevated_density)
    cell_costs += _SEAM_LENGTH_COST + np.where(overlap, _ELEVATED_OBJECT_COST * density, 0)

    # The cost reduction of each cell if it changes to the new photo.
    benefits = np.subtract(old.costs, new.costs, out=np.zeros(overlap.shape), where=overlap)
    node_indices = np.cumsum(overlap).reshape(overlap.shape) - 1
    edges, costs_by_axis = [], []
    for (first, second), old_costs in zip(_NEIGHBOUR_SLICES, seam_costs, strict=True):
        is_interior = overlap[first] & overlap[second]
        edge_costs = (cell_costs[first] + cell_costs[second]) * np.where(is_interior, 1, 2)
        half_old_costs = np.minimum(old_costs[first], 2 * edge_costs) / 2
        capacities = (edge_costs - half_old_costs)[is_interior]
        edges.append(
            (node_indices[first][is_interior], node_indices[second][is_interior], capacities)
        )
        for cells, neighbours in ((first, second), (second, first)):
            is_old_only = has_old[neighbours] & ~has_new[neighbours]
            interior_benefits = np.where(is_interior, half_old_costs, 0)
            benefits[cells] += interior_benefits + np.where(is_assigned[neighbours], edge_costs, 0)
            benefits[cells] += np.where(is_old_only, old_costs[first] - edge_costs, 0)
        costs_by_axis.append(edge_costs)
    edge_arrays = map(np.concatenate, zip(*edges, strict=True))
    is_assigned[overlap] = _solve_minimum_cut(benefits[overlap], *edge_arrays)

    is_covered = has_old | has_new
    for (first, second), old_costs, edge_costs in zip(
        _NEIGHBOUR_SLICES, seam_costs, costs_by_axis, strict=True
    ):
        is_seam = (is_assigned[first] != is_assigned[second]) & is_covered[first]
        is_seam &= is_covered[second]
        np.copyto(
            old_costs[first],
            np.where(is_seam, edge_costs, 0),
            where=is_assigned[first] | is_assigned[second],
            casting="same_kind",
        )
    return is_assigned


def _solve_minimum_cut(benefits: Array, first: Array, second: Array, edge_costs: Array) -> Array:
    """Return the node mask that maximises its `benefits` minus the costs of the cut edges."""
    node_count = len(benefits)
    source, sink, nodes = node_count, node_count + 1, np.arange(node_count)
    tails = np.concatenate([first, second, np.where(benefits > 0, source, nodes)])
    heads = np.concatenate([second, first, np.where(benefits > 0, nodes, sink)])
    capacities = np.round(np.concatenate([edge_costs, edge_costs, abs(benefits)]) * _CAPACITY_SCALE)
    graph = sparse.csr_array(
        (capacities.astype(np.int32), (tails.astype(np.int32), heads.astype(np.int32))),
        shape=(node_count + 2, node_count + 2),
    )
    residual_graph = graph - csgraph.maximum_flow(graph, source, sink).flow
    is_reachable = np.zeros(node_count + 2, bool)
    reachable = csgraph.breadth_first_order(residual_graph > 0, source, return_predecessors=False)
    is_reachable[reachable] = True
    return is_reachable[:node_count]
