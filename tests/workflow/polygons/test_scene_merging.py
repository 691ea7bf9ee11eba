"""A batch of tiles must give the totals of the same ground as one image."""

import numpy as np
import pytest
from scipy import ndimage

from landlens import detect_change, measure_buildings
from tests.helpers import build_transform, write_raster
from tests.workflow.polygons.scenes import build_box, build_frame, write_blank_image

# Two terraced houses on the edge at x = 30, a third that adjoins them, and a detached one.
SPANS = [(24, 3, 36, 12), (27, 12, 39, 21), (3, 3, 12, 12), (39, 12, 48, 21)]
POLYGONS = [build_box(*span) for span in SPANS]
TRUTH = build_frame([build_box(24, 3, 36, 13.5), POLYGONS[2], build_box(21, 30, 39, 39)])
ZONES = build_frame([build_box(0, 0, 28.5, 45), build_box(28.5, 0, 60, 45)], parcel=["a", "b"])


@pytest.fixture(scope="module")
def expected(image):
    return measure_buildings(image, outlines=build_frame(POLYGONS), truth=TRUTH, zones=ZONES)


@pytest.mark.parametrize(
    "tiles", [[(0, 30), (30, 30)], [(0, 33), (21, 39)], [(0, 60), (0, 60), (15, 30)]]
)
@pytest.mark.parametrize("is_clipped", [False, True])
def test_batch_counts_cut_polygons_and_shared_ground_once(tmp_path, expected, tiles, is_clipped):
    outlines = build_frame(POLYGONS)
    for name in ("tiles", "outlines"):
        (tmp_path / name).mkdir()
    for index, (west, width) in enumerate(tiles):
        write_blank_image(tmp_path / f"tiles/{index}.tif", west, width)
        clipped = outlines.clip(build_box(west, 0, west + width, 45))
        clipped.to_file(tmp_path / f"outlines/{index}.geojson")
    outlines = tmp_path / "outlines" if is_clipped else outlines
    result = measure_buildings(tmp_path / "tiles", outlines=outlines, truth=TRUTH, zones=ZONES)
    assert (result.building_count, result.failed_scenes) == (4, {})
    assert result.building_area_m2 == pytest.approx(expected.building_area_m2, abs=0.05)
    for key in ("iou", "true_area_m2", "true_buildings", "building_precision", "building_recall"):
        assert result.scores[key] == pytest.approx(expected.scores[key])
    table, expected_table = (
        item.read_geodataframe("zones.gpkg").select_dtypes("number") for item in (result, expected)
    )
    np.testing.assert_allclose(table, expected_table, atol=0.02)


@pytest.mark.parametrize("overlap", [0, 5])
def test_batch_counts_connected_components_of_whole_change_mask(tmp_path, overlap):
    mask = np.random.default_rng(overlap).random((40, 40)) < 0.45
    before = np.random.default_rng(1).integers(10, 60, mask.shape)
    for name, values in (("A", before), ("B", before + 150 * mask)):
        (tmp_path / name).mkdir()
        for row, column in [(0, 0), (0, 20), (20, 0), (20, 20)]:
            tile = values[row : row + 20 + overlap, column : column + 20 + overlap].astype("u1")
            transform = build_transform(1, 500_000 + column, 3_600_000 - row)
            write_raster(tmp_path / name / f"{row}_{column}.tif", tile, transform)
    options = {"threshold": 1, "align": False, "normalise": False, "clean": False}
    result = detect_change(tmp_path / "A", tmp_path / "B", method="cva", **options)
    assert result.changed_area_m2 == pytest.approx(mask.sum() / 0.9996**2, abs=0.05)
    assert result.patch_count == ndimage.label(mask)[1]


def test_batch_includes_tile_without_ground_truth_polygons(tmp_path):
    (tmp_path / "tiles").mkdir()
    for west in (0, 30):
        write_blank_image(tmp_path / f"tiles/{west}.tif", west, 30)
    result = measure_buildings(tmp_path / "tiles", outlines=POLYGONS[2:], truth=POLYGONS[2])
    assert (result.building_count, result.scores["precision"]) == (2, 0.5)
    assert "no positive pixel in 30," in result.notes[0]


def test_batch_accepts_previous_output_directory_as_outlines(tmp_path):
    (tmp_path / "tiles").mkdir()
    for west in (0, 30):
        write_blank_image(tmp_path / f"tiles/{west}.tif", west, 30)
    first = measure_buildings(tmp_path / "tiles", outlines=build_frame(POLYGONS))
    second = measure_buildings(tmp_path / "tiles", outlines=first.directory)
    assert (second.building_count, second.building_area_m2) == (4, first.building_area_m2)
