"""Multi-class labels: a raster of class codes, or polygons or points with a class field."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np
import shapely

from landlens import limits
from landlens.array_types import Array
from landlens.errors import InputError, format_list
from landlens.geometry.extent import compute_overlap_window
from landlens.geometry.features import Features
from landlens.geometry.grid import Grid, Window
from landlens.io.formats.tile_index import is_outside_all_tiles
from landlens.io.input_types import RasterInput, VectorInput, is_path
from landlens.io.labels.class_names import normalise_class_name
from landlens.io.labels.reader import (
    decode_class_field,
    format_field_names,
    get_field_texts,
    open_labels,
    read_label_codes,
)
from landlens.io.source import Source
from landlens.io.vector.rasterised_source import create_rasterised_source
from landlens.io.vector.reader import is_vector_input, read_features

UNLABELLED = -1
_FILL_CODES = (255, 65535)
# Code 0 is background if it has this many times as many pixels as the largest class.
_MIN_BACKGROUND_RATIO = 3
_UNLABELLED_NAME_PATTERN = re.compile(
    r"un(label|class|def|known|assign)|no(t?(data|label|class)|ne$)|background|ignore|void|mask"
    r"|未(分类|标|知)|背景|无(数据|标|效)"
)
_SPREADSHEET_SUFFIXES = (".xls", ".xlsx")


@dataclass(frozen=True)
class ClassLabels:
    """Labels that read as class codes, with UNLABELLED elsewhere.

    Attributes
    ----------
    source : Source
        The label raster. Vector labels are rasterised as code + 1, with the highest code on top.
    names : mapping of int to str
        The class names by code.
    unlabelled_codes : tuple of int or None
        The raster values that mean "unlabelled"; None until `resolve_unlabelled_codes` is called.
    reversed_source : Source or None
        Vector labels with the lowest code on top. It differs from `source` where classes overlap.
    has_explicit_codes : bool
        False if the input has only class names, which were numbered in alphabetical order.
    codes : tuple of int
        The class codes that are known to occur.
    warnings : tuple of str
    """

    source: Source
    names: Mapping[int, str] = field(default_factory=dict)
    unlabelled_codes: tuple[int, ...] | None = None
    reversed_source: Source | None = None
    has_explicit_codes: bool = True
    codes: tuple[int, ...] = ()
    warnings: tuple[str, ...] = ()

    @classmethod
    def open(
        cls,
        labels: RasterInput | VectorInput,
        image: Source,
        *,
        class_field: str | None = None,
        unlabelled: int | None = None,
        encoding: str | None = None,
        class_names: Mapping[int, str] | None = None,
    ) -> ClassLabels:
        """Open `labels` for the grid of `image`. `class_names` assigns codes to a text field."""
        unlabelled_codes = None if unlabelled is None else (unlabelled,)
        if is_vector_input(labels):
            features = read_features(labels, encoding=encoding)
            return cls._from_features(
                features, image.grid, class_field, unlabelled_codes or (), class_names
            )
        if is_path(labels) and Path(labels).suffix.lower() in _SPREADSHEET_SUFFIXES:
            raise InputError(
                f"{labels} is a spreadsheet. Save it as CSV, with longitude and latitude columns."
            )
        source = open_labels(labels, image)
        if source.band_count > 1:
            raise InputError(
                f"{source.name} has {source.band_count} bands; expected one band of class codes."
            )
        return cls(source, source.class_names, unlabelled_codes)

    @classmethod
    def _from_features(
        cls,
        features: Features,
        grid: Grid,
        class_field: str | None,
        unlabelled_codes: tuple[int, ...],
        class_names: Mapping[int, str] | None,
    ) -> ClassLabels:
        if class_field is None:
            raise InputError(
                f"`class_field` is required for {features.name}. {format_field_names(features)}"
            )
        codes, names = decode_class_field(features, class_field)
        if names and class_names:
            codes, names = _assign_codes(codes, names, class_names, features.name)
        has_explicit_codes = bool(class_names) or not names
        is_labelled = np.array(get_field_texts(features, class_field), str) != ""
        if has_explicit_codes:
            is_labelled &= ~np.isin(codes, unlabelled_codes) & (codes >= 0)
        if not is_labelled.any():
            raise InputError(
                f"No feature in {features.name} has a class in the field {class_field!r}. "
                "Fill in that field, or change `class_field`."
            )
        features, codes = features.take(is_labelled).align_to_grid(grid), codes[is_labelled]
        source, reversed_source = _rasterise_in_both_orders(features, codes, grid)
        return cls(
            source,
            names or _find_name_field_values(features, codes),
            unlabelled_codes=(),
            reversed_source=reversed_source,
            has_explicit_codes=has_explicit_codes,
            codes=tuple(np.unique(codes).tolist()),
        )

    @property
    def name(self) -> str:
        return self.source.name

    def read(self, grid: Grid, window: Window) -> Array:
        """Read int64 codes of shape (rows, columns). Overlaps between classes are UNLABELLED."""
        if is_outside_all_tiles(self.source, grid, window):
            return np.full(window.shape, UNLABELLED, np.int64)
        codes, valid = read_label_codes(self.source, grid, window)
        if self.reversed_source:
            valid = valid & (codes == read_label_codes(self.reversed_source, grid, window)[0])
            codes = codes - 1
        for code in self.unlabelled_codes or ():
            valid = valid & (codes != code)
        return np.where(valid & (codes >= 0), codes.astype(np.int64), UNLABELLED)

    def resolve_unlabelled_codes(
        self,
        grid: Grid,
        class_names: Mapping[int, str],
        map_items: Callable[..., Iterable[dict[int, int]]],
    ) -> ClassLabels:
        """Infer `unlabelled_codes` from the frequencies and names of the codes within `grid`.

        `map_items` is `BlockEngine.map_items`.
        """
        if self.unlabelled_codes is not None:
            return self
        extent = grid.window
        if grid.is_georeferenced and self.source.grid.is_georeferenced:
            extent = compute_overlap_window(self.source.grid, grid)
        counts: Counter[int] = Counter()
        count_codes, windows = partial(_count_codes, self, grid), list(extent.split(1024, 1024))
        for window_counts in map_items("Reading labels", count_codes, windows):
            counts.update(window_counts)
            limits.CLASSES.validate_count(len(counts), self.name)
        if self.source.metadata.tile_count:  # The gaps between tiles are not unlabelled pixels.
            del counts[UNLABELLED]
        counts = +counts
        unlabelled_codes, ambiguous_codes = _infer_unlabelled_codes(
            counts, {**self.names, **class_names}
        )
        warnings = tuple(
            f"The value {code} in {self.source.short_name} (pixel count {counts[code]:,}) was "
            "treated as unlabelled. If it is a class, set `unlabelled` to another value."
            for code in ambiguous_codes
        )
        codes = tuple(sorted(counts.keys() - {UNLABELLED, *unlabelled_codes}))
        return replace(self, unlabelled_codes=unlabelled_codes, codes=codes, warnings=warnings)


def _infer_unlabelled_codes(
    counts: Counter[int], names: Mapping[int, str]
) -> tuple[tuple[int, ...], list[int]]:
    """Return the codes that mean "unlabelled", and those of them that could also be classes.

    A fill code is a class if it has a class name or a larger code occurs. 0 is a class if it is
    about as frequent as one, and has a class name or is rarer than other unlabelled pixels.
    """
    has_class_name = {
        code: not _UNLABELLED_NAME_PATTERN.search(normalise_class_name(name))
        for code, name in names.items()
    }
    class_codes = counts.keys() - {UNLABELLED, 0, *_FILL_CODES}
    max_code = max(class_codes, default=0)
    max_class_count = max((counts[code] for code in class_codes), default=0)
    unlabelled = [code for code in _FILL_CODES if not has_class_name.get(code, code < max_code)]
    unlabelled_count = sum(counts[code] for code in (UNLABELLED, *unlabelled))
    has_class_frequency = 0 < counts[0] < _MIN_BACKGROUND_RATIO * max_class_count
    if not (has_class_frequency and has_class_name.get(0, counts[0] < unlabelled_count)):
        unlabelled.append(0)
    ambiguous = [
        code
        for code in unlabelled
        if 0 < counts[code] <= max(max_class_count, counts[0] if code else 0)
        and has_class_name.get(code, True)
    ]
    return tuple(unlabelled), ambiguous


def _count_codes(labels: ClassLabels, grid: Grid, window: Window) -> dict[int, int]:
    codes = labels.read(grid, window)
    # Most pixels are background, which is faster to count than to sort.
    background_counts = {code: int((codes == code).sum()) for code in (UNLABELLED, 0)}
    values, counts = np.unique(codes[codes > 0], return_counts=True)
    return background_counts | dict(zip(values.tolist(), counts.tolist(), strict=True))


def _assign_codes(
    codes: Array, names: Mapping[int, str], class_names: Mapping[int, str], input_name: str
) -> tuple[Array, dict[int, str]]:
    """Replace the alphabetical `codes` of a text field by the codes in `class_names`."""
    codes_by_key = {
        normalise_class_name(name): code for code, name in reversed(list(class_names.items()))
    }
    missing = [name for name in names.values() if normalise_class_name(name) not in codes_by_key]
    if missing:
        raise InputError(
            f"`class_names` has no code for {format_list(missing)} in {input_name}. "
            "Add these names, or set `class_field` to a numeric field."
        )
    mapping = {code: codes_by_key[normalise_class_name(name)] for code, name in names.items()}
    assigned_codes = np.array([mapping.get(code, 0) for code in codes.tolist()], codes.dtype)
    return assigned_codes, {code: class_names[code] for code in mapping.values()}


def _rasterise_in_both_orders(features: Features, codes: Array, grid: Grid) -> list[Source]:
    """Return sources of code + 1, one with the highest code on top and one with the lowest."""
    geometries = features.geometries
    # A small polygon may contain no pixel centre, so it also labels the pixel that contains it.
    is_small = shapely.area(geometries) < 2 * abs(grid.transform.determinant)
    is_small &= shapely.get_dimensions(geometries) == 2
    geometries = np.append(geometries, shapely.point_on_surface(geometries[is_small]))
    codes = np.append(codes, codes[is_small])
    ascending = np.flatnonzero(~shapely.is_empty(geometries))
    ascending = ascending[np.argsort(codes[ascending], kind="stable")]
    return [
        create_rasterised_source(
            Features(geometries[order], {}, grid.crs, features.name), grid, codes[order] + 1
        )
        for order in (ascending, ascending[::-1])
    ]


def _find_name_field_values(features: Features, codes: Array) -> dict[int, str]:
    """Return class names from a text field that corresponds one-to-one to `codes`, if any."""
    for field_name in sorted(features.fields, key=lambda name: "name" not in name.casefold()):
        pairs = set(zip(codes.tolist(), get_field_texts(features, field_name), strict=True))
        spellings = {
            (code, normalise_class_name(text)): text for code, text in sorted(pairs, reverse=True)
        }
        # Code 0 is often a residual class with several names.
        if sum(code == 0 for code, _ in spellings) > 1:
            spellings = {(code, key): text for (code, key), text in spellings.items() if code}
        names = {code: text for (code, _), text in spellings.items()}
        is_text = all(any(map(str.isalpha, name)) for name in names.values())
        is_one_to_one = len(spellings) == len(names) == len({key for _, key in spellings})
        if names and is_text and is_one_to_one:
            return names
    return {}
