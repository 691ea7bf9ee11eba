import cv2
import geopandas
import numpy as np
import pytest
import rasterio
import rioxarray
import shapely

import landlens
from landlens.demo.synthetic.haze import add_haze
from landlens.demo.synthetic.village import Village
from landlens.geometry.grid import Window
from landlens.restoration.filters.colour_equalisation import SLOPE, ColourEqualiser
from tests.helpers import (
    UTM,
    build_transform,
    generate_texture,
    run_cli,
    write_raster,
    write_vector,
)


def compute_rmse(actual, expected):
    return np.sqrt(np.mean((actual.astype(float) - expected) ** 2))


def restore_array(image, **options):
    return landlens.restore(image, **options).read("restored.tif")


@pytest.fixture(scope="module")
def clear():
    """A scene with shadows everywhere, as the dark channel prior assumes."""
    return generate_texture((3, 300, 400), low=-70, high=300).clip(0, 255).astype(np.uint8)


@pytest.fixture(scope="module")
def hazy(clear):
    return add_haze(clear, np.random.default_rng(0))


def test_restore_halves_error_of_hazy_image(clear, hazy):
    assert compute_rmse(restore_array(hazy), clear) < 0.5 * compute_rmse(hazy, clear)


def test_restore_leaves_clear_image_unchanged(clear):
    result = landlens.restore(clear, dehaze=True)
    assert result.haze_transmission is None
    assert (result.read("restored.tif") == clear).all()


def test_restore_is_independent_of_block_size(hazy):
    steps = {"dehaze": True, "enhance": True, "blur_length": 3, "blur_angle": 20}
    assert (restore_array(hazy, **steps) == restore_array(hazy, block_size=70, **steps)).all()


def test_colour_equaliser_matches_direct_sum():
    image = Village.generate(48, 40, seed=1).render(1.0).astype(np.float32)
    coordinates = np.indices(image.shape[1:]).reshape(2, -1).T
    distances = np.linalg.norm(coordinates[:, None] - coordinates, axis=-1)
    weights = np.divide(1, distances, out=np.zeros_like(distances), where=distances > 0)
    levels = image.reshape(3, -1) / 255
    differences = np.clip(SLOPE * (levels[:, :, None] - levels[:, None]), -1, 1)
    direct = (differences * weights).sum(axis=-1) / weights.sum(axis=-1)
    fast = ColourEqualiser.fit(image, 255)(image, Window(0, 0, *image.shape[1:]))
    assert np.corrcoef(direct.ravel(), fast.ravel())[0, 1] > 0.998


def test_restore_preserves_nodata_dtype_and_georeferencing(tmp_path, clear, hazy):
    image_uint16 = hazy.astype(np.uint16) * 40
    image_uint16[:, :50, :80] = 65535
    path = write_raster(tmp_path / "雾 haze.tif", image_uint16, nodata=65535)
    process = run_cli("restore", path, "-o", tmp_path / "out")
    assert "transmission" in process.stdout, process.stderr
    with rasterio.open(tmp_path / "out/restored.tif") as result, rasterio.open(path) as original:
        assert (result.transform, result.crs) == (original.transform, original.crs)
        assert result.dtypes == original.dtypes
        assert (result.read_masks(1) == original.read_masks(1)).all()
        assert compute_rmse(result.read()[:, 50:] / 40, clear[:, 50:]) < 0.5 * compute_rmse(
            hazy, clear
        )


def test_restore_transmission_is_independent_of_dtype_and_highlights(hazy):
    def estimate_transmission(image):
        return landlens.restore(image).haze_transmission

    dim = hazy // 2 + 10
    expected = pytest.approx(estimate_transmission(dim), abs=0.002)
    assert estimate_transmission(dim.astype(np.uint16) * 257) == expected
    assert estimate_transmission(dim.astype(np.float32)) == expected
    image_uint16 = hazy.astype(np.uint16) * 16
    expected = pytest.approx(estimate_transmission(image_uint16), abs=0.01)
    image_uint16[:, 100:108, 100:108] = 65535
    assert estimate_transmission(image_uint16) == expected


def test_restore_rejects_negative_values(clear):
    with pytest.raises(landlens.InputError, match="negative median"):
        landlens.restore(clear[0] / 10 - 30, enhance=True)


@pytest.mark.parametrize("image", [np.zeros((3, 40, 40), "u1"), np.full((9, 1), 0.5, "f4")])
def test_restore_accepts_constant_image(image):
    assert np.isfinite(restore_array(image, dehaze=True, enhance=True)).all()


@pytest.mark.parametrize("index", range(4))
def test_restore_reduces_error_on_real_pairs(data, index):
    clear, hazy = (data / f"haze/rice_{index}_{condition}.png" for condition in ("clear", "hazy"))
    reference, original = (cv2.imread(str(path)).transpose(2, 0, 1)[::-1] for path in (clear, hazy))
    assert compute_rmse(restore_array(hazy), reference) < compute_rmse(original, reference)


def test_restore_gives_same_result_for_objects_and_files(tmp_path, hazy):
    path = write_raster(tmp_path / "hazy.tif", hazy)
    area = write_vector(tmp_path / "area.gpkg", [shapely.Point(500_200, 3_599_850).buffer(90)])
    expected = landlens.restore(path, area=area).read_dataarray()
    area_frame = geopandas.read_file(area)
    with rioxarray.open_rasterio(path) as data_array:
        assert landlens.restore(data_array, area=area_frame).read_dataarray().equals(expected)
    result = landlens.restore(hazy, area=area_frame, crs=UTM, transform=build_transform())
    assert result.read_dataarray().equals(expected)
