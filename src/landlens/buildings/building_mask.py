"""The building polygons as a lazily rasterised mask on the image's grid."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from landlens.array_types import Array
from landlens.engine.block_engine import BlockEngine
from landlens.engine.block_store import BlockStore
from landlens.engine.blocks import Block
from landlens.engine.components.fragments import NODATA_CODE
from landlens.geometry.grid import Window
from landlens.geometry.rasterisation import rasterise_geometries
from landlens.io.backend import Band, Pixels, RasterBackend
from landlens.io.source import Source
from landlens.io.vector.feature_store import FeatureStore

_VALIDITY_TILE_SIZE = 512


def create_building_mask(buildings: FeatureStore, image: Source, rgb_image: BlockStore) -> Source:
    """Return a source that is 1 on `buildings`, 0 elsewhere, and invalid where `image` is.

    `rgb_image` is `image` at the model's pixel size, with 0 for nodata.
    """
    backend = _BuildingMaskBackend(
        grid=buildings.grid, dtype="uint8", buildings=buildings, image=image, rgb_image=rgb_image
    )
    bands, class_names = (Band(0, 0, "building"),), {1: "building", 0: "other"}
    return Source("the result", buildings.grid, (backend,), bands, class_names=class_names)


def locate_nodata(engine: BlockEngine, rgb_image: BlockStore) -> BlockStore:
    """Return codes on the grid of `rgb_image`: `NODATA_CODE` where it is invalid, otherwise 0."""
    return engine.map_blocks("Locating nodata", partial(_mark_nodata, rgb_image), rgb_image.grid)


def _mark_nodata(rgb_image: BlockStore, block: Block) -> Array:
    return np.where(rgb_image.read(block.window)[0] > 0, np.uint8(0), np.uint8(NODATA_CODE))


def read_mask_codes(mask: Source, window: Window) -> Array:
    """Read `window` of a building mask as uint8, with `NODATA_CODE` for invalid pixels."""
    codes, valid = mask.read_stored(window=window)
    return codes[0] if valid.all() else np.where(valid, codes[0], np.uint8(NODATA_CODE))


@dataclass(frozen=True, kw_only=True, eq=False)
class _BuildingMaskBackend(RasterBackend):
    buildings: FeatureStore
    image: Source
    rgb_image: BlockStore

    def read(self, indexes: Sequence[int], window: Window) -> Pixels:
        polygons = self.buildings.query_window(window).geometries
        codes = rasterise_geometries(polygons, np.ones(len(polygons), np.uint8), window)
        valid = np.ones(window.shape, bool)
        # The full-resolution image is decoded again only in tiles that are partly nodata.
        if not self._read_coarse_validity(window).all():
            for tile in window.split(_VALIDITY_TILE_SIZE, _VALIDITY_TILE_SIZE):
                coarse_valid = self._read_coarse_validity(tile)
                if not coarse_valid.any():
                    valid[tile.to_slices(window)] = False
                elif not coarse_valid.all():
                    valid[tile.to_slices(window)] = self.image.read_stored(self.grid, tile).valid
            codes *= valid
        return Pixels(codes[None], valid)

    def compute_fingerprint(self) -> str:
        return str(self.buildings.directory)

    def _read_coarse_validity(self, window: Window) -> Array:
        """Return the validity of the pixels of `rgb_image` that cover `window`, plus a border."""
        coarse_grid = self.rgb_image.grid
        y_scale = coarse_grid.height / self.grid.height
        x_scale = coarse_grid.width / self.grid.width
        coarse_window = Window(
            int(window.row * y_scale),
            int(window.col * x_scale),
            int(window.height * y_scale) + 1,
            int(window.width * x_scale) + 1,
        )
        return self.rgb_image.read(coarse_window.pad(1).intersect(coarse_grid.window))[0] > 0
