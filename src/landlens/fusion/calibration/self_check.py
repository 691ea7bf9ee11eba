"""The self-check: the accuracy of the method and of baselines on the withheld dates."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from landlens.array_types import Array
from landlens.engine.blocks import Block
from landlens.evaluation.image_metrics import ImageMetrics, compute_data_ranges
from landlens.fusion.calibration.error_model import INTERVAL_FACTOR, ErrorSample
from landlens.fusion.calibration.interpolation_terms import InterpolationTerms, StepInterpolator
from landlens.fusion.inputs.image_pairs import FineImage, ReferencePair
from landlens.fusion.reference_selection import PredictionStep

# Keys of `summary.json`, in the order of `score_block`.
_BASELINE_NAMES = (
    "Linear interpolation",
    "Copy the reference",
    "The coarse image alone",
    "Reference + coarse change",
)


class DateScores(NamedTuple):
    """The accuracy on one withheld date."""

    step: PredictionStep
    # By name: the method, then the baselines.
    metrics: dict[str, ImageMetrics]
    error_sample: ErrorSample

    @classmethod
    def from_blocks(
        cls,
        step: PredictionStep,
        method_title: str,
        block_metrics: Sequence[Sequence[ImageMetrics]],
        error_sample: ErrorSample,
    ) -> DateScores:
        """Combine results of `score_block`."""
        metrics = map(ImageMetrics.from_partial_sums, zip(*block_metrics, strict=True))
        return cls(
            step, dict(zip((method_title, *_BASELINE_NAMES), metrics, strict=True)), error_sample
        )


@dataclass(frozen=True, eq=False)
class SelfCheck:
    """The accuracy on each fine date that has references on both sides."""

    dates: Sequence[DateScores]
    # See `ErrorModel.scale`.
    error_scale: float

    @cached_property
    def metrics(self) -> dict[str, ImageMetrics]:
        """The metrics of the pixels of all dates."""
        return {
            name: ImageMetrics.from_partial_sums(scores.metrics[name] for scores in self.dates)
            for name in self.dates[0].metrics
        }

    @property
    def method_metrics(self) -> ImageMetrics:
        return next(iter(self.metrics.values()))

    def select_best_baseline(self) -> tuple[str, ImageMetrics]:
        """Return the name and the metrics of the baseline with the lowest RMSE."""
        _, *baselines = self.metrics.items()
        return min(baselines, key=lambda item: item[1].rmse)

    def compute_coverage(self, scores: DateScores) -> float:
        """Return the fraction of one date's values that lie within the error interval."""
        return float(
            np.mean(scores.error_sample.error_ratios <= INTERVAL_FACTOR * self.error_scale)
        )

    def as_dict(self) -> dict[str, Any]:
        """Return the ``self_check`` entry of ``summary.json``."""
        entries = [
            {
                "date": scores.step.date,
                "references": scores.step.as_dict()["references"],
                "rmse": {name: metrics.rmse for name, metrics in scores.metrics.items()},
                "scored_pixels": next(iter(scores.metrics.values())).scored_pixels,
                "interval_coverage": self.compute_coverage(scores),
            }
            for scores in self.dates
        ]
        middle_entry = entries[(len(entries) - 1) // 2]
        return {
            "date": middle_entry["date"],
            "references": middle_entry["references"],
            "scores": {name: metrics.as_dict() for name, metrics in self.metrics.items()},
            "dates": entries,
        }


def score_block(
    block: Block,
    interpolator: StepInterpolator,
    terms: InterpolationTerms,
    predicted: Array,
    withheld_image: FineImage,
    band_names: Sequence[str],
) -> list[ImageMetrics]:
    """Score `predicted` and the baselines, which use the same references, on the same pixels."""
    window, step, linear = block.padded_window, interpolator.step, terms.interpolation.values
    neighbours = step.build_neighbours(ReferencePair.read_fine_pixels)
    predictions = [
        predicted,
        linear,
        neighbours.interpolate(window, use_nearest=True).values,
        step.pairs[0].read_coarse_images(window)[1],
        linear + interpolator.read_anomaly(window, sigma=0),
    ]
    is_nodata = np.isnan(sum(prediction[0] for prediction in predictions))
    ground_truth = np.where(is_nodata, np.nan, withheld_image.read(window))
    data_ranges = compute_data_ranges([withheld_image.sample])
    return [
        ImageMetrics.from_block(block, prediction, ground_truth, data_ranges, band_names)
        for prediction in predictions
    ]
