"""Matching the bands of a source to expected bands."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import landlens
from landlens import InputError
from landlens.io.bands import ExpectedBand, build_expected_bands, match_bands


def find_indices(names, expected_bands, wavelengths_nm=None, **options):
    source = landlens.open_source(np.ones((len(names), 8, 8), "float32"))
    bands = tuple(
        replace(band, name=name, wavelength_nm=wavelengths_nm and wavelengths_nm[band.index])
        for band, name in zip(source.bands, names, strict=True)
    )
    matched = match_bands(
        replace(source, bands=bands), expected_bands, expected_by="model", **options
    )
    return [band.index for band in matched.bands]


@given(st.permutations(["blue", "green", "red", "nir"]))
def test_match_bands_selects_by_name(names):
    indices = find_indices(names, build_expected_bands(["red", "green", "blue"]))
    assert [names[index] for index in indices] == ["red", "green", "blue"]


def test_match_bands_prefers_wavelengths_to_names():
    expected_bands = build_expected_bands(["red", "nir"], [652, 848])
    assert find_indices(["nir", "red", None], expected_bands, [650, 750, 850]) == [0, 2]
    with pytest.raises(InputError, match=r"such as 848\.0 nm"):
        find_indices(["red", "nir"], expected_bands, [650, 880])


def test_match_bands_applies_partial_match_policy():
    names, expected_bands = ["green", "red", None], build_expected_bands(["red", "green", "band 3"])
    assert find_indices(names, expected_bands) == [0, 1, 2]
    assert find_indices(names, expected_bands, partial_match="reorder") == [1, 0, 2]
    with pytest.raises(InputError, match="`coarse_bands`"):
        find_indices(names, expected_bands, partial_match="verify", parameter="coarse_bands")


@pytest.mark.parametrize("names", [["red", "swir1"], [None, None, None]])
def test_match_bands_rejects_different_names_or_counts(names):
    with pytest.raises(InputError, match=r"model requires 2 bands \(red, nir\)"):
        find_indices(names, build_expected_bands(["red", "nir"]))


def test_match_bands_reuses_band_as_substitute():
    expected_bands = [ExpectedBand("red"), ExpectedBand("rededge"), ExpectedBand("nir")]
    assert find_indices(["nir", "red"], expected_bands, substitutes={"rededge": "red"}) == [1, 1, 0]
