"""Convolutional LSTMs (Shi et al., 2015) in two and three dimensions.

Features are (batch, bands, rows, columns, channels), with one band in two dimensions. A sequence
has an additional leading axis. The channels-last layout is the fastest on a CPU.
"""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class BandConvolution(nn.Module):
    """A convolution over rows, columns and `depth` bands. All leading axes are batch axes.

    Neighbouring bands are stacked as channels, because 2-D kernels are faster than 3-D kernels.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int,
        depth: int = 1,
        *,
        padded: bool = True,
    ) -> None:
        super().__init__()
        self.depth = depth
        padding = kernel_size // 2 if padded else 0
        self.planar = nn.Conv2d(in_channels * depth, out_channels, kernel_size, padding=padding)

    def forward(self, features: Tensor) -> Tensor:
        if self.depth > 1:
            band_count, radius = features.shape[-4], self.depth // 2
            padded = F.pad(features, (0, 0, 0, 0, 0, 0, radius, radius))
            shifted = [padded.narrow(-4, offset, band_count) for offset in range(self.depth)]
            features = torch.cat(shifted, -1)
        if self.planar.kernel_size == (1, 1):
            return F.linear(features, self.planar.weight.flatten(1), self.planar.bias)
        planes = self.planar(features.flatten(0, -4).permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
        return planes.unflatten(0, features.shape[:-3])


class ConvLSTM(nn.Module):
    """Maps a sequence to its hidden states, with a zero initial state and per-channel peepholes."""

    def __init__(
        self, in_channels: int, out_channels: int, kernel_size: int, depth: int = 1
    ) -> None:
        super().__init__()
        self.from_input = BandConvolution(in_channels, 4 * out_channels, kernel_size, depth)
        self.from_state = BandConvolution(out_channels, 4 * out_channels, kernel_size, depth)
        self.from_state.planar.bias = None
        self.peepholes = nn.Parameter(torch.zeros(3, out_channels))

    def forward(self, sequence: Tensor) -> Tensor:
        first_gates, *later_gates = self.from_input(sequence).unbind()
        peepholes = self.peepholes.to(first_gates.dtype)
        input_peephole, forget_peephole, output_peephole = peepholes.unbind()
        input_gate, _, candidate, output_gate = first_gates.chunk(4, -1)
        cell = input_gate.sigmoid() * candidate.tanh()
        hidden_states = [(output_gate + output_peephole * cell).sigmoid() * cell.tanh()]
        for gates in later_gates:
            gates = gates + self.from_state(hidden_states[-1])
            input_gate, forget_gate, candidate, output_gate = gates.chunk(4, -1)
            retained = (forget_gate + forget_peephole * cell).sigmoid() * cell
            cell = retained + (input_gate + input_peephole * cell).sigmoid() * candidate.tanh()
            hidden_states.append((output_gate + output_peephole * cell).sigmoid() * cell.tanh())
        return torch.stack(hidden_states)


class SingleStepLSTM(nn.Module):
    """A ConvLSTM for a sequence of one step, which needs no forget gate and no recurrence.

    With `band_count`, the gates have a gain and a bias per band. Principal components, unlike
    neighbouring wavelengths, differ too much for a few shared channels.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int,
        depth: int = 1,
        *,
        band_count: int = 0,
        padded: bool = True,
    ) -> None:
        super().__init__()
        self.from_input = BandConvolution(
            in_channels, 3 * out_channels, kernel_size, depth, padded=padded
        )
        self.peephole = nn.Parameter(torch.zeros(out_channels))
        initial_values = torch.randn(2, band_count, 1, 1, 3 * out_channels) / 2
        self.per_band = nn.Parameter(initial_values) if band_count else None

    def forward(self, features: Tensor) -> Tensor:
        gates = self.from_input(features)
        if self.per_band is not None:
            gain, bias = self.per_band.to(gates.dtype).unbind()
            gates = gates * gain + bias
        # Strided views of a few channels would prevent vectorisation.
        gates = gates.unflatten(-1, (3, -1)).movedim(-2, 0).contiguous()
        input_gate, candidate, output_gate = gates.unbind()
        cell = input_gate.sigmoid() * candidate.tanh()
        return (output_gate + self.peephole.to(cell.dtype) * cell).sigmoid() * cell.tanh()
