"""The inputs of a time series by date, from paths, patterns, mappings and xarray objects."""

from __future__ import annotations

import glob
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from landlens import limits
from landlens.errors import InputError, remove_credentials
from landlens.io.discovery.dates import DateMatch, parse_date, resolve_dates, search_date
from landlens.io.discovery.file_listing import (
    ARCHIVE_SUFFIXES,
    BROWSE_IMAGE_SUFFIXES,
    SENTINEL2_MASK_PREFIX,
    expand_pattern,
    is_raster_file,
    is_result_directory,
    list_files,
)
from landlens.io.formats.xarray_objects import split_time_dimension
from landlens.io.gdal.dataset_pool import is_url
from landlens.io.input_types import (
    RasterInput,
    is_path,
    is_rasterio_dataset,
    is_stac_object,
    is_xarray_object,
)
from landlens.io.products.deliveries import is_product_archive
from landlens.io.products.files import is_archive
from landlens.io.stac.detection import is_stac_input

# A path, a pattern, "DATE=PATH", an open dataset or an xarray object with a time coordinate; a
# sequence of those; or a mapping from dates to rasters.
SeriesInput = RasterInput | Sequence[RasterInput] | Mapping[Any, RasterInput]

_UNSUPPORTED_FORMAT_REASONS = {
    **dict.fromkeys(ARCHIVE_SUFFIXES, "an archive: extract it"),
    ".h5": "HDF5: export it as GeoTIFF",
}
_TEXT_LIST_SUFFIXES = {".txt", ".csv", ".lst"}
_DATE_PREFIX_PATTERN = re.compile(r"\s*\d[-\w ./]{6,18}")


class SkippedItem(NamedTuple):
    """A file or date that is not used. The field names are keys of ``summary.json``."""

    subject: str
    reason: str


@dataclass
class SeriesListing:
    """The inputs of a time series, grouped by date."""

    files: dict[date, list[Path]] = field(default_factory=lambda: defaultdict(list))
    # In-memory rasters, URLs and other inputs that are not local paths.
    rasters: dict[date, list[RasterInput]] = field(default_factory=lambda: defaultdict(list))
    # STAC inputs, each with the date that was given for it. Their items are not loaded yet.
    catalogues: list[tuple[date | None, Any]] = field(default_factory=list)
    skipped: list[SkippedItem] = field(default_factory=list)

    @property
    def dates(self) -> list[date]:
        return sorted({*self.files, *self.rasters})


def list_series(series: SeriesInput, parameter: str) -> SeriesListing:
    """Expand `series` and determine the date of each input, without opening any.

    `parameter` is the name of the parameter that holds `series`, for error messages.
    """
    listing = SeriesListing()
    date_matches: dict[Path, DateMatch] = {}
    for known_date, raster in _iterate_inputs(series, parameter):
        if is_stac_input(raster):
            listing.catalogues.append((known_date, raster))
            continue
        if not known_date and is_url(raster):
            known_date = _parse_url_date(raster)
        if known_date and not _is_local_path(raster):
            listing.rasters[known_date].append(raster)
            continue
        location = str(raster)
        for path, components in _expand_location(location, parameter):
            match = _search_path_date(components)
            if reason := _get_unsupported_reason(path):
                if known_date or match:
                    listing.skipped.append(SkippedItem(path.name, reason))
            elif known_date:
                listing.files[known_date].append(path)
            elif match:
                date_matches[path] = match
            elif Path(location).is_file():
                raise InputError(
                    f"{location} has no date in its name. Pass it as YYYY-MM-DD={location}."
                )
            else:
                listing.skipped.append(SkippedItem(path.name, "no date in its name"))
    file_dates = resolve_dates(list(date_matches.values()))
    for path, file_date in zip(date_matches, file_dates, strict=True):
        listing.files[file_date].append(path)
    limits.DATES.validate_count(len(listing.dates), f"The {parameter} series")
    return listing


