"""Pairing of fine with coarse images, and selection of the usable references."""

from __future__ import annotations

import math
from collections.abc import Sequence
from datetime import date

from landlens.engine.block_engine import BlockEngine
from landlens.errors import InputError, format_list
from landlens.fusion.inputs.coarse_series import MIN_CLEAR_FRACTION, CoarseSeries
from landlens.fusion.inputs.image_cache import ImageCache
from landlens.fusion.inputs.image_pairs import CoarseImage, FineImage, FusionGrid
from landlens.fusion.inputs.image_statistics import SeriesReader
from landlens.fusion.inputs.quality_control import (
    CandidatePair,
    build_correlation_warnings,
    find_outlier_pairs,
    validate_band_order,
)
from landlens.fusion.inputs.resolution_ratio import estimate_resolution_ratio
from landlens.fusion.inputs.series import FusionSeries
from landlens.fusion.inputs.unit_conversion import (
    UnitConversion,
    estimate_unit_conversion,
    select_median_conversion,
)
from landlens.fusion.screening.excursions import ScreenedImage
from landlens.fusion.screening.fine import estimate_threshold, screen_fine_image
from landlens.io.discovery.time_series import SkippedItem

# The maximum interval from a fine image to the nearest usable coarse image.
MAX_INTERVAL_DAYS = 32

# To compare units, a coarse image that is this clear and this near in time is preferred to a
# nearer, cloudier one.
_PREFERRED_CLEAR_FRACTION = 0.5
_PREFERRED_INTERVAL_DAYS = 4
# Screening requires this fraction of a fine image to be consistent with its coarse image.
_MIN_CONSISTENT_FRACTION = 0.75


