"""Estimation of the offset between a register's footprints and the roofs in an image."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import shapely

from landlens.array_types import Array

# In pixels of the building model, which are about 0.3 m.
_SEARCH_RADIUS, _AGREEMENT_RADIUS = 40, 4
_MAX_AREA_RATIO = 1.5
_MAX_SAMPLE_COUNT = 500
_MIN_AGREEING_COUNT, _MIN_AGREEING_FRACTION = 4, 0.25
# A regular row of houses also matches its neighbours, but no better than itself.
_MIN_SUPPORT_RATIO = 1.5


class RegisterOffset(NamedTuple):
    """The (x, y) offset in pixels from the register to the image, and the evidence for it."""

    offset: Array
    footprint_count: int
    agreeing_count: int
    is_reliable: bool
    is_significant: bool


def estimate_register_offset(footprints: Array, roofs: Array) -> RegisterOffset:
    """Return the most frequent offset between nearby polygons of similar area, all in pixels."""
    footprints = footprints[:: len(footprints) // _MAX_SAMPLE_COUNT + 1]
    footprint_centres, roof_centres = shapely.centroid(footprints), shapely.centroid(roofs)
    pairs = shapely.STRtree(roof_centres).query(footprint_centres, "dwithin", _SEARCH_RADIUS)
    ratios = shapely.area(footprints[pairs[0]]) / shapely.area(roofs[pairs[1]])
    indices, roof_indices = pairs[:, np.abs(np.log(ratios)) < np.log(_MAX_AREA_RATIO)]
    if not len(indices):
        return RegisterOffset(np.zeros(2), 0, 0, False, False)
    offsets = shapely.get_coordinates(roof_centres[roof_indices])
    offsets -= shapely.get_coordinates(footprint_centres[indices])
    points = shapely.points(offsets)
    centres, members = shapely.STRtree(points).query(points, "dwithin", _AGREEMENT_RADIUS)
    agreeing_offsets = offsets[members[centres == np.bincount(centres).argmax()]]
    count, footprint_count = len(agreeing_offsets), len(set(indices.tolist()))
    is_reliable = count >= max(_MIN_AGREEING_COUNT, _MIN_AGREEING_FRACTION * footprint_count)
    aligned_count = int((np.hypot(*offsets.T) <= _AGREEMENT_RADIUS).sum())
    is_significant = is_reliable and count > _MIN_SUPPORT_RATIO * aligned_count
    offset = np.median(agreeing_offsets, axis=0)
    return RegisterOffset(offset, footprint_count, count, is_reliable, is_significant)
