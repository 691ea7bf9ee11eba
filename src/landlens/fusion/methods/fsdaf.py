"""FSDAF (Zhu, Helmer, Gao, Liu, Chen and Lefsky 2016)."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cache, partial

import numpy as np

from landlens.array_types import Array
from landlens.engine.block_store import BlockStore
from landlens.fusion.coarse_grid import (
    compute_cell_means,
    compute_cell_window,
    compute_pixel_window,
    crop_margin,
    upsample_nearest,
)
from landlens.fusion.inputs.image_pairs import FineImage, PredictionPair, WindowFunction
from landlens.fusion.methods.base import FusionMethod
from landlens.fusion.methods.similar_pixels import average_similar_pixels
from landlens.geometry.grid import Window
from landlens.numerics.jit import compile_kernel
from landlens.numerics.kmeans import compute_squared_distances, fit_kmeans

SIMILAR_PIXEL_COUNT = 20
_CLASS_COUNT = 5
# Number of cells with the highest fraction of each class that enter the unmixing.
_PURE_CELL_COUNT = 100
# The thin plate spline of each cell is fitted to the cells within this radius.
_SPLINE_RADIUS = 3
# Exceeds any spectral distance, so that similar pixels come from the same class first.
_CLASS_DISTANCE = 1e3


@dataclass(eq=False)
class FsdafMethod(FusionMethod):
    """Flexible spatiotemporal data fusion."""

    title = "FSDAF"
    default_window_size = 41

    # For each fine image: the class centroids, and the class fractions of each cell.
    _classifications: dict[FineImage, tuple[Array, BlockStore]] = field(default_factory=dict)

    def build_single_predictor(self, pair: PredictionPair) -> WindowFunction:
        if pair.fine not in self._classifications:
            self._classifications[pair.fine] = self._classify_image(pair.fine)
        centroids, fraction_store = self._classifications[pair.fine]
        fraction_samples, change_samples = [], []
        for cell_window in pair.fusion_grid.sample_cell_windows():
            cells = pair.read_cells(cell_window)
            fraction_samples.append(fraction_store.read(cell_window)[:-1, cells.is_observed])
            change_samples.append(cells.change[:, cells.is_observed])
        fractions = np.hstack(fraction_samples)
        class_changes = np.array(
            [_unmix_class_changes(fractions, change) for change in np.hstack(change_samples)]
        ).astype(np.float32)
        return partial(_predict_window, pair, centroids, class_changes, self.radius)

    def _classify_image(self, fine: FineImage) -> tuple[Array, BlockStore]:
        centroids = fit_kmeans(fine.standardise(fine.sample[:, None])[:, 0], _CLASS_COUNT)
        read_one_hot = partial(_read_one_hot_classes, fine, centroids)
        return centroids, fine.fusion_grid.map_cell_means(
            self.engine, "Classifying", f"classes_{fine.date}", read_one_hot, fine.source
        )


def _unmix_class_changes(fractions: Array, change: Array) -> Array:
    """Solve for each class's change in one band, from `fractions` of shape (classes, cells)."""
    from scipy.optimize import lsq_linear

    if not change.size:
        return np.zeros(len(fractions))
    mean, standard_deviation = change.mean(dtype=float), change.std(dtype=float)
    if standard_deviation <= 1e-6 * abs(mean):
        return np.full(len(fractions), mean)
    change = (change - mean) / standard_deviation
    selections = []
    for class_fractions in fractions:
        cell_count = min(_PURE_CELL_COUNT, int((class_fractions > 0.01).sum()))
        pure_cells = np.argsort(-class_fractions, kind="stable")[:cell_count]
        if pure_cells.size:
            # Extreme changes indicate land-cover conversion, which the unmixing does not model.
            pure_changes = change[pure_cells]
            lower, upper = np.quantile(pure_changes, (0.1, 0.9), method="nearest")
            selections.append(pure_cells[(pure_changes >= lower) & (pure_changes <= upper)])
    cell_indices = np.concatenate(selections)
    design_matrix = fractions[:, cell_indices].T.astype(float)
    bounds = change.min() - 1, change.max() + 1
    solution = lsq_linear(design_matrix, change[cell_indices], bounds, method="bvls")
    return mean + standard_deviation * solution.x


def _assign_classes(spectra: Array, centroids: Array) -> Array:
    """Return the index of the nearest centroid for each pixel, or -1 for nodata."""
    nearest = compute_squared_distances(spectra, centroids).argmin(axis=0)
    return np.where(np.isnan(spectra[0]), -1, nearest)


def _read_one_hot_classes(fine: FineImage, centroids: Array, window: Window) -> Array:
    classes = _assign_classes(fine.standardise(fine.read(window)), centroids)
    one_hot = classes == np.arange(len(centroids))[:, None, None]
    return np.where(classes < 0, np.float32(np.nan), one_hot)


