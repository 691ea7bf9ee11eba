"""Deterministic k-means clustering of spectra."""

from __future__ import annotations

import numpy as np

from landlens.array_types import Array
from landlens.numerics.jit import compile_kernel

_ITERATION_COUNT = 12


def fit_kmeans(spectra: Array, cluster_count: int) -> Array:
    """Return up to `cluster_count` centres, shape (clusters, bands), of (bands, pixels) `spectra`.

    The initial clusters are quantile groups along the principal axis, so no seed is needed.
    """
    spectra = np.ascontiguousarray(spectra, np.float32)
    axis = np.linalg.eigh(np.atleast_2d(spectra.astype(float) @ spectra.T))[1][:, -1]
    order = np.argsort((axis * np.sign(axis[np.abs(axis).argmax()])) @ spectra, kind="stable")
    groups = np.array_split(order, min(cluster_count, len(order)))
    centres = np.array([spectra[:, group].mean(axis=1) for group in groups])
    for _ in range(_ITERATION_COUNT):
        labels = compute_squared_distances(spectra[:, None], centres)[:, 0].argmin(axis=0)
        centres = np.array(
            [spectra[:, labels == label].mean(axis=1) for label in np.unique(labels)]
        )
    return centres


@compile_kernel
def compute_squared_distances(values: Array, centres: Array) -> Array:
    """Return (clusters, rows, columns) distances of (bands, rows, columns) to (clusters, bands)."""
    band_count, height, width = values.shape
    distances = np.zeros((len(centres), height, width), np.float32)
    for y in range(height):
        for cluster in range(len(centres)):
            total = distances[cluster, y]
            for band in range(band_count):
                row, centre = values[band, y], centres[cluster, band]
                for x in range(width):
                    total[x] += (row[x] - centre) * (row[x] - centre)
    return distances
