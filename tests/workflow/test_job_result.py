import pickle

import numpy as np
import pytest
import shapely

import landlens
from tests.helpers import UTM, build_transform, write_raster, write_vector

ZONE_NAMES = ["007", "NA", '=a,"b"\nc']


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    directory = tmp_path_factory.mktemp("result")
    before = np.full((40, 60), 9, np.uint8)
    after = before.copy()
    after[10:20, 10:20], after[:, 50:] = 108, 0
    zones = [shapely.box(x, 3_599_960, x + 20, 3_600_000) for x in (500_000, 500_020, 500_040)]
    return landlens.detect_change(
        write_raster(directory / "a.tif", before),
        write_raster(directory / "b.tif", after, nodata=0),
        zones=write_vector(directory / "z.gpkg", zones, name=ZONE_NAMES, code=["01", "2", "3"]),
        method="cva",
        threshold=1,
        align=False,
        normalise=False,
        vector_format="shp",
    )


def test_result_exposes_summary_keys_as_attributes(result):
    assert type(result) is landlens.ChangeResult
    assert "changed_area_m2" in dir(result)
    assert pickle.loads(pickle.dumps(result)).patch_count == 1
    assert not hasattr(result, "building_count")


def test_read_dataarray_is_georeferenced_and_masked(result):
    array = result.read_dataarray()
    assert array.dims == ("y", "x")
    assert (array.rio.crs, array.rio.transform()) == (UTM, build_transform())
    assert (array.sum(), array.isnull().sum()) == (100, 400)
    stored = result.read_dataarray("change.tif", masked=False)
    np.testing.assert_array_equal(stored, result.read("change.tif"), strict=True)


def test_read_geodataframe_finds_polygons_in_any_format(result):
    polygons = result.read_geodataframe()
    assert polygons.crs == UTM
    assert list(polygons.total_bounds) == [500_010, 3_599_980, 500_020, 3_599_990]


def test_read_dataframe_preserves_text(result):
    table = result.read_dataframe("zones.csv")
    assert list(table["name"]) == ZONE_NAMES
    assert list(table["code"]) == ["01", "2", "3"]
    assert list(table["changed_area_m2"]) == pytest.approx([100, 0, 0], rel=0.002)


def test_read_lists_files_for_unknown_name(result):
    with pytest.raises(landlens.InputError, match=r"one of change\.tif, score\.tif; got 'x\.tif'"):
        result.read("x.tif")
