"""The local metric frame of a drone flight. Positions are complex numbers: east + north * 1j."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from rasterio.crs import CRS

from landlens.array_types import Array
from landlens.geometry.crs import LONLAT, transform_points
from landlens.geometry.geodesy import WGS84

_MAX_SCALE_ERROR = 0.002


class LocalFrame(NamedTuple):
    """Metres in a conformal CRS, relative to a nearby origin for numerical conditioning."""

    crs: CRS
    origin: complex

    @classmethod
    def from_lonlat(cls, lon: Array, lat: Array, preferred_crs: CRS | None = None) -> LocalFrame:
        """Centre a frame on the points, in `preferred_crs` if it is true to scale, else in UTM."""
        median_index = np.argsort(lon)[len(lon) // 2]
        centre = float(lon[median_index]), float(lat[median_index])
        if preferred_crs and _is_true_to_scale(preferred_crs, *centre):
            crs = preferred_crs
        else:
            crs = get_utm_crs(*centre)
        origin = cls(crs, 0).to_local(lon[[median_index]], lat[[median_index]], LONLAT)[0]
        return cls(crs, complex(round(origin.real), round(origin.imag)))

    def to_local(self, xs: Array, ys: Array, crs: CRS | None) -> Array:
        """Convert coordinates in `crs` to local positions; NaN outside the frame's domain."""
        east, north = transform_points(xs, ys, crs, self.crs)
        valid = np.isfinite(east) & np.isfinite(north)
        return np.where(valid, east, np.nan) + 1j * np.where(valid, north, np.nan) - self.origin

    def to_map(self, positions: Array, crs: CRS | None = None) -> tuple[Array, Array]:
        """Convert local positions to (xs, ys) in `crs`, by default the frame's CRS."""
        absolute = positions + self.origin
        return transform_points(absolute.real, absolute.imag, self.crs, crs)

    def compute_bearings(self, positions: Array, directions: Array) -> Array:
        """Return the azimuths of `directions` in degrees from true north, not grid north."""
        start, end = self.to_map(positions, LONLAT), self.to_map(positions + directions, LONLAT)
        return np.asarray(WGS84.inv(*start, *end)[0])


def get_utm_crs(lon: float, lat: float) -> CRS:
    """Return the WGS 84 UTM zone of a point, or the UPS zone in the polar regions."""
    if not -80 <= lat <= 84:
        return CRS.from_epsg(5041 if lat > 0 else 5042)
    return CRS.from_epsg((32601 if lat >= 0 else 32701) + int((lon + 180) // 6) % 60)


def _is_true_to_scale(crs: CRS, lon: float, lat: float) -> bool:
    """Return whether `crs` is conformal at the point, with one map unit per ground metre."""
    if not crs.is_projected:
        return False
    lons, lats, _ = WGS84.fwd([lon] * 3, [lat] * 3, [0, 90, 0], [0, 1, 1])
    xs, ys = transform_points(np.array(lons), np.array(lats), LONLAT, crs)
    start, east, north = xs + 1j * ys
    scale_error = abs(abs(east - start) - 1)
    conformality_error = abs(north - start - 1j * (east - start))
    return scale_error < _MAX_SCALE_ERROR and conformality_error < _MAX_SCALE_ERROR
