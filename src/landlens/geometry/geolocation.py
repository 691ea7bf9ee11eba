"""Georeferencing by ground control points (GCPs) or rational polynomial coefficients (RPCs)."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from affine import Affine
from rasterio.crs import CRS
from rasterio.transform import GCPTransformer, RPCTransformer

from landlens.array_types import Array
from landlens.geometry.grid import Grid


class Geolocator(Protocol):
    """A smooth, invertible mapping between pixel coordinates and map coordinates in `crs`."""

    @property
    def crs(self) -> CRS | None: ...

    def to_map(self, cols: Array, rows: Array) -> tuple[Array, Array]: ...

    def to_pixels(self, xs: Array, ys: Array) -> tuple[Array, Array]: ...


@dataclass(frozen=True, eq=False)
class GdalGeolocator:
    """GDAL's transformer for a dataset's GCPs or RPCs. RPCs are evaluated at their mean height."""

    crs: CRS | None
    gcps: Any = None
    rpcs: Any = None

    def to_map(self, cols: Array, rows: Array) -> tuple[Array, Array]:
        with self._create_transformer() as transformer:
            xs, ys = transformer.xy(rows.ravel(), cols.ravel(), offset="ul")
        return np.reshape(xs, cols.shape), np.reshape(ys, cols.shape)

    def to_pixels(self, xs: Array, ys: Array) -> tuple[Array, Array]:
        with self._create_transformer() as transformer:
            rows, cols = transformer.rowcol(xs.ravel(), ys.ravel(), op=np.positive)
        return np.reshape(cols, xs.shape), np.reshape(rows, xs.shape)

    def _create_transformer(self) -> Any:
        if self.gcps:
            return GCPTransformer(self.gcps)
        return RPCTransformer(self.rpcs, RPC_HEIGHT=self.rpcs.height_off)


def compute_north_up_grid(geolocator: Geolocator, height: int, width: int) -> Grid:
    """Return the north-up grid that covers a `height` x `width` image at its mean resolution."""
    xs, ys = geolocator.to_map(*Grid.from_shape(height, width).sample_boundary())
    dx, dy = xs - xs[0], ys - ys[0]
    area = abs(np.dot(dx, np.roll(dy, 1)) - np.dot(dy, np.roll(dx, 1))) / 2
    resolution = math.sqrt(area / (height * width))
    return Grid(
        geolocator.crs,
        Affine(resolution, 0, float(xs.min()), 0, -resolution, float(ys.max())),
        math.ceil(np.ptp(ys) / resolution),
        math.ceil(np.ptp(xs) / resolution),
    )
