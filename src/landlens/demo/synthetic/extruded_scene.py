"""Rendering of aerial photos of flat ground with buildings as extruded footprints."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
import shapely

from landlens.array_types import Array
from landlens.flight_planning.cameras import CameraSpecification
from landlens.geometry.grid import Grid

_WALL = np.array([118, 110, 100])
_VIGNETTING = 0.5
_NOISE = 1.5
_FRACTION_BITS = 4


class SimulatedExposure(NamedTuple):
    """Camera pose and settings. Angles are in radians; heading is clockwise from grid north."""

    position: Array
    heading: float
    pitch: float = 0.0
    roll: float = 0.0
    gain: float = 1.0
    # Pixels, along the heading.
    blur: float = 0.0


@dataclass(frozen=True, eq=False)
class ExtrudedScene:
    # uint8, shape (rows, columns, 3), on a metric grid; reflected beyond its edges.
    image: Array
    grid: Grid
    # Roofs in map coordinates, and their heights in metres.
    footprints: Array
    heights: Array

    def render_photo(
        self, camera: CameraSpecification, exposure: SimulatedExposure, rng: np.random.Generator
    ) -> Array:
        size = camera.width, camera.height
        projection = compute_projection_matrix(camera, exposure)
        photo = self._render_plane(projection, 0, size)
        corners = np.array([[0, 0, 1], [size[0], 0, 1], [*size, 1], [0, size[1], 1]])
        ground = corners @ np.linalg.inv(projection[:, [0, 1, 3]]).T
        visible_indices = np.flatnonzero(
            shapely.intersects(shapely.Polygon(ground[:, :2] / ground[:, 2:]), self.footprints)
        )
        # Render from far to near, for correct occlusion.
        distances = shapely.distance(
            shapely.centroid(self.footprints[visible_indices]), shapely.Point(exposure.position[:2])
        )
        for index in visible_indices[np.argsort(-distances)]:
            self._render_building(photo, projection, self.footprints[index], self.heights[index])
        return _apply_camera_model(photo, exposure, rng)

    def _render_plane(self, projection: Array, height: float, size: tuple[int, int]) -> Array:
        """Project the image onto the horizontal plane at `height`, and render that plane."""
        plane_to_world = np.array([[1, 0, 0], [0, 1, 0], [0, 0, height], [0, 0, 1]])
        centres = np.array([[1, 0, 0.5], [0, 1, 0.5], [0, 0, 1]])
        to_map = np.reshape(tuple(self.grid.transform), (3, 3)) @ centres
        warp = np.linalg.inv(centres) @ projection @ plane_to_world @ to_map
        return cv2.warpPerspective(
            self.image, warp, size, flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT
        )

    def _render_building(
        self, photo: Array, projection: Array, footprint: shapely.Geometry, height: float
    ) -> None:
        def project_ring(ring: Array, level: float) -> Array:
            points = (
                np.column_stack([ring, np.full(len(ring), level), np.ones(len(ring))])
                @ projection.T
            )
            return points[:, :2] / points[:, 2:]

        rings = [
            shapely.get_coordinates(ring)
            for ring in shapely.get_rings(shapely.get_parts(footprint))
        ]
        tops = [project_ring(ring, height) for ring in rings]
        for ring, top in zip(rings, tops, strict=True):
            base = project_ring(ring, 0)
            cv2.fillPoly(
                photo, [_convert_to_fixed_point(base)], _WALL.tolist(), shift=_FRACTION_BITS
            )
            for i, (east, north) in enumerate(np.diff(ring, axis=0)):
                colour = _WALL * (1 + 0.2 * math.cos(2 * math.atan2(north, east)))
                wall = np.array([base[i], base[i + 1], top[i + 1], top[i]])
                cv2.fillPoly(
                    photo, [_convert_to_fixed_point(wall)], colour.tolist(), shift=_FRACTION_BITS
                )
        left, upper = np.maximum(np.concatenate(tops).min(axis=0), 0).astype(int)
        right, lower = np.maximum(np.concatenate(tops).max(axis=0), 0).astype(int) + 1
        view = photo[upper:lower, left:right]
        if view.size:
            mask = np.zeros(view.shape[:2], np.uint8)
            cv2.fillPoly(
                mask,
                [_convert_to_fixed_point(top - (left, upper)) for top in tops],
                (1,),
                shift=_FRACTION_BITS,
            )
            cropped = np.array([[1, 0, -left], [0, 1, -upper], [0, 0, 1]]) @ projection
            cv2.copyTo(
                self._render_plane(cropped, height, (view.shape[1], view.shape[0])), mask, view
            )


def _convert_to_fixed_point(coordinates: Array) -> Array:
    return np.round((coordinates - 0.5) * 2**_FRACTION_BITS).astype(np.int32)


def compute_projection_matrix(camera: CameraSpecification, exposure: SimulatedExposure) -> Array:
    """Return the 3 x 4 matrix from homogeneous (x, y, height) to pixel coordinates."""
    sin, cos = math.sin(exposure.heading), math.cos(exposure.heading)
    level = np.array([[cos, -sin, 0], [-sin, -cos, 0], [0, 0, -1]])
    rotation = cv2.Rodrigues(np.array([-exposure.pitch, exposure.roll, 0.0]))[0] @ level
    focal = camera.focal_pixels
    intrinsics = np.array([[focal, 0, camera.width / 2], [0, focal, camera.height / 2], [0, 0, 1]])
    return intrinsics @ np.column_stack([rotation, -rotation @ exposure.position])


def _apply_camera_model(
    photo: Array, exposure: SimulatedExposure, rng: np.random.Generator
) -> Array:
    height, width = photo.shape[:2]
    if exposure.blur > 1:
        # The top of the photo faces forwards. Each tap is the blur length within its pixel.
        offsets = np.arange(-math.ceil(exposure.blur / 2), math.ceil(exposure.blur / 2) + 1)
        blur_kernel = (exposure.blur / 2 + 0.5 - abs(offsets)).clip(0, 1)
        photo = cv2.filter2D(photo, -1, blur_kernel[:, None] / blur_kernel.sum())
    ys, xs = (((np.arange(n) - n / 2) / width).astype(np.float32) for n in (height, width))
    illumination = np.float32(exposure.gain) * (1 - _VIGNETTING * (xs**2 + ys[:, None] ** 2))
    noise = _NOISE * rng.standard_normal((height, width), np.float32)
    illuminated = cv2.multiply(photo, cv2.merge([illumination] * 3), dtype=cv2.CV_32F)
    return cv2.add(illuminated, cv2.merge([noise] * 3), dtype=cv2.CV_8U)
