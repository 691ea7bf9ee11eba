"""Images with their labels, read by window."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from landlens.array_types import Array
from landlens.errors import InputError
from landlens.geometry.grid import Grid, Window
from landlens.geometry.sampling import sample_windows
from landlens.io.labels.reader import read_label_codes
from landlens.io.source import Source
from landlens.numerics.integers import ceil_divide

_SCENE_CACHE_BYTES = 1 << 30
_MAX_STATISTICS_SCENES = 64


class TrainingSample(NamedTuple):
    """One window of a scene, in OpenCV's channels-last layout."""

    # Each is (rows, columns, bands), in physical units.
    images: tuple[Array, ...]
    # (rows, columns). A binary mask is uint8, or float32 after warping; other codes are int32.
    labels: Array
    # True where every image has data and the pixel is labelled.
    valid: Array


@dataclass(frozen=True, eq=False)
class LabelledScene:
    """Images and their labels, all resampled to `grid` on reading."""

    name: str
    grid: Grid
    images: tuple[Source, ...]
    labels: Source
    # Maps each labelled value to 0 or 1. With None, the label codes are returned unchanged.
    binary_encoding: Mapping[int, int] | None = None
    cached_sample: TrainingSample | None = field(default=None, repr=False)

    def read(self, window: Window) -> TrainingSample:
        """Read a window inside the grid. The arrays may be views, and must not be modified."""
        if self.cached_sample is not None:
            slices = window.to_slices(self.grid.window)
            cached_images, labels, valid = self.cached_sample
            cropped_images = tuple(image[slices] for image in cached_images)
            return TrainingSample(cropped_images, labels[slices], valid[slices])
        labels, valid = self.read_labels(window)
        images = []
        for source in self.images:
            read_pixels = source.read if source.is_scaled else source.read_stored
            values, image_valid = read_pixels(self.grid, window, "bilinear")
            dtype = values.dtype if values.dtype in (np.uint8, np.uint16) else np.float32
            images.append(np.ascontiguousarray(np.moveaxis(values, 0, -1), dtype))
            valid = valid & image_valid
        return TrainingSample(tuple(images), labels, valid)

    def read_labels(self, window: Window) -> tuple[Array, Array]:
        """Return the labels and their validity mask, without reading the images."""
        if self.cached_sample is not None:
            return self.read(window)[1:]
        codes, valid = read_label_codes(self.labels, self.grid, window)
        if self.binary_encoding is None:
            return codes.astype(np.int32), valid
        foreground_values = [value for value, label in self.binary_encoding.items() if label]
        foreground = np.isin(codes, foreground_values)
        return foreground.view(np.uint8), valid & np.isin(codes, list(self.binary_encoding))

    def count_foreground_pixels(self) -> int:
        """Count the nonzero labels. Grids over 24,000 pixels on a side are sampled."""
        samples = map(self.read_labels, sample_windows(self.grid, 2048, 12))
        return sum(int((valid & (labels != 0)).sum()) for labels, valid in samples)

    def crop(self, window: Window, name: str) -> LabelledScene:
        """Return the scene within `window`, under a new `name`."""
        cached_sample = None if self.cached_sample is None else self.read(window)
        return replace(self, name=name, grid=self.grid.crop(window), cached_sample=cached_sample)

    def compute_fingerprint(self) -> str:
        sources = (*self.images, self.labels)
        return repr([self.grid, *(source.compute_fingerprint() for source in sources)])


def cache_scenes(scenes: Sequence[LabelledScene]) -> list[LabelledScene]:
    """Read as many scenes into memory as fit in 1 GiB. The others are read on demand."""
    available_bytes, result = _SCENE_CACHE_BYTES, []
    for scene in scenes:
        band_count = sum(image.band_count for image in scene.images)
        max_bytes = scene.grid.window.size * (4 * band_count + 5)
        if scene.cached_sample is None and max_bytes <= available_bytes:
            sample = scene.read(scene.grid.window)
            arrays = (*sample.images, sample.labels, sample.valid)
            available_bytes -= sum(array.nbytes for array in arrays)
            scene = replace(scene, cached_sample=sample)
        result.append(scene)
    return result


def compute_band_statistics(scenes: Sequence[LabelledScene]) -> dict[str, list[float]]:
    """Estimate `ModelCard.normalisation`: each band's "mean" and "deviation" over all images."""
    sampled_scenes = scenes[:: ceil_divide(len(scenes), _MAX_STATISTICS_SCENES)]
    count_per_axis = 3 if len(sampled_scenes) > 8 else 8
    samples = (
        scene.read(window)
        for scene in sampled_scenes
        for window in sample_windows(scene.grid, 64, count_per_axis)
    )
    pixels = np.concatenate(
        [image[sample.valid][::3] for sample in samples for image in sample.images]
    )
    if not len(pixels):
        raise InputError("No labelled pixel has image data. Check that labels and images overlap.")
    mean, deviation = pixels.mean(axis=0, dtype=float), pixels.std(axis=0, dtype=float)
    return {"mean": mean.tolist(), "deviation": np.where(deviation > 0, deviation, 1).tolist()}
