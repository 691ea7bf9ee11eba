"""The result of structure from motion: camera poses and triangulated tie points."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from landlens.array_types import Array
from landlens.orthomosaic.reconstruction.bundle_adjustment import AdjustmentPriors
from landlens.orthomosaic.reconstruction.camera_model import CameraPoses
from landlens.orthomosaic.reconstruction.gps_errors import GpsErrors
from landlens.orthomosaic.reconstruction.tie_points import TieObservations, triangulate_points


class SparseReconstruction(NamedTuple):
    """Camera poses and triangulated tie points."""

    # Per photo. A pose is undefined where `is_registered` is False.
    poses: CameraPoses
    is_registered: Array
    components: Array
    # The approximate elevation of the ground below each camera.
    ground_elevations: Array
    observations: TieObservations
    # Per tie point. The angles are in radians.
    points: Array
    triangulation_angles: Array
    gps_errors: GpsErrors = GpsErrors()
    # The priors and the subset of tie points of the last adjustment, from which another continues.
    adjustment: tuple[AdjustmentPriors, TieObservations] | None = None

    @property
    def flying_heights(self) -> Array:
        return self.poses.centres[:, 2] - self.ground_elevations

    @property
    def observation_counts(self) -> Array:
        """The number of tie point observations in each photo."""
        return np.bincount(self.observations.photo_indices, minlength=len(self.components))

    def replace_poses(self, poses: CameraPoses) -> SparseReconstruction:
        """Return the reconstruction with `poses`, and with the points that they triangulate."""
        points, angles = triangulate_points(self.observations, poses, self.ground_elevations)
        return self._replace(poses=poses, points=points, triangulation_angles=angles)

    def apply_similarity(self, matrix: Array, translation: Array) -> SparseReconstruction:
        """Transform by a scaled rotation. The priors move too, so they constrain only the shape."""
        scale, old = np.cbrt(np.linalg.det(matrix)), self.poses
        poses = CameraPoses(
            old.rotations @ matrix.T / scale, old.centres @ matrix.T + translation, old.intrinsics
        )
        elevations = poses.centres[:, 2] - scale * self.flying_heights
        moved = self._replace(
            poses=poses, ground_elevations=elevations, points=self.points @ matrix.T + translation
        )
        if self.adjustment is None:
            return moved
        priors, observations = self.adjustment
        gravity = priors.gravity.means + old.rotations[:, :2, 2] - poses.rotations[:, :2, 2]
        priors = priors._replace(
            centres=priors.centres._replace(means=priors.centres.means @ matrix.T + translation),
            gravity=priors.gravity._replace(means=gravity),
            ground_elevations=priors.ground_elevations._replace(means=elevations),
        )
        return moved._replace(adjustment=(priors, observations))
