"""MixStyle (Zhou, Yang, Qiao and Xiang, 2021): feature statistics mixed within a batch."""

from __future__ import annotations

import torch
from torch import Tensor, nn

_MIX_PROBABILITY = 0.5
_BETA_CONCENTRATION = 0.3
_MAX_GAIN = 3


def register_mixstyle_hooks(stage: nn.Module) -> None:
    """Apply MixStyle to the input and the output of `stage` in training mode. Adds no weights."""
    stage.register_forward_pre_hook(_mix_input)
    stage.register_forward_hook(_mix_output)


def mix_styles(features: Tensor) -> Tensor:
    """Interpolate each channel's mean and standard deviation towards the previous sample's."""
    with torch.no_grad():
        variance, mean = torch.var_mean(features[..., ::2, ::2].float(), (2, 3), keepdim=True)
        deviation = (variance + 1e-4).sqrt()
        distribution = torch.distributions.Beta(_BETA_CONCENTRATION, _BETA_CONCENTRATION)
        weight = distribution.sample((len(features), 1, 1, 1)).to(features.device)
        ratio = (deviation.roll(1, 0) / deviation).clamp(1 / _MAX_GAIN, _MAX_GAIN)
        gain = 1 + weight * (ratio - 1)
        offset = mean.lerp(mean.roll(1, 0), weight) - gain * mean
    return features * gain.to(features.dtype) + offset.to(features.dtype)


def _mix_input(stage: nn.Module, inputs: tuple[Tensor]) -> Tensor:
    return _mix_output(stage, inputs, inputs[0])


def _mix_output(stage: nn.Module, inputs: tuple[Tensor], features: Tensor) -> Tensor:
    if stage.training and torch.rand(()) < _MIX_PROBABILITY:
        return mix_styles(features)
    return features
