"""A U-Net on the absolute difference image (Tang, Wu, Cai and Tang)."""

from __future__ import annotations

from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from landlens.networks.base import build_conv_block
from landlens.networks.change.base import ChangeNetwork
from landlens.networks.losses import compute_f_measure_loss

# The logits are normalised, because the F-measure loss would saturate the sigmoid.
_LOGIT_MEAN = -2.0
_LOGIT_DEVIATION = 1.5


class UNetDiff(ChangeNetwork):
    """`width` is the first level's channel count. An `alpha` below 0.5 favours recall."""

    version = 2
    learning_rate = 2e-3
    validation_count = 4

    def __init__(self, bands: int, width: int = 16, alpha: float = 0.25) -> None:
        super().__init__(bands)
        self.alpha = alpha
        channels = [width << level for level in range(5)]
        self.down = nn.ModuleList(
            _build_double_conv(*pair) for pair in pairwise([bands, *channels])
        )
        decoder_channels = list(pairwise(reversed(channels)))
        # Upsampling layers.
        self.enlarge = nn.ModuleList(nn.ConvTranspose2d(*pair, 2, 2) for pair in decoder_channels)
        self.up = nn.ModuleList(_build_double_conv(*pair) for pair in decoder_channels)
        self.head = nn.Sequential(nn.Conv2d(width, 1, 1), nn.BatchNorm2d(1, affine=False))

    def compare_images(self, before: Tensor, after: Tensor) -> Tensor:
        difference = (after - before).abs()
        skips: list[Tensor] = []
        for stage in self.down:
            skips.append(stage(F.max_pool2d(skips[-1], 2) if skips else difference))
        features = skips.pop()
        for upsample, stage in zip(self.enlarge, self.up, strict=True):
            features = stage(torch.cat([upsample(features), skips.pop()], 1))
        return (_LOGIT_MEAN + _LOGIT_DEVIATION * self.head(features).float()).sigmoid()

    def compute_score(self, outputs: Tensor, shape: tuple[int, int]) -> Tensor:
        return outputs

    def compute_loss(self, outputs: Tensor, labels: Tensor, valid: Tensor) -> Tensor:
        return compute_f_measure_loss(outputs, labels, valid, self.alpha)


def _build_double_conv(in_channels: int, out_channels: int) -> nn.Sequential:
    return nn.Sequential(
        build_conv_block(in_channels, out_channels), build_conv_block(out_channels, out_channels)
    )
