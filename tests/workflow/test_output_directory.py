import numpy as np
import pytest

from landlens import OutputError, detect_change
from tests.helpers import write_raster

OPTIONS = {"method": "cva", "threshold": 1, "align": False, "normalise": False, "overwrite": True}


@pytest.mark.parametrize("role", ["zones", "area", "truth"])
def test_overwrite_keeps_every_file_of_input_shapefile(tmp_path, role):
    before = np.random.default_rng(0).integers(50, 60, (1, 40, 40), np.uint8)
    after = before + np.pad(np.full((20, 20), 90, np.uint8), 10)
    pair = write_raster(tmp_path / "a.tif", before), write_raster(tmp_path / "b.tif", after)
    out = tmp_path / "out"
    detect_change(*pair, out, vector_format="shp", **OPTIONS)
    suffixes = (".shp", ".shx", ".dbf", ".prj", ".cpg")
    contents = {path: path.read_bytes() for path in map((out / "changes").with_suffix, suffixes)}
    with pytest.raises(OutputError, match="is an input of this run"):
        detect_change(*pair, out, vector_format="shp", **{role: out / "changes.shp"}, **OPTIONS)
    detect_change(*pair, out, **{role: out / "changes.shp"}, **OPTIONS)
    assert {path: path.read_bytes() for path in contents} == contents
