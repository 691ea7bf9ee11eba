"""Series whose images differ in their bands."""

import numpy as np
import pytest

from landlens import InputError
from tests.fusion.samples import (
    BAND_NAMES,
    COARSE_TRANSFORM,
    EARLY,
    FINE_TRANSFORM,
    LATE,
    MIDDLE,
    fuse_date,
    render_coarse,
    render_fine,
    render_series,
    write_series,
)
from tests.helpers import write_raster


@pytest.mark.parametrize("shape", [(96, 112), (32, 32)])
def test_fuse_detects_permuted_coarse_bands(shape):
    fine, coarse = render_series(shape=shape, bands=(0, 2, 3))
    permuted = {day: values[[2, 0, 1]] for day, values in coarse.items()}
    with pytest.raises(InputError, match='coarse_bands="2,3,1"'):
        fuse_date(fine, permuted)
    actual = fuse_date(fine, permuted, coarse_bands="2,3,1")
    np.testing.assert_array_equal(actual, fuse_date(fine, coarse))


@pytest.mark.parametrize(("selection", "bands"), [("2", [3]), ("3,2,1", [4, 3, 2])])
def test_fuse_applies_selection_of_unnamed_bands_to_both_series(selection, bands):
    actual = fuse_date(*render_series(), bands=selection)
    np.testing.assert_array_equal(actual, fuse_date(*render_series(bands=bands)))


def test_fuse_numbers_bands_as_in_earliest_image(tmp_path):
    fine, coarse = write_series(tmp_path, (EARLY, LATE))
    expected = fuse_date(fine, coarse, bands="1,2")
    four_bands = render_fine(LATE, bands=(1, 2, 3, 4))
    write_raster(fine / f"{LATE}.tif", four_bands, FINE_TRANSFORM, names=("green", *BAND_NAMES))
    np.testing.assert_array_equal(fuse_date(fine, coarse, bands="1,2"), expected)


def test_fuse_rejects_conflicting_band_names(tmp_path):
    fine, coarse = write_series(tmp_path)
    names = ("green", "red", "nir")
    write_raster(coarse / f"{MIDDLE}.tif", render_coarse(MIDDLE), COARSE_TRANSFORM, names=names)
    with pytest.raises(InputError, match=r"corresponding bands.*`coarse_bands`"):
        fuse_date(fine, coarse)
