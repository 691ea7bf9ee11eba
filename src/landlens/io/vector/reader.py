"""Reading features from vector files and in-memory vector objects."""

from __future__ import annotations

import csv
import json
import os
import warnings
import zipfile
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path, PurePosixPath
from typing import NamedTuple, TypeGuard

import numpy as np
import shapely

from landlens import limits
from landlens.array_types import Array
from landlens.errors import InputError, format_list
from landlens.geometry.crs import parse_crs
from landlens.geometry.features import Features
from landlens.io.discovery.file_listing import LABEL_VECTOR_SUFFIXES, VECTOR_SUFFIXES
from landlens.io.input_types import PathLike, VectorInput, is_path, is_vector_object
from landlens.io.vector.conversion import (
    convert_to_features,
    discard_false_geographic_crs,
    normalise_geometries,
)
from landlens.io.vector.point_table import read_point_table

# The layer of a result that contains its rejected candidates. It is read only if it is named.
REJECTED_LAYER = "rejected"
_KML_SUFFIXES = (".kml", ".kmz")
_READABLE_SUFFIXES = VECTOR_SUFFIXES | {".csv", ".kmz"}
_KML_DISPLAY_FIELDS = ("altitudeMode", "tessellate", "extrude", "visibility", "drawOrder", "icon")
_KML_OPTIONAL_FIELDS = ("id", "description", "timestamp", "begin", "end", "snippet")
_DBF_LANGUAGE_OFFSET = 29
# This language driver ID means the writer's system code page, which GDAL decodes as Latin-1.
_DBF_SYSTEM_CODE_PAGE = b"\x57"


class _LayerReference(NamedTuple):
    dataset: str
    position: int
    name: str


def split_layer_path(path: PathLike) -> tuple[str, str | None]:
    """Split `file.gpkg:layer` into the file and the layer, which is None if absent."""
    name = os.fspath(path)
    file, _, layer = name.rpartition(":")
    return (file, layer) if Path(file).suffix.lower() in _READABLE_SUFFIXES else (name, None)


def is_vector_input(value: object) -> TypeGuard[VectorInput]:
    """Return whether `value` is a path with a vector suffix or an in-memory vector object."""
    if is_path(value):
        return Path(split_layer_path(value)[0]).suffix.lower() in _READABLE_SUFFIXES
    return is_vector_object(value)


def read_features(
    vector: VectorInput, *, encoding: str | None = None, include_attributes: bool = True
) -> Features:
    """Read all features of a vector input, in order.

    Parameters
    ----------
    vector : path, GeoDataFrame, GeoSeries, shapely.Geometry or list of geometries
        `file.gpkg:layer` selects a layer.
    encoding : str, optional
        Text encoding of a file that declares none.
    include_attributes : bool, default True
        If False, only the geometries are read, and the text encoding is irrelevant.

    Returns
    -------
    Features
        Two-dimensional geometries. Invalid ones are repaired and missing ones are empty.

    Raises
    ------
    InputError
        If the input is missing, corrupt or of an unsupported type, or if its layer or text
        encoding is ambiguous.
    """
    if is_path(vector):
        return _read_vector_file(os.fspath(vector), encoding, include_attributes)
    if is_vector_object(vector):
        return convert_to_features(vector, include_attributes=include_attributes)
    raise InputError(
        f"An object of type {type(vector).__name__} is not a vector input. "
        "Pass a path, a GeoDataFrame, a GeoSeries or a Shapely geometry."
    )


def read_polygons(
    vector: VectorInput, *, encoding: str | None = None, include_attributes: bool = True
) -> Features:
    """Read as `read_features` does, converting closed lines (as used in CAD) to polygons.

    Raises InputError if there are features but none has an area.
    """
    features = read_features(vector, encoding=encoding, include_attributes=include_attributes)
    geometries = features.geometries.copy()
    is_ring = (shapely.get_dimensions(geometries) == 1) & shapely.is_closed(geometries)
    geometries[is_ring] = shapely.build_area(geometries[is_ring])
    if len(features) and not shapely.area(geometries).any():
        raise InputError(
            f"{features.name} contains no polygons. Pass polygons, not points or open lines."
        )
    polygons = replace(features, geometries=geometries)
    if Path(features.name).suffix.lower() == ".dxf":  # GDAL reads text labels as points
        return polygons.take(shapely.get_dimensions(geometries) > 0)
    return polygons


