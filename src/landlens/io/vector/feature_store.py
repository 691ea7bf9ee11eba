"""Batches of features cached on disk, so that memory use is independent of the feature count."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

import numpy as np
import shapely

from landlens.array_types import Array
from landlens.geometry.features import Features, transform_to_pixels
from landlens.geometry.grid import Grid, Window


@dataclass(frozen=True, eq=False)
class FeatureStore:
    """One or more batches of polygons in the map coordinates of `grid`.

    Attributes
    ----------
    directory : Path
        Contains one .npz file per batch.
    grid : Grid
    bounds : list of ndarray
        Left, top, right and bottom of each batch in pixels; NaN for an empty batch.
    batch_sizes : list of int
    """

    directory: Path
    grid: Grid
    bounds: list[Array] = field(default_factory=list)
    batch_sizes: list[int] = field(default_factory=list)

    @classmethod
    def from_batches(cls, batches: Iterable[Features], directory: Path, grid: Grid) -> FeatureStore:
        """Write `batches` to `directory` and return their store."""
        store = cls(directory, grid)
        for batch in batches:
            store.append_batch(batch)
        return store

    def append_batch(self, batch: Features) -> None:
        """Write one more batch."""
        self.directory.mkdir(exist_ok=True)
        collection = shapely.GeometryCollection(list(batch.geometries))
        wkb = np.frombuffer(collection.wkb, np.uint8)
        # NumPy would pickle object columns, such as text, so they are stored as JSON bytes.
        columns = {
            name: np.array(json.dumps(values.tolist()).encode())
            if values.dtype == object
            else values
            for name, values in batch.fields.items()
        }
        np.savez(self.directory / f"{len(self.bounds)}.npz", wkb, allow_pickle=False, **columns)
        self.bounds.append(shapely.bounds(transform_to_pixels(collection, self.grid)))
        self.batch_sizes.append(len(batch))

    def __iter__(self) -> Iterator[Features]:
        return map(self._read_batch, range(len(self.bounds)))

    def query_window(self, window: Window) -> Features:
        """Return the features whose bounds intersect `window`, in pixel coordinates."""
        # With no match, the first batch still provides the fields of the empty result.
        indices = np.flatnonzero(window.intersects_bounds(np.array(self.bounds))).tolist() or [0]
        batches = (_read_pixel_batch(self, index) for index in indices)
        return Features.concatenate(
            [batch.take(window.intersects_bounds(bounds)) for batch, bounds in batches]
        )

    def _read_batch(self, index: int) -> Features:
        with np.load(self.directory / f"{index}.npz") as archive:
            fields = {
                name: values if values.ndim else np.array(json.loads(values.item()), object)
                for name, values in archive.items()
            }
        geometries = shapely.get_parts(shapely.from_wkb(fields.pop("arr_0").tobytes()))
        return Features(geometries, fields, self.grid.crs)


@lru_cache(maxsize=32)
def _read_pixel_batch(store: FeatureStore, index: int) -> tuple[Features, Array]:
    """Return a batch in pixel coordinates, and the bounds of its features."""
    batch = store._read_batch(index)
    geometries = transform_to_pixels(batch.geometries, store.grid)
    return Features(geometries, batch.fields), shapely.bounds(geometries)
