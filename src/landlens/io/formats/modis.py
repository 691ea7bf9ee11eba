"""Gridded MODIS land products in HDF4, for which rasterio's wheels have no driver."""

from __future__ import annotations

import re
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from affine import Affine
from rasterio.crs import CRS

from landlens.errors import InputError, require_extra
from landlens.geometry.crs import LONLAT
from landlens.geometry.grid import Grid, Window
from landlens.io.backend import Band, Pixels, RasterBackend
from landlens.io.gdal.dataset_pool import compute_modification_signature
from landlens.io.metadata import SourceMetadata
from landlens.io.nodata.quality_mask import QualityMask
from landlens.io.products.table import MODIS
from landlens.io.source import Source, ValidityMask

_REFLECTANCE_NAME_PATTERN = re.compile(MODIS.band_pattern, re.IGNORECASE)
_INDEX_OR_TEMPERATURE_PATTERN = re.compile(r".* (NDVI|EVI)|LST_(Day|Night)_\w+")
_HDF4_SIGNATURE = b"\x0e\x03\x13\x01"
_SINUSOIDAL_CRS = CRS.from_proj4("+proj=sinu +lon_0=0 +x_0=0 +y_0=0 +R=6371007.181 +units=m")
# The HDF4 library is not thread-safe.
_lock = threading.Lock()


@dataclass(frozen=True, kw_only=True, eq=False)
class _Hdf4Backend(RasterBackend):
    """One scientific data set (SDS) of an HDF4 file."""

    path: str
    modification_signature: str
    name: str
    fill_value: float | None
    valid_range: tuple[float, float] | None

    def read(self, indexes: Sequence[int], window: Window) -> Pixels:
        with _open_hdf4(self.path) as file:
            sds = file.select(self.name)
            values = sds.get([int(window.row), int(window.col)], [int(n) for n in window.shape])
            sds.endaccess()
        valid = values != self.fill_value
        if self.valid_range:
            valid &= (values >= self.valid_range[0]) & (values <= self.valid_range[1])
        valid |= self.nodata_override is not None
        return self.apply_nodata(np.stack([values] * len(indexes)), valid)

    def compute_fingerprint(self) -> str:
        return f"{self.path}|{self.modification_signature}|{self.name}"


def is_hdf4(path: Path) -> bool:
    """Return whether the file begins with the HDF4 signature."""
    with path.open("rb") as stream:
        return stream.read(len(_HDF4_SIGNATURE)) == _HDF4_SIGNATURE


def open_modis(path: Path) -> Source:
    """Open scaled reflectance, vegetation indices or temperature, with the cloud flags applied."""
    require_extra("modis", "pyhdf", f"Reading MODIS HDF4 ({path.name})")
    with _open_hdf4(str(path)) as file:
        grids = _read_sds_grids(file)
        names = _select_measurements(list(grids))
        if not names:
            raise InputError(
                f"{path} is not a gridded MODIS product with reflectance, a vegetation index or "
                "temperature. Pass a product such as MOD09GA, MCD43A4, MOD13Q1 or MOD11A1."
            )
        backends, bands = [], []
        for index, name in enumerate(names):
            backend, attributes = _open_sds(file, path, name, grids[name], is_measurement=True)
            backends.append(backend)
            bands.append(_create_band(index, name, attributes))
        quality_backends = [
            _open_sds(file, path, name, grid, is_measurement=False)[0]
            for name, grid in grids.items()
            if _find_mask_kind(name)
        ]
    quality_reasons = (f"quality band {backend.name}" for backend in quality_backends)
    metadata = SourceMetadata(
        format_name="HDF4",
        product=MODIS.name,
        nodata_reasons=("the product's fill value", *quality_reasons),
        georeferencing="transform",
        files=(str(path.absolute()),),
    )
    masks = tuple(_create_mask(path, backend) for backend in quality_backends)
    return Source(str(path), backends[0].grid, tuple(backends), tuple(bands), masks, metadata)


def open_hdf4_layer(path: Path, name_pattern: re.Pattern[str]) -> Source | None:
    """Open the first gridded data set whose name contains `name_pattern`, unscaled."""
    with _open_hdf4(str(path)) as file:
        for name, grid in _read_sds_grids(file).items():
            if name_pattern.search(name):
                backend, _ = _open_sds(file, path, name, grid, is_measurement=True)
                return Source(str(path), grid, (backend,), (Band(0, 0, name),))
    return None


