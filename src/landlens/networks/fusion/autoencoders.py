"""The autoencoders whose features define the perceptual losses of the fusion networks."""

from __future__ import annotations

from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from landlens.networks.fusion.generators import build_conv3x3, build_conv_layers


class FeatureAutoencoder(nn.Module):
    """`forward` reconstructs its input."""

    def extract_features(self, images: Tensor) -> Tensor:
        """Return the bottleneck features of standardised images."""
        raise NotImplementedError


class SkipAutoencoder(FeatureAutoencoder):
    """The autoencoder of GAN-STFM, with skip connections."""

    def __init__(self, band_count: int) -> None:
        super().__init__()
        self.down = nn.ModuleList(
            nn.Sequential(build_conv3x3(*pair, stride=2 if depth else 1), nn.LeakyReLU())
            for depth, pair in enumerate(pairwise((band_count, 16, 32, 64, 128)))
        )
        self.up = nn.ModuleList(
            nn.Sequential(build_conv3x3(*pair), nn.LeakyReLU())
            for pair in ((128, 64), (128, 32), (64, 16))
        )
        self.head = nn.Conv2d(32, band_count, 1)

    def extract_features(self, images: Tensor) -> Tensor:
        return self._encode_levels(images)[-1]

    def forward(self, images: Tensor) -> Tensor:
        *skips, features = self._encode_levels(images)
        for layer, skip in zip(self.up, reversed(skips), strict=True):
            features = torch.cat([layer(F.interpolate(features, skip.shape[2:])), skip], 1)
        return self.head(features)

    def _encode_levels(self, features: Tensor) -> list[Tensor]:
        return [features := layer(features) for layer in self.down]


class SequentialAutoencoder(FeatureAutoencoder):
    """The autoencoder of EDCSTFN, without skip connections."""

    def __init__(self, band_count: int) -> None:
        super().__init__()
        downsampling = build_conv3x3(64, 128, stride=2), nn.ReLU()
        self.encoder = nn.Sequential(
            *build_conv_layers(band_count, 32, 64), *downsampling, *build_conv_layers(128, 128)
        )
        self.decoder = nn.Sequential(*build_conv_layers(128, 64, 32), nn.Conv2d(32, band_count, 1))

    def extract_features(self, images: Tensor) -> Tensor:
        return self.encoder(images)

    def forward(self, images: Tensor) -> Tensor:
        return self.decoder(F.interpolate(self.encoder(images), images.shape[2:]))
