"""Transformation to longitude and latitude, with polygons cut at the antimeridian (RFC 7946)."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import shapely
from shapely.affinity import translate

from landlens.array_types import Array
from landlens.geometry.crs import LONLAT, transform_points
from landlens.geometry.features import Features, repair_geometries

# Maximum edge length, in units of a projected CRS, as in `Features.to_crs`.
_MAX_EDGE_LENGTH = 1000.0


def transform_to_lonlat(features: Features) -> Features:
    """Transform `features` to longitudes in [-180, 180]. Features without a CRS are unchanged."""
    if features.crs is None:
        return features
    transformed = features.to_crs(LONLAT)
    geometries = transformed.geometries.copy()
    west, _, east, _ = shapely.bounds(geometries).T
    is_polygon = shapely.get_dimensions(geometries) == 2
    for index in np.flatnonzero(is_polygon & ((east - west > 180) | (west < -180) | (east > 180))):
        polygon = features.geometries[index]
        if not features.crs.is_geographic:
            polygon = shapely.segmentize(polygon, _MAX_EDGE_LENGTH)
        points = shapely.get_coordinates(polygon)
        lons, lats = transform_points(points[:, 0], points[:, 1], features.crs, LONLAT)
        if not features.crs.is_geographic:
            # Whole turns are added, so that the first and last vertex of a ring remain equal.
            lons = lons + 360 * np.round((np.unwrap(lons, period=360) - lons) / 360)
        unwrapped = shapely.set_coordinates(np.array([polygon]), np.column_stack([lons, lats]))
        geometries[index] = _wrap_polygon(repair_geometries(unwrapped))
    return replace(transformed, geometries=geometries)


def _wrap_polygon(polygon: Array) -> shapely.Geometry:
    """Cut a polygon with continuous longitudes at +/-180 degrees, and wrap each part."""
    parts = [
        translate(part, -offset)
        for offset in (-360, 0, 360)
        for part in shapely.get_parts(
            shapely.intersection(polygon, shapely.box(offset - 180, -90, offset + 180, 90))
        )
        if part.area > 0
    ]
    return parts[0] if len(parts) == 1 else shapely.MultiPolygon(parts)
