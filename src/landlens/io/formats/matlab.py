"""MATLAB files, which store an image as rows x columns or rows x columns x bands."""

from __future__ import annotations

import re
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from landlens.array_types import Array
from landlens.errors import InputError
from landlens.geometry.grid import Grid, Window
from landlens.io.backend import Band, Pixels, RasterBackend
from landlens.io.bands import parse_wavelength_nm
from landlens.io.formats.variables import WAVELENGTH_NAME_PATTERN, create_selection_error
from landlens.io.gdal.dataset_pool import compute_modification_signature
from landlens.io.metadata import SourceMetadata
from landlens.io.source import Source

_NUMERIC_CLASS_PATTERN = re.compile(r"double|single|logical|u?int\d+")


@dataclass(frozen=True, kw_only=True, eq=False)
class _MatlabBackend(RasterBackend):
    path: str
    modification_signature: str
    variable: str
    zero_is_nodata: bool
    # Versions before 7.3 support no partial reads. Shape (bands, cols, rows), as in HDF5.
    loaded_values: Array | None

    def read(self, indexes: Sequence[int], window: Window) -> Pixels:
        bands = slice(min(indexes), max(indexes) + 1)
        rows, cols = window.to_slices(self.grid.window)
        if self.loaded_values is not None:
            stored = self.loaded_values[bands, cols, rows]
        else:
            with _translate_matlab_errors(self.path), _open_hdf5(self.path) as file:
                array = file[self.variable]
                stored = array[bands, cols, rows] if array.ndim == 3 else array[cols, rows][None]
        selected = stored[np.subtract(indexes, bands.start)].swapaxes(1, 2)
        values = np.ascontiguousarray(selected, self.dtype)
        zero_is_nodata = self.zero_is_nodata and self.nodata_override is None
        valid = values.any(axis=0) if zero_is_nodata else np.ones(window.shape, bool)
        return self.apply_nodata(values, np.asarray(valid), allows_gaps=self.allows_gaps)

    def compute_fingerprint(self) -> str:
        return f"{self.path}|{self.modification_signature}|{self.variable}|{self.zero_is_nodata}"


def open_matlab(name: str, *, collar: bool) -> Source:
    """Open `file.mat:variable`, or `file.mat` if exactly one variable can be the image."""
    import h5py

    file_name, variable = name, None
    if not name.lower().endswith(".mat"):
        file_name, _, variable = name.rpartition(":")
    if not Path(file_name).is_file():
        raise InputError(f"{file_name} does not exist. Check the path.")
    path = str(Path(file_name).absolute())
    with _translate_matlab_errors(file_name):
        is_hdf5 = h5py.is_hdf5(path)
        shapes = _read_hdf5_shapes(path) if is_hdf5 else _read_classic_shapes(path)
        # Labels and heights are opened without collar detection, and are rarely the 3-D variable.
        variable = _select_variable(file_name, shapes, variable, prefer_cube=collar)
        height, width, band_count = (*shapes[variable], 1)[:3]
        if is_hdf5:
            with _open_hdf5(path) as file:
                loaded_values, dtype = None, file[variable].dtype
        else:
            loaded_values = _load_variable(path, variable, is_hdf5).T
            loaded_values = loaded_values.reshape(band_count, width, height)
            dtype = loaded_values.dtype
        if dtype.kind not in "iuf":
            raise InputError(f"{name} contains complex values. Convert it to amplitude first.")
        wavelengths = _read_wavelengths(path, shapes, band_count, is_hdf5)
    grid = Grid.from_shape(height, width)
    backend = _MatlabBackend(
        grid=grid,
        dtype=dtype.name,
        path=path,
        modification_signature=compute_modification_signature([path]),
        variable=variable,
        zero_is_nodata=collar and band_count > 3,
        loaded_values=loaded_values,
    )
    nodata_rules = {"0 in every band": backend.zero_is_nodata, "NaN": dtype.kind == "f"}
    metadata = SourceMetadata(
        format_name="MATLAB 7.3" if is_hdf5 else "MATLAB",
        nodata_reasons=tuple(rule for rule, applies in nodata_rules.items() if applies),
        files=(path,),
    )
    bands = tuple(Band(0, i, f"band {i + 1}", None, nm) for i, nm in enumerate(wavelengths))
    return Source(name, grid, (backend,), bands, metadata=metadata)


def _select_variable(
    name: str, shapes: dict[str, tuple[int, ...]], requested: str | None, *, prefer_cube: bool
) -> str:
    images = [key for key, shape in shapes.items() if len(shape) in (2, 3) and min(shape[:2]) > 1]
    if not images:
        raise InputError(
            f"{name} contains no image. Save one as a numeric array of rows x columns x bands."
        )
    if requested is None:
        cubes = [key for key in images if len(shapes[key]) == 3]
        matches = cubes if prefer_cube and cubes else images
    elif requested in images:
        matches = [requested]
    else:
        matches = [key for key in images if key.lower() == requested.lower()]
    if len(matches) == 1:
        return matches[0]
    raise create_selection_error(name, {key: shapes[key] for key in images}, requested)


def _read_wavelengths(
    path: str, shapes: dict[str, tuple[int, ...]], band_count: int, is_hdf5: bool
) -> list[float | None]:
    """Return each band's wavelength in nm, from a variable with a matching name and length."""
    names = [
        name
        for name, shape in shapes.items()
        if WAVELENGTH_NAME_PATTERN.match(name) and band_count in shape
    ]
    values = _load_variable(path, names[0], is_hdf5).ravel() if names and band_count > 1 else ()
    if len(values) != band_count:
        return [None] * band_count
    return [parse_wavelength_nm(None, {"wavelength": f"{value:.7g}"}) for value in values]


def _read_classic_shapes(path: str) -> dict[str, tuple[int, ...]]:
    from scipy.io import whosmat

    return {
        name: shape
        for name, shape, matlab_class in whosmat(path)
        if _NUMERIC_CLASS_PATTERN.fullmatch(matlab_class)
    }


def _read_hdf5_shapes(path: str) -> dict[str, tuple[int, ...]]:
    """Return the shapes of the numeric arrays, excluding those that refer to external files."""
    import h5py

    shapes = {}
    with _open_hdf5(path) as file:
        for name in file:
            if not isinstance(file.get(name, getlink=True), h5py.HardLink):
                continue
            array = file[name]
            if not isinstance(array, h5py.Dataset) or array.external or array.is_virtual:
                continue
            matlab_class = np.bytes_(array.attrs.get("MATLAB_class", "double")).decode()
            if _NUMERIC_CLASS_PATTERN.fullmatch(matlab_class):
                shapes[name] = array.shape[::-1]
    return shapes


def _load_variable(path: str, variable: str, is_hdf5: bool) -> Array:
    if is_hdf5:
        with _open_hdf5(path) as file:
            return file[variable][()].T
    from scipy.io import loadmat

    values = loadmat(path, variable_names=[variable])[variable]
    return values.astype(values.dtype.newbyteorder("="), copy=False)


def _open_hdf5(path: str) -> Any:
    import h5py

    return h5py.File(path, "r", locking=False)


@contextmanager
def _translate_matlab_errors(name: str) -> Iterator[None]:
    from scipy.io.matlab import MatReadError

    try:
        yield
    except (OSError, ValueError, TypeError, LookupError, MatReadError, zlib.error) as error:
        raise InputError(
            f"{name} is corrupt, truncated or not a MATLAB file. Copy or save it again."
        ) from error
