"""Metrics of continuous images against their definitions."""

import numpy as np
import pytest
from scipy import ndimage

import landlens
from tests.helpers import generate_texture


def test_evaluate_computes_image_metrics():
    reference = generate_texture((3, 540, 60), 0, 0.05, 0.6).astype(np.float32)
    noise = np.random.default_rng(0).normal(0.01, 0.02, reference.shape).astype(np.float32)
    predicted = reference + noise
    predicted[:, :4] = np.nan
    metrics = landlens.evaluate(predicted, reference)
    x, y = predicted[:, 4:].astype(float), reference[:, 4:].astype(float)
    cosines = (x * y).sum(0) / np.linalg.norm(x, axis=0) / np.linalg.norm(y, axis=0)

    def average_locally(values):
        return ndimage.gaussian_filter(values, (0, 1.5, 1.5), radius=5)[:, 5:-5, 5:-5]

    data_range = np.ptp(reference, axis=(1, 2), keepdims=True)
    c1, c2 = (0.01 * data_range) ** 2, (0.03 * data_range) ** 2
    mean_x, mean_y = average_locally(x), average_locally(y)
    covariance = average_locally(x * y) - mean_x * mean_y
    variance_sum = average_locally(x * x + y * y) - mean_x**2 - mean_y**2
    ssim = (2 * mean_x * mean_y + c1) * (2 * covariance + c2)
    ssim /= (mean_x**2 + mean_y**2 + c1) * (variance_sum + c2)
    assert metrics.mae == pytest.approx(abs(x - y).mean())
    assert metrics.rmse == pytest.approx(np.sqrt(np.square(x - y).mean(axis=(1, 2))).mean())
    assert metrics.sam == pytest.approx(np.degrees(np.arccos(cosines)).mean())
    assert metrics.ssim == pytest.approx(ssim.mean())
    assert metrics.as_dict()["unscored_pixels"] == 4 * 60
