"""Building height and roof slope from a digital surface model."""

from __future__ import annotations

from dataclasses import dataclass, replace

import cv2
import numpy as np
import shapely

from landlens.array_types import Array
from landlens.engine.block_engine import BlockEngine
from landlens.errors import InputError
from landlens.geometry.extent import compute_enclosing_window
from landlens.geometry.features import transform_to_pixels
from landlens.geometry.geodesy import compute_mean_pixel_size_m, compute_pixel_size_m
from landlens.geometry.grid import Grid
from landlens.geometry.rasterisation import rasterise_geometries
from landlens.io.elevation import open_surface_model
from landlens.io.input_types import RasterInput
from landlens.io.source import Source, align_source
from landlens.models.preprocessing import downsample_grid
from landlens.numerics.reweighted_least_squares import (
    compute_cauchy_weights,
    fit_reweighted_least_squares,
)
from landlens.orthomosaic.surface.ground_filter import estimate_terrain
from landlens.parameters import HeightUnit

# Lower than any roof that a person can stand under.
MIN_BUILDING_HEIGHT_M = 2.0
# Finer pixels resolve roof tiles and noise, which would be measured as slope.
_MIN_PIXEL_SIZE_M, _MAX_PIXEL_SIZE_M = 0.25, 2.5
# The ring around a building to which the ground plane is fitted.
_MIN_GROUND_DISTANCE_M, _MAX_GROUND_DISTANCE_M = 1.0, 8.0
_MIN_GROUND_PIXEL_COUNT, _TARGET_GROUND_PIXEL_COUNT = 8, 600
_GROUND_RESIDUAL_SCALE_M = 0.3
_EAVES_WIDTH_M = 0.6
# A steeper gradient is a wall, a chimney or a tree.
_MAX_ROOF_GRADIENT = np.tan(np.radians(62))


@dataclass(frozen=True)
class SurfaceModel:
    """Elevations in metres, and the grid on which they are sampled."""

    source: Source
    grid: Grid
    # The bare ground, from `estimate_terrain`.
    terrain: Source | None = None

    @classmethod
    def open(cls, height: RasterInput, image: Source, unit: HeightUnit | None) -> SurfaceModel:
        """Open the raster `height`, and validate it against `image`."""
        image_sizes = compute_pixel_size_m(image.grid)
        if image_sizes is None:
            raise InputError(
                f"{image.name} has no scale, so roof slopes cannot be measured. Set `pixel_size`."
            )
        source = align_source(open_surface_model(height, unit), image.grid, image.name)
        size = max(compute_mean_pixel_size_m(source.grid) or 0, _MIN_PIXEL_SIZE_M)
        if size > _MAX_PIXEL_SIZE_M:
            raise InputError(
                f"`height` must have pixels of at most {_MAX_PIXEL_SIZE_M:g} m to resolve a roof; "
                f"{source.name} has {size:.3g} m pixels."
            )
        grid = downsample_grid(image.grid, size / image_sizes[0], size / image_sizes[1])
        return cls(source, grid)

    def estimate_terrain(self, engine: BlockEngine) -> SurfaceModel:
        """Return the model with its terrain, which gives the ground level inside a dense block."""
        return replace(self, terrain=estimate_terrain(engine, self.source, self.grid))

    def measure_roofs(self, polygons: Array) -> Array:
        """Return (polygons, 2): height in metres, and the ratio of sloped area to plan area.

        `polygons` are in map coordinates. Both values are NaN where the elevations are nodata.
        """
        pixel_sizes = compute_pixel_size_m(self.grid) or (1, 1)
        rows = [
            self._measure_roof(polygon, pixel_sizes)
            for polygon in transform_to_pixels(polygons, self.grid)
        ]
        return np.array(rows, float).reshape(-1, 2)

    def _measure_roof(
        self, polygon: shapely.Polygon, pixel_sizes: tuple[float, float]
    ) -> tuple[float, float]:
        pixel_size = max(pixel_sizes)
        halo = int(_MAX_GROUND_DISTANCE_M / pixel_size) + 2
        window = compute_enclosing_window(*polygon.bounds).pad(halo)
        (elevations,), valid = self.source.read(self.grid, window)
        elevations = np.where(valid, elevations, np.float32(np.nan))
        inside = rasterise_geometries(np.array([polygon]), np.ones(1, np.uint8), window)
        if 2 * (valid & (inside > 0)).sum() <= inside.sum():
            return np.nan, np.nan
        inner_distance, outer_distance = (
            pixel_size * cv2.distanceTransform(mask, cv2.DIST_L2, 3)
            for mask in (inside, 1 - inside)
        )
        # Surface models blur walls, so the roof's border is excluded if the roof is wide enough.
        border_width = min(_EAVES_WIDTH_M + pixel_size, 0.6 * inner_distance[valid].max())
        roof_mask = valid & (inner_distance >= border_width)
        # The plane is fitted around the roof, because the terrain can include a very wide one.
        (ground,), ground_mask = (self.terrain or self.source).read(self.grid, window)
        ground_mask = ground_mask & (outer_distance > _MIN_GROUND_DISTANCE_M)
        ground_mask &= outer_distance <= max(_MAX_GROUND_DISTANCE_M, 2 * pixel_size)
        height = np.median((elevations - _fit_ground_plane(ground, ground_mask))[roof_mask])
        return float(height), _compute_slope_factor(elevations, roof_mask, pixel_sizes)


def is_ground_level(heights: Array) -> Array:
    """Return which `heights` above the ground are too low for a building. NaN is no evidence."""
    return heights < MIN_BUILDING_HEIGHT_M


def _fit_ground_plane(elevations: Array, ground_mask: Array) -> Array:
    """Return the plane through the lowest pixels of `ground_mask`, evaluated at every pixel."""
    if ground_mask.sum() < _MIN_GROUND_PIXEL_COUNT:
        return np.full(elevations.shape, np.nan)
    rows, columns = np.indices(elevations.shape)
    terms = np.stack([np.ones_like(rows), rows, columns], axis=-1)
    stride = max(int(ground_mask.sum()) // _TARGET_GROUND_PIXEL_COUNT, 1)
    design, targets = terms[ground_mask][::stride], elevations[ground_mask][::stride].astype(float)
    # One-sided Cauchy weights suppress the roofs and trees above the plane.
    coefficients = fit_reweighted_least_squares(
        design,
        targets,
        lambda residuals: compute_cauchy_weights(residuals.clip(min=0), _GROUND_RESIDUAL_SCALE_M),
        iteration_count=12,
    )
    return terms @ coefficients


def _compute_slope_factor(
    elevations: Array, roof_mask: Array, pixel_sizes: tuple[float, float]
) -> float:
    """Return the mean secant of the slope angle over `roof_mask`."""
    kernel_size = 5 if max(pixel_sizes) < 0.4 else 3
    gradients = np.gradient(elevations, pixel_sizes[1], pixel_sizes[0])
    # A median filter removes noise and preserves ridges.
    filtered = [
        cv2.medianBlur(np.nan_to_num(gradient).astype(np.float32), kernel_size)
        for gradient in gradients
    ]
    slopes = np.hypot(*filtered)[roof_mask & np.isfinite(gradients).all(axis=0)]
    slopes = slopes[slopes < _MAX_ROOF_GRADIENT]
    if not slopes.size:
        return np.nan
    # Winsorised, because the slope is underestimated on ridges and overestimated at steps.
    return float(np.hypot(1, slopes.clip(*np.quantile(slopes, (0.15, 0.85)))).mean())
