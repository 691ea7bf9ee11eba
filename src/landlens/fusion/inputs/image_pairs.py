"""Fine and coarse images on the fusion grid, and the pairs that the methods predict from."""

from __future__ import annotations

import datetime
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from landlens.array_types import Array
from landlens.engine.block_engine import BlockEngine
from landlens.engine.block_store import BlockStore
from landlens.engine.blocks import Block
from landlens.fusion.coarse_grid import (
    CUBIC_RADIUS,
    FILL_RADIUS,
    compute_cell_means,
    compute_cell_window,
    compute_pixel_window,
    crop_margin,
    fill_nodata,
    sample_subwindows,
    upsample_cubic,
    upsample_nearest,
)
from landlens.fusion.inputs.image_cache import CachedImage
from landlens.fusion.inputs.unit_conversion import UnitConversion
from landlens.geometry.grid import Grid, Window
from landlens.io.discovery.dated_images import DatedImage
from landlens.io.source import Source
from landlens.numerics.integers import ceil_divide

# Returns the (bands, rows, columns) values of a window, with NaN as nodata. Pure and picklable.
WindowFunction = Callable[[Window], Array]

# The blocks of the stages that map cells to cells.
CELL_BLOCK_SHAPE = (128, 128)

# A cell with a smaller fraction of valid fine pixels does not represent its coarse pixel.
_MIN_VALID_FRACTION = 0.7


@dataclass(frozen=True, eq=False)
class FusionGrid:
    """The fine grid, divided into cells of `ratio` x `ratio` pixels."""

    grid: Grid
    ratio: int
    # The fine pixels that the coarse images cover. All samples are drawn from it.
    covered_window: Window

    @property
    def cell_grid(self) -> Grid:
        return self.grid.downsample(self.ratio)

    def sample_cell_windows(self) -> list[Window]:
        """Return the windows of cells from which scene-wide statistics are estimated."""
        return sample_subwindows(compute_cell_window(self.covered_window, self.ratio), 40, 4)

    def sample_pixel_windows(self, size: int, count_per_axis: int) -> list[Window]:
        """Return evenly spaced windows of fine pixels inside `covered_window`."""
        return sample_subwindows(self.covered_window, size, count_per_axis)

    def read_sampled_cells(self, cell_means: BlockStore) -> Array:
        """Read the cells of `sample_cell_windows` as an array of shape (bands, cells)."""
        samples = map(cell_means.read, self.sample_cell_windows())
        return np.hstack([sample.reshape(len(sample), -1) for sample in samples])

    def map_cell_means(
        self,
        engine: BlockEngine,
        label: str,
        stage_name: str,
        read_pixels: WindowFunction,
        source: Source,
        planes_per_band: int = 4,
    ) -> BlockStore:
        """Store the cell means of `read_pixels`, with the valid fraction as the last band.

        Blocks are sized to hold `planes_per_band` arrays for each band of `source`.
        """
        height, width = engine.select_block_shape(
            self.grid, [source], plane_count=planes_per_band * source.band_count
        )
        shape = ceil_divide(height, self.ratio), ceil_divide(width, self.ratio)
        compute_block = partial(_compute_block_cell_means, read_pixels, self.ratio)
        return engine.map_blocks(label, compute_block, self.cell_grid, shape=shape, name=stage_name)


@dataclass(frozen=True, eq=False)
class FineImage:
    """The fine image of one date, with its statistics."""

    fusion_grid: FusionGrid
    cached_image: CachedImage
    cell_means: BlockStore
    # Estimated on the sampled cells.
    clear_fraction: float
    has_nodata: bool
    # Valid pixels, with shape (bands, pixels).
    sample: Array
    # Statistics of `sample`, with shape (bands, 1, 1).
    mean: Array
    standard_deviation: Array

    @property
    def source(self) -> Source:
        return self.cached_image.dated_image.source

    @property
    def date(self) -> datetime.date:
        return self.cached_image.dated_image.date

    def read(self, window: Window) -> Array:
        """Read a window of the fine grid as float32, with NaN as nodata."""
        return self.cached_image.read(window)

    def standardise(self, values: Array) -> Array:
        """Convert `values` to z-scores with the band statistics of this image."""
        return (values - self.mean) / self.standard_deviation


