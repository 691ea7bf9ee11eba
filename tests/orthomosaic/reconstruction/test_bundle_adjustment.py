import numpy as np
import pytest

from landlens.orthomosaic.reconstruction.bundle_adjustment import _compute_jacobians
from landlens.orthomosaic.reconstruction.camera_model import CameraPoses, compute_rotation_matrices
from tests.orthomosaic.reconstruction.synthetic_cameras import generate_cameras


def test_compute_jacobians_matches_finite_differences():
    rng = np.random.default_rng(1)
    poses = generate_cameras(rng, rng.normal((0, 0, 50), 3, (5, 3)), rng.uniform(-3, 3, 5))
    points = rng.uniform(-15, 15, (5, 3))
    jacobian = np.dstack(_compute_jacobians(poses, points))
    for column, step in enumerate(1e-7 * np.eye(15)):
        rotations = compute_rotation_matrices(step[None, :3]) @ poses.rotations
        perturbed = CameraPoses(rotations, poses.centres + step[3:6], poses.intrinsics + step[6:12])
        difference = perturbed.project_points(points + step[12:]) - poses.project_points(points)
        assert jacobian[..., column] == pytest.approx(difference / 1e-7, abs=1e-5)
