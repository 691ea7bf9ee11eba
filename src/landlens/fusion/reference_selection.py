"""Selection of the references from which each date is predicted."""

from __future__ import annotations

import datetime
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from landlens.array_types import Array
from landlens.errors import InputError
from landlens.fusion.inputs.image_cache import CachedImage
from landlens.fusion.inputs.image_pairs import (
    CoarseImage,
    FineImage,
    PredictionPair,
    ReferencePair,
)
from landlens.fusion.inputs.reference_set import (
    MAX_INTERVAL_DAYS,
    ReferenceSet,
    format_skipped_items,
)
from landlens.fusion.temporal_interpolation import Neighbour, TemporalNeighbours
from landlens.geometry.grid import Window
from landlens.io.discovery.time_series import SkippedItem

_MAX_FALLBACK_COUNT = 10
# A reference whose clear fraction is below this fraction of the maximum is only a fallback.
_MIN_RELATIVE_CLEAR_FRACTION = 0.3


@dataclass(frozen=True, eq=False)
class PredictionStep:
    """The inputs of one output date."""

    target: CoarseImage
    # The fine image of the same date, whose valid pixels are copied to the output.
    observed_image: FineImage | None
    pairs: Sequence[PredictionPair] = ()
    # For the pixels that `pairs` cannot predict, nearest in time first.
    fallback_pairs: Sequence[PredictionPair] = ()
    # The references for interpolation in time, nearest first on each side.
    before: Sequence[ReferencePair] = ()
    after: Sequence[ReferencePair] = ()
    # The next clear reference beyond each of two `pairs` that enclose the date.
    outer_references: tuple[ReferencePair, ReferencePair] | None = None
    is_holdout: bool = False

    @property
    def date(self) -> datetime.date:
        return self.target.date

    @property
    def cached_images(self) -> list[CachedImage]:
        """The fine images that the step reads, in order of priority."""
        pairs: list[PredictionPair | ReferencePair] = [*self.pairs, *self.fallback_pairs]
        images = [self.observed_image, *(pair.fine for pair in (*pairs, *self.before, *self.after))]
        return [image.cached_image for image in images if image]

    @property
    def stage_directory(self) -> str:
        """The cache subdirectory of the engine stages that only this step uses."""
        return f"{'holdout' if self.is_holdout else 'fused'}_{self.date}"

    def build_neighbours(
        self, read: Callable[[ReferencePair, Window], Array]
    ) -> TemporalNeighbours:
        """Return the values that `read` takes from each reference, as a series in time."""
        before, after = (
            [Neighbour(abs(pair.date - self.date).days, partial(read, pair)) for pair in side]
            for side in (self.before, self.after)
        )
        return TemporalNeighbours(before, after)

    def as_dict(self) -> dict[str, Any]:
        """Return the entry of the step in the ``plan`` of ``summary.json``."""
        return {
            "date": self.date,
            "references": [
                {"fine": pair.reference.date, "coarse": pair.reference.coarse_date}
                for pair in self.pairs
            ],
            "gaps_filled_from": [pair.reference.date for pair in self.fallback_pairs],
        }


@dataclass(frozen=True)
class FusionSchedule:
    """The dates to predict, and the inputs and dates that are skipped."""

    steps: Sequence[PredictionStep]
    skipped: Sequence[SkippedItem]


def build_schedule(
    reference_set: ReferenceSet,
    dates: Sequence[datetime.date],
    reference_count: int,
    requires_two_references: bool,
) -> FusionSchedule:
    """Select the references for each of `dates`; raise `InputError` if none can be predicted."""
    references = reference_set.references
    if requires_two_references and len(references) < 2:
        raise InputError(
            f"ESTARFM requires two fine dates, but only {references[0].date} is usable. "
            "Add a fine image, or select a different `method`."
        )
    coarse_series = reference_set.coarse_series
    # A method that needs no pairs may have references from other years.
    paired_dates = [
        reference.date
        for reference in references
        if abs(reference.date - reference.coarse_date).days <= MAX_INTERVAL_DAYS
    ]
    steps, skipped = [], list(reference_set.skipped)
    for date in dates:
        is_between_references = bool(paired_dates) and paired_dates[0] <= date <= paired_dates[-1]
        is_predictable = is_between_references or coarse_series.is_within_series(date)
        reason = coarse_series.rejection_reasons.get(date)
        if is_predictable and (target := coarse_series.load_image(date)):
            steps.append(
                select_references(target, references, reference_count, requires_two_references)
            )
            if reason := coarse_series.rejection_reasons.get(date):
                skipped.append(SkippedItem(f"coarse {date}", reason))
        else:
            skipped.append(SkippedItem(str(date), reason or "outside the series"))
    if not steps:
        raise InputError(
            f"No date can be predicted. {format_skipped_items(skipped)} "
            f"Set `date` within the series, {coarse_series.dates[0]} to {coarse_series.dates[-1]}."
        )
    return FusionSchedule(steps, skipped)


def select_references(
    target: CoarseImage,
    references: Sequence[ReferencePair],
    reference_count: int,
    requires_two_references: bool,
) -> PredictionStep:
    """Select the nearest clear reference on each side of `target`, and fallbacks for nodata."""
    observed_image = next(
        (reference.fine for reference in references if reference.date == target.date), None
    )
    candidates = [reference for reference in references if reference.date != target.date]
    if not candidates or (observed_image and not observed_image.has_nodata):
        return PredictionStep(target, observed_image)
    candidates.sort(key=lambda reference: abs(reference.date - target.date))
    max_clear_fraction = max(reference.fine.clear_fraction for reference in candidates)
    clear_candidates = [
        reference
        for reference in candidates
        if reference.fine.clear_fraction >= _MIN_RELATIVE_CLEAR_FRACTION * max_clear_fraction
    ]
    nearest = clear_candidates[0]
    second_choices = [
        reference
        for reference in clear_candidates
        if (reference.date < target.date) != (nearest.date < target.date)
    ]
    if requires_two_references:
        second_choices += [
            reference for reference in (*clear_candidates, *candidates) if reference is not nearest
        ]
    selected = [nearest, *second_choices][:reference_count]

    fallbacks: list[ReferencePair] = []
    remaining = [reference for reference in candidates if reference not in selected]
    for candidate in remaining[:_MAX_FALLBACK_COUNT]:
        if all(reference.fine.has_nodata for reference in selected + fallbacks):
            fallbacks.append(candidate)
    selected.sort(key=lambda reference: reference.date)
    before, after = (
        _take_until_complete([item for item in candidates if (item.date > target.date) == is_after])
        for is_after in (False, True)
    )
    earlier = [item for item in clear_candidates if item.date < selected[0].date < target.date]
    later = [item for item in clear_candidates if item.date > selected[-1].date > target.date]
    return PredictionStep(
        target,
        observed_image,
        [PredictionPair(reference, target) for reference in selected],
        [PredictionPair(reference, target) for reference in fallbacks],
        before,
        after,
        (earlier[0], later[0]) if earlier and later else None,
    )


def _take_until_complete(references: Sequence[ReferencePair]) -> list[ReferencePair]:
    """Return `references` up to the first that has no nodata."""
    selected = []
    for reference in references[: _MAX_FALLBACK_COUNT + 2]:
        selected.append(reference)
        if not reference.fine.has_nodata:
            break
    return selected
