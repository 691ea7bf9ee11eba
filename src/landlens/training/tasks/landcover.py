"""Stepwise training of A3CLNN: the height branch, the spectral branch, then the full network."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Unpack

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from landlens.array_types import Array
from landlens.networks.landcover.a3clnn import A3CLNN, HeadName
from landlens.training.history import TrainingHistory
from landlens.training.parameters import TrainerOptions
from landlens.training.task import TrainingTask
from landlens.training.trainer import fit_task

_BATCH_SIZE = 32
# The label and the relative budget of each stage.
_STAGES: dict[HeadName, tuple[str, float]] = {
    "height": ("height branch", 0.2),
    "spectral": ("spectral branch", 0.2),
    "fused": ("full network", 0.6),
}
# In within-class standard deviations of a principal component.
_PIXEL_NOISE_SCALE = 0.7
_WINDOW_NOISE_SCALE = 0.7


class LandCoverTrainingTask(TrainingTask):
    """One training stage. `windows` are components and heights, (samples, bands, rows, columns)."""

    learning_rate = 1e-2
    max_gradient_norm = 1.0
    validation_count = 2
    # With so few channels, converting to bfloat16 takes longer than it saves.
    mixed_precision = False

    def __init__(
        self, network: A3CLNN, stage: HeadName, windows: Sequence[Array], class_indices: Array
    ) -> None:
        super().__init__()
        self.network, self.stage = network, stage
        self.component_windows, self.height_windows = windows
        self.class_indices = class_indices
        self.samples_by_class = np.argsort(class_indices, kind="stable")
        self.class_counts = np.bincount(class_indices)
        radius = network.window_size // 2
        centres = self.component_windows[..., radius, radius]
        variances = [
            centres[class_indices == index].var(axis=0) for index in range(len(self.class_counts))
        ]
        pooled_variance = np.average(variances, 0, self.class_counts)
        self.within_class_deviation = np.sqrt(pooled_variance).astype(np.float32)[:, None, None]

    def sample_batch(self, rng: np.random.Generator) -> Sequence[Array]:
        indices = rng.integers(len(self.class_indices), size=_BATCH_SIZE)
        classes, size = self.class_indices[indices], self.network.window_size
        class_starts = (np.cumsum(self.class_counts) - self.class_counts)[classes]
        donors = self.samples_by_class[class_starts + rng.integers(self.class_counts[classes])]
        # Random pixels come from another window of the same class. Otherwise the network would
        # memorise each training region by its surroundings.
        use_donor = (
            rng.random((_BATCH_SIZE, 1, size, size)) < rng.random((_BATCH_SIZE, 1, 1, 1)) / 2
        )
        components = np.where(
            use_donor, self.component_windows[donors], self.component_windows[indices]
        )
        heights = self.height_windows[indices]
        # Only half turns, because the direction of rows and strips distinguishes classes.
        for windows in (components, heights):
            windows[::2] = windows[::2, :, ::-1, ::-1].copy()
        noise = _PIXEL_NOISE_SCALE * rng.standard_normal(components.shape, np.float32)
        # Fields of the same crop differ by an offset that is constant within a window.
        offset_shape = (*components.shape[:2], 1, 1)
        noise += _WINDOW_NOISE_SCALE * rng.standard_normal(offset_shape, np.float32)
        components += noise * self.within_class_deviation
        return components, heights, classes

    def compute_losses(self, *batch: Tensor) -> Iterator[tuple[str, Tensor]]:
        components, heights, classes = batch
        logits_by_head = self.network.compute_logits(
            components if self.network.band_count and self.stage != "height" else None,
            heights if self.network.height_band_count and self.stage != "spectral" else None,
            fuse=self.stage == "fused",
        )
        losses = [F.cross_entropy(logits.float(), classes) for logits in logits_by_head.values()]
        yield "loss", torch.stack(losses).sum()


def train_a3clnn(
    network_options: Mapping[str, Any],
    projection: Array,
    windows: Sequence[Array],
    class_indices: Array,
    checkpoint_directory: Path,
    **options: Unpack[TrainerOptions],
) -> tuple[A3CLNN, list[TrainingHistory]]:
    """Build and train A3CLNN. The name of `checkpoint_directory` prefixes the stage labels."""
    torch.default_generator.manual_seed(options.get("seed", 0))
    network = A3CLNN(**network_options)
    stages = dict(_STAGES)
    if network.band_count:
        network.projection.copy_(torch.from_numpy(projection))
    else:
        del stages["spectral"]
    if network.height_band_count:
        network.standardise.set_statistics(*_fit_height_scaling(windows[1]))
    else:
        del stages["height"]
    total_budget = sum(budget for _, budget in stages.values())
    histories = [
        fit_task(
            LandCoverTrainingTask(network, stage, windows, class_indices.astype(np.int64)),
            checkpoint_directory / f"{stage}.pt",
            f"{checkpoint_directory.name}, {label}",
            budget / total_budget,
            **options,
        )
        for stage, (label, budget) in stages.items()
    ]
    return network, histories


def _fit_height_scaling(windows: Array) -> tuple[list[float], list[float]]:
    """Return each band's ground level and its typical deviation within a window.

    After asinh, low crops then differ as much as trees and buildings do.
    """
    levels, scales = [], []
    for band in np.ma.masked_invalid(windows.swapaxes(0, 1)).astype(np.float64):
        levels.append(float(np.quantile(band.compressed(), 0.05)) if band.count() else 0.0)
        deviations = band.reshape(len(band), -1).std(axis=1).compressed()
        deviations = deviations[deviations > 0]
        scales.append(float(np.median(deviations)) if len(deviations) else 1.0)
    return levels, scales
