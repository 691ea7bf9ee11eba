"""Networks that predict each pixel's probability of roof interior and of roof boundary."""

from __future__ import annotations

from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from landlens.engine.tiled_inference import Tiling
from landlens.networks.base import Network, Standardisation, build_conv_block, create_timm_model
from landlens.networks.mixstyle import register_mixstyle_hooks
from landlens.networks.pyramid import OUTPUT_STRIDE, PyramidDecoder, PyramidEncoder

RGB_NORMALISATION = {"mean": [115.0] * 3, "deviation": [57.0] * 3}
_FINE_CHANNELS = 32
_DEEP_CHANNELS = 48
# The decoder reads the tokens of this many evenly spaced transformer blocks.
_DECODED_BLOCK_COUNT = 4
_FINE_TUNED_BLOCK_COUNT = 3


class BuildingNetwork(Network):
    """Maps red, green and blue in [0, 255] to roof and boundary probabilities."""

    # Stored in model files.
    output_name = "chances"
    tiling: ClassVar[Tiling]
    # The default size of a training window.
    window_size: ClassVar[int] = 96
    # Feature channels that follow the two probabilities in the output.
    feature_count: ClassVar[int] = 0
    # Below 0.5, because probabilities are too low on unfamiliar roofs.
    threshold: ClassVar[float] = 0.4

    def __init__(self) -> None:
        super().__init__()
        self.standardise = Standardisation(3)
        self.standardise.set_statistics(**RGB_NORMALISATION)

    @property
    def has_fixed_tile_size(self) -> bool:
        return not self.dynamic_axes

    def compute_logits(self, image: Tensor) -> Tensor:
        """Return the interior and boundary logits, (batch, 2, rows, columns)."""
        raise NotImplementedError

    def forward(self, image: Tensor) -> Tensor:
        return self.compute_logits(image).sigmoid()

    def create_example_inputs(self) -> dict[str, Tensor]:
        return {"image": torch.zeros(1, 3, 192, 288)}


