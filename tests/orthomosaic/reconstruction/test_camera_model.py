import cv2
import numpy as np
import pytest

from tests.orthomosaic.reconstruction.synthetic_cameras import INTRINSICS, generate_cameras


@pytest.fixture
def pose():
    return generate_cameras(np.random.default_rng(0), np.array([[3.0, 4, 60]]), np.array([0.7]))[0]


@pytest.fixture
def points():
    return np.random.default_rng(1).uniform(-25, 25, (50, 3)) * [1, 1, 0.3]


def test_project_points_matches_opencv(pose, points):
    focal_length, cx, cy, k1, k2, k3 = INTRINSICS
    matrix = np.array([[focal_length, 0, cx], [0, focal_length, cy], [0, 0, 1]])
    rotation, translation = cv2.Rodrigues(pose.rotations)[0], -pose.rotations @ pose.centres
    distortion = np.array([k1, k2, 0, 0, k3])
    expected, _ = cv2.projectPoints(points, rotation, translation, matrix, distortion)
    assert pose.project_points(points) == pytest.approx(expected[:, 0])


def test_back_project_inverts_projection(pose, points):
    recovered = pose.back_project(pose.project_points(points), points[:, 2])
    assert recovered == pytest.approx(points, abs=1e-4)
