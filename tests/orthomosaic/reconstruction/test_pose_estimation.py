import itertools
from pathlib import Path

import numpy as np
import pytest

from landlens.geometry.crs import LONLAT, parse_crs
from landlens.geometry.local_frame import LocalFrame
from landlens.orthomosaic.inputs.flight_dataset import PhotoExclusionLog
from landlens.orthomosaic.inputs.photo_metadata import Photo
from landlens.orthomosaic.inputs.pose_priors import PosePriors
from landlens.orthomosaic.matching.feature_matcher import (
    PairMatch,
    convert_image_points_to_complex,
)
from landlens.orthomosaic.reconstruction.camera_model import convert_to_points, convert_to_positions
from landlens.orthomosaic.reconstruction.pose_estimation import estimate_poses
from landlens.orthomosaic.reconstruction.terrain_model import fit_terrain
from tests.orthomosaic.reconstruction.synthetic_cameras import generate_cameras


def compute_elevations(positions):
    slope = 0.08 * positions.real * np.exp(-abs(positions) / 300)
    return slope + 6 * np.sin(positions.imag / 45)


def generate_pair_matches(rng, poses, points):
    """Return noisy matches of neighbouring cameras, and one false pair."""
    positions = poses.positions
    projections = [
        poses[index].project_points(points) + rng.normal(0, 3e-4, (len(points), 2))
        for index in range(len(positions))
    ]
    is_visible = [(abs(projection) < (0.5, 0.33)).all(axis=1) for projection in projections]
    pairs = []
    for i, j in itertools.combinations(range(len(positions)), 2):
        indices = np.flatnonzero(is_visible[i] & is_visible[j])
        if abs(positions[i] - positions[j]) < 35 and len(indices) > 9:
            image_points = np.stack([projections[i][indices], projections[j][indices]], axis=1)
            factor, translation = np.polyfit(*convert_image_points_to_complex(image_points).T, 1)
            ids = np.column_stack([indices, indices])
            pairs.append(PairMatch(i, j, factor, translation, ids, image_points, 1 / 500))
    false_pair = pairs[0]._replace(
        first_index=2,
        second_index=24,
        keypoint_ids=pairs[0].keypoint_ids[:12] + 10**6,
        image_points=pairs[0].image_points[:12],
    )
    return [*pairs, false_pair]


@pytest.mark.parametrize(("strip_count", "strip_length", "max_error"), [(1, 90, 1.5), (5, 9, 0.8)])
def test_estimate_poses_does_not_drift_over_hills(strip_count, strip_length, max_error):
    rng, photo_count = np.random.default_rng(2), strip_count * strip_length
    positions = (28 * np.arange(strip_count)[:, None] + 15j * np.arange(strip_length)).ravel()
    headings = np.repeat(np.pi * np.arange(strip_count), strip_length)
    true_poses = generate_cameras(rng, convert_to_points(positions, 70), headings)
    extent = 28 * strip_count + 25, 15 * strip_length + 20
    features = rng.uniform(-50, extent, (60 * photo_count, 2)) @ [1, 1j]
    roof_heights = np.where((features.real % 30 < 14) & (features.imag % 30 < 14), 7, 0)
    points = convert_to_points(features, compute_elevations(features) + roof_heights)
    pair_matches = generate_pair_matches(rng, true_poses, points)

    gps_positions = positions + rng.normal(0, 1, (photo_count, 2)) @ [1, 1j]
    gps_positions[7] += 80
    frame = LocalFrame(parse_crs(32633), 500_000 + 5_000_000j)
    photos = [
        Photo(str(index), Path(), 1500, 1000, "", 0.66, lon, lat, relative_altitude_m=70, pitch=-90)
        for index, (lon, lat) in enumerate(zip(*frame.to_map(gps_positions, LONLAT), strict=True))
    ]
    priors = PosePriors.from_photos(photos, None, PhotoExclusionLog())
    reconstruction = estimate_poses(priors, pair_matches)
    offset = priors.frame.origin - frame.origin
    assert abs(reconstruction.poses.positions + offset - positions).max() < max_error

    terrain = fit_terrain(reconstruction, reconstruction.is_registered)
    image_points = np.tile((0.2, 0.1), (photo_count, 1))
    estimated = convert_to_positions(terrain.back_project(reconstruction.poses, image_points))
    elevations = np.zeros(photo_count)
    for _ in range(9):
        expected = convert_to_positions(true_poses.back_project(image_points, elevations))
        elevations = compute_elevations(expected)
    assert np.median(abs(estimated + offset - expected)) < 1
