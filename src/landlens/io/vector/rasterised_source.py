"""Features as a single-band raster that is rasterised per window."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import shapely

from landlens.array_types import Array
from landlens.geometry.features import Features, transform_to_pixels
from landlens.geometry.grid import Grid, Window
from landlens.geometry.rasterisation import rasterise_geometries
from landlens.io.backend import Band, Pixels, RasterBackend
from landlens.io.metadata import SourceMetadata
from landlens.io.source import Source
from landlens.io.vector.reader import split_layer_path


@dataclass(frozen=True, kw_only=True, eq=False)
class RasterisedBackend(RasterBackend):
    """`geometries` in pixel coordinates, with the values `codes` on a background of 0."""

    geometries: Array
    codes: Array

    @cached_property
    def _spatial_index(self) -> shapely.STRtree:
        return shapely.STRtree(self.geometries)

    def read(self, indexes: Sequence[int], window: Window) -> Pixels:
        box = shapely.box(window.col, window.row, window.right, window.bottom)
        candidates = np.sort(self._spatial_index.query(box))
        values = rasterise_geometries(self.geometries[candidates], self.codes[candidates], window)
        return Pixels(values[None], np.ones(window.shape, bool))

    def compute_fingerprint(self) -> str:
        content = b"".join([*shapely.to_wkb(self.geometries), self.codes.data])
        return hashlib.sha256(content).hexdigest()


def create_rasterised_source(
    features: Features, grid: Grid, codes: Array | None = None, *, allow_disjoint: bool = False
) -> Source:
    """Return `features` as a raster on `grid`: one of `codes` each (default 1), else 0."""
    codes = np.ones(len(features), np.uint8) if codes is None else np.ascontiguousarray(codes)
    aligned = (
        features.align_to_grid(grid, allow_disjoint=allow_disjoint) if len(features) else features
    )
    backend = RasterisedBackend(
        grid=grid,
        dtype=codes.dtype.name,
        geometries=transform_to_pixels(aligned.geometries, grid),
        codes=codes,
    )
    file = split_layer_path(features.name)[0]
    metadata = SourceMetadata(files=(file,) if file and Path(file).exists() else ())
    return Source(features.name, grid, (backend,), (Band(0, 0, "code"),), metadata=metadata)
