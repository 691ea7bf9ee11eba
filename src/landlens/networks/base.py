"""The network base class and the layers that all tasks share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from landlens.errors import InputError


class Network(nn.Module):
    """A network whose `forward` maps physical values to final scores, and is exported to ONNX.

    The constructor must rebuild the network from a model card's `architecture_options` without
    network access. Register each subclass in `landlens.networks.registry`.
    """

    # Increment when the names or the meaning of the weights change.
    version: ClassVar[int] = 1
    output_name: ClassVar[str]
    # Input axes whose length is variable in the exported graph.
    dynamic_axes: ClassVar[tuple[int, ...]] = (2, 3)

    def create_example_inputs(self) -> dict[str, Tensor]:
        """Return the named inputs with which `forward` is traced.

        Each dynamic axis must be longer than 1 at every depth of the network.
        """
        raise NotImplementedError


class Standardisation(nn.Module):
    """Per-band standardisation of (batch, bands, rows, columns), stored with the weights."""

    mean: Tensor
    scale: Tensor

    def __init__(self, band_count: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(band_count, 1, 1))
        self.register_buffer("scale", torch.ones(band_count, 1, 1))

    @property
    def band_count(self) -> int:
        return len(self.mean)

    def set_statistics(self, mean: Sequence[float], deviation: Sequence[float]) -> None:
        """Set the mean and standard deviation of each band, as in `ModelCard.normalisation`."""
        self.mean.copy_(torch.tensor(mean).view(-1, 1, 1))
        self.scale.copy_(1 / torch.tensor(deviation).view(-1, 1, 1))

    def forward(self, values: Tensor) -> Tensor:
        return (values - self.mean) * self.scale

    def restore_units(self, standardised: Tensor) -> Tensor:
        """Convert standardised values back to physical units."""
        return standardised / self.scale + self.mean


def build_conv_block(
    in_channels: int, out_channels: int, kernel_size: int = 3, stride: int = 1, *, relu: bool = True
) -> nn.Sequential:
    """Build a convolution followed by batch normalisation and, optionally, ReLU."""
    padding = (kernel_size - 1) // 2
    block = nn.Sequential(
        nn.Conv2d(in_channels, out_channels, kernel_size, stride, padding, bias=False),
        nn.BatchNorm2d(out_channels),
    )
    if relu:
        block.append(nn.ReLU(inplace=True))
    return block


def create_timm_model(name: str, *, pretrained: bool = False, **options: Any) -> Any:
    """Create a model from timm's registry.

    A name with a source prefix such as "hf-hub:" is rejected, because it can come from a model
    card and would download from an arbitrary repository.
    """
    import timm

    if ":" in name or "/" in name or not timm.is_model(name):
        raise InputError(
            f"`encoder` must be a timm model name such as resnet18; got {name!r}.",
            parameter="encoder",
        )
    try:
        return timm.create_model(name, pretrained=pretrained, **options)
    except Exception as error:  # the download client's errors share no narrower base class
        if not pretrained:
            raise InputError(
                f"`encoder` must support feature extraction, as resnet18 does; got {name!r}.",
                parameter="encoder",
            ) from error
        raise InputError(
            f"The pretrained weights of {name} cannot be downloaded. "
            "Check the internet connection, or train from scratch with `pretrained=False`.",
            parameter="pretrained",
        ) from error


def count_parameters(network: nn.Module) -> int:
    """Return the number of scalar parameters in `network`."""
    return sum(parameter.numel() for parameter in network.parameters())
