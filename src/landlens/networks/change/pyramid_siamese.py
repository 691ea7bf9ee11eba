"""The network of the bundled change models, "pyramid"."""

from __future__ import annotations

import torch
from torch import Tensor

from landlens.engine.tiled_inference import Tiling
from landlens.networks.change.base import ChangeNetwork
from landlens.networks.losses import compute_bce_dice_loss
from landlens.networks.pyramid import PyramidDecoder, PyramidEncoder


class PyramidSiamese(ChangeNetwork):
    """The encoder of `buildings-fast` on both dates, with a feature pyramid decoder.

    The decoder receives the absolute difference and the sum of the dates' features, so the result
    does not depend on their order.
    """

    tiling = Tiling(1088, 64, 32)

    def __init__(self, bands: int = 3) -> None:
        super().__init__(bands)
        self.encoder = PyramidEncoder(band_count=bands)
        self.decoder = PyramidDecoder([2 * count for count in PyramidEncoder.channels], 1)

    def compare_images(self, before: Tensor, after: Tensor) -> Tensor:
        pairs = (level.chunk(2) for level in self.encoder(torch.cat([before, after])))
        return self.decoder(
            [torch.cat([(first - second).abs(), first + second], 1) for first, second in pairs]
        )

    def compute_score(self, outputs: Tensor, shape: tuple[int, int]) -> Tensor:
        return outputs.sigmoid()

    def compute_loss(self, outputs: Tensor, labels: Tensor, valid: Tensor) -> Tensor:
        return compute_bce_dice_loss(outputs, labels, valid)

    def load_pretrained_weights(self) -> None:
        self.encoder = PyramidEncoder(pretrained=True, band_count=self.standardise.band_count)
