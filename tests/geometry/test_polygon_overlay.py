import numpy as np
import pytest
import shapely

from landlens.geometry.polygon_overlay import subdivide_polygons, subtract_polygons


@pytest.mark.parametrize("seed", range(3))
def test_subdivide_polygons_preserves_area(seed):
    centres = shapely.points(np.random.default_rng(seed).uniform(0, 100, (200, 2)))
    perforated = shapely.box(0, 0, 100, 100) - shapely.union_all(shapely.buffer(centres, 2))
    polygons = np.array([shapely.box(0, 0, 1, 1), perforated, shapely.Polygon()])
    parts, indices = subdivide_polygons(polygons)
    assert (
        shapely.get_num_coordinates(parts).max() <= 2000 < shapely.get_num_coordinates(perforated)
    )
    assert np.bincount(indices, shapely.area(parts)) == pytest.approx(shapely.area(polygons))


def test_subtract_polygons_removes_union_of_subtrahends():
    polygons = shapely.box([0, 20], 0, [10, 30], 10)
    differences = subtract_polygons(polygons, shapely.box([-1, 2], 0, [3, 5], 10))
    assert shapely.area(differences).tolist() == [50, 100]
