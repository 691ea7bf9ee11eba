"""The training task of the building networks."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Self

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from landlens.array_types import Array
from landlens.evaluation.threshold_sweep import ThresholdSweep
from landlens.geometry.sampling import sample_windows
from landlens.networks.buildings import BuildingNetwork, BuildingTransformer
from landlens.networks.losses import compute_bce_dice_loss
from landlens.numerics.integers import ceil_divide
from landlens.training.data.building_sampler import BuildingSampler
from landlens.training.data.labelled_scene import LabelledScene
from landlens.training.onnx_export import export_network
from landlens.training.quantisation import quantise_graph
from landlens.training.task import TrainingTask

_BOUNDARY_LOSS_WEIGHT = 0.5
# Lower learning rates preserve pretrained features. The first key in a parameter's name applies.
_LEARNING_RATE_FACTORS = {"encoder.": 0.2, "backbone.": 0.04, "": 1.0}
_MAX_VALIDATION_SCENES = 64
_VALIDATION_WINDOW_SIZE = 480
_CALIBRATION_PIXEL_COUNT = 2_000_000
# Candidate fractions of the fine-tuning update. The first is used if validation scores are equal.
_UPDATE_FRACTIONS = (0.5, 1.0, 0.0)


class BuildingTrainingTask(TrainingTask):
    """Trains a building network on roof interiors and boundaries."""

    monitor = "iou"
    higher_is_better = True
    weight_decay = 0.02

    def __init__(
        self,
        network: BuildingNetwork,
        sampler: BuildingSampler,
        validation_scenes: Sequence[LabelledScene],
        batch_size: int,
        learning_rate: float,
    ) -> None:
        super().__init__()
        self.network, self.sampler = network, sampler
        step = len(validation_scenes) // _MAX_VALIDATION_SCENES + 1
        self.validation_scenes = validation_scenes[::step]
        self.batch_size, self.learning_rate = batch_size, learning_rate

    def sample_batch(self, rng: np.random.Generator) -> Sequence[Array]:
        examples = [self.sampler.sample_example(rng) for _ in range(self.batch_size)]
        return [np.stack(arrays).transpose(0, 3, 1, 2) for arrays in zip(*examples, strict=True)]

    def compute_losses(self, *batch: Tensor) -> Iterator[tuple[str, Tensor]]:
        images, targets = batch
        logits = self.network.compute_logits(images).float().contiguous()
        targets = targets.contiguous()
        interior_loss, boundary_loss = (
            compute_bce_dice_loss(logits[:, channel], targets[:, channel], targets[:, channel + 2])
            for channel in (0, 1)
        )
        yield "loss", interior_loss + _BOUNDARY_LOSS_WEIGHT * boundary_loss

    def create_optimisers(self) -> list[torch.optim.Optimizer]:
        parameters_by_key: dict[str, list[Tensor]] = {}
        for name, parameter in self.network.named_parameters():
            if parameter.requires_grad:
                key = next(key for key in _LEARNING_RATE_FACTORS if key in name)
                parameters_by_key.setdefault(key, []).append(parameter)
        groups = [
            {"params": parameters, "lr": self.learning_rate * _LEARNING_RATE_FACTORS[key]}
            for key, parameters in parameters_by_key.items()
        ]
        return [torch.optim.AdamW(groups, weight_decay=self.weight_decay, fused=True)]

    def compute_learning_rate_factor(self, progress: float) -> float:
        """Warm up over the first 5 % of the budget, and decay linearly over the last 70 %."""
        return min(0.02 + progress / 0.05, 1, (1 - progress) / 0.7)

    def compute_validation_metrics(self) -> dict[str, float]:
        network, sweep, has_foreground = self.network, ThresholdSweep(), False
        size = network.tiling.size if network.has_fixed_tile_size else _VALIDATION_WINDOW_SIZE
        for scene in self.validation_scenes:
            for window in sample_windows(scene.grid, size, 3):
                (image,), labels, valid = scene.read(window)
                if valid.any():
                    predicted = self._predict_roof_mask(image)[valid]
                    reference = labels[valid] > 0
                    sweep.update(predicted.astype(np.float32), reference)
                    has_foreground |= bool(predicted.any() or reference.any())
        if not has_foreground:
            return {}
        return {"iou": sweep.compute_metrics(0.5)["iou"]}

    def export_graph(self) -> onnx.ModelProto:
        """Export the network in int8, or in float32 if the correlation test uses its features."""
        graph = export_network(self.network)
        if self.network.feature_count:
            return graph
        rng = np.random.default_rng(0)
        window_count = ceil_divide(_CALIBRATION_PIXEL_COUNT, self.sampler.window_size**2)
        images = (self.sampler.sample_example(rng)[0] for _ in range(window_count))
        calibration_inputs = (
            {"image": np.ascontiguousarray(image.transpose(2, 0, 1)[None])} for image in images
        )
        return quantise_graph(graph, calibration_inputs)

    def _predict_roof_mask(self, image: Array) -> Array:
        network, (height, width) = self.network, image.shape[:2]
        multiple = network.tiling.size if network.has_fixed_tile_size else network.tiling.multiple
        padding = (0, -height % multiple), (0, -width % multiple), (0, 0)
        batch = np.pad(image.clip(0, 255), padding, "symmetric").transpose(2, 0, 1)[None]
        probabilities = network(self.convert_to_tensor(batch.astype(np.float32)))
        return (probabilities[0, 0, :height, :width] > network.threshold).cpu().numpy()


class BuildingFineTuningTask(BuildingTrainingTask):
    """Adapts a trained network to a few labels without losing what it has learned."""

    validation_count = 4

    def freeze_parent(self) -> None:
        """Record the parent's weights and freeze the early transformer blocks, before training."""
        self.parent_weights = {
            name: tensor.clone() for name, tensor in self.network.state_dict().items()
        }
        for module in self.network.modules():
            if isinstance(module, BuildingTransformer):
                module.freeze_early_blocks()

    def train(self, mode: bool = True) -> Self:
        """Keep the parent's normalisation statistics: those of a few small batches are noisy."""
        super().train(mode)
        for module in self.modules():
            if isinstance(module, nn.BatchNorm2d):
                module.eval()
        return self

    def select_update_fraction(self) -> tuple[float, dict[float, float]]:
        """Load the interpolation between the parent and the trained weights that validates best.

        Returns the selected fraction of the update, and the validation IoU of each candidate.
        The fraction 0 is the parent. See Wortsman et al., "Robust fine-tuning of zero-shot
        models", 2022.
        """
        trained = {name: tensor.clone() for name, tensor in self.network.state_dict().items()}

        def load_interpolation(fraction: float) -> None:
            self.network.load_state_dict(
                {
                    name: parent.lerp(trained[name], fraction)
                    if parent.is_floating_point()
                    else parent
                    for name, parent in self.parent_weights.items()
                }
            )

        scores = {}
        for fraction in _UPDATE_FRACTIONS:
            load_interpolation(fraction)
            with torch.no_grad():
                if metrics := self.eval().compute_validation_metrics():
                    scores[fraction] = metrics["iou"]
        best_fraction = max(scores, key=scores.__getitem__, default=_UPDATE_FRACTIONS[0])
        load_interpolation(best_fraction)
        return best_fraction, scores
