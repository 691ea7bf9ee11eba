"""`Source`: a lazy, picklable raster that reads any window onto any grid."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Any, Protocol

import numpy as np
from affine import Affine

from landlens.array_types import Array
from landlens.errors import InputError, format_list
from landlens.geometry.extent import compute_overlap_window
from landlens.geometry.grid import Grid, Window
from landlens.io.backend import Band, Pixels, RasterBackend
from landlens.io.metadata import SourceMetadata
from landlens.io.resampling import Resampling, read_resampled

BandSelection = str | Sequence[int | str]

# A source with more bands is treated as hyperspectral.
MAX_MULTISPECTRAL_BANDS = 20
_BAND_RANGE_PATTERN = re.compile(r"(\d+)(?:-(\d+))?")
_BAND_SEPARATOR_PATTERN = re.compile("[,;\uff0c]")
_RGB_WAVELENGTHS_NM = (650, 550, 470)


class ValidityMask(Protocol):
    """A rule that invalidates pixels, such as a cloud mask or an area of interest."""

    def read_valid(self, grid: Grid, window: Window) -> Array: ...

    def compute_fingerprint(self) -> str: ...


@dataclass(frozen=True, eq=False)
class Source:
    """A raster whose pixels are read on demand. Create one with `open_source`.

    Attributes
    ----------
    name : str
        Path or URL without credentials, or a description of an in-memory input.
    grid : Grid
        Default grid for reading.
    backends : tuple of RasterBackend
        Pixel storage.
    bands : tuple of Band
        Selected bands, in order.
    masks : tuple of ValidityMask
        Masks applied in addition to the backends' nodata.
    metadata : SourceMetadata
        Format-level metadata.
    class_names : mapping of int to str
        Name of each class code, for a classified raster.
    displacement : tuple of float
        Coregistration shift (x, y), in the map units of the grids that it is read onto.
    """

    name: str
    grid: Grid
    backends: tuple[RasterBackend, ...]
    bands: tuple[Band, ...]
    masks: tuple[ValidityMask, ...] = ()
    metadata: SourceMetadata = field(default_factory=SourceMetadata)
    class_names: Mapping[int, str] = field(default_factory=dict)
    displacement: tuple[float, float] = (0.0, 0.0)

    @property
    def band_count(self) -> int:
        """The number of selected bands."""
        return len(self.bands)

    @property
    def dtype(self) -> np.dtype[Any]:
        """The stored data type, before scale and offset."""
        return np.result_type(*(self.backends[band.backend_index].dtype for band in self.bands))

    @property
    def is_scaled(self) -> bool:
        """Whether any band has a scale or an offset."""
        return any((band.scale, band.offset) != (1, 0) for band in self.bands)

    @property
    def short_name(self) -> str:
        """The last path component of `name`."""
        return os.path.basename(self.name.rstrip("/\\"))  # noqa: PTH119 - may be a URL

    @property
    def is_striped(self) -> bool:
        """Whether any band is stored in full-width strips."""
        return any(self.backends[band.backend_index].is_striped for band in self.bands)

    @property
    def files(self) -> list[str]:
        """The local files that the source and its masks read."""
        mask_files = [file for mask in self.masks for file in getattr(mask, "files", ())]
        return [*self.metadata.files, *mask_files]

    @property
    def is_colour_order_unknown(self) -> bool:
        """Whether `get_rgb_indices` returns a fallback that is suitable only for previews."""
        return self._find_rgb_indices() is None

    def read(
        self,
        grid: Grid | None = None,
        window: Window | None = None,
        resampling: Resampling = "bilinear",
    ) -> Pixels:
        """Read pixels in physical units, with scale and offset applied.

        Parameters
        ----------
        grid : Grid, optional
            Target grid, in any CRS. The default is the source's grid.
        window : Window, optional
            Window of `grid`, which may exceed the image. The default is the full grid.
        resampling : {"nearest", "bilinear", "cubic"}, default "bilinear"
            Interpolation method. The last two compute area means when downsampling.

        Returns
        -------
        Pixels
            Float32 `values` (bands, rows, cols) and the Boolean mask `valid` (rows, cols).

        Raises
        ------
        InputError
            If the pixel data cannot be decoded.
        """
        stored, valid = self.read_stored(grid, window, resampling)
        values = stored.astype(np.float32, copy=False)
        for band, plane in zip(self.bands, values, strict=True):
            if (band.scale, band.offset) != (1, 0):
                plane *= np.float32(band.scale)
                np.add(plane, np.float32(band.offset), out=plane, where=valid)
        return Pixels(values, valid)

    def read_stored(
        self,
        grid: Grid | None = None,
        window: Window | None = None,
        resampling: Resampling = "nearest",
    ) -> Pixels:
        """Read as `read` does, but unscaled and, unless interpolated, in the stored dtype."""
        grid = grid or self.grid
        window = window or grid.window
        if any(self.displacement):
            grid = replace(grid, transform=~Affine.translation(*self.displacement) @ grid.transform)
        groups = [
            read_resampled(
                self.backends[backend_index], [b.index for b in bands], grid, window, resampling
            )
            for backend_index, bands in groupby(self.bands, key=lambda band: band.backend_index)
        ]
        if len(groups) == 1 and not self.masks:
            return groups[0]
        values = np.concatenate([group.values for group in groups])
        masks = [mask.read_valid(grid, window) for mask in self.masks]
        valid = np.logical_and.reduce([group.valid for group in groups] + masks)
        np.copyto(values, 0, where=~valid, casting="unsafe")
        return Pixels(values, valid)

    def take_bands(self, indices: Sequence[int]) -> Source:
        """Return a source with the bands at the zero-based `indices`."""
        return replace(self, bands=tuple(self.bands[index] for index in indices))

    def remove_unused_bands(self) -> Source:
        """Return a newly opened source without its bad and auxiliary bands."""
        numbers = {*self.metadata.bad_bands, *self.metadata.auxiliary_bands}
        return self.take_bands([i for i in range(self.band_count) if i + 1 not in numbers])

    def select_bands(self, selection: BandSelection | None) -> Source:
        """Select bands by one-based numbers, ranges or names, such as "1-3,nir"."""
        if selection is None:
            return self
        tokens = _split_band_selection(selection)
        selected = self.take_bands([i for token in tokens for i in self._resolve_token(token)])
        is_default_order = [band.index for band in selected.bands] == [0, 1, 2]
        is_numeric = all(map(_BAND_RANGE_PATTERN.fullmatch, tokens))
        if selected.band_count == 3 and is_numeric and not is_default_order:
            # An explicit RGB order takes precedence over GDAL's default colour interpretation.
            return replace(selected, bands=tuple(map(_remove_default_name, selected.bands)))
        return selected

    def find_band_index(self, name: str) -> int | None:
        """Return the index of the first band with the common name `name`, or None."""
        return next((index for index, band in enumerate(self.bands) if band.name == name), None)

    def get_rgb_indices(self) -> list[int]:
        """Return the indices of the bands to display as red, green and blue."""
        if indices := self._find_rgb_indices():
            return indices
        if self.band_count > MAX_MULTISPECTRAL_BANDS:  # the first bands have a low SNR
            return [self.band_count * percent // 100 for percent in (30, 15, 8)]
        return [2, 1, 0]  # satellite products store blue first

    def add_mask(self, mask: ValidityMask) -> Source:
        """Return a source that also applies `mask`."""
        return replace(self, masks=(*self.masks, mask))

    def add_warning(self, text: str) -> Source:
        """Return a source with an assumption that the job will report."""
        return self.update_metadata(warnings=(*self.metadata.warnings, text))

    def allow_gaps(self) -> Source:
        """Return a source that reads NaN for a band without data. See `RasterBackend`."""
        backends = (replace(b, allows_gaps=True, dtype="float32") for b in self.backends)
        return replace(self, backends=tuple(backends))

    def update_metadata(self, **fields: Any) -> Source:
        """Return a source with the `SourceMetadata` fields replaced."""
        return replace(self, metadata=replace(self.metadata, **fields))

    def assign_grid(self, grid: Grid) -> Source:
        """Return the same pixels with the georeferencing of `grid`, without resampling."""
        backends = tuple(
            replace(backend, grid=grid, geolocator=None)
            if backend.grid.shape == grid.shape
            else backend
            for backend in self.backends
        )
        return replace(self, grid=grid, backends=backends)

    def apply_shift(self, grid: Grid, cols: float, rows: float) -> Source:
        """Return a source shifted by (`cols`, `rows`) pixels of `grid`, for reads in its CRS."""
        xs, ys = grid.to_map(np.array([0, cols]), np.array([0, rows]))
        return replace(self, displacement=(float(xs[1] - xs[0]), float(ys[1] - ys[0])))

    def compute_fingerprint(self) -> str:
        """Return a string that changes whenever the result of `read` may have changed."""
        components: list[RasterBackend | ValidityMask] = [*self.backends, *self.masks]
        fingerprints = [component.compute_fingerprint() for component in components]
        overrides = [backend.nodata_override for backend in self.backends]
        return repr((self.grid, self.bands, self.displacement, fingerprints, overrides))

    def _find_rgb_indices(self) -> list[int] | None:
        named_indices = [self.find_band_index(name) for name in ("red", "green", "blue")]
        if None not in named_indices:
            return [index for index in named_indices if index is not None]
        if self.band_count > 3 and all(band.wavelength_nm for band in self.bands):
            wavelengths = np.array([band.wavelength_nm for band in self.bands], float)
            return [int(np.abs(wavelengths - nm).argmin()) for nm in _RGB_WAVELENGTHS_NM]
        if self.band_count < 3:
            return [0, 0, 0]
        is_8_bit_image = self.dtype == np.uint8 and self.band_count <= MAX_MULTISPECTRAL_BANDS
        return [0, 1, 2] if self.band_count == 3 or is_8_bit_image else None

    def _resolve_token(self, token: str) -> Sequence[int]:
        """Return the zero-based indices that one band number, range or name selects."""
        if match := _BAND_RANGE_PATTERN.fullmatch(token):
            first, last = int(match[1]), int(match[2] or match[1])
            if min(first, last) >= 1 and max(first, last) <= self.band_count:
                step = 1 if last >= first else -1
                return range(first - 1, last - 1 + step, step)
        elif indices := [i for i, band in enumerate(self.bands) if _matches_band(token, band)]:
            return indices
        names = format_list([band.name or band.label for band in self.bands])
        raise InputError(
            f"{self.name} has no band {token!r}. "
            f"Select bands by number (1 to {self.band_count}) or by name ({names})."
        )


def stack_sources(name: str, sources: Sequence[Source]) -> Source:
    """Concatenate the bands of `sources`, on the grid that has the most pixels."""
    backends: list[RasterBackend] = []
    bands: list[Band] = []
    for source in sources:
        bands += [replace(b, backend_index=b.backend_index + len(backends)) for b in source.bands]
        backends += source.backends
    finest = max(sources, key=lambda source: source.grid.window.size)
    masks = {mask.compute_fingerprint(): mask for source in sources for mask in source.masks}
    files = dict.fromkeys(file for source in sources for file in source.metadata.files)
    stack = replace(
        finest, name=name, backends=tuple(backends), bands=tuple(bands), masks=(*masks.values(),)
    )
    if len(sources) == 1:
        return stack
    return stack.update_metadata(files=tuple(files), auxiliary_bands=(), empty_bands=())


def align_source(source: Source, grid: Grid, reference_name: str) -> Source:
    """Prepare `source` for reading onto the `grid` of the input named `reference_name`.

    If either lacks georeferencing, they are matched pixel for pixel. Raises InputError if they
    do not overlap or, without georeferencing, differ in shape.
    """
    if source.grid.is_georeferenced and grid.is_georeferenced:
        if not compute_overlap_window(source.grid, grid).size:
            raise InputError(
                f"{source.name} and {reference_name} do not overlap. Check that they cover the "
                "same area and that each has the correct CRS, as shown by landlens info."
            )
        return source
    if source.grid.shape != grid.shape:
        raise InputError(
            f"{source.name} is {source.grid.width} x {source.grid.height} pixels and "
            f"{reference_name} is {grid.width} x {grid.height}, with no georeferencing to align "
            "them. Georeference both, or crop them to the same size."
        )
    return source.assign_grid(grid)


def _split_band_selection(selection: BandSelection) -> list[str]:
    if isinstance(selection, str):
        text = re.sub(r"(?<=\d)\s*[-\u2013]\s*(?=\d)", "-", selection.strip())
        has_separator = _BAND_SEPARATOR_PATTERN.search(text)
        selection = _BAND_SEPARATOR_PATTERN.split(text) if has_separator else text.split()
    # An empty selection becomes one empty token, which matches no band.
    return [token for item in selection if (token := str(item).strip())] or [""]


def _matches_band(token: str, band: Band) -> bool:
    variable_name = band.label.partition("[")[0]
    names = band.name, _normalise_label(band.label), _normalise_label(variable_name)
    return _normalise_label(token) in names


def _normalise_label(label: str) -> str:
    """Fold the case, and remove the leading zero of a band code such as B04."""
    return re.sub(r"^b0", "b", label.casefold())


def _remove_default_name(band: Band) -> Band:
    if not band.has_default_name:
        return band
    label = f"band {band.index + 1}" if band.label == band.name else band.label
    return replace(band, label=label, name=None, has_default_name=False)
