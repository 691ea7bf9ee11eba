"""The three attention blocks of A3CLNN."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from landlens.networks.landcover.conv_lstm import ConvLSTM, SingleStepLSTM

_KERNEL_SIZES = (1, 3, 5)


class SpectralAttention(nn.Module):
    """SeAB: treats the bands as a sequence of feature maps and weights each band."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.reader = ConvLSTM(channels, channels // 2, 3)
        self.scorer = ConvLSTM(channels // 2, 1, 1)

    def forward(self, features: Tensor) -> Tensor:
        sequence = features.transpose(0, 1).unsqueeze(2)
        scores = self.scorer(self.reader(sequence)).flatten(2).mean(2).T
        return features * _compute_attention_weights(scores, 1)[:, :, None, None, None]


class SpatialAttention(nn.Module):
    """SaAB: returns the weight of each position in the window, which both branches apply."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.reader = SingleStepLSTM(channels, channels // 2, 3)
        self.scorer = SingleStepLSTM(channels // 2, 1, 1)

    def forward(self, features: Tensor) -> Tensor:
        scores = self.scorer(self.reader(features))
        return _compute_attention_weights(scores.flatten(1), 1).view_as(scores)


class MultiscaleAttention(nn.Module):
    """MSRAB: filters at three scales, weights them as a sequence and adds the merged result."""

    def __init__(self, channels: int, *, spectral: bool) -> None:
        super().__init__()
        self.paths = nn.ModuleList(
            SingleStepLSTM(channels, channels, kernel_size, kernel_size if spectral else 1)
            for kernel_size in _KERNEL_SIZES
        )
        self.scorer = ConvLSTM(channels, channels, 1)
        self.merger = ConvLSTM(channels, channels, 1)

    def forward(self, features: Tensor) -> Tensor:
        scales = torch.stack([path(features) for path in self.paths])
        weights = _compute_attention_weights(self.scorer(scales).flatten(2).mean(2), 0)
        return features + self.merger(scales * weights[:, :, None, None, None, None])[-1]


def _compute_attention_weights(scores: Tensor, axis: int) -> Tensor:
    """Return a softmax scaled to a mean of 1, which preserves the magnitude of the features."""
    return scores.softmax(axis).to(scores.dtype) * scores.shape[axis]
