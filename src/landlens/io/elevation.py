"""Surface and terrain models, converted to metres and with undeclared fill values masked."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyproj

from landlens.array_types import Array
from landlens.errors import InputError
from landlens.geometry.geodesy import compute_mean_pixel_size_m
from landlens.geometry.grid import Grid, Window
from landlens.io.backend import Band, Pixels, RasterBackend, mask_nodata
from landlens.io.gdal.file_backend import FileBackend, remove_nodata
from landlens.io.input_types import RasterInput
from landlens.io.reader import open_source
from landlens.io.source import Source
from landlens.numerics.integers import ceil_divide
from landlens.parameters import HeightUnit, validate_choice

_METRES_PER_UNIT = {
    r"m|met(er|re)s?": 1.0,
    r"cm|centimet(er|re)s?": 0.01,
    r"mm|millimet(er|re)s?": 0.001,
    r"(international)?(ft|foot|feet)": 0.3048,
    r"us(survey)?(ft|foot|feet)|(ft|foot|feet)us": 1200 / 3937,
}
# Values outside the range of land elevations are undeclared nodata.
_MIN_ELEVATION_M, _MAX_ELEVATION_M = -500, 9000
# Zeros are sea level if the adjacent heights are near 0, and fill if there is a larger step.
_MAX_COAST_STEP_M = 8
# The threshold is lower if the file declares 0 as nodata.
_MAX_COAST_STEP_WITH_NODATA_M = 2
# The zeros of a normalised model (nDSM) also border steps, at objects of bounded height and area.
_MAX_OBJECT_HEIGHT_M = 50
# The maximum object area is this fraction of the valid area, clamped to the range below.
_MAX_OBJECT_AREA_FRACTION = 0.4
_MAX_OBJECT_AREA_RANGE_M2 = 2_000, 20_000
_OVERVIEW_SIZE, _SAMPLE_SIZE = 1024, 64


def open_elevation(heights: RasterInput, unit: HeightUnit | None = None) -> Source:
    """Open a single-band elevation raster, scaled to metres.

    The unit is `unit`, else the band's unit, else that of the vertical CRS, else metres. Raises
    InputError if none is declared and the horizontal unit is not the metre.
    """
    source = open_source(heights, collar=False)
    if source.band_count != 1:
        raise InputError(
            f"{source.name} has {source.band_count} bands. Pass one band of elevations."
        )
    if unit is not None:
        validate_choice("height_unit", unit, HeightUnit)
    (band,), crs = source.bands, source.grid.crs
    factor = _parse_metres_per_unit(unit or band.unit) or _get_vertical_unit(source.grid)
    if factor is None and crs is not None and crs.is_projected and crs.units_factor[1] != 1:
        raise InputError(
            f"{source.name} has the horizontal unit {crs.units_factor[0]} and declares no "
            'vertical unit. Set `height_unit="ft"` or `height_unit="m"`.'
        )
    factor = factor or 1
    scaled_band = replace(band, scale=band.scale * factor, offset=band.offset * factor, unit="m")
    return replace(source, bands=(scaled_band,))


def open_surface_model(heights: RasterInput, unit: HeightUnit | None = None) -> Source:
    """Open a DSM or nDSM in metres. An nDSM's zeros are valid even if 0 is declared as nodata."""
    source = open_elevation(heights, unit)
    has_nodata_zero = any(
        isinstance(backend, FileBackend) and backend.nodata == 0 for backend in source.backends
    )
    source = _mask_fill(remove_nodata(source, only_value=0), zero_is_fill=False)
    if _has_zero_fill(source, has_nodata_zero):
        return _mask_fill(source, zero_is_fill=True)
    return source


def mask_terrain_fill(terrain: Source, grid: Grid) -> Source:
    """Mask the fill values of a terrain model from `open_elevation`, as detected on `grid`."""
    terrain = _mask_fill(terrain, zero_is_fill=False)
    (heights,), valid = terrain.read(grid, resampling="nearest")
    steps = _compute_zero_boundary_steps(heights, valid)
    if steps.size and np.median(steps) > _MAX_COAST_STEP_M:
        return _mask_fill(terrain, zero_is_fill=True)
    return terrain


