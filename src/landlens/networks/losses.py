"""Segmentation losses. `labels` lie in [0, 1]; pixels where `valid` is false are ignored."""

import torch.nn.functional as F
from torch import Tensor


def compute_masked_mean(values: Tensor, valid: Tensor) -> Tensor:
    """Return the mean of the valid `values`, or 0 if none is valid."""
    return (values * valid).sum() / valid.sum().clamp(min=1)


def compute_f_measure_loss(
    probabilities: Tensor, labels: Tensor, valid: Tensor, alpha: float
) -> Tensor:
    """Return 1 - TP / (TP + alpha FP + (1 - alpha) FN), with soft counts over the batch."""
    probabilities, labels = probabilities * valid, labels * valid
    true_positives = (probabilities * labels).sum()
    # Smoothing by 1 gives a loss of 0 when both the labels and the prediction are empty.
    denominator = alpha * probabilities.sum() + (1 - alpha) * labels.sum() + 1
    return 1 - (true_positives + 1) / denominator


def compute_bce_dice_loss(logits: Tensor, labels: Tensor, valid: Tensor) -> Tensor:
    """Return the sum of the binary cross-entropy and the Dice loss."""
    logits = logits.float()
    cross_entropy = F.binary_cross_entropy_with_logits(logits, labels, reduction="none")
    return compute_masked_mean(cross_entropy, valid) + compute_f_measure_loss(
        logits.sigmoid(), labels, valid, alpha=0.5
    )