def _read_vector_file(name: str, encoding: str | None, include_attributes: bool) -> Features:
    from pyogrio.errors import DataLayerError, DataSourceError

    file_name, layer = split_layer_path(name)
    if not (file := Path(file_name)).exists():
        raise InputError(f"{name} does not exist. Check the path.")
    try:
        if file.suffix.lower() == ".csv":
            return read_point_table(file, encoding)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            layers = [
                _read_layer(file, selected, encoding, include_attributes)
                for selected in _select_layers(file, layer)
            ]
    except (UnicodeError, LookupError) as error:
        raise InputError(
            f"The text in {name} cannot be decoded as {encoding or 'UTF-8 or as it declares'}. "
            "Set `encoding` to the correct one, such as gbk or cp1252."
        ) from error
    except (DataSourceError, DataLayerError, zipfile.BadZipFile, csv.Error) as error:
        raise InputError(
            f"{name} is not a supported vector file, or is incomplete. Pass a GeoPackage, a "
            "Shapefile with its .shx, .dbf and .prj, or UTF-8 GeoJSON, KML or CSV."
        ) from error
    is_kml = file.suffix.lower() in _KML_SUFFIXES
    return replace(_merge_kml_layers(layers) if is_kml else layers[0], name=name)


def _read_layer(
    file: Path, layer: _LayerReference, encoding: str | None, include_attributes: bool
) -> Features:
    import pyogrio

    name = str(file)
    layer_info = pyogrio.read_info(layer.dataset, layer=layer.position, encoding=encoding)
    limits.FEATURES.validate_count(layer_info["features"], name)
    schema, feature_ids, wkb, columns = pyogrio.raw.read(
        layer.dataset,
        layer=layer.position,
        encoding=encoding,
        columns=None if include_attributes else [],
        force_2d=True,
        return_fids=True,
        datetime_as_string=True,
    )
    if wkb is None:
        raise InputError(f"{name} contains no geometries. Pass a file of polygons.")
    fields = {
        str(field): _restore_declared_type(
            values, str(dtype), partial(_read_non_null_values, layer, field, encoding)
        )
        for field, values, dtype in zip(schema["fields"], columns, schema["dtypes"], strict=True)
    }
    if include_attributes and layer_info["fid_column"].lower() == "id":  # a primary key
        fields = {layer_info["fid_column"]: feature_ids, **fields}
    if encoding is None and layer_info["driver"] == "ESRI Shapefile":
        _validate_shapefile_encoding(fields, file, layer_info["encoding"])
    geometries = normalise_geometries(shapely.from_wkb(wkb, on_invalid="fix"))
    crs = parse_crs(schema["crs"]) if schema["crs"] else None
    if layer_info["driver"] == "DXF" and (sidecar := file.with_suffix(".prj")).is_file():
        crs = parse_crs(sidecar.read_text(encoding="utf-8"))
    if layer_info["driver"] == "GeoJSON":
        _validate_geojson_feature_count(file, sum(geometry is not None for geometry in wkb))
        crs = discard_false_geographic_crs(crs, geometries)
    return Features(geometries, fields, crs, name)


def _select_layers(file: Path, requested: str | None) -> list[_LayerReference]:
    """Return the `requested` layer, or else the only one with geometries, or all of a KML file."""
    import pyogrio

    layers = [
        _LayerReference(dataset, index, str(name))
        for dataset in _list_datasets(file)
        for index, (name, geometry_type) in enumerate(pyogrio.list_layers(dataset))
        if geometry_type
    ]
    if not layers:
        raise InputError(f"{file} contains no geometries. Pass a file of polygons.")
    names = [layer.name for layer in layers]
    if requested is not None:
        layers = [layer for layer in layers if layer.name == requested] or [
            layer for layer in layers if layer.name.casefold() == requested.casefold()
        ]
        if not layers:
            raise InputError(f"{file} has no layer {requested!r}; it has {format_list(names)}.")
    layers = [layer for layer in layers if layer.name != REJECTED_LAYER] or layers
    if len(layers) > 1 and file.suffix.lower() not in _KML_SUFFIXES:
        raise InputError(
            f"{file} has the layers {format_list(names)}. Select one, as in {file}:{names[0]}"
        )
    return layers


