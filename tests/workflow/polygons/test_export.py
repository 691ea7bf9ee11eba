import sqlite3
from contextlib import closing
from xml.etree import ElementTree

import ezdxf
import geopandas
import numpy as np
import pyogrio
import pytest
import shapely

from landlens import InputError, measure_buildings
from tests.helpers import UTM
from tests.workflow.polygons.scenes import (
    build_box,
    build_frame,
    compute_geodesic_area,
    write_blank_image,
)

COURTYARD = build_box(5, 5, 25, 25) - build_box(10, 10, 15, 15)


@pytest.mark.parametrize(
    ("crs", "origin", "out_crs", "unit_code", "metres_per_unit"),
    [
        ("EPSG:3857", (13_400_000, 3_300_000), None, 6, 1),
        ("EPSG:2277", (3_100_000, 10_070_000), None, 6, 1),
        ("EPSG:32614", (620_000, 3_350_000), "EPSG:2277", 21, 1200 / 3937),
    ],
)
def test_dxf_has_ground_areas_and_labels(
    tmp_path, crs, origin, out_crs, unit_code, metres_per_unit
):
    image = write_blank_image(tmp_path / "a.tif", crs=crs, origin=origin)
    polygon = build_box(5, 5, 25, 25, origin) - build_box(10, 10, 15, 15, origin)
    options = {"vector_format": "dxf", "out_crs": out_crs}
    result = measure_buildings(image, outlines=build_frame([polygon], crs, id=["甲\n7"]), **options)
    document = ezdxf.readfile(result.files["buildings.dxf"])
    audit = document.audit()
    assert (audit.errors, audit.fixes, document.units) == ([], [], unit_code)
    polylines = document.modelspace().query("LWPOLYLINE")
    assert [polyline.closed for polyline in polylines] == [True, True]
    exterior, hole = (shapely.Polygon(polyline.get_points("xy")) for polyline in polylines)
    expected_area = compute_geodesic_area(polygon, crs)
    assert (exterior - hole).area * metres_per_unit**2 == pytest.approx(expected_area, rel=0.002)
    labels = document.modelspace().query("TEXT")
    texts = [ezdxf.decode_dxf_unicode(label.dxf.text) for label in labels]
    assert texts == ["甲\n7", f"{expected_area:.2f} m2"]
    assert all((exterior - hole).contains(shapely.Point(label.dxf.insert.xy)) for label in labels)
    # CAD software saves a copy without the .prj file.
    document.saveas(tmp_path / "copy.dxf")
    reread = measure_buildings(image, outlines=tmp_path / "copy.dxf", out_crs=out_crs)
    assert reread.building_area_m2 == result.building_area_m2
    assert reread.read_geodataframe()["id"].tolist() == ["甲\n7"]


@pytest.mark.parametrize("suffix", ["gpkg", "shp", "geojson"])
def test_out_crs_applies_to_every_vector_file(image, suffix):
    options = {"vector_format": suffix, "out_crs": "EPSG:4550", "zones": COURTYARD.envelope}
    result = measure_buildings(image, outlines=COURTYARD, **options)
    expected = geopandas.GeoSeries([COURTYARD], crs=UTM).to_crs(4550)[0]
    buildings, row = result.read_geodataframe(), result.read_dataframe().iloc[0]
    assert (buildings.crs.to_epsg(), result.read_geodataframe("zones.gpkg").crs.to_epsg()) == (
        4550,
        4550,
    )
    assert shapely.hausdorff_distance(buildings.geometry[0], expected) < 1e-3
    assert expected.contains(shapely.Point(row["x"], row["y"]))
    assert result.notes == []


def test_out_crs_of_another_region_gives_warning(image):
    result = measure_buildings(image, outlines=COURTYARD, out_crs=32649)
    assert "outside the area of use" in result.notes[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"out_crs": "EPSG:3857", "vector_format": "dxf"}, "not true to scale.*EPSG:32651"),
        ({"out_crs": "EPSG:4326", "vector_format": "dxf"}, "not true to scale"),
        ({"out_crs": "nonsense"}, "not a known CRS"),
        ({"out_crs": "EPSG:5703"}, "projected or geographic"),
    ],
)
def test_polygon_export_rejects_unsuitable_out_crs(image, options, message):
    with pytest.raises(InputError, match=message):
        measure_buildings(image, **options)


@pytest.mark.parametrize("options", [{"out_crs": UTM}, {"vector_format": "kml"}])
def test_image_without_crs_cannot_be_reprojected(options):
    with pytest.raises(InputError, match="requires an image with"):
        measure_buildings(np.ones((3, 32, 32), np.uint8), pixel_size=0.3, **options)


@pytest.mark.parametrize("suffix", ["geojson", "kml"])
def test_lonlat_formats_are_cut_at_antimeridian(tmp_path, suffix):
    point = geopandas.GeoSeries([shapely.Point(180, -16.7)], crs=4326).to_crs(32760)[0]
    origin = (round(point.x) - 12, round(point.y))
    image = write_blank_image(tmp_path / "a.tif", crs="EPSG:32760", origin=origin)
    polygon = build_box(5, 5, 25, 25, origin) - build_box(10, 10, 15, 15, origin)
    result = measure_buildings(image, outlines=polygon, vector_format=suffix)
    parts = shapely.get_parts(result.read_geodataframe().geometry[0])
    west, _, east, _ = shapely.bounds(parts).T
    assert (west.min(), east.max(), (east - west).max() < 0.001) == (-180, 180, True)
    area = sum(compute_geodesic_area(part, 4326) for part in parts)
    assert area == pytest.approx(result.building_area_m2, rel=1e-4)
    reread = measure_buildings(image, outlines=result.files[f"buildings.{suffix}"])
    assert reread.building_area_m2 == result.building_area_m2


def test_geopackage_has_default_style_for_each_layer(image):
    path = measure_buildings(image, outlines=COURTYARD).files["buildings.gpkg"]
    with closing(sqlite3.connect(path)) as connection:
        rows = connection.execute(
            "SELECT f_table_name, styleQML FROM layer_styles JOIN gpkg_geometry_columns "
            "ON f_table_name = table_name AND f_geometry_column = column_name "
            "WHERE useAsDefault AND f_table_schema = ''"
        )
        styles = {layer: ElementTree.fromstring(qml) for layer, qml in rows}
    assert [*styles, "layer_styles"] == pyogrio.list_layers(path)[:, 0].tolist()
    categories = [element.get("value") for element in styles["buildings"].iter("category")]
    assert categories == ["model", "edited", "drawn", ""]
