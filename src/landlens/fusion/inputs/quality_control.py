"""Consistency checks between the sensors: band order, correlation, outliers and unmasked cloud."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from landlens.array_types import Array
from landlens.errors import InputError, format_list
from landlens.fusion.inputs.image_pairs import CoarseImage, FineImage, ReferencePair
from landlens.fusion.inputs.unit_conversion import (
    MIN_RELIABLE_CELL_COUNT,
    compute_rms,
    correlate_bands,
)

_MIN_CORRELATION_CELL_COUNT = 3 * MIN_RELIABLE_CELL_COUNT
_MIN_CORRELATION = 0.3
# A pair is an outlier if its RMS difference exceeds this multiple of the median over all pairs.
_OUTLIER_FACTOR = 3.0
# A cloud cell is brighter than the fine images in every band, by this mean z-score.
_CLOUD_Z_SCORE = 4.0
_MAX_CLOUD_FRACTION = 0.02


@dataclass(frozen=True)
class CandidatePair:
    """A fine and a coarse image, and the sampled cells that are clear in both: (bands, cells)."""

    fine: FineImage
    coarse: CoarseImage
    fine_cells: Array
    coarse_cells: Array

    @classmethod
    def from_images(cls, fine: FineImage, coarse: CoarseImage) -> CandidatePair:
        """Sample the cells, with those of `coarse` in the units of its `unit_conversion`."""
        fine_cells = fine.fusion_grid.read_sampled_cells(fine.cell_means)
        coarse_cells = coarse.read_sampled_cells()
        is_clear = (fine_cells[-1] >= fine_cells[-1].max() / 2) & np.isfinite(coarse_cells[0])
        return cls(fine, coarse, fine_cells[:-1, is_clear], coarse_cells[:, is_clear])

    @property
    def cell_count(self) -> int:
        return self.fine_cells.shape[1]

    def compute_rms_difference(self, cell_fraction: float) -> float:
        """Return the RMS of coarse minus fine, over the `cell_fraction` that agrees best."""
        squares = np.sort(np.square(self.coarse_cells - self.fine_cells, dtype=float).mean(axis=0))
        return math.sqrt(squares[: math.ceil(cell_fraction * len(squares))].mean())

    def build_reference(self) -> ReferencePair:
        """Return the pair with its bias. The coarse image must be in the fine units."""
        bias = (self.coarse_cells - self.fine_cells).sum(axis=1) / max(self.cell_count, 1)
        return ReferencePair(self.fine, self.coarse, bias.astype(np.float32)[:, None, None])


def validate_band_order(pair: CandidatePair) -> None:
    """Raise `InputError` if a permutation of the coarse bands fits the fine bands far better."""
    source = pair.coarse.source
    if source.band_count < 2 or all(band.name for band in (*source.bands, *pair.fine.source.bands)):
        return
    if permutation := _find_band_permutation(pair.fine_cells, pair.coarse_cells):
        is_single_file = len(source.backends) == 1
        selection = ",".join(
            band.name or str((band.index if is_single_file else band.backend_index) + 1)
            for band in (source.bands[index] for index in permutation)
        )
        raise InputError(
            f"The band order of {source.name} appears to differ from that of the fine images. "
            f'Set `coarse_bands`; the best fit is `coarse_bands="{selection}"`.'
        )


def build_correlation_warnings(pairs: Sequence[CandidatePair]) -> list[str]:
    """Report the bands in which no coarse image correlates with its fine image."""
    correlations = [
        np.diag(correlate_bands(pair.fine_cells, pair.coarse_cells))
        for pair in pairs
        if pair.cell_count >= _MIN_CORRELATION_CELL_COUNT
    ]
    if not correlations:
        return []
    band_names = [
        band.name or band.label
        for band, max_correlation in zip(
            pairs[0].fine.source.bands, np.fmax.reduce(correlations), strict=True
        )
        if max_correlation < _MIN_CORRELATION
    ]
    if not band_names:
        return []
    return [
        f"The coarse and the fine images are weakly correlated in {format_list(band_names)}. "
        "Check that they cover the same site and bands, and that clouds are masked."
    ]


def find_outlier_pairs(pairs: Sequence[CandidatePair], cell_fraction: float) -> list[bool]:
    """Flag the pairs whose two images differ far more than those of the other pairs."""
    errors = [
        pair.compute_rms_difference(cell_fraction) if pair.cell_count else None for pair in pairs
    ]
    sorted_errors = sorted(error for error in errors if error is not None)
    median_error = sorted_errors[(len(sorted_errors) - 1) // 2] if sorted_errors else 0.0
    contrast = float(np.median([compute_rms(pair.fine.standard_deviation) for pair in pairs]))
    is_outlier = []
    for pair, error in zip(pairs, errors, strict=True):
        # An error estimated from few cells is less reliable.
        factor = _OUTLIER_FACTOR * (1 if pair.cell_count >= MIN_RELIABLE_CELL_COUNT else 3)
        is_outlier.append(error is not None and error > max(factor * median_error, contrast))
    return is_outlier


def has_unmasked_cloud(coarse_cells: Array, fine_images: Sequence[FineImage]) -> bool:
    """Test `coarse_cells`, with shape (bands, cells) and in the fine units, for bright outliers.

    A single band is never flagged, because seasonal change can be as large.
    """
    z_scores = np.min([image.standardise(coarse_cells[:, None]) for image in fine_images], axis=0)
    is_bright = (z_scores.min(axis=0) > 0) & (z_scores.mean(axis=0) > _CLOUD_Z_SCORE)
    return len(coarse_cells) > 1 and is_bright.mean() > _MAX_CLOUD_FRACTION


def _find_band_permutation(fine: Array, coarse: Array) -> list[int] | None:
    """Return the coarse band index for each fine band, or None if the identity is plausible."""
    fine_levels, coarse_levels = (
        values.mean(axis=1) / (compute_rms(values) or 1) for values in (fine, coarse)
    )
    if fine.shape[1] >= _MIN_CORRELATION_CELL_COUNT:
        correlations = np.nan_to_num(correlate_bands(fine, coarse))
        if np.mean(correlations.max(axis=1) - np.diag(correlations)) >= 0.2:
            from scipy.optimize import linear_sum_assignment

            # Visible bands correlate strongly with each other, so the cost includes their levels.
            costs = np.abs(np.subtract.outer(fine_levels, coarse_levels)) - correlations
            rows, permutation = linear_sum_assignment(costs)
            min_correlation = max(np.diag(correlations).mean() + 0.2, 0.6)
            if correlations[rows, permutation].mean() > min_correlation:
                return list(permutation)
    # Levels alone, for small scenes and for bands with the same spatial pattern.
    permutation = coarse_levels.argsort()[fine_levels.argsort().argsort()]
    identity_error = compute_rms(fine_levels - coarse_levels)
    permuted_error = compute_rms(fine_levels - coarse_levels[permutation])
    return list(permutation) if identity_error > max(4 * permuted_error, 0.35) else None
