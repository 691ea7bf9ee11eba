import numpy as np

from landlens.orthomosaic.surface.ground_filter import classify_ground, interpolate_gaps


def test_classify_ground_keeps_hill_and_removes_houses_and_pits():
    y, x = np.indices((160, 160)) - 80
    terrain = 12 * np.exp(-(x**2 + y**2) / (2 * 45**2)) + 0.1 * x
    is_house = (x % 40 < 14) & (y % 40 < 20)
    surface = (terrain + 3 * is_house).astype(np.float32)
    surface[25::30, 25::30] -= 8
    surface[:10, :30] = np.nan
    is_ground = classify_ground(surface, cell_size=1)
    assert is_ground[is_house].mean() < 0.05
    assert is_ground[~is_house].mean() > 0.9
    errors = abs(interpolate_gaps(np.where(is_ground, surface, np.nan)) - terrain)[10:-10, 10:-10]
    assert np.median(errors) < 0.01
    assert np.percentile(errors, 98) < 0.8
