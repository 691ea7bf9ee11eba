"""Reading pixels that lack some bands, and estimating those bands from the others."""

from __future__ import annotations

from itertools import groupby
from typing import NamedTuple

import numpy as np

from landlens.array_types import Array
from landlens.geometry.grid import Grid, Window
from landlens.io.backend import Pixels
from landlens.io.source import Source
from landlens.numerics.matrix_product import multiply_columns

_MAX_FACTOR_COUNT = 24
# As a fraction of a band's variance. It regularises the estimate from a few similar bands.
_MIN_NOISE_VARIANCE = 0.003
_ITERATION_COUNT = 5


class GapFiller(NamedTuple):
    """A probabilistic principal component model (Tipping and Bishop, 1999) of the spectra.

    Attributes
    ----------
    mean, scale : ndarray of shape (bands,)
        The mean and the standard deviation of each band.
    loadings : ndarray of shape (bands, factors)
        The factor loadings of the standardised bands.
    noise_variance : ndarray of shape ()
    """

    mean: Array
    scale: Array
    loadings: Array
    noise_variance: Array

    @classmethod
    def fit(cls, spectra: Array) -> GapFiller:
        """Fit (pixels, bands) spectra with NaN gaps, by alternating estimation and filling."""
        mean, scale = np.nanmean(spectra, 0, np.float64), np.nanstd(spectra, 0, np.float64)
        scale[scale == 0] = 1
        is_missing = np.isnan(spectra)
        filled = np.where(is_missing, mean, spectra)
        for _ in range(_ITERATION_COUNT if is_missing.any() else 1):
            mean = filled.mean(axis=0)
            standardised = (filled - mean) / scale
            variances, axes = np.linalg.eigh(standardised.T @ standardised / len(spectra))
            loadings = (axes * np.sqrt(variances.clip(0)))[:, -_MAX_FACTOR_COUNT:]
            residual_variance = variances[:-_MAX_FACTOR_COUNT].sum() / len(variances)
            parameters = mean, scale, loadings, max(residual_variance, _MIN_NOISE_VARIANCE)
            filler = cls(*(np.asarray(values, np.float32) for values in parameters))
            table = np.ascontiguousarray(spectra.T, np.float32).copy()
            filler.fill_gaps(table)
            filled = table.T.astype(np.float64)
        return filler

    def fill_gaps(self, table: Array) -> Array:
        """Replace NaN in (bands, pixels) by its conditional mean, and count it per pixel."""
        missing_counts = np.zeros(table.shape[1], np.int32)
        if not table.size or not np.isnan(table.min()):
            return missing_counts
        is_missing = np.isnan(table)
        missing_counts[:] = is_missing.sum(axis=0)
        columns = np.flatnonzero(missing_counts)
        packed = np.ascontiguousarray(np.packbits(is_missing[:, columns], axis=0).T)
        patterns = packed.view(f"V{packed.shape[1]}").ravel()
        order = np.argsort(patterns, kind="stable")
        boundaries = np.flatnonzero(patterns[order][1:] != patterns[order][:-1]) + 1
        for group in np.split(columns[order], boundaries):
            missing = is_missing[:, group[0]]
            observed = table[np.ix_(~missing, group)] - self.mean[~missing, None]
            estimates = multiply_columns(self._compute_regression(missing), observed)
            table[np.ix_(missing, group)] = estimates + self.mean[missing, None]
        return missing_counts

    def _compute_regression(self, missing: Array) -> Array:
        """Return the (missing, observed) weights from centred observed to centred missing bands."""
        observed = self.loadings[~missing].astype(np.float64)
        precision = observed.T @ observed + self.noise_variance * np.eye(observed.shape[1])
        weights = np.linalg.solve(precision, self.loadings[missing].T).T @ observed.T
        return (weights * self.scale[missing, None] / self.scale[~missing]).astype(np.float32)


def read_with_gaps(source: Source, grid: Grid, window: Window) -> Pixels:
    """Read pixels that are valid if any band has data. Their other bands are NaN."""
    source = source.allow_gaps()
    groups = groupby(range(source.band_count), lambda index: source.bands[index].backend_index)
    parts = [source.take_bands(list(indices)).read(grid, window) for _, indices in groups]
    if len(parts) == 1:
        return parts[0]
    valid = np.logical_or.reduce([part.valid for part in parts])
    for part in parts:
        np.copyto(part.values, np.nan, where=valid & ~part.valid)
    return Pixels(np.concatenate([part.values for part in parts]), valid)
