"""Motion blur of a photo: predicted from speed and exposure time, then verified in the image."""

from __future__ import annotations

import numpy as np

from landlens.array_types import Array
from landlens.orthomosaic.reconstruction.camera_model import convert_to_points, convert_to_positions
from landlens.orthomosaic.reconstruction.scene_model import SceneModel
from landlens.restoration.filters.deblur import (
    MAX_BLUR_LENGTH,
    MIN_BLUR_LENGTH,
    PATCH_SIZE,
    MotionBlur,
    estimate_blur,
)

# Over a longer interval between photos, the track does not determine the speed.
_MAX_INTERVAL_S = 20


def predict_blurs(scene: SceneModel, photo_index: int) -> list[MotionBlur]:
    """Return candidate blurs from the velocity tags, or else from both adjacent track segments."""
    photo, pose = scene.photos[photo_index], scene.poses[photo_index]
    velocities = [photo.velocity]
    if not np.isfinite(photo.velocity):
        velocities = [
            complex(convert_to_positions(scene.poses.centres[index] - pose.centres)) / interval
            for index in (photo_index - 1, photo_index + 1)
            if index in scene.used_indices
            and 0 < (interval := abs(scene.photos[index].time_s - photo.time_s)) < _MAX_INTERVAL_S
        ]
    nadir = scene.terrain.compute_surface_points(pose.positions)
    displaced = nadir + convert_to_points(np.array(velocities, complex) * photo.exposure_s, 0)
    offsets = (pose.project_points(displaced) - pose.project_points(nadir)) * photo.long_side
    blurs = [
        MotionBlur(float(np.hypot(x, y)), float(np.degrees(np.arctan2(-y, x)))) for x, y in offsets
    ]
    return [blur for blur in blurs if MIN_BLUR_LENGTH <= blur.length <= MAX_BLUR_LENGTH]


def verify_blur(image: Array, candidates: list[MotionBlur]) -> MotionBlur | None:
    """Return the blur near `candidates` that the spectrum of `image` shows, or None.

    A drone that stops for each photo has no blur, whatever its mean speed.
    """
    height, width = image.shape[:2]
    if not candidates or min(height, width) < PATCH_SIZE:
        return None
    patches = [
        image[row : row + PATCH_SIZE, column : column + PATCH_SIZE, 1]
        for row in np.linspace(0, height - PATCH_SIZE, 4).astype(int)
        for column in np.linspace(0, width - PATCH_SIZE, 5).astype(int)
    ]
    # Timestamps have a resolution of one second, so speeds from the track are approximate.
    min_length = max(min(candidates).length / 1.5, 1.1 * MIN_BLUR_LENGTH)
    max_length = min(max(candidates).length * 1.5, MAX_BLUR_LENGTH)
    angles = [blur.angle + offset for blur in candidates for offset in (-4, 0, 4)]
    return estimate_blur(patches, np.geomspace(min_length, max_length, 9), angles)
