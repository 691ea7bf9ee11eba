import numpy as np
import pytest
import shapely
from rasterio.crs import CRS

from landlens import InputError, detect_change, limits
from landlens.geometry.features import Features
from landlens.io.vector import writer
from landlens.io.vector.writer import VECTOR_DRIVERS, write_features
from tests.helpers import read_vector

DIFFERENCE_OPTIONS = {"method": "cva", "threshold": 1, "align": False, "normalise": False}


def generate_batches(feature_count, batch_size=7):
    for start in range(0, feature_count, batch_size):
        ids = np.arange(start, min(start + batch_size, feature_count))
        fields = {"id": ids, "label": np.full(len(ids), "新", object), "flag": ids > 3}
        yield Features(shapely.box(ids, 0, ids + 0.5, 1), fields, CRS.from_epsg(4326))


@pytest.mark.parametrize("suffix", VECTOR_DRIVERS)
def test_write_features_streams_every_format(tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(writer, "_FEATURES_PER_WRITE", 10)
    concatenate, batch_counts = Features.concatenate, []

    def record_concatenation(batches):
        batch_counts.append(len(batches))
        return concatenate(batches)

    monkeypatch.setattr(Features, "concatenate", record_concatenation)
    write_features(tmp_path / f"a.{suffix}", generate_batches(100))
    geometries, fields = read_vector(tmp_path / f"a.{suffix}")
    assert max(batch_counts) == 2
    np.testing.assert_array_equal(shapely.bounds(geometries)[:, 2], np.arange(100) + 0.5)
    if suffix not in ("dxf", "kml"):
        assert fields["id"].tolist() == list(range(100))
        assert (set(fields["label"]), fields["flag"].sum()) == ({"新"}, 96)
    assert not list(tmp_path.glob(".*"))


def test_write_features_enforces_shapefile_size_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "SHAPEFILE_BYTES", limits.SHAPEFILE_BYTES._replace(maximum=5000))
    with pytest.raises(InputError, match=r"vector_format.*gpkg"):
        write_features(tmp_path / "a.shp", generate_batches(100))


def test_write_features_enforces_polygon_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "POLYGONS", limits.POLYGONS._replace(maximum=20))
    with pytest.raises(InputError, match=r"a\.dxf has at least 21 polygons"):
        write_features(tmp_path / "a.dxf", generate_batches(10**12))
    before = np.full((12, 12), 9, np.uint8)
    before[1::2] = 12
    after = before.copy()
    after[::2, ::2] = 209
    with pytest.raises(InputError, match="has at least 36 polygons"):
        detect_change(before, after, clean=False, **DIFFERENCE_OPTIONS)


def test_write_features_writes_ungeoreferenced_dxf_y_up_in_metres():
    before = np.full((40, 60), 9, np.uint8)
    after = before.copy()
    after[4:10, 20:30] = 200
    options = {**DIFFERENCE_OPTIONS, "pixel_size": 0.5}
    drawing = detect_change(before, after, vector_format="dxf", **options).files["changes.dxf"]
    assert read_vector(drawing)[0][0].bounds == (10, -5, 15, -2)
    assert detect_change(before, after, truth=drawing, **options).scores["iou"] == 1
