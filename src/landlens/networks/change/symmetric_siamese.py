"""The default change network, "twin", designed for accuracy per CPU second.

It uses only standard convolutions at stride 4 or more, with channel counts that are multiples of
the SIMD width. The dates are combined by a sum over both orders, so the output is invariant to
date order.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from landlens.engine.tiled_inference import Tiling
from landlens.errors import InputError
from landlens.networks.base import build_conv_block, create_timm_model
from landlens.networks.change.base import ChangeNetwork
from landlens.networks.losses import compute_bce_dice_loss

_STRIDES = (4, 8, 16)


class SymmetricSiamese(ChangeNetwork):
    """A Siamese encoder, symmetric fusion at each stride and a top-down decoder.

    `encoder` is an optional timm model name. `widths` are the channel counts at each stride.
    """

    tiling = Tiling(1072, 48, 16)

    def __init__(
        self, bands: int, encoder: str | None = None, widths: Sequence[int] = (32, 64, 96)
    ) -> None:
        super().__init__(bands)
        self.encoder = _TimmEncoder(encoder, bands) if encoder else _ResidualEncoder(bands, widths)
        self.learning_rate = 1e-3 if encoder else 4e-3
        # The fusion block of each stride.
        self.meetings = nn.ModuleList(map(_SymmetricFusionBlock, self.encoder.channels, widths))
        self.context = _ResidualBlock(widths[-1])
        # Channel reductions of the top-down path.
        self.narrowings = nn.ModuleList(
            build_conv_block(deep, fine, 1, relu=False) for fine, deep in pairwise(widths)
        )
        self.refinements = nn.ModuleList(build_conv_block(width, width) for width in widths[:-1])
        self.head = nn.Conv2d(widths[0], _STRIDES[0] ** 2, 3, padding=1)
        # A low prior probability of change saves about 100 training steps.
        nn.init.constant_(self.head.get_parameter("bias"), -2.5)

    def encode_images(self, before: Tensor, after: Tensor) -> list[Sequence[Tensor]]:
        """Return the (before, after) features at each stride."""
        if self.training:  # one batch, so that both dates use the same batch statistics
            return [level.chunk(2) for level in self.encoder(torch.cat([before, after]))]
        return list(zip(self.encoder(before), self.encoder(after), strict=True))

    def decode_features(self, levels: Sequence[Sequence[Tensor]]) -> Tensor:
        """Return full-resolution logits from the output of `encode_images`."""
        *skips, deepest = (
            fusion_block(*pair) for fusion_block, pair in zip(self.meetings, levels, strict=True)
        )
        features = self.context(deepest)
        for level in reversed(range(len(skips))):
            upsampled = F.interpolate(self.narrowings[level](features), scale_factor=2.0)
            features = self.refinements[level](skips[level] + upsampled)
        return F.pixel_shuffle(self.head(features), _STRIDES[0])

    def compare_images(self, before: Tensor, after: Tensor) -> Tensor:
        return self.decode_features(self.encode_images(before, after))

    def compute_score(self, outputs: Tensor, shape: tuple[int, int]) -> Tensor:
        return outputs.float().sigmoid()

    def compute_loss(self, outputs: Tensor, labels: Tensor, valid: Tensor) -> Tensor:
        return compute_bce_dice_loss(outputs, labels, valid)

    def load_pretrained_weights(self) -> None:
        if isinstance(self.encoder, _TimmEncoder):
            band_count = self.standardise.band_count
            self.encoder = _TimmEncoder(self.encoder.name, band_count, pretrained=True)


class _ResidualBlock(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.first = build_conv_block(channels, channels)
        self.second = build_conv_block(channels, channels, relu=False)
        nn.init.constant_(self.second.get_parameter("1.weight"), 0.3)

    def forward(self, features: Tensor) -> Tensor:
        return F.relu(self.second(self.first(features)) + features, inplace=True)


class _ResidualEncoder(nn.Module):
    def __init__(self, band_count: int, channels: Sequence[int]) -> None:
        super().__init__()
        self.channels = channels
        stem = nn.Sequential(
            nn.Conv2d(band_count, channels[0], 6, 4, 1, bias=False),
            nn.BatchNorm2d(channels[0]),
            nn.ReLU(),
        )
        downsampling_blocks = [stem]
        downsampling_blocks += [build_conv_block(*pair, stride=2) for pair in pairwise(channels)]
        self.stages = nn.ModuleList(
            map(nn.Sequential, downsampling_blocks, map(_ResidualBlock, channels))
        )

    def forward(self, features: Tensor) -> list[Tensor]:
        return [features := stage(features) for stage in self.stages]


class _TimmEncoder(nn.Module):
    """A timm encoder truncated at stride 16."""

    def __init__(self, name: str, band_count: int, pretrained: bool = False) -> None:
        super().__init__()
        options: dict[str, Any] = {"features_only": True, "in_chans": band_count}
        strides = create_timm_model(name, **options).feature_info.reduction()
        if not set(_STRIDES) <= set(strides):
            raise InputError(
                f"`encoder` must have features at strides 4, 8 and 16, as resnet18 has; "
                f"{name} has strides {strides}.",
                parameter="encoder",
            )
        stage_indices = [strides.index(stride) for stride in _STRIDES]
        self.name = name
        self.body = create_timm_model(
            name, pretrained=pretrained, out_indices=stage_indices, **options
        )
        self.channels = self.body.feature_info.channels()
        self._is_channels_last = getattr(self.body, "output_fmt", None) == "NHWC"

    def forward(self, image: Tensor) -> list[Tensor]:
        levels = self.body(image)
        return [level.permute(0, 3, 1, 2) for level in levels] if self._is_channels_last else levels


class _SymmetricFusionBlock(nn.Module):
    """f(before, after) + f(after, before), where f is one layer over the concatenated features."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.unit = build_conv_block(2 * in_channels, out_channels, 1)
        # Half of the channels are initialised to compute an absolute difference.
        weight = self.unit.get_parameter("0.weight").data[: out_channels // 2]
        weight[:, in_channels:] = -weight[:, :in_channels]

    def forward(self, before: Tensor, after: Tensor) -> Tensor:
        orders = [torch.cat([before, after], 1), torch.cat([after, before], 1)]
        if self.training:
            forward_order, reverse_order = self.unit(torch.cat(orders)).chunk(2)
            return forward_order + reverse_order
        return self.unit(orders[0]) + self.unit(orders[1])
