"""Conversion of GeoPandas and Shapely objects to `Features`."""

from __future__ import annotations

from typing import Any

import numpy as np
import shapely
from rasterio.crs import CRS

from landlens import limits
from landlens.array_types import Array
from landlens.geometry.crs import parse_crs
from landlens.geometry.features import Features, repair_geometries
from landlens.io.input_types import is_geopandas_object


def get_vector_name(vector: Any) -> str:
    """Return a description of an in-memory vector input, for messages and summaries."""
    if isinstance(vector, Features):
        return vector.name
    if is_geopandas_object(vector):
        return f"the {type(vector).__name__}"
    return "the geometry" if isinstance(vector, shapely.Geometry) else "the list of geometries"


def convert_to_features(vector: Any, *, include_attributes: bool = True) -> Features:
    """Convert an in-memory vector input as the file reader would, without modifying it."""
    if isinstance(vector, Features):
        return vector
    name = get_vector_name(vector)
    fields: dict[str, Array] = {}
    crs = None
    if is_geopandas_object(vector):
        if include_attributes and vector.ndim == 2:
            fields = _convert_attributes(vector)
        crs = None if vector.crs is None else parse_crs(vector.crs)
        vector = vector.geometry.to_numpy()
    geometries = np.atleast_1d(np.asarray(vector, dtype=object))
    limits.FEATURES.validate_count(len(geometries), name)
    geometries = normalise_geometries(shapely.force_2d(geometries))
    return Features(geometries, fields, discard_false_geographic_crs(crs, geometries), name)


def normalise_geometries(geometries: Array) -> Array:
    """Replace missing geometries with empty polygons and repair invalid ones, in place."""
    geometries[shapely.is_missing(geometries)] = shapely.Polygon()
    return repair_geometries(geometries)


def discard_false_geographic_crs(crs: CRS | None, geometries: Array) -> CRS | None:
    """Return None if `crs` is geographic but the coordinates cannot be degrees.

    GDAL assigns EPSG:4326 to any GeoJSON that declares no CRS, and GeoPandas inherits it.
    """
    if crs is None or not crs.is_geographic:
        return crs
    return None if np.nanmax(np.abs(shapely.bounds(geometries)), initial=0) > 360 else crs


def _convert_attributes(frame: Any) -> dict[str, Array]:
    """Return the non-geometry columns, preceded by any named index levels."""
    index_columns = [
        (name, frame.index.get_level_values(name).to_series())
        for name in frame.index.names
        if name is not None and name not in frame.columns
    ]
    return {
        str(name): _convert_column(column)
        for name, column in [*index_columns, *frame.items()]
        if column.dtype.name != "geometry"
    }


def _convert_column(column: Any) -> Array:
    """Return a numeric array, or an object array in which missing values are None."""
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "biuf":
        return column.to_numpy(copy=True)
    values = [
        None if is_missing else _convert_value(value)
        for value, is_missing in zip(column.tolist(), column.isna(), strict=True)
    ]
    return np.array(values, dtype=object)


def _convert_value(value: Any) -> str | float:
    if isinstance(value, str | int | float):
        return value
    if isinstance(value, list | tuple | np.ndarray):
        return "; ".join(map(str, value))
    return value.isoformat() if hasattr(value, "isoformat") else str(value)
