"""The A3CLNN method. Only training requires PyTorch."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from landlens.array_types import Array
from landlens.geometry.grid import Window
from landlens.io.backend import Pixels
from landlens.landcover.inputs import InputWindow
from landlens.landcover.methods.base import (
    FittedClassifier,
    FoldSchedule,
    LandCoverMethod,
    ModelFunction,
)
from landlens.landcover.methods.ensemble_estimator import fit_spectral_projection, normalise_spectra
from landlens.landcover.parameters import DEFAULT_STEP_COUNT
from landlens.landcover.pixel_sampler import evaluate_at_positions
from landlens.models.model import Model
from landlens.training.parameters import TrainerOptions

# The windows of one tile form a batch, for which the first layer is computed once.
_TILE_SIZE = 16
# (row, column) offsets, nearest first.
_NEIGHBOUR_OFFSETS = ((0, -1), (0, 1), (-1, 0), (1, 0), (-1, -1), (-1, 1), (1, -1), (1, 1))
_DESCRIPTION = (
    "Dual-channel A3CLNN (Li et al. 2022): convolutional LSTMs with spectral, spatial and "
    "multiscale attention, on windows of principal components and height."
)


@dataclass(frozen=True)
class A3CLNNClassifier:
    """Applies the network to tiles of `tile_size` pixels."""

    run_model: ModelFunction
    window_size: int
    tile_size: int

    @property
    def halo(self) -> int:
        return _compute_halo(self.window_size)

    def predict_probabilities(self, pixels: InputWindow, pixel_mask: Array) -> Array:
        radius, extent, size = self.window_size // 2, pixels.window, self.tile_size
        inputs = [
            _fill_nodata(bands, radius)
            for bands in (pixels.spectra, pixels.height)
            if len(bands.values)
        ]
        # Tiles are aligned with the scene, so a pixel's batch is independent of the block.
        corners = np.unique((np.argwhere(pixel_mask) + extent[:2]) // size, axis=0) * size
        probabilities = np.empty(0, np.float32)
        for row, col in corners.tolist():
            tile = Window(row, col, size, size)
            tile_inputs = (_crop_with_nan(values, extent, tile.pad(radius)) for values in inputs)
            output = self.run_model(*tile_inputs)[0][0]
            if not probabilities.size:
                probabilities = np.zeros((len(output), *extent.shape), np.float32)
            overlap = tile.intersect(extent)
            probabilities[:, *overlap.to_slices(extent)] = output[:, *overlap.to_slices(tile)]
        return probabilities


class A3CLNNMethod(LandCoverMethod):
    """Trains the network of `landlens.networks.landcover.a3clnn`."""

    # A fold takes as long to train as the final model, so only one is evaluated.
    fold_schedule = FoldSchedule(3, 1)
    uses_device = True

    @property
    def default_buffer(self) -> int:
        return _compute_halo(self.parameters.window)

    def fit(self, sample_mask: Array, class_indices: Array, name: str) -> FittedClassifier:
        from landlens.training.onnx_export import export_network
        from landlens.training.tasks.landcover import train_a3clnn

        parameters, spectra = self.parameters, self.features.spectra[sample_mask]
        projection = fit_spectral_projection(spectra, class_indices, parameters.components)
        windows = evaluate_at_positions(
            self.context,
            "Reading windows",
            self.scene,
            self.samples.positions[sample_mask],
            [partial(_extract_windows, projection, parameters.window)],
            halo=_compute_halo(parameters.window),
        )
        options = {
            **parameters.network_options,
            "bands": spectra.shape[1],
            "components": windows[0].shape[1],
            "height_bands": windows[1].shape[1],
            "classes": int(class_indices.max()) + 1,
            "tile": _TILE_SIZE,
            "compress_heights": True,
        }
        checkpoint_directory = self.context.cache_directory / name
        network, histories = train_a3clnn(
            options,
            projection,
            windows,
            class_indices,
            checkpoint_directory,
            **self._build_trainer_options(),
        )
        return FittedClassifier(
            A3CLNNClassifier(network.run, parameters.window, _TILE_SIZE),
            partial(export_network, network),
            _DESCRIPTION,
            options,
            [chart for history in histories for chart in history.build_charts()],
        )

    @staticmethod
    def load_classifier(model: Model, smooth: bool) -> A3CLNNClassifier | None:
        match model.card.architecture_version, model.card.architecture_options:
            case 1, {"window": int(window_size), "tile": int(tile_size)}:
                return A3CLNNClassifier(model.run, window_size, tile_size)
        return None

    def _build_trainer_options(self) -> TrainerOptions:
        steps, minutes = self.parameters.steps, self.parameters.minutes
        fit_count = 2 if self.parameters.validate else 1
        return {
            "steps": steps if minutes else steps or DEFAULT_STEP_COUNT,
            "minutes": minutes and minutes / fit_count,
            "seed": self.parameters.seed,
            "device": self.parameters.device,
            "workers": self.context.workers,
            "quiet": self.context.quiet,
        }


def _compute_halo(window_size: int) -> int:
    """Return the window radius plus the equal radius from which nodata is filled."""
    return window_size - 1


def _extract_windows(
    projection: Array, size: int, pixels: InputWindow, indices: tuple[Array, Array]
) -> list[Array]:
    """Return the spectral components and the heights, each as (pixels, bands, size, size)."""
    spectra, height = (_fill_nodata(bands, size // 2) for bands in (pixels.spectra, pixels.height))
    normalised = normalise_spectra(spectra.reshape(len(spectra), pixels.window.size).T)
    components = (normalised @ projection[:-1] + projection[-1]).T
    top_rows, left_cols = (centres - size // 2 for centres in indices)
    return [
        sliding_window_view(planes, (size, size), (1, 2))[:, top_rows, left_cols].swapaxes(0, 1)
        for planes in (components.reshape(len(components), *pixels.window.shape), height)
    ]


def _fill_nodata(pixels: Pixels, radius: int) -> Array:
    """Replace each invalid pixel by a valid one within `radius`, or by NaN if there is none."""
    values, valid = pixels
    if valid.all() or not len(values):
        return values
    source_indices = np.where(valid, np.arange(valid.size).reshape(valid.shape), -1)
    for _ in range(radius):
        shifted = sliding_window_view(np.pad(source_indices, 1, constant_values=-1), valid.shape)
        for dy, dx in _NEIGHBOUR_OFFSETS:
            source_indices = np.where(source_indices < 0, shifted[1 + dy, 1 + dx], source_indices)
    filled = values.reshape(len(values), -1).take(source_indices, axis=1)
    np.copyto(filled, np.nan, where=source_indices < 0)
    return filled


def _crop_with_nan(values: Array, extent: Window, window: Window) -> Array:
    """Return `window` of `values` as a batch of one image, with NaN outside their `extent`."""
    batch = np.full((1, len(values), *window.shape), np.nan, np.float32)
    overlap = window.intersect(extent)
    batch[0, :, *overlap.to_slices(window)] = values[:, *overlap.to_slices(extent)]
    return batch
