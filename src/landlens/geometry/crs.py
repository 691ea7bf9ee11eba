"""CRS parsing and transformation of points between coordinate reference systems."""

import os
from functools import lru_cache
from typing import TypeAlias

import numpy as np
import pyproj
import rasterio
from rasterio.crs import CRS
from rasterio.env import PROJDataFinder, set_proj_data_search_path
from rasterio.errors import CRSError

from landlens.array_types import Array
from landlens.errors import InputError, LandlensError


def _load_lonlat_crs() -> CRS:
    """Return EPSG:4326, switching to rasterio's PROJ database if the configured one is unusable."""
    # PostGIS and QGIS installers point these variables at a database for another PROJ version.
    variables = [name for name in ("PROJ_DATA", "PROJ_LIB") if name in os.environ]
    if not variables:
        return CRS.from_epsg(4326)
    with rasterio.Env():
        try:
            return CRS.from_epsg(4326)
        except CRSError as error:
            if not (bundled_directory := PROJDataFinder().search_wheel()):
                raise LandlensError(
                    f"{variables[0]} names a PROJ database that rasterio cannot use. Unset it."
                ) from error
        set_proj_data_search_path(bundled_directory)
        return CRS.from_epsg(4326)


LONLAT = _load_lonlat_crs()
CRSLike: TypeAlias = str | int | CRS | pyproj.CRS


def parse_crs(value: CRSLike) -> CRS:
    """Parse an EPSG code, authority string, WKT, PROJ string or CRS object."""
    try:
        with rasterio.Env():
            return CRS.from_user_input(int(str(value)) if str(value).isdigit() else value)
    except (CRSError, ValueError) as error:
        raise InputError(
            f"{value!r} is not a known CRS. Specify an identifier such as EPSG:32651."
        ) from error


def format_crs(crs: CRS | None) -> str | None:
    """Return the authority code of `crs`, such as "EPSG:32651", or else its name."""
    if crs is None:
        return None
    authority = crs.to_authority(confidence_threshold=90)
    return ":".join(authority) if authority else pyproj.CRS.from_wkt(crs.to_wkt()).name


def is_same_crs(first: CRS | None, second: CRS | None) -> bool:
    """Return whether two CRSs are equal. An undefined CRS equals any CRS."""
    return first is None or second is None or first is second or first == second


def transform_points(
    xs: Array, ys: Array, source: CRS | None, target: CRS | None
) -> tuple[Array, Array]:
    """Transform points from `source` to `target`. Points outside its domain become infinite."""
    if source is None or target is None or is_same_crs(source, target):
        return xs, ys
    transformed = _get_transformer(source.to_wkt(), target.to_wkt()).transform(xs, ys)
    return np.asarray(transformed[0]), np.asarray(transformed[1])


@lru_cache(maxsize=32)
def _get_transformer(source_wkt: str, target_wkt: str) -> pyproj.Transformer:
    try:
        return pyproj.Transformer.from_crs(source_wkt, target_wkt, always_xy=True)
    except pyproj.exceptions.ProjError as error:
        source_name, target_name = (pyproj.CRS.from_wkt(w).name for w in (source_wkt, target_wkt))
        raise InputError(
            f"No coordinate transformation exists from {source_name!r} to {target_name!r}. "
            "Provide the inputs in one CRS."
        ) from error
