"""Simulated haze."""

import cv2
import numpy as np

from landlens.array_types import Array


def add_haze(image: Array, rng: np.random.Generator) -> Array:
    """Add haze with a transmission of 0.35 to 0.6 to a uint8 image of shape (3, rows, columns)."""
    knots = rng.uniform(0.35, 0.6, (3, 3)).astype(np.float32)
    transmission = cv2.resize(knots, image.shape[:0:-1], interpolation=cv2.INTER_LINEAR)
    airlight = rng.uniform(195, 240) + rng.uniform(0, 10) * np.array([-1, 0, 1], np.float32)
    hazy = (image - airlight[:, None, None]) * transmission + airlight[:, None, None]
    return np.rint(hazy).astype(np.uint8)
