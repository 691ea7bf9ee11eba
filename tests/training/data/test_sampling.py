import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from landlens import InputError
from landlens.io.formats.arrays import create_array_source
from landlens.training.data.building_sampler import compute_building_targets
from landlens.training.data.colour_augmentation import jitter_colour
from landlens.training.data.labelled_scene import (
    LabelledScene,
    TrainingSample,
    cache_scenes,
    compute_band_statistics,
)
from landlens.training.data.window_sampler import GeometricAugmentation, WindowSampler
from tests.training.data.samples import create_scene


@given(st.integers(0, 10**6), st.sampled_from([1, 3, 7]), st.sampled_from([32, 64, 256]))
def test_sample_window_warps_labels_with_image(seed, band_count, size):
    uncached_scenes = [create_scene(band_count=band_count)]
    augmentation = GeometricAugmentation(max_misregistration=2)
    sample, cached_sample = (
        WindowSampler(scenes, augmentation).sample_window(np.random.default_rng(seed), size)
        for scenes in (uncached_scenes, cache_scenes(uncached_scenes))
    )
    assert sample.images[1].shape == (size, size, band_count)
    np.testing.assert_allclose(sample.images[1][..., 0], 100 * sample.labels, atol=0.01)
    assert sample.valid.mean() > 0.95 if size < 100 else 0 < sample.valid.mean() < 1
    assert np.array_equal(sample.images[0], cached_sample.images[0])


@pytest.fixture(scope="module")
def misregistered_samples():
    augmentation = GeometricAugmentation(probability=0, max_misregistration=3)
    sampler, rng = WindowSampler([create_scene()], augmentation), np.random.default_rng(0)
    return [sampler.sample_window(rng, 48) for _ in range(30)]


def test_sample_window_misregisters_half_of_the_windows(misregistered_samples):
    assert 5 < sum(not np.array_equal(*sample.images) for sample in misregistered_samples) < 25


def test_sample_window_does_not_interpolate_flips(misregistered_samples):
    assert all(set(np.unique(sample.labels)) <= {0, 1} for sample in misregistered_samples)


def create_mask_scene(mask):
    source = create_array_source(mask)
    return LabelledScene("mask", source.grid, (source,), source, {0: 0, 1: 1})


def test_window_sampler_rejects_labels_without_foreground():
    with pytest.raises(InputError, match="no foreground"):
        WindowSampler([create_mask_scene(np.zeros((600, 600), np.uint8))])


def test_sample_window_oversamples_rare_foreground():
    mask = np.zeros((600, 600), np.uint8)
    mask[300:310, 300:310] = 1
    sampler = WindowSampler([create_mask_scene(mask)], foreground_probability=1)
    rng = np.random.default_rng(0)
    assert np.mean([sampler.sample_window(rng, 96).labels.any() for _ in range(30)]) > 0.7


@pytest.mark.parametrize("band_count", [1, 3, 9])
def test_jitter_colour_is_independent_of_units(band_count):
    image = np.random.default_rng(0).uniform(0, 1, (20, 20, band_count)).astype(np.float32)

    def apply_jitter(scale, seed, strength=1):
        normalisation = {
            "mean": [0.5 * scale] * band_count,
            "deviation": [0.3 * scale] * band_count,
        }
        rng = np.random.default_rng(seed)
        return jitter_colour(image * scale, rng, normalisation, strength) / scale

    for seed in range(8):
        np.testing.assert_allclose(apply_jitter(10_000, seed), apply_jitter(1, seed), atol=1e-4)
        assert np.abs(apply_jitter(1, seed) - image).mean() > 1e-3
    np.testing.assert_allclose(apply_jitter(1, 0, strength=0), image, atol=1e-6)


def test_compute_band_statistics_matches_uniform_distribution():
    statistics = compute_band_statistics([create_scene()])
    assert statistics["mean"][1] == pytest.approx(50.5, rel=0.03)
    assert statistics["deviation"][1] == pytest.approx(99 / 12**0.5, rel=0.03)


def test_compute_building_targets_marks_boundary_between_adjacent_instances():
    instance_ids = np.zeros((20, 30), np.int32)
    instance_ids[4:16, 3:15], instance_ids[4:16, 15:27] = 1, 2
    targets = compute_building_targets(TrainingSample((), instance_ids, np.ones((20, 30), bool)))
    assert (targets[..., 0] == (instance_ids > 0)).all()
    assert np.flatnonzero(targets[10, :, 1] == 1).tolist() == [2, 3, 14, 15, 26, 27]
