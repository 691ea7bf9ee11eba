"""STANet without attention, with BAM or with PAM (Chen and Shi, 2020)."""

from __future__ import annotations

from typing import Literal

import torch
from torch import Tensor, nn

from landlens.engine.tiled_inference import Tiling
from landlens.networks.base import build_conv_block, create_timm_model
from landlens.networks.change.base import ChangeNetwork
from landlens.networks.change.layers import (
    compute_attention,
    compute_feature_distance,
    resize_bilinear,
)

_BACKBONE_NAME = "resnet18.tv_in1k"
_FEATURE_CHANNELS = 64
_KEY_CHANNELS = 8
_CONTRASTIVE_MARGIN = 2.0
_ATTENTION_SCALES = {"base": (), "bam": (1,), "pam": (1, 2, 4, 8)}


class STANet(ChangeNetwork):
    """A Siamese network with spatial-temporal attention.

    The authors' PAM replaces its input. With `pam_residual` it is added to its input.
    """

    # In the exported graph, attention memory grows with the fourth power of the tile size.
    tiling = Tiling(192, 32, 32)
    max_score = 4.0
    batch_size = 4
    validation_count = 3

    def __init__(
        self, attention: Literal["base", "bam", "pam"], bands: int, pam_residual: bool = False
    ) -> None:
        from timm.models.resnet import BasicBlock

        super().__init__(bands)
        self.backbone = create_timm_model(_BACKBONE_NAME, features_only=True, in_chans=bands)
        dilated_conv = self.backbone.layer4[1].conv1
        dilated_conv.dilation = dilated_conv.padding = (2, 2)
        self.backbone.layer4.append(BasicBlock(512, 512, first_dilation=4))
        self.reductions = nn.ModuleList(
            build_conv_block(channels, 96, 1) for channels in (64, 128, 256, 512)
        )
        self.decoder = nn.Sequential(
            build_conv_block(384, 256), nn.Dropout(0.5), build_conv_block(256, _FEATURE_CHANNELS, 1)
        )
        self.is_residual = attention == "bam" or pam_residual
        self.branches = nn.ModuleList(
            _RegionAttention(scale, normalise=attention == "pam")
            for scale in _ATTENTION_SCALES[attention]
        )
        self.join = (
            nn.Conv2d(4 * _FEATURE_CHANNELS, _FEATURE_CHANNELS, 1, bias=False)
            if attention == "pam"
            else nn.Identity()
        )
        for module in (*self.branches.modules(), self.join):
            if isinstance(module, nn.Conv2d):
                nn.init.normal_(module.weight, std=0.02)

    def compare_images(self, before: Tensor, after: Tensor) -> Tensor:
        pyramid = self.backbone(torch.cat([before, after]))[1:]
        finest, *intermediate, deepest = (
            reduction(level) for reduction, level in zip(self.reductions, pyramid, strict=True)
        )
        shape = finest.shape[2:]
        levels = [resize_bilinear(deepest, shape), finest]
        levels += [resize_bilinear(level, shape) for level in intermediate]
        features = self.decoder(torch.cat(levels, 1))
        if self.branches:
            attended = self.join(torch.cat([branch(features) for branch in self.branches], 1))
            features = features + attended if self.is_residual else attended
        return compute_feature_distance(*features.chunk(2))

    def compute_score(self, outputs: Tensor, shape: tuple[int, int]) -> Tensor:
        return resize_bilinear(outputs, shape)

    def compute_loss(self, outputs: Tensor, labels: Tensor, valid: Tensor) -> Tensor:
        """Return the batch-balanced contrastive loss."""
        distances = resize_bilinear(outputs, labels.shape[2:])
        changed, unchanged = labels * valid, (1 - labels) * valid
        unchanged_loss = (unchanged * distances.square()).sum() / (unchanged.sum() + 1e-4)
        violations = (_CONTRASTIVE_MARGIN - distances).relu().square()
        changed_loss = (changed * violations).sum() / (changed.sum() + 1e-4)
        return unchanged_loss + changed_loss

    def load_pretrained_weights(self) -> None:
        resnet = create_timm_model(
            _BACKBONE_NAME,
            pretrained=True,
            features_only=True,
            in_chans=self.standardise.band_count,
        )
        # The appended block has no pretrained weights and keeps its initial ones.
        self.backbone.load_state_dict(self.backbone.state_dict() | resnet.state_dict())


class _RegionAttention(nn.Module):
    """Self-attention over both dates within each of `scale` x `scale` regions."""

    def __init__(self, scale: int, normalise: bool) -> None:
        super().__init__()
        self.scale = scale
        self.query = _build_projection(normalise)
        self.key = _build_projection(normalise)
        self.value = nn.Conv2d(_FEATURE_CHANNELS, _FEATURE_CHANNELS, 1)

    def forward(self, features: Tensor) -> Tensor:
        """The batch holds all the earlier images, followed by all the later ones."""
        scale, pair_count = self.scale, len(features) // 2
        height, width = features.shape[2] // scale, features.shape[3] // scale

        def split_regions(values: Tensor) -> Tensor:
            channels = values.shape[1]
            regions = values.reshape(2, pair_count, channels, scale, height, scale, width)
            return regions.permute(1, 3, 5, 0, 4, 6, 2).reshape(pair_count, scale**2, -1, channels)

        query, key, value = (
            split_regions(projection(features)) for projection in (self.query, self.key, self.value)
        )
        attended = compute_attention(query, key, value, scale=_KEY_CHANNELS**-0.5)
        attended = attended.reshape(pair_count, scale, scale, 2, height, width, _FEATURE_CHANNELS)
        return attended.permute(3, 0, 6, 1, 4, 2, 5).reshape(features.shape)


def _build_projection(normalise: bool) -> nn.Sequential:
    projection = nn.Sequential(nn.Conv2d(_FEATURE_CHANNELS, _KEY_CHANNELS, 1))
    if normalise:
        projection.append(nn.BatchNorm2d(_KEY_CHANNELS))
    return projection
