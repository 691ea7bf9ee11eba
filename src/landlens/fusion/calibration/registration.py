"""The sub-pixel offset of each fine image from the images around it.

Acquisitions from different orbits and sensors are offset by a fraction of a pixel. A prediction
would inherit the offset of its references, which is independent of that of any other date.
"""

from __future__ import annotations

import datetime
from collections.abc import Sequence
from functools import partial
from itertools import pairwise

import numpy as np

from landlens.array_types import Array
from landlens.engine.block_engine import BlockEngine
from landlens.fusion.coarse_grid import apply_gaussian_filter
from landlens.fusion.inputs.image_pairs import FineImage
from landlens.geometry.grid import Window

# Fewer images do not define a consensus.
_MIN_IMAGE_COUNT = 4
# The number of images on each side that define the consensus, so that errors do not accumulate.
_CONSENSUS_RADIUS = 6
# A linear correction is not valid for a larger offset, in pixels.
_MAX_OFFSET = 0.5
_MIN_CLEAR_FRACTION = 0.3
_HIGH_PASS_SIGMA = 1.5
_ITERATION_COUNT = 4


def estimate_offsets(
    engine: BlockEngine, images: Sequence[FineImage], windows: Sequence[Window]
) -> dict[datetime.date, Array]:
    """Return the offset of each clear image, as coefficients of `compute_gradients`."""
    images = [image for image in images if image.clear_fraction >= _MIN_CLEAR_FRACTION]
    if len(images) < _MIN_IMAGE_COUNT:
        return {}
    estimate = partial(_estimate_relative_offset, windows)
    steps = engine.map_items("Registering", estimate, list(pairwise(images)))
    positions = np.cumsum([np.zeros(2), *steps], axis=0)
    offsets = {}
    for index, image in enumerate(images):
        nearby = positions[max(index - _CONSENSUS_RADIUS, 0) : index + _CONSENSUS_RADIUS + 1]
        offsets[image.date] = (positions[index] - nearby.mean(axis=0)).clip(
            -_MAX_OFFSET, _MAX_OFFSET
        )
    return offsets


def compute_gradients(values: Array) -> tuple[Array, Array]:
    """Return central differences along rows and columns, without a margin of one pixel."""
    half = np.float32(0.5)
    return (
        half * (values[:, 2:, 1:-1] - values[:, :-2, 1:-1]),
        half * (values[:, 1:-1, 2:] - values[:, 1:-1, :-2]),
    )


def _estimate_relative_offset(windows: Sequence[Window], images: Sequence[FineImage]) -> Array:
    """Regress the high-pass difference of two images on their gradients, ignoring real change."""
    samples = []
    for window in windows:
        first, second = (
            image.standardise(image.read(window.pad(1))).mean(axis=0, keepdims=True)
            for image in images
        )
        planes = np.concatenate(
            [*compute_gradients((first + second) / 2), (second - first)[:, 1:-1, 1:-1]]
        )
        planes[:, np.isnan(planes.sum(axis=0))] = np.nan
        planes -= apply_gaussian_filter(planes, _HIGH_PASS_SIGMA)
        samples.append(planes[:, np.isfinite(planes[0])])
    sample = np.hstack(samples).astype(float)
    gradients, differences, offset = sample[:2], sample[2], np.zeros(2)
    if not differences.any():
        return offset
    for _ in range(_ITERATION_COUNT):
        squared_residuals = np.square(differences - offset @ gradients)
        weighted = gradients / (squared_residuals + 4 * np.median(squared_residuals) + 1e-12)
        offset = np.linalg.lstsq(weighted @ gradients.T, weighted @ differences, rcond=None)[0]
    return offset
