import geopandas
import numpy as np
import shapely
import xarray

from landlens.io.inspection import compute_input_fingerprint, describe_input, list_input_files
from tests.helpers import UTM, write_vector


def create_frame(size=1, name="a", crs=UTM):
    return geopandas.GeoDataFrame({"name": [name]}, geometry=[shapely.box(0, 0, size, 1)], crs=crs)


def create_inputs():
    frames = [create_frame(), create_frame(size=2), create_frame(name="b"), create_frame(crs=3857)]
    arrays = [np.eye(4), np.eye(4)[::-1]]
    data_arrays = [xarray.DataArray(array, dims=("y", "x")) for array in arrays]
    return [*frames, shapely.box(0, 0, 3, 1), *arrays, *data_arrays]


def test_compute_input_fingerprint_depends_only_on_content():
    fingerprints = list(map(compute_input_fingerprint, create_inputs()))
    assert len(set(fingerprints)) == len(fingerprints)
    assert list(map(compute_input_fingerprint, create_inputs())) == fingerprints


def test_compute_input_fingerprint_detects_change_of_file_with_layer_suffix(tmp_path):
    path = write_vector(tmp_path / "a.gpkg", [shapely.box(0, 0, 1, 1)])
    original = compute_input_fingerprint(f"{path}:a")
    path.write_bytes(b"")
    assert compute_input_fingerprint(f"{path}:a") != original
    assert list_input_files(f"{path}:a") == [path]


def test_describe_input_names_in_memory_inputs_and_removes_credentials():
    assert describe_input(create_frame()) == {"path": "the GeoDataFrame"}
    assert describe_input("https://me:pw@localhost/a?key=1") == {"path": "https://localhost/a"}
    assert not any(map(list_input_files, create_inputs()))
