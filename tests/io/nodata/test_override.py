import numpy as np
import pytest

from landlens import InputError, info, open_source
from tests.helpers import build_transform, generate_texture, write_raster


@pytest.mark.parametrize(
    ("nodata", "expected"), [(None, 3190), ("none", 4000), ("7", 3997), (0, 3200)]
)
def test_nodata_replaces_declared_value_and_detection(tmp_path, nodata, expected):
    values = generate_texture((2, 50, 80), low=900, high=3000).astype("int16")
    values[:, :10], values[0, 20, :10], values[1, 30, :3] = 0, -9999, 7
    path = write_raster(tmp_path / "a.tif", values)
    assert info(path, nodata=nodata)["valid_pixels"] == expected


def test_nodata_requires_every_band_of_8_bit_colour(tmp_path):
    values = generate_texture((3, 20, 20)).astype("uint8")
    values[:, 5, :4], values[0, 9] = 255, 255
    for west in (0, 20):
        write_raster(tmp_path / f"{west}.tif", values, build_transform(west=500_000 + west))
    assert info(values, nodata=255)["valid_pixels"] == 396
    assert info(tmp_path, nodata=255)["valid_pixels"] == 792


@pytest.mark.parametrize("nodata", ["white", 256, 0.5])
def test_nodata_must_be_representable(nodata):
    with pytest.raises(InputError, match="`nodata`"):
        open_source(np.ones((4, 4), "uint8"), nodata=nodata)
