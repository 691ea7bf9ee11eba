"""The reconstructed geometry of a flight: cameras, terrain, ground control and the output grid."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress

import numpy as np
import shapely
from affine import Affine
from rasterio.crs import CRS
from scipy import sparse
from scipy.sparse import csgraph

from landlens.array_types import Array
from landlens.engine.block_engine import BlockEngine
from landlens.errors import InputError
from landlens.geometry.grid import Grid
from landlens.geometry.local_frame import LocalFrame
from landlens.orthomosaic.inputs.flight_dataset import (
    CORRUPT_REASON,
    FlightDataset,
    PhotoExclusionLog,
    get_oblique_reason,
)
from landlens.orthomosaic.inputs.photo_metadata import Photo
from landlens.orthomosaic.inputs.pose_priors import PosePriors
from landlens.orthomosaic.matching.pair_selection import match_photos
from landlens.orthomosaic.matching.sift_features import KeypointCache
from landlens.orthomosaic.matching.view_graph import find_largest_component
from landlens.orthomosaic.reconstruction import consistency_checks
from landlens.orthomosaic.reconstruction.camera_model import CameraPoses, convert_to_positions
from landlens.orthomosaic.reconstruction.georeferencing import Georeferencing, georeference_block
from landlens.orthomosaic.reconstruction.ground_control import (
    ControlFit,
    PolynomialTransform,
)
from landlens.orthomosaic.reconstruction.pose_estimation import (
    estimate_poses,
    estimate_untagged_tilt,
)
from landlens.orthomosaic.reconstruction.sparse_reconstruction import SparseReconstruction
from landlens.orthomosaic.reconstruction.terrain_model import TerrainModel, fit_terrain
from landlens.workflow.job_context import JobContext

# Positions in adjacent cells of this size belong to the same flight.
_CLUSTER_CELL_SIZE_M = 1000
_EARTH_RADIUS_M = 6.371e6


@dataclass(frozen=True, eq=False)
class GroundMapping:
    """The mapping between mosaic pixels and points in the frame of the reconstruction."""

    grid: Grid
    frame: LocalFrame
    terrain: TerrainModel
    control_transform: PolynomialTransform

    def compute_positions(self, columns: Array, rows: Array) -> Array:
        """Return the positions at fractional mosaic pixel coordinates."""
        positions = self.frame.to_local(*self.grid.to_map(columns, rows), None)
        return self.control_transform.apply_inverse(positions)

    def compute_ground_points(self, columns: Array, rows: Array) -> Array:
        """Return the (..., 3) terrain points at fractional mosaic pixel coordinates."""
        return self.terrain.compute_surface_points(self.compute_positions(columns, rows))

    def compute_pixel_coordinates(self, points: Array) -> tuple[Array, Array]:
        """Return the fractional mosaic (columns, rows) of (..., 3) points."""
        positions = self.control_transform.apply_forward(convert_to_positions(points))
        return self.grid.to_pixels(*self.frame.to_map(positions))


@dataclass(frozen=True, eq=False)
class SceneModel:
    """The geometry that compositing needs. Per-photo arrays are indexed like `photos`."""

    priors: PosePriors
    georeferencing: Georeferencing
    # The photos that are included in the mosaic.
    used_indices: Array
    mapping: GroundMapping
    # (photos, n, 3): the image boundaries, back-projected onto the terrain.
    footprint_points: Array
    # The ground sample distance of each photo, in metres.
    pixel_sizes: Array
    keypoint_cache: KeypointCache
    exclusion_log: PhotoExclusionLog

    @property
    def photos(self) -> Sequence[Photo]:
        return self.priors.photos

    @property
    def reconstruction(self) -> SparseReconstruction:
        return self.georeferencing.reconstruction

    @property
    def control_fit(self) -> ControlFit | None:
        return self.georeferencing.control_fit

    @property
    def poses(self) -> CameraPoses:
        return self.reconstruction.poses

    @property
    def grid(self) -> Grid:
        return self.mapping.grid

    @property
    def terrain(self) -> TerrainModel:
        return self.mapping.terrain

    @cached_property
    def is_matched(self) -> Array:
        """Whether each photo has tie points."""
        return self.reconstruction.observation_counts > 0

    @cached_property
    def flying_heights(self) -> Array:
        """The height of each camera above the terrain."""
        return self.poses.centres[:, 2] - self.terrain.interpolate_elevations(self.poses.positions)

    @cached_property
    def footprints(self) -> Array:
        """The footprint polygon of each photo, in mosaic pixel coordinates."""
        coordinates = self.mapping.compute_pixel_coordinates(self.footprint_points)
        return shapely.polygons(np.stack(coordinates, axis=-1))

    def load_preview(self, photo_index: int) -> Array:
        return self.keypoint_cache.load_preview(self.photos[photo_index])


def reconstruct_scene(
    context: JobContext,
    dataset: FlightDataset,
    pixel_size: float | None,
    order: int | None,
    out_crs: CRS | None = None,
) -> SceneModel:
    """Read, match and adjust the photos of `dataset`, then fit the terrain and ground control."""
    photos, log = dataset.read_photos(context)
    photos, distant_names = _remove_distant_positions(photos)
    # Validate the control file before any photo is decoded, so that an invalid one fails fast.
    PosePriors.from_photos(photos, dataset.control_list, PhotoExclusionLog())
    cache = KeypointCache(context.cache_directory)
    is_decoded = context.map_items("Detecting features", cache.extract_keypoints, photos)
    corrupt_names = {photo.name for photo, ok in zip(photos, is_decoded, strict=True) if not ok}
    photos = log.exclude_photos(
        photos, lambda photo: CORRUPT_REASON if photo.name in corrupt_names else None
    )
    dataset.validate_not_empty(photos, log)

    priors = PosePriors.from_photos(photos, dataset.control_list, log, out_crs)
    priors, reconstruction = _reconstruct_cameras(context, cache, priors, dataset)
    photos, poses = list(priors.photos), reconstruction.poses
    is_used = _select_usable_photos(photos, reconstruction, distant_names, log)
    dataset.validate_not_empty(list(compress(photos, is_used)), log)

    terrain = fit_terrain(reconstruction, is_used)
    heights = poses.centres[:, 2] - terrain.interpolate_elevations(poses.positions)
    for index in np.flatnonzero(is_used & (heights < 0.1 * np.median(heights[is_used]))):
        log.reasons[photos[index].name] = "taken on or just above the ground"
        is_used[index] = False
    footprint_points, pixel_sizes = _project_footprints(priors, poses, terrain)
    boundary = convert_to_positions(footprint_points[is_used]).ravel()
    native_pixel_size = float(np.median(pixel_sizes[is_used]))
    georeferencing = georeference_block(
        priors, reconstruction, terrain, is_used, boundary, native_pixel_size, order
    )
    terrain, transform = georeferencing.terrain, georeferencing.transform
    if georeferencing.reconstruction is not reconstruction:
        poses = georeferencing.reconstruction.poses
        footprint_points, pixel_sizes = _project_footprints(priors, poses, terrain)
        boundary = convert_to_positions(footprint_points[is_used]).ravel()
    native_pixel_size = np.median(pixel_sizes[is_used]) * transform.compute_length_scale(boundary)
    grid = create_output_grid(
        transform.apply_forward(boundary), priors.frame, native_pixel_size, pixel_size
    )
    return SceneModel(
        priors=priors,
        georeferencing=georeferencing,
        used_indices=np.flatnonzero(is_used),
        mapping=GroundMapping(grid, priors.frame, terrain, transform),
        footprint_points=footprint_points,
        pixel_sizes=pixel_sizes,
        keypoint_cache=cache,
        exclusion_log=log,
    )


def create_output_grid(
    positions: Array, frame: LocalFrame, native_pixel_size: float, pixel_size: float | None
) -> Grid:
    """Return a north-up grid that covers `positions`, by default at the native pixel size."""
    if pixel_size is not None and pixel_size < native_pixel_size / 3:
        raise InputError(
            "`pixel_size` must be at least a third of the ground sample distance of the photos, "
            f"which is {native_pixel_size:.3g} m; got {pixel_size:g}."
        )
    size = pixel_size or float(f"{native_pixel_size:.3g}")
    xs, ys = frame.to_map(positions)
    west, north = math.floor(xs.min() / size) * size, math.ceil(ys.max() / size) * size
    shape = math.ceil((north - ys.min()) / size), math.ceil((xs.max() - west) / size)
    return Grid(frame.crs, Affine(size, 0, west, 0, -size, north), *shape)


def _reconstruct_cameras(
    engine: BlockEngine, cache: KeypointCache, priors: PosePriors, dataset: FlightDataset
) -> tuple[PosePriors, SparseReconstruction]:
    """Match and adjust the photos. The returned priors include any tilt that was estimated."""
    pair_matches = match_photos(engine, cache, priors)
    consistency_checks.validate_axis_order(priors, pair_matches)
    reconstruction = estimate_poses(priors, pair_matches)
    if tilt := estimate_untagged_tilt(priors, reconstruction):
        if reason := get_oblique_reason(tilt):
            raise InputError(f"{dataset.path} is {reason}. Provide nadir photos.")
        photos = [
            replace(photo, pitch=tilt - 90) if math.isnan(photo.pitch) else photo
            for photo in priors.photos
        ]
        priors = replace(priors, photos=photos)
        reconstruction = estimate_poses(priors, pair_matches)
    if not priors.control.marks:
        consistency_checks.validate_gps_residuals(priors, reconstruction)
    return priors, reconstruction


def _select_usable_photos(
    photos: Sequence[Photo],
    reconstruction: SparseReconstruction,
    distant_names: Collection[str],
    log: PhotoExclusionLog,
) -> Array:
    """Return a mask of the registered, near-nadir photos, and log the others."""
    tilts = reconstruction.poses.tilts
    for photo, is_registered, tilt in zip(photos, reconstruction.is_registered, tilts, strict=True):
        if not is_registered and photo.name in distant_names:
            log.reasons[photo.name] = "its position is far from the rest of the flight"
        elif not is_registered:
            log.reasons[photo.name] = "no position, and it matches no photo that has one"
        elif reason := get_oblique_reason(tilt):
            log.reasons[photo.name] = reason
    return np.array([photo.name not in log.reasons for photo in photos])


def _project_footprints(
    priors: PosePriors, poses: CameraPoses, terrain: TerrainModel
) -> tuple[Array, Array]:
    """Return the image boundaries on the terrain, and the ground sample distances."""
    points = [
        terrain.back_project(poses[index], _sample_boundary(photo))
        for index, photo in enumerate(priors.photos)
    ]
    heights = poses.centres[:, 2] - terrain.interpolate_elevations(poses.positions)
    return np.stack(points), heights / (poses.intrinsics[:, 0] * priors.get_tag_values("long_side"))


def _sample_boundary(photo: Photo) -> Array:
    columns, rows = Grid.from_shape(photo.height, photo.width).sample_boundary(7)
    return photo.normalise_pixels(np.column_stack([columns, rows]))


def _remove_distant_positions(photos: list[Photo]) -> tuple[list[Photo], set[str]]:
    """Clear the positions outside the largest cluster, which are GPS errors or another site.

    Return all photos, and the names of those whose position was cleared.
    """
    located = [photo for photo in photos if photo.has_position]
    if len(located) < 2:
        return photos, set()
    lon, lat = np.radians([(photo.lon, photo.lat) for photo in located]).T
    normals = np.column_stack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)])
    cells, cell_indices = np.unique(
        np.round(normals * _EARTH_RADIUS_M / _CLUSTER_CELL_SIZE_M), return_inverse=True, axis=0
    )
    adjacency = sparse.vstack(
        [sparse.csr_array(abs(cells - cell).max(axis=1)[None] <= 1) for cell in cells]
    )
    clusters = csgraph.connected_components(adjacency, directed=False)[1][cell_indices.ravel()]
    distant_names = {photo.name for photo in compress(located, ~find_largest_component(clusters))}
    photos = [
        replace(photo, lon=math.nan, lat=math.nan) if photo.name in distant_names else photo
        for photo in photos
    ]
    return photos, distant_names
