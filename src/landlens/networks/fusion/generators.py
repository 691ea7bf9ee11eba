"""The GAN-STFM generator (Tan et al., 2022) and EDCSTFN (Tan et al., 2019)."""

from __future__ import annotations

from itertools import pairwise

import torch
from torch import Tensor, nn

from landlens.networks.base import Network, Standardisation

_EPSILON = 1e-5
_INPUT_NAMES = ("fine", "coarse", "coarse_of_fine")


def build_conv3x3(in_channels: int, out_channels: int, stride: int = 1) -> nn.Conv2d:
    """Build a 3 x 3 convolution with replicate padding."""
    return nn.Conv2d(in_channels, out_channels, 3, stride, 1, padding_mode="replicate")


def build_conv_layers(*channels: int) -> list[nn.Module]:
    """Build 3 x 3 convolutions between consecutive channel counts, each followed by ReLU."""
    convolutions = [build_conv3x3(*pair) for pair in pairwise(channels)]
    for convolution in convolutions:
        # The default initialisation attenuates each layer's output, which slows short runs.
        nn.init.kaiming_normal_(convolution.weight)
    return [layer for convolution in convolutions for layer in (convolution, nn.ReLU())]


class FusionNetwork(Network):
    """`predict_standardised` uses standardised values; `forward` uses physical units."""

    output_name = "fused"
    dynamic_axes = (0, 2, 3)
    # Whether the network also takes the coarse image of each reference date.
    takes_pairs = False

    def __init__(self, bands: int) -> None:
        super().__init__()
        self.standardise = Standardisation(bands)

    def create_example_inputs(self) -> dict[str, Tensor]:
        names = _INPUT_NAMES if self.takes_pairs else _INPUT_NAMES[:2]
        return {name: torch.zeros(2, self.standardise.band_count, 24, 28) for name in names}


class SwitchableNorm(nn.Module):
    """Normalisation by a learned mix of instance, layer and batch statistics (Luo et al., 2019)."""

    running_mean: Tensor
    running_variance: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(channels, 1, 1))
        self.bias = nn.Parameter(torch.zeros(channels, 1, 1))
        self.mean_logits = nn.Parameter(torch.zeros(3))
        self.variance_logits = nn.Parameter(torch.zeros(3))
        self.register_buffer("running_mean", torch.zeros(channels, 1, 1))
        self.register_buffer("running_variance", torch.ones(channels, 1, 1))

    def forward(self, features: Tensor) -> Tensor:
        features = features.float()
        mean = features.mean((2, 3), keepdim=True)
        variance = (features - mean).square().mean((2, 3), keepdim=True)

        def pool_statistics(axis: int) -> tuple[Tensor, Tensor]:
            pooled_mean = mean.mean(axis, keepdim=True)
            return pooled_mean, (variance + (mean - pooled_mean).square()).mean(axis, keepdim=True)

        if self.training:
            batch_mean, batch_variance = pool_statistics(0)
            self.running_mean.lerp_(batch_mean[0].detach(), 0.1)
            self.running_variance.lerp_(batch_variance[0].detach(), 0.1)
        else:
            batch_mean, batch_variance = self.running_mean, self.running_variance
        layer_mean, layer_variance = pool_statistics(1)
        variances = (variance, layer_variance, batch_variance)
        scale = self.weight * torch.rsqrt(
            _mix_statistics(self.variance_logits, variances) + _EPSILON
        )
        means = (mean, layer_mean, batch_mean)
        return features * scale + (self.bias - _mix_statistics(self.mean_logits, means) * scale)


def _mix_statistics(logits: Tensor, statistics: tuple[Tensor, Tensor, Tensor]) -> Tensor:
    weights = logits.softmax(0)
    return weights[0] * statistics[0] + weights[1] * statistics[1] + weights[2] * statistics[2]


class _GanEncoderBlock(nn.Module):
    def __init__(self, in_channels: int, out_channels: int, switchable_norm: bool) -> None:
        super().__init__()
        hidden_channels = min(in_channels, out_channels)
        norm_layer = SwitchableNorm if switchable_norm else nn.Identity
        self.coarse = nn.Sequential(
            build_conv3x3(in_channels, hidden_channels),
            nn.Conv2d(hidden_channels, out_channels, 1),
            nn.LeakyReLU(),
        )
        self.fine = nn.Sequential(
            norm_layer(in_channels),
            nn.LeakyReLU(),
            build_conv3x3(in_channels, hidden_channels),
            norm_layer(hidden_channels),
            nn.LeakyReLU(),
            nn.Conv2d(hidden_channels, out_channels, 1),
        )

    def forward(self, fine: Tensor, coarse: Tensor) -> tuple[Tensor, Tensor]:
        coarse = self.coarse(coarse)
        return coarse + self.fine(fine), coarse


class _GanDecoderBlock(nn.Module):
    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.main = nn.Sequential(
            build_conv3x3(in_channels, out_channels),
            nn.LeakyReLU(),
            nn.Conv2d(out_channels, out_channels, 1),
        )
        self.shortcut = nn.Conv2d(in_channels, out_channels, 1)

    def forward(self, features: Tensor) -> Tensor:
        return self.main(features) + self.shortcut(features)


class GanStfm(FusionNetwork):
    """Predicts from a fine image of any date and the coarse image of the target date."""

    def __init__(self, bands: int, switchable_norm: bool = True) -> None:
        super().__init__(bands)
        self.encoder = nn.ModuleList(
            _GanEncoderBlock(*pair, switchable_norm) for pair in pairwise((bands, 16, 32, 64, 128))
        )
        blocks = (_GanDecoderBlock(*pair) for pair in pairwise((256, 128, 64, 32, 16)))
        self.decoder = nn.Sequential(*blocks, nn.Conv2d(16, bands, 1))

    def predict_standardised(self, fine: Tensor, coarse: Tensor) -> Tensor:
        for block in self.encoder:
            fine, coarse = block(fine, coarse)
        return self.decoder(torch.cat([coarse, fine], 1))

    def forward(self, fine: Tensor, coarse: Tensor) -> Tensor:
        predicted = self.predict_standardised(self.standardise(fine), self.standardise(coarse))
        return self.standardise.restore_units(predicted)


class Edcstfn(FusionNetwork):
    """Predicts from one or two reference pairs and the coarse image of the target date."""

    takes_pairs = True

    def __init__(self, bands: int) -> None:
        super().__init__(bands)
        self.fine = nn.Sequential(*build_conv_layers(bands, 32, 64, 128))
        self.change = nn.Sequential(*build_conv_layers(3 * bands, 32, 64, 128)[:-1])
        self.decoder = nn.Sequential(*build_conv_layers(128, 64, 32), nn.Conv2d(32, bands, 1))

    def predict_standardised(
        self, fine: Tensor, coarse: Tensor, reference_coarse: Tensor
    ) -> Tensor:
        """Return one prediction per reference."""
        return self.decoder(
            self.fine(fine) + self.change(torch.cat([reference_coarse, fine, coarse], 1))
        )

    def forward(self, fine: Tensor, coarse: Tensor, reference_coarse: Tensor) -> Tensor:
        """The first axis indexes the references of one tile, which give one merged prediction."""
        fine, coarse, reference_coarse = map(self.standardise, (fine, coarse, reference_coarse))
        change = self.change(torch.cat([reference_coarse, fine, coarse], 1))
        weights = 1 / (change.abs() + 1e-8)
        merged = (weights * (self.fine(fine) + change)).sum(0, keepdim=True)
        return self.standardise.restore_units(self.decoder(merged / weights.sum(0, keepdim=True)))
