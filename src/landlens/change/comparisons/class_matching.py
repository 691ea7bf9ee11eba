"""Recognition of class maps, and the common legend of two of them."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from landlens.array_types import Array
from landlens.geometry.sampling import sample_windows
from landlens.io.cog_writer import LegendClass
from landlens.io.labels.class_names import normalise_class_name
from landlens.io.source import Source

# A greyscale photo has more distinct values than this, and few equal neighbours.
_MAX_CODE_COUNT = 48
_MIN_EQUAL_NEIGHBOUR_FRACTION = 0.7


@dataclass(frozen=True)
class CommonLegend:
    """The classes of two maps.

    Attributes
    ----------
    classes : sequence of LegendClass
        Names are unique.
    codes : sequence of (int, int)
        Each class's code in the earlier and in the later map, or in the other if one lacks it.
    indices : pair of mappings
        For each map, the index into `classes` of each code.
    is_matched_by_name : bool
    """

    classes: Sequence[LegendClass]
    codes: Sequence[tuple[int, int]]
    indices: Sequence[Mapping[int, int]]
    is_matched_by_name: bool


def is_class_map(source: Source) -> bool:
    """Return whether `source` has one band, which declares classes or resembles them."""
    if source.band_count != 1 or source.class_names:
        return source.band_count == 1
    samples: list[Array] = []
    equal_count = pair_count = 0
    for window in sample_windows(source.grid, count_per_axis=6):
        (values,), valid = source.read_stored(window=window)
        has_pair = valid[:, 1:] & valid[:, :-1]
        equal_count += int((has_pair & (values[:, 1:] == values[:, :-1])).sum())
        pair_count += int(has_pair.sum())
        samples.append(values[valid])
    codes = np.unique(np.concatenate(samples))
    has_regions = equal_count > _MIN_EQUAL_NEIGHBOUR_FRACTION * pair_count
    return not (codes % 1).any() and (len(codes) <= _MAX_CODE_COUNT or has_regions)


def match_classes(maps: Sequence[Source], used_codes: Sequence[Collection[int]]) -> CommonLegend:
    """Match the `used_codes` of two `maps` by name if they have a name in common, else by code.

    Two classifications of one area number their classes differently if one has an extra class.
    """
    # Importing the land cover package is slow, and only class maps need it.
    from landlens.landcover.legend import ClassLegend, get_class_name

    before, after = maps
    before_keys, after_keys = (set(map(normalise_class_name, m.class_names.values())) for m in maps)
    is_matched_by_name = bool(before_keys & after_keys)
    shared_names = {**before.class_names, **after.class_names}
    names: dict[str, str] = {}
    palette: dict[int, Sequence[int]] = {}
    indices: list[dict[int, int]] = []
    for source, codes in zip(maps, used_codes, strict=True):
        indices.append({})
        for code in sorted(codes):
            name = get_class_name(code, source.class_names if is_matched_by_name else shared_names)
            names.setdefault(key := normalise_class_name(name), name)
            indices[-1][code] = index = list(names).index(key)
            if colour := source.metadata.palette.get(code):
                palette.setdefault(index, colour)
    legend = ClassLegend.from_codes(range(len(names)), dict(enumerate(names.values())), palette)
    before_codes, after_codes = ({i: code for code, i in reversed(m.items())} for m in indices)
    from_codes, to_codes = after_codes | before_codes, before_codes | after_codes
    code_pairs = [(from_codes[index], to_codes[index]) for index in range(len(names))]
    return CommonLegend(legend.entries, code_pairs, indices, is_matched_by_name)
