"""Refusal of constant and swapped bands."""

import numpy as np
import pytest

from landlens import InputError, detect_change
from tests.helpers import generate_texture, write_raster


@pytest.fixture(scope="module")
def image():
    """Colours that share most of their variance, as those of real imagery do."""
    brightness, *colours = generate_texture((4, 100, 120))
    return (0.8 * brightness + 0.2 * np.array(colours)).astype(np.uint8)


@pytest.mark.parametrize("date", [0, 1])
def test_detect_change_names_constant_band(tmp_path, image, date):
    dates = [image.copy(), image.copy()]
    dates[date][2] = 7
    names = ["green", "red", "nir"]
    paths = [write_raster(tmp_path / f"{i}.tif", dates[i], names=names) for i in range(2)]
    with pytest.raises(InputError, match=rf"{date}\.tif, band 3 \(nir\) is constant \(7\)"):
        detect_change(*paths)
    assert detect_change(*paths, bands="1,2").patch_count == 0


def test_detect_change_rejects_constant_image(image):
    with pytest.raises(InputError, match="is blank"):
        detect_change(image, np.full_like(image, 128))


@pytest.mark.parametrize(("order", "remedy"), [([2, 1, 0], "3,2,1"), ([1, 2, 0], "3,1,2")])
def test_detect_change_names_swapped_bands_and_their_order(image, order, remedy):
    with pytest.raises(InputError, match=f'swapped.*`after_bands="{remedy}"`'):
        detect_change(image, image[order])
    assert detect_change(image, image[order], after_bands=remedy).patch_count == 0
