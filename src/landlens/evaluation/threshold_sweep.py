"""Binary metrics as a function of the decision threshold, accumulated in constant memory."""

import numpy as np

from landlens.array_types import Array

_BIN_COUNT = 200
# Thresholds whose F1 is within this tolerance of the maximum are treated as equally good.
_F1_TOLERANCE = 0.002


class ThresholdSweep:
    """Histograms of the scores, in [0, `max_score`], of negative and of positive pixels.

    A pixel is predicted positive if its score exceeds the threshold.
    """

    def __init__(self, max_score: float = 1.0) -> None:
        self.thresholds = np.arange(1, _BIN_COUNT) * max_score / _BIN_COUNT
        self._bin_width = max_score / _BIN_COUNT
        self._counts = np.zeros((2, _BIN_COUNT), np.int64)

    def update(self, scores: Array, reference: Array) -> None:
        """Add pixels. `reference` is non-zero at positive pixels; a NaN score counts as 0."""
        bins = np.clip(np.ceil(np.nan_to_num(scores) / self._bin_width) - 1, 0, _BIN_COUNT - 1)
        keys = bins.astype(np.int64) + np.where(reference != 0, _BIN_COUNT, 0)
        self._counts += np.bincount(keys.ravel(), minlength=2 * _BIN_COUNT).reshape(2, -1)

    def compute_curves(self) -> dict[str, Array]:
        """Return "f1", "iou", "precision" and "recall" at each of `thresholds`."""
        false_positives, true_positives = self._counts[:, ::-1].cumsum(axis=1)[:, ::-1][:, 1:]
        predicted_counts = false_positives + true_positives
        positive_count = self._counts[1].sum()
        return {
            "f1": 2 * true_positives / np.maximum(predicted_counts + positive_count, 1),
            "iou": true_positives / np.maximum(false_positives + positive_count, 1),
            "precision": true_positives / np.maximum(predicted_counts, 1),
            "recall": true_positives / max(positive_count, 1),
        }

    def compute_metrics(self, threshold: float) -> dict[str, float]:
        """Return the metrics at the nearest of `thresholds`, and that value as "threshold"."""
        index = np.abs(self.thresholds - threshold).argmin()
        metrics = {name: float(curve[index]) for name, curve in self.compute_curves().items()}
        return {**metrics, "threshold": round(float(self.thresholds[index]), 6)}

    def find_best_threshold(self) -> dict[str, float]:
        """Return `compute_metrics` at the median of the thresholds that maximise F1."""
        f1 = self.compute_curves()["f1"]
        candidates = self.thresholds[f1 >= f1.max() - _F1_TOLERANCE]
        return self.compute_metrics(candidates[len(candidates) // 2])
