"""Operations shared by the metric-learning networks, STANet and DASNet."""

import torch
import torch.nn.functional as F
from torch import Tensor


def compute_attention(queries: Tensor, keys: Tensor, values: Tensor, scale: float) -> Tensor:
    """Apply attention over (batch, groups, positions, channels) without a full score matrix."""
    if not torch.compiler.is_exporting():
        # The fused CPU kernel requires equal channel counts; zero padding keeps the dot products.
        padding = (0, values.shape[-1] - queries.shape[-1])
        queries, keys = F.pad(queries, padding), F.pad(keys, padding)
        queries, keys, values = queries.contiguous(), keys.contiguous(), values.contiguous()
    return F.scaled_dot_product_attention(queries, keys, values, scale=scale)


def compute_feature_distance(before: Tensor, after: Tensor) -> Tensor:
    """Return the Euclidean distance over channels. The epsilon keeps the gradient finite at 0."""
    return ((before.float() - after.float()).square().sum(1, keepdim=True) + 1e-12).sqrt()


def resize_bilinear(values: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Resize the last two axes to `shape`, with aligned corners."""
    return F.interpolate(values, shape, mode="bilinear", align_corners=True)
