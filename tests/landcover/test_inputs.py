"""The input layouts that `classify` accepts."""

import numpy as np
import pytest
from scipy.io import savemat

from landlens import classify
from landlens.landcover.inputs import open_scene
from landlens.landcover.parameters import LandCoverParameters
from tests.helpers import build_transform, write_raster
from tests.landcover.scenes import (
    CODES,
    CUBE,
    FAST_OPTIONS,
    HEIGHT,
    LABELS,
    NORTH,
    WAVELENGTHS,
    WEST,
    compute_map_accuracy,
    write_cube,
    write_points,
)

pytestmark = pytest.mark.usefixtures("single_setting")


def test_classify_accepts_cube_with_bands_last():
    cube = np.moveaxis(CUBE.repeat(4, axis=0), 0, -1)[:32, :48]
    result = classify(cube, labels=LABELS[:32, :48], **FAST_OPTIONS)
    assert result.inputs["spectral"]["bands"] == 48


def test_classify_excludes_bad_and_empty_bands(tmp_path):
    cube = CUBE.copy()
    cube[3], cube[7] = np.random.default_rng(0).normal(0, 99, CODES.shape), np.nan
    cube[9, :, ::3] = np.nan
    cube.swapaxes(0, 1).tofile(tmp_path / "cube.bil")
    (tmp_path / "cube.hdr").write_text(
        "ENVI\nsamples = 96\nlines = 64\nbands = 12\ndata type = 4\ninterleave = bil\n"
        f"byte order = 0\nwavelength = {{{', '.join(map(str, WAVELENGTHS))}}}\n"
        "bbl = {1, 1, 1, 0, 1, 1, 1, 1, 1, 1, 1, 1}\n"
    )
    result = classify(tmp_path / "cube.hdr", height=HEIGHT, labels=LABELS, **FAST_OPTIONS)
    assert result.inputs["spectral"]["bands"] == 10 and "excluded: 730" in result.notes[0]
    assert compute_map_accuracy(result) > 0.9


def test_classify_maps_pixels_without_height():
    height = np.where(np.arange(96) < 64, HEIGHT, np.nan)
    result = classify(CUBE, height=height, labels=LABELS, **FAST_OPTIONS)
    classes = result.read("classes.tif")[:, 64:]
    assert classes.all() and ((classes == 10) == (CODES[:, 64:] == 10)).mean() > 0.97
    assert "2,048 pixels (33.3 %) had no height" in result.notes[0]


def test_classify_accepts_distant_tiles_lidar_points_and_area(tmp_path):
    for name in ("cube", "labels", "points"):
        (tmp_path / name).mkdir()
    for index, (left, offset) in enumerate(((0, 0), (48, 540))):
        slices = np.s_[..., left : left + 48]
        transform = build_transform(1, WEST + offset, NORTH - offset)
        write_cube(tmp_path / f"cube/{index}.tif", CUBE[slices], transform=transform)
        write_raster(tmp_path / f"labels/{index}.tif", LABELS[slices], transform)
        x, y = transform @ tuple(np.indices((48, 64)).reshape(2, -1).repeat(2, axis=1) + 0.5)
        z = 80 + np.stack([HEIGHT[slices].T.ravel(), np.zeros(48 * 64)], axis=1).ravel()
        write_points(tmp_path / f"points/{index}.laz", x, y, z, np.tile([5, 2], 48 * 64))
    options = {"height": tmp_path / "points", "labels": tmp_path / "labels", **FAST_OPTIONS}

    # A point file among the tiles does not make the directory a point cloud.
    (tmp_path / "cube/extra.laz").write_bytes((tmp_path / "points/0.laz").read_bytes())
    scene = open_scene(LandCoverParameters(spectral=tmp_path / "cube", labels=LABELS))
    assert scene.spectra.band_count == 12

    classes = classify(tmp_path / "cube", **options).read("classes.tif")
    assert np.count_nonzero(classes) == CODES.size
    assert (np.hstack([classes[:64, :48], classes[540:, 540:]]) == CODES).mean() > 0.9
    cropped = classify(tmp_path / "cube", area=(WEST, NORTH - 32, WEST + 48, NORTH), **options)
    assert compute_map_accuracy(cropped, CODES[:32, :48]) > 0.9
    height_only = classify(**{**options, "height": tmp_path / "points/0.laz"})
    assert ((height_only.read("classes.tif") == 30) == (CODES[:, :48] == 30)).mean() > 0.9


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_classify_accepts_one_spectral_band_with_height():
    result = classify(CUBE[:1], height=HEIGHT, labels=LABELS, **FAST_OPTIONS)
    assert compute_map_accuracy(result) > 0.9


def test_open_scene_applies_bands_to_height_without_spectra():
    scene = open_scene(LandCoverParameters(height=CUBE[:2], labels=LABELS, bands="2"))
    assert scene.height.band_count == 1


def test_classify_accepts_houston_and_trento_matlab_layout(tmp_path):
    variables = {"HSI": np.moveaxis(CUBE, 0, -1), "LiDAR": np.dstack([HEIGHT, HEIGHT**2])}
    variables |= {"TRLabel": LABELS.astype(float), "TSLabel": (CODES - LABELS).astype(float)}
    for name, values in variables.items():
        savemat(tmp_path / f"{name}.mat", {name: values})
    cube, height, labels, truth = (tmp_path / f"{name}.mat" for name in variables)
    assert classify(cube, height=height, labels=labels, truth=truth).overall_accuracy > 0.9
