"""The interface between the trainer and a training task."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from landlens.array_types import Array

_WARMUP_FRACTION = 0.03


class TrainingTask(nn.Module):
    """Networks with their batches, losses and optimisers. All submodules are checkpointed.

    Subclasses implement `sample_batch` and `compute_losses`. Multi-GPU training requires the task
    to be picklable.
    """

    # The validation metric that selects the best checkpoint.
    monitor = "loss"
    higher_is_better = False
    # Validations are evenly spaced over the budget; the last is at the final step.
    validation_count = 8
    # Disable for losses that need more than two or three significant digits.
    mixed_precision = True
    learning_rate = 1e-3
    weight_decay = 0.01
    max_gradient_norm: float | None = None

    def sample_batch(self, rng: np.random.Generator) -> Sequence[Array]:
        """Return one batch. `rng` must be the only source of randomness, for exact resumption."""
        raise NotImplementedError

    def compute_losses(self, *batch: Tensor) -> Iterator[tuple[str, Tensor]]:
        """Yield one named loss per optimiser. Each optimiser steps before the next loss."""
        raise NotImplementedError

    def compute_validation_metrics(self) -> dict[str, float]:
        """Return metrics, in evaluation mode. If there are none, the final weights are used."""
        return {}

    def create_optimisers(self) -> list[torch.optim.Optimizer]:
        """Return AdamW, with no weight decay on biases and normalisation parameters."""
        trainable = [parameter for parameter in self.parameters() if parameter.requires_grad]
        groups = [
            {"params": [p for p in trainable if p.ndim > 1], "weight_decay": self.weight_decay},
            {"params": [p for p in trainable if p.ndim <= 1], "weight_decay": 0.0},
        ]
        return [torch.optim.AdamW(groups, self.learning_rate, fused=True)]

    def compute_learning_rate_factor(self, progress: float) -> float:
        """Return the fraction of the peak rate at `progress` in [0, 1]: warm-up, then cosine."""
        return min(0.05 + progress / _WARMUP_FRACTION, 1) * (1 + math.cos(math.pi * progress)) / 2

    def convert_to_tensor(self, values: Array) -> Tensor:
        """Return `values` on the training device, in channels-last layout if they are 4-D."""
        tensor = torch.as_tensor(values, device=next(self.parameters()).device)
        return tensor.contiguous(memory_format=torch.channels_last) if tensor.ndim == 4 else tensor
