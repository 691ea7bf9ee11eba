"""Differentiable multi-scale structural similarity (Wang, Simoncelli and Bovik, 2003)."""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import Tensor

_WINDOW_SIZE = 11
_WINDOW_SIGMA = 1.5
_LEVEL_EXPONENTS = (0.0448, 0.2856, 0.3001, 0.2363, 0.1333)
# The stabilising constants for a data range of 1.
_C1 = 1e-4
_C2 = 9e-4


def count_levels(image_size: int) -> int:
    """Return the number of scales, at most five, at which the window fits in the image."""
    return min((image_size // _WINDOW_SIZE).bit_length(), len(_LEVEL_EXPONENTS))


def compute_ms_ssim(predicted: Tensor, target: Tensor) -> Tensor:
    """Return MS-SSIM for a data range of 1. Each level's value v is mapped to (v + 1) / 2."""
    exponents = _LEVEL_EXPONENTS[: count_levels(min(predicted.shape[2:]))]
    result = torch.ones((), device=predicted.device)
    # Variances are small differences of large numbers, which 16-bit floats would lose.
    with torch.autocast(predicted.device.type, enabled=False):
        x, y = predicted.float().contiguous(), target.float().contiguous()
        for level, exponent in enumerate(exponents, 1):
            moments = torch.stack([x, y, x * y, x * x + y * y])
            mean_x, mean_y, mean_xy, mean_squares = _apply_gaussian_filter(moments)
            mean_product, squared_means = mean_x * mean_y, mean_x * mean_x + mean_y * mean_y
            similarity = (2 * (mean_xy - mean_product) + _C2) / (mean_squares - squared_means + _C2)
            if level == len(exponents):
                similarity = similarity * (2 * mean_product + _C1) / (squared_means + _C1)
            result = result * ((similarity.mean() + 1) / 2) ** (exponent / sum(exponents))
            x, y = F.avg_pool2d(x, 2), F.avg_pool2d(y, 2)
    return result


def _apply_gaussian_filter(values: Tensor) -> Tensor:
    """Filter with two matrix products, which are faster on a CPU than depthwise convolutions."""

    def build_filter_matrix(length: int) -> Tensor:
        indices = torch.arange(length, device=values.device)
        offsets = indices - indices[: length - _WINDOW_SIZE + 1, None] - _WINDOW_SIZE // 2
        gaussian = torch.exp(-0.5 * (offsets / _WINDOW_SIGMA) ** 2)
        taps = torch.where(offsets.abs() <= _WINDOW_SIZE // 2, gaussian, 0)
        return taps / taps.sum(1, keepdim=True)

    return build_filter_matrix(values.shape[-2]) @ values @ build_filter_matrix(values.shape[-1]).T
