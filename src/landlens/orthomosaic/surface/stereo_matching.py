"""Dense matching of one pair: epipolar rectification, then OpenCV's semi-global matcher."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from landlens.array_types import Array
from landlens.geometry.grid import Grid, Window
from landlens.numerics.integers import ceil_divide
from landlens.orthomosaic.reconstruction.camera_model import CameraPoses

# OpenCV's disparities have four fractional bits, and their count is a multiple of this.
_DISPARITY_SCALE = 16
_BLOCK_SIZE = 3
# The penalties, per pixel of the block, of a disparity step of one and of a larger one.
_SMALL_STEP_PENALTY, _LARGE_STEP_PENALTY = 12, 80
_MAX_SPECKLE_AREA = 60
_CORRELATION_SIZE = 7
# In grey levels. Contrast normalisation does not amplify a weaker texture, which is noise.
_NOISE_LEVEL = 3.0
_TEXTURE_GAIN, _COLOUR_GAIN, _MID_GREY = 40, 80, math.log(70)
_MIN_RELIABLE_CORRELATION = 0.7
_RANGE_PERCENTILES = 1, 99.95
_MIN_WINDOW_SIZE = 16


class StereoView(NamedTuple):
    """A camera, and its photo from `compute_matching_bands`."""

    pose: CameraPoses
    image: Array


def compute_matching_bands(rgb: Array) -> Array:
    """Return three uint8 bands from float32 `rgb` with compensated exposure.

    The first is texture with a uniform local mean and variance, which is independent of the
    lighting. The others, log red and log blue over green, tell a blank roof from the ground.
    """
    grey = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)
    detail = grey - cv2.GaussianBlur(grey, (0, 0), 3)
    texture = detail / np.sqrt(cv2.GaussianBlur(detail * detail, (0, 0), 2) + _NOISE_LEVEL**2)
    red, green, blue = cv2.split(np.log(rgb + 8))
    bands = (
        _TEXTURE_GAIN * texture,
        _COLOUR_GAIN * (red - _MID_GREY),
        2 * _COLOUR_GAIN * (blue - green),
    )
    return (128 + cv2.merge(bands)).clip(0, 255).astype(np.uint8)


def match_pyramid(
    levels: Sequence[tuple[StereoView, StereoView]], min_depth: float, max_depth: float
) -> Iterator[tuple[Array, Array]]:
    """Yield the (n, 3) matched points and their correlations, per level from coarse to fine.

    The depths are measured below the cameras. Each level narrows their range for the next.
    """
    inverse_depths = 1 / np.array([max_depth, min_depth])
    for left, right in levels:
        pair = _RectifiedPair.from_views(left, right)
        scale = pair.focal_length * pair.baseline
        pixels, disparities, correlations = pair.match_pixels(*(scale * inverse_depths).clip(min=1))
        yield pair.triangulate_pixels(pixels, disparities), correlations
        reliable = disparities[correlations > _MIN_RELIABLE_CORRELATION]
        if len(reliable) >= _MAX_SPECKLE_AREA:
            bounds = np.percentile(reliable, _RANGE_PERCENTILES) + np.array([-1.5, 2.5])
            inverse_depths = (bounds / scale).clip(1 / max_depth, 1 / min_depth)


@dataclass(frozen=True)
class _RectifiedPair:
    """Two views resampled to one virtual orientation, whose first axis is the baseline.

    Rectified pixel coordinates are relative to the principal point.
    """

    left: StereoView
    right: StereoView
    # From world axes to rectified axes.
    rotation: Array
    focal_length: float
    baseline: float

    @classmethod
    def from_views(cls, left: StereoView, right: StereoView) -> _RectifiedPair:
        offset = right.pose.centres - left.pose.centres
        baseline = float(np.linalg.norm(offset))
        x_axis, y_axis = offset / baseline, np.cross((0, 0, -1), offset)
        y_axis /= np.linalg.norm(y_axis)
        rotation = np.array([x_axis, y_axis, np.cross(x_axis, y_axis)])
        focal_length = float(left.pose.intrinsics[0] * max(left.image.shape[:2]))
        return cls(left, right, rotation, focal_length, baseline)

    def match_pixels(self, low: float, high: float) -> tuple[Array, Array, Array]:
        """Return the (n, 2) matched left pixels, their disparities and their correlations."""
        offset = math.floor(low)
        count = _DISPARITY_SCALE * ceil_divide(math.ceil(high) - offset + 1, _DISPARITY_SCALE)
        boundaries = self._project_boundary(self.left), self._project_boundary(self.right)
        shifts = np.array([(offset, 0), (high, 0)])
        starts = np.maximum(boundaries[0].min(axis=0), boundaries[1].min(axis=0) + shifts[0])
        stops = np.minimum(boundaries[0].max(axis=0), boundaries[1].max(axis=0) + shifts[1])
        (column, row), (width, height) = starts.astype(int), (stops - starts).astype(int)
        if min(width, height) < _MIN_WINDOW_SIZE:
            return np.zeros((0, 2), int), np.zeros(0, np.float32), np.zeros(0, np.float32)
        # The matcher gives no result in the first `count` columns.
        window = Window(int(row), int(column) - count, int(height), int(width) + count)
        left, left_mask = self._rectify_view(self.left, boundaries[0], window)
        right, right_mask = self._rectify_view(
            self.right, boundaries[1], window._replace(col=window.col - offset)
        )
        disparities = _run_matcher(left, right, count)
        rows, columns = np.indices(window.shape, np.float32)
        columns -= disparities
        valid = (disparities > 0) & (disparities < count - 1) & (left_mask > 0)
        valid &= cv2.remap(right_mask, columns, rows, cv2.INTER_NEAREST) > 0
        warped = cv2.remap(right[..., 0], columns, rows, cv2.INTER_LINEAR)
        correlations = _correlate_locally(left[..., 0], warped)
        pixels = np.argwhere(valid)[:, ::-1] + (window.col, window.row)
        return pixels, disparities[valid] + offset, correlations[valid]

    def triangulate_pixels(self, pixels: Array, disparities: Array) -> Array:
        rays = np.column_stack([pixels, np.full(len(pixels), self.focal_length)]) @ self.rotation
        return self.left.pose.centres + rays * (self.baseline / disparities)[:, None]

    def _project_boundary(self, view: StereoView) -> Array:
        shape = view.image.shape[:2]
        pixels = np.column_stack(Grid.from_shape(*shape).sample_boundary(7))
        image_points = (pixels - np.array(shape[::-1]) / 2) / max(shape)
        rays = view.pose.compute_rays(image_points) @ self.rotation.T
        return self.focal_length * rays[:, :2] / np.maximum(rays[:, 2:], 0.3)

    def _rectify_view(
        self, view: StereoView, boundary: Array, window: Window
    ) -> tuple[Array, Array]:
        """Return `window` of the rectified image, and the uint8 mask of its valid pixels."""
        size, focal_length = np.array(view.image.shape[1::-1]), view.pose.intrinsics[0]
        principal_point = view.pose.intrinsics[1:3] * size.max() + size / 2 - 0.5
        k1, k2, k3 = view.pose.intrinsics[3:]
        maps = cv2.initUndistortRectifyMap(
            _build_camera_matrix(focal_length * size.max(), *principal_point),
            np.array([k1, k2, 0, 0, k3]),
            self.rotation @ view.pose.rotations.T,
            _build_camera_matrix(self.focal_length, -window.col, -window.row),
            (window.width, window.height),
            cv2.CV_32FC1,
        )
        vertices = np.rint(boundary - (window.col, window.row)).astype(np.int32)
        mask = cv2.fillPoly(np.zeros(window.shape, np.uint8), [vertices], (1,))
        image = cv2.remap(view.image, *maps, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
        image[mask == 0] = 128
        return image, cv2.erode(mask, np.ones((_BLOCK_SIZE,) * 2, np.uint8))


def _build_camera_matrix(focal_length: float, column: float, row: float) -> Array:
    return np.array([[focal_length, 0, column], [0, focal_length, row], [0, 0, 1]])


def _run_matcher(left: Array, right: Array, disparity_count: int) -> Array:
    """Return the float32 disparity of each left pixel, negative where there is no match."""
    matcher = cv2.StereoSGBM.create(
        numDisparities=disparity_count,
        blockSize=_BLOCK_SIZE,
        P1=_SMALL_STEP_PENALTY * _BLOCK_SIZE**2,
        P2=_LARGE_STEP_PENALTY * _BLOCK_SIZE**2,
        disp12MaxDiff=1,
        preFilterCap=63,
        uniquenessRatio=5,
        speckleWindowSize=_MAX_SPECKLE_AREA,
        speckleRange=2,
        mode=cv2.STEREO_SGBM_MODE_SGBM,
    )
    return matcher.compute(left, right).astype(np.float32) / _DISPARITY_SCALE


def _correlate_locally(first: Array, second: Array) -> Array:
    """Return the normalised cross-correlation in a window around each pixel."""

    def compute_means(values: Array) -> Array:
        return cv2.blur(values, (_CORRELATION_SIZE,) * 2)

    x, y = first.astype(np.float32), second.astype(np.float32)
    x_means, y_means = compute_means(x), compute_means(y)
    variances = (compute_means(x * x) - x_means**2 + 1) * (compute_means(y * y) - y_means**2 + 1)
    return (compute_means(x * y) - x_means * y_means) / np.sqrt(variances)
