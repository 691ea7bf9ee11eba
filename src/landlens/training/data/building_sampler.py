"""Augmented training windows and their target channels for the building networks."""

from __future__ import annotations

from collections.abc import Sequence

import cv2
import numpy as np

from landlens.array_types import Array
from landlens.training.data.building_augmentation import (
    apply_photometric_augmentation,
    blend_images,
    randomise_colour,
    recolour_roofs,
    simulate_pavement,
    simulate_sheet_roofs,
)
from landlens.training.data.labelled_scene import LabelledScene, TrainingSample
from landlens.training.data.window_sampler import GeometricAugmentation, WindowSampler

_DEFAULT_AUGMENTATION = GeometricAugmentation(
    0.65, 45, scale_range=(0.68, 1.4), labels_reflection=True
)
# Strong magnification simulates warehouses, which rural training sites lack.
_ZOOM_AUGMENTATION = GeometricAugmentation(1, 45, scale_range=(1.4, 2.6), labels_reflection=True)
_ZOOM_PROBABILITY = 0.06
_FOREGROUND_PROBABILITY = 0.45
_COPY_PASTE_PROBABILITY = 0.25
_RECOLOUR_PROBABILITY = 0.3
_PAVEMENT_PROBABILITY = 0.2
# A binary mask has no boundary between touching roofs, so its interior is unreliable for that loss.
_MASK_INTERIOR_BOUNDARY_WEIGHT = 0.25
_CROSS_KERNEL = cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))


class BuildingSampler:
    """Samples windows with sites balanced: ten times the area gives twice the windows.

    `site_names` holds the site of each scene.
    """

    def __init__(
        self, scenes: Sequence[LabelledScene], site_names: Sequence[str], window_size: int
    ) -> None:
        pixel_counts = np.array([scene.grid.window.size for scene in scenes], float)
        site_indices = np.unique(site_names, return_inverse=True)[1]
        site_pixel_counts = np.bincount(site_indices, pixel_counts)[site_indices]
        scene_weights = (pixel_counts / site_pixel_counts**0.7).tolist()
        self._default_sampler, self._zoom_sampler = (
            WindowSampler(scenes, augmentation, _FOREGROUND_PROBABILITY, scene_weights)
            for augmentation in (_DEFAULT_AUGMENTATION, _ZOOM_AUGMENTATION)
        )
        self.window_size = window_size

    def sample_example(self, rng: np.random.Generator) -> tuple[Array, Array]:
        """Return an image in [0, 255] and its targets, both (rows, columns, channels)."""
        image, targets = self._sample_window(rng)
        roof_mask = np.ascontiguousarray(targets[..., 0])
        if rng.random() < _PAVEMENT_PROBABILITY:
            image = simulate_pavement(image, roof_mask, rng)
        if (selector := rng.random()) < _COPY_PASTE_PROBABILITY:
            image, targets = self._paste_roofs(image, targets, rng)
        elif selector < _COPY_PASTE_PROBABILITY + _RECOLOUR_PROBABILITY:
            augment_roofs = simulate_sheet_roofs if rng.random() < 0.4 else recolour_roofs
            image = augment_roofs(image, roof_mask, rng)
        return apply_photometric_augmentation(image, rng) * 255, targets

    def _sample_window(self, rng: np.random.Generator) -> tuple[Array, Array]:
        sampler = self._zoom_sampler if rng.random() < _ZOOM_PROBABILITY else self._default_sampler
        sample = sampler.sample_window(rng, self.window_size)
        return (sample.images[0] / 255).clip(0, 1), compute_building_targets(sample)

    def _paste_roofs(
        self, image: Array, targets: Array, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """Paste roofs from a second window, which decorrelates roofs from their background."""
        donor_image, donor_targets = self._sample_window(rng)
        count, components = cv2.connectedComponents((donor_targets[..., 0] > 0.5).view(np.uint8))
        is_selected = rng.random(count) < 0.6
        is_selected[0] = False
        # The border includes eaves and shadow, so that the paste edge is not the roof boundary.
        border_kernel = np.ones((2 * int(rng.integers(0, 4)) + 1,) * 2, np.uint8)
        selection_mask = is_selected[np.asarray(components, int)].astype(np.float32)
        alpha = cv2.blur(cv2.dilate(selection_mask, border_kernel), (3, 3))
        image = blend_images(image, randomise_colour(donor_image, rng), alpha)
        return image, blend_images(targets, donor_targets, alpha)


def compute_building_targets(sample: TrainingSample) -> Array:
    """Return (rows, columns, 4): interior, boundary, interior weight and boundary weight."""
    has_instance_ids = sample.labels.dtype == np.int32
    interior = (sample.labels > 0 if has_instance_ids else sample.labels).astype(np.float32)
    codes = (sample.labels if has_instance_ids else interior > 0.5).astype(np.float32)
    edges = cv2.morphologyEx(codes, cv2.MORPH_GRADIENT, _CROSS_KERNEL) > 0
    boundary = np.maximum(edges, 0.5 * cv2.dilate(edges.astype(np.float32), _CROSS_KERNEL))
    interior_weight = boundary_weight = sample.valid.astype(np.float32)
    if not has_instance_ids:
        uncertainty = np.where(boundary == 0, (1 - _MASK_INTERIOR_BOUNDARY_WEIGHT) * interior, 0)
        boundary_weight = interior_weight * (1 - uncertainty)
    return cv2.merge([interior, boundary, interior_weight, boundary_weight])
