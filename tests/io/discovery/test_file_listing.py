"""Directory listings, and the suffix table that all jobs share."""

from datetime import date

import pytest

from landlens.io.discovery.file_listing import index_files_by_stem, list_files, list_raster_files
from landlens.io.discovery.scene_pairs import list_scenes
from landlens.io.discovery.time_series import list_series


def create_files(directory, *names):
    for name in names:
        (directory / name).parent.mkdir(exist_ok=True)
        (directory / name).touch()


def test_list_files_excludes_hidden_paths_and_sorts_naturally(tmp_path):
    create_files(tmp_path, "a10.JPG", "A9.jpg", "._a1.jpg", ".trash/a2.jpg", "b/a3.jpg", "a4.txt")
    paths = list_files(tmp_path, {".jpg"}, pattern="**/*", natural_order=True)
    assert [path.name for path in paths] == ["A9.jpg", "a10.JPG", "a3.jpg"]


def test_list_raster_files_lists_each_envi_dataset_once(tmp_path):
    create_files(tmp_path, "a.img", "a.img.hdr", "b.dat", "b.hdr", "c.v1", "c.v1.hdr", "log.dat")
    assert [path.name for path in list_raster_files(tmp_path)] == ["a.img", "b.dat", "c.v1.hdr"]


@pytest.mark.parametrize("suffix", [".tif", ".BMP", ".nc", ".bsq"])
def test_batches_datasets_and_series_accept_same_suffixes(tmp_path, suffix):
    create_files(tmp_path, f"2020-06-01{suffix}", "2020-06-01.aux.xml")
    path = tmp_path / f"2020-06-01{suffix}"
    assert list_scenes(tmp_path) == index_files_by_stem(tmp_path) == {"2020-06-01": path}
    assert list_series(tmp_path, "fine").files == {date(2020, 6, 1): [path]}
