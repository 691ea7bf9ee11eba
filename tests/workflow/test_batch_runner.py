import csv

import geopandas
import numpy as np
import pytest
import shapely

from landlens import detect_change
from landlens.change.pipeline import ChangeJob
from landlens.workflow.batch_runner import SceneBatch
from landlens.workflow.job import BatchSpecification
from tests.helpers import build_transform, write_raster, write_vector

OPTIONS = {"method": "cva", "threshold": 1, "align": False, "normalise": False}
MASK = np.zeros((40, 40), np.uint8)
MASK[10:20, 10:20] = 1


def read_rows(path):
    with path.open(encoding="utf-8-sig") as stream:
        return list(csv.DictReader(stream))


@pytest.fixture
def directories(tmp_path):
    """Three adjacent tiles per date, each with one changed square."""
    for name in "AB":
        (tmp_path / name).mkdir()
    for index, name in enumerate("abc"):
        transform = build_transform(west=500_000 + 40 * index)
        write_raster(tmp_path / "A" / f"{name}.tif", MASK * 0 + 9, transform)
        write_raster(tmp_path / "B" / f"{name}.tif", MASK * 99 + 9, transform)
    return tmp_path / "A", tmp_path / "B"


@pytest.fixture
def zones(tmp_path):
    parcels = [shapely.box(500_000, y, 500_055, y + 40) for y in (3_599_960, 3_000_000)]
    return write_vector(tmp_path / "zones.gpkg", parcels, parcel=["007", "=far"])


def test_run_batch_sums_zones_and_evaluates_scenes_with_truth(directories, zones):
    write_raster(directories[1] / "a_mask.tif", MASK)
    result = detect_change(*directories, zones=zones, truth=directories[1], **OPTIONS)
    assert (result.patch_count, result.failed_scenes) == (3, {})
    assert [row["iou"] for row in read_rows(result.files["scenes.csv"])] == ["1.0", "", ""]
    assert ["b, c" in note for note in result.notes] == [True]
    assert read_rows(result.directory / "c" / "zones.csv") == []
    inside, outside = read_rows(result.files["zones.csv"])
    keys = ("compared_area_m2", "changed_area_m2", "changed_percent")
    expected = pytest.approx([2200, 150, 100 * 150 / 2200], rel=0.002)
    assert [float(inside[key]) for key in keys] == expected
    assert (inside["parcel"], inside["patch_count"]) == ("007", "2")
    assert [outside[key] for key in ("parcel", *keys[1:])] == ["'=far", "", ""]
    assert result.read("a/change.tif").sum() == 100


def test_run_batch_resumes_with_geodataframe_zones(directories, zones, tmp_path, monkeypatch):
    expected = detect_change(*directories, zones=zones, **OPTIONS)
    open_inputs, opened_scenes = ChangeJob.open_inputs, []

    def interrupt_second_call(job):
        opened_scenes.append(job.parameters.before.stem)
        if len(opened_scenes) == 2:
            raise KeyboardInterrupt
        return open_inputs(job)

    monkeypatch.setattr(ChangeJob, "open_inputs", interrupt_second_call)
    arguments = {"out": tmp_path / "out", "zones": geopandas.read_file(zones), **OPTIONS}
    with pytest.raises(KeyboardInterrupt):
        detect_change(*directories, **arguments)
    result = detect_change(*directories, **arguments)
    assert opened_scenes == ["a", "b", "b", "c"]
    for name in ("zones.csv", "scenes.csv"):
        assert result.files[name].read_bytes() == expected.files[name].read_bytes()


def test_scene_batch_excludes_masks_and_elevation_models(tmp_path):
    for name in ("a", "a_mask", "A_DSM", "a_dtm", "b", "b_mask", "town_buildings"):
        (tmp_path / f"{name}.tif").touch()
    (tmp_path / "b.gpkg").touch()
    specification = BatchSpecification("", ["image"], ["height", "truth"], {})
    batch = SceneBatch.find(dict.fromkeys(("image", "height", "truth"), tmp_path), specification)
    file_names = {
        name: [path and path.name for path in files.values()]
        for name, files in batch.scenes.items()
    }
    assert file_names == {
        "a": ["a.tif", "A_DSM.tif", "a_mask.tif"],
        "b": ["b.tif", None, "b.gpkg"],
        "town_buildings": ["town_buildings.tif", None, None],
    }
    assert batch.excluded_files == ["a_dtm.tif", "b_mask.tif"]
