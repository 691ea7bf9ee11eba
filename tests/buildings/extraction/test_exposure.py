import numpy as np
import pytest

from landlens.buildings.extraction.exposure import normalise_exposure
from landlens.io.formats.arrays import create_array_source


def read_normalised(values):
    source = create_array_source(values)
    return normalise_exposure(source, source.grid).read().values


@pytest.mark.parametrize(
    ("gain", "offset", "tolerance"),
    [(1 / 255, 0, 0.01), (0.15, 0, 0.01), (257, 0, 0.01), (12, 500, 10)],
)
def test_normalise_exposure_removes_gain_and_offset(pixels, gain, offset, tolerance):
    """The removal of an offset is approximate, because contrast is relative to brightness."""
    actual = read_normalised(pixels.astype("f4") * gain + offset)
    assert np.abs(actual - read_normalised(pixels)).mean() < tolerance


@pytest.mark.parametrize("width", [80, 500])
def test_normalise_exposure_ignores_cloud(pixels, width):
    covered = pixels.astype(np.uint16) * 4
    covered[:, :500, :width] = 9000 * np.random.default_rng(0).uniform(1, 1.05, (3, 500, width))
    difference = read_normalised(covered) - read_normalised(pixels)
    assert np.abs(difference[:, 500:]).mean() < 15


@pytest.mark.parametrize("level", [0, 90, -5])
def test_normalise_exposure_keeps_uniform_image_finite(level):
    assert np.isfinite(read_normalised(np.full((3, 40, 40), level, "f4"))).all()
