import json
import zipfile

import pytest
import shapely

from landlens import InputError
from landlens.io.labels.class_table import read_class_table
from landlens.io.vector.reader import read_features
from tests.helpers import write_vector

BOX = shapely.box(500_000, 3_599_000, 500_090, 3_599_090)


def test_read_features_finds_shapefile_in_zipped_directory(tmp_path):
    write_vector(tmp_path / "a.shp", [BOX])
    with zipfile.ZipFile(tmp_path / "my parcels.zip", "w") as archive:
        for path in tmp_path.glob("a.*"):
            archive.write(path, f"parcels/2024/{path.name}")
            archive.writestr(f"__MACOSX/parcels/._{path.name}", "metadata")
    features = read_features(tmp_path / "my parcels.zip")
    assert features.geometries[0].equals(BOX)
    assert features.crs is not None


def test_read_features_lists_layers_for_misspelt_name(tmp_path):
    path = write_vector(tmp_path / "parcels.gpkg", [BOX])
    assert len(read_features(f"{path}:PARCELS")) == 1
    with pytest.raises(InputError, match="no layer 'parcel'; it has parcels"):
        read_features(f"{path}:parcel")


def test_read_features_merges_kml_layers(tmp_path):
    ring = "<LinearRing><coordinates>1,1 2,1 2,2 1,1</coordinates></LinearRing>"
    layers = "".join(
        f"<Folder><name>{name}</name><Placemark><name>{name} field</name><Polygon>"
        f"<outerBoundaryIs>{ring}</outerBoundaryIs></Polygon></Placemark></Folder>"
        for name in ("North", "South")
    )
    path = tmp_path / "a.kml"
    path.write_text(
        f'<kml xmlns="http://www.opengis.net/kml/2.2"><Document>{layers}</Document></kml>'
    )
    fields = read_features(path).fields
    assert {name: list(values) for name, values in fields.items()} == {
        "Name": ["North field", "South field"]
    }
    assert len(read_features(f"{path}:South")) == 1


@pytest.mark.parametrize(
    "text",
    [
        "lon,lat,cover,plot\n-97.95,30.27,water,007\n-97.5,30,town,8\n",
        "\ufeffPlots 2024;;\n\nLatitude;Longitude;cover;plot\r\n"
        "30,27;-97,95;water;007\r\n;;;\r\n30;-97,5;town;8",
        'cover\tLON (deg)\t"Lat (deg)"\tplot\n water \t-97.95\t30.27\t007\ntown\t-97.5\t30\t8\n\n',
    ],
)
def test_read_features_reads_csv_points(tmp_path, text):
    (tmp_path / "a.CSV").write_bytes(text.encode())
    features = read_features(tmp_path / "a.CSV")
    assert shapely.get_coordinates(features.geometries).tolist() == [[-97.95, 30.27], [-97.5, 30]]
    assert features.crs.to_epsg() == 4326
    assert {name: list(values) for name, values in features.fields.items()} == {
        "cover": ["water", "town"],
        "plot": ["007", "8"],
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("lon,lat\n1,2\n#N/A,2\n", "Line 3 of .* expected two decimal numbers"),
        ("lon,lat\n30,-97\n", "out of range"),
        ("lon,lat\n8,5,47,3\n", "more values than the header"),
        ("code,name\n1,Water\n", "no coordinate columns"),
    ],
)
def test_read_features_rejects_invalid_csv_points(tmp_path, text, message):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        read_features(tmp_path / "a.csv")


def test_read_features_rejects_geojson_with_skipped_feature(tmp_path):
    geometry = shapely.geometry.mapping(BOX)
    features = [
        {"type": name, "properties": {}, "geometry": geometry} for name in ("Feature", "Feature.")
    ]
    (tmp_path / "a.geojson").write_text(
        json.dumps({"type": "FeatureCollection", "features": features})
    )
    with pytest.raises(InputError, match="1 of the features"):
        read_features(tmp_path / "a.geojson")


@pytest.mark.parametrize("names", [("Water", "2020", "Town"), ("2019", "2020", "2021")])
def test_read_class_table_keeps_numeric_names(tmp_path, names):
    expected = dict(enumerate(names, 1))
    (tmp_path / "a.csv").write_text(
        "code,name\n" + "".join(f"{code},{name}\n" for code, name in expected.items())
    )
    assert read_class_table(tmp_path / "a.csv", None) == expected
