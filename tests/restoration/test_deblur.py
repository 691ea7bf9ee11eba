import numpy as np
import pytest

from benchmarks.motion_blur import apply_motion_blur, compute_psnr
from landlens import open_source
from landlens.engine.block_engine import BlockEngine
from landlens.geometry.grid import Window
from landlens.restoration.filters.deblur import (
    MotionBlur,
    compute_halo,
    estimate_source_blur,
    remove_blur,
)


def generate_scene(image_size=384):
    """Return overlapping squares of many sizes, whose spectrum resembles a natural image."""
    rng = np.random.default_rng(0)
    values = np.full((1, image_size, image_size), 128, np.float32)
    for size in np.sort(2 / rng.uniform(0.03, 1, 9000))[::-1].astype(int):
        row, column = rng.integers(image_size, size=2)
        values[:, row : row + size, column : column + size] = rng.uniform(40, 220)
    return apply_motion_blur(apply_motion_blur(values, 1, 0), 1, 90)


def add_noise(values):
    return values + np.random.default_rng(1).normal(0, 1, values.shape).astype(np.float32)


def estimate_array_blur(values, *known_values):
    with BlockEngine(workers=1) as engine:
        return estimate_source_blur(engine, open_source(values), *known_values)


@pytest.mark.parametrize("angle", [0, 35, 90, 120])
def test_estimate_source_blur_recovers_length_and_angle(angle):
    sharp = generate_scene()
    blurred = add_noise(apply_motion_blur(sharp, 5, angle))
    blur = estimate_array_blur(blurred)
    assert blur.length == pytest.approx(5, abs=0.4)
    assert abs((blur.angle - angle + 90) % 180 - 90) < 4
    restored = remove_blur(blurred, np.ones(sharp.shape[1:], bool), blur)
    assert compute_psnr(restored, sharp) - compute_psnr(blurred, sharp) > 2


def test_remove_blur_gains_two_decibels_on_real_photo(data):
    photo = open_source(data / "flights/brighton_beach/images/DJI_0021.JPG")
    sharp = photo.read(window=Window(0, 900, 384, 384)).values
    blurred = add_noise(apply_motion_blur(sharp, 5, 90))
    restored = remove_blur(blurred, np.ones((384, 384), bool), estimate_array_blur(blurred, 5, 90))
    assert compute_psnr(restored, sharp) - compute_psnr(blurred, sharp) > 2
    assert estimate_array_blur(sharp) is None


def test_estimate_source_blur_returns_none_without_blur():
    for values in (
        add_noise(generate_scene()),
        np.full((1, 200, 200), 9.0),
        generate_scene()[:, :50, :50],
    ):
        assert estimate_array_blur(values) is None
    assert estimate_array_blur(generate_scene(), 0.6, 10) is None


def test_remove_blur_is_exact_within_halo():
    values, blur = generate_scene(160), MotionBlur(4.5, 25)
    valid = np.random.default_rng(0).random((160, 160)) > 0.02
    expected, halo = remove_blur(values, valid, blur), compute_halo(blur)
    slices = np.s_[50 - halo : 97 + halo, 61 - halo : 120 + halo]
    block = remove_blur(values[:, *slices], valid[slices], blur)[:, halo:-halo, halo:-halo]
    assert np.array_equal(block, expected[:, 50:97, 61:120])


def test_remove_blur_causes_no_ringing_at_nodata():
    valid = np.ones((60, 60), bool)
    valid[20:40, 25:] = False
    values = np.where(valid, 200, 0).astype(np.float32)[None]
    assert np.array_equal(remove_blur(values, valid, MotionBlur(6, 10)), values)
