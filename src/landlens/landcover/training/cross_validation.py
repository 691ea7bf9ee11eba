"""Accuracy on labelled regions that are held out from training."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from landlens.array_types import Array
from landlens.evaluation.classification_metrics import ClassificationMetrics
from landlens.landcover.legend import ClassLegend
from landlens.landcover.methods.base import HeldOutPrediction, LandCoverMethod
from landlens.landcover.reliability.calibration import compute_calibration_error, compute_confidence
from landlens.report.formatting import format_count, format_percent

# Nearby pixels are correlated even for a method that uses no context.
_MIN_DEFAULT_BUFFER = 8


@dataclass(frozen=True)
class ValidationResult:
    """The accuracy on held-out regions or on test labels.

    Attributes
    ----------
    metrics : ClassificationMetrics or None
        None if no pixel could be scored.
    scored_on : str
        A noun phrase for the scored data, stored in summary.json.
    description : str
        The validation procedure, for the report and the model card.
    summary : dict
        Further entries of "validation" in summary.json.
    warnings : list of str
    """

    metrics: ClassificationMetrics | None
    scored_on: str
    description: str
    summary: dict[str, Any]
    warnings: list[str]

    @property
    def key_scores(self) -> dict[str, float | None]:
        names = "overall_accuracy", "average_accuracy", "kappa"
        return {name: getattr(self.metrics, name, None) for name in names}


def select_buffer(method: LandCoverMethod) -> int:
    """Return the minimum distance between held-out and training pixels."""
    return method.parameters.buffer or max(method.default_buffer, _MIN_DEFAULT_BUFFER)


def score_held_out_pixels(
    method: LandCoverMethod,
    held_out: HeldOutPrediction | None,
    legend: ClassLegend,
    confidence_exponent: float | None,
    has_gaps: Array,
) -> ValidationResult:
    """Score `held_out`, which is None if there is no fold. `has_gaps` has one value per sample."""
    metrics, fold_count, buffer = None, 0, select_buffer(method)
    details: dict[str, Any] = {}
    if held_out:
        fold_count, codes = int(held_out.fold_indices.max()) + 1, np.array(legend.codes)
        predicted = held_out.probabilities.argmax(axis=1)
        expected = method.samples.class_indices[held_out.sample_indices]
        metrics = ClassificationMetrics.from_arrays(
            codes[predicted], codes[expected], legend.codes, legend.names
        )
        confidence = compute_confidence(held_out.probabilities.T, confidence_exponent or 1)
        is_correct, has_gaps = predicted == expected, has_gaps[held_out.sample_indices]
        details = {
            "calibration_error": round(compute_calibration_error(confidence, is_correct), 4),
            "gap_pixels": int(has_gaps.sum()),
            "gap_accuracy": float(is_correct[has_gaps].mean()) if has_gaps.any() else None,
        }
    unvalidated_names = [
        name
        for class_index, name in enumerate(legend.names)
        if metrics is None or not metrics.support[class_index]
    ]
    warnings = []
    if unvalidated_names:
        consequence = "The accuracy excludes them" if held_out else "The accuracy is unknown"
        warnings.append(
            f"Too few separate regions to validate: {', '.join(unvalidated_names)}. {consequence}. "
            f"Label each class in at least two regions more than {buffer} pixels apart."
        )
    description = (
        f"Labelled regions were held out in {format_count(fold_count, 'fold')}, and pixels within "
        f"{buffer} pixels of them were excluded from training. The map was predicted by a model "
        "trained on all regions."
    )
    if details.get("gap_pixels"):
        description += (
            f" The accuracy on the {format_count(details['gap_pixels'], 'held-out pixel')} with "
            f"missing bands is {format_percent(details['gap_accuracy'])}."
        )
    summary = {"folds": fold_count, "buffer_px": buffer, "unvalidated_classes": unvalidated_names}
    return ValidationResult(metrics, "held-out regions", description, summary | details, warnings)
