"""STARFM as a scalar Numba loop in float64, with file I/O: the speed baseline for fusion.

Usage: python -m benchmarks.baselines.scalar_starfm FINE COARSE TARGET_COARSE OUT
"""

import math
import sys

import numba
import numpy as np
import rasterio

RADIUS = 15
CLASS_COUNT = 4
UNCERTAINTY = 50.0


@numba.njit(cache=True)
def predict_starfm(fine: np.ndarray, coarse: np.ndarray, target: np.ndarray) -> np.ndarray:
    height, width = fine.shape
    threshold, tolerance = 2 * fine.std() / CLASS_COUNT, math.sqrt(2) * UNCERTAINTY
    prediction = np.empty_like(fine)
    for y in range(height):
        for x in range(width):
            max_spectral = abs(fine[y, x] - coarse[y, x]) + tolerance
            max_temporal = abs(target[y, x] - coarse[y, x]) + tolerance
            weight_sum = value_sum = 0.0
            for row in range(max(y - RADIUS, 0), min(y + RADIUS + 1, height)):
                for col in range(max(x - RADIUS, 0), min(x + RADIUS + 1, width)):
                    if abs(fine[row, col] - fine[y, x]) > threshold:
                        continue
                    spectral = abs(fine[row, col] - coarse[row, col])
                    change = target[row, col] - coarse[row, col]
                    if spectral < max_spectral or abs(change) < max_temporal:
                        distance = 1 + math.sqrt((row - y) ** 2 + (col - x) ** 2) / RADIUS
                        weight = 1 / ((spectral + UNCERTAINTY) * distance)
                        weight_sum += weight
                        value_sum += weight * (fine[row, col] + change)
            prediction[y, x] = value_sum / weight_sum
    return prediction


def main(*paths: str) -> None:
    *inputs, output_path = paths
    images = []
    for path in inputs:
        with rasterio.open(path) as dataset:
            images.append(dataset.read().astype(float))
            profile = dataset.profile
    fused = np.stack([predict_starfm(*bands) for bands in zip(*images, strict=True)])
    with rasterio.open(output_path, "w", **profile) as dataset:
        dataset.write(fused.round().astype(profile["dtype"]))


if __name__ == "__main__":
    main(*sys.argv[1:])
