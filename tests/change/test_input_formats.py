"""Input formats and in-memory inputs. Each pair contains one change of 400 pixels."""

import json
import socket

import geopandas
import numpy as np
import pytest
import rioxarray
import shapely
from PIL import Image

from landlens import InputError, OutputError, detect_change, evaluate, open_source
from landlens.change.comparisons import selection
from landlens.io.vector.reader import read_features
from landlens.workflow.job_context import JobContext
from tests.helpers import UTM, build_transform, generate_texture, write_raster, write_vector

BEFORE = generate_texture((3, 96, 96)).astype(np.uint8)
AFTER = BEFORE.copy()
AFTER[:, 40:60, 40:60] = np.array([235, 60, 40])[:, None, None]
ROOF = shapely.box(500_040, 3_599_940, 500_060, 3_599_960)
EXPECTED_AREA_M2 = pytest.approx(400, rel=2e-3)
STACK_BANDS = {"before_bands": "1-3", "after_bands": "4-6"}


@pytest.fixture
def pair(tmp_path):
    return write_raster(tmp_path / "a.tif", BEFORE), write_raster(tmp_path / "b.tif", AFTER)


def write_band_files(directory, values, *transform):
    directory.mkdir(exist_ok=True)
    for band_number, band in enumerate(values, 2):
        write_raster(directory / f"B{band_number}.tif", band, *transform)


def write_batch(directory, scene_names):
    for date, values in (("A", BEFORE), ("B", AFTER)):
        (directory / date).mkdir()
        for index, name in enumerate(scene_names):
            write_scene = write_raster if name.endswith(".tif") else write_band_files
            write_scene(
                directory / date / name, values, build_transform(1, north=3_600_000 + 200 * index)
            )
    return directory / "A", directory / "B"


def test_detect_change_gives_same_result_for_dataarray_and_geodataframe(tmp_path, pair):
    study_area = shapely.box(500_010, 3_599_910, 500_090, 3_599_990)
    halves = [shapely.box(x, 3_599_904, x + 48, 3_600_000) for x in (500_000, 500_048)]
    vector_paths = {
        "area": write_vector(tmp_path / "area.gpkg", [study_area]),
        "zones": write_vector(tmp_path / "zones.gpkg", halves, name=["west", "east"]),
        "truth": write_vector(tmp_path / "truth.gpkg", [ROOF]),
    }
    expected = detect_change(*pair, **vector_paths)
    frames = {name: geopandas.read_file(path) for name, path in vector_paths.items()}
    with rioxarray.open_rasterio(pair[0]) as before, rioxarray.open_rasterio(pair[1]) as after:
        actual = detect_change(before, after, **frames)
    assert actual.changed_area_m2 == expected.changed_area_m2 == EXPECTED_AREA_M2
    assert actual.scores == expected.scores
    for name in ("change.tif", "score.tif"):
        assert actual.read_dataarray(name).equals(expected.read_dataarray(name))
    assert actual.read_geodataframe().equals(expected.read_geodataframe())
    assert actual.read_dataframe().equals(expected.read_dataframe())


def test_detect_change_georeferences_arrays_with_crs_and_transform():
    polygons = detect_change(
        BEFORE, AFTER, crs=UTM, transform=build_transform()
    ).read_geodataframe()
    assert polygons.crs == UTM
    assert polygons.geometry.geom_equals(ROOF).tolist() == [True]


@pytest.mark.parametrize(
    "scene_names",
    [["p_A1.tif", "p_B1.tif", "p_B2.tif"], ["site", "b.tif", "c.tif"], ["p.1", "p.2", "p.3"]],
)
def test_detect_change_distinguishes_batch_from_band_files(tmp_path, scene_names):
    result = detect_change(*write_batch(tmp_path, scene_names))
    assert (result.scenes_finished, result.changed_area_m2 / 3) == (3, EXPECTED_AREA_M2)


@pytest.mark.parametrize(
    ("is_modified", "expected_polygon_count", "expected_open_count"), [(False, 2, 2), (True, 1, 4)]
)
def test_detect_change_resumes_batch_unless_inputs_are_modified(
    tmp_path, monkeypatch, is_modified, expected_polygon_count, expected_open_count
):
    directories, opened_names = write_batch(tmp_path, ["p", "q"]), []

    def open_or_interrupt(image, **options):
        opened_names.append(image.name)
        if opened_names == ["p", "p", "q"]:
            raise KeyboardInterrupt
        return open_source(image, **options)

    monkeypatch.setattr(selection, "open_source", open_or_interrupt)
    with pytest.raises(KeyboardInterrupt):
        detect_change(*directories, tmp_path / "out")
    if is_modified:
        write_band_files(directories[1] / "p", BEFORE)
    assert detect_change(*directories, tmp_path / "out").patch_count == expected_polygon_count
    assert opened_names.count("p") == expected_open_count


def test_detect_change_masks_collar_on_one_date_of_stack(tmp_path):
    stack = np.vstack([BEFORE, AFTER])
    stack[3:, :, :20] = 0
    path = write_raster(tmp_path / "stack.tif", stack)
    assert detect_change(path, path, **STACK_BANDS).changed_area_m2 == EXPECTED_AREA_M2


def test_detect_change_reads_stack_with_mixed_dtypes_and_nodata(tmp_path, pair):
    after = AFTER.astype(np.float32)
    after[:, 5:25, 5:25] = -9999
    write_raster(pair[1], after)
    bands = "".join(
        f'<VRTRasterBand dataType="{data_type}"><NoDataValue>{nodata}</NoDataValue><SimpleSource>'
        f"<SourceFilename>{path}</SourceFilename><SourceBand>{band}</SourceBand>"
        "</SimpleSource></VRTRasterBand>"
        for path, data_type, nodata in ((pair[0], "Byte", 0), (pair[1], "Float32", -9999))
        for band in (1, 2, 3)
    )
    stack = tmp_path / "stack.vrt"
    stack.write_text(f'<VRTDataset rasterXSize="96" rasterYSize="96">{bands}</VRTDataset>')
    assert detect_change(stack, stack, **STACK_BANDS).changed_area_px == 400


