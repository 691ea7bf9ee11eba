"""The coarse series as a function of time: screened, and interpolated where it has no data."""

from __future__ import annotations

import datetime
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice

import numpy as np

from landlens.array_types import Array
from landlens.engine.block_engine import BlockEngine
from landlens.engine.blocks import Block
from landlens.fusion.coarse_grid import apply_gaussian_filter, compute_gaussian_radius
from landlens.fusion.inputs.image_pairs import CELL_BLOCK_SHAPE, CoarseImage, FineImage
from landlens.fusion.inputs.quality_control import has_unmasked_cloud
from landlens.fusion.inputs.unit_conversion import UnitConversion, compute_rms, have_same_units
from landlens.fusion.screening.coarse import NEIGHBOUR_COUNT, screen_coarse_image
from landlens.fusion.screening.excursions import ScreenedImage
from landlens.fusion.temporal_interpolation import (
    Neighbour,
    TemporalNeighbours,
    compute_effective_days,
)
from landlens.geometry.grid import Window
from landlens.report.formatting import format_percent

# A coarse image with a smaller clear fraction is not used.
MIN_CLEAR_FRACTION = 0.05

# The number of images on each side that are searched for a valid cell.
_MAX_FILL_IMAGE_COUNT = 4
# The range, in cells, over which a date's departure from the interpolation extends into its gaps,
# and the weight of valid cells at which half of it does.
_FILL_SIGMA = 1.5
_FILL_HALF_WEIGHT = 0.01

_ImageLoader = Callable[[datetime.date], CoarseImage | None]


