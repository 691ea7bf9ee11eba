"""Dating of multi-day composites, whose names give the first day of their period."""

from __future__ import annotations

import datetime
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from landlens.geometry.extent import compute_overlap_window
from landlens.geometry.grid import Grid
from landlens.io.discovery.dated_images import DatedImage
from landlens.io.discovery.dates import find_composite_period, search_date
from landlens.io.discovery.file_listing import RASTER_SUFFIXES, list_files
from landlens.io.formats.modis import is_hdf4, open_hdf4_layer
from landlens.io.reader import open_source
from landlens.io.source import Source

_DAY_OF_YEAR_PATTERN = re.compile(r"day[_ ]of[_ ](?:the[_ ])?year", re.IGNORECASE)


def redate_composites(
    images: Sequence[DatedImage], grid: Grid
) -> tuple[list[DatedImage], list[str]]:
    """Date each composite by its day-of-year layer over `grid`, or at the middle of its period.

    An image whose date was given explicitly, and differs from that in its name, is unchanged.

    Returns
    -------
    images : list of DatedImage
        In date order.
    warnings : list of str
        A description of the new dates, if there are any.
    """
    sources_by_date: dict[datetime.date, list[Source]] = defaultdict(list)
    layer_files: dict[Path, list[Path]] = {}
    examples: dict[str, str] = {}
    for image in images:
        date = image.date
        paths = [Path(file) for file in image.source.metadata.files]
        name = paths[0].name if paths else image.source.short_name
        period_days, match = find_composite_period(name), search_date(name)
        if period_days and match and match.day_first == image.date:
            layer = _find_day_of_year_layer(paths[0], date, layer_files) if paths else None
            offset = _compute_median_offset(layer, grid, date, period_days) if layer else None
            rule = (
                "at the middle of their period" if offset is None else "by their day-of-year layer"
            )
            date += datetime.timedelta(period_days // 2 if offset is None else offset)
            examples.setdefault(rule, f"{image.date} became {date}")
        sources_by_date[date] += image.sources
    warnings = [f"Composites were dated {rule}: {example}." for rule, example in examples.items()]
    dates = sorted(sources_by_date)
    return [DatedImage(date, tuple(sources_by_date[date])) for date in dates], warnings


def _find_day_of_year_layer(
    path: Path, date: datetime.date, layer_files: dict[Path, list[Path]]
) -> Source | None:
    """Open the layer in or beside `path`. `layer_files` caches the listing of each directory."""
    if path.is_file() and is_hdf4(path):
        return open_hdf4_layer(path, _DAY_OF_YEAR_PATTERN)
    if path.parent not in layer_files:
        files = list_files(path.parent, RASTER_SUFFIXES) if path.parent.is_dir() else []
        layer_files[path.parent] = [
            file for file in files if _DAY_OF_YEAR_PATTERN.search(file.stem)
        ]
    for file in layer_files[path.parent]:
        if (match := search_date(file.name)) and match.day_first == date:
            return open_source(file, collar=False)
    return None


def _compute_median_offset(
    layer: Source, grid: Grid, start_date: datetime.date, period_days: int
) -> int | None:
    """Return the median number of days from `start_date` to the acquisitions that cover `grid`."""
    window = layer.grid.window
    if grid.is_georeferenced and layer.grid.is_georeferenced:
        window = compute_overlap_window(grid, layer.grid)
    if not window.size:
        return None
    values, valid = layer.read_stored(layer.grid, window)
    # The last period of a year extends into the next.
    days = [(start_date + datetime.timedelta(n)).timetuple().tm_yday for n in range(period_days)]
    cumulative_counts = np.cumsum([np.count_nonzero(valid & (values[0] == day)) for day in days])
    if not cumulative_counts[-1]:
        return None
    return int(np.searchsorted(cumulative_counts, cumulative_counts[-1] / 2))
