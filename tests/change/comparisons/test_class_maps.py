"""Comparison of two class maps, checked against a cross-tabulation of the arrays."""

import json
from collections import Counter

import numpy as np
import pytest
import rasterio
import shapely

from landlens import InputError, detect_change
from tests.helpers import (
    build_transform,
    generate_texture,
    read_vector,
    write_raster,
    write_vector,
)

FOREST, WATER, URBAN = 1, 2, 3
NAMES = {FOREST: "Forest", WATER: "Water", URBAN: "Built up"}
# On the central meridian, UTM lengths are 0.9996 of ground lengths.
PIXEL_AREA = 100 / 0.9996**2


def write_class_map(path, codes, names=None, **profile):
    write_raster(path, codes, build_transform(10), **profile)
    if names:
        with rasterio.open(path, "r+") as dataset:
            dataset.update_tags(CLASS_NAMES=json.dumps(names))
    return path


def read_transitions(result, key="code"):
    table = result.read_dataframe("transitions.csv")
    pairs = zip(table[f"from_{key}"], table[f"to_{key}"], strict=True)
    return dict(zip(pairs, table["area_m2"] / PIXEL_AREA, strict=True))


def build_box(row, column, height, width):
    left, top = build_transform(10) @ (column, row)
    return shapely.box(left, top - 10 * height, left + 10 * width, top)


@pytest.fixture(scope="module")
def codes():
    before = np.full((40, 50), FOREST, np.uint8)
    before[:, 40:] = WATER
    after = before.copy()
    after[5:15, 5:15], after[5:15, 15:20], after[30, 45] = URBAN, WATER, FOREST
    return before, after


@pytest.fixture(scope="module")
def maps(tmp_path_factory, codes):
    directory = tmp_path_factory.mktemp("classes")
    return [write_class_map(directory / f"{i}.tif", array, NAMES) for i, array in enumerate(codes)]


@pytest.mark.parametrize(
    ("dtype", "values", "block_size"),
    [("uint8", range(4), 16), ("int16", range(-100, 1900, 100), None), ("float32", [1, 5], 20)],
)
def test_detect_change_cross_tabulates_random_maps(tmp_path, dtype, values, block_size):
    # Twenty classes have more transitions than one polygonisation pass can encode.
    before, after = np.random.default_rng(0).choice(values, (2, 30, 40)).astype(dtype)
    before[:3], after[:, :2] = 99, 99
    result = detect_change(
        write_class_map(tmp_path / "a.tif", before, nodata=99),
        write_class_map(tmp_path / "b.tif", after, nodata=99),
        method="post-classification",
        block_size=block_size,
    )
    valid = (before != 99) & (after != 99)
    expected = Counter(zip(before[valid].tolist(), after[valid].tolist(), strict=True))
    assert read_transitions(result) == pytest.approx(dict(expected), rel=1e-4)
    np.testing.assert_array_equal(result.read("change.tif"), np.where(valid, before != after, 255))
    polygons, fields = read_vector(result.files["changes.gpkg"])
    points = shapely.get_coordinates(shapely.point_on_surface(polygons))
    rows, columns = rasterio.transform.rowcol(build_transform(10), *points.T)
    np.testing.assert_array_equal(fields["from_code"], before[rows, columns])
    np.testing.assert_array_equal(fields["to_code"], after[rows, columns])


def test_detect_change_matches_classes_by_name(tmp_path, maps, codes):
    renumbered = write_class_map(
        tmp_path / "b.tif", 4 - codes[1], {1: "built_up", 2: "WATER", 3: "forest"}
    )
    zones = write_vector(tmp_path / "zones.gpkg", [build_box(0, 0, 40, 10)], name=["west"])
    result = detect_change(maps[0], renumbered, zones=zones)
    expected = {
        ("Forest", "Forest"): 1450,
        ("Forest", "built_up"): 100,
        ("Forest", "Water"): 50,
        ("Water", "Forest"): 1,
        ("Water", "Water"): 399,
    }
    assert read_transitions(result, "class") == pytest.approx(expected, rel=1e-4)
    area = result.read_dataframe("zones.csv")["forest_to_built_up_area_m2"][0]
    assert area == pytest.approx(50 * PIXEL_AREA, rel=1e-4)


def test_detect_change_treats_zero_along_edge_as_class(tmp_path):
    before = np.zeros((40, 50), np.uint8)
    before[10:30, 10:40] = 1
    after = np.roll(before, 5, axis=1)
    paths = [write_class_map(tmp_path / f"{i}.tif", a) for i, a in enumerate((before, after))]
    result = detect_change(*paths, method="post-classification")
    expected = {(0, 0): 1300, (0, 1): 100, (1, 0): 100, (1, 1): 500}
    assert read_transitions(result) == pytest.approx(expected, rel=1e-4)


def test_detect_change_counts_small_regions_as_unchanged(maps):
    result = detect_change(*maps, method="post-classification", min_area=500)
    assert (result.patch_count, result.rejected_count) == (2, 1)
    assert read_transitions(result)[WATER, WATER] == pytest.approx(400, rel=1e-4)
    assert (result.read("change.tif") == 1).sum() == 150


def test_detect_change_finds_no_polygons_in_identical_maps(maps):
    result = detect_change(maps[0], maps[0], method="post-classification")
    assert result.patch_count == 0
    assert read_transitions(result) == pytest.approx({(1, 1): 1600, (2, 2): 400}, rel=1e-4)


def test_detect_change_recomputes_transitions_from_outlines(tmp_path, maps):
    boxes = [build_box(5, 5, 10, 5), build_box(20, 20, 2, 2)]
    outlines = write_vector(tmp_path / "o.gpkg", boxes, change_type=["", "Forest to water"])
    result = detect_change(*maps, outlines=outlines)
    expected = {(1, 1): 1546, (1, 2): 4, (1, 3): 50, (2, 2): 400}
    assert read_transitions(result) == pytest.approx(expected, rel=1e-4)
    types = result.read_dataframe()["change_type"]
    assert types.tolist() == ["forest_to_built_up", "forest_to_water"]


def test_detect_change_rejects_class_map_with_image(tmp_path, maps):
    image = write_class_map(tmp_path / "image.tif", generate_texture((1, 40, 50)).astype(np.uint8))
    with pytest.raises(InputError, match=r"0\.tif is a class map, but .*image\.tif is an image"):
        detect_change(maps[0], image, method="post-classification")


def test_detect_change_rejects_threshold_for_class_maps(maps):
    with pytest.raises(InputError, match="`threshold` does not apply to class maps"):
        detect_change(*maps, threshold=0.5)
