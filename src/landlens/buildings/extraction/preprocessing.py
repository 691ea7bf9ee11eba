"""Conversion of an image to the network's input: 8-bit RGB at the model's pixel size."""

from __future__ import annotations

from functools import partial
from statistics import median

import numpy as np

from landlens.array_types import Array
from landlens.buildings.extraction.exposure import normalise_exposure
from landlens.buildings.parameters import DEFAULT_PIXEL_SIZE_M
from landlens.engine.block_engine import BlockEngine
from landlens.engine.block_store import BlockStore
from landlens.engine.blocks import Block, BlockResult
from landlens.errors import InputError
from landlens.geometry.geodesy import compute_mean_pixel_size_m, compute_pixel_size_m
from landlens.geometry.grid import Grid
from landlens.geometry.sampling import sample_windows
from landlens.io.backend import Pixels
from landlens.io.formats.palette import select_rgb_bands
from landlens.io.gdal.file_backend import disable_tile_cache
from landlens.io.source import Source
from landlens.models.model import Model
from landlens.models.preprocessing import downsample_grid
from landlens.numerics.integers import ceil_divide

_MAX_UPSAMPLING_FACTOR = 4
# Evaluated for an image that has no scale.
_CANDIDATE_PIXEL_SIZES_M = (0.04, 0.075, 0.14, 0.27, 0.5)
_SAMPLE_WINDOW_SIZE = 256
# Added to the denominator of the confident pixel ratio, so that one small region cannot decide.
_PSEUDOCOUNT = 500


def convert_to_rgb(image: Source, grid: Grid, *, subtract_black: bool = True) -> Source:
    """Return red, green and blue in about 0-255. See `normalise_exposure` for the parameters."""
    if image.band_count == 1 and image.dtype.kind == "f":
        raise InputError(
            f"{image.name} has one floating-point band, like a surface model. "
            "Pass a colour image as `image`, and the surface model as `height`."
        )
    return normalise_exposure(select_rgb_bands(image), grid, subtract_black=subtract_black)


def compute_resampled_grid(image: Source, pixel_size_m: float) -> Grid:
    """Return the grid of `image` with a ground pixel size of `pixel_size_m`, in any CRS."""
    image_sizes = compute_pixel_size_m(image.grid) or (pixel_size_m, pixel_size_m)
    if not max(image_sizes) <= _MAX_UPSAMPLING_FACTOR * pixel_size_m:
        raise InputError(
            f"{image.name} has {max(image_sizes):.3g} m pixels, too coarse to resolve buildings. "
            f"Use imagery with pixels of at most {2 * pixel_size_m:g} m, or check its CRS and "
            "pixel size."
        )
    return downsample_grid(image.grid, *(pixel_size_m / size for size in image_sizes))


def select_model_grid(image: Source, model: Model) -> tuple[Grid, float | None]:
    """Return the model's input grid and, if `image` has no scale, its estimated pixel size."""
    model_size = model.card.pixel_size_m or DEFAULT_PIXEL_SIZE_M
    if image.grid.has_scale:
        return compute_resampled_grid(image, model_size), None
    grids = {
        size: downsample_grid(image.grid, model_size / size, model_size / size)
        for size in _CANDIDATE_PIXEL_SIZES_M
    }
    rgb_source = convert_to_rgb(image, grids[median(grids)])
    best_size = max(
        grids, key=lambda size: _compute_confident_pixel_ratio(rgb_source, grids[size], model)
    )
    return grids[best_size], best_size


def read_rgb_image(
    engine: BlockEngine,
    image: Source,
    grid: Grid,
    exposure_grid: Grid | None = None,
    *,
    subtract_black: bool = True,
) -> BlockStore:
    """Resample `image` onto `grid`, in the format of `quantise_block`.

    The exposure is measured on `exposure_grid`, which is `grid` by default.
    """
    rgb_source = convert_to_rgb(image, exposure_grid or grid, subtract_black=subtract_black)
    # Each stored tile is decoded once, so caching it would only add time.
    read_block = partial(_read_rgb_block, disable_tile_cache(rgb_source))
    rgb_image = engine.map_blocks("Reading", read_block, grid, sources=[image])
    validate_has_data(rgb_image, image)
    return rgb_image


def quantise_block(values: Array, valid: Array) -> BlockResult:
    """Return `values` as uint8 with 0 for nodata, a "valid" counter and an "image" thumbnail."""
    levels = (values + 0.5).clip(1, 255).astype(np.uint8) * valid
    return BlockResult(levels, {"valid": valid.sum()}, {"image": Pixels(levels, valid)})


def validate_has_data(rgb_image: BlockStore, image: Source) -> None:
    """Raise `InputError` if `rgb_image`, which was read from `image`, has no valid pixel."""
    if not rgb_image.sum_counter("valid"):
        raise InputError(
            f"Every pixel of {image.name} is nodata. Check its nodata value with `landlens info`."
        )


def build_imagery_warnings(
    image: Source, model: Model, estimated_pixel_size: float | None
) -> list[str]:
    """Return a warning for each property of `image` that reduces the accuracy of `model`."""
    warnings = []
    if image.band_count < 3 and not image.metadata.palette:
        warnings.append(f"{image.short_name} has no colour bands, so errors will be larger.")
    if estimated_pixel_size:
        warnings.append(
            f"Roofs were segmented at an estimated pixel size of {estimated_pixel_size:g} m. "
            "Setting `pixel_size` also improves the polygons."
        )
    pixel_size, model_size = compute_mean_pixel_size_m(image.grid), model.card.pixel_size_m
    if pixel_size and model_size and pixel_size > 2.1 * model_size:
        warnings.append(
            f"The pixel size of {pixel_size:.2g} m exceeds the model's limit of "
            f"{2 * model_size:g} m. Small buildings may be missed or merged."
        )
    return warnings


def _read_rgb_block(rgb_source: Source, block: Block) -> BlockResult:
    window = block.window
    values, valid = np.empty((3, *window.shape), np.float32), np.empty(window.shape, bool)
    # Each tile covers many more source pixels, which should fit in the CPU cache.
    for tile in window.split(128, window.width if rgb_source.is_striped else 256):
        slices = tile.to_slices(window)
        values[:, *slices], valid[slices] = rgb_source.read(block.grid, tile, "cubic")
    return quantise_block(values, valid)


def _compute_confident_pixel_ratio(rgb_source: Source, grid: Grid, model: Model) -> float:
    """Return the ratio of confident to possible roof pixels, which peaks at the correct scale."""
    confident_count, possible_count, multiple = 0, _PSEUDOCOUNT, model.tiling.multiple
    tile_size = ceil_divide(_SAMPLE_WINDOW_SIZE, multiple) * multiple
    for window in sample_windows(grid, _SAMPLE_WINDOW_SIZE, 2):
        values, valid = rgb_source.read(grid, window)
        padding = [(0, tile_size - length) for length in window.shape]
        tile = Pixels(
            np.pad(values.clip(0, 255), [(0, 0), *padding], "symmetric"),
            np.pad(valid, padding, "symmetric"),
        )
        probabilities = model.predict(tile)[0, : window.height, : window.width][valid]
        confident_count += int((probabilities > 0.85).sum())
        possible_count += int((probabilities > 0.15).sum())
    return confident_count / possible_count
