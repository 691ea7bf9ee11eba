"""Cropping and masking a source to an area of interest."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from landlens.array_types import Array
from landlens.errors import InputError
from landlens.geometry.crs import LONLAT
from landlens.geometry.extent import compute_enclosing_window
from landlens.geometry.features import Features, compute_footprint, transform_to_pixels
from landlens.geometry.grid import Grid, Window
from landlens.io.input_types import AreaInput, is_path, is_vector_object
from landlens.io.source import Source
from landlens.io.vector.rasterised_source import create_rasterised_source
from landlens.io.vector.reader import read_polygons

_NUMBER_LIST_PATTERN = re.compile(r"[-+\d.eE,;\s]+")
_NUMBER_PATTERN = re.compile(r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?")


@dataclass(frozen=True, eq=False)
class AreaMask:
    """A `ValidityMask` that is True where `area_source` is non-zero."""

    area_source: Source

    @property
    def files(self) -> list[str]:
        return self.area_source.files

    def read_valid(self, grid: Grid, window: Window) -> Array:
        return self.area_source.read_stored(grid, window).values[0] != 0

    def compute_fingerprint(self) -> str:
        return self.area_source.compute_fingerprint()


def crop_to_area(source: Source, area: AreaInput | None) -> Source:
    """Crop the grid of `source` to the bounds of `area`, and invalidate the pixels outside it.

    `area` is any polygon input, or (west, south, east, north) in the image's map coordinates or
    in degrees. Raises InputError if it covers no pixel of `source`.
    """
    if area is None:
        return source
    grid = source.grid
    features = read_area(area)
    if not isinstance(features, Features):
        features = _convert_bounds(features, grid)
    features = features.align_to_grid(grid)
    clipped = shapely.intersection(features.geometries, compute_footprint(grid))
    pixel_bounds = shapely.total_bounds(transform_to_pixels(clipped, grid))
    window = compute_enclosing_window(*pixel_bounds).intersect(grid.window)
    if not window.size:
        raise InputError(
            f"{features.name} touches only the edge of {source.name}. "
            "Set `area` to a region inside the image."
        )
    cropped = replace(source, grid=grid.crop(window))
    return cropped.add_mask(AreaMask(create_rasterised_source(features, cropped.grid)))


def validate_area(area: AreaInput | None) -> None:
    """Raise InputError if `area` is neither readable polygons nor four numbers."""
    if area is not None:
        read_area(area)


def read_area(area: Any) -> Features | list[float]:
    """Return the polygons of a vector input, or the parsed (west, south, east, north)."""
    if isinstance(area, str) and _NUMBER_LIST_PATTERN.fullmatch(area) and not Path(area).exists():
        area = _NUMBER_PATTERN.findall(area)
    if is_path(area) or is_vector_object(area):
        return read_polygons(area, include_attributes=False)
    try:
        bounds = [float(value) for value in area]
    except (TypeError, ValueError) as error:
        raise InputError(
            "`area` must be a polygon file, a GeoDataFrame, a Shapely geometry or "
            f"west,south,east,north; got an object of type {type(area).__name__}."
        ) from error
    if len(bounds) != 4:
        raise InputError(f"`area` must be west,south,east,north; got {len(bounds)} numbers.")
    if not all(map(math.isfinite, bounds)):
        raise InputError(f"`area` must have finite bounds; got {bounds}.")
    return bounds


def _convert_bounds(bounds: list[float], grid: Grid) -> Features:
    box = shapely.box(*bounds)
    is_in_degrees = max(map(abs, bounds)) <= 180 and not box.intersects(compute_footprint(grid))
    crs = LONLAT if is_in_degrees and grid.crs is not None else grid.crs
    return Features(np.array([box]), {}, crs, "the area")
