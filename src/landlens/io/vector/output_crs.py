"""Selection and validation of the CRS of a vector output file."""

from __future__ import annotations

import numpy as np
import pyproj
from rasterio.crs import CRS

from landlens.errors import InputError
from landlens.geometry.crs import LONLAT, CRSLike, format_crs, parse_crs, transform_points
from landlens.geometry.geodesy import WGS84, compute_centre_lonlat
from landlens.geometry.grid import Grid
from landlens.geometry.local_frame import get_utm_crs

# National grids stay within this scale error. Web Mercator exceeds it even at the equator.
_MAX_DRAWING_SCALE_ERROR = 0.003
_AREA_OF_USE_MARGIN_DEGREES = 1.0


def parse_output_crs(out_crs: CRSLike | None, grid: Grid) -> CRS | None:
    """Parse `out_crs`, and raise `InputError` unless `grid` can be transformed to it."""
    if out_crs is None:
        return None
    crs, centre = parse_crs(out_crs), compute_centre_lonlat(grid)
    if centre is None:
        raise InputError("`out_crs` requires an image with a geographic or projected CRS.")
    if not (crs.is_projected or crs.is_geographic):
        raise InputError(f"`out_crs` must be projected or geographic; got {format_crs(crs)}.")
    if not np.isfinite(transform_points(*grid.sample_boundary(2), grid.crs, crs)).all():
        raise InputError(
            f"The image is outside the domain of `out_crs` {format_crs(crs)}. "
            f"Its UTM zone is {format_crs(get_utm_crs(*centre))}."
        )
    return crs


def select_file_crs(vector_format: str, grid: Grid, out_crs: CRS | None) -> CRS | None:
    """Return the CRS in which features on `grid` are written in `vector_format`."""
    centre = compute_centre_lonlat(grid)
    if centre is None:
        if vector_format == "kml":
            raise InputError(
                '`vector_format="kml"` requires an image with a geographic or projected CRS.'
            )
        return grid.crs
    if vector_format == "kml" or (vector_format == "geojson" and out_crs is None):
        return LONLAT
    crs = out_crs or grid.crs
    assert crs is not None
    if vector_format == "geojson" and crs.to_authority() is None:
        raise InputError(
            "GeoJSON can declare `out_crs` only by an authority code, such as EPSG:32651. "
            'Pass a code, or set `vector_format="gpkg"`.'
        )
    if vector_format != "dxf":
        return crs
    is_true_to_scale = _compute_scale_error(crs, *centre) <= _MAX_DRAWING_SCALE_ERROR
    if out_crs is None:
        has_metres = crs.is_projected and crs.linear_units_factor[1] == 1
        return crs if is_true_to_scale and has_metres else get_utm_crs(*centre)
    if not is_true_to_scale:
        raise InputError(
            f"`out_crs` {format_crs(crs)} is not true to scale at the image, so lengths and areas "
            f"in a DXF would be wrong. Use a national grid or {format_crs(get_utm_crs(*centre))}."
        )
    return crs


def build_area_of_use_warnings(crs: CRS, grid: Grid) -> list[str]:
    """Return a warning if `grid` is outside the region for which `crs` is defined."""
    centre, authority = compute_centre_lonlat(grid), crs.to_authority()
    area = pyproj.CRS.from_authority(*authority).area_of_use if authority else None
    if centre is None or area is None:
        return []
    (lon, lat), margin = centre, _AREA_OF_USE_MARGIN_DEGREES
    width = (area.east - area.west) % 360 or 360
    is_inside = (lon - area.west + margin) % 360 <= width + 2 * margin
    if is_inside and area.south - margin <= lat <= area.north + margin:
        return []
    return [
        f"The image, at longitude {lon:.2f} and latitude {lat:.2f}, is outside the area of use of "
        f"`out_crs` {format_crs(crs)}. Check the zone."
    ]


def describe_transformation(grid: Grid, crs: CRS) -> str:
    """Return the accuracy of the datum transformation from `grid` to `crs`; "" if exact."""
    transformer = pyproj.Transformer.from_crs(grid.crs, crs, always_xy=True)
    transformer.transform(*grid.to_map(np.array([grid.width / 2]), np.array([grid.height / 2])))
    # With several candidate operations, the accuracy is known only after one has been selected.
    is_deferred = transformer.name == "unknown"
    accuracy = (transformer.get_last_used_operation() if is_deferred else transformer).accuracy
    if accuracy == 0:
        return ""
    return f"Accurate to {accuracy:g} m" if accuracy > 0 else "Accuracy unknown"


def _compute_scale_error(crs: CRS, lon: float, lat: float) -> float:
    """Return the largest relative difference between map length and ground length at a point."""
    if not crs.is_projected:
        return np.inf
    lons, lats, _ = WGS84.fwd([lon] * 3, [lat] * 3, [0, 90, 0], [0, 1, 1])
    points = np.array(transform_points(np.array(lons), np.array(lats), LONLAT, crs))
    jacobian = (points[:, 1:] - points[:, :1]) * crs.linear_units_factor[1]
    return float(np.abs(np.linalg.svd(jacobian, compute_uv=False) - 1).max())
