"""DASNet on VGG16 or ResNet-50 (Chen et al., 2020)."""

from __future__ import annotations

from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from landlens.engine.tiled_inference import Tiling
from landlens.networks.base import build_conv_block, create_timm_model
from landlens.networks.change.base import ChangeNetwork
from landlens.networks.change.layers import (
    compute_attention,
    compute_feature_distance,
    resize_bilinear,
)
from landlens.networks.losses import compute_masked_mean

_TIMM_NAMES = {"vgg16": "vgg16.tv_in1k", "resnet50": "resnet50.tv_in1k"}
# The convolution count and the channel count of each block.
_VGG_BLOCKS = ((2, 64), (2, 128), (3, 256), (3, 512), (3, 512))
_UNCHANGED_MARGIN = 0.3
_CHANGED_MARGIN = 2.2


class DASNet(ChangeNetwork):
    """A Siamese network with spatial and channel attention.

    With `weighted`, the loss uses inverse class frequencies. The authors' code weights both
    classes by 1.
    """

    tiling = Tiling(256, 32, 16)
    max_score = 2.0
    batch_size = 2
    validation_count = 2

    def __init__(
        self, backbone: Literal["vgg16", "resnet50"], bands: int, weighted: bool = True
    ) -> None:
        super().__init__(bands)
        self.backbone_name, self.weighted = backbone, weighted
        self.backbone: nn.Module
        if backbone == "vgg16":
            self.backbone, in_channels, channels = _build_vgg16(bands), 512, 128
            self.learning_rate = 1e-4
        else:
            self.backbone = _build_resnet50(bands, pretrained=False)
            in_channels, channels = 2048, 512
            self.learning_rate = 2e-4
        build_block = _build_conv_relu if backbone == "vgg16" else build_conv_block
        self.spatial = nn.Sequential(
            build_block(in_channels, channels),
            _PositionAttention(channels),
            build_block(channels, channels),
        )
        self.channel = nn.Sequential(
            build_block(in_channels, channels), _ChannelAttention(), build_block(channels, channels)
        )
        self.embeddings = nn.ModuleList(
            nn.Sequential(nn.Dropout2d(0.1), nn.Conv2d(channels, channels, 1)) for _ in range(3)
        )

    def compare_images(self, before: Tensor, after: Tensor) -> list[Tensor]:
        """Return the distances of the spatial branch, the channel branch and their sum."""
        features = self.backbone(torch.cat([before, after]))
        spatial, channel = self.spatial(features), self.channel(features)
        branches = zip(self.embeddings, (spatial, channel, spatial + channel), strict=True)
        return [
            compute_feature_distance(*F.normalize(embedding(branch).float()).chunk(2))
            for embedding, branch in branches
        ]

    def compute_score(self, outputs: list[Tensor], shape: tuple[int, int]) -> Tensor:
        return resize_bilinear(outputs[-1], shape)

    def compute_loss(self, outputs: list[Tensor], labels: Tensor, valid: Tensor) -> Tensor:
        """Return the weighted double-margin contrastive loss, summed over the three embeddings."""
        shape = outputs[0].shape[2:]
        labels = resize_bilinear(labels, shape)
        valid = resize_bilinear(valid.float(), shape) > 0.99
        changed_fraction = compute_masked_mean(labels, valid).clamp(0.05, 0.95)
        unchanged_weight = 1 / (1 - changed_fraction) if self.weighted else 1
        changed_weight = 1 / changed_fraction if self.weighted else 1
        distances = torch.cat(outputs, 1)
        unchanged_loss = (
            unchanged_weight * (1 - labels) * (distances - _UNCHANGED_MARGIN).relu().square()
        )
        changed_loss = changed_weight * labels * (_CHANGED_MARGIN - distances).relu().square()
        return compute_masked_mean((unchanged_loss + changed_loss).sum(1, keepdim=True), valid)

    def load_pretrained_weights(self) -> None:
        band_count = self.standardise.band_count
        if self.backbone_name == "resnet50":
            self.backbone = _build_resnet50(band_count, pretrained=True)
            return
        vgg16 = create_timm_model(_TIMM_NAMES["vgg16"], pretrained=True, in_chans=band_count)
        pairs = zip(self.backbone.parameters(), vgg16.features.parameters(), strict=True)
        for target, source in pairs:
            target.data.copy_(source)


class _PositionAttention(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.projections = nn.ModuleList(
            nn.Conv2d(channels, channels // reduction, 1) for reduction in (8, 8, 1)
        )
        self.gate = nn.Parameter(torch.zeros(1))

    def forward(self, features: Tensor) -> Tensor:
        query, key, value = (layer(features).flatten(2).mT[:, None] for layer in self.projections)
        attended = compute_attention(query, key, value, scale=1.0)
        return features + self.gate * attended[:, 0].mT.reshape(features.shape)


class _ChannelAttention(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.gate = nn.Parameter(torch.zeros(1))

    def forward(self, features: Tensor) -> Tensor:
        flattened = features.flatten(2)
        # The authors subtract from each row's maximum; softmax is invariant to that offset.
        weights = (-(flattened @ flattened.mT)).softmax(-1)
        return features + self.gate * (weights @ flattened).reshape(features.shape)


def _build_conv_relu(in_channels: int, out_channels: int) -> nn.Sequential:
    return nn.Sequential(nn.Conv2d(in_channels, out_channels, 3, padding=1, bias=False), nn.ReLU())


def _build_vgg16(in_channels: int) -> nn.Sequential:
    layers: list[nn.Module] = []
    for block_index, (conv_count, out_channels) in enumerate(_VGG_BLOCKS):
        dilation = 2 if block_index == 4 else 1
        for _ in range(conv_count):
            conv = nn.Conv2d(in_channels, out_channels, 3, padding=dilation, dilation=dilation)
            # Without normalisation, activations vanish under the default initialisation.
            nn.init.kaiming_normal_(conv.weight, nonlinearity="relu")
            layers += [conv, nn.ReLU(inplace=True)]
            in_channels = out_channels
        if block_index < 4:
            layers.append(nn.MaxPool2d(3, 2 if block_index < 3 else 1, 1, ceil_mode=True))
    return nn.Sequential(*layers)


def _build_resnet50(in_channels: int, pretrained: bool) -> nn.Module:
    options = {"in_chans": in_channels, "output_stride": 8, "num_classes": 0, "global_pool": ""}
    return create_timm_model(_TIMM_NAMES["resnet50"], pretrained=pretrained, **options)
