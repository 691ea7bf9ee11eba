import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from landlens.orthomosaic.surface import kernels


def test_fuse_elevations_takes_mode_and_leaves_disagreement_empty():
    elevations = [[5.0, 1.0], [5.2, 4.0], [30.0, 9.0]]
    weights = [[0.5, 0.5], [0.5, 0.5], [0.9, 0.5]]
    layers = np.stack([elevations, weights], axis=1)[:, :, None].astype(np.float32)
    fused = np.full((1, 2), np.nan, np.float32)
    kernels.fuse_elevations(layers, 0.5, 0.8, 1.0, fused)
    assert fused[0] == pytest.approx([5.1, np.nan], nan_ok=True)
    kernels.fuse_elevations(layers, 0.5, 0.8, 2.0, fused)
    assert fused[0, 0] == 30


@settings(max_examples=15, deadline=None)
@given(st.integers(0, 10_000))
def test_fill_gaps_matches_stepwise_search(seed):
    rng, radius = np.random.default_rng(seed), 5
    elevations = np.where(rng.random((14, 14)) < 0.2, rng.random((14, 14)), np.nan).astype("f4")
    distances = cv2.distanceTransform(np.isnan(elevations).view(np.uint8), cv2.DIST_C, 3)
    filled, expected = elevations.copy(), elevations.copy()
    kernels.fill_gaps(elevations, distances.clip(max=radius + 1).astype("i4"), radius, 4, filled)
    padded, steps = np.pad(elevations, radius, constant_values=np.nan), np.arange(1, radius + 1)
    for row, column in np.argwhere(np.isnan(elevations)):
        rays = [
            padded[row + radius + y * steps, column + radius + x * steps]
            for y in (-1, 0, 1)
            for x in (-1, 0, 1)
        ]
        nearest = [ray[np.isfinite(ray)][0] for ray in rays if np.isfinite(ray).any()]
        if len(nearest) >= 4:
            expected[row, column] = np.quantile(nearest, 0.5, method="lower")
    assert np.array_equal(filled, expected, equal_nan=True)


def test_trace_rays_finds_shadow_of_wall():
    # A wall of 10 m ends 40 cells from a camera at 50 m, so it hides the next 10 cells.
    elevations = np.zeros((61, 130), np.float32)
    elevations[:, 30:41] = 10
    columns = np.arange(41, 70)
    cells = np.column_stack([np.full_like(columns, 30), columns])
    offsets = np.column_stack([0.0 * columns, -columns, np.full(len(columns), 50)])
    visible = np.ones(len(cells), bool)
    kernels.trace_rays(elevations, cells, offsets, (1, 30), 0.01, visible)
    assert visible.tolist() == (columns >= 50).tolist()
