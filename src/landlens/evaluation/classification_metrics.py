"""Classification metrics derived from a confusion matrix."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from landlens.array_types import Array
from landlens.evaluation.confusion_matrix import compute_confusion_matrix, count_code_pairs

PER_CLASS_METRICS = ("precision", "recall", "f1", "iou")
OVERALL_METRICS = ("overall_accuracy", "average_accuracy", "kappa", "macro_f1", "weighted_f1")


@dataclass(frozen=True, eq=False)
class ClassificationMetrics:
    """A confusion matrix and the metrics derived from it.

    Per-class metrics are arrays in the order of `codes`. A ratio with a zero denominator is NaN,
    and is excluded from means over classes.

    Attributes
    ----------
    codes : sequence of int
        The class codes.
    names : sequence of str
        The class names.
    confusion : ndarray of shape (classes, classes)
        Pixel counts, with the reference in rows and the prediction in columns.
    unscored_pixels : int
        The number of labelled pixels without a prediction. They are not in `confusion`.
    """

    codes: Sequence[int]
    names: Sequence[str]
    confusion: Array
    unscored_pixels: int = 0

    @classmethod
    def from_arrays(
        cls, predicted: Array, reference: Array, codes: Sequence[int], names: Sequence[str] = ()
    ) -> ClassificationMetrics:
        """Compare two equally shaped integer arrays whose values are in `codes`."""
        valid = np.ones(reference.shape, bool)
        pair_counts = count_code_pairs((reference, valid), (predicted, valid))
        identity = {code: code for code in codes}
        return cls(
            codes,
            names or [str(code) for code in codes],
            *compute_confusion_matrix(pair_counts, codes, identity, identity),
        )

    @property
    def support(self) -> Array:
        """The number of scored reference pixels of each class."""
        return self.confusion.sum(axis=1)

    @property
    def precision(self) -> Array:
        """The precision (user's accuracy) of each class."""
        return _divide(np.diag(self.confusion), self.confusion.sum(axis=0))

    @property
    def recall(self) -> Array:
        """The recall (producer's accuracy) of each class."""
        return _divide(np.diag(self.confusion), self.support)

    @property
    def f1(self) -> Array:
        """The F1 score of each class."""
        return _divide(2 * np.diag(self.confusion), self.support + self.confusion.sum(axis=0))

    @property
    def iou(self) -> Array:
        """The intersection over union of each class."""
        return self.f1 / (2 - self.f1)

    @property
    def macro_f1(self) -> float:
        """The unweighted mean of `f1`."""
        return _compute_finite_mean(self.f1)

    @property
    def weighted_f1(self) -> float:
        """The mean of `f1`, weighted by `support`."""
        return float(_divide(np.nansum(self.f1 * self.support), self.support.sum()))

    @property
    def overall_accuracy(self) -> float:
        """The fraction of scored pixels that are classified correctly."""
        return float(_divide(np.trace(self.confusion), self.confusion.sum()))

    @property
    def average_accuracy(self) -> float:
        """The unweighted mean of `recall`."""
        return _compute_finite_mean(self.recall)

    @property
    def kappa(self) -> float:
        """Cohen's kappa."""
        fractions = _divide(self.confusion, self.confusion.sum())
        expected_accuracy = fractions.sum(axis=0) @ fractions.sum(axis=1)
        return float(_divide(self.overall_accuracy - expected_accuracy, 1 - expected_accuracy))

    def as_dict(self) -> dict[str, Any]:
        """Return all metrics. With two classes, those of the first are also top-level keys."""
        per_class = {name: getattr(self, name) for name in PER_CLASS_METRICS}
        rows = [
            {name: float(values[index]) for name, values in per_class.items()}
            for index in range(len(self.codes))
        ]
        return {
            **(rows[0] if len(rows) == 2 else {}),
            **{name: getattr(self, name) for name in OVERALL_METRICS},
            "classes": [
                {"code": int(code), "name": name, **row, "pixels": int(pixel_count)}
                for code, name, row, pixel_count in zip(
                    self.codes, self.names, rows, self.support, strict=True
                )
            ],
            "confusion_matrix": self.confusion.tolist(),
            "scored_pixels": int(self.confusion.sum()),
            "unscored_pixels": self.unscored_pixels,
        }


def _divide(numerator: Any, denominator: Any) -> Array:
    """Divide elementwise, with NaN where `denominator` is 0."""
    quotient = np.full(np.shape(numerator), np.nan)
    return np.divide(numerator, denominator, out=quotient, where=np.not_equal(denominator, 0))


def _compute_finite_mean(values: Array) -> float:
    return float(_divide(np.nansum(values), np.isfinite(values).sum()))
