"""Bands that contain only nodata, and would therefore invalidate every pixel."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice

import numpy as np

from landlens.errors import format_list
from landlens.geometry.grid import Window
from landlens.geometry.sampling import sample_windows
from landlens.io.gdal.dataset_pool import is_url
from landlens.io.gdal.file_backend import FileBackend
from landlens.io.source import MAX_MULTISPECTRAL_BANDS, Source

_WINDOW_SIZE, _WINDOWS_PER_AXIS = 64, 7
# A band is empty if it has no data in this many windows in which other bands have.
_MAX_EVIDENCE_WINDOWS = 6


def remove_empty_bands(source: Source) -> Source:
    """Remove the bands that have no data where others have, and record them in the metadata."""
    if source.band_count == 1 or not _may_have_empty_bands(source):
        return source
    unmasked = replace(source, masks=())
    candidates = list(range(source.band_count))
    probe_indices = sorted({source.band_count * eighth // 8 for eighth in (0, 1, 3, 6)})
    windows = (
        window
        for window in _list_windows(source)
        if any(_read_has_data(unmasked, [index], window) for index in probe_indices)
    )
    for window in islice(windows, _MAX_EVIDENCE_WINDOWS):
        if not (candidates := _find_empty_bands(unmasked, candidates, window)):
            return source
    if len(candidates) == source.band_count:
        return source
    empty_bands = tuple(source.bands[index].index + 1 for index in candidates)
    if source.band_count <= MAX_MULTISPECTRAL_BANDS:  # in a cube they are expected
        labels = format_list([source.bands[index].label for index in candidates])
        source = source.add_warning(
            f"Bands of {source.name} that have no data were excluded: {labels}."
        )
    source = source.take_bands([i for i in range(source.band_count) if i not in candidates])
    return source.update_metadata(empty_bands=empty_bands)


def remove_unshared_bands(sources: Sequence[Source]) -> list[Source]:
    """Remove from each source the bands that are empty in another one with the same band layout."""

    def list_band_numbers(source: Source) -> tuple[int, ...]:
        numbers = [band.index + 1 for band in source.bands]
        return tuple(sorted([*numbers, *source.metadata.empty_bands]))

    empty_bands: dict[tuple[int, ...], set[int]] = {}
    for source in sources:
        empty_bands.setdefault(list_band_numbers(source), set()).update(source.metadata.empty_bands)
    results = []
    for source in sources:
        numbers = empty_bands[list_band_numbers(source)]
        indices = [i for i, band in enumerate(source.bands) if band.index + 1 not in numbers]
        if 0 < len(indices) < source.band_count:
            source = source.take_bands(indices).update_metadata(empty_bands=tuple(sorted(numbers)))
        results.append(source)
    return results


def _may_have_empty_bands(source: Source) -> bool:
    """Exclude photos, band files, and multispectral images that are slow to sample."""
    if source.band_count > MAX_MULTISPECTRAL_BANDS:
        return True
    backend = source.backends[0]
    if isinstance(backend, FileBackend):
        has_nodata = backend.nodata is not None or backend.band_nodata or backend.nodata_override
        is_expensive = is_url(backend.path) or source.metadata.format_name == "JP2OpenJPEG"
        if is_expensive or (source.dtype.kind == "u" and not has_nodata):
            return False
    return len(source.backends) == 1 and source.dtype != np.uint8


def _list_windows(source: Source) -> list[Window]:
    """Return sample windows: first the central one, then in an order that spreads them."""
    windows = sample_windows(source.grid, _WINDOW_SIZE, _WINDOWS_PER_AXIS)
    order = np.random.default_rng(0).permutation(len(windows))
    return [windows[index] for index in dict.fromkeys([len(windows) // 2, *order])]


def _read_has_data(source: Source, indices: Sequence[int], window: Window) -> bool:
    return bool(source.take_bands(indices).read_stored(window=window).valid.any())


def _find_empty_bands(source: Source, indices: list[int], window: Window) -> list[int]:
    """Return those of `indices` that have no data in `window`, by bisection."""
    values, valid = source.take_bands(indices).read_stored(window=window)
    if len(indices) == 1:
        return [] if valid.any() else indices
    if valid.any():
        if source.band_count <= MAX_MULTISPECTRAL_BANDS:
            return []
        # In a cube whose nodata is 0, a pixel is valid although some of its bands are 0.
        zero_indices = [
            index for index, band in zip(indices, values, strict=True) if not band.any()
        ]
        return [index for index in zero_indices if not _read_has_data(source, [index], window)]
    halves = indices[: len(indices) // 2], indices[len(indices) // 2 :]
    return [index for half in halves for index in _find_empty_bands(source, half, window)]
