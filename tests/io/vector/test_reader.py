import json

import geopandas
import pandas as pd
import pytest
import shapely

from landlens import InputError
from landlens.io.vector.reader import is_vector_input, read_features, read_polygons
from tests.helpers import UTM

BOX = shapely.box(500_000, 3_599_900, 500_050, 3_600_000)
BOWTIE = shapely.Polygon([(0, 0), (2, 2), (2, 0), (0, 2)])


@pytest.mark.parametrize(
    ("feature_type", "geometry_type"),
    [("feature", "Point"), ("Feature ", "Point"), ("Feature", " Point")],
)
def test_read_features_rejects_misspelled_geojson_type(tmp_path, feature_type, geometry_type):
    features = [
        {"type": outer, "properties": {}, "geometry": {"type": inner, "coordinates": [1, 2]}}
        for outer, inner in (("Feature", "Point"), (feature_type, geometry_type))
    ]
    path = tmp_path / "a.geojson"
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    with pytest.raises(InputError, match="1 of the features"):
        read_features(path)


def test_read_features_of_geodataframe_matches_its_file_and_does_not_modify_it(tmp_path):
    columns = {
        "name": ["地", None, "007"],
        "crop": pd.Categorical(["rice", "wheat", None]),
        "long_id": pd.array([2**60 + 1, None, 3], "Int64"),
        "yield": [1.5, 2.0, 3.25],
        "irrigated": [True, False, True],
        "surveyed": pd.to_datetime(["2020-06-01 10:30", None, "2021-01-02 00:00"]),
    }
    frame = geopandas.GeoDataFrame(
        columns,
        index=pd.Index([7, 8, 9], name="parcel"),
        geometry=[shapely.force_3d(BOX, 5), None, BOWTIE],
        crs=UTM,
    )
    frame.to_file(tmp_path / "a.gpkg")
    actual, expected = read_features(frame), read_features(tmp_path / "a.gpkg")
    assert actual.crs == expected.crs
    assert (
        shapely.to_wkb(actual.geometries).tolist() == shapely.to_wkb(expected.geometries).tolist()
    )
    assert list(actual.fields) == list(expected.fields)
    for name, values in expected.fields.items():
        assert actual.fields[name].tolist() == values.tolist(), name
    assert frame.geometry.tolist()[1:] == [None, BOWTIE]


@pytest.mark.parametrize(
    "vector", [BOX, [BOX], BOX.exterior, geopandas.GeoSeries([BOX]), shapely.get_parts(BOX)]
)
def test_read_polygons_accepts_geometries_without_crs(vector):
    features = read_polygons(vector)
    assert is_vector_input(vector)
    assert (len(features), features.crs) == (1, None)
    assert features.geometries[0].equals(BOX)


def test_read_features_discards_geographic_crs_of_projected_coordinates():
    assert read_features(geopandas.GeoSeries([BOX], crs=4326)).crs is None


@pytest.mark.parametrize("value", [pd.DataFrame({"x": [1]}), {"type": "Point"}, 3, []])
def test_read_features_rejects_unsupported_type(value):
    assert not is_vector_input(value)
    with pytest.raises(InputError, match=f"type {type(value).__name__} is not a vector input"):
        read_features(value)