class CoarseSeries:
    """Provides a coarse image in the fine units for any date. Images are read on demand.

    Parameters
    ----------
    engine
        Runs the stages and stores their blocks.
    dates
        The dates that have an input image, in order.
    read_image
        Returns the input image of one of `dates`, in its original units.
    unit_conversion
        The conversion to the fine units.
    fine_images
        The fine series, which confirms abrupt events.
    screen
        Whether to remove unmarked cloud and shadow.

    Attributes
    ----------
    band_scales : ndarray of shape (bands, 1, 1)
        The median standard deviation of the fine images.
    rejection_reasons : dict
        By date, why an input image is not used.
    screened_images : list of ScreenedImage
    """

    def __init__(
        self,
        engine: BlockEngine,
        dates: Sequence[datetime.date],
        read_image: Callable[[datetime.date], CoarseImage],
        unit_conversion: UnitConversion,
        fine_images: Sequence[FineImage],
        *,
        screen: bool,
    ) -> None:
        self.dates = dates
        self._engine = engine
        self._read_image = read_image
        self._unit_conversion = unit_conversion
        self._fine_images = {image.date: image for image in fine_images}
        self._fine_level = float(np.median([compute_rms(image.sample) for image in fine_images]))
        self._screen = screen
        self._converted: dict[datetime.date, CoarseImage | None] = {}
        self._screened: dict[datetime.date, CoarseImage | None] = {}
        self._filled: dict[datetime.date, CoarseImage | None] = {}
        # The lower median, because cloud inflates a standard deviation.
        deviations = np.sort([image.standard_deviation for image in fine_images], axis=0)
        self.band_scales: Array = deviations[(len(deviations) - 1) // 2]
        self.rejection_reasons: dict[datetime.date, str] = {}
        self.screened_images: list[ScreenedImage] = []

    def load_image(self, date: datetime.date) -> CoarseImage | None:
        """Return the image of `date`, or None if the series has no usable image.

        Nodata cells are interpolated in time. Beyond either end of the series, the image is a copy
        of the nearest one.
        """
        if date not in self._filled:
            self._filled[date] = self._fill_image(date)
        return self._filled[date]

    def is_within_series(self, date: datetime.date) -> bool:
        """Return whether `date` has a usable image, or has one on each side."""
        return self._load_screened(date) is not None or all(
            next(side, None) for side in self._iterate_sides(date, self._load_screened)
        )

    def list_bright_dates(self, fine_images: Sequence[FineImage]) -> list[datetime.date]:
        """Return the dates loaded so far that, after any screening, appear to contain cloud."""
        return sorted(
            date
            for date, image in self._screened.items()
            if image and has_unmasked_cloud(_read_valid_cells(image), fine_images)
        )

    def _load_converted(self, date: datetime.date) -> CoarseImage | None:
        if date not in self._converted:
            image = replace(self._read_image(date), unit_conversion=self._unit_conversion)
            self._converted[date] = image if self._validate_image(image) else None
        return self._converted[date]

    def _load_screened(self, date: datetime.date) -> CoarseImage | None:
        if date in self._screened:
            return self._screened[date]
        image = self._load_converted(date) if date in self.dates else None
        if image and self._screen:
            before, after = (
                list(islice(side, NEIGHBOUR_COUNT))
                for side in self._iterate_sides(date, self._load_converted)
            )
            image, record = screen_coarse_image(
                self._engine, image, before, after, self._fine_images.get(date), self.band_scales
            )
            if record:
                self.screened_images.append(record)
                image = image if self._validate_image(image) else None
        self._screened[date] = image
        return image

    def _validate_image(self, image: CoarseImage) -> bool:
        """Return whether `image` is usable, and record the reason if it is not."""
        if image.clear_fraction < MIN_CLEAR_FRACTION:
            reason = f"only {format_percent(image.clear_fraction)} of the coarse image is clear"
        elif self._fine_level and not have_same_units(
            compute_rms(_read_valid_cells(image)), self._fine_level
        ):
            reason = "the coarse image is empty or in different units"
        else:
            return True
        self.rejection_reasons[image.date] = reason
        return False

    def _iterate_sides(
        self, date: datetime.date, load: _ImageLoader
    ) -> list[Iterator[CoarseImage]]:
        """Return iterators over the usable images before and after `date`, nearest first."""
        before = self.dates[: bisect_left(self.dates, date)][::-1]
        after = self.dates[bisect_right(self.dates, date) :]
        return [filter(None, map(load, side)) for side in (before, after)]

    def _fill_image(self, date: datetime.date) -> CoarseImage | None:
        image = self._load_screened(date)
        if image and not image.has_nodata():
            return image
        sides = [_take_until_clear(side) for side in self._iterate_sides(date, self._load_screened)]
        if not any(sides) or (image and not all(sides)):
            return image
        before, after = (
            [
                Neighbour(abs(neighbour.date - date).days, partial(_read_stored_cells, neighbour))
                for neighbour in side
            ]
            for side in sides
        )
        nearest = min((side[0] for side in sides if side), key=lambda item: abs(item.date - date))
        cell_means = self._engine.map_blocks(
            f"Interpolating {date}",
            partial(_fill_block, image, TemporalNeighbours(before, after)),
            nearest.fusion_grid.cell_grid,
            halo=compute_gaussian_radius(_FILL_SIGMA),
            shape=CELL_BLOCK_SHAPE,
            name=f"filled_coarse_{date}",
        )
        if image:
            return replace(image, cell_means=cell_means)
        intervals = [side[0].interval_days for side in (before, after) if side]
        return replace(
            nearest,
            date=date,
            cell_means=cell_means,
            is_resampled=False,
            effective_gap_days=compute_effective_days(intervals),
        )


def _take_until_clear(images: Iterator[CoarseImage]) -> list[CoarseImage]:
    selected = []
    for image in islice(images, _MAX_FILL_IMAGE_COUNT):
        selected.append(image)
        if image.clear_fraction >= 1:
            break
    return selected


def _read_valid_cells(image: CoarseImage) -> Array:
    cells = image.read_sampled_cells()
    return cells[:, np.isfinite(cells[0])]


def _read_stored_cells(image: CoarseImage, window: Window) -> Array:
    return image.cell_means.read(window, np.nan)[:-1]


def _fill_block(image: CoarseImage | None, neighbours: TemporalNeighbours, block: Block) -> Array:
    """Return cell means in which the interpolated cells have a valid fraction of 0."""
    interpolation = neighbours.interpolate(block.padded_window)
    if image is None:
        return np.concatenate([interpolation.values, np.zeros_like(interpolation.values[:1])])
    cells = image.cell_means.read(block.padded_window, np.nan)
    expected = np.where(interpolation.is_two_sided, interpolation.values, np.float32(np.nan))
    departure = cells[:-1] - expected
    sums = np.concatenate([np.nan_to_num(departure), np.isfinite(departure[:1])])
    sums = apply_gaussian_filter(sums, _FILL_SIGMA)
    filled = expected + sums[:-1] / (sums[-1] + np.float32(_FILL_HALF_WEIGHT))
    np.copyto(cells[:-1], filled, where=np.isnan(cells[0]))
    return cells