@dataclass(frozen=True, eq=False)
class CoarseImage:
    """The coarse image of one date. Its methods return values in the fine images' units."""

    fusion_grid: FusionGrid
    date: datetime.date
    # The input of `date`, or the nearest input if the image is interpolated in time.
    dated_image: DatedImage
    # The last band is the valid fraction, which is 0 in the cells that are interpolated in time.
    cell_means: BlockStore
    clear_fraction: float
    # Whether the input was already resampled to the fine resolution.
    is_resampled: bool
    unit_conversion: UnitConversion
    # See `compute_effective_days`; 0 if there is an input of `date`.
    effective_gap_days: float = 0.0

    @property
    def source(self) -> Source:
        return self.dated_image.source

    def read_cells(self, cell_window: Window) -> Array:
        """Read a window of cells, with NaN as nodata."""
        return self.unit_conversion.apply(self.cell_means.read(cell_window, np.nan)[:-1])

    def read_sampled_cells(self) -> Array:
        """Read the cells of `FusionGrid.sample_cell_windows`, with shape (bands, cells)."""
        return self.unit_conversion.apply(self.fusion_grid.read_sampled_cells(self.cell_means)[:-1])

    def read_observed_mask(self, window: Window) -> Array:
        """Return the pixels of `window` whose cell was observed on this date."""
        ratio = self.fusion_grid.ratio
        cell_window = compute_cell_window(window, ratio)
        is_observed = upsample_nearest(self.cell_means.read(cell_window)[-1] > 0, ratio)
        return is_observed[window.to_slices(compute_pixel_window(cell_window, ratio))]

    def has_nodata(self) -> bool:
        """Return whether any cell is nodata."""
        store = self.cell_means
        return any(np.isnan(store.read(window)[0]).any() for window in store.iterate_windows())

    def has_data_near(self, window: Window) -> bool:
        """Return whether a valid cell is close enough to `window` for a method to predict it."""
        cell_window = compute_cell_window(window, self.fusion_grid.ratio).pad(2 * FILL_RADIUS)
        return bool(np.isfinite(self.cell_means.read(cell_window, np.nan)[0]).any())

    def read_pixels(self, window: Window, interpolate_cells: Callable[[], Array]) -> Array:
        """Read a window of the fine grid.

        A resampled input is used unchanged where it is valid. `interpolate_cells` provides all
        other pixels.
        """
        if not self.is_resampled:
            return interpolate_cells()
        grid = self.fusion_grid.grid
        values = self.unit_conversion.apply(self.dated_image.read(grid, window))
        is_nodata = np.isnan(values[0]) | ~self.read_observed_mask(window)
        if is_nodata[window.intersect(grid.window).to_slices(window)].any():
            values = np.where(is_nodata, interpolate_cells(), values)
        return values


@dataclass(frozen=True, eq=False)
class ReferencePair:
    """A fine image and the coarse image of its date."""

    fine: FineImage
    coarse: CoarseImage
    # Mean of coarse minus fine, with shape (bands, 1, 1).
    bias: Array

    @property
    def date(self) -> datetime.date:
        return self.fine.date

    @property
    def coarse_date(self) -> datetime.date:
        """The date of the nearest coarse input."""
        return self.coarse.dated_image.date

    def read_fine_pixels(self, window: Window) -> Array:
        """Read the fine image, with NaN as nodata."""
        return self.fine.read(window)

    def read_fine_cells(self, cell_window: Window) -> Array:
        """Read the cell means of the fine image, with NaN as nodata."""
        return self.fine.cell_means.read(cell_window, np.nan)[:-1]

    def read_clear_fine_cells(self, cell_window: Window) -> Array:
        """Read the cell means of the fine image, with NaN where few pixels are valid."""
        cells = self.fine.cell_means.read(cell_window, np.nan)
        return np.where(cells[-1] >= _MIN_VALID_FRACTION, cells[:-1], np.float32(np.nan))

    def read_paired_coarse_cells(self, cell_window: Window) -> Array:
        """Read the coarse cells in which the fine image has data, with NaN elsewhere."""
        has_fine_data = self.fine.cell_means.read(cell_window)[-1] > 0
        return np.where(has_fine_data, self.coarse.read_cells(cell_window), np.float32(np.nan))


class CellValues(NamedTuple):
    """A window of cells of a `PredictionPair`."""

    # Cell means of the fine reference; NaN where it has no valid pixel.
    fine: Array
    # The coarse reference, and the coarse target minus it, both with nodata filled.
    coarse: Array
    change: Array
    # True where all three images have data, with shape (rows, columns).
    is_observed: Array


@dataclass(frozen=True, eq=False)
class PredictionPair:
    """A reference pair and the coarse image of the date to predict."""

    reference: ReferencePair
    target: CoarseImage

    @property
    def fine(self) -> FineImage:
        return self.reference.fine

    @property
    def fusion_grid(self) -> FusionGrid:
        return self.target.fusion_grid

    @property
    def interval_days(self) -> int:
        return abs((self.target.date - self.reference.date).days)

    def read_cells(self, cell_window: Window) -> CellValues:
        """Read a window of cells.

        Nodata is filled in difference images, which preserves the texture of the valid image.
        """
        margin = 2 * FILL_RADIUS
        padded_window = cell_window.pad(margin)
        cell_means = self.fine.cell_means.read(padded_window, np.nan)
        fine, valid_fraction = cell_means[:-1], cell_means[-1]
        coarse = self.reference.coarse.read_cells(padded_window)
        target = self.target.read_cells(padded_window)
        is_observed = (valid_fraction >= _MIN_VALID_FRACTION) & np.isfinite(coarse[0] + target[0])
        local_bias = fill_nodata(coarse - fine)
        local_bias = np.where(np.isnan(local_bias), self.reference.bias, local_bias)
        coarse = np.where(np.isnan(coarse), fine + local_bias, coarse)
        arrays = fine, fill_nodata(coarse), fill_nodata(target - coarse), is_observed
        return CellValues(*(np.ascontiguousarray(crop_margin(array, margin)) for array in arrays))

    def read_coarse_images(self, window: Window) -> tuple[Array, Array]:
        """Read the coarse reference and the coarse target on a window of the fine grid."""
        ratio = self.fusion_grid.ratio
        cell_window = compute_cell_window(window, ratio).pad(CUBIC_RADIUS)
        read_cells = cache(lambda: self.read_cells(cell_window))
        upsample = partial(
            upsample_cubic, cell_window=cell_window, pixel_window=window, ratio=ratio
        )
        coarse = self.reference.coarse.read_pixels(window, lambda: upsample(read_cells().coarse))
        target = self.target.read_pixels(window, lambda: coarse + upsample(read_cells().change))
        return coarse, target


def _compute_block_cell_means(read_pixels: WindowFunction, ratio: int, block: Block) -> Array:
    values = read_pixels(compute_pixel_window(block.window, ratio))
    return compute_cell_means(np.ascontiguousarray(values), ratio)
