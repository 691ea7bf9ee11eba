import numpy as np
import pytest
import rasterio
from rasterio.io import MemoryFile
from rasterio.vrt import WarpedVRT

from landlens import InputError, open_source
from tests.helpers import generate_texture, write_raster

IMAGE = generate_texture((3, 40, 60)).astype(np.uint8)


@pytest.fixture
def path(tmp_path):
    path = write_raster(tmp_path / "a.tif", IMAGE, names=["nir", "red", "green"])
    with rasterio.open(path, "r+") as dataset:
        dataset.write_mask(IMAGE[0] > 100)
        dataset.scales = 0.5, 1, 2
        dataset.build_overviews([2])
    return path


def test_open_source_reopens_file_of_dataset(path):
    with rasterio.open(path) as dataset:
        source = open_source(dataset)
    assert source.compute_fingerprint() == open_source(path).compute_fingerprint()
    assert source.files == [str(path)]


def test_open_source_copies_memory_file(path):
    with MemoryFile(path.read_bytes()) as memory_file, memory_file.open() as dataset:
        actual = open_source(dataset)
    expected = open_source(path)
    assert (actual.grid, actual.bands) == (expected.grid, expected.bands)
    np.testing.assert_equal(tuple(actual.read()), tuple(expected.read()))
    with pytest.raises(InputError, match="closed"):
        open_source(dataset)


def test_open_source_honours_warping_and_overview_level(path):
    with rasterio.open(path, overview_level=0) as overview:
        assert open_source(overview).grid.shape == (20, 30)
    with rasterio.open(path) as dataset, WarpedVRT(dataset, crs="EPSG:4326") as warped:
        source, expected = open_source(warped), warped.read()
        assert (source.grid.crs, source.grid.transform) == (warped.crs, warped.transform)
    values, valid = source.read_stored()
    assert valid.any()
    np.testing.assert_array_equal(values[:, valid], expected[:, valid])


def test_open_source_reads_unflushed_updates(path):
    with rasterio.open(path, "r+") as dataset:
        dataset.write(np.full_like(IMAGE, 7))
        values, valid = open_source(dataset).read_stored()
    assert set(values[:, valid].ravel()) == {7}
