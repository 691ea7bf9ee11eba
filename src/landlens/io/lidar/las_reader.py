"""Discovery of LAS and LAZ files, and reading of their headers and points."""

from __future__ import annotations

import glob
import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyproj
from rasterio.crs import CRS
from rasterio.io import MemoryFile

from landlens.array_types import Array
from landlens.errors import InputError
from landlens.io.discovery.file_listing import POINT_CLOUD_SUFFIXES, expand_pattern, list_files
from landlens.io.gdal.dataset_pool import open_dataset
from landlens.io.input_types import is_path

_GROUND_CLASS, _NOISE_CLASSES = 2, (7, 18)
_EARTH_RADIUS_M = 6_371_000
# Before version 1.4, LAS stores its CRS in these GeoTIFF tags and keys.
_GEO_KEY_DIRECTORY_TAG, _GEO_DOUBLE_PARAMS_TAG, _GEO_ASCII_PARAMS_TAG = 34735, 34736, 34737
_VERTICAL_CRS_KEY, _VERTICAL_UNITS_KEY = 4096, 4099
_METRES_PER_EPSG_UNIT = {9001: 1.0, 9002: 0.3048, 9003: 1200 / 3937}


class LidarReturns(NamedTuple):
    """Per-point arrays, excluding the points that are flagged as noise or withheld."""

    x: Array
    y: Array
    z_m: Array
    intensity: Array
    is_ground: Array
    is_first: Array


class PointCloud(NamedTuple):
    """The header of a LAS or LAZ file. `bounds` is (west, south, east, north)."""

    path: str
    crs: CRS | None
    point_count: int
    bounds: tuple[float, float, float, float]
    metres_per_xy_unit: float
    metres_per_z_unit: float

    def iter_chunks(self, chunk_size: int) -> Iterator[LidarReturns]:
        """Yield the points in chunks of at most `chunk_size`."""
        with _open_las(self.path) as reader:
            for points in reader.chunk_iterator(chunk_size):
                classes = np.asarray(points.classification)
                valid = ~np.isin(classes, _NOISE_CLASSES) & (np.asarray(points.withheld) == 0)
                x, y, z, intensity, return_number = (
                    np.asarray(points[name])[valid]
                    for name in ("x", "y", "z", "intensity", "return_number")
                )
                z_m, is_ground = z * self.metres_per_z_unit, classes[valid] == _GROUND_CLASS
                yield LidarReturns(x, y, z_m, intensity, is_ground, return_number <= 1)


def list_point_files(value: object) -> list[Path]:
    """Return the LAS and LAZ files of a path, directory, pattern or list; [] for other inputs."""
    if isinstance(value, list | tuple):
        return [file for item in value for file in list_point_files(item)]
    if not is_path(value):
        return []
    path, files = Path(value), [Path(value)]
    if path.is_dir():
        files = list_files(path)
    elif not path.exists() and glob.has_magic(str(path)) and "://" not in os.fspath(value):
        files = expand_pattern(str(path))
    return [
        file
        for file in files
        if file.suffix.lower() in POINT_CLOUD_SUFFIXES and not file.name.startswith(".")
    ]


def open_point_cloud(file: Path, default_crs: CRS | None) -> PointCloud:
    """Read the header of `file`. `default_crs` applies if it declares no CRS."""
    with _open_las(str(file)) as reader:
        header = reader.header
    records = {record.record_id: record for record in header.vlrs.get_by_id("LASF_Projection")}
    key_entries = getattr(records.get(_GEO_KEY_DIRECTORY_TAG), "geo_keys", ())
    geo_keys = {key.id: key.value_offset for key in key_entries}
    try:
        full_crs = header.parse_crs()
    except pyproj.exceptions.CRSError:
        full_crs = None
    # laspy supports only EPSG codes. For a user-defined projection it returns just the datum.
    if geo_keys and (full_crs is None or full_crs.is_geographic):
        full_crs = _parse_geotiff_crs(records) or full_crs
    full_crs = full_crs or (default_crs and pyproj.CRS.from_wkt(default_crs.to_wkt()))
    crs, xy_unit, z_unit = None, 1.0, 1.0
    if full_crs:
        crs = CRS.from_wkt(full_crs.to_2d().to_wkt())
        units = [axis.unit_conversion_factor for axis in full_crs.axis_info]
        xy_unit = units[0] * (_EARTH_RADIUS_M if full_crs.is_geographic else 1)
        if len(units) > 2:
            z_unit = units[2]
        elif not full_crs.is_geographic:
            z_unit = units[0]  # without a vertical CRS, z has the horizontal unit, often feet
    west, south, east, north = map(float, (*header.mins[:2], *header.maxs[:2]))
    return PointCloud(
        path=str(file.absolute()),
        crs=crs,
        point_count=header.point_count,
        bounds=(west, south, east, north),
        metres_per_xy_unit=xy_unit,
        metres_per_z_unit=_parse_vertical_unit(geo_keys) or z_unit,
    )


def _parse_geotiff_crs(records: dict[int, Any]) -> pyproj.CRS | None:
    """Embed the GeoTIFF keys in a one-pixel TIFF, so that GDAL interprets them."""
    from PIL import Image, TiffImagePlugin, TiffTags

    tags = TiffImagePlugin.ImageFileDirectory_v2()
    for tag, tag_type, dtype in (
        (_GEO_KEY_DIRECTORY_TAG, TiffTags.SHORT, "<u2"),
        (_GEO_DOUBLE_PARAMS_TAG, TiffTags.DOUBLE, "<f8"),
        (_GEO_ASCII_PARAMS_TAG, TiffTags.ASCII, None),
    ):
        if tag in records and (content := bytes(records[tag].record_data_bytes())):
            tags.tagtype[tag] = tag_type
            tags[tag] = tuple(np.frombuffer(content, dtype).tolist()) if dtype else content
    Image.new("L", (1, 1)).save(tiff := io.BytesIO(), "TIFF", tiffinfo=tags)
    with MemoryFile(tiff.getvalue()) as memory_file, open_dataset(memory_file.name) as dataset:
        crs = dataset.crs
    is_geodetic = crs and (crs.is_projected or crs.is_geographic)
    return pyproj.CRS.from_wkt(crs.to_wkt()) if is_geodetic else None


def _parse_vertical_unit(geo_keys: dict[int, int]) -> float | None:
    """Return the metres per z unit that the GeoTIFF keys declare, if any."""
    # The unit key takes precedence: files in feet often cite the metric variant of their CRS.
    if metres := _METRES_PER_EPSG_UNIT.get(geo_keys.get(_VERTICAL_UNITS_KEY, 0)):
        return metres
    try:
        crs = pyproj.CRS.from_epsg(geo_keys[_VERTICAL_CRS_KEY])
    except (KeyError, pyproj.exceptions.CRSError):
        return None
    return crs.axis_info[0].unit_conversion_factor if crs.is_vertical else None


@contextmanager
def _open_las(path: str) -> Iterator[Any]:
    import laspy
    from lazrs import LazrsError

    message = f"{path} is corrupt, truncated or not a LAS or LAZ file. Copy it again."
    if not Path(path).is_file():
        raise InputError(f"{path} does not exist. Check the path.")
    try:
        with laspy.open(path) as reader:
            header = reader.header
            min_size = header.offset_to_point_data + header.point_count * header.point_format.size
            if not header.are_points_compressed and Path(path).stat().st_size < min_size:
                raise InputError(message)
            yield reader
    except (laspy.LaspyException, LazrsError, ValueError) as error:
        raise InputError(message) from error
