"""FC-EF, FC-Siam-conc and FC-Siam-diff (Daudt, Le Saux and Boulch, 2018)."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from landlens.networks.change.base import ChangeNetwork
from landlens.networks.losses import compute_masked_mean

_ENCODER_CHANNELS = ((16, 16), (32, 32), (64, 64, 64), (128, 128, 128))
_DECODER_CHANNELS = ((128, 128, 64), (64, 64, 32), (32, 16), (16,))


class FullyConvolutionalNetwork(ChangeNetwork):
    """A U-Net with early fusion, or a Siamese U-Net with concatenated or differenced skips.

    An `unchanged_weight` of 1 balances the classes; the authors' example uses 10.
    """

    learning_rate = 4e-3
    validation_count = 4

    def __init__(
        self, fusion: Literal["ef", "conc", "diff"], bands: int, unchanged_weight: float = 10
    ) -> None:
        super().__init__(bands)
        self.fusion, self.unchanged_weight = fusion, unchanged_weight
        skip_channels = [stage[-1] for stage in _ENCODER_CHANNELS]
        encoder_inputs = [bands * (2 if fusion == "ef" else 1), *skip_channels[:-1]]
        self.down = nn.ModuleList(map(_build_stage, encoder_inputs, _ENCODER_CHANNELS))
        # Upsampling layers.
        self.enlarge = nn.ModuleList(
            nn.ConvTranspose2d(channels, channels, 3, 2, 1, 1) for channels in skip_channels[::-1]
        )
        input_count = 3 if fusion == "conc" else 2
        decoder_inputs = [channels * input_count for channels in skip_channels[::-1]]
        self.up = nn.ModuleList(map(_build_stage, decoder_inputs, _DECODER_CHANNELS))
        self.head = nn.Conv2d(16, 2, 3, padding=1)

    def compare_images(self, before: Tensor, after: Tensor) -> Tensor:
        if self.fusion == "ef":
            features, skips = self._encode_images(torch.cat([before, after], 1))
        else:
            # Separate batches would use per-date batch statistics in training and their average
            # in inference, which halves the F1 when the dates differ in radiometry.
            features, skips = self._encode_images(torch.cat([before, after]))
            features = features.chunk(2)[1]
            skips = [
                torch.cat([first, second], 1) if self.fusion == "conc" else (first - second).abs()
                for first, second in (skip.chunk(2) for skip in skips)
            ]
        for upsample, stage in zip(self.enlarge, self.up, strict=True):
            features = stage(torch.cat([upsample(features), skips.pop()], 1))
        logits = self.head(features).float()
        # The softmax of two classes is the sigmoid of their difference.
        return logits[:, 1:] - logits[:, :1]

    def compute_score(self, outputs: Tensor, shape: tuple[int, int]) -> Tensor:
        return outputs.sigmoid()

    def compute_loss(self, outputs: Tensor, labels: Tensor, valid: Tensor) -> Tensor:
        """Return the cross-entropy, weighted by the class frequencies of the batch."""
        changed_fraction = compute_masked_mean(labels, valid).clamp(0.01, 0.99)
        changed = 2 * (1 - changed_fraction) * labels * valid
        unchanged = 2 * self.unchanged_weight * changed_fraction * (1 - labels) * valid
        log_likelihood = changed * F.logsigmoid(outputs) + unchanged * F.logsigmoid(-outputs)
        return -log_likelihood.sum() / (changed + unchanged).sum().clamp(min=1)

    def _encode_images(self, features: Tensor) -> tuple[Tensor, list[Tensor]]:
        skips = []
        for stage in self.down:
            skips.append(stage(features))
            features = F.max_pool2d(skips[-1], 2)
        return features, skips


def _build_stage(input_channels: int, layer_channels: Sequence[int]) -> nn.Sequential:
    layers: list[nn.Module] = []
    for in_channels, out_channels in pairwise([input_channels, *layer_channels]):
        layers += [
            nn.Conv2d(in_channels, out_channels, 3, padding=1),
            nn.BatchNorm2d(out_channels),
            nn.ReLU(inplace=True),
            nn.Dropout2d(0.2),
        ]
    return nn.Sequential(*layers)
