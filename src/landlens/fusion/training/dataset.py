"""Training examples for the fusion networks: one fine date, predicted from another."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from landlens.array_types import Array
from landlens.errors import InputError
from landlens.fusion.inputs.image_pairs import PredictionPair, ReferencePair
from landlens.fusion.training.parameters import MIN_WINDOW_SIZE
from landlens.geometry.grid import Window

# With fewer dates, a strip of rows is used for validation instead of a date.
_MIN_DATES_FOR_VALIDATION_DATE = 5
_MIN_CLEAR_FRACTION = 0.3
_VALIDATION_BATCH_COUNT = 8
_MAX_SAMPLING_ATTEMPTS = 20


class _FusionSplit(NamedTuple):
    """The dates to predict, and the region from which windows are sampled."""

    targets: Sequence[ReferencePair]
    region: Window


@dataclass(frozen=True, eq=False)
class FusionSampler:
    """Samples the batches of `training.tasks.fusion.FusionBatchProvider`."""

    references: Sequence[ReferencePair]
    training: _FusionSplit
    validation: _FusionSplit
    window_size: int
    batch_size: int
    # 1: the nearest date. 2: the nearest date on each side. None: one random date.
    reference_count: int | None

    @classmethod
    def from_references(
        cls,
        references: Sequence[ReferencePair],
        window_size: int,
        batch_size: int,
        reference_count: int | None,
    ) -> FusionSampler:
        """Exclude cloudy dates, and hold out the middle date or the bottom rows for validation."""
        clear = [pair for pair in references if pair.fine.clear_fraction >= _MIN_CLEAR_FRACTION]
        if len(clear) < 2:
            raise InputError(
                "Training requires at least 2 clear fine dates, each with a coarse image; "
                f"got {len(clear)}."
            )
        extent = clear[0].fine.fusion_grid.grid.window
        has_validation_date = len(clear) >= _MIN_DATES_FOR_VALIDATION_DATE
        max_size = min(extent.width, extent.height if has_validation_date else extent.height // 2)
        if window_size > max_size:
            raise InputError(
                f"`window_size` must be at most {max_size} for a scene of {extent.width} x "
                f"{extent.height} pixels; got {window_size}. Lower it, or pass a larger scene."
            )
        if has_validation_date:
            validation = _FusionSplit([clear.pop(len(clear) // 2)], extent)
            training = _FusionSplit(clear, extent)
        else:
            row_count = max(extent.height // 5, window_size)
            first_row = extent.height - row_count
            validation = _FusionSplit(clear, Window(first_row, 0, row_count, extent.width))
            training = _FusionSplit(clear, extent._replace(height=first_row))
        return cls(clear, training, validation, window_size, batch_size, reference_count)

    @cached_property
    def validation_batches(self) -> list[list[Array]]:
        rng = np.random.default_rng(0)
        return [self._sample_split(rng, self.validation) for _ in range(_VALIDATION_BATCH_COUNT)]

    def sample_batch(self, rng: np.random.Generator) -> list[Array]:
        return self._sample_split(rng, self.training)

    def describe_validation_data(self) -> str:
        if self.validation.region == self.training.region:
            return f"the fine image of {self.validation.targets[0].date}"
        return f"the bottom {self.validation.region.height} rows of the training dates"

    def _sample_split(self, rng: np.random.Generator, split: _FusionSplit) -> list[Array]:
        examples: list[list[Array]] = []
        while len(examples) < self.batch_size:
            examples += self._sample_examples(rng, split)
        return [np.stack(arrays) for arrays in zip(*examples[: self.batch_size], strict=True)]

    def _sample_examples(self, rng: np.random.Generator, split: _FusionSplit) -> list[list[Array]]:
        """Return one example per reference, for a random window of a random target date."""
        size, origin = self.window_size, split.region[:2]
        for _ in range(_MAX_SAMPLING_ATTEMPTS):
            target = split.targets[int(rng.integers(len(split.targets)))]
            row, column = rng.integers(origin, np.add(origin, split.region.shape) - size + 1)
            window = Window(int(row), int(column), size, size)
            examples = [
                _read_example(reference, target, window)
                for reference in self._select_references(rng, target)
            ]
            if all(valid.mean() > 0.5 for *_, valid in examples):
                break
        rotation_count, column_step = int(rng.integers(4)), rng.choice((-1, 1))
        return [
            [np.rot90(array, rotation_count, (1, 2))[..., ::column_step] for array in example]
            for example in examples
        ]

    def _select_references(
        self, rng: np.random.Generator, target: ReferencePair
    ) -> list[ReferencePair]:
        candidates = [reference for reference in self.references if reference is not target]
        if self.reference_count is None:
            return [candidates[int(rng.integers(len(candidates)))]]
        candidates.sort(key=lambda reference: abs(reference.date - target.date))
        is_nearest_earlier = candidates[0].date < target.date
        opposite = [pair for pair in candidates if (pair.date < target.date) != is_nearest_earlier]
        return [candidates[0], *opposite][: self.reference_count]


def select_window_size(shape: tuple[int, int], max_size: int) -> int:
    """Return a power of two of about a quarter of the shorter axis of `shape`."""
    size = 1 << max((min(shape) // 4).bit_length() - 1, 0)
    return int(np.clip(size, MIN_WINDOW_SIZE, max_size))


def _read_example(reference: ReferencePair, target: ReferencePair, window: Window) -> list[Array]:
    pair = PredictionPair(reference, target.coarse)
    reference_coarse, target_coarse = pair.read_coarse_images(window)
    images = [
        reference.fine.read(window),
        target_coarse,
        reference_coarse,
        target.fine.read(window),
    ]
    valid = np.isfinite(np.sum(images, axis=0)[:1])
    return [*(np.where(np.isnan(image), target.fine.mean, image) for image in images), valid]
