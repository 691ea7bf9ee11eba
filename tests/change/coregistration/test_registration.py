"""Co-registration of images with a known distortion."""

import numpy as np
import pytest
from scipy import ndimage

from landlens import open_source
from landlens.change.coregistration.offset_models import fit_offset_model
from landlens.change.coregistration.registration import coregister_pair
from landlens.change.coregistration.tile_matching import TileMatches
from landlens.change.image_pair import ImagePair
from landlens.engine.block_engine import BlockEngine
from landlens.geometry.grid import Window
from tests.helpers import build_transform, generate_texture

SIZE = 640
ROWS, COLUMNS = np.mgrid[:SIZE, :SIZE] - (SIZE - 1) / 2
ANGLE = np.radians(0.4)
# Offsets (x, y) of the later image.
DISTORTIONS = {
    "translation": (np.full(ROWS.shape, 2.4), np.full(ROWS.shape, -1.3)),
    "affine": (10 - ANGLE * ROWS, 6 + ANGLE * COLUMNS),
    "local": (2.5 * np.cos(ROWS / 150), 2 * np.sin(COLUMNS / 130)),
}


@pytest.fixture(scope="module")
def image():
    return generate_texture((1, SIZE, SIZE)).astype(np.float32)


def coregister_distorted(image, name):
    x, y = DISTORTIONS[name]
    coordinates = np.mgrid[:SIZE, :SIZE] - [y, x]
    after = ndimage.map_coordinates(image[0], coordinates, mode="reflect")[None]
    sources = [
        open_source(values, crs="EPSG:32651", transform=build_transform(2))
        for values in (image, after)
    ]
    with BlockEngine(workers=1, quiet=True) as engine:
        return coregister_pair(engine, ImagePair.from_sources(*sources))


@pytest.mark.parametrize("name", DISTORTIONS)
def test_coregister_pair_selects_model_and_restores_image(image, name):
    pair, registration = coregister_distorted(image, name)
    assert registration.build_summary()["model"] == name
    interior = np.s_[:, 64:-64, 64:-64]
    residuals = (pair.after.read(pair.grid, resampling="cubic").values - image)[interior]
    quarter_pixel_residuals = np.diff(image[interior]) / 4
    assert residuals.std() < quarter_pixel_residuals.std()


def test_coregister_pair_reports_rotation_and_reads_any_window(image):
    pair, registration = coregister_distorted(image, "affine")
    summary = registration.build_summary()
    assert summary["rotation_degrees"] == pytest.approx(0.4, abs=0.01)
    assert summary["shift_px"] == pytest.approx([10, 6], abs=0.1)
    expected = pair.after.read(pair.grid)
    assert not expected.valid[:, -5:].any()
    for row, column, height, width in np.random.default_rng(0).integers(1, 320, (10, 4)).tolist():
        window = Window(2 * row - height, 2 * column - width, height, width)
        window = window.intersect(pair.grid.window)
        actual, slices = pair.after.read(pair.grid, window), window.to_slices(pair.grid.window)
        np.testing.assert_array_equal(actual.values, expected.values[:, *slices])


@pytest.mark.parametrize("seed", range(10))
def test_fit_offset_model_keeps_translation_for_noise_and_outliers(seed):
    rng = np.random.default_rng(seed)
    positions = np.mgrid[64:768:128, 64:768:128].reshape(2, -1).T.astype(float)
    offsets = rng.normal((3, -2), 0.3, (36, 2))
    offsets[rng.choice(36, 10, replace=False)] += rng.uniform(-30, 30, (10, 2))
    model, _ = fit_offset_model(TileMatches(positions, offsets, np.ones(36), 36), 768)
    assert model.name == "translation"
    assert model.translation == pytest.approx([3, -2], abs=0.3)
