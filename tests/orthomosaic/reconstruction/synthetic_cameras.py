"""Cameras with a distorting lens and a small random tilt."""

import numpy as np

from landlens.orthomosaic.reconstruction.camera_model import CameraPoses, compute_rotation_matrices

INTRINSICS = np.array([0.66, 0.003, -0.002, -0.08, 0.02, 0.001])


def generate_cameras(rng, centres, headings):
    count = len(centres)
    nadir = CameraPoses.from_angles(centres, headings, np.full(count, -90.0), np.ones(count))
    rotations = compute_rotation_matrices(rng.normal(0, 0.015, (count, 3))) @ nadir.rotations
    return CameraPoses(rotations, centres, np.tile(INTRINSICS, (count, 1)))