def _predict_window(
    pair: PredictionPair, centroids: Array, class_changes: Array, radius: int, window: Window
) -> Array:
    ratio, padded_window = pair.fusion_grid.ratio, window.pad(radius)
    cell_window = compute_cell_window(padded_window, ratio)
    aligned_window, margin = compute_pixel_window(cell_window, ratio), ratio // 2
    fine = pair.fine.read(aligned_window.pad(margin))
    spectra = pair.fine.standardise(fine)
    classes = _assign_classes(spectra, centroids)
    homogeneity = _compute_homogeneity(classes, margin)
    fine, spectra, classes = (crop_margin(array, margin) for array in (fine, spectra, classes))

    cells = pair.read_cells(cell_window.pad(_SPLINE_RADIUS))
    temporal_change = np.where(classes < 0, np.float32(np.nan), class_changes[:, classes])
    # The bias between the sensors is removed so that it does not count as change.
    target_cells = np.ascontiguousarray(cells.coarse + cells.change - pair.reference.bias)
    spatial_prediction = _evaluate_splines(target_cells, _compute_spline_weights(ratio), ratio)
    coarse_change = crop_margin(cells.change, _SPLINE_RADIUS)
    change = _distribute_residuals(
        temporal_change, spatial_prediction - fine, coarse_change, homogeneity, ratio
    )

    slices = padded_window.to_slices(aligned_window)
    class_plane = np.float32(_CLASS_DISTANCE) * classes[None].astype(np.float32)
    guide = np.concatenate([spectra, class_plane])
    smoothed_change = average_similar_pixels(
        guide[:, *slices], change[:, *slices], radius, SIMILAR_PIXEL_COUNT
    )
    return fine[:, *window.to_slices(aligned_window)] + smoothed_change


def _distribute_residuals(
    temporal_change: Array,
    spatial_change: Array,
    coarse_change: Array,
    homogeneity: Array,
    ratio: int,
) -> Array:
    """Add each cell's residual to `temporal_change`, weighted by the spatial prediction."""

    def normalise_per_cell(weights: Array) -> Array:
        means = upsample_nearest(compute_cell_means(weights, ratio)[:-1], ratio)
        return np.divide(weights, means, out=np.ones_like(weights), where=means > 0)

    cell_residual = coarse_change - compute_cell_means(temporal_change, ratio)[:-1]
    residual = upsample_nearest(cell_residual, ratio)
    error = np.fmax((spatial_change - temporal_change) * np.sign(residual), 0)
    weights = error * homogeneity + np.abs(residual) * (1 - homogeneity)
    weights[np.isnan(temporal_change)] = np.nan
    weights = normalise_per_cell(weights)
    weights = normalise_per_cell(np.where(weights > 10, np.float32(1), weights))
    return temporal_change + weights * residual


@compile_kernel
def _compute_homogeneity(classes: Array, radius: int) -> Array:
    """Return the fraction of valid pixels within `radius` that have the centre pixel's class."""
    height, width = classes.shape[0] - 2 * radius, classes.shape[1] - 2 * radius
    homogeneity = np.zeros((height, width), np.float32)
    # Count of each class in each column of the current window rows. Index 0 counts nodata.
    column_counts = np.zeros((classes.max() + 2, classes.shape[1]), np.int64)
    for row in range(classes.shape[0]):
        for col in range(classes.shape[1]):
            column_counts[classes[row, col] + 1, col] += 1
            if row > 2 * radius:
                column_counts[classes[row - 2 * radius - 1, col] + 1, col] -= 1
        y = row - 2 * radius
        for x in range(width if y >= 0 else 0):
            centre_index = classes[y + radius, x + radius] + 1
            same_class_count, nodata_count = 0, 0
            for col in range(x, x + 2 * radius + 1):
                same_class_count += column_counts[centre_index, col]
                nodata_count += column_counts[0, col]
            if centre_index:
                homogeneity[y, x] = same_class_count / ((2 * radius + 1) ** 2 - nodata_count)
    return homogeneity


@cache
def _compute_spline_weights(ratio: int) -> Array:
    """Return the weight of each knot for each pixel of a cell: (knot rows, knot columns, pixels).

    On a regular grid, a thin plate spline is a fixed linear combination of its knot values.
    """

    def build_lattice(positions: Array) -> Array:
        return np.stack(np.meshgrid(positions, positions, indexing="ij"), axis=-1).reshape(-1, 2)

    def evaluate_basis(points: Array) -> Array:
        squared_distances = np.square(points[:, None] - knots).sum(axis=-1)
        logarithms = np.log(np.where(squared_distances > 0, squared_distances, 1))
        return np.column_stack([0.5 * squared_distances * logarithms, np.ones(len(points)), points])

    size = 2 * _SPLINE_RADIUS + 1
    knots = build_lattice(np.arange(size, dtype=float) - _SPLINE_RADIUS)
    knot_basis = evaluate_basis(knots)
    system = np.vstack([knot_basis, np.pad(knot_basis[:, -3:].T, ((0, 0), (0, 3)))])
    pixel_centres = build_lattice((np.arange(ratio) + 0.5) / ratio - 0.5)
    weights = np.linalg.solve(system, evaluate_basis(pixel_centres).T)
    return np.ascontiguousarray(weights[:-3].reshape(size, size, -1), np.float32)


@compile_kernel
def _evaluate_splines(cells: Array, weights: Array, ratio: int) -> Array:
    """Interpolate the fine pixels of all cells except a margin of `_SPLINE_RADIUS`."""
    size = len(weights)
    band_count = len(cells)
    row_count, column_count = cells.shape[1] - size + 1, cells.shape[2] - size + 1
    pixels = np.empty((band_count, row_count * ratio, column_count * ratio), np.float32)
    cell_pixels = np.empty(ratio * ratio, np.float32)
    for band in range(band_count):
        for row in range(row_count):
            for col in range(column_count):
                cell_pixels[:] = 0
                for dy in range(size):
                    for dx in range(size):
                        knot_value, knot_weights = cells[band, row + dy, col + dx], weights[dy, dx]
                        for index in range(ratio * ratio):
                            cell_pixels[index] += knot_value * knot_weights[index]
                for y in range(ratio):
                    for x in range(ratio):
                        pixels[band, row * ratio + y, col * ratio + x] = cell_pixels[y * ratio + x]
    return pixels
