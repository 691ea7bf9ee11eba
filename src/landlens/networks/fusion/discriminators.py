"""The multi-scale discriminator of GAN-STFM."""

from __future__ import annotations

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.utils.parametrizations import spectral_norm

# For a 256-pixel window at full, half and quarter scale. Each block halves the size, down to 1.
_CHANNELS_BY_SCALE = (
    (32, 32, 64, 64, 128, 128, 256, 256),
    (32, 64, 64, 128, 128, 256, 256),
    (32, 64, 128, 128, 256, 256),
)


class MultiscaleDiscriminator(nn.Module):
    """Three discriminators conditioned on the coarse image. `window_size` limits their depth."""

    def __init__(self, band_count: int, window_size: int = 256) -> None:
        super().__init__()
        self.scales = nn.ModuleList()
        for level, block_channels in enumerate(_CHANNELS_BY_SCALE):
            block_count = window_size.bit_length() - 1 - level
            channels = (2 * band_count, *block_channels[:block_count])
            blocks = (_DownsamplingBlock(*pair) for pair in pairwise(channels))
            self.scales.append(nn.Sequential(*blocks, _build_spectral_conv(channels[-1], 1, 1, 1)))

    def forward(self, fine: Tensor, coarse: Tensor) -> Tensor:
        """Return one score for the batch, as in the authors' code."""
        stacked = torch.cat([fine, coarse], 1)
        scores = [
            discriminator(stacked[..., :: 2**level, :: 2**level]).mean()
            for level, discriminator in enumerate(self.scales)
        ]
        return torch.stack(scores).mean()


class _DownsamplingBlock(nn.Module):
    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.main = nn.Sequential(
            nn.BatchNorm2d(in_channels),
            nn.LeakyReLU(),
            _build_spectral_conv(in_channels, in_channels, 3, 2),
            nn.BatchNorm2d(in_channels),
            nn.LeakyReLU(),
            _build_spectral_conv(in_channels, out_channels, 1, 1),
        )
        self.shortcut = _build_spectral_conv(in_channels, out_channels, 1, 1)

    def forward(self, features: Tensor) -> Tensor:
        # Sliced, not strided: below 8 channels on AVX2, PyTorch's backward pass corrupts memory.
        return self.main(features) + self.shortcut(features[..., ::2, ::2])


def _build_spectral_conv(
    in_channels: int, out_channels: int, kernel_size: int, stride: int
) -> nn.Module:
    """Build a convolution with spectral normalisation."""
    conv = nn.Conv2d(in_channels, out_channels, kernel_size, stride, kernel_size // 2)
    return spectral_norm(conv)
