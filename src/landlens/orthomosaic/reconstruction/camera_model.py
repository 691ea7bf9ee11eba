"""The pinhole camera model with radial distortion.

Coordinate conventions of the `orthomosaic` package:

- `points` are (..., 3) east, north and up, in metres from the origin of the local frame.
- `positions` are horizontal coordinates in that frame, as complex numbers: east + 1j * north.
- `image_points` are (..., 2) normalised image coordinates: offsets right and down from the image
  centre, in units of the long side.
- The camera axes are right, down and forward.
"""

from __future__ import annotations

from dataclasses import dataclass

import cv2
import numpy as np

from landlens.array_types import Array

# In long sides. Outside the image the distortion polynomial is not monotonic, so it is clamped.
_MAX_DISTORTION_RADIUS = 0.75
# The minimum sine of a ray's depression angle, which keeps intersections away from the horizon.
_MIN_DEPRESSION_SINE = 0.3


@dataclass(frozen=True, eq=False)
class CameraPoses:
    """Extrinsics and intrinsics of one camera or of n. Methods broadcast them over their input."""

    # (n, 3, 3), from world axes to camera axes.
    rotations: Array
    # (n, 3) projection centres.
    centres: Array
    # (n, 6): focal length, principal point x and y, and radial distortion k1, k2 and k3.
    intrinsics: Array

    @classmethod
    def from_angles(
        cls, centres: Array, headings: Array, pitches: Array, focal_lengths: Array
    ) -> CameraPoses:
        """Create cameras without roll or distortion.

        `headings` are radians anticlockwise from north. `pitches` are degrees: -90 or NaN is nadir.
        """
        zeros = np.zeros(len(headings))
        tilts = np.radians(np.nan_to_num(pitches + 90))
        heading_rotations = compute_rotation_matrices(np.column_stack([zeros, zeros, -headings]))
        tilt_rotations = compute_rotation_matrices(np.column_stack([-tilts, zeros, zeros]))
        rotations = tilt_rotations @ np.diag([1.0, -1.0, -1.0]) @ heading_rotations
        return cls(rotations, centres, np.column_stack([focal_lengths, *[zeros] * 5]))

    def __getitem__(self, index: int | Array) -> CameraPoses:
        return CameraPoses(self.rotations[index], self.centres[index], self.intrinsics[index])

    @property
    def positions(self) -> Array:
        """The horizontal positions of the projection centres."""
        return convert_to_positions(self.centres)

    @property
    def headings(self) -> Array:
        """Radians anticlockwise from north."""
        return np.arctan2(self.rotations[..., 0, 1], self.rotations[..., 0, 0])

    @property
    def tilts(self) -> Array:
        """Degrees from nadir."""
        return np.degrees(np.arccos(np.clip(-self.rotations[..., 2, 2], -1, 1)))

    def transform_to_camera(self, points: Array) -> Array:
        if self.rotations.ndim == 2:
            return (points - self.centres) @ self.rotations.T
        return np.einsum("...ij,...j->...i", self.rotations, points - self.centres)

    def project_points(self, points: Array) -> Array:
        """Return image points. Points behind the camera project far outside the image."""
        camera_points = self.transform_to_camera(points)
        undistorted = camera_points[..., :2] / np.maximum(camera_points[..., 2:], 1e-3)
        scale = self.intrinsics[..., 0] * self.compute_distortion(undistorted)[1]
        return undistorted * scale[..., None] + self.intrinsics[..., 1:3]

    def compute_distortion(self, undistorted: Array) -> tuple[Array, Array]:
        """Return the squared radius and the distortion factor of (..., 2) points at unit depth."""
        focal_length, _, _, k1, k2, k3 = np.moveaxis(self.intrinsics, -1, 0)
        r2 = np.minimum(
            undistorted[..., 0] ** 2 + undistorted[..., 1] ** 2,
            (_MAX_DISTORTION_RADIUS / focal_length) ** 2,
        )
        return r2, 1 + r2 * (k1 + r2 * (k2 + r2 * k3))

    def compute_rays(self, image_points: Array) -> Array:
        """Return the (..., 3) unit directions of `image_points`, in world axes."""
        distorted = (image_points - self.intrinsics[..., 1:3]) / self.intrinsics[..., :1]
        undistorted = distorted
        for _ in range(8):
            undistorted = distorted / self.compute_distortion(undistorted)[1][..., None]
        camera_rays = np.concatenate([undistorted, np.ones_like(undistorted[..., :1])], axis=-1)
        rays = np.einsum("...ji,...j->...i", self.rotations, camera_rays)
        return rays / np.linalg.norm(rays, axis=-1, keepdims=True)

    def intersect_rays(self, rays: Array, elevations: Array | float) -> Array:
        """Return the points where unit `rays` meet the horizontal planes at `elevations`."""
        depression = np.maximum(-rays[..., 2], _MIN_DEPRESSION_SINE)
        return self.centres + rays * ((self.centres[..., 2] - elevations) / depression)[..., None]

    def back_project(self, image_points: Array, elevations: Array | float) -> Array:
        """Return the points at `elevations` that project to `image_points`."""
        return self.intersect_rays(self.compute_rays(image_points), elevations)


def compute_rotation_matrices(rotation_vectors: Array) -> Array:
    """Convert (n, 3) axis-angle vectors to (n, 3, 3) matrices with Rodrigues' formula."""
    angles = np.linalg.norm(rotation_vectors, axis=1)[:, None, None]
    skew = np.cross(np.eye(3), rotation_vectors[:, None, :])
    half_angle_sinc = np.sinc(angles / (2 * np.pi))
    return np.eye(3) + np.sinc(angles / np.pi) * skew + half_angle_sinc**2 / 2 * (skew @ skew)


def convert_to_positions(points: Array) -> Array:
    """Return the first two coordinates of `points` as complex numbers."""
    return points[..., 0] + 1j * points[..., 1]


def convert_to_points(positions: Array, elevations: Array | float) -> Array:
    """Return (..., 3) points from complex `positions` and their `elevations`."""
    return np.stack(np.broadcast_arrays(positions.real, positions.imag, elevations), axis=-1)


def sample_image(image: Array, image_points: Array) -> Array:
    """Interpolate `image` bilinearly at (rows, columns, 2) image points, replicating its border."""
    size = np.array(image.shape[1::-1])
    pixels = (image_points * size.max() + (size / 2 - 0.5)).astype(np.float32)
    return cv2.remap(image, pixels, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
