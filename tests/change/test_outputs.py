"""Output files, errors, overwriting and batches of change detection."""

import csv
import json
import subprocess
import sys

import numpy as np
import pytest
import rasterio

from landlens import InputError, LandlensError, OutputError, detect_change
from tests.helpers import build_transform, generate_texture, run_cli, write_raster

BEFORE = generate_texture().astype(np.uint8)
AFTER = BEFORE.copy()
AFTER[:, 60:80, 100:120] = np.array([235, 60, 40])[:, None, None]
OUTPUT_FILES = [
    "change.tif",
    "changes.csv",
    "changes.gpkg",
    "report.html",
    "score.tif",
    "summary.json",
]


@pytest.fixture
def pair(tmp_path):
    return write_raster(tmp_path / "早 a.tif", BEFORE), write_raster(tmp_path / "晚 b.tif", AFTER)


def list_names(directory):
    return sorted(path.name for path in directory.iterdir())


def write_truncated_raster(path, **profile):
    content = write_raster(path, AFTER, **profile).read_bytes()
    path.write_bytes(content[: len(content) * 2 // 3])
    return path


def assert_rejected_without_output(before, after, message, capfd):
    parent_directory = after.parent / "new"
    with pytest.raises(InputError, match=message):
        detect_change(before, after, parent_directory / "out")
    assert not parent_directory.exists()
    assert capfd.readouterr().err == ""


def test_change_command_writes_output_files(pair, tmp_path):
    output_directory = tmp_path / "结果 1"
    process = run_cli("change", *pair, "-o", output_directory)
    assert (process.returncode, process.stderr) == (0, "")
    assert str(output_directory / "report.html") in process.stdout
    assert list_names(output_directory) == OUTPUT_FILES
    summary = json.loads((output_directory / "summary.json").read_bytes())
    assert summary["changed_area_m2"] == pytest.approx(400 / 0.9996**2)
    with rasterio.open(output_directory / "change.tif") as dataset:
        assert dataset.tags(ns="IMAGE_STRUCTURE")["LAYOUT"] == "COG"
        assert (dataset.nodata, dataset.dtypes, dataset.colormap(1)[1][0]) == (255, ("uint8",), 255)


def test_change_command_reports_error_on_one_line(pair, tmp_path):
    process = run_cli("change", pair[0], tmp_path / "absent.tif", "-o", tmp_path / "out")
    assert (process.returncode, process.stderr.count("\n")) == (1, 1)
    assert process.stderr.startswith(f"Error: {tmp_path / 'absent.tif'} does not exist.")


@pytest.mark.parametrize(
    ("values", "profile", "message"),
    [
        (AFTER, {"transform": build_transform(west=600_000)}, "not overlap"),
        (AFTER, {"transform": build_transform(1e-5, -57, -32), "crs": "EPSG:4326"}, "not overlap"),
        (AFTER[:2], {}, "3 bands but"),
        (np.full_like(AFTER, 9), {"nodata": 9}, "No pixel is valid"),
        (np.zeros_like(AFTER), {}, "No pixel is valid"),
        (AFTER[:, 1:], {"crs": None}, "no georeferencing"),
    ],
)
def test_detect_change_rejects_incomparable_image(pair, tmp_path, capfd, values, profile, message):
    after = write_raster(tmp_path / "x.tif", values, **profile)
    assert_rejected_without_output(pair[0], after, message, capfd)


@pytest.mark.parametrize(
    ("name", "profile"),
    [
        ("x.tif", {}),
        ("x.tif", {"tiled": True, "compress": "deflate"}),
        ("x.png", {"driver": "PNG"}),
        ("x.jpg", {"driver": "JPEG"}),
        ("x.img", {"driver": "ENVI"}),
        ("x.jp2", {"driver": "JP2OpenJPEG"}),
    ],
)
def test_detect_change_rejects_incomplete_file(pair, tmp_path, capfd, name, profile):
    after = write_truncated_raster(tmp_path / name, **profile)
    assert_rejected_without_output(pair[0], after, "truncated", capfd)


@pytest.mark.parametrize("subdirectory", ["", "inside"])
def test_detect_change_rejects_unwritable_output_directory(pair, subdirectory):
    with pytest.raises(OutputError, match="cannot be written"):
        detect_change(*pair, pair[0] / subdirectory)


@pytest.mark.parametrize(
    ("options", "parameter"),
    [
        ({"threshold": "high"}, "threshold"),
        ({"method": "post-classification", "threshold": "otsu"}, "threshold"),
        ({"method": "post-classification", "threshold": 2}, "threshold"),
        ({"method": "pca"}, "method"),
        ({"method": "cva", "model": "building-change"}, "model"),
        ({"min_area": -1}, "min_area"),
        ({"workers": 0}, "workers"),
        ({"area": "1,2"}, "area"),
    ],
)
def test_detect_change_names_invalid_parameter(pair, options, parameter):
    with pytest.raises(InputError, match=f"`{parameter}`"):
        detect_change(*pair, **options)


def test_detect_change_replaces_result_only_with_overwrite_and_on_success(pair, tmp_path):
    output_directory = tmp_path / "out"
    detect_change(*pair, output_directory, vector_format="shp")
    (output_directory / "user_file.txt").write_text("keep")
    expected = {path.name: path.read_bytes() for path in output_directory.iterdir()}
    for after, overwrite in ((pair[1], False), (write_truncated_raster(tmp_path / "x.tif"), True)):
        with pytest.raises(LandlensError):
            detect_change(pair[0], after, output_directory, overwrite=overwrite)
        assert {path.name: path.read_bytes() for path in output_directory.iterdir()} == expected
    assert detect_change(pair[0], pair[0], output_directory, overwrite=True).patch_count == 0
    assert list_names(output_directory) == sorted([*OUTPUT_FILES, "user_file.txt"])


def test_detect_change_does_not_overwrite_input_image(pair, tmp_path):
    with pytest.raises(OutputError, match="is an input"):
        detect_change(pair[0], pair[1].rename(tmp_path / "change.tif"), tmp_path, overwrite=True)


def test_detect_change_reports_pixels_without_scale():
    result = detect_change(BEFORE, AFTER)
    assert (result.changed_area_m2, result.changed_area_px) == (None, 400)
    assert any("`pixel_size`" in warning for warning in result.notes)
    assert detect_change(BEFORE, AFTER, pixel_size=0.5).changed_area_m2 == 100


def test_change_command_continues_batch_after_failed_scene(tmp_path):
    for date, values in (("A", BEFORE), ("B", AFTER)):
        (tmp_path / date).mkdir()
        for scene in ("east", "west", "bad"):
            write_raster(tmp_path / date / f"{scene}.tif", values)
    write_truncated_raster(tmp_path / "B" / "bad.tif")
    write_raster(tmp_path / "B" / "unpaired.tif", AFTER)
    process = run_cli("change", tmp_path / "A", tmp_path / "B", "-o", tmp_path / "out")
    assert (process.returncode, process.stderr.count("\n")) == (1, 1)
    with (tmp_path / "out" / "scenes.csv").open(encoding="utf-8-sig") as stream:
        rows = {row["scene"]: row for row in csv.DictReader(stream)}
    assert [rows[scene]["patch_count"] for scene in ("east", "west", "bad")] == ["1", "1", ""]
    assert "truncated" in rows["bad"]["error"]
    assert "no scene named" in rows["unpaired"]["error"]
    assert list_names(tmp_path / "out" / "west") == OUTPUT_FILES


def test_parameter_modules_import_no_heavy_dependencies():
    code = (
        "import sys, landlens.cli, landlens.change.parameters, landlens.buildings.parameters; "
        "print({'numpy', 'rasterio', 'rich'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
