"""Dual-channel A3CLNN (Li et al., 2022), with each window as a sequence of one step."""

from __future__ import annotations

from collections.abc import Callable
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from landlens.array_types import Array
from landlens.networks.base import Network, Standardisation
from landlens.networks.landcover.attention import (
    MultiscaleAttention,
    SpatialAttention,
    SpectralAttention,
)
from landlens.networks.landcover.conv_lstm import SingleStepLSTM
from landlens.numerics.integers import ceil_divide

HeadName = Literal["height", "spectral", "fused"]
_FUSED_CHANNELS = 32
_DROPOUT_PROBABILITY = 0.1


class _ModalityBranch(nn.Module):
    """The layers that follow attention in both branches: pooling, MSRAB, normalisation, swish."""

    def __init__(
        self, channels: int, class_count: int, *, spectral: bool, multiscale: bool
    ) -> None:
        super().__init__()
        self.pool_size = (2 if spectral else 1, 2, 2)
        self.scales = (
            MultiscaleAttention(channels, spectral=spectral) if multiscale else nn.Identity()
        )
        self.norm = nn.BatchNorm1d(channels)
        self.head = nn.Linear(channels, class_count)

    def forward(self, features: Tensor) -> Tensor:
        pooled = F.max_pool3d(features.movedim(-1, 1), self.pool_size, ceil_mode=True)
        features = self.scales(pooled.movedim(1, -1))
        return F.silu(self.norm(features.flatten(0, -2))).view_as(features)


