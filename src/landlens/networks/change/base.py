"""The base class of the change detection networks."""

from __future__ import annotations

from typing import Any, ClassVar

import torch
from torch import Tensor

from landlens.engine.tiled_inference import Tiling
from landlens.networks.base import Network, Standardisation


class ChangeNetwork(Network):
    """A network from two images to a change score, with its loss and training defaults.

    Subclasses implement `compare_images`, `compute_score` and `compute_loss`.
    """

    output_name = "score"
    tiling: ClassVar[Tiling] = Tiling(512, 64, 16)
    # The upper bound of the threshold search.
    max_score: ClassVar[float] = 1.0
    learning_rate: float = 1e-3
    batch_size: ClassVar[int] = 8
    window_size: ClassVar[int] = 128
    # Lower for slow networks, whose validation would consume a short time budget.
    validation_count: ClassVar[int] = 8

    def __init__(self, bands: int) -> None:
        super().__init__()
        self.standardise = Standardisation(bands)

    def compare_images(self, before: Tensor, after: Tensor) -> Any:
        """Return the raw outputs for standardised images of (batch, bands, rows, columns)."""
        raise NotImplementedError

    def compute_score(self, outputs: Any, shape: tuple[int, int]) -> Tensor:
        """Convert raw outputs to scores of (batch, 1, *shape); higher means change."""
        raise NotImplementedError

    def compute_loss(self, outputs: Any, labels: Tensor, valid: Tensor) -> Tensor:
        """Return the loss of raw outputs. `labels` and `valid` are (batch, 1, rows, columns)."""
        raise NotImplementedError

    def load_pretrained_weights(self) -> None:
        """Download ImageNet weights into the encoder, if it has any."""

    def forward(self, before: Tensor, after: Tensor) -> Tensor:
        outputs = self.compare_images(self.standardise(before), self.standardise(after))
        return self.compute_score(outputs, (before.shape[2], before.shape[3]))

    def create_example_inputs(self) -> dict[str, Tensor]:
        shape = (1, self.standardise.band_count, 96, 128)
        return {"before": torch.zeros(shape), "after": torch.zeros(shape)}