@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_detect_change_expands_palettes(tmp_path, suffix):
    paths = [tmp_path / f"{name}.{suffix}" for name in "ab"]
    for path, values in zip(paths, (BEFORE, AFTER), strict=True):
        Image.fromarray(np.moveaxis(values, 0, -1)).quantize().save(path)
    assert detect_change(*paths).changed_area_px == pytest.approx(400, abs=20)


def test_detect_change_matches_unnamed_bands_by_position(tmp_path):
    bands = np.vstack([BEFORE, BEFORE[:1] // 2]).astype(np.uint16)
    before = write_raster(tmp_path / "a.tif", bands, names=["red", "green", "blue"])
    after_names = ["blue", "green", "red", "nir"]
    after = write_raster(tmp_path / "b.tif", bands[[2, 1, 0, 3]], names=after_names)
    assert detect_change(before, after, method="cva").read("score.tif").max() < 1e-3


@pytest.mark.parametrize(
    "band_names", [[f"B{number}" for number in range(1, 16)], ["x_red", "x_red edge"]]
)
def test_open_source_includes_every_band_file(tmp_path, band_names):
    for name in band_names:
        write_raster(tmp_path / f"{name}.tif", BEFORE[0])
    assert open_source(tmp_path).band_count == len(band_names)


def test_detect_change_handles_binary_mask_named_like_quality_band(tmp_path, pair):
    cloud_mask = (BEFORE != AFTER).any(axis=0).astype(np.uint8)
    scl_path = write_raster(tmp_path / "scl_cloud.tif", cloud_mask)
    assert detect_change(*pair, after_mask=scl_path).patch_count == 0
    with pytest.raises(InputError, match="`mask_kind"):
        detect_change(*pair, after_mask=write_raster(tmp_path / "fmask_cloud.tif", cloud_mask))


def test_detect_change_accepts_area_in_pixels():
    assert detect_change(BEFORE, AFTER, area=(20, 20, 70, 70)).changed_area_px == 400


def test_detect_change_infers_truth_encoding_outside_area(tmp_path, pair):
    truth = np.zeros((96, 96), np.uint8)
    truth[40:60, 40:60], truth[:10] = 1, 255
    path = write_raster(tmp_path / "t.tif", truth)
    scores = detect_change(*pair, truth=path, area="500000,3599970,500096,3600000").scores
    assert scores["confusion_matrix"] == [[0, 0], [0, 20 * 96]]


def test_evaluate_requires_positive_when_255_is_also_nodata(tmp_path):
    is_changed = (BEFORE != AFTER).any(axis=0)
    path = write_raster(tmp_path / "t.tif", np.where(is_changed, np.uint8(255), 0), nodata=255)
    with pytest.raises(InputError, match="`positive=255`"):
        evaluate(is_changed, path)
    assert evaluate(is_changed, path, positive=255).f1[0] == 1


def test_evaluate_rejects_unmatchable_classes(tmp_path):
    codes = np.repeat(np.uint8([1, 2, 3]), 32)[:, None].repeat(96, axis=1)
    path = write_raster(tmp_path / "map.tif", codes)
    strips = [
        shapely.box(500_000, north - 32, 500_096, north)
        for north in (3_600_000, 3_599_968, 3_599_936)
    ]
    truth = write_vector(tmp_path / "t.gpkg", strips, code=[1, 2, -1], name=["w", "f", "b"])
    assert evaluate(path, f"{truth}:t", class_field="code").f1[1:3].tolist() == [1, 1]
    with pytest.raises(InputError, match="has only codes"):
        evaluate(path, truth, class_field="name")
    with pytest.raises(InputError, match="colour"):
        evaluate(path, np.stack([codes == code for code in (1, 2, 3)]) * np.uint8(255))


def test_read_features_preserves_attributes_of_projected_geojson(tmp_path):
    rows = [{"n": 320102001001000123, "tags": ["a", "b"]}, {"n": None, "tags": None}]
    items = [
        {"type": "Feature", "properties": row, "geometry": ROOF.__geo_interface__} for row in rows
    ]
    path = tmp_path / "z.geojson"
    path.write_text(json.dumps({"type": "FeatureCollection", "features": items}))
    features = read_features(path)
    assert (features.crs, list(features.fields["n"])) == (None, [320102001001000123, None])
    assert list(features.fields["tags"]) == ["a; b", None]


@pytest.mark.parametrize("parameter", ["truth", "area", "zones"])
def test_detect_change_does_not_overwrite_output_reused_as_input(tmp_path, pair, parameter):
    path = detect_change(*pair, tmp_path / "out").files["changes.gpkg"]
    with pytest.raises(OutputError, match="is an input"):
        detect_change(*pair, tmp_path / "out", overwrite=True, **{parameter: path})


def test_detect_change_removes_credentials_from_errors_and_settings(pair, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    # The port is bound but not listening, so the connection fails and reaches no other process.
    with socket.socket() as reserved_socket:
        reserved_socket.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{reserved_socket.getsockname()[1]}/z.gpkg"
        url = f"http://analyst:hunter2@{address}?sig=hunter2"
        with pytest.raises(InputError) as error:
            detect_change(*pair, zones=url)
    assert "hunter2" not in str(error.value)
    context = JobContext("x", None, inputs={}, settings={"mask": url}, outputs=[])
    assert context.settings == {"mask": f"http://{address}"}
