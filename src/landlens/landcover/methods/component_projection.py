"""A low-dimensional description of each pixel that does not depend on the labels."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from landlens.array_types import Array
from landlens.landcover.inputs import InputWindow
from landlens.landcover.methods.pixel_features import PixelFeatures
from landlens.numerics.matrix_product import multiply_columns

_COMPONENT_COUNT = 8
# The first two bands are height and intensity. Further bands are probably derived features.
_MAX_HEIGHT_BAND_COUNT = 2


class ComponentProjection(NamedTuple):
    """The principal components of the standardised spectra, followed by the centred heights.

    Attributes
    ----------
    mean, inverse_scale : ndarray of shape (bands,)
    axes : ndarray of shape (components, bands)
        Orthonormal rows.
    height_mean : ndarray of shape (height bands,)
    height_regression : ndarray of shape (height bands, components)
        Estimates the centred heights of a pixel that has none.
    plane_factors : ndarray of shape (planes,)
        Scale the components to a total variance of 1, and each height to a variance of 1.
    """

    mean: Array
    inverse_scale: Array
    axes: Array
    height_mean: Array
    height_regression: Array
    plane_factors: Array

    @classmethod
    def fit(cls, features: PixelFeatures, height_band_count: int) -> ComponentProjection:
        spectra, has_height = features.spectra.astype(np.float64), features.has_height
        mean, scale = spectra.mean(axis=0), spectra.std(axis=0)
        inverse_scale = 1 / np.where(scale > 1e-6 * np.abs(mean), scale, np.inf)
        standardised = (spectra - mean) * inverse_scale
        axes = np.linalg.eigh(standardised.T @ standardised)[1][:, ::-1][:, :_COMPONENT_COUNT]
        band_count = min(height_band_count, _MAX_HEIGHT_BAND_COUNT)
        heights = features.height_features[has_height, :band_count].astype(np.float64)
        height_mean = heights.sum(axis=0) / max(len(heights), 1)
        components = standardised[has_height] @ axes
        gram = components.T @ components + (0.1 * len(components) + 1) * np.eye(axes.shape[1])
        regression = np.linalg.solve(gram, components.T @ (heights - height_mean))
        total_variances = np.full(axes.shape[1], (standardised @ axes).var(axis=0).sum())
        height_variances = ((heights - height_mean) ** 2).sum(axis=0) / max(len(heights), 1)
        variances = np.append(total_variances, height_variances)
        factors = np.where(variances > 0, variances, np.inf) ** -0.5
        fields = mean, inverse_scale, axes.T, height_mean, regression.T, factors
        return cls(*(np.ascontiguousarray(values, np.float32) for values in fields))

    @property
    def plane_count(self) -> int:
        return len(self.axes) + len(self.height_mean)

    def project_window(self, pixels: InputWindow) -> Array:
        """Return scaled (planes, rows, columns), which are 0 at invalid pixels."""
        spectra, heights = (
            values.reshape(len(values), pixels.window.size)
            for values in (pixels.spectra.values, pixels.height.values)
        )
        table = self.project_table(spectra, heights, pixels.height.valid.ravel())
        table *= self.plane_factors[:, None]
        return table.reshape(-1, *pixels.window.shape) * pixels.valid

    def project_table(self, spectra: Array, heights: Array, has_height: Array) -> Array:
        """Return (planes, pixels) for `spectra` and `heights` of shape (bands, pixels)."""
        heights = heights[: len(self.height_mean)] - self.height_mean[:, None]
        if not len(spectra):
            return heights
        weights = self.axes * self.inverse_scale
        components = multiply_columns(weights, np.ascontiguousarray(spectra))
        components -= multiply_columns(weights, self.mean.reshape(-1, 1))
        if len(heights) and not has_height.all():
            estimates = multiply_columns(self.height_regression, components)
            heights = np.where(has_height, heights, estimates)
        return np.vstack([components, heights])
