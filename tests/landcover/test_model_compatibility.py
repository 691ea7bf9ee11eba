"""Applying a saved model to another scene."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from landlens import InputError, classify, open_source
from tests.landcover.scenes import (
    CUBE,
    HEIGHT,
    NAMES,
    WAVELENGTHS,
    compute_map_accuracy,
    generate_scene,
    write_cube,
)

# Models in file format 1, saved by landlens 0.1.0, and the maps that it made with them. They were
# trained on CUBE with an empty band inserted at index 2 and no wavelengths, HEIGHT and LABELS.
RELEASED_DIRECTORY = Path(__file__).parent / "data"


def test_classify_matches_model_bands_by_wavelength(landcover_model, tmp_path):
    cube, height, codes = generate_scene(seed=1)
    reordered = np.concatenate([cube[:1], cube[::-1]])
    path = write_cube(tmp_path / "cube.tif", reordered, [400, *WAVELENGTHS[::-1] + 2])
    result = classify(path, height=height, model=landcover_model, truth=codes)
    assert result.overall_accuracy == pytest.approx(compute_map_accuracy(result))
    assert result.overall_accuracy > 0.9
    assert [entry["name"] for entry in result.classes] == list(NAMES.values())


@pytest.mark.parametrize(
    ("cube", "wavelengths", "height", "message"),
    [
        (CUBE, WAVELENGTHS + 300, HEIGHT, r"wavelengths of .* do not match .*model\.onnx"),
        (CUBE[:7], (), HEIGHT, "12 bands"),
        (CUBE * 10_000, WAVELENGTHS, HEIGHT, "same units"),
        (np.insert(np.delete(CUBE, 2, 0), 2, 0, 0), WAVELENGTHS, HEIGHT, r"constant value: 3\."),
        (np.insert(CUBE[1:], 4, np.nan, 0), WAVELENGTHS, HEIGHT, "such as 610.0 nm"),
        (CUBE, WAVELENGTHS, HEIGHT + 240, "elevation, or height above ground"),
        (CUBE, WAVELENGTHS, None, "requires 1 band of height"),
    ],
)
def test_classify_rejects_inputs_incompatible_with_model(
    landcover_model, tmp_path, cube, wavelengths, height, message
):
    path = write_cube(tmp_path / "cube.tif", cube, wavelengths)
    with pytest.raises(InputError, match=message):
        classify(path, tmp_path / "out", height=height, model=landcover_model)
    assert not (tmp_path / "out").exists()


def test_classify_warns_about_moderate_unit_differences(landcover_model):
    notes = classify(CUBE * 10, height=HEIGHT / 0.3048, model=landcover_model).notes
    assert "same units" in notes[0] and "out of range" in notes[1]


@pytest.mark.parametrize("method", ["auto", "a3clnn"])
def test_classify_reproduces_map_of_released_model(method):
    model = RELEASED_DIRECTORY / f"{method}.onnx"
    result = classify(np.insert(CUBE, 2, np.nan, 0), height=HEIGHT, model=model)
    with np.load(RELEASED_DIRECTORY / "maps.npz") as expected_maps:
        # Rounding on another processor may change a few near-ties.
        assert compute_map_accuracy(result, expected_maps[method]) > 0.998
    assert compute_map_accuracy(result) > 0.85


def test_classify_applies_released_model_to_stored_values_of_scaled_product():
    source = open_source(CUBE)
    scaled = replace(source, bands=tuple(replace(b, scale=1e-4, offset=1e-6) for b in source.bands))
    result = classify(scaled, height=HEIGHT, model=RELEASED_DIRECTORY / "auto.onnx")
    with np.load(RELEASED_DIRECTORY / "maps.npz") as expected_maps:
        assert compute_map_accuracy(result, expected_maps["auto"]) > 0.998


def test_classify_drops_only_bands_unused_in_training():
    with pytest.raises(InputError, match="no data or a constant value: 8"):
        classify(
            np.insert(CUBE, 7, np.nan, 0), height=HEIGHT, model=RELEASED_DIRECTORY / "auto.onnx"
        )