def _read_sds_grids(file: Any) -> dict[str, Grid]:
    """Return the grid of each scientific data set that has one."""
    structural_metadata = file.attributes().get("StructMetadata.0", "")
    grids_by_shape = {grid.shape: grid for grid in _parse_grids(structural_metadata)}
    return {
        name: grids_by_shape[shape]
        for name, (_, shape, *_) in file.datasets().items()
        if shape in grids_by_shape
    }


@contextmanager
def _open_hdf4(path: str) -> Iterator[Any]:
    from pyhdf.SD import SD, HDF4Error

    with _lock:
        try:
            file = SD(path)
            try:
                yield file
            finally:
                file.end()
        except (HDF4Error, ValueError) as error:
            raise InputError(f"{path} is corrupt or truncated. Download it again.") from error


def _parse_grids(structural_metadata: str) -> Iterator[Grid]:
    """Yield the sinusoidal and geographic grids of HDF-EOS structural metadata."""
    for text in structural_metadata.split("GridName=")[1:]:
        fields = dict(re.findall(r"(\w+)=(\S+)", text))
        if fields.get("Projection") not in ("GCTP_SNSOID", "GCTP_GEO"):
            continue
        corners = f"{fields['UpperLeftPointMtrs']},{fields['LowerRightMtrs']}"
        # Geographic corners are packed as DDDMMMSSS, and the global grids use integer degrees.
        crs, unit = (LONLAT, 1e6) if fields["Projection"] == "GCTP_GEO" else (_SINUSOIDAL_CRS, 1)
        left, top, right, bottom = (float(n.strip("()")) / unit for n in corners.split(","))
        height, width = int(fields["YDim"]), int(fields["XDim"])
        transform = Affine((right - left) / width, 0, left, 0, (bottom - top) / height, top)
        yield Grid(crs, transform, height, width)


def _select_measurements(names: list[str]) -> list[str]:
    reflectances = sorted(filter(_REFLECTANCE_NAME_PATTERN.fullmatch, names))
    measurements = reflectances or filter(_INDEX_OR_TEMPERATURE_PATTERN.fullmatch, names)
    # Night temperature has a different nodata mask, which would invalidate the day band too.
    return [name for name in measurements if "Night" not in name]


def _open_sds(
    file: Any, path: Path, name: str, grid: Grid, *, is_measurement: bool
) -> tuple[_Hdf4Backend, Mapping[str, Any]]:
    """Return the backend and the attributes of one scientific data set."""
    sds = file.select(name)
    attributes, dtype = sds.attributes(), sds.get([0, 0], [1, 1]).dtype
    sds.endaccess()
    valid_range = attributes.get("valid_range") if is_measurement else None
    backend = _Hdf4Backend(
        grid=grid,
        dtype=np.dtype(dtype).name,
        is_striped=True,
        path=str(path.absolute()),
        modification_signature=compute_modification_signature([str(path)]),
        name=name,
        fill_value=attributes.get("_FillValue") if is_measurement else None,
        valid_range=(valid_range[0], valid_range[1]) if valid_range else None,
    )
    return backend, attributes


def _create_band(backend_index: int, label: str, attributes: Mapping[str, Any]) -> Band:
    scale = float(attributes.get("scale_factor", 1))
    # The scale factor is a divisor in MOD09GA and MOD13, and a multiplier in the other products.
    scale = 1 / scale if scale > 1 else scale
    offset = 0.0 - scale * float(attributes.get("add_offset", 0))
    if match := _REFLECTANCE_NAME_PATTERN.fullmatch(label):
        name, wavelength = MODIS.bands[match[1]], MODIS.wavelengths_nm[match[1]]
        return Band(backend_index, 0, label, name, wavelength, scale, offset)
    return Band(backend_index, 0, label.rpartition(" ")[2], None, None, scale, offset)


def _create_mask(path: Path, backend: _Hdf4Backend) -> ValidityMask:
    codes = Source(str(path), backend.grid, (backend,), (Band(0, 0, backend.name),))
    return QualityMask(codes, _find_mask_kind(backend.name))


def _find_mask_kind(name: str) -> str:
    """Return the encoding of the data set `name`; empty unless it is a quality band."""
    layers = MODIS.quality_layers
    return next(
        (mask_kind for pattern, mask_kind in layers if re.search(f"({pattern})$", name, re.I)), ""
    )