@dataclass(frozen=True, kw_only=True, eq=False)
class _FillMaskingBackend(RasterBackend):
    """Masks fill values on the stored grid, before interpolation can mix them with heights."""

    wrapped: RasterBackend
    band: Band
    zero_is_fill: bool

    def read(self, indexes: Sequence[int], window: Window) -> Pixels:
        values, valid = self.wrapped.read(indexes, window)
        metres = values[0] * float(self.band.scale) + self.band.offset
        valid = valid & (metres >= _MIN_ELEVATION_M) & (metres <= _MAX_ELEVATION_M)
        return mask_nodata(values, valid & (metres != 0) if self.zero_is_fill else valid)

    def compute_fingerprint(self) -> str:
        return f"elevation|{self.wrapped.compute_fingerprint()}|{self.zero_is_fill}"


def _mask_fill(source: Source, *, zero_is_fill: bool) -> Source:
    (band,) = source.bands
    backend = source.backends[band.backend_index]
    masking_backend = _FillMaskingBackend(
        grid=backend.grid,
        dtype=backend.dtype,
        geolocator=backend.geolocator,
        is_striped=backend.is_striped,
        wrapped=backend.wrapped if isinstance(backend, _FillMaskingBackend) else backend,
        band=band,
        zero_is_fill=zero_is_fill,
    )
    return replace(source, backends=(masking_backend,), bands=(replace(band, backend_index=0),))


def _parse_metres_per_unit(unit: str | None) -> float | None:
    name = re.sub(r"[\W_]+", "", (unit or "").casefold())
    factors = (f for pattern, f in _METRES_PER_UNIT.items() if re.fullmatch(pattern, name))
    return next(factors, None)


def _get_vertical_unit(grid: Grid) -> float | None:
    """Return the metres per unit of the CRS's vertical axis, if it has one."""
    axes = pyproj.CRS.from_wkt(grid.crs.to_wkt()).axis_info if grid.crs else []
    return next((axis.unit_conversion_factor for axis in axes if axis.direction == "up"), None)


def _has_zero_fill(surface: Source, has_nodata_zero: bool) -> bool:
    """Return whether zeros are fill, as opposed to sea level or the ground of an nDSM."""
    max_coast_step = _MAX_COAST_STEP_WITH_NODATA_M if has_nodata_zero else _MAX_COAST_STEP_M
    samples = np.abs(_sample_heights(surface))
    if samples.size and samples.all():  # zeros are rare or absent, so skip the full read
        return bool(np.quantile(samples, 0.01) > max_coast_step)

    import cv2

    grid = surface.grid.downsample(ceil_divide(max(surface.grid.shape), _OVERVIEW_SIZE))
    (heights,), valid = surface.read(grid, resampling="nearest")
    steps = _compute_zero_boundary_steps(heights, valid)
    if not steps.size:
        return has_nodata_zero
    step = np.quantile(steps, 0.01)
    nonzero = (valid & (heights != 0)).view(np.uint8)
    sizes = cv2.connectedComponentsWithStats(nonzero, connectivity=4)[2][1:, cv2.CC_STAT_AREA]
    pixel_area = (compute_mean_pixel_size_m(grid) or 1) ** 2
    max_object_area = np.clip(
        _MAX_OBJECT_AREA_FRACTION * valid.sum() * pixel_area, *_MAX_OBJECT_AREA_RANGE_M2
    )
    is_mostly_terrain = 2 * sizes[sizes * pixel_area > max_object_area].sum() > sizes.sum()
    return bool(step > _MAX_OBJECT_HEIGHT_M or (step > max_coast_step and is_mostly_terrain))


def _sample_heights(surface: Source) -> Array:
    """Return the valid heights in a 5 x 5 lattice of small windows."""
    rows, cols = (
        np.unique(np.linspace(0, max(size - _SAMPLE_SIZE, 0), 5)) for size in surface.grid.shape
    )
    windows = (Window(int(r), int(c), _SAMPLE_SIZE, _SAMPLE_SIZE) for r in rows for c in cols)
    samples = (surface.read(window=window) for window in windows)
    return np.concatenate([values[0, valid] for values, valid in samples])


def _compute_zero_boundary_steps(heights: Array, valid: Array) -> Array:
    """Return the absolute heights of the non-zero pixels that are adjacent to a zero."""
    import cv2

    is_zero = valid & (heights == 0)
    is_adjacent = cv2.dilate(is_zero.view(np.uint8), np.ones((3, 3), np.uint8)).view(bool)
    return np.abs(heights[is_adjacent & valid & ~is_zero])
