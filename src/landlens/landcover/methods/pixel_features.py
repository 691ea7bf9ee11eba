"""The spectra and height features of the training pixels."""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

from landlens.array_types import Array
from landlens.engine.block_engine import BlockEngine
from landlens.landcover.inputs import ClassificationScene, InputWindow
from landlens.landcover.methods.height_features import compute_height_features
from landlens.landcover.pixel_sampler import PixelSamples, evaluate_at_positions


class PixelFeatures(NamedTuple):
    """Arrays with one row per pixel. An absent input has zero columns."""

    spectra: Array
    height_features: Array
    has_height: Array


def read_pixel_features(
    engine: BlockEngine, scene: ClassificationScene, samples: PixelSamples, radii: tuple[int, ...]
) -> PixelFeatures:
    """Read the features of `samples`, with the height texture in windows of `radii`, if any."""
    columns = evaluate_at_positions(
        engine,
        "Reading samples",
        scene,
        samples.positions,
        [partial(_extract_features, radii)],
        halo=max(radii, default=0),
    )
    return PixelFeatures(*columns)


def _extract_features(
    radii: tuple[int, ...], pixels: InputWindow, indices: tuple[Array, Array]
) -> PixelFeatures:
    height = compute_height_features(pixels.height, radii) if radii else pixels.height.values
    return PixelFeatures(
        pixels.spectra.values[:, *indices].T, height[:, *indices].T, pixels.height.valid[indices]
    )
