"""Three or more dates, on a scene in which each change is scheduled."""

import json

import numpy as np
import pytest
from typer.testing import CliRunner

from landlens import InputError, detect_change, open_source
from landlens.change.comparisons.image_dates import label_images
from landlens.cli import app
from tests.helpers import build_transform, generate_texture, write_raster

DATES = ["2021-06-01", "2022-06-01", "2023-06-01", "2024-06-01"]
SHAPE = (140, 160)
# The top left corner of each 16-pixel square, and the indices of the dates on which it exists.
SCHEDULE = {
    (10, 10): [1, 2, 3],
    (10, 26): [2, 3],  # adjoins the first
    (60, 10): [1],
    (60, 60): [1, 3],
    (110, 10): [3],
    (110, 110): [1, 3],  # masked on date 2
}


def render_date(index):
    image = generate_texture((3, *SHAPE)) + np.random.default_rng(index).normal(0, 2, (3, *SHAPE))
    for (row, column), indices in SCHEDULE.items():
        if index in indices:
            image[:, row : row + 16, column : column + 16] = np.reshape([235, 60, 40], (3, 1, 1))
    if index == 3:  # an outline that differs by one pixel is not a new change
        image[:, 9, 10:26] = np.reshape([235, 60, 40], (3, 1))
    return image.clip(1, 255).astype(np.uint8)


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    directory = tmp_path_factory.mktemp("series")
    return [
        write_raster(directory / f"site_{date}.tif", render_date(index), build_transform(5))
        for index, date in enumerate(DATES)
    ]


@pytest.fixture(scope="module")
def masks():
    cloud = np.zeros(SHAPE, np.uint8)
    cloud[100:, 100:] = 1
    return [cloud, np.zeros_like(cloud)]


@pytest.fixture(scope="module")
def result(paths, masks):
    return detect_change(*paths[:2], later=paths[2:], later_mask=masks)


def index_polygons(result):
    """Return the rows of the polygons by their top left corner in `SCHEDULE`."""
    polygons = result.read_geodataframe()
    columns, rows = ~build_transform(5) @ (polygons.centroid.x, polygons.centroid.y)
    distances = np.hypot(*(np.array(list(SCHEDULE)).T[..., None] + 8 - [[rows], [columns]]))
    assert len(polygons) == len(SCHEDULE)
    assert distances.min(axis=1).max() < 2
    return dict(zip(SCHEDULE, (polygons.iloc[i] for i in distances.argmin(axis=1)), strict=True))


def test_detect_change_dates_each_polygon(result):
    for corner, row in index_polygons(result).items():
        indices = SCHEDULE[corner]
        assert (row.first_date, row.last_date) == (DATES[indices[0]], DATES[indices[-1]])
        assert row.detection_count == len(indices)
        assert row.is_persistent == (corner not in [(60, 10), (60, 60)])
    new_areas = [entry["new_area_m2"] for entry in result.dates]
    assert new_areas == pytest.approx(np.array([4, 1, 1]) * 80**2, rel=0.15)
    assert (result.read("change.tif") == 1).sum() * 25 == pytest.approx(sum(new_areas), rel=2e-3)
    assert not (result.read("change.tif") == 255)[5:-5, 5:-5].any()


def test_detect_change_is_independent_of_argument_order_and_block_size(paths, masks, result):
    shuffled = detect_change(
        paths[3], paths[0], later=[paths[2], paths[1]], later_mask=masks, block_size=48
    )
    assert shuffled.read_dataframe().equals(result.read_dataframe())


def test_detect_change_preserves_dates_through_outlines(paths, masks, result):
    corrected = detect_change(
        *paths[:2], later=paths[2:], later_mask=masks, outlines=result.files["changes.gpkg"]
    )
    expected = result.read_dataframe()
    assert corrected.read_dataframe()[expected.columns].equals(expected)
    assert corrected.dates == result.dates


def test_change_command_applies_median_threshold_to_all_dates(tmp_path, paths):
    options = {"method": "cva", "threshold": "otsu"}
    thresholds = [detect_change(paths[0], path, **options).threshold for path in paths[1:3]]
    arguments = ["change", *paths[:3], "--method=cva", "--threshold=otsu", "-o", tmp_path]
    outcome = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert outcome.exit_code == 0
    summary = json.loads((tmp_path / "summary.json").read_bytes())
    assert thresholds[0] != thresholds[1]
    assert summary["threshold"] == pytest.approx(np.median(thresholds))


def test_detect_change_pairs_later_directories_in_batch(tmp_path):
    for index, year in enumerate(("2021", "2022", "2023")):
        (tmp_path / year).mkdir()
        write_raster(tmp_path / year / "a.tif", render_date(index), crs=None)
        write_raster(tmp_path / year / "b.tif", render_date(2 * (index == 2)), crs=None)
    result = detect_change(
        tmp_path / "2021", tmp_path / "2022", later=[tmp_path / "2023"], pixel_size=5
    )
    summary = json.loads((result.directory / "b/summary.json").read_bytes())
    assert [entry["new_area_m2"] > 0 for entry in summary["dates"]] == [False, True]
    assert sum(result.area_m2_by_type.values()) == pytest.approx(result.changed_area_m2)


def test_detect_change_rejects_invalid_mask_count(paths, masks):
    with pytest.raises(InputError, match="one mask per image of `later`; got 2 for 1"):
        detect_change(*paths[:2], later=paths[2], later_mask=masks)


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["13.06.2020", "01.07.2020", "01.01.2020"], ["2020-01-01", "2020-06-13", "2020-07-01"]),
        (["ortho_2024", "ortho_2019", "ortho_2021"], ["2019", "2021", "2024"]),
        (["2024-05", "2024_11", "202403"], ["2024-03", "2024-05", "2024-11"]),
        (["20200101/rgb", "20210101/rgb"], ["2020-01-01", "2021-01-01"]),
        (["tile2000_spring", "tile2000_autumn"], ["tile2000_spring", "tile2000_autumn"]),
        (["old/a", "new/a"], ["old", "new"]),
    ],
)
def test_label_images_reads_names(tmp_path, names, expected):
    paths = [tmp_path / f"{name}.tif" for name in names]
    for path in paths:
        path.parent.mkdir(exist_ok=True)
        write_raster(path, np.ones((4, 4), np.uint8))
    assert [image.label for image in label_images(paths, list(map(open_source, paths)))] == expected
