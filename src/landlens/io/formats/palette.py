"""Conversion of indexed-colour and multiband sources to RGB."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from landlens.array_types import Array
from landlens.errors import InputError
from landlens.geometry.grid import Window
from landlens.io.backend import Band, Pixels, RasterBackend
from landlens.io.source import Source


@dataclass(frozen=True, kw_only=True, eq=False)
class _PaletteBackend(RasterBackend):
    """Maps the codes of `wrapped` through a `lookup_table` of shape (3, code_count)."""

    wrapped: RasterBackend
    lookup_table: Array

    def read(self, indexes: Sequence[int], window: Window) -> Pixels:
        codes, valid = self.wrapped.read([0], window)
        colours = self.lookup_table[list(indexes)].take(codes[0], 1, mode="clip")
        return self.apply_nodata(colours, valid)

    def compute_fingerprint(self) -> str:
        return f"palette|{self.wrapped.compute_fingerprint()}"


def expand_palette(source: Source) -> Source:
    """Convert a source that has a colour table to RGB. Any other source is returned unchanged."""
    palette = source.metadata.palette
    if not palette or len(source.backends) > 1:
        return source
    (wrapped,) = source.backends
    backend = _PaletteBackend(
        grid=wrapped.grid,
        dtype="uint8",
        geolocator=wrapped.geolocator,
        is_striped=wrapped.is_striped,
        wrapped=wrapped,
        lookup_table=np.array([palette[code] for code in sorted(palette)], np.uint8).T,
    )
    bands = tuple(Band(0, i, name, name) for i, name in enumerate(("red", "green", "blue")))
    return replace(source, backends=(backend,), bands=bands).update_metadata(palette={})


def select_rgb_bands(source: Source) -> Source:
    """Select the red, green and blue bands. Raises InputError if their order is unknown."""
    source = expand_palette(source)
    if source.is_colour_order_unknown:
        raise InputError(
            f"{source.name} does not declare which of its {source.band_count} bands are red, "
            'green and blue. Select them in that order, as in `bands="1,2,3"` or `bands="3,2,1"`.'
        )
    return source.take_bands(source.get_rgb_indices())