def _list_datasets(file: Path) -> list[str]:
    """Return the GDAL paths in `file`. GDAL does not search the subdirectories of an archive."""
    if file.suffix.lower() != ".zip":
        return [str(file)]
    with zipfile.ZipFile(file) as archive:
        members = [PurePosixPath(name) for name in archive.namelist()]
    return [
        f"/vsizip/{{{file.absolute()}}}/{member}"
        for member in members
        # macOS adds a metadata file named ._NAME for each member.
        if member.suffix.lower() in LABEL_VECTOR_SUFFIXES and not member.name.startswith(".")
    ] or [str(file)]


def _merge_kml_layers(layers: list[Features]) -> Features:
    """Concatenate the layers, without the display attributes that GDAL adds to each."""
    names = dict.fromkeys(name for layer in layers for name in layer.fields)
    fields = {
        name: np.concatenate(
            [layer.fields.get(name, np.full(len(layer), None)) for layer in layers]
        )
        for name in names
        if name not in _KML_DISPLAY_FIELDS
    }
    populated = {
        name: values
        for name, values in fields.items()
        if name not in _KML_OPTIONAL_FIELDS or any(values)
    }
    # GDAL appends "2" to an attribute that is named like a property of the placemark.
    if "id2" in populated:
        populated["id"] = ids = populated.pop("id2")
        # In the files that landlens writes, a placemark's name is a copy of its id.
        has_id = np.array([value is not None for value in ids])
        if "Name" in populated and (populated["Name"] == ids)[has_id].all():
            del populated["Name"]
            if any(user_names := populated.pop("Name2", np.empty(0))):
                populated["name"] = user_names
    return Features(
        np.concatenate([layer.geometries for layer in layers]), populated, layers[0].crs
    )


def _restore_declared_type(values: Array, dtype: str, read_non_null: Callable[[], Array]) -> Array:
    """Join lists into text, and restore nullable integers, which pyogrio returns as floats."""
    if dtype.startswith("list"):
        return np.array([v if v is None else "; ".join(map(str, v)) for v in values], object)
    if values.dtype.kind != "f" or not dtype.startswith(("int", "bool")):
        return values
    restored, is_present = np.full(len(values), None), ~np.isnan(values)
    # Integers of this magnitude, such as long IDs, were rounded by the conversion to float64.
    is_inexact = np.abs(values[is_present]).max(initial=0) >= 2**53
    integers = read_non_null() if is_inexact else values[is_present].astype(dtype)
    restored[is_present] = integers.tolist()
    return restored


def _read_non_null_values(layer: _LayerReference, field: str, encoding: str | None) -> Array:
    import pyogrio

    where = '"{}" IS NOT NULL'.format(field.replace('"', '""'))
    options = {"columns": [field], "where": where, "read_geometry": False}
    return pyogrio.raw.read(layer.dataset, layer=layer.position, encoding=encoding, **options)[3][0]


def _validate_geojson_feature_count(file: Path, read_count: int) -> None:
    """Raise InputError if GDAL silently skipped features that have a misspelled "type"."""
    content = file.read_bytes()
    # Parsing is slow, and needed only if the key occurs more often than geometries were read.
    if content.count(b'"geometry"') <= read_count:
        return
    try:
        stored_count = sum(bool(item.get("geometry")) for item in json.loads(content)["features"])
    except (ValueError, KeyError, TypeError, AttributeError):  # not a FeatureCollection
        return
    if read_count < stored_count:
        raise InputError(
            f'{stored_count - read_count:,} of the features in {file} have a misspelled "type". '
            'The value must match exactly, as in "Feature" and "Polygon".'
        )


def _validate_shapefile_encoding(fields: Mapping[str, Array], file: Path, encoding: str) -> None:
    """Raise InputError if non-ASCII text has no declared encoding: GDAL would assume Latin-1."""
    if encoding == "UTF-8" and not _uses_system_code_page(file):
        return
    texts = [value for values in fields.values() if values.dtype == object for value in values]
    if not all(text.isascii() for text in [*fields, *texts] if isinstance(text, str)):
        raise InputError(
            f"{file} does not declare the encoding of its text. "
            "Set `encoding`, for example to gbk or utf-8."
        )


def _uses_system_code_page(file: Path) -> bool:
    tables = [table for suffix in (".dbf", ".DBF") if (table := file.with_suffix(suffix)).is_file()]
    if not tables or any(file.with_suffix(suffix).is_file() for suffix in (".cpg", ".CPG")):
        return False
    with tables[0].open("rb") as stream:
        stream.seek(_DBF_LANGUAGE_OFFSET)
        return stream.read(1) == _DBF_SYSTEM_CODE_PAGE
