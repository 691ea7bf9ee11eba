"""Metrics for continuous images: MAE, RMSE, spectral angle (SAM) and structural similarity."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from landlens.array_types import Array
from landlens.engine.block_engine import BlockEngine
from landlens.engine.blocks import Block
from landlens.errors import InputError
from landlens.geometry.sampling import sample_windows
from landlens.io.source import Source, align_source

_SSIM_SIGMA = 1.5
# The radius at which the Gaussian window of SSIM is truncated.
SSIM_HALO = 5
# A fixed block size makes the order of summation independent of `block_size`.
_BLOCK_SIZE = 512


@dataclass(frozen=True, eq=False)
class ImageMetrics:
    """Error sums over pixels, and the metrics derived from them.

    Attributes
    ----------
    names : sequence of str
        The band names.
    sums : ndarray of shape (3, bands)
        The sums of absolute error, squared error and SSIM.
    angle_sum : float
        The sum of spectral angles, in degrees.
    counts : ndarray of shape (4,)
        The number of pixels with an error, with a spectral angle, with a complete SSIM window, and
        with a reference value but no prediction.
    """

    names: Sequence[str]
    sums: Array
    angle_sum: float
    counts: Array

    @classmethod
    def from_block(
        cls,
        block: Block,
        predicted: Array,
        reference: Array,
        data_ranges: Array,
        band_names: Sequence[str],
    ) -> ImageMetrics:
        """Compare (bands, rows, columns) arrays with a halo of SSIM_HALO. NaN is nodata."""
        has_reference = np.isfinite(reference.sum(axis=0))
        has_prediction = np.isfinite(predicted.sum(axis=0))
        valid = has_reference & has_prediction
        x, y = (
            block.crop_halo(values)[:, block.crop_halo(valid)].astype(float)
            for values in (predicted, reference)
        )
        errors = x - y
        norm_products = np.sqrt((x * x).sum(axis=0) * (y * y).sum(axis=0))
        has_angle = (norm_products > 0) & (len(reference) > 1)
        cosines = (x * y).sum(axis=0)[has_angle] / norm_products[has_angle]
        has_window = block.crop_halo(_apply_gaussian_window((~valid).astype(float)) == 0)
        ssim_sums = [
            block.crop_halo(ssim_map)[has_window].sum()
            for ssim_map in map(_compute_ssim_map, predicted, reference, data_ranges)
        ]
        unscored_count = block.crop_halo(has_reference & ~has_prediction).sum()
        return cls(
            band_names,
            np.array([np.abs(errors).sum(axis=1), (errors * errors).sum(axis=1), ssim_sums]),
            float(np.degrees(np.arccos(cosines.clip(-1, 1))).sum()),
            np.array([errors.shape[1], len(cosines), has_window.sum(), unscored_count]),
        )

    @classmethod
    def from_partial_sums(cls, partial_sums: Iterable[ImageMetrics]) -> ImageMetrics:
        """Combine the metrics of one or more blocks."""
        iterator = iter(partial_sums)
        first = next(iterator)
        sums, angle_sum, counts = first.sums, first.angle_sum, first.counts
        for metrics in iterator:
            sums, angle_sum = sums + metrics.sums, angle_sum + metrics.angle_sum
            counts = counts + metrics.counts
        return cls(first.names, sums, angle_sum, counts)

    @property
    def scored_pixels(self) -> int:
        """The number of pixels that are valid in both images."""
        return int(self.counts[0])

    @property
    def unscored_pixels(self) -> int:
        """The number of valid reference pixels without a prediction."""
        return int(self.counts[3])

    @property
    def mae(self) -> float:
        """The mean absolute error, averaged over bands."""
        return float(self.compute_band_metrics()["mae"].mean())

    @property
    def rmse(self) -> float:
        """The root mean square error, averaged over bands."""
        return float(self.compute_band_metrics()["rmse"].mean())

    @property
    def ssim(self) -> float:
        """The structural similarity index, averaged over bands."""
        return float(self.compute_band_metrics()["ssim"].mean())

    @property
    def sam(self) -> float:
        """The mean spectral angle, in degrees. NaN for a single band."""
        return float(self.angle_sum / (self.counts[1] or np.nan))

    def compute_band_metrics(self) -> dict[str, Array]:
        """Return the "mae", "rmse" and "ssim" of each band."""
        pixel_count, window_count = self.counts[0] or np.nan, self.counts[2] or np.nan
        absolute_sums, squared_sums, ssim_sums = self.sums
        return {
            "mae": absolute_sums / pixel_count,
            "rmse": np.sqrt(squared_sums / pixel_count),
            "ssim": ssim_sums / window_count,
        }

    def as_dict(self) -> dict[str, Any]:
        """Return the overall and per-band metrics."""
        band_metrics = self.compute_band_metrics().items()
        return {
            **{name: getattr(self, name) for name in ("mae", "rmse", "sam", "ssim")},
            "bands": [
                {"name": name, **{key: float(values[index]) for key, values in band_metrics}}
                for index, name in enumerate(self.names)
            ],
            "scored_pixels": self.scored_pixels,
            "unscored_pixels": self.unscored_pixels,
        }


def compute_image_metrics(
    engine: BlockEngine, predicted: Source, reference: Source
) -> ImageMetrics:
    """Compare two images on the grid of `predicted`, in physical units."""
    if predicted.band_count != reference.band_count:
        raise InputError(
            f"{predicted.name} has {predicted.band_count} bands and {reference.name} has "
            f"{reference.band_count}. Pass images with the same bands."
        )
    grid = predicted.grid
    reference = align_source(reference, grid, predicted.name)
    samples = engine.collect_blocks(
        "Sampling", partial(_read_with_nan, reference), grid, windows=sample_windows(grid)
    )
    score_block = partial(_score_block, predicted, reference, compute_data_ranges(samples))
    windows = list(grid.window.split(_BLOCK_SIZE, _BLOCK_SIZE))
    metrics = ImageMetrics.from_partial_sums(
        engine.collect_blocks("Scoring", score_block, grid, halo=SSIM_HALO, windows=windows)
    )
    if not metrics.scored_pixels:
        raise InputError(
            f"{predicted.name} and {reference.name} have no valid pixel in common. "
            "Check that they cover the same area."
        )
    return metrics


def compute_data_ranges(samples: Iterable[Array]) -> Array:
    """Return each band's maximum minus minimum, which makes SSIM independent of the units."""
    tables = (values.reshape(len(values), -1) for values in samples)
    extrema = np.array(
        [(np.fmin.reduce(table, axis=1), np.fmax.reduce(table, axis=1)) for table in tables], float
    )
    data_ranges = np.fmax.reduce(extrema[:, 1]) - np.fmin.reduce(extrema[:, 0])
    return np.where(data_ranges > 0, data_ranges, 1)