def _iterate_inputs(series: Any, parameter: str) -> Iterator[tuple[date | None, Any]]:
    """Yield each input with its date, or with None if the date is in its name or metadata."""
    if is_path(series):
        yield _split_date_prefix(os.fspath(series))
    elif is_stac_object(series):
        yield None, series
    elif is_xarray_object(series):
        # This precedes the Mapping case, because a Dataset is a Mapping of its variables.
        if not (time_steps := split_time_dimension(series)):
            raise InputError(
                f"`{parameter}` has no time coordinate. Add one, or pass a dictionary such as "
                '{"2020-06-01": image}.'
            )
        yield from time_steps
    elif isinstance(series, Mapping):
        for key, raster in series.items():
            yield parse_date(key), raster
    elif isinstance(series, Iterable) and not isinstance(series, np.ndarray):
        for item in series:
            yield from _iterate_inputs(item, parameter)
    elif is_rasterio_dataset(series) and (match := search_date(_get_base_name(series.name))):
        yield resolve_dates([match])[0], series
    else:
        raise InputError(
            f"`{parameter}` has no date; got {type(series).__name__}. Pass paths, a DataArray with "
            'a time dimension, or a dictionary such as {"2020-06-01": image}.'
        )


def _split_date_prefix(text: str) -> tuple[date | None, str]:
    """Split DATE=PATH."""
    prefix, separator, location = text.partition("=")
    if separator and _DATE_PREFIX_PATTERN.fullmatch(prefix) and not Path(text).exists():
        return parse_date(prefix), location.strip()
    return None, text


def _parse_url_date(url: str) -> date:
    """Return the date in the file name of `url`, or in the name of its directory."""
    match = _search_path_date(remove_credentials(url).split("/")[3:][-2:])
    if match is None:
        raise InputError(f"{url} has no date in its name. Pass it as DATE=URL.")
    return resolve_dates([match])[0]


def _get_base_name(location: str) -> str:
    return remove_credentials(location).rpartition("/")[2]


def _is_local_path(raster: object) -> bool:
    if not is_path(raster) or is_url(text := os.fspath(raster)):
        return False
    return Path(text).exists() or glob.has_magic(text)


def _search_path_date(components: Sequence[str]) -> DateMatch | None:
    """Search the file name, then each parent, then the parents joined, as in 2020/08/03."""
    candidates = [*reversed(components), "/".join(components[:-1])]
    return next(filter(None, map(search_date, candidates)), None)


def _expand_location(location: str, parameter: str) -> Iterator[tuple[Path, Sequence[str]]]:
    """Yield each file of a path or pattern, with the path components that may hold its date."""
    location_path = Path(location).expanduser() if location.startswith("~/") else Path(location)
    exists = location_path.exists()
    is_text_list = location_path.suffix.lower() in _TEXT_LIST_SUFFIXES
    if is_text_list or not (exists or glob.has_magic(location)):
        raise InputError(
            f"{location} {'is not an image' if exists else 'does not exist'}. `{parameter}` takes "
            "one or more files, directories or quoted patterns."
        )
    for root in [location_path] if exists else expand_pattern(location):
        paths = list_files(root, pattern="**/*") if root.is_dir() else [root]
        # A file that is named explicitly is never filtered.
        if root.is_dir() or not exists:
            paths = [path for path in paths if _is_series_candidate(path, root)]
            data_paths = [
                path for path in paths if path.suffix.lower() not in BROWSE_IMAGE_SUFFIXES
            ]
            paths = data_paths or paths
        for path in paths:
            component_count = max(len(path.relative_to(root).parts) + 1, 2)
            yield path.absolute(), path.absolute().parts[-component_count:]


def _is_series_candidate(path: Path, root: Path) -> bool:
    if path.name.startswith((".", SENTINEL2_MASK_PREFIX)):
        return False
    # The output of an earlier job in a subdirectory must not be taken for observations.
    is_in_subdirectory = root not in (path, path.parent)
    is_output_name = path.name.startswith(("fused_", "quality_"))
    if is_in_subdirectory and is_output_name and is_result_directory(path.parent):
        return False
    return is_raster_file(path) or path.suffix.lower() in {*_UNSUPPORTED_FORMAT_REASONS, ".dat"}


def _get_unsupported_reason(path: Path) -> str | None:
    suffix = path.suffix.lower()
    if suffix == ".dat" and not is_raster_file(path):
        return "raw data without an ENVI header"
    is_supported = is_raster_file(path) or (is_archive(path.name) and is_product_archive(path))
    return None if is_supported else _UNSUPPORTED_FORMAT_REASONS.get(suffix)
