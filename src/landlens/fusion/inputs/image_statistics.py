"""The first pass over each image: cell means, band statistics and the clear fraction."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from landlens.array_types import Array
from landlens.engine.block_engine import BlockEngine
from landlens.engine.block_store import BlockStore
from landlens.engine.blocks import Block
from landlens.fusion.coarse_grid import compute_cell_means, compute_pixel_window
from landlens.fusion.inputs.image_cache import CachedImage, ImageCache
from landlens.fusion.inputs.image_pairs import CELL_BLOCK_SHAPE, CoarseImage, FineImage, FusionGrid
from landlens.fusion.inputs.resolution_ratio import is_resampled
from landlens.fusion.inputs.unit_conversion import (
    UnitConversion,
    compute_rms,
    have_same_units,
    round_to_power_of_ten,
)
from landlens.geometry.grid import Window
from landlens.io.discovery.dated_images import DatedImage
from landlens.io.discovery.time_series import SkippedItem
from landlens.io.source import Source

_SAMPLE_SIZE = 20_000
# Between reflectance and reflectance x 10000. Images in other units are rejected as outliers later.
_RESCALING_FACTORS = (1e-4, 1e4)
# A coarse image on its native grid is sampled at this many points along each axis of a cell.
_SUPERSAMPLING_FACTOR = 4


class SeriesReader:
    """Computes the statistics of the images of a series. Fine images must be read first."""

    def __init__(self, engine: BlockEngine, fusion_grid: FusionGrid, cache: ImageCache) -> None:
        self._engine = engine
        self._fusion_grid = fusion_grid
        self._cache = cache
        # The maximum valid fraction of each sampled cell over all fine dates. Clear fractions are
        # relative to it, so that a collar does not count as cloud.
        self._footprint_weights = np.ones(1)

    def read_fine_images(
        self, dated_images: Sequence[DatedImage]
    ) -> tuple[list[FineImage], list[SkippedItem]]:
        """Return the images with valid pixels, in the units of the majority, and skip the rest."""
        images, skipped = [], []
        for dated_image in dated_images:
            if image := self._read_fine_image(dated_image, f"fine_{dated_image.date}"):
                images.append(image)
            else:
                skipped.append(SkippedItem(f"fine {dated_image.date}", "it has no clear pixel"))
        if not images:
            return [], skipped
        images = self._rescale_to_majority_units(images)
        valid_fractions = [
            self._fusion_grid.read_sampled_cells(image.cell_means)[-1] for image in images
        ]
        self._footprint_weights = np.max(valid_fractions, axis=0)
        footprint_size = self._footprint_weights.sum()
        return [
            replace(image, clear_fraction=float(fractions.sum() / footprint_size))
            for image, fractions in zip(images, valid_fractions, strict=True)
        ], skipped

    def apply_outlier_mask(self, image: FineImage, mask: BlockStore) -> FineImage | None:
        """Return `image` without the pixels of `mask`, or None if no pixel remains."""
        masked = self._read_fine_image(
            image.cached_image.dated_image, f"screened_{image.date}", mask
        )
        if masked is None:
            return None
        valid_fractions = self._fusion_grid.read_sampled_cells(masked.cell_means)[-1]
        clear_fraction = float(valid_fractions.sum() / self._footprint_weights.sum())
        return replace(masked, clear_fraction=clear_fraction)

    def read_coarse_image(self, dated_image: DatedImage) -> CoarseImage:
        """Return the image in its original units."""
        fusion_grid, source = self._fusion_grid, dated_image.source
        label, stage_name = f"Reading {dated_image.date}", f"coarse_{dated_image.date}"
        is_on_fine_grid = is_resampled(source, fusion_grid.grid)
        if is_on_fine_grid:
            read = partial(dated_image.read, fusion_grid.grid)
            cell_means = fusion_grid.map_cell_means(self._engine, label, stage_name, read, source)
        else:
            regrid = partial(_compute_native_cell_means, dated_image)
            cell_means = self._engine.map_blocks(
                label, regrid, fusion_grid.cell_grid, shape=CELL_BLOCK_SHAPE, name=stage_name
            )
        is_clear = fusion_grid.read_sampled_cells(cell_means)[-1] > 0
        clear_fraction = float(np.average(is_clear, weights=self._footprint_weights))
        return CoarseImage(
            fusion_grid,
            dated_image.date,
            dated_image,
            cell_means,
            clear_fraction,
            is_on_fine_grid,
            UnitConversion(),
        )

    def _rescale_to_majority_units(self, images: Sequence[FineImage]) -> list[FineImage]:
        levels = [compute_rms(image.sample) for image in images]
        majority_level = max(
            levels, key=lambda level: sum(map(partial(have_same_units, level), levels))
        )
        rescaled_images = list(images)
        for index, (image, level) in enumerate(zip(images, levels, strict=True)):
            if not (level and majority_level):
                continue
            if (factor := round_to_power_of_ten(majority_level / level)) in _RESCALING_FACTORS:
                rescaled = image.cached_image.dated_image.map_sources(
                    partial(_scale_source, factor)
                )
                stage_name = f"rescaled_{image.date}"
                rescaled_images[index] = self._read_fine_image(rescaled, stage_name) or image
        return rescaled_images

    def _read_fine_image(
        self, dated_image: DatedImage, stage_name: str, outlier_mask: BlockStore | None = None
    ) -> FineImage | None:
        fusion_grid, engine = self._fusion_grid, self._engine
        image = CachedImage(stage_name, dated_image, fusion_grid.grid, outlier_mask)
        self._cache.load_images([image])
        cell_means = fusion_grid.map_cell_means(
            engine, f"Reading {dated_image.date}", stage_name, image.read, dated_image.source
        )
        cells = fusion_grid.read_sampled_cells(cell_means)
        if not cells[-1].any():
            return None
        windows = fusion_grid.sample_pixel_windows(64, 6)
        read_pixels = partial(_read_valid_pixels, image)
        pixels = np.hstack(list(engine.map_items("Sampling", read_pixels, windows)))
        sample = pixels if pixels.size else cells[:-1, cells[-1] > 0]
        # An odd stride does not lock onto the columns of the sample windows.
        sample = sample[:, :: sample.shape[1] // _SAMPLE_SIZE | 1].copy()
        mean = sample.mean(axis=1, dtype=float)
        # The lower bound keeps rounding errors in a constant band small after standardisation.
        standard_deviation = np.maximum(
            sample.std(axis=1, dtype=float), 1e-4 * (compute_rms(sample) or 1)
        )
        return FineImage(
            fusion_grid=fusion_grid,
            cached_image=image,
            cell_means=cell_means,
            clear_fraction=0.0,
            has_nodata=_has_nodata(fusion_grid, cell_means),
            sample=sample,
            mean=mean.astype(np.float32)[:, None, None],
            standard_deviation=standard_deviation.astype(np.float32)[:, None, None],
        )


def _scale_source(factor: float, source: Source) -> Source:
    bands = (
        replace(band, scale=band.scale * factor, offset=band.offset * factor)
        for band in source.bands
    )
    return replace(source, bands=tuple(bands))


def _read_valid_pixels(image: CachedImage, window: Window) -> Array:
    values = image.read(window)
    return values[:, np.isfinite(values[0])]


def _has_nodata(fusion_grid: FusionGrid, cell_means: BlockStore) -> bool:
    ratio, full_window = fusion_grid.ratio, fusion_grid.grid.window
    for cell_window in cell_means.iterate_windows():
        valid_count = round(float(cell_means.read(cell_window)[-1].sum(dtype=float)) * ratio**2)
        if valid_count < compute_pixel_window(cell_window, ratio).intersect(full_window).size:
            return True
    return False


def _compute_native_cell_means(image: DatedImage, block: Block) -> Array:
    """Average nearest-neighbour samples; interpolation would spread clouds beyond their mask."""
    sample_grid = block.grid.downsample(1 / _SUPERSAMPLING_FACTOR)
    sample_window = compute_pixel_window(block.window, _SUPERSAMPLING_FACTOR)
    samples = image.read(sample_grid, sample_window, "nearest")
    return compute_cell_means(samples, _SUPERSAMPLING_FACTOR)
