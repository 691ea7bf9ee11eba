"""PRISMA Level 2 products, which store the VNIR and the SWIR cube separately."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from affine import Affine
from rasterio.crs import CRS

from landlens.errors import InputError
from landlens.geometry.grid import Grid
from landlens.io.containers.hdf5_backend import (
    Hdf5Backend,
    create_cube_bands,
    create_cube_source,
    read_scalar,
)
from landlens.io.source import Source

_PIXEL_SIZE_M = 30
_MAX_STORED_VALUE = 65535


def open_prisma(location: str, file: Any, variables: Mapping[str, Any]) -> Source | None:
    """Open both cubes in order of wavelength, or return None if `file` has another layout."""
    paths = [path for path in variables if path.endswith("_HCO/Data Fields/VNIR_Cube")]
    if not paths:
        return None
    if "PRS_L2D" not in paths[0]:
        raise InputError(
            f"{location} is a PRISMA swath that is not map-projected. Order Level 2D, or "
            "orthorectify it to GeoTIFF or ENVI."
        )
    attributes = file.attrs
    height, _, width = variables[paths[0]].shape
    # The corner coordinates are those of pixel centres.
    x, y = (
        float(read_scalar(attributes[f"Product_ULcorner_{axis}"]))
        for axis in ("easting", "northing")
    )
    transform = Affine(_PIXEL_SIZE_M, 0, x, 0, -_PIXEL_SIZE_M, y) @ Affine.translation(-0.5, -0.5)
    grid = Grid(CRS.from_epsg(int(read_scalar(attributes["Epsg_Code"]))), transform, height, width)
    backends, bands = [], []
    for backend_index, detector in enumerate(("Vnir", "Swir")):
        variable = paths[0].replace("VNIR", detector.upper())
        backends.append(
            Hdf5Backend(
                grid=grid,
                dtype=variables[variable].dtype.name,
                location=location,
                variable=variable,
                band_axis=1,
                fill_value=0,
            )
        )
        low, high = (
            float(read_scalar(attributes[f"L2Scale{detector}{limit}"])) for limit in ("Min", "Max")
        )
        wavelengths = attributes[f"List_Cw_{detector}"].ravel()
        wavelengths = wavelengths * attributes.get(f"List_Cw_{detector}_Flags", 1)
        detector_bands = create_cube_bands(wavelengths, (high - low) / _MAX_STORED_VALUE, low)
        # The detectors overlap in wavelength. Keeping them apart needs one read for each.
        bands += sorted(
            (
                replace(band, backend_index=backend_index)
                for band in detector_bands
                if band.wavelength_nm
            ),
            key=lambda band: band.wavelength_nm or 0,
        )
    return create_cube_source(backends, bands, "PRISMA HE5")
