"""NEON AOP reflectance tiles and flight lines."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from affine import Affine
from rasterio.crs import CRS

from landlens.geometry.grid import Grid
from landlens.io.containers.hdf5_backend import (
    Hdf5Backend,
    create_cube_bands,
    create_cube_source,
    read_scalar,
)
from landlens.io.source import Source

_CUBE_NAME = "Reflectance_Data"


def open_neon(location: str, file: Any, variables: Mapping[str, Any]) -> Source | None:
    """Open the reflectance cube, or return None if `file` has another layout."""
    path = next((path for path in variables if path.endswith(f"Reflectance/{_CUBE_NAME}")), None)
    if path is None:
        return None
    cube, metadata = variables[path], path.removesuffix(_CUBE_NAME) + "Metadata"
    # Map_Info has ENVI's order: projection, one-based reference pixel, its position, pixel size.
    map_info = read_scalar(variables[f"{metadata}/Coordinate_System/Map_Info"]).split(",")
    col, row, x, y, width, height = map(float, map_info[1:7])
    transform = Affine(width, 0, x - (col - 1) * width, 0, -height, y + (row - 1) * height)
    if (epsg_code := variables.get(f"{metadata}/Coordinate_System/EPSG Code")) is not None:
        crs = CRS.from_epsg(int(read_scalar(epsg_code)))
    else:
        crs = CRS.from_epsg((32700 if "south" in map_info[8].lower() else 32600) + int(map_info[7]))
    backend = Hdf5Backend(
        grid=Grid(crs, transform, *cube.shape[:2]),
        dtype=cube.dtype.name,
        location=location,
        variable=path,
        fill_value=float(read_scalar(cube.attrs.get("Data_Ignore_Value", -9999))),
    )
    wavelengths = variables[f"{metadata}/Spectral_Data/Wavelength"][()].ravel()
    is_absorbed = np.zeros(len(wavelengths), bool)
    for key, limits in cube.parent.attrs.items():
        if key.startswith("Band_Window_"):
            is_absorbed |= (wavelengths >= np.min(limits)) & (wavelengths <= np.max(limits))
    scale = 1 / float(read_scalar(cube.attrs.get("Scale_Factor", 1)))
    bands = create_cube_bands(wavelengths, scale)
    return create_cube_source([backend], bands, "NEON HDF5", np.flatnonzero(is_absorbed) + 1)
