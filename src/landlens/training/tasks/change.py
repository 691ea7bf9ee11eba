"""The training task of the change networks."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from landlens.array_types import Array
from landlens.evaluation.threshold_sweep import ThresholdSweep
from landlens.geometry.grid import Window
from landlens.networks.change.base import ChangeNetwork
from landlens.numerics.integers import ceil_divide
from landlens.training.data.colour_augmentation import jitter_colour
from landlens.training.data.labelled_scene import LabelledScene, TrainingSample
from landlens.training.data.window_sampler import (
    GeometricAugmentation,
    WindowSampler,
    stack_samples,
)
from landlens.training.task import TrainingTask

_AUGMENTATION = GeometricAugmentation(max_misregistration=3)
_MAX_VALIDATION_PIXELS = 1 << 25


class ChangeTrainingTask(TrainingTask):
    """Trains a change network on labelled pairs. None selects the network's default."""

    monitor = "f1"
    higher_is_better = True
    weight_decay = 0.05
    max_gradient_norm = 5.0

    def __init__(
        self,
        network: ChangeNetwork,
        training_scenes: Sequence[LabelledScene],
        validation_scenes: Sequence[LabelledScene],
        normalisation: Mapping[str, Sequence[float]],
        *,
        window_size: int | None = None,
        batch_size: int | None = None,
        learning_rate: float | None = None,
        swap_dates: bool = True,
        colour_jitter: float = 1.0,
    ) -> None:
        super().__init__()
        self.network, self.normalisation = network, normalisation
        self.window_size = window_size or network.window_size
        self.batch_size = batch_size or network.batch_size
        self.learning_rate = learning_rate or network.learning_rate
        self.swap_dates, self.colour_jitter = swap_dates, colour_jitter
        self.sampler = WindowSampler(training_scenes, _AUGMENTATION, foreground_probability=0.6)
        self.validation_scenes = validation_scenes
        self.validation_count = network.validation_count

    def sample_window(self, rng: np.random.Generator) -> TrainingSample:
        """Return one window, before colour augmentation."""
        return self.sampler.sample_window(rng, self.window_size)

    def sample_batch(self, rng: np.random.Generator) -> Sequence[Array]:
        samples = []
        for _ in range(self.batch_size):
            sample = self._fill_nodata(self.sample_window(rng))
            images = [
                jitter_colour(image, rng, self.normalisation, self.colour_jitter)
                for image in sample.images
            ]
            if self.swap_dates and rng.random() < 0.5:
                images.reverse()
            samples.append(sample._replace(images=tuple(images)))
        return stack_samples(samples)

    def compute_losses(self, *batch: Tensor) -> Iterator[tuple[str, Tensor]]:
        before, after, labels, valid = batch
        network = self.network
        outputs = network.compare_images(network.standardise(before), network.standardise(after))
        yield "loss", network.compute_loss(outputs, labels[:, None], valid[:, None])

    def compute_validation_metrics(self) -> dict[str, float]:
        if not self.validation_scenes:
            return {}
        sweep = self.sweep_thresholds(self.validation_scenes, _MAX_VALIDATION_PIXELS)
        return sweep.find_best_threshold()

    @torch.no_grad()
    def sweep_thresholds(
        self, scenes: Sequence[LabelledScene], max_pixel_count: int | None = None
    ) -> ThresholdSweep:
        """Evaluate `scenes`, or evenly spaced tiles of them that total about `max_pixel_count`."""
        tile_size = self.network.tiling.size
        tiles = [(scene, tile) for scene in scenes for tile in _split_evenly(scene, tile_size)]
        pixel_count = sum(tile.size for _, tile in tiles)
        sweep = ThresholdSweep(self.network.max_score)
        for scene, tile in tiles[:: ceil_divide(pixel_count, max_pixel_count or pixel_count)]:
            sample = scene.read(tile)
            if sample.valid.any():
                scores = self._predict_scores(sample)
                sweep.update(scores[sample.valid], sample.labels[sample.valid])
        return sweep

    def _predict_scores(self, sample: TrainingSample) -> Array:
        """Return the change scores, (rows, columns)."""
        height, width = sample.valid.shape
        multiple = self.network.tiling.multiple
        padding = (0, -height % multiple), (0, -width % multiple), (0, 0)
        padded = (np.pad(image, padding, "symmetric") for image in self._fill_nodata(sample).images)
        images = (
            self.convert_to_tensor(image.transpose(2, 0, 1)[None]).float() for image in padded
        )
        return self.network(*images)[0, 0, :height, :width].float().cpu().numpy()

    def _fill_nodata(self, sample: TrainingSample) -> TrainingSample:
        """Replace nodata, which is read as 0, by the training mean, as inference does."""
        if sample.valid.all():
            return sample
        mean = np.array(self.normalisation["mean"], np.float32)
        images = (
            np.where(sample.valid[..., None] | image.any(axis=2, keepdims=True), image, mean)
            for image in sample.images
        )
        return sample._replace(images=tuple(images))


def _split_evenly(scene: LabelledScene, max_size: int) -> Iterator[Window]:
    """Split a scene into the minimum number of nearly equal tiles of at most `max_size`."""
    tile_shape = (ceil_divide(length, ceil_divide(length, max_size)) for length in scene.grid.shape)
    return scene.grid.window.split(*tile_shape)
