import numpy as np
import pytest
import shapely

from landlens.evaluation.polygon_matching import compute_polygon_overlaps, match_polygons

REFERENCES = shapely.box([0, 20], 0, [10, 30], 10)
# The IoUs with the nearest reference are 9/11, 0 and exactly 1/2.
POLYGONS = shapely.box([21, 50, 0], 0, [31, 60, 5], 10)


@pytest.mark.parametrize("references", [REFERENCES, shapely.STRtree(REFERENCES)])
def test_compute_polygon_overlaps_lists_intersection_areas(references):
    overlaps = compute_polygon_overlaps(POLYGONS, references)
    assert list(zip(*overlaps, strict=True)) == [(0, 1, 90), (2, 0, 50)]


def test_match_polygons_requires_iou_above_one_half():
    assert match_polygons(POLYGONS, REFERENCES).tolist() == [1, -1, -1]


def test_match_polygons_accepts_empty_sets():
    empty = np.empty(0, object)
    assert match_polygons(POLYGONS, empty).tolist() == [-1, -1, -1]
    assert match_polygons(empty, REFERENCES).tolist() == []
