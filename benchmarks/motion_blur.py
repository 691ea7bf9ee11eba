"""Simulated motion blur and its quality metric, for the deblurring suite and tests."""

import cv2
import numpy as np

_TIME_STEP_COUNT = 21


def apply_motion_blur(values, length, angle):
    """Average (bands, rows, columns) over a linear motion of `length` pixels at `angle` degrees."""
    direction = np.array([np.cos(np.radians(angle)), -np.sin(np.radians(angle))])
    sums, size = np.zeros(values.shape, np.float32), values.shape[:0:-1]
    for time in (np.arange(_TIME_STEP_COUNT) - _TIME_STEP_COUNT // 2) / _TIME_STEP_COUNT:
        matrix = np.column_stack([np.eye(2), time * length * direction])
        for band, total in zip(values, sums, strict=True):
            total += cv2.warpAffine(band, matrix, size, None, cv2.INTER_CUBIC, cv2.BORDER_REFLECT)
    return sums / _TIME_STEP_COUNT


def compute_psnr(values, reference):
    return float(10 * np.log10(255**2 / np.mean((values.clip(0, 255) - reference) ** 2)))