class ReferenceSet:
    """The reference pairs of a series, and access to its coarse images.

    Construction reads every fine image and the coarse images near their dates.

    Parameters
    ----------
    engine
        Runs the stages and stores their blocks.
    series
        The opened inputs.
    ratio
        The resolution ratio, or None to determine it from the images.
    requires_pairs
        If False, the method does not use the coarse references, so a coarse image of any date
        serves to compare units.
    screen
        Whether to remove unmarked cloud and shadow from both series.

    Attributes
    ----------
    references : list of ReferencePair
        In date order.
    coarse_series : CoarseSeries
    skipped : list of SkippedItem
        The inputs that cannot be used.
    """

    def __init__(
        self,
        engine: BlockEngine,
        series: FusionSeries,
        ratio: float | None,
        *,
        requires_pairs: bool = True,
        screen: bool = True,
    ) -> None:
        self.ratio = estimate_resolution_ratio(engine, series, ratio)
        self.fusion_grid = FusionGrid(series.grid, self.ratio.cell_size, series.covered_window)
        self.image_cache = ImageCache(engine)
        self._reader = SeriesReader(engine, self.fusion_grid, self.image_cache)
        self._dated_images = {image.date: image for image in series.coarse}
        self._coarse_images: dict[date, CoarseImage] = {}
        self._screened_fine_images: list[ScreenedImage] = []

        fine_images, skipped = self._reader.read_fine_images(series.fine)
        self.skipped = [*series.skipped, *skipped]
        max_interval_days = MAX_INTERVAL_DAYS if requires_pairs else math.inf
        pairs = self._pair_images(fine_images, max_interval_days)
        overlapping_pairs = [pair for pair in pairs if pair.cell_count]
        if overlapping_pairs and not series.has_explicit_coarse_bands:
            validate_band_order(max(overlapping_pairs, key=lambda pair: pair.cell_count))
        conversions = [
            estimate_unit_conversion(pair.fine_cells, pair.coarse_cells)
            for pair in overlapping_pairs
        ]
        self.unit_conversion = select_median_conversion(conversions or [UnitConversion()])
        self._warnings = [
            *series.warnings,
            *self.unit_conversion.build_warnings(),
            *build_correlation_warnings(overlapping_pairs),
        ]
        self.coarse_series = CoarseSeries(
            engine,
            list(self._dated_images),
            self._load_coarse_image,
            self.unit_conversion,
            [pair.fine for pair in pairs],
            screen=screen,
        )
        pairs = self._pair_with_coarse_series([pair.fine for pair in pairs])
        if screen:
            pairs = self._reject_outliers(pairs, _MIN_CONSISTENT_FRACTION)
            pairs = self._screen_fine_images(engine, pairs)
        self.references = [pair.build_reference() for pair in self._reject_outliers(pairs, 1.0)]

    def list_screened_images(self) -> list[ScreenedImage]:
        """Return the images loaded so far from which pixels were removed, in date order."""
        images = [*self._screened_fine_images, *self.coarse_series.screened_images]
        return sorted(images, key=lambda image: image.date)

    def build_warnings(self) -> list[str]:
        """Return warnings about the references and the targets loaded so far."""
        warnings = list(self._warnings)
        if self.ratio.is_default:
            warnings.append(
                "The coarse pixel size could not be estimated from the images. Set `ratio`."
            )
        fine_images = [reference.fine for reference in self.references]
        if dates := list(map(str, self.coarse_series.list_bright_dates(fine_images))):
            warnings.append(
                f"The coarse images of {format_list(dates, 5)} contain bright regions, which were "
                "treated as clear. If they are cloud, put a mask beside each image."
            )
        return warnings

    def _sort_coarse_dates(self, origin: date) -> list[date]:
        """Return the coarse dates in order of their distance from `origin`."""
        return sorted(self._dated_images, key=lambda coarse_date: abs(coarse_date - origin))

    def _load_coarse_image(self, coarse_date: date) -> CoarseImage:
        if coarse_date not in self._coarse_images:
            dated_image = self._dated_images[coarse_date]
            self._coarse_images[coarse_date] = self._reader.read_coarse_image(dated_image)
        return self._coarse_images[coarse_date]

    def _pair_images(
        self, fine_images: Sequence[FineImage], max_interval_days: float
    ) -> list[CandidatePair]:
        pairs = []
        for fine in fine_images:
            coarse = self._find_coarse_image(
                fine.date, _PREFERRED_CLEAR_FRACTION, _PREFERRED_INTERVAL_DAYS
            ) or self._find_coarse_image(fine.date, MIN_CLEAR_FRACTION, max_interval_days)
            if coarse is None:
                reason = f"no clear coarse image within {MAX_INTERVAL_DAYS} days"
                self.skipped.append(SkippedItem(f"fine {fine.date}", reason))
                continue
            pairs.append(CandidatePair.from_images(fine, coarse))
        return self._require_pairs(pairs)

    def _pair_with_coarse_series(self, fine_images: Sequence[FineImage]) -> list[CandidatePair]:
        pairs = []
        for fine in fine_images:
            if coarse := self.coarse_series.load_image(fine.date):
                pairs.append(CandidatePair.from_images(fine, coarse))
            else:
                self.skipped.append(SkippedItem(f"fine {fine.date}", "no usable coarse image"))
        return self._require_pairs(pairs)

    def _require_pairs(self, pairs: list[CandidatePair]) -> list[CandidatePair]:
        if not pairs:
            raise InputError(
                f"No image in `fine` can be a reference. {format_skipped_items(self.skipped)} "
                "Provide a clear fine image and a coarse image close to its date."
            )
        return pairs

    def _find_coarse_image(
        self, fine_date: date, min_clear_fraction: float, max_interval_days: float
    ) -> CoarseImage | None:
        """Return the coarse image nearest to `fine_date` that satisfies both limits."""
        for coarse_date in self._sort_coarse_dates(fine_date):
            if abs(coarse_date - fine_date).days > max_interval_days:
                break
            image = self._load_coarse_image(coarse_date)
            if image.clear_fraction >= min_clear_fraction:
                return image
        return None

    def _reject_outliers(
        self, pairs: Sequence[CandidatePair], cell_fraction: float
    ) -> list[CandidatePair]:
        retained_pairs = []
        for pair, is_outlier in zip(pairs, find_outlier_pairs(pairs, cell_fraction), strict=True):
            # Over a longer interval, real change can explain a large difference.
            interval_days = abs(pair.fine.date - pair.coarse.dated_image.date).days
            if is_outlier and interval_days <= MAX_INTERVAL_DAYS:
                reason = "inconsistent with its coarse image: cloud, or different bands or units"
                self.skipped.append(SkippedItem(f"fine {pair.fine.date}", reason))
            else:
                retained_pairs.append(pair)
        return retained_pairs

    def _screen_fine_images(
        self, engine: BlockEngine, pairs: Sequence[CandidatePair]
    ) -> list[CandidatePair]:
        references, screened_pairs = [pair.build_reference() for pair in pairs], []
        band_scales = self.coarse_series.band_scales
        threshold = estimate_threshold(references, band_scales)
        for index, pair in enumerate(pairs):
            outliers = screen_fine_image(engine, references, index, band_scales, threshold)
            if outliers is None:
                screened_pairs.append(pair)
                continue
            mask, record = outliers
            self._screened_fine_images.append(record)
            if fine := self._reader.apply_outlier_mask(pair.fine, mask):
                screened_pairs.append(CandidatePair.from_images(fine, pair.coarse))
        return self._require_pairs(screened_pairs)


def format_skipped_items(skipped: Sequence[SkippedItem]) -> str:
    """Format the last three of `skipped` as a sentence."""
    return "Skipped " + "; ".join(f"{subject}: {reason}" for subject, reason in skipped[-3:]) + "."
