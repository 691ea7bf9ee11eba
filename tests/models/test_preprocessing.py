import numpy as np
import pytest

import landlens
from landlens import InputError
from landlens.models.model import Model
from landlens.models.preprocessing import rescale_to_training_units
from tests.helpers import build_transform, generate_texture, write_raster
from tests.models.samples import CARD

RAW_OPTIONS = {"align": False, "clean": False}


@pytest.fixture(scope="module")
def images():
    before = generate_texture((3, 120, 150), high=150).astype(np.uint8)
    after = before.copy()
    after[0, 40:80, 60:100] += 100
    return before, after


def write_images(directory, images, **options):
    return [
        write_raster(directory / f"{index}.tif", image, **options)
        for index, image in enumerate(images)
    ]


def test_detect_change_returns_graph_scores_and_preserves_nodata(model_path, images):
    before, after = images[0].astype(np.float32), images[1]
    before[:, :10] = np.nan
    result = landlens.detect_change(before, after, model=model_path, **RAW_OPTIONS)
    np.testing.assert_allclose(result.read("score.tif"), (after - before)[0] / 100, atol=4e-3)
    assert np.bincount(result.read("change.tif").ravel())[[1, 255]].tolist() == [1600, 1500]
    assert "For tests only." in result.report.read_text(encoding="utf-8")


@pytest.mark.parametrize("pixel_size", [0.23, 2.0])
def test_compute_input_grid_resamples_to_model_pixel_size(model_path, images, tmp_path, pixel_size):
    paths = write_images(tmp_path, images, transform=build_transform(pixel_size))
    grid = Model.open(model_path).compute_input_grid(landlens.open_source(paths[0]).grid)
    assert grid.transform.a == pytest.approx(1, rel=0.03)
    change = landlens.detect_change(*paths, model=model_path, **RAW_OPTIONS).read("change.tif")
    assert change.shape == (120, 150)
    assert change.max() == 1
    assert (change != (images[0] != images[1])[0]).mean() < 0.01


def test_detect_change_rejects_coarse_pixels_before_writing(model_path, images, tmp_path):
    paths = write_images(tmp_path, images, transform=build_transform(10))
    with pytest.raises(InputError, match=r"1 m pixels .* 10 m pixels"):
        landlens.detect_change(*paths, tmp_path / "out", model=model_path)
    assert not (tmp_path / "out").exists()


def test_select_bands_matches_by_name(model_path, images, tmp_path):
    reordered = [image[[2, 1, 0, 1]].astype(np.uint16) for image in images]
    paths = write_images(tmp_path, reordered, names=("blue", "green", "red", "nir"))
    result = landlens.detect_change(*paths, model=model_path, **RAW_OPTIONS)
    assert result.read("change.tif").sum() == 1600
    with pytest.raises(InputError, match=r"3 bands \(red, green, blue\).* has 3 \(nir"):
        landlens.detect_change(*paths, model=model_path, bands="nir,red,green")
    with pytest.raises(InputError, match=r"3 bands.* has 1"):
        landlens.detect_change(images[0][0], images[1][0], model=model_path)


@pytest.mark.parametrize("factor", [1 / 255, 8, 257])
def test_rescale_to_training_units_matches_card_statistics(model_path, images, factor):
    scaled = [image * np.float32(factor) for image in images]
    values = rescale_to_training_units(landlens.open_source(scaled[0]), CARD).read().values
    np.testing.assert_allclose(values.mean(axis=(1, 2)), 110, rtol=1e-3)
    np.testing.assert_allclose(values.std(axis=(1, 2)), 25, rtol=1e-3)
    with pytest.warns(landlens.LandlensWarning, match="units"):
        result = landlens.detect_change(*scaled, model=model_path, **RAW_OPTIONS)
    assert result.read("change.tif")[40:80, 60:100].sum() == result.read("change.tif").sum() > 800
