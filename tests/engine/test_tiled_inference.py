import pickle
from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from landlens import InputError
from landlens.engine.block_engine import BlockEngine
from landlens.engine.tiled_inference import Tiling, map_tiles
from landlens.geometry.grid import Window
from landlens.io.formats.arrays import create_array_source
from tests.helpers import generate_texture

TILING = Tiling(64, 16, 8)


def run_tiled(directory, predict, arrays, tiling=TILING, block_size=None, **options):
    sources = [create_array_source(values) for values in arrays]
    directory.mkdir(exist_ok=True)
    with BlockEngine(directory, block_size=block_size, workers=2) as engine:
        return map_tiles(engine, "Tiles", predict, sources[0].grid, sources, tiling, **options)


def subtract_mean(image):
    return image.values - image.values.mean()


@given(st.integers(1, 400), st.integers(1, 400), st.integers(0, 24), st.sampled_from([1, 8, 16]))
def test_apply_blend_weights_sums_to_one(height, width, overlap, multiple):
    tiling, scene = Tiling(72, overlap, multiple), Window(0, 0, height, width)
    total = np.zeros(scene.shape)
    for tile in tiling.find_tiles(scene, scene):
        assert tile.row % multiple == tile.col % multiple == 0
        assert max(tile.shape) <= 1.5 * tiling.size
        weights = np.ones(tile.shape, np.float32)
        tiling.apply_blend_weights(weights, tile, scene)
        total[tile.to_slices(scene)] += weights
    np.testing.assert_allclose(total, 1, atol=1e-6)


@given(st.integers(0, 299), st.integers(0, 199), st.integers(1, 120))
def test_find_tiles_matches_brute_force(row, column, size):
    scene = Window(0, 0, 300, 200)
    window = Window(row, column, size, size).intersect(scene)
    all_tiles = TILING.find_tiles(scene, scene)
    assert TILING.find_tiles(window, scene) == [
        tile for tile in all_tiles if tile.intersect(window).size
    ]


def test_map_tiles_matches_untiled_filter(tmp_path):
    image = generate_texture((1, 200, 168))

    def blur_image(pixels):
        return ndimage.uniform_filter(pixels.values[0], 5)

    expected = ndimage.uniform_filter(image[0], 5)
    np.testing.assert_allclose(run_tiled(tmp_path, blur_image, [image]).read(), expected, rtol=1e-5)


def test_map_tiles_is_independent_of_block_size(tmp_path):
    image, results, calls = generate_texture((2, 211, 157)), [], []

    def record_call(pixels):
        calls[-1].append(pixels.valid.shape)
        return subtract_mean(pixels)

    for size in (16, 100, 1024):
        calls.append([])
        results.append(
            run_tiled(tmp_path / str(size), record_call, [image], block_size=size, channel_count=2)
        )
        assert np.array_equal(results[-1].read(), results[0].read())
    assert [len(shapes) for shapes in calls] == [12] * 3
    assert all(size % 8 == 0 for shape in calls[0] for size in shape)


def test_map_tiles_blends_discontinuities(tmp_path):
    ramp = np.tile(np.arange(304.0), (40, 1))
    row = run_tiled(tmp_path, lambda p: np.full(p.valid.shape, p.values.mean()), [ramp]).read()[20]
    assert np.ptp(row) > 200
    assert np.abs(np.diff(row)).max() < TILING.stride / 5


def test_map_tiles_skips_nodata_tiles(tmp_path):
    first, second, calls = (
        generate_texture((1, 60, 400)),
        generate_texture((1, 60, 400), seed=1),
        [],
    )
    first[:, :, :230] = second[:, 5, 300] = np.nan

    def subtract_images(one, other):
        calls.append(1)
        return one.values - other.values

    store = run_tiled(tmp_path, subtract_images, [first, second], thumbnails={"later": (1, [0])})
    np.testing.assert_allclose(store.read(), (first - second)[0], atol=1e-4)
    assert len(calls) == 4
    np.testing.assert_allclose(store.read_thumbnail("later"), second, rtol=1e-6)
    assert (store.read(Window(-2, 390, 4, 20), fill=7)[:2] == 7).all()
    assert np.array_equal(pickle.loads(pickle.dumps(store)).read(), store.read(), equal_nan=True)


def test_map_tiles_resumes_after_interruption(tmp_path):
    image, calls = generate_texture((1, 300, 300)), []

    def fail_after(limit, pixels):
        calls.append(1)
        if len(calls) > limit:
            raise KeyboardInterrupt
        return subtract_mean(pixels)

    with pytest.raises(KeyboardInterrupt):
        run_tiled(tmp_path / "a", partial(fail_after, 20), [image], block_size=96)
    calls.clear()
    resumed = run_tiled(tmp_path / "a", partial(fail_after, 99), [image], block_size=96).read()
    assert len(calls) < 36
    assert np.array_equal(resumed, run_tiled(tmp_path / "b", subtract_mean, [image]).read())


def test_tiling_rejects_excessive_overlap():
    with pytest.raises(InputError, match="too small"):
        Tiling(64, 48, 16)
