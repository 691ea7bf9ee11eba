from dataclasses import replace

import numpy as np
import pytest

from landlens import InputError
from landlens.orthomosaic.inputs.flight_dataset import open_flight_dataset
from landlens.orthomosaic.inputs.pose_priors import PosePriors
from landlens.orthomosaic.matching.pair_selection import match_photos
from landlens.orthomosaic.matching.sift_features import KeypointCache
from landlens.orthomosaic.reconstruction.consistency_checks import (
    validate_axis_order,
    validate_control_transform,
    validate_gps_residuals,
    validate_mark_scatter,
)
from landlens.orthomosaic.reconstruction.ground_control import PolynomialTransform
from landlens.orthomosaic.reconstruction.pose_estimation import estimate_poses
from landlens.workflow.job_context import JobContext


@pytest.fixture(scope="module")
def matched_flight(photos):
    with JobContext("mosaic", None, inputs={}, settings={}, outputs=[]) as context:
        usable_photos, log = open_flight_dataset(photos.directory).read_photos(context)
        cache = KeypointCache(context.cache_directory)
        assert all(map(cache.extract_keypoints, usable_photos))
        priors = PosePriors.from_photos(usable_photos, None, log)
        return priors, match_photos(context, cache, priors)


def test_validate_axis_order_rejects_swapped_coordinates(matched_flight):
    priors, pair_matches = matched_flight
    swapped = 1.46 * priors.positions.imag + 0.68j * priors.positions.real
    with pytest.raises(InputError, match="mirror image"):
        validate_axis_order(replace(priors, positions=swapped), pair_matches)


def test_validate_gps_residuals_rejects_shuffled_positions(matched_flight):
    priors, pair_matches = matched_flight
    shuffled = replace(priors, positions=np.random.default_rng(0).permutation(priors.positions))
    with pytest.raises(InputError, match="each position belongs to its photo"):
        validate_gps_residuals(shuffled, estimate_poses(shuffled, pair_matches))


def test_validate_control_transform_accepts_translation_and_rejects_scaling(matched_flight):
    priors, _ = matched_flight
    translation = PolynomialTransform(coefficients=(300,))
    validate_control_transform(priors, priors.has_position, translation, point_count=1)
    scaling = PolynomialTransform("similarity", coefficients=np.array([0, 2]))
    with pytest.raises(InputError, match="scale or rotate"):
        validate_control_transform(priors, priors.has_position, scaling, point_count=5)


def test_validate_mark_scatter_accepts_one_outlier_and_rejects_systematic_error():
    surveyed = np.repeat([0, 40, 40j], 2)
    validate_mark_scatter(surveyed + np.array([0, 30, 0, 0, 0, 0]), surveyed, flying_height=50)
    with pytest.raises(InputError, match="current size"):
        validate_mark_scatter(surveyed + np.tile([0, 15], 3), surveyed, flying_height=50)
