"""Whether a polygon is the model's, edited or drawn.

A detected polygon is written with a signature: its bounds and planar area in the image's map
coordinates. A GIS preserves that text while the geometry changes, so a comparison reveals an edit
without a second inference run. A hash would not tolerate reprojection or rounded coordinates.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import shapely

from landlens.array_types import Array
from landlens.geometry.geodesy import compute_mean_pixel_size_m
from landlens.geometry.grid import Grid
from landlens.io.vector.columns import list_values

MODEL, EDITED, DRAWN = SOURCES = ("model", "edited", "drawn")
# A datum transformation and its inverse, or seven decimals of a degree, move a vertex by less.
_BOUNDS_TOLERANCE_M = 0.02
_MEAN_DISPLACEMENT_TOLERANCE_M = 0.003
_ASSUMED_PIXEL_SIZE_M = 0.3


def compute_signatures(polygons: Array) -> Array:
    """Return the signature of each polygon, which must be in the image's map coordinates."""
    rows = np.column_stack([shapely.bounds(polygons), shapely.area(polygons)]).tolist()
    return np.array(["{:.11g};{:.11g};{:.11g};{:.11g};{:.7g}".format(*row) for row in rows], object)


def classify_sources(
    polygons: Array, signatures: Sequence[Any], has_id: Array, grid: Grid
) -> Array:
    """Return the source of each polygon, from the signature that it was read with, if any."""
    stored = np.array([_parse_signature(text) for text in signatures]).reshape(-1, 5)
    pixel_size_m = compute_mean_pixel_size_m(grid) or _ASSUMED_PIXEL_SIZE_M
    units_per_metre = math.sqrt(abs(grid.transform.determinant)) / pixel_size_m
    bounds_errors = np.abs(shapely.bounds(polygons) - stored[:, :4]).max(axis=1)
    area_errors = np.abs(shapely.area(polygons) - stored[:, 4]) - 1e-6 * stored[:, 4]
    is_unchanged = (bounds_errors <= _BOUNDS_TOLERANCE_M * units_per_metre) & (
        area_errors <= _MEAN_DISPLACEMENT_TOLERANCE_M * units_per_metre * shapely.length(polygons)
    )
    # A feature that was copied to another location inherits the signature of its original.
    counts = Counter(signatures)
    is_copy = np.array([counts[text] > 1 for text in signatures], bool) | ~has_id
    is_copy &= ~shapely.intersects(polygons, shapely.box(*stored[:, :4].T))
    sources = np.where(is_unchanged, MODEL, EDITED).astype(object)
    sources[np.isnan(stored[:, 4]) | is_copy] = DRAWN
    return sources


def is_signature_column(column: Array) -> bool:
    """Return whether `column` is null or contains a signature, as opposed to a user's text."""
    texts = [text for text in list_values(column) if text]
    return not texts or any(not math.isnan(_parse_signature(text)[0]) for text in texts)


def _parse_signature(text: Any) -> list[float]:
    try:
        left, bottom, right, top, area = map(float, str(text).split(";"))
    except ValueError:
        return [math.nan] * 5
    return [left, bottom, right, top, area]
