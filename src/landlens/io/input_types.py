"""The types accepted as raster and vector inputs, and tests for them that import no library."""

from __future__ import annotations

import datetime
import os
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, TypeGuard, Union

if TYPE_CHECKING:
    import geopandas
    import pystac
    import shapely
    import xarray
    from affine import Affine
    from rasterio.io import DatasetReader

    from landlens.array_types import Array
    from landlens.geometry.features import Features
    from landlens.io.source import Source

PathLike: TypeAlias = str | os.PathLike[str]
# Unlike `|`, Union accepts forward references at run time.
RasterInput: TypeAlias = Union[
    PathLike,
    "Array",
    "xarray.DataArray",
    "xarray.Dataset",
    "DatasetReader",
    "pystac.STACObject",
    "pystac.ItemCollection",
    "Source",
    Sequence["RasterInput"],
]
VectorInput: TypeAlias = Union[
    PathLike,
    "geopandas.GeoDataFrame",
    "geopandas.GeoSeries",
    "shapely.Geometry",
    "Features",
    Sequence["shapely.Geometry"],
]
# A sequence of numbers is (west, south, east, north).
AreaInput: TypeAlias = VectorInput | Sequence[float]
# "FIRST..LAST", or the two dates.
DateRange: TypeAlias = str | Sequence[str | datetime.date]
CatalogueDate: TypeAlias = Literal["clearest", "first", "last"]
TransformLike: TypeAlias = Union["Affine", Sequence[float]]


def is_path(value: object) -> TypeGuard[PathLike]:
    """Return whether `value` is a string or a path object."""
    return isinstance(value, str | os.PathLike)


def is_xarray_object(value: object) -> bool:
    """Return whether `value` is an xarray DataArray or Dataset."""
    return _is_instance(value, "xarray", "DataArray", "Dataset")


def is_rasterio_dataset(value: object) -> bool:
    """Return whether `value` is a rasterio dataset, including a WarpedVRT."""
    return _is_instance(value, "rasterio.io", "DatasetReaderBase")


def is_stac_object(value: object) -> bool:
    """Return whether `value` is a pystac item, catalogue, item collection, search or item list."""
    if isinstance(value, list | tuple):
        return bool(value) and all(_is_instance(item, "pystac", "Item") for item in value)
    return _is_instance(value, "pystac", "STACObject", "ItemCollection") or _is_instance(
        value, "pystac_client", "ItemSearch"
    )


def is_geopandas_object(value: object) -> bool:
    """Return whether `value` is a GeoDataFrame or a GeoSeries."""
    return _is_instance(value, "geopandas", "GeoDataFrame", "GeoSeries")


def is_vector_object(value: Any) -> bool:
    """Return whether `value` is any `VectorInput` other than a path."""
    if is_geopandas_object(value) or _is_instance(value, "landlens.geometry.features", "Features"):
        return True
    is_sequence = isinstance(value, list | tuple) or (
        _is_instance(value, "numpy", "ndarray") and value.ndim == 1
    )
    items = value if is_sequence else [value]
    return len(items) > 0 and all(_is_instance(item, "shapely", "Geometry") for item in items)


def _is_instance(value: object, module_name: str, *class_names: str) -> bool:
    """Test the type without an import: no instance can exist before its module is loaded."""
    module = sys.modules.get(module_name)
    # The default covers a module that another thread is still importing.
    return any(isinstance(value, getattr(module, name, ())) for name in class_names)
