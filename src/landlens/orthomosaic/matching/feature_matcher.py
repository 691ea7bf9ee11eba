"""Descriptor matching and geometric verification for pairs of near-nadir photos.

A 2D similarity transform is `factor * z + translation` in complex numbers: the modulus of `factor`
is the scale and its argument is the rotation.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from landlens.array_types import Array
from landlens.orthomosaic.inputs.photo_metadata import Photo
from landlens.orthomosaic.matching.sift_features import KeypointCache, Keypoints

_MIN_MATCH_COUNT = 9
_LOWE_RATIO = 0.85
_MAX_HYPOTHESIS_COUNT = 100
# Residuals from the similarity transform, in long sides: on a plane, and with relief.
_PLANAR_TOLERANCE = 0.02
_MAX_PARALLAX = 0.15


class PairMatch(NamedTuple):
    """The verified matches of two photos, and the similarity transform from first to second."""

    first_index: int
    second_index: int
    factor: complex
    translation: complex
    # (matches, 2): an identifier of the keypoint, unique within each photo.
    keypoint_ids: Array
    # (matches, 2, 2): normalised image coordinates in each photo.
    image_points: Array
    # The coarser of the two detection pixel sizes, in long sides.
    pixel_size: float

    @property
    def match_count(self) -> int:
        return len(self.keypoint_ids)


def convert_image_points_to_complex(image_points: Array) -> Array:
    """Return x - 1j * y, so that image and ground coordinates have the same handedness."""
    return image_points[..., 0] - 1j * image_points[..., 1]


def match_candidates(
    cache: KeypointCache,
    photos: Sequence[Photo],
    high_resolution: bool,
    task: tuple[int, Sequence[int]],
) -> list[PairMatch]:
    """Match one photo against its candidates. `task` is (photo index, candidate indices)."""
    first_index, candidate_indices = task
    first = cache.load_keypoints(photos[first_index], high_resolution)
    first_descriptors = _compute_root_sift(first)
    pair_matches = []
    for second_index in candidate_indices:
        second = cache.load_keypoints(photos[second_index], high_resolution)
        matches = _match_descriptors(first_descriptors, _compute_root_sift(second))
        if (verified := _verify_matches(first, second, matches)) is None:
            continue
        factor, translation, matches = verified
        image_points = first.image_points[matches[:, 0]], second.image_points[matches[:, 1]]
        pair_matches.append(
            PairMatch(
                first_index,
                second_index,
                factor,
                translation,
                # The lowest bit separates the two keypoint sets of a photo.
                keypoint_ids=2 * matches + int(high_resolution),
                image_points=np.stack(image_points, axis=1),
                pixel_size=float(max(first.pixel_size, second.pixel_size)),
            )
        )
    return pair_matches


def _compute_root_sift(keypoints: Keypoints) -> Array:
    """Return unit vectors whose dot product is the Hellinger kernel (Arandjelovic, Zisserman)."""
    descriptors = keypoints.descriptors.astype(np.float32)
    return np.sqrt(descriptors / np.maximum(descriptors.sum(axis=1, keepdims=True), 1))


def _match_descriptors(first: Array, second: Array) -> Array:
    """Return (matches, 2) one-to-one indices that pass the ratio test, by ascending ratio."""
    if min(len(first), len(second)) < _MIN_MATCH_COUNT:
        return np.zeros((0, 2), int)
    similarity, rows = first @ second.T, np.arange(len(first))
    nearest_indices = similarity.argmax(axis=1)
    nearest_distances = 1 - similarity[rows, nearest_indices]
    similarity[rows, nearest_indices] = -1
    ratios = nearest_distances / np.maximum(1 - similarity.max(axis=1), 1e-6)
    order = np.argsort(ratios, kind="stable")[: np.count_nonzero(ratios < _LOWE_RATIO**2)]
    order = order[np.sort(np.unique(nearest_indices[order], return_index=True)[1])]
    return np.column_stack([order, nearest_indices[order]])


def _verify_matches(
    first: Keypoints, second: Keypoints, matches: Array
) -> tuple[complex, complex, Array] | None:
    """Filter `matches` by a similarity transform, then by a fundamental matrix.

    Return (factor, translation, inlier matches), or None if there are too few inliers.
    """
    # SIFT repeats a keypoint for each dominant orientation; count each location once.
    locations = convert_image_points_to_complex(first.image_points[matches[:, 0]])
    matches = matches[np.sort(np.unique(locations, return_index=True)[1])]
    if len(matches) < _MIN_MATCH_COUNT:
        return None
    first_points = first.image_points[matches[:, 0]]
    second_points = second.image_points[matches[:, 1]]
    source = convert_image_points_to_complex(first_points)
    target = convert_image_points_to_complex(second_points)
    factors = second.frames[matches[:, 1]] / first.frames[matches[:, 0]]
    if (estimate := _estimate_similarity(source, target, factors)) is None:
        return None
    factor, translation, inlier_mask = estimate
    candidate_mask = _is_similar(factors, factor) & (
        abs(factor * source + translation - target) < _MAX_PARALLAX
    )
    if candidate_mask.sum() >= 15:
        pixel_size = float(max(first.pixel_size, second.pixel_size))
        _, epipolar_mask = cv2.findFundamentalMat(
            first_points[candidate_mask] / pixel_size,
            second_points[candidate_mask] / pixel_size,
            method=cv2.FM_RANSAC,
            ransacReprojThreshold=1.5,
            confidence=0.995,
            maxIters=300,
        )
        if epipolar_mask is not None:
            candidate_mask[candidate_mask] = epipolar_mask.ravel() > 0
            inlier_mask = candidate_mask
    if inlier_mask.sum() < _MIN_MATCH_COUNT:
        return None
    return factor, translation, matches[inlier_mask]


def _estimate_similarity(
    source: Array, target: Array, factors: Array
) -> tuple[complex, complex, Array] | None:
    """Return (factor, translation, inlier mask) by one-point RANSAC, or None.

    Keypoints have a scale and an orientation, so each match is a hypothesis with its own factor.
    """
    hypotheses = slice(0, _MAX_HYPOTHESIS_COUNT)
    offsets = source - source[hypotheses, None]
    residuals = abs(factors[hypotheses, None] * offsets - (target - target[hypotheses, None]))
    consensus = residuals < _PLANAR_TOLERANCE + 0.2 * abs(offsets)
    consensus &= _is_similar(factors, factors[hypotheses, None])
    inlier_mask = consensus[consensus.sum(axis=1).argmax()]
    for multiple in (3, 1.5, 1, 1):
        if inlier_mask.sum() < 5:
            return None
        design = np.column_stack([source[inlier_mask], np.ones(inlier_mask.sum())])
        factor, translation = np.linalg.lstsq(design, target[inlier_mask])[0]
        residuals = abs(factor * source + translation - target)
        # Camera tilt adds perspective, so the threshold adapts to the residuals of the inliers.
        threshold = max(multiple * _PLANAR_TOLERANCE, 1.5 * np.median(residuals[inlier_mask]))
        threshold = min(threshold, 3 * _PLANAR_TOLERANCE)
        inlier_mask = (residuals < threshold) & _is_similar(factors, factor)
    if inlier_mask.sum() >= 5 and 1 / 4 < abs(factor) < 4:
        return factor, translation, inlier_mask
    return None


def _is_similar(factors: Array, reference: Array | complex) -> Array:
    return abs(factors - reference) < 0.4 * np.abs(reference)
