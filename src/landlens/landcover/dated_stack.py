"""Images of several dates as one source, with the bands of each date in turn."""

from __future__ import annotations

import glob
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, groupby
from pathlib import Path
from typing import Any

import numpy as np

from landlens import limits
from landlens.errors import InputError
from landlens.geometry.extent import compute_bounding_window, compute_overlap_window
from landlens.geometry.grid import Grid, Window
from landlens.io.backend import Pixels, RasterBackend, mask_nodata
from landlens.io.bands import ExpectedBand, match_bands
from landlens.io.discovery.dated_images import DatedImage, open_dated_images
from landlens.io.discovery.time_series import list_series
from landlens.io.input_types import is_path, is_xarray_object
from landlens.io.inspection import get_input_name
from landlens.io.metadata import SourceMetadata
from landlens.io.source import Source, align_source
from landlens.io.stac.detection import is_stac_input

# Images of different dates that overlap less are the tiles or flight lines of one mosaic.
_MIN_OVERLAP_FRACTION = 0.9


@dataclass(frozen=True, kw_only=True, eq=False)
class DatedStackBackend(RasterBackend):
    """Images with the same bands. `Source.assign_grid` does not replace `stack_grid`."""

    images: tuple[DatedImage, ...]
    stack_grid: Grid

    def read(self, indexes: Sequence[int], window: Window) -> Pixels:
        band_count, planes = self.images[0].source.band_count, []
        for date_index, group in groupby(indexes, lambda index: index // band_count):
            values = self.images[date_index].read(self.stack_grid, window)
            planes.append(values[[index % band_count for index in group]])
        valid = np.ones(window.shape, bool)
        return mask_nodata(np.concatenate(planes), valid, allows_gaps=self.allows_gaps)

    def compute_fingerprint(self) -> str:
        return repr([s.compute_fingerprint() for image in self.images for s in image.sources])


def open_dated_stack(
    series: Any, configure: Callable[[Source], Source], read_options: Mapping[str, Any]
) -> tuple[Source, list[str]] | None:
    """Return the stack and its warnings, or None unless `series` shows one area on several dates.

    `configure` selects the bands of each image and completes its georeferencing.
    `read_options` are keywords of `open_dated_images`.
    """
    if not _has_several_dates(series):
        return None
    images, skipped = open_dated_images(series, "spectral", "auto", **read_options)
    images = [image.map_sources(configure) for image in images]
    if not any(_is_same_area(*pair) for pair in combinations(images, 2)):
        return None
    first = images[0].source
    expected_bands = [ExpectedBand(band.name, band.wavelength_nm) for band in first.bands]

    def align_with_first(source: Source) -> Source:
        if not (source.grid.is_georeferenced and first.grid.is_georeferenced):
            source = align_source(source, first.grid, first.name)
        return match_bands(source, expected_bands, expected_by=first.name)

    images = [image.map_sources(align_with_first) for image in images]
    sources = [source for image in images for source in image.sources]
    name = get_input_name(series) if is_path(series) else f"the stack of {len(images)} dates"
    limits.BANDS.validate_count(len(images) * first.band_count, name)
    grid = _compute_union_grid([source.grid for source in sources])
    backend = DatedStackBackend(
        grid=grid,
        dtype="float32",
        is_striped=first.is_striped,
        images=tuple(images),
        stack_grid=grid,
    )
    # Wavelengths repeat on every date, so they cannot identify a band.
    bands = tuple(
        replace(
            band,
            backend_index=0,
            index=date_index * first.band_count + band_index,
            label=f"{image.date} {band.label}",
            wavelength_nm=None,
            scale=1.0,
            offset=0.0,
        )
        for date_index, image in enumerate(images)
        for band_index, band in enumerate(first.bands)
    )
    metadata = SourceMetadata(files=tuple(file for source in sources for file in source.files))
    warnings = [f"Skipped {item.subject}: {item.reason}." for item in skipped]
    return Source(name, grid, (backend,), bands, metadata=metadata), warnings


def list_stack_dates(source: Source) -> list[str]:
    """Return the ISO dates of a stack, whatever its selected bands. Other sources have none."""
    backend = source.backends[0]
    images = backend.images if isinstance(backend, DatedStackBackend) else ()
    return [image.date.isoformat() for image in images]


def list_band_dates(source: Source) -> list[str]:
    """Return the ISO date of each band of a stack, or an empty list for any other source."""
    backend = source.backends[0]
    if not isinstance(backend, DatedStackBackend):
        return []
    band_count = backend.images[0].source.band_count
    return [backend.images[band.index // band_count].date.isoformat() for band in source.bands]


def _has_several_dates(series: Any) -> bool:
    if is_stac_input(series) or (isinstance(series, Mapping) and not is_xarray_object(series)):
        return True
    if is_path(series) and not (Path(series).is_dir() or glob.has_magic(str(series))):
        return False
    try:
        return len(list_series(series, "spectral").dates) > 1
    except InputError:
        # An undated input, which `open_source` opens or rejects.
        return False


def _is_same_area(first: DatedImage, second: DatedImage) -> bool:
    grids = first.source.grid, second.source.grid
    if not all(grid.is_georeferenced for grid in grids):
        return True
    return any(
        compute_overlap_window(other, grid).size >= _MIN_OVERLAP_FRACTION * grid.window.size
        for grid, other in (grids, grids[::-1])
    )


def _compute_union_grid(grids: Sequence[Grid]) -> Grid:
    """Return the grid with the most pixels, extended to cover the others."""
    grid = max(grids, key=lambda candidate: candidate.window.size)
    bounds = (compute_bounding_window(other, grid) for other in grids if other != grid)
    windows = [window for window in bounds if window is not None]
    top, left = np.min([(0, 0), *(window[:2] for window in windows)], axis=0).tolist()
    corners = [grid.shape, *((window.bottom, window.right) for window in windows)]
    bottom, right = np.max(corners, axis=0).tolist()
    return grid.crop(Window(top, left, bottom - top, right - left))
