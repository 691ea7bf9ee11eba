"""The spectra and the height data of a scene, on one grid."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from landlens.array_types import Array
from landlens.engine.block_engine import BlockEngine
from landlens.errors import InputError
from landlens.geometry.grid import Grid, Window
from landlens.io.area_of_interest import crop_to_area
from landlens.io.backend import Pixels
from landlens.io.discovery.file_listing import list_raster_files
from landlens.io.formats.arrays import create_array_source
from landlens.io.formats.tile_index import TileIndexBackend, is_outside_all_tiles
from landlens.io.input_types import RasterInput, is_path
from landlens.io.lidar.las_reader import list_point_files
from landlens.io.lidar.point_source import open_point_source, rasterise_points
from landlens.io.reader import open_source
from landlens.io.source import Source, align_source
from landlens.io.stac.detection import is_stac_input
from landlens.landcover.band_quality import count_valid_pixels_per_band, find_usable_bands
from landlens.landcover.dated_stack import open_dated_stack
from landlens.landcover.gap_filling import GapFiller, read_with_gaps
from landlens.landcover.parameters import LandCoverParameters
from landlens.models.card import ModelCard
from landlens.parameters import READ_OPTION_NAMES
from landlens.report.formatting import format_count
from landlens.workflow.job_context import JobContext

# An image with fewer bands has no spectral shape, so it gets the texture features of height data.
_MIN_SPECTRAL_BAND_COUNT = 3
_MAX_HEIGHT_BAND_COUNT = 32
_MIN_HYPERSPECTRAL_BAND_COUNT = 40
_MAX_BLOCK_VALUE_COUNT = 1 << 25


class InputWindow(NamedTuple):
    """The pixels of both inputs in one window. An absent input has zero bands."""

    window: Window
    spectra: Pixels
    height: Pixels
    # The number of spectral bands that were filled, as (rows, columns).
    missing_band_counts: Array

    @property
    def valid(self) -> Array:
        """The pixels that can be classified. Height is optional if there are spectra."""
        return self.spectra.valid if len(self.spectra.values) else self.height.valid

    def crop(self, window: Window) -> InputWindow:
        slices = window.to_slices(self.window)
        spectra, height = (
            Pixels(values[:, *slices], valid[slices])
            for values, valid in (self.spectra, self.height)
        )
        return InputWindow(window, spectra, height, self.missing_band_counts[slices])


@dataclass(frozen=True)
class ClassificationScene:
    """The spectra, the height data, or both.

    Attributes
    ----------
    grid : Grid
        The grid of the map.
    spectra, height : Source or None
    full_grid : Grid
        The grid before cropping to the area of interest. Labels are aligned with it.
    warnings : tuple of str
    unused_bands : tuple of int
        The indices, among the opened bands, of those removed by `drop_incomplete_bands`.
    gap_filler : GapFiller or None
        Estimates the missing bands of a pixel. Without it, they are read as NaN.
    """

    grid: Grid
    spectra: Source | None
    height: Source | None
    full_grid: Grid
    warnings: tuple[str, ...] = ()
    unused_bands: tuple[int, ...] = ()
    gap_filler: GapFiller | None = None

    @property
    def sources(self) -> list[Source]:
        return [source for source in (self.spectra, self.height) if source]

    @property
    def primary_source(self) -> Source:
        """The source whose valid pixels are classified."""
        return self.sources[0]

    @property
    def is_sparse(self) -> bool:
        """Whether the scene consists of tiles that cover less than half of their grid."""
        backend = self.primary_source.backends[0]
        if not isinstance(backend, TileIndexBackend):
            return False
        return 2 * sum(tile.grid.window.size for tile in backend.tiles) < backend.grid.window.size

    def drop_incomplete_bands(self, valid_counts: Array | None = None) -> ClassificationScene:
        """Return the scene without the spectral bands that are nodata in most pixels.

        `valid_counts` has each band's count in a sample of pixels; by default, across the scene.
        """
        if (cube := self.spectra) is None:
            return self
        if valid_counts is None:
            valid_counts = count_valid_pixels_per_band(cube)
        if len(usable := find_usable_bands(valid_counts)) == cube.band_count:
            return self
        opened_indices = np.arange(cube.band_count + len(self.unused_bands))
        retained_indices = np.setdiff1d(opened_indices, self.unused_bands)[usable]
        count_text = format_count(cube.band_count - len(usable), "band")
        warning = f"Excluded {count_text} of {cube.short_name} with missing data."
        return replace(
            self,
            spectra=cube.take_bands(usable),
            unused_bands=tuple(np.setdiff1d(opened_indices, retained_indices).tolist()),
            warnings=(*self.warnings, warning),
        )

    def rasterise_lidar(self, context: JobContext) -> ClassificationScene:
        """Return a scene that can be read: one whose LiDAR points, if any, are rasterised."""
        if self.height is None:
            return self
        directory = context.cache_directory / "points"
        return replace(self, height=rasterise_points(self.height, directory, context.map_items))

    def is_outside_tiles(self, window: Window) -> bool:
        return is_outside_all_tiles(self.primary_source, self.grid, window)

    def select_block_shape(self, engine: BlockEngine, halo: int) -> tuple[int, int]:
        """Select a block shape, which follows the storage layout of a hyperspectral cube."""
        source = self.primary_source
        if source.band_count < _MIN_HYPERSPECTRAL_BAND_COUNT:
            return engine.select_block_shape(self.grid, self.sources, halo)
        height, width = engine.select_block_shape(self.grid, [source], halo)
        tile_shape = getattr(source.backends[0], "cache_tile_shape", None)
        if tile_shape is None or engine.block_size:
            return height, width
        # A cube's decoded tiles are too large to cache, so blocks are multiples of them.
        rows, cols = tile_shape
        while rows * cols * source.band_count > _MAX_BLOCK_VALUE_COUNT and rows > 64:
            rows //= 2
        return max(height // rows, 1) * rows, max(width // cols, 1) * cols

    def read_valid(self, window: Window) -> Array:
        """Read the mask of the pixels that can be classified."""
        if self.spectra:
            return read_with_gaps(self.spectra, self.grid, window).valid
        return self.primary_source.read(self.grid, window).valid

    def read(self, window: Window, height_only_border: int = 0) -> InputWindow:
        """Read both inputs. The spectra are invalid in the outer `height_only_border` pixels."""
        border = height_only_border
        spectra = height = Pixels(
            np.zeros((0, *window.shape), np.float32), np.zeros(window.shape, bool)
        )
        missing_counts = np.zeros(window.pad(-border).shape, np.int32)
        if self.spectra:
            spectra = read_with_gaps(self.spectra, self.grid, window.pad(-border))
            if self.gap_filler:
                table = spectra.values.reshape(len(spectra.values), -1)
                missing_counts.flat[:] = self.gap_filler.fill_gaps(table)
                spectra = Pixels(table.reshape(spectra.values.shape), spectra.valid)
            if border:
                values = np.pad(spectra.values, ((0,), (border,), (border,)))
                spectra = Pixels(values, np.pad(spectra.valid, border))
        if self.height:
            height = self.height.read(self.grid, window)
        return InputWindow(window, spectra, height, np.pad(missing_counts, border))


def open_scene(
    parameters: LandCoverParameters, card: ModelCard | None = None
) -> ClassificationScene:
    """Open `spectral` and `height`, and apply the `bands`, `inputs` and `area` selections.

    `card` is that of the saved model, if one is applied.
    """
    spectra, height, warnings = _open_sources(parameters, card)
    primary = spectra or height
    if primary is None:
        raise InputError("There is no input to classify. Set `spectral`, `height` or both.")
    if parameters.inputs == "height":
        spectra = None
    elif parameters.inputs == "spectral":
        height = None
    cropped = crop_to_area(primary, parameters.area)
    if spectra:
        spectra = cropped
    elif height:
        height = replace(height, masks=(*height.masks, *cropped.masks[len(primary.masks) :]))
    else:
        raise InputError(f'`inputs="{parameters.inputs}"` selects an input that was not provided.')
    return ClassificationScene(cropped.grid, spectra, height, primary.grid, tuple(warnings))


def _open_sources(
    parameters: LandCoverParameters, card: ModelCard | None
) -> tuple[Source | None, Source | None, list[str]]:
    spectral, height = parameters.spectral, parameters.height
    if height is None and list_point_files(spectral) and not _is_raster_directory(spectral):
        spectral, height = None, spectral
    if isinstance(spectral, np.ndarray) and spectral.ndim == 3:
        spectral = _resolve_band_axis(spectral, parameters, len(card.bands) if card else None)
    spectra, warnings = None, list[str]()
    if spectral is not None:
        read_options = parameters.to_dict(*READ_OPTION_NAMES)
        open_image: Callable[..., Source] = partial(
            open_source, **parameters.to_dict("bands", "crs", "transform", "pixel_size")
        )
        # A model without dates expects a list's bands in its order, and one date of a catalogue.
        is_undated_model = card is not None and not card.landcover_details.dates
        stack = None
        if not (
            is_undated_model and (isinstance(spectral, list | tuple) or is_stac_input(spectral))
        ):
            stack = open_dated_stack(spectral, open_image, read_options)
        spectra, warnings = stack or (open_image(spectral, **read_options), warnings)
    if height is not None:
        height_bands = None if spectra else parameters.bands
        height_source = _open_height(height, spectra, parameters).select_bands(height_bands)
        return spectra, height_source, warnings
    if spectra and spectra.band_count < _MIN_SPECTRAL_BAND_COUNT:
        return None, spectra, warnings
    return spectra, None, warnings


def _resolve_band_axis(
    cube: Array, parameters: LandCoverParameters, model_band_count: int | None
) -> Array | Source:
    """Infer the band axis from the other inputs: MATLAB and Spectral Python put it last."""
    shapes = [
        array.shape
        for array in (parameters.labels, parameters.height)
        if isinstance(array, np.ndarray) and array.ndim == 2
    ]
    for candidate in (cube, np.moveaxis(cube, -1, 0)):
        if candidate.shape[1:] in shapes or (not shapes and len(candidate) == model_band_count):
            return create_array_source(candidate)
    return cube


def _is_raster_directory(value: object) -> bool:
    return is_path(value) and Path(value).is_dir() and bool(list_raster_files(Path(value)))


def _open_height(
    height: RasterInput, spectra: Source | None, parameters: LandCoverParameters
) -> Source:
    crs = parameters.crs
    if files := list_point_files(height):
        name = str(height if is_path(height) else files[0])
        reference_grid = spectra.grid if spectra else None
        return open_point_source(name, files, reference_grid, crs, parameters.pixel_size)
    if spectra is None:
        source = open_source(
            height, collar=False, **parameters.to_dict("crs", "transform", "pixel_size")
        )
    else:
        source = open_source(height, collar=False)
        if crs is not None and source.grid.is_georeferenced:
            source = open_source(source, crs=crs)
    if source.band_count > _MAX_HEIGHT_BAND_COUNT:
        raise InputError(
            f"`height` may have at most {_MAX_HEIGHT_BAND_COUNT} bands; {source.name} has "
            f"{source.band_count}. Pass the spectra as `spectral`, and a surface or canopy model "
            "as `height`."
        )
    return align_source(source, spectra.grid, spectra.name) if spectra else source
