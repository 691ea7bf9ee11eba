"""Decoded copies of fine images that are expensive to read, shared by all stages and dates."""

from __future__ import annotations

import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from landlens.array_types import Array
from landlens.engine.block_engine import BlockEngine
from landlens.engine.block_store import BlockStore
from landlens.engine.blocks import Block
from landlens.geometry.crs import is_same_crs
from landlens.geometry.grid import Grid, Window
from landlens.io.discovery.dated_images import DatedImage
from landlens.io.gdal.dataset_pool import is_url

# A cached image takes four bytes per value on disk.
_MAX_CACHED_IMAGES = 4


@dataclass(eq=False)
class CachedImage:
    """A dated image on the fine grid, which is read from its decoded copy while it has one."""

    cache_key: str
    dated_image: DatedImage
    grid: Grid
    # True at the pixels that were screened as cloud or shadow.
    outlier_mask: BlockStore | None = None
    decoded_store: BlockStore | None = None

    @property
    def is_expensive_to_decode(self) -> bool:
        return any(
            source.metadata.format_name == "JP2OpenJPEG"
            or is_url(source.name)
            or not is_same_crs(source.grid.crs, self.grid.crs)
            for source in self.dated_image.sources
        )

    def read(self, window: Window) -> Array:
        """Read float32 values, with NaN as nodata."""
        if self.decoded_store:
            values = self.decoded_store.read(window, np.nan)
        else:
            values = self.dated_image.read(self.grid, window)
        if self.outlier_mask:
            np.copyto(values, np.nan, where=self.outlier_mask.read(window))
        return values


class ImageCache:
    """A least-recently-used disk cache of decoded images."""

    def __init__(self, engine: BlockEngine) -> None:
        self._engine = engine
        # Most recently requested first.
        self._images: list[CachedImage] = []

    def load_images(self, images: Sequence[CachedImage]) -> None:
        """Decode the expensive `images`, which are in order of priority. Call between stages."""
        requested = [image for image in images if image.is_expensive_to_decode]
        queue = list(dict.fromkeys([*requested, *self._images]))
        self._images = queue[:_MAX_CACHED_IMAGES]
        for image in queue[_MAX_CACHED_IMAGES:]:
            if image.decoded_store:
                shutil.rmtree(image.decoded_store.directory, ignore_errors=True)
                image.decoded_store = None
        for image in self._images:
            image.decoded_store = image.decoded_store or self._engine.map_blocks(
                f"Decoding {image.dated_image.date}",
                partial(_read_block, image.dated_image),
                image.grid,
                sources=[image.dated_image.source],
                name=f"decoded_{image.cache_key}",
            )


def _read_block(image: DatedImage, block: Block) -> Array:
    return image.read(block.grid, block.window)
