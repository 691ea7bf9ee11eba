"""Estimation and correction of the misregistration between two dates."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from landlens.array_types import Array
from landlens.change.coregistration.offset_models import OffsetModel, fit_offset_model
from landlens.change.coregistration.tile_matching import TileMatches, match_tiles
from landlens.change.coregistration.warping import WarpedSource
from landlens.change.image_pair import ImagePair
from landlens.engine.block_engine import BlockEngine
from landlens.geometry.geodesy import compute_pixel_size_m
from landlens.geometry.grid import Grid
from landlens.io.source import Source

# A peak of this height suffices in a scene with too few tiles for a consensus.
_STRONG_PEAK_HEIGHT = 12.0
# A smaller shift, in pixels, does not justify the blur of resampling.
_MIN_APPLIED_SHIFT = 0.05
# The window function biases a larger offset, in pixels, towards zero.
_MAX_UNBIASED_OFFSET = 3
_COARSE_SEARCH_FACTOR = 6
_FIELD_CELL_COUNT = 32


@dataclass(frozen=True)
class Registration:
    """The offset of `after` from `before`, in pixels of `grid`: x to the right and y downwards.

    `model` is None if the tiles have no consensus.
    """

    grid: Grid
    model: OffsetModel | None
    tile_count: int
    inlier_count: int

    @property
    def is_applied(self) -> bool:
        return self.model is not None and self.compute_max_offset() >= _MIN_APPLIED_SHIFT

    @property
    def warnings(self) -> list[str]:
        if self.model is not None:
            return []
        return [
            "Co-registration found no reliable match, so no shift was applied. Either most of "
            "the scene has changed, or the images are misregistered and edges are false change."
        ]

    def compute_offset_field(self) -> Array:
        """Return the (rows, columns, 2) offsets on a regular lattice that spans `grid`."""
        assert self.model is not None
        ramp = np.linspace(0, 1, _FIELD_CELL_COUNT + 1)
        positions = np.dstack(np.meshgrid(ramp * self.grid.width, ramp * self.grid.height))
        return self.model.predict_offsets(positions.reshape(-1, 2)).reshape(positions.shape)

    def compute_max_offset(self) -> float:
        return float(np.linalg.norm(self.compute_offset_field(), axis=-1).max())

    def compute_mean_shift(self) -> list[float]:
        return [round(float(axis), 3) for axis in self.compute_offset_field().mean(axis=(0, 1))]

    def compute_rotation_degrees(self) -> float:
        """Return the mean clockwise rotation of `after`."""
        field = self.compute_offset_field()
        dy_dx = (field[:, -1, 1] - field[:, 0, 1]).mean() / self.grid.width
        dx_dy = (field[-1, :, 0] - field[0, :, 0]).mean() / self.grid.height
        return round(float(np.degrees(dy_dx - dx_dy)) / 2, 4)

    def correct_source(self, after: Source) -> Source:
        """Return `after`, co-registered for reads in the CRS of `grid`."""
        if self.model is None or not self.is_applied:
            return after
        if self.model.name == "translation":
            x, y = self.compute_mean_shift()
            return after.apply_shift(self.grid, -x, -y)
        grid = self.grid
        to_map = np.reshape(grid.transform[:6], (2, 3))[:, :2]
        field_grid = grid.downsample(
            grid.width / _FIELD_CELL_COUNT, grid.height / _FIELD_CELL_COUNT
        )
        return WarpedSource.from_source(after, field_grid, self.compute_offset_field() @ to_map.T)

    def build_summary(self) -> dict[str, Any]:
        """Return the "registration" entry of summary.json."""
        model, pixel_size = self.model, compute_pixel_size_m(self.grid)
        shift = self.compute_mean_shift() if model else None
        return {
            "reliable": model is not None,
            "applied": self.is_applied,
            "model": model and model.name,
            "shift_px": shift,
            "shift_m": np.multiply(pixel_size, shift).round(4) if pixel_size and shift else None,
            "rotation_degrees": self.compute_rotation_degrees() if model else None,
            "max_offset_px": round(self.compute_max_offset(), 3) if model else None,
            "tiles": self.tile_count,
            "tiles_agreeing": self.inlier_count,
        }

    def format_description(self) -> str:
        """Return the co-registration row of the report."""
        support = f"{self.inlier_count} of {self.tile_count} tiles are consistent"
        if self.model is None:
            return f"No reliable match ({support}), so no shift was applied"
        x, y = self.compute_mean_shift()
        offset = (
            f"{abs(x):.2f} pixels {'left' if x < 0 else 'right'} "
            f"and {abs(y):.2f} {'up' if y < 0 else 'down'}"
        )
        if pixel_size := compute_pixel_size_m(self.grid):
            offset += f" ({np.hypot(x * pixel_size[0], y * pixel_size[1]):.3g} m)"
        if self.model.name != "translation":
            offset += (
                f" on average, and rotated by {self.compute_rotation_degrees():.2f} degrees; the "
                f"{self.model.name} correction is at most {self.compute_max_offset():.1f} pixels"
            )
        action = "Corrected" if self.is_applied else "Too small to correct"
        return f"{action}: the later image was offset {offset}; {support}"


def coregister_pair(engine: BlockEngine, pair: ImagePair) -> tuple[ImagePair, Registration]:
    """Return `pair` with `after` co-registered, from tiles of the uncropped scene."""
    scene = pair.uncropped
    grid = scene.overlap_grid
    match = partial(match_tiles, engine, scene.before, scene.after)
    registration = _fit_registration(grid, match(grid))
    if not registration.model and min(grid.shape) >= 48 * _COARSE_SEARCH_FACTOR:
        # The offset between drone surveys can exceed the tile size.
        coarse_grid = grid.downsample(_COARSE_SEARCH_FACTOR)
        if coarse_model := _fit_registration(coarse_grid, match(coarse_grid)).model:
            matches = match(grid, partial(_upscale_offsets, coarse_model))
            registration = _fit_registration(grid, matches)
    if registration.model and registration.compute_max_offset() > _MAX_UNBIASED_OFFSET:
        refined = _fit_registration(grid, match(grid, registration.model.predict_offsets))
        registration = refined if refined.model else registration
    return replace(pair, after=registration.correct_source(pair.after)), registration


def _upscale_offsets(coarse_model: OffsetModel, positions: Array) -> Array:
    return coarse_model.predict_offsets(positions / _COARSE_SEARCH_FACTOR) * _COARSE_SEARCH_FACTOR


def _fit_registration(grid: Grid, matches: TileMatches) -> Registration:
    if not len(matches.offsets):
        return Registration(grid, None, matches.tile_count, 0)
    model, inlier_mask = fit_offset_model(matches, max(grid.shape))
    inlier_count = int(inlier_mask.sum())
    has_support = inlier_count >= 3 or (
        matches.tile_count <= 4 and matches.peak_heights[inlier_mask].max() >= _STRONG_PEAK_HEIGHT
    )
    is_reliable = has_support and inlier_mask.mean() > 0.5
    return Registration(grid, model if is_reliable else None, matches.tile_count, inlier_count)