class A3CLNN(Network):
    """A spectral branch and a height branch. A branch is omitted if its band count is 0.

    The keywords are the model card's `architecture_options`: the counts of spectral `bands`,
    principal `components`, `height_bands` and `classes`; the `window` and `tile` sizes in pixels;
    the channel count `width`; and a switch for each attention block. With `compress_heights`, the
    standardised heights pass through asinh.
    """

    output_name = "probabilities"
    dynamic_axes = ()
    # The affine map from normalised spectra and log brightness to principal components.
    projection: Tensor

    def __init__(
        self,
        *,
        bands: int,
        components: int,
        height_bands: int,
        classes: int,
        window: int,
        tile: int,
        width: int,
        spectral_attention: bool,
        spatial_attention: bool,
        multiscale_attention: bool,
        compress_heights: bool = False,
    ) -> None:
        super().__init__()
        self.band_count, self.height_band_count = bands, height_bands
        self.window_size, self.tile_size = window, tile
        self.compress_heights = compress_heights
        fused_band_count, head_channels = ceil_divide(components, 2), _FUSED_CHANNELS
        # The first layers are unpadded, so that overlapping windows can reuse their output.
        if bands:
            self.register_buffer("projection", torch.zeros(bands + 2, components))
            self.spectral_cell = SingleStepLSTM(1, width, 3, 3, band_count=components, padded=False)
            self.seab = SpectralAttention(width) if spectral_attention else nn.Identity()
            self.spectral = _ModalityBranch(
                width, classes, spectral=True, multiscale=multiscale_attention
            )
        if height_bands:
            self.standardise = Standardisation(height_bands)
            self.height_cell = SingleStepLSTM(height_bands, width, 3, padded=False)
            self.saab = SpatialAttention(width) if spatial_attention else None
            self.height = _ModalityBranch(
                width, classes, spectral=False, multiscale=multiscale_attention
            )
            fused_band_count += 1
            head_channels += width
        self.fusion = SingleStepLSTM(width, _FUSED_CHANNELS, 1, band_count=fused_band_count)
        self.head = nn.Sequential(
            nn.BatchNorm1d(head_channels),
            nn.Dropout(_DROPOUT_PROBABILITY),
            nn.Linear(head_channels, classes),
        )

    def forward(self, first: Tensor, second: Tensor | None = None) -> Tensor:
        """Return the class probabilities of one tile, (1, classes, tile, tile).

        The inputs are the spectra, the heights, or both in that order, each with a halo of half a
        window. NaN is replaced by the training mean, or the ground level of `compress_heights`.
        """
        if self.band_count:
            components, heights = self.project_spectra(first), second
        else:
            components, heights = None, first
        logits = self.compute_logits(components, heights, self._extract_windows)["fused"]
        return logits.softmax(1).T.reshape(1, -1, self.tile_size, self.tile_size)

    def compute_logits(
        self,
        components: Tensor | None,
        heights: Tensor | None,
        extract_windows: Callable[[Tensor], Tensor] = lambda features: features,
        *,
        fuse: bool = True,
    ) -> dict[HeadName, Tensor]:
        """Return each active head's logits for windows of (batch, bands, rows, columns)."""
        attention, feature_maps, height_vectors = None, [], []
        logits: dict[HeadName, Tensor] = {}
        if heights is not None:
            heights = _replace_nan(self.standardise(heights)).movedim(1, -1).unsqueeze(1)
            if self.compress_heights:
                heights = heights.asinh()
            features = extract_windows(self.height_cell(heights))
            if self.saab:
                attention = self.saab(features)
                features = features * attention
            feature_maps.append(self.height(features))
            height_vectors.append(_pool_features(feature_maps[0]))
            logits["height"] = self.height.head(height_vectors[0])
        if components is not None:
            features = self.seab(extract_windows(self.spectral_cell(components.unsqueeze(-1))))
            if attention is not None:
                # First fusion level: the spatial attention of the height branch. Halving keeps
                # the feature scale of the spectral branch's separate training stage.
                features = features * ((1 + attention) / 2)
            feature_maps.insert(0, self.spectral(features))
            logits["spectral"] = self.spectral.head(_pool_features(feature_maps[0]))
        if fuse:
            # Second level: the height feature map as an extra band. Third: its pooled vector.
            fused = _pool_features(self.fusion(torch.cat(feature_maps, 1)))
            logits["fused"] = self.head(torch.cat([fused, *height_vectors], 1))
        return logits

    def project_spectra(self, spectra: Tensor) -> Tensor:
        """Return the principal components of (batch, bands, rows, columns)."""
        spectra = spectra.movedim(1, -1)
        brightness = spectra.abs().mean(-1, keepdim=True) + 1e-12
        features = torch.cat([spectra / brightness, brightness.log()], -1)
        return _replace_nan(features @ self.projection[:-1] + self.projection[-1]).movedim(-1, 1)

    def run(self, *inputs: Array) -> list[Array]:
        """Run `forward` with the signature of `Model.run`, which avoids an ONNX export."""
        with torch.inference_mode():
            return [self(*map(torch.from_numpy, inputs)).numpy()]

    def create_example_inputs(self) -> dict[str, Tensor]:
        size = self.tile_size + self.window_size - 1
        band_counts = {"spectra": self.band_count, "heights": self.height_band_count}
        return {
            name: torch.ones(1, count, size, size) for name, count in band_counts.items() if count
        }

    def _extract_windows(self, features: Tensor) -> Tensor:
        """Return every window of one tile's first-layer features as a batch."""
        column_count = self.tile_size + self.window_size - 3
        tile_range = torch.arange(self.tile_size, device=features.device)
        window_range = torch.arange(self.window_size - 2, device=features.device)
        origins = tile_range[:, None] * column_count + tile_range
        offsets = window_range[:, None] * column_count + window_range
        flat_indices = (origins.view(-1, 1, 1) + offsets).flatten()
        windows = features[0].flatten(1, 2).index_select(1, flat_indices)
        return windows.unflatten(1, (-1, *offsets.shape)).transpose(0, 1)


def _pool_features(features: Tensor) -> Tensor:
    """Average over bands, rows and columns."""
    return features.flatten(1, 3).mean(1)


def _replace_nan(values: Tensor) -> Tensor:
    return torch.where(values.isnan(), 0, values)
