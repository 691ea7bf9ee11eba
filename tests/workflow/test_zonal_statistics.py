import numpy as np
import pytest
import shapely
from rasterio.crs import CRS

from landlens.geometry.grid import Grid
from landlens.workflow.zonal_statistics import Zones, compute_polygon_statistics
from tests.helpers import UTM, build_transform, write_vector

GRID = Grid(CRS.from_user_input(UTM), build_transform(), 100, 100)
# The scale factor of UTM on its central meridian.
AREA_SCALE = 1 / 0.9996**2


def build_box(left, right):
    return shapely.box(500_000 + left, 3_599_990, 500_000 + right, 3_600_000)


@pytest.mark.parametrize(
    ("count_majority", "expected_counts"), [(False, [1, 1, 1, 0, 1]), (True, [0, 1, 0, 0, 1])]
)
def test_compute_polygon_statistics_splits_area(tmp_path, count_majority, expected_counts):
    # Three zones divide the polygon, one touches it, and one contains the others.
    boxes = [build_box(*span) for span in [(0, 13), (13, 17), (17, 20), (20, 30), (0, 30)]]
    zones = Zones(write_vector(tmp_path / "zones.gpkg", boxes), GRID)
    polygon_areas = np.array([100 * AREA_SCALE]) if count_majority else None
    statistics = compute_polygon_statistics(zones, np.array([build_box(10, 20)]), polygon_areas)
    assert statistics.areas == pytest.approx(np.array([30, 40, 30, 0, 100]) * AREA_SCALE)
    assert statistics.counts.tolist() == expected_counts


def test_build_table_renames_conflicting_attributes(tmp_path):
    path = write_vector(tmp_path / "zones.gpkg", [build_box(0, 10)], Zone=["a"], mean=[5])
    columns = Zones(path, GRID).build_table({"mean": np.ones(1)}).columns
    assert list(columns) == ["zone", "source_Zone", "source_mean", "zone_area_m2", "mean"]
