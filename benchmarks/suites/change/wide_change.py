"""The default method under wide changes, areas of interest and rotation, on real imagery."""

from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np

from benchmarks.change_scoring import find_scene_files
from benchmarks.harness import DATA, Table
from landlens import detect_change, open_source

NEEDS_DATA = True
_FRACTIONS = (0.2, 0.35, 0.6, 0.9)
_BURN_FACTORS = np.array([0.9, 0.8, 0.85, 0.45, 0.9, 1.4])[:, None, None]
_WATER = np.array([75, 58, 52, 22, 12, 10])[:, None, None]
# Scene, then the row, column and size of areas in which much has changed.
_AREAS = {
    ("landsat", "taizhou"): [(267, 174, 100), (273, 136, 40), (288, 134, 20)],
    ("levir_geo", "test_10"): [(300, 500, 256), (650, 150, 256)],
}


def run(scratch: Path) -> Iterator[Table]:
    columns = ["Event", *(f"{fraction:.0%}" for fraction in _FRACTIONS)]
    yield Table("Recall of a simulated event in Taizhou, by its extent", columns, _score_events())
    yield Table("IoU of an area with the whole run", ["Scene", "Pixels", "IoU"], _score_areas())
    yield Table("A copy, rotated 0.4 degrees and shifted", ["Scene", "Changed"], _score_rotation())


def _score_events() -> list[list[object]]:
    paths = find_scene_files(DATA / "change" / "landsat", "taizhou")[:2]
    before, after = (open_source(path).read_stored().values for path in paths)
    events = {
        "Burn": after * _BURN_FACTORS,
        "Flood": _WATER + np.random.default_rng(0).normal(0, 1.2, after.shape),
    }

    def compute_recall(event: np.ndarray, fraction: float) -> float:
        modified, row_count = after.copy(), round(fraction * after.shape[1])
        modified[:, :row_count] = event[:, :row_count].clip(1, 254)
        changed = detect_change(before, modified, pixel_size=30).read("change.tif") == 1
        return float(changed[:row_count].mean())

    return [
        [name, *(compute_recall(event, fraction) for fraction in _FRACTIONS)]
        for name, event in events.items()
    ]


def _score_areas() -> list[list[object]]:
    rows: list[list[object]] = []
    for (site, scene), areas in _AREAS.items():
        before, after, _ = find_scene_files(DATA / "change" / site, scene)
        grid, full_scene_map = (
            open_source(before).grid,
            detect_change(before, after).read("change.tif") == 1,
        )
        for row, column, size in areas:
            corners = np.array([column, column + size]), np.array([row + size, row])
            (west, east), (south, north) = grid.to_map(*corners)
            result = detect_change(before, after, area=(west, south, east, north))
            actual = result.read("change.tif") == 1
            expected = full_scene_map[row : row + size, column : column + size]
            rows.append([scene, size, float((actual & expected).sum() / (actual | expected).sum())])
    return rows


def _score_rotation() -> list[list[object]]:
    scenes = {"buildings/scenes/austin.tif": 0.3, "change/landsat/A/taizhou.tif": 30}
    rows: list[list[object]] = []
    for name, pixel_size in scenes.items():
        before = open_source(DATA / name).read_stored().values
        size = before.shape[:0:-1]
        matrix = cv2.getRotationMatrix2D((size[0] / 2, size[1] / 2), 0.4, 1)
        matrix[:, 2] += 10, 6
        options = {"flags": cv2.INTER_CUBIC, "borderMode": cv2.BORDER_REFLECT}
        after = np.stack([cv2.warpAffine(band, matrix, size, **options) for band in before])
        result = detect_change(before, after, pixel_size=pixel_size)
        rows.append([Path(name).stem, f"{result.changed_fraction:.3%}"])
    return rows
