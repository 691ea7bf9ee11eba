"""Wide changes, which a correction that is fitted to the majority of the scene would absorb."""

import numpy as np
import pytest
import rasterio

from landlens import InputError, detect_change
from tests.helpers import build_transform, generate_texture, read_vector, write_raster

NAMES = ["blue", "green", "red", "nir", "swir1", "swir2"]
VEGETATION = np.array([400, 650, 500, 3200, 1700, 800])[:, None, None]
WATER = np.array([500, 600, 400, 200, 80, 50])[:, None, None]
BURN_FACTORS = np.array([0.9, 0.8, 0.85, 0.45, 0.9, 1.4])[:, None, None]
HEIGHT = 120


@pytest.fixture(scope="module")
def reflectance():
    brightness, *colours = generate_texture((7, HEIGHT, 130)) / 110
    return VEGETATION * (0.5 + 0.35 * brightness + 0.15 * np.array(colours))


@pytest.fixture
def compare_images(tmp_path):
    def compare(before, after, names=NAMES, **options):
        rng, paths = np.random.default_rng(0), []
        for name, values in (("a.tif", before), ("b.tif", after)):
            noisy = (values * rng.normal(1, 0.02, values.shape)).astype(np.float32)
            paths.append(write_raster(tmp_path / name, noisy, build_transform(10), names=names))
        return detect_change(*paths, **options)

    return compare


def read_types(result):
    return set(read_vector(result.files["changes.gpkg"])[1]["change_type"])


@pytest.mark.parametrize("fraction", [0.2, 0.5, 0.9])
def test_detect_change_maps_burn_in_uncalibrated_images(compare_images, reflectance, fraction):
    after = 1.2 * reflectance
    after[:, : round(HEIGHT * fraction)] *= BURN_FACTORS
    changed = compare_images(reflectance, after, names=()).read("change.tif") == 1
    assert changed[: round(HEIGHT * fraction)].mean() > 0.95
    assert changed[round(HEIGHT * fraction) + 2 :].mean() < 0.01


@pytest.mark.parametrize(
    ("event", "forward_type", "backward_type"),
    [("burn", "vegetation_loss", "vegetation_gain"), ("flood", "water_gain", "water_loss")],
)
def test_detect_change_maps_and_types_change_of_entire_calibrated_scene(
    compare_images, reflectance, event, forward_type, backward_type
):
    after = reflectance * BURN_FACTORS if event == "burn" else WATER + 0 * reflectance
    for dates, expected in (
        ((reflectance, after), forward_type),
        ((after, reflectance), backward_type),
    ):
        result = compare_images(*dates)
        assert result.changed_fraction > 0.95
        assert read_types(result) == {expected}
        assert any("fixed tolerance" in note for note in result.notes)


@pytest.mark.parametrize(
    ("gain", "offset"), [(1.25, 0), (1, 1000), (0.85, np.array([450, 300, 200, 50, 0, 0]))]
)
def test_detect_change_corrects_sun_baseline_and_haze(compare_images, reflectance, gain, offset):
    after = gain * reflectance + np.reshape(offset, (-1, 1, 1))
    assert compare_images(reflectance, after).changed_fraction < 0.001


def test_detect_change_stops_at_burn_of_entire_uncalibrated_scene(compare_images, reflectance):
    counts = reflectance / 40
    with pytest.raises(InputError, match=r"nir changed by a factor of 0\.45.*cannot be reconciled"):
        compare_images(counts, counts * BURN_FACTORS)
    assert compare_images(counts, counts * BURN_FACTORS, normalise=False).changed_fraction > 0.95


def test_detect_change_never_reports_unrelated_images_as_unchanged():
    before, after = generate_texture(), generate_texture(seed=5)
    assert detect_change(before, after).changed_fraction > 0.4
    with pytest.raises(InputError, match="cannot be reconciled"):
        detect_change(before, 100 * after)


def test_detect_change_maps_area_as_in_whole_scene(compare_images, reflectance):
    after = reflectance.copy()
    after[:, 40:70, 50:90] *= 1.5
    expected = compare_images(reflectance, after).read("change.tif")[42:72, 52:88]
    result = compare_images(reflectance, after, area=(500_520, 3_599_280, 500_880, 3_599_580))
    assert expected.mean() > 0.9
    np.testing.assert_array_equal(result.read("change.tif"), expected)


def test_detect_change_maps_large_ndvi_differences_in_cia(data):
    paths, ndvi = sorted((data / "fusion/cia").glob("fine_*.tif")), []
    for path in paths:
        with rasterio.open(path) as dataset:
            red, nir = dataset.read([3, 4]).astype(float)
        ndvi.append((nir - red) / (nir + red))
    changed = detect_change(*paths).read("change.tif") == 1
    assert changed[np.abs(ndvi[1] - ndvi[0]) > 0.3].mean() > 0.75
