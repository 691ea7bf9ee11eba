"""SIFT keypoints of a photo, cached with the preview image that later stages sample."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from landlens.array_types import Array
from landlens.engine.atomic_files import has_arrays, load_arrays, save_arrays
from landlens.orthomosaic.inputs.photo_metadata import (
    DECODE_ERRORS,
    Photo,
    compute_cache_key,
    downsample_image,
)

# Long sides in pixels. SIFT needs about 250 bytes per pixel in every worker.
_PREVIEW_SIZE = 400
_DETECTION_SIZE_RANGE = (500, 680)
_HIGH_RESOLUTION_SIZE = 1000
_MAX_KEYPOINT_COUNT = 1500
_GRID_COLUMN_COUNT = 8


class Keypoints(NamedTuple):
    """The SIFT keypoints of one photo. Lengths are in units of its long side."""

    # (n, 2) normalised image coordinates.
    image_points: Array
    # (n,) complex numbers: scale * exp(1j * orientation).
    frames: Array
    descriptors: Array
    # Scalar: the pixel size of the image that the detector ran on.
    pixel_size: Array


class KeypointCache(NamedTuple):
    """Keypoints and previews on disk, by photo.

    High-resolution keypoints cost several times as much and are used for weakly matched photos.
    """

    directory: Path

    def extract_keypoints(self, photo: Photo, high_resolution: bool = False) -> bool:
        """Detect and cache the keypoints of `photo`. Return False if it cannot be decoded."""
        path = self._get_path(photo, high_resolution)
        if has_arrays(path):
            return True
        if high_resolution:
            size, max_count = _HIGH_RESOLUTION_SIZE, 2 * _MAX_KEYPOINT_COUNT
        else:
            # SIFT upsamples its input by 2, so a third of the resolution loses little.
            size = int(np.clip(photo.long_side * 0.32, *_DETECTION_SIZE_RANGE))
            max_count = _MAX_KEYPOINT_COUNT
        try:
            image = photo.decode_image(size)
        except DECODE_ERRORS:
            return False
        keypoints = _detect_keypoints(image, max_count)
        preview = downsample_image(image, photo.compute_scaled_size(_PREVIEW_SIZE))
        save_arrays(path, preview=preview, **keypoints._asdict())
        return True

    def load_keypoints(self, photo: Photo, high_resolution: bool) -> Keypoints:
        return Keypoints(*load_arrays(self._get_path(photo, high_resolution), *Keypoints._fields))

    def load_preview(self, photo: Photo) -> Array:
        """Return a downsampled (rows, columns, 3) uint8 copy of `photo`."""
        return load_arrays(self._get_path(photo, high_resolution=False), "preview")[0]

    def _get_path(self, photo: Photo, high_resolution: bool) -> Path:
        suffix = ".high.npz" if high_resolution else ".npz"
        return self.directory / f"{compute_cache_key(photo.name)}{suffix}"


def rank_within_groups(groups: Array, values: Array) -> Array:
    """Return the zero-based ascending rank of each value among those with the same group."""
    order = np.lexsort((values, groups))
    ranks = np.empty(len(order), int)
    ranks[order] = np.arange(len(order)) - np.searchsorted(groups[order], groups[order])
    return ranks


def _detect_keypoints(image: Array, max_count: int) -> Keypoints:
    grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
    # Without a contrast stretch, dark or hazy scenes have no response above the threshold.
    low, high = np.percentile(grey[::4, ::4], (1, 99))
    lookup_table = ((np.arange(256) - low) / max(high - low, 16)).clip(0, 1) ** 0.75
    grey = cv2.LUT(grey, (255 * lookup_table).astype(np.uint8))
    sift = cv2.SIFT.create(max_count * 4 // 3, contrastThreshold=0.02, enable_precise_upscale=True)
    detections, descriptors = sift.detectAndCompute(grey, None)
    long_side = max(grey.shape)
    table = np.array([(*k.pt, k.size, k.angle, k.response) for k in detections]).reshape(-1, 5)
    selected = _select_per_cell(
        table[:, :2] * (_GRID_COLUMN_COUNT / long_side), table[:, 4], max_count
    )
    table = table[selected]
    return Keypoints(
        (table[:, :2] + 0.5 - np.array(grey.shape[::-1]) / 2) / long_side,
        table[:, 2] / long_side * np.exp(-1j * np.radians(table[:, 3])),
        descriptors[selected].astype(np.uint8) if detections else np.zeros((0, 128), np.uint8),
        np.array(1 / long_side),
    )


def _select_per_cell(cell_coordinates: Array, responses: Array, max_count: int) -> Array:
    """Return keypoint indices by rank in their grid cell, so that no textured area dominates."""
    cell_indices = cell_coordinates.astype(int) @ np.array([1, _GRID_COLUMN_COUNT + 1])
    return np.argsort(rank_within_groups(cell_indices, -responses), kind="stable")[:max_count]
