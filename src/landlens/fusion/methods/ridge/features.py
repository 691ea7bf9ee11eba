"""Regression features of a fine reference: its denoised bands and soft cluster memberships."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from landlens.array_types import Array
from landlens.engine.block_engine import BlockEngine
from landlens.engine.block_store import BlockStore
from landlens.fusion.coarse_grid import apply_gaussian_filter, compute_gaussian_radius, crop_margin
from landlens.fusion.inputs.image_pairs import FineImage, ReferencePair
from landlens.fusion.methods.ridge.sensor_model import SensorModel, estimate_sensor_model
from landlens.geometry.grid import Window
from landlens.numerics.kmeans import compute_squared_distances, fit_kmeans

_CLUSTER_COUNT = 8
# In pixels: the low-pass filter that separates noise, and the averaging of the high-pass power.
_NOISE_SIGMA = 0.85
_POWER_SIGMA = 0.8
# Noise power as a multiple of the median high-pass power. Edges far exceed it and stay sharp.
_NOISE_POWER_FACTOR = 2.0


@dataclass(frozen=True, eq=False)
class FeatureExtractor:
    """Computes the regression features of one fine image."""

    fine: FineImage
    # With shape (bands, 1, 1).
    noise_power: Array
    # K-means centroids of the standardised spectra, with shape (clusters, bands).
    centroids: Array
    # The squared distance at which the membership kernel falls to 1/8.
    bandwidth: float

    @classmethod
    def fit(cls, engine: BlockEngine, fine: FineImage) -> FeatureExtractor:
        """Estimate the noise power and the spectral clusters of `fine`."""
        windows = fine.fusion_grid.sample_pixel_windows(64, 4)
        sample_power = partial(_sample_high_pass_power, fine)
        powers = np.hstack(list(engine.map_items("Sampling", sample_power, windows)))
        median_power = np.median(powers, axis=1) if powers.size else np.zeros(len(powers))
        noise_power = (_NOISE_POWER_FACTOR * median_power + 1e-12).astype(np.float32)[:, None, None]
        spectra = fine.standardise(fine.sample[:, None])
        centroids = fit_kmeans(spectra[:, 0], _CLUSTER_COUNT)
        mean_inertia = float(compute_squared_distances(spectra, centroids).min(axis=0).mean())
        bandwidth = float(2 * np.sqrt(mean_inertia * len(spectra)) + 1e-3)
        return cls(fine, noise_power, centroids, bandwidth)

    def read_bands(self, window: Window) -> tuple[Array, Array]:
        """Return the original bands, and the standardised bands after a local Wiener filter."""
        values, low_pass, high_pass, power = _decompose_frequencies(self.fine, window)
        return values, low_pass + high_pass * (power / (power + self.noise_power))

    def compute_features(self, bands: Array) -> Array:
        """Append the cluster memberships, which sum to 1, to the standardised `bands`."""
        squared_distances = compute_squared_distances(bands, self.centroids)
        similarity = 1 / (1 + squared_distances / np.float32(self.bandwidth))
        similarity = similarity * similarity * similarity + np.float32(1e-30)
        return np.concatenate([bands, similarity / similarity.sum(axis=0)])

    def read_features(self, window: Window) -> Array:
        """Return the features of `window`, with shape (bands + clusters, rows, columns)."""
        return self.compute_features(self.read_bands(window)[1])


class ReferenceStatistics(NamedTuple):
    """Properties of a reference pair that do not depend on the target date."""

    extractor: FeatureExtractor
    feature_cell_means: BlockStore
    sensor_model: SensorModel
    # Over fine pixels, with shape (features, features).
    feature_covariance: Array

    @classmethod
    def from_reference(cls, engine: BlockEngine, reference: ReferencePair) -> ReferenceStatistics:
        fine = reference.fine
        extractor = FeatureExtractor.fit(engine, fine)
        feature_cell_means = fine.fusion_grid.map_cell_means(
            engine,
            f"Computing features of {fine.date}",
            f"features_{fine.date}",
            extractor.read_features,
            fine.source,
            planes_per_band=8,
        )
        features = extractor.compute_features(fine.standardise(fine.sample[:, None]))[:, 0]
        sensor_model = estimate_sensor_model(reference)
        return cls(extractor, feature_cell_means, sensor_model, np.cov(features, ddof=0))


def _decompose_frequencies(fine: FineImage, window: Window) -> list[Array]:
    """Return the values, their standardised low and high frequencies, and the high-pass power."""
    margin = compute_gaussian_radius(_NOISE_SIGMA) + compute_gaussian_radius(_POWER_SIGMA)
    values = fine.read(window.pad(margin))
    high_pass = fine.standardise(values)
    low_pass = apply_gaussian_filter(high_pass, _NOISE_SIGMA)
    high_pass -= low_pass
    power = apply_gaussian_filter(high_pass * high_pass, _POWER_SIGMA)
    return [crop_margin(array, margin) for array in (values, low_pass, high_pass, power)]


def _sample_high_pass_power(fine: FineImage, window: Window) -> Array:
    power = _decompose_frequencies(fine, window)[-1]
    return power[:, np.isfinite(power[0])]
