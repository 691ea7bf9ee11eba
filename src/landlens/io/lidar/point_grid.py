"""Out-of-core gridding of LiDAR returns, through per-tile accumulators on disk."""

from __future__ import annotations

import math
import shutil
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from landlens.array_types import Array
from landlens.geometry.crs import transform_points
from landlens.geometry.geodesy import compute_mean_pixel_size_m
from landlens.geometry.grid import Grid, Window
from landlens.io.lidar.ground_filter import (
    MAX_OBJECT_WIDTH_M,
    fill_nearest,
    filter_ground,
    interpolate_ground,
)
from landlens.io.lidar.las_reader import LidarReturns, PointCloud

# The signature of `BlockEngine.map_items`: (progress label, function, items).
MapItems = Callable[[str, Any, Sequence[Any]], Iterator[Any]]

_POINTS_PER_CHUNK = 1_000_000
_TILE_SIZE = 256
# Empty cells within this many cells of a return are filled. Larger voids, such as water, are not.
_MAX_FILL_DISTANCE = 2.0
_ACCUMULATOR_COUNT = 6
_MAX_Z, _MIN_Z, _GROUND_Z_SUM, _GROUND_COUNT, _INTENSITY_SUM, _PULSE_COUNT = range(6)
_ACCUMULATORS, _BANDS = "accumulators", "bands"


@dataclass(frozen=True)
class PointGridStore:
    """Tiles of height above ground and intensity on `grid`, stored in `directory`."""

    directory: Path
    grid: Grid

    def build_tiles(self, clouds: Sequence[PointCloud], map_items: MapItems) -> bool:
        """Grid `clouds`, unless an earlier run did. Return whether any point is on the grid."""
        completion_marker = self.directory / "done"
        if completion_marker.exists():
            return True
        shutil.rmtree(self.directory, ignore_errors=True)
        for stage in (_ACCUMULATORS, _BANDS):
            (self.directory / stage).mkdir(parents=True)
        for cloud in clouds:
            for returns in cloud.iter_chunks(_POINTS_PER_CHUNK):
                self._accumulate_returns(cloud, returns)
        offsets = sorted(f.stem.split("_") for f in (self.directory / _ACCUMULATORS).iterdir())
        if not offsets:
            return False
        tiles = [Window(int(row), int(col), _TILE_SIZE, _TILE_SIZE) for row, col in offsets]
        for _ in map_items("Gridding points", self._write_band_tile, tiles):
            pass
        shutil.rmtree(self.directory / _ACCUMULATORS)
        completion_marker.touch()
        return True

    def read(self, window: Window) -> Array:
        """Return height and intensity with shape (2, rows, cols); NaN where there is no data."""
        return self._read_tiles(_BANDS, window, 2)

    def _accumulate_returns(self, cloud: PointCloud, returns: LidarReturns) -> None:
        xs, ys = transform_points(returns.x, returns.y, cloud.crs, self.grid.crs)
        with np.errstate(invalid="ignore"):
            cols, rows = self.grid.to_pixels(xs, ys)
        inside = (cols >= 0) & (cols < self.grid.width) & (rows >= 0) & (rows < self.grid.height)
        if not inside.any():
            return
        rows, cols = (np.where(inside, axis, 0).astype(np.int64) for axis in (rows, cols))
        tile_keys, order = (rows // _TILE_SIZE << 32) + cols // _TILE_SIZE, np.flatnonzero(inside)
        order = order[np.argsort(tile_keys[order], kind="stable")]
        for group in np.split(order, np.flatnonzero(np.diff(tile_keys[order])) + 1):
            first_cell = Window(rows[group[0]], cols[group[0]], 1, 1)
            (tile,) = first_cell.iter_tiles(_TILE_SIZE, _TILE_SIZE)
            cells = (rows[group] - tile.row) * _TILE_SIZE + cols[group] - tile.col
            z, intensity, is_ground, is_first = (values[group] for values in returns[2:])
            stored = self._read_tiles(_ACCUMULATORS, tile, _ACCUMULATOR_COUNT)
            accumulators = stored.reshape(_ACCUMULATOR_COUNT, -1)
            np.fmax.at(accumulators[_MAX_Z], cells, z)
            np.fmin.at(accumulators[_MIN_Z], cells, z)
            # Later returns are attenuated, so only first returns measure surface reflectance.
            terms = np.where(is_ground, z, 0), is_ground, np.where(is_first, intensity, 0), is_first
            for plane, weights in zip(accumulators[_GROUND_Z_SUM:], terms, strict=True):
                plane[:] = np.nan_to_num(plane) + np.bincount(cells, weights, tile.size)
            np.save(self._get_tile_path(_ACCUMULATORS, tile), stored)

    def _write_band_tile(self, tile: Window) -> None:
        """Compute a tile's height and intensity from the accumulators in and around it."""
        padded = tile.pad(compute_ground_halo(self.grid))
        accumulators = self._read_tiles(_ACCUMULATORS, padded, _ACCUMULATOR_COUNT)
        is_empty = np.isnan(accumulators[_MAX_Z])
        occupied = [np.flatnonzero(~is_empty.all(axis=axis)) for axis in (1, 0)]
        slices = tuple(slice(indices[0], indices[-1] + 1) for indices in occupied)
        accumulators = accumulators[:, *slices]
        with np.errstate(invalid="ignore"):
            ground = accumulators[_GROUND_Z_SUM] / accumulators[_GROUND_COUNT]
            intensity = accumulators[_INTENSITY_SUM] / accumulators[_PULSE_COUNT]
        if np.isnan(ground).all():
            ground = filter_ground(accumulators[_MIN_Z], compute_cell_size_m(self.grid))
        height = np.maximum(accumulators[_MAX_Z] - interpolate_ground(ground), 0)
        bands = np.full((2, *padded.shape), np.nan, np.float32)
        bands[0][slices] = fill_nearest(height, _MAX_FILL_DISTANCE)
        # A cell may contain only later returns, whose first returns are in adjacent cells.
        bands[1][slices] = np.nan_to_num(fill_nearest(intensity, np.inf))
        np.save(self._get_tile_path(_BANDS, tile), bands[:, *tile.to_slices(padded)])

    def _get_tile_path(self, stage: str, tile: Window) -> Path:
        return self.directory / stage / f"{tile.row}_{tile.col}.npy"

    def _read_tiles(self, stage: str, window: Window, plane_count: int) -> Array:
        """Assemble `window` from the tiles of `stage`, with NaN where no tile exists."""
        output = np.full((plane_count, *window.shape), np.nan)
        for tile in window.iter_tiles(_TILE_SIZE, _TILE_SIZE):
            if (path := self._get_tile_path(stage, tile)).exists():
                overlap, stored = tile.intersect(window), np.load(path, "r")
                output[:, *overlap.to_slices(window)] = stored[:, *overlap.to_slices(tile)]
        return output


def compute_cell_size_m(grid: Grid) -> float:
    """Return the mean cell size. Map units are assumed to be metres if `grid` has no scale."""
    return compute_mean_pixel_size_m(grid) or math.sqrt(abs(grid.transform.determinant))


def compute_ground_halo(grid: Grid) -> int:
    """Return the search radius for ground returns, in cells."""
    return min(math.ceil(MAX_OBJECT_WIDTH_M / compute_cell_size_m(grid)) + 2, _TILE_SIZE)
