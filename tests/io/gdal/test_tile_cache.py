import numpy as np
import pytest

from landlens import open_source
from landlens.io.gdal import tile_cache
from tests.helpers import write_raster


@pytest.mark.parametrize("capacity", [1, 600_000, 1 << 30])
def test_read_returns_stored_pixels_at_any_capacity(tmp_path, monkeypatch, capacity):
    monkeypatch.setattr(tile_cache, "_CAPACITY_BYTES", capacity)
    values = np.random.default_rng(0).integers(1, 255, (2, 700, 900), np.uint8)
    source = open_source(write_raster(tmp_path / "a.tif", values, tiled=True, compress="deflate"))
    for halo in (3, 20):
        for window in source.grid.window.split(256, 256):
            padded = window.pad(halo).intersect(source.grid.window)
            expected = values[:, *padded.to_slices(source.grid.window)]
            np.testing.assert_array_equal(source.read_stored(window=padded).values, expected)
