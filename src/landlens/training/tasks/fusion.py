"""The training tasks of the fusion networks and of their feature autoencoders."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Protocol

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from landlens.array_types import Array
from landlens.networks.base import Standardisation
from landlens.networks.fusion.autoencoders import (
    FeatureAutoencoder,
    SequentialAutoencoder,
    SkipAutoencoder,
)
from landlens.networks.fusion.discriminators import MultiscaleDiscriminator
from landlens.networks.fusion.generators import Edcstfn, FusionNetwork, GanStfm
from landlens.networks.fusion.ms_ssim import compute_ms_ssim
from landlens.training.history import TrainingHistory
from landlens.training.session import TrainingSession
from landlens.training.task import TrainingTask

_AUTOENCODER_BUDGET_FRACTION = 0.1
_ADVERSARIAL_LOSS_WEIGHT = 1e-3
# The published losses assume reflectance in [0, 1], which spans about this many deviations.
_DEVIATIONS_PER_UNIT_RANGE = 10.0


class FusionBatchProvider(Protocol):
    """Provides batches of (reference fine, target coarse, reference coarse, target fine, valid)."""

    @property
    def window_size(self) -> int: ...

    @property
    def validation_batches(self) -> Sequence[Sequence[Array]]: ...

    def sample_batch(self, rng: np.random.Generator) -> Sequence[Array]: ...


def train_fusion_network(
    session: TrainingSession,
    network: FusionNetwork,
    batches: FusionBatchProvider,
    *,
    use_discriminator: bool,
    learning_rate: float | None,
) -> TrainingHistory:
    """Train the feature autoencoder and then `network`; return the history of the second stage."""
    band_count = network.standardise.band_count
    autoencoder = (SequentialAutoencoder if network.takes_pairs else SkipAutoencoder)(band_count)
    autoencoder_task = _AutoencoderTask(autoencoder, batches, network.standardise)
    session.fit_task(autoencoder_task, "Autoencoder", _AUTOENCODER_BUDGET_FRACTION)
    task: TrainingTask
    if isinstance(network, GanStfm):
        discriminator = (
            MultiscaleDiscriminator(band_count, batches.window_size) if use_discriminator else None
        )
        task = _GanStfmTask(network, autoencoder, batches, discriminator)
    else:
        task = _EdcstfnTask(network, autoencoder, batches)
    task.learning_rate = learning_rate or task.learning_rate
    return session.fit_task(task, "Training", 1 - _AUTOENCODER_BUDGET_FRACTION)


class _FusionTask(TrainingTask):
    weight_decay = 1e-6
    learning_rate = 2e-3
    max_gradient_norm = 1.0

    def __init__(self, batches: FusionBatchProvider, standardise: Standardisation) -> None:
        super().__init__()
        self.batches, self.standardise = batches, standardise

    def sample_batch(self, rng: np.random.Generator) -> Sequence[Array]:
        return self.batches.sample_batch(rng)


class _AutoencoderTask(_FusionTask):
    def __init__(
        self,
        autoencoder: FeatureAutoencoder,
        batches: FusionBatchProvider,
        standardise: Standardisation,
    ) -> None:
        super().__init__(batches, standardise)
        self.autoencoder = autoencoder

    def compute_losses(self, *batch: Tensor) -> Iterator[tuple[str, Tensor]]:
        target = self.standardise(batch[3])
        reconstructed = _scale_to_unit_range(self.autoencoder(target))
        target = _scale_to_unit_range(target)
        content_loss = F.smooth_l1_loss(reconstructed, target)
        yield "autoencoder", content_loss + 0.84 * (1 - compute_ms_ssim(reconstructed, target))


class _GeneratorTask(_FusionTask):
    monitor = "rmse"

    def __init__(
        self, network: FusionNetwork, autoencoder: FeatureAutoencoder, batches: FusionBatchProvider
    ) -> None:
        super().__init__(batches, network.standardise)
        self.network, self.autoencoder = network, autoencoder.requires_grad_(False)

    def run_generator(self, fine: Tensor, coarse: Tensor, reference_coarse: Tensor) -> Tensor:
        raise NotImplementedError

    def predict_batch(self, batch: Sequence[Tensor]) -> tuple[Tensor, Tensor, Tensor]:
        """Return the standardised prediction, target and coarse image.

        At invalid pixels the prediction is set to the target, so that they add no loss.
        """
        fine, coarse, reference_coarse, target = map(self.standardise, batch[:4])
        predicted = self.run_generator(fine, coarse, reference_coarse).float()
        return torch.where(batch[4], predicted, target), target, coarse

    def extract_features(self, images: Tensor) -> Tensor:
        return self.autoencoder.extract_features(images).float() / _DEVIATIONS_PER_UNIT_RANGE

    def compute_validation_metrics(self) -> dict[str, float]:
        """Return the mean band RMSE of the prediction, and that of the unchanged reference."""
        squared_errors, pixel_count = torch.zeros(2, self.standardise.band_count), 0
        for arrays in self.batches.validation_batches:
            batch = [self.convert_to_tensor(array) for array in arrays]
            fine, _, _, target, valid = batch
            predicted = self.standardise.restore_units(self.predict_batch(batch)[0])
            errors = torch.stack([predicted, fine]) - target
            squared_errors += (errors * valid).square().sum((1, 3, 4)).cpu()
            pixel_count += int(valid.sum())
        rmse, baseline_rmse = (squared_errors / (pixel_count or math.nan)).sqrt().mean(1).tolist()
        return {"rmse": rmse, "rmse_of_copying": baseline_rmse}


class _EdcstfnTask(_GeneratorTask):
    network: Edcstfn

    def run_generator(self, fine: Tensor, coarse: Tensor, reference_coarse: Tensor) -> Tensor:
        return self.network.predict_standardised(fine, coarse, reference_coarse)

    def compute_losses(self, *batch: Tensor) -> Iterator[tuple[str, Tensor]]:
        predicted, target, _ = self.predict_batch(batch)
        scaled_images = _scale_to_unit_range(predicted), _scale_to_unit_range(target)
        content_loss = F.mse_loss(*scaled_images)
        feature_loss = F.mse_loss(self.extract_features(predicted), self.extract_features(target))
        yield "loss", content_loss + feature_loss + 0.8 * (1 - compute_ms_ssim(*scaled_images))


class _GanStfmTask(_GeneratorTask):
    network: GanStfm

    def __init__(
        self,
        network: GanStfm,
        autoencoder: FeatureAutoencoder,
        batches: FusionBatchProvider,
        discriminator: MultiscaleDiscriminator | None,
    ) -> None:
        super().__init__(network, autoencoder, batches)
        self.discriminator = discriminator

    def create_optimisers(self) -> list[torch.optim.Optimizer]:
        return [
            torch.optim.Adam(module.parameters(), self.learning_rate, fused=True)
            for module in (self.discriminator, self.network)
            if module is not None
        ]

    def run_generator(self, fine: Tensor, coarse: Tensor, reference_coarse: Tensor) -> Tensor:
        return self.network.predict_standardised(fine, coarse)

    def compute_losses(self, *batch: Tensor) -> Iterator[tuple[str, Tensor]]:
        predicted, target, coarse = self.predict_batch(batch)
        features = self.extract_features(predicted), self.extract_features(target)
        angle_loss = 1 - F.cosine_similarity(*features).mean()
        similarity = compute_ms_ssim(_scale_to_unit_range(predicted), _scale_to_unit_range(target))
        loss = F.mse_loss(*features) + angle_loss + 1 - similarity
        if self.discriminator is not None:
            # Least-squares GAN losses.
            real_score = self.discriminator(target, coarse).float()
            fake_score = self.discriminator(predicted.detach(), coarse).float()
            yield "discriminator", ((real_score - 1) ** 2 + fake_score**2) / 2
            fake_score = self.discriminator(predicted, coarse).float()
            loss = loss + _ADVERSARIAL_LOSS_WEIGHT * (fake_score - 1) ** 2 / 2
        yield "generator", loss


def _scale_to_unit_range(standardised: Tensor) -> Tensor:
    return standardised.float() / _DEVIATIONS_PER_UNIT_RANGE + 0.3