class BuildingTransformer(BuildingNetwork):
    """DINOv2 (Oquab et al., 2024) beside a convolutional stem that localises edges.

    The input is resized to `token_count` tokens along each side.
    """

    dynamic_axes = ()
    tiling = Tiling(256, 32, 32)
    window_size = tiling.size

    def __init__(
        self, token_count: int = 24, pretrained: bool = False, backbone_size: str = "small"
    ) -> None:
        super().__init__()
        self.input_size = 14 * token_count
        self.backbone = create_timm_model(
            f"vit_{backbone_size}_patch14_dinov2", pretrained=pretrained, img_size=self.input_size
        )
        self.projection = build_conv_block(_DECODED_BLOCK_COUNT * self.backbone.embed_dim, 192, 1)
        self.stem = nn.Sequential(
            build_conv_block(3, 24, 3, 2), build_conv_block(24, 48, 3, 2), build_conv_block(48, 48)
        )
        self.coarse = nn.Sequential(build_conv_block(192, 128), build_conv_block(128, 64))
        self.fine = nn.Sequential(build_conv_block(64 + 48, 64), build_conv_block(64, 64))
        self.head = nn.Conv2d(64, 2 * OUTPUT_STRIDE**2, 3, padding=1)

    def freeze_early_blocks(self) -> None:
        """Train only the last blocks of the backbone, which makes a step twice as fast."""
        self.backbone.requires_grad_(False)
        self.backbone.blocks[-_FINE_TUNED_BLOCK_COUNT:].requires_grad_(True)

    def compute_logits(self, image: Tensor) -> Tensor:
        image, size = self.standardise(image), self.tiling.size
        step = len(self.backbone.blocks) // _DECODED_BLOCK_COUNT
        tokens = self.backbone.forward_intermediates(
            F.interpolate(image, self.input_size, mode="bilinear"),
            indices=list(range(step - 1, len(self.backbone.blocks), step)),
            norm=True,
            intermediates_only=True,
        )
        features = self.projection(torch.cat(tokens, dim=1))
        features = self.coarse(F.interpolate(features, size // 8, mode="bilinear"))
        features = F.interpolate(features, size // OUTPUT_STRIDE, mode="bilinear")
        features = self.fine(torch.cat([features, self.stem(image)], dim=1))
        return F.pixel_shuffle(self.head(features), OUTPUT_STRIDE)

    def create_example_inputs(self) -> dict[str, Tensor]:
        return {"image": torch.zeros(1, 3, self.tiling.size, self.tiling.size)}


class PyramidCNN(BuildingNetwork):
    """ResNet-18 with a feature pyramid decoder."""

    tiling = Tiling(768, 32, 32)
    window_size = 128

    def __init__(self, pretrained: bool = False) -> None:
        super().__init__()
        self.encoder = PyramidEncoder(pretrained)
        self.decoder = PyramidDecoder(PyramidEncoder.channels, 2)

    def compute_logits(self, image: Tensor) -> Tensor:
        return self.decoder(self.encoder(self.standardise(image)))


class _EncoderDecoder(nn.Module):
    """A timm encoder down to stride 16 and a narrow decoder back to stride 4."""

    def __init__(self, encoder: str, pretrained: bool) -> None:
        super().__init__()
        strides = create_timm_model(encoder, features_only=True).feature_info.reduction()
        stage_indices = [strides.index(stride) for stride in (4, 8, 16)]
        self.encoder = create_timm_model(
            encoder, pretrained=pretrained, features_only=True, out_indices=stage_indices
        )
        feature_info = self.encoder.feature_info
        # With features_only, timm replaces the dots in the stage names of some encoders.
        modules = {name.replace(".", "_"): module for name, module in self.encoder.named_modules()}
        register_mixstyle_hooks(modules[feature_info.module_name()[0].replace(".", "_")])
        lateral_channels = (_FINE_CHANNELS, _DEEP_CHANNELS, _DEEP_CHANNELS)
        # Lateral 1 x 1 convolutions.
        self.sides = nn.ModuleList(
            build_conv_block(in_channels, out_channels, 1)
            for in_channels, out_channels in zip(
                feature_info.channels(), lateral_channels, strict=True
            )
        )
        self.middle = build_conv_block(_DEEP_CHANNELS, _FINE_CHANNELS)
        self.fine = build_conv_block(_FINE_CHANNELS, _FINE_CHANNELS)

    def forward(self, image: Tensor) -> Tensor:
        stages = zip(self.sides, self.encoder(image), strict=True)
        fine, middle, coarse = (lateral(features) for lateral, features in stages)
        middle = self.middle(middle + F.interpolate(coarse, scale_factor=2))
        return self.fine(fine + F.interpolate(middle, scale_factor=2))


class SingleCNN(BuildingNetwork):
    """One encoder-decoder branch with any timm encoder."""

    # The factor by which the input of each branch is downsampled.
    downsampling_factors: ClassVar[tuple[int, ...]] = (1,)
    tiling = Tiling(512, 32, 16)

    def __init__(self, encoder: str, pretrained: bool = False) -> None:
        super().__init__()
        self.branches = nn.ModuleList(
            _EncoderDecoder(encoder, pretrained) for _ in self.downsampling_factors
        )
        self.head = nn.Conv2d(_FINE_CHANNELS, 2 * OUTPUT_STRIDE**2, 3, padding=1)

    def extract_features(self, image: Tensor) -> Tensor:
        """Return the decoder features at stride 4."""
        return self.branches[0](self.standardise(image))

    def compute_logits(self, image: Tensor) -> Tensor:
        return F.pixel_shuffle(self.head(self.extract_features(image)), OUTPUT_STRIDE)


class ParallelCNN(SingleCNN):
    """Branches with different receptive fields and a learned weighted sum (Huang, Xiang and Yu).

    The head is linear, so summing the features equals summing the branch outputs. The output
    appends pooled features to the two probabilities, for the correlation test.
    """

    downsampling_factors = (1, 2, 3)
    tiling = Tiling(768, 96, 96)
    feature_count = _FINE_CHANNELS // 2
    threshold = 0.5

    def __init__(self, encoder: str, pretrained: bool = False) -> None:
        super().__init__(encoder, pretrained)
        # Logits of the branch weights. The finest branch starts highest: it localises edges.
        self.votes = nn.Parameter(torch.tensor([1.0, 0.0, 0.0]))

    def extract_features(self, image: Tensor) -> Tensor:
        image, weights = self.standardise(image), self.votes.softmax(0)
        weighted_sum = weights[0] * self.branches[0](image)
        for index, factor in enumerate(self.downsampling_factors[1:], 1):
            features = self.branches[index](F.avg_pool2d(image, factor))
            upsampled = F.interpolate(features, scale_factor=factor, mode="bilinear")
            weighted_sum = weighted_sum + weights[index] * upsampled
        return weighted_sum

    def forward(self, image: Tensor) -> Tensor:
        features = self.extract_features(image)
        pooled = features[:, : self.feature_count] + features[:, self.feature_count :]
        pooled = F.interpolate(pooled, scale_factor=OUTPUT_STRIDE)
        logits = F.pixel_shuffle(self.head(features), OUTPUT_STRIDE)
        return torch.cat([logits.sigmoid(), pooled], dim=1)