def _read_with_nan(source: Source, block: Block) -> Array:
    values, valid = block.read(source)
    return np.where(valid, values, np.float32(np.nan))


def _score_block(
    predicted: Source, reference: Source, data_ranges: Array, block: Block
) -> ImageMetrics:
    return ImageMetrics.from_block(
        block,
        _read_with_nan(predicted, block),
        _read_with_nan(reference, block),
        data_ranges,
        [band.name or band.label for band in predicted.bands],
    )


def _apply_gaussian_window(values: Array) -> Array:
    import cv2

    return cv2.GaussianBlur(values, (2 * SSIM_HALO + 1,) * 2, _SSIM_SIGMA)


def _compute_ssim_map(predicted: Array, reference: Array, data_range: float) -> Array:
    """Return the SSIM of Wang et al. (2004) at each pixel of one band. NaN counts as 0."""
    x, y = (np.nan_to_num(band).astype(float) / data_range for band in (predicted, reference))
    mean_x, mean_y = _apply_gaussian_window(x), _apply_gaussian_window(y)
    product, squares = mean_x * mean_y, mean_x * mean_x + mean_y * mean_y
    covariance = _apply_gaussian_window(x * y) - product
    variances = _apply_gaussian_window(x * x + y * y) - squares
    return (2 * product + 1e-4) * (2 * covariance + 9e-4) / ((squares + 1e-4) * (variances + 9e-4))
