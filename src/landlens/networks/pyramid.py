"""A convolutional encoder and a feature pyramid decoder that are fast on a CPU."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

import torch.nn.functional as F
from torch import Tensor, nn

from landlens.networks.base import build_conv_block, create_timm_model

OUTPUT_STRIDE = 4
_DECODER_CHANNELS = (48, 64, 96, 96)


class PyramidEncoder(nn.Module):
    """ResNet-18 to stride 16, then a 256-channel stage at stride 32. The input is standardised."""

    # At strides 4, 8, 16 and 32.
    channels = (64, 128, 256, 256)

    def __init__(self, pretrained: bool = False, band_count: int = 3) -> None:
        from timm.models.resnet import BasicBlock, downsample_conv

        super().__init__()
        self.backbone = create_timm_model(
            "resnet18.a1_in1k",
            pretrained=pretrained,
            in_chans=band_count,
            features_only=True,
            out_indices=(1, 2, 3),
        )
        self.context = nn.Sequential(
            BasicBlock(256, 256, 2, downsample_conv(256, 256, 1, 2)), BasicBlock(256, 256)
        )

    def forward(self, image: Tensor) -> list[Tensor]:
        features = self.backbone(image)
        return [*features, self.context(features[-1])]


class PyramidDecoder(nn.Module):
    """A top-down decoder to stride 4, followed by a pixel shuffle to full-resolution logits."""

    def __init__(self, in_channels: Sequence[int], output_count: int) -> None:
        super().__init__()
        self.laterals = nn.ModuleList(
            build_conv_block(encoder_channels, channels, 1)
            for encoder_channels, channels in zip(in_channels, _DECODER_CHANNELS, strict=True)
        )
        self.reductions = nn.ModuleList(
            build_conv_block(deep, fine, 1) for fine, deep in pairwise(_DECODER_CHANNELS)
        )
        self.refinements = nn.ModuleList(
            build_conv_block(channels, channels) for channels in _DECODER_CHANNELS[:-1]
        )
        self.head = nn.Conv2d(_DECODER_CHANNELS[0], output_count * OUTPUT_STRIDE**2, 3, padding=1)

    def forward(self, features: Sequence[Tensor]) -> Tensor:
        state = self.laterals[-1](features[-1])
        for level in reversed(range(len(self.refinements))):
            upsampled = F.interpolate(self.reductions[level](state), scale_factor=2.0)
            state = self.refinements[level](self.laterals[level](features[level]) + upsampled)
        return F.pixel_shuffle(self.head(state), OUTPUT_STRIDE)
