import numpy as np
import pytest

from landlens import detect_change, open_source
from tests.helpers import generate_texture, write_raster


@pytest.mark.parametrize(
    ("dtype", "nodata"), [("int16", -32768), ("uint16", 0), ("float32", np.nan)]
)
def test_open_source_removes_only_empty_bands(tmp_path, dtype, nodata):
    cube = np.random.default_rng(0).integers(100, 900, (30, 100, 130)).astype(dtype)
    cube[[0, 11, 12]], cube[:, 60:], cube[20, :30] = nodata, nodata, nodata
    source = open_source(write_raster(tmp_path / "cube.tif", cube, nodata=nodata))
    assert (source.band_count, source.metadata.empty_bands) == (27, (1, 12, 13))
    assert source.read().valid[30:60].all()


def test_detect_change_aligns_cubes_with_different_empty_bands():
    rng = np.random.default_rng(0)
    cube = np.einsum("bk,kyx->byx", rng.dirichlet([0.3] * 3, 24), generate_texture((3, 48, 48)))
    before, after = (cube + rng.normal(0, 0.5, cube.shape) for _ in range(2))
    after[:, 10:20, 10:20] += 60
    before[3], after[17] = np.nan, np.nan
    result = detect_change(before, after, workers=1)
    assert result.summary["inputs"]["after"]["band_names"] == [
        f"band {number}" for number in range(1, 25) if number not in (4, 18)
    ]
    assert result.read("change.tif").sum() == pytest.approx(100, abs=15)
