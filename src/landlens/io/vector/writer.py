"""Streaming output of features to GeoPackage, Shapefile, GeoJSON, KML and DXF."""

import warnings
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from rasterio.crs import CRS

from landlens import limits
from landlens.array_types import Array
from landlens.geometry.antimeridian import transform_to_lonlat
from landlens.geometry.crs import LONLAT
from landlens.geometry.features import Features, get_drawing_scale
from landlens.geometry.grid import Grid
from landlens.io.vector.columns import create_unique_name, infer_column_dtype, split_nulls
from landlens.io.vector.dxf import write_drawing
from landlens.io.vector.qgis_style import LayerStyle, write_layer_style

VECTOR_DRIVERS = {
    "gpkg": "GPKG",
    "geojson": "GeoJSON",
    "shp": "ESRI Shapefile",
    "dxf": "DXF",
    "kml": "KML",
}
_FEATURES_PER_WRITE = 20_000
# A temporary copy of "id", which GDAL moves from the attributes to the placemark's name.
_KML_NAME_FIELD = "landlens_placemark"


def write_features(
    path: Path,
    batches: Iterable[Features],
    geometry_type: str = "Polygon",
    layer: str | None = None,
    *,
    grid: Grid | None = None,
    crs: CRS | None = None,
    style: LayerStyle | None = None,
    dtypes: Mapping[str, np.dtype[Any]] | None = None,
) -> None:
    """Write batches of features with bounded memory.

    Parameters
    ----------
    path : Path
        Output file, whose suffix selects the format. A GeoPackage keeps its other layers.
    batches : iterable of Features
        At least one batch, which may be empty. All must have the same fields and CRS.
    geometry_type : str, default "Polygon"
        OGR geometry type of the layer.
    layer : str, optional
        Layer name. The default is the stem of `path`.
    grid : Grid, optional
        Grid of the features. If it is not georeferenced, a DXF is flipped to y up and scaled.
    crs : CRS, optional
        CRS of the file. By default longitude and latitude for GeoJSON (RFC 7946) and KML, and
        otherwise that of the features.
    style : LayerStyle, optional
        Default QGIS style of a GeoPackage layer.
    dtypes : mapping, optional
        Types of object columns, for those that may be entirely null in the first batch.

    Raises
    ------
    InputError
        If the feature count or the size of a Shapefile exceeds its limit.
    """
    driver, layer = VECTOR_DRIVERS[path.suffix[1:]], layer or path.stem
    crs = crs or (LONLAT if driver in ("GeoJSON", "KML") else None)
    batches = (_convert_batch(batch, driver, crs) for batch in _merge_batches(batches, path.name))
    if driver == "DXF":
        _write_dxf(path, batches, grid, crs)
        return
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "'crs' was not provided|Normalized/laundered")
        if driver in ("GPKG", "ESRI Shapefile"):
            _append_batches(path, batches, geometry_type, layer, dtypes or {}, style)
            return
        # GDAL rewrites GeoJSON on each append and cannot append to KML, but it can stream to both.
        spool_path = path.with_name(f".{path.name}.gpkg")
        try:
            _append_batches(spool_path, batches, "Unknown", layer, dtypes or {}, is_indexed=False)
            _convert_file(spool_path, path, driver, geometry_type, layer)
        finally:
            spool_path.unlink(missing_ok=True)


def select_polygon_type(polygons: Array) -> str:
    """Return the `geometry_type` of a layer that can contain all of `polygons`."""
    is_multipart = shapely.get_type_id(polygons) != shapely.GeometryType.POLYGON
    return "MultiPolygon" if is_multipart.any() else "Polygon"


def _merge_batches(batches: Iterable[Features], name: str) -> Iterator[Features]:
    """Merge consecutive batches until each has at least `_FEATURES_PER_WRITE` features."""
    pending: list[Features] = []
    total_count = written_count = 0
    for batch in batches:
        pending.append(batch)
        total_count += len(batch)
        limits.POLYGONS.validate_count(total_count, name, is_partial_count=True)
        if total_count - written_count >= _FEATURES_PER_WRITE:
            yield Features.concatenate(pending)
            pending, written_count = [], total_count
    if pending:
        yield Features.concatenate(pending)


def _convert_batch(batch: Features, driver: str, crs: CRS | None) -> Features:
    """Apply the CRS, ring orientation and fields that the format requires."""
    if driver in ("GeoJSON", "KML") and crs == LONLAT:
        batch = transform_to_lonlat(batch)
    elif crs is not None:
        batch = batch.to_crs(crs)
    if driver == "KML" and "id" in batch.fields:
        names = batch.fields["id"].astype(str).astype(object)
        batch = replace(batch, fields={**batch.fields, _KML_NAME_FIELD: names})
    return replace(batch, geometries=shapely.orient_polygons(batch.geometries))


def _write_dxf(path: Path, batches: Iterable[Features], grid: Grid | None, crs: CRS | None) -> None:
    metres_per_unit = crs.units_factor[1] if crs else None
    if grid is not None and not grid.is_georeferenced:
        scale, metres_per_unit = get_drawing_scale(grid), 1.0 if grid.has_scale else None
        batches = (
            replace(batch, geometries=shapely.transform(batch.geometries, lambda xy: scale * xy))
            for batch in batches
        )
    write_drawing(path, batches, metres_per_unit)


def _append_batches(
    path: Path,
    batches: Iterable[Features],
    geometry_type: str,
    layer: str,
    dtypes: Mapping[str, np.dtype[Any]],
    style: LayerStyle | None = None,
    *,
    is_indexed: bool = True,
) -> None:
    import pyogrio

    driver = VECTOR_DRIVERS[path.suffix[1:]]
    for index, batch in enumerate(batches):
        columns = [
            split_nulls(values, dtypes[name] if name in dtypes else infer_column_dtype(values))
            for name, values in batch.fields.items()
        ]
        layer_options = {
            "FID": create_unique_name("fid", batch.fields, "gpkg_"),
            "GEOMETRY_NAME": create_unique_name("geom", batch.fields, "gpkg_"),
            "SPATIAL_INDEX": "YES" if is_indexed else "NO",
        }
        pyogrio.raw.write(
            str(path),
            shapely.to_wkb(batch.geometries),
            [values for values, _ in columns],
            list(batch.fields),
            field_mask=[is_null for _, is_null in columns],
            layer=layer,
            driver=driver,
            geometry_type=geometry_type,
            promote_to_multi=geometry_type.startswith("Multi"),
            crs=batch.crs.to_wkt() if batch.crs is not None else None,
            encoding="UTF-8",
            append=index > 0,
            # Older QGIS releases warn about later GeoPackage versions.
            dataset_options={"VERSION": "1.2"} if driver == "GPKG" else None,
            layer_options=layer_options if driver == "GPKG" else None,
        )
        if driver == "ESRI Shapefile":
            for file in (path, path.with_suffix(".dbf")):
                limits.SHAPEFILE_BYTES.validate_count(file.stat().st_size, file.name)
        elif style is not None and index == 0:
            write_layer_style(path, layer, layer_options["GEOMETRY_NAME"], style)


def _convert_file(source: Path, target: Path, driver: str, geometry_type: str, layer: str) -> None:
    import pyogrio

    with pyogrio.raw.open_arrow(source, batch_size=_FEATURES_PER_WRITE) as (schema, stream):
        pyogrio.raw.write_arrow(
            stream,
            target,
            layer=layer,
            driver=driver,
            geometry_name=schema["geometry_name"],
            geometry_type=geometry_type,
            crs=schema["crs"],
            dataset_options={"NameField": _KML_NAME_FIELD} if driver == "KML" else None,
        )
