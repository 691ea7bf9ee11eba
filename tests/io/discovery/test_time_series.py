"""Listing the files of a time series, and finding their masks."""

from datetime import date

import numpy as np
import pytest

from landlens import InputError
from landlens.io.discovery.dated_images import open_dated_images
from landlens.io.discovery.time_series import list_series
from tests.helpers import write_raster

DAY = "2024-05-20"


def test_list_series_resolves_day_month_order_from_all_files(tmp_path):
    directory = tmp_path / "export 2024-01-15"
    (directory / "2020" / "08" / "03").mkdir(parents=True)
    for name in ("01.07.2020.tif", "2020/08/03/a.TIF", "LC08_20200901.tar"):
        (directory / name).touch()
    with pytest.raises(InputError, match="ambiguous"):
        list_series(directory, "fine")
    (directory / "13.06.2020.tif").touch()
    listing = list_series([directory / "*.*", directory / "2020"], "fine")
    assert listing.dates == [date(2020, 6, 13), date(2020, 7, 1), date(2020, 8, 3)]
    assert listing.skipped == [("LC08_20200901.tar", "an archive: extract it")]


def test_list_series_excludes_previous_outputs(tmp_path):
    (tmp_path / "out").mkdir()
    for name in (f"{DAY}.tif", "out/fused_2024-06-15.tif", "out/summary.json"):
        (tmp_path / name).touch()
    assert list_series(tmp_path, "fine").dates == [date.fromisoformat(DAY)]


def test_list_series_reports_raw_data_without_header(tmp_path):
    for name in (f"{DAY}.dat", f"{DAY}.hdr", "2024-06-15.dat"):
        (tmp_path / name).touch()
    listing = list_series(tmp_path, "fine")
    assert listing.dates == [date.fromisoformat(DAY)]
    assert listing.skipped == [("2024-06-15.dat", "raw data without an ENVI header")]


@pytest.mark.parametrize(
    ("image_stems", "mask_stem", "series"),
    [
        ([f"L8_{DAY}"], f"cloudmask_{DAY}", "."),
        ([DAY], f"Cloud_Mask_{DAY}", f"{DAY}.tif"),
        ([f"{DAY}_red", f"{DAY}_nir"], f"{DAY}_cloudmask", "."),
        (["a", "b"], "a_cloudmask", f"{DAY}=a.tif"),
    ],
)
def test_open_dated_images_applies_matching_mask(
    tmp_path, monkeypatch, image_stems, mask_stem, series
):
    monkeypatch.chdir(tmp_path)
    codes = np.arange(20, dtype="uint8").reshape(4, 5) % 3
    write_raster("b_cloudmask.tif", np.ones_like(codes))
    write_raster(f"{mask_stem}.tif", codes)
    for stem in image_stems:
        write_raster(f"{stem}.tif", np.ones((4, 5), "float32"))
    (image,), _ = open_dated_images(series, "fine", "plain")
    np.testing.assert_array_equal(image.source.read().valid, codes == 0)
