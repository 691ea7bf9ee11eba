"""Point clouds as a two-band source: height above ground, and intensity."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from affine import Affine

from landlens import limits
from landlens.errors import InputError
from landlens.geometry.crs import CRSLike, is_same_crs, parse_crs
from landlens.geometry.extent import compute_overlap_window
from landlens.geometry.grid import Grid, Window
from landlens.io.backend import Band, Pixels, RasterBackend, mask_nodata
from landlens.io.gdal.dataset_pool import compute_modification_signature
from landlens.io.lidar.las_reader import PointCloud, open_point_cloud
from landlens.io.lidar.point_grid import (
    MapItems,
    PointGridStore,
    compute_cell_size_m,
    compute_ground_halo,
)
from landlens.io.metadata import SourceMetadata
from landlens.io.source import Source
from landlens.parameters import validate_pixel_size

_MIN_POINTS_PER_CELL = 2
_STANDARD_CELL_SIZES_M = (0.25, 0.5, 1, 2, 5, 10)
_DENSITY_SAMPLE_SIZE = 50_000
# At this mean count, a bin inside the surveyed area is very unlikely to be empty.
_MIN_POINTS_PER_BIN = 32


@dataclass(frozen=True, kw_only=True, eq=False)
class _PointCloudBackend(RasterBackend):
    clouds: tuple[PointCloud, ...]
    store: PointGridStore | None = None

    def read(self, indexes: Sequence[int], window: Window) -> Pixels:
        if self.store is None:
            raise ValueError("rasterise_points must be called before a point source is read")
        values = self.store.read(window)[list(indexes)].astype(np.float32)
        return mask_nodata(values, np.ones(window.shape, bool))

    def compute_fingerprint(self) -> str:
        paths = [cloud.path for cloud in self.clouds]
        return f"{paths}|{compute_modification_signature(paths)}"


def open_point_source(
    name: str,
    files: Sequence[Path],
    reference_grid: Grid | None = None,
    crs: CRSLike | None = None,
    pixel_size: float | None = None,
) -> Source:
    """Read the headers of point files and select their output grid.

    Parameters
    ----------
    name : str
        Name of the input, for messages.
    files : sequence of Path
        LAS or LAZ files.
    reference_grid : Grid, optional
        Grid to align with. It is downsampled by an integer factor if the points are sparse.
    crs : str, int or CRS, optional
        CRS of files that declare none. The default is that of `reference_grid`.
    pixel_size : float, optional
        Cell size in metres if there is no `reference_grid`. Coordinates without a CRS are then
        treated as metres. The default depends on the point density.

    Returns
    -------
    Source
        A source that can be read after `rasterise_points`.

    Raises
    ------
    InputError
        If the files are corrupt or empty, or cannot be placed on a common grid.
    """
    validate_pixel_size(pixel_size)
    if reference_grid is not None and not reference_grid.is_georeferenced:
        raise InputError(
            f"{name} has map coordinates but the image is not georeferenced. "
            "Georeference the image."
        )
    default_crs = parse_crs(crs) if crs is not None else reference_grid and reference_grid.crs
    clouds = [cloud for file in files if (cloud := open_point_cloud(file, default_crs)).point_count]
    if not clouds:
        raise InputError(f"{name} contains no points. Pass a non-empty point cloud.")
    if reference_grid is not None:
        search_grid = _add_ground_halo(reference_grid)
        clouds = [cloud for cloud in clouds if _may_intersect(cloud, search_grid)] or clouds[:1]
        ratio = _estimate_min_cell_size_m(clouds) / compute_cell_size_m(reference_grid)
        grid = _add_ground_halo(reference_grid.downsample(max(math.ceil(ratio - 0.25), 1)))
    elif pixel_size is not None:
        grid = _compute_enclosing_grid(clouds, pixel_size)
        grid = grid if grid.crs else replace(grid, metres_per_unit=1.0)
    else:
        min_size = _estimate_min_cell_size_m(clouds)
        cell_size = next((size for size in _STANDARD_CELL_SIZES_M if size >= min_size), min_size)
        grid = _compute_enclosing_grid(clouds, cell_size)
    limits.PIXELS.validate_count(grid.window.size, name)
    backend = _PointCloudBackend(grid=grid, dtype="float32", clouds=tuple(clouds))
    bands = Band(0, 0, "height above ground"), Band(0, 1, "intensity")
    metadata = SourceMetadata(format_name="LAS", files=tuple(cloud.path for cloud in clouds))
    return Source(name, grid, (backend,), bands, metadata=metadata)


def rasterise_points(source: Source, directory: Path, map_items: MapItems) -> Source:
    """Grid a point source into the cache `directory`. Any other source is returned unchanged."""
    backend = source.backends[0]
    if not isinstance(backend, _PointCloudBackend):
        return source
    store = PointGridStore(directory, backend.grid)
    if not store.build_tiles(backend.clouds, map_items):
        raise InputError(
            f"No point of {source.name} overlaps the image. Check that they cover the same area, "
            "and set `crs` if the points declare none and are not in the image's CRS."
        )
    return replace(source, backends=(replace(backend, store=store),))


def _add_ground_halo(grid: Grid) -> Grid:
    """Pad `grid`, because points outside the image determine the ground height at its edge."""
    return grid.crop(grid.window.pad(compute_ground_halo(grid)))


def _may_intersect(cloud: PointCloud, grid: Grid) -> bool:
    west, south, east, north = cloud.bounds
    if not (west < east and south < north):  # some writers leave the bounds unset
        return True
    cloud_grid = Grid(cloud.crs, Affine(east - west, 0, west, 0, south - north, north), 1, 1)
    return bool(compute_overlap_window(cloud_grid, grid).size)


def _estimate_min_cell_size_m(clouds: Sequence[PointCloud]) -> float:
    """Return the size of a cell that contains `_MIN_POINTS_PER_CELL` points on average."""
    bounds_area = sum(
        (c.bounds[2] - c.bounds[0]) * (c.bounds[3] - c.bounds[1]) * c.metres_per_xy_unit**2
        for c in clouds
    )
    area_per_point = bounds_area / sum(cloud.point_count for cloud in clouds)
    # Scattered plots, a corridor or one outlier leave most of the bounding box empty.
    sampled_area = _sample_area_per_point(max(clouds, key=lambda cloud: cloud.point_count))
    if sampled_area < area_per_point / 2:
        area_per_point = sampled_area
    return math.sqrt(_MIN_POINTS_PER_CELL * area_per_point)


def _sample_area_per_point(cloud: PointCloud) -> float:
    """Return the m2 per point, from the bins that the first points of the file occupy."""
    sample = next(cloud.iter_chunks(_DENSITY_SAMPLE_SIZE))
    positions = (sample.x + 1j * sample.y) * cloud.metres_per_xy_unit
    for bin_size in 2.0 ** np.arange(8):
        bin_count = len(np.unique(np.round(positions / bin_size)))
        if 0 < bin_count * _MIN_POINTS_PER_BIN <= len(positions):
            return bin_count * bin_size**2 / len(positions)
    return math.inf


def _compute_enclosing_grid(clouds: Sequence[PointCloud], cell_size_m: float) -> Grid:
    first = clouds[0]
    if any(not is_same_crs(cloud.crs, first.crs) for cloud in clouds):
        raise InputError("The point files have different CRSs. Reproject them to one CRS.")
    bounds = np.array([cloud.bounds for cloud in clouds])
    size = cell_size_m / first.metres_per_xy_unit
    left, top = math.floor(bounds[:, 0].min() / size), math.ceil(bounds[:, 3].max() / size)
    right, bottom = math.floor(bounds[:, 2].max() / size), math.ceil(bounds[:, 1].min() / size)
    transform = Affine(size, 0, left * size, 0, -size, top * size)
    return Grid(first.crs, transform, top - bottom + 1, right - left + 1)
