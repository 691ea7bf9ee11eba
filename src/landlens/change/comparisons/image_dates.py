"""The label of each image of a series, and the order of the images."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from pathlib import PurePosixPath
from typing import Any, NamedTuple

from landlens.io.discovery.dates import resolve_dates, search_date
from landlens.io.input_types import is_xarray_object
from landlens.io.source import Source

# A year, optionally with its month.
_PERIOD_PATTERN = re.compile(r"(?<!\d)(19[3-9]\d|20\d\d)(?:[-_.]?(0[1-9]|1[0-2]))?(?!\d)")


class LabelledImage(NamedTuple):
    """An image of a series. `label` is its value in `first_date`."""

    label: str
    source: Source


def label_images(images: Sequence[Any], sources: Sequence[Source]) -> list[LabelledImage]:
    """Label the opened `sources` of the arguments `images`, and sort them if all are dated.

    The labels are the first of these that distinguish all images: time coordinates, dates or years
    in the file or directory names, those names themselves, and positions.
    """
    paths = [PurePosixPath(source.name.replace("\\", "/")) for source in sources]
    names = [path.stem for path in paths], [path.parent.name for path in paths]
    parsers: list[Callable[[Sequence[str]], list[str]]] = [_parse_dates, _parse_periods]
    dates = [_read_time_coordinates(images)]
    for texts in ([path.name for path in paths], names[1]):
        dates += [parse(texts) for parse in parsers]
    for labels in dates:
        if len(set(labels)) == len(sources):
            return sorted(map(LabelledImage, labels, sources), key=lambda image: image.label)
    positions = [f"image {number}" for number in range(1, len(sources) + 1)]
    candidates = [*(names if all(source.files for source in sources) else ()), positions]
    labels = next(texts for texts in candidates if len(set(texts)) == len(sources))
    return list(map(LabelledImage, labels, sources))


def _read_time_coordinates(images: Sequence[Any]) -> list[str]:
    if not all(map(is_xarray_object, images)):
        return []
    from landlens.io.formats.xarray_objects import split_time_dimension

    return [date.isoformat() for image in images for date, _ in split_time_dimension(image)[:1]]


def _parse_dates(texts: Sequence[str]) -> list[str]:
    matches = [match for text in texts if (match := search_date(text))]
    if len(matches) < len(texts):
        return []
    return [date.isoformat() for date in resolve_dates(matches)]


def _parse_periods(texts: Sequence[str]) -> list[str]:
    matches = filter(None, map(_PERIOD_PATTERN.search, texts))
    return ["-".join(filter(None, match.groups())) for match in matches]
