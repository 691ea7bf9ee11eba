import numpy as np
import pytest

from landlens.orthomosaic.reconstruction.camera_model import convert_to_points
from landlens.orthomosaic.reconstruction.sparse_reconstruction import SparseReconstruction
from landlens.orthomosaic.reconstruction.terrain_model import fit_terrain
from landlens.orthomosaic.reconstruction.tie_points import TieObservations
from tests.orthomosaic.reconstruction.synthetic_cameras import generate_cameras


@pytest.mark.parametrize("relief", [0, 30, -30])
def test_fit_terrain_follows_hill_and_excludes_roofs(relief):
    def compute_elevations(positions):
        return relief * np.exp(-(abs(positions) ** 2) / (2 * 60**2)) + 0.15 * positions.real

    rng, point_count, photo_count = np.random.default_rng(0), 20_000, 150
    positions = rng.uniform(-200, 200, (point_count, 2)) @ [1, 1j]
    roof_heights = np.where((positions.real % 40 < 28) & (positions.imag % 40 < 28), 7, 0)
    noise = rng.normal(0, 0.15, point_count)
    points = convert_to_points(positions, compute_elevations(positions) + roof_heights + noise)
    points[:40, 2] -= rng.uniform(3, 30, 40)
    camera_positions = rng.uniform(-180, 180, (photo_count, 2)) @ [1, 1j]
    expected = compute_elevations(camera_positions)
    centres = convert_to_points(camera_positions, expected + 70)
    reconstruction = SparseReconstruction(
        poses=generate_cameras(rng, centres, np.zeros(photo_count)),
        is_registered=np.ones(photo_count, bool),
        components=np.zeros(photo_count),
        ground_elevations=expected + 4,
        observations=TieObservations(
            np.zeros(point_count, int), np.arange(point_count), points[:, :2], np.ones(point_count)
        ),
        points=points,
        triangulation_angles=np.ones(point_count),
    )
    terrain = fit_terrain(reconstruction, reconstruction.is_registered)
    errors = abs(terrain.interpolate_elevations(camera_positions) - expected)
    assert np.median(errors) < 0.5
    assert errors.max() < 2
