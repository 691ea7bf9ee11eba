"""Polygonisation of simulated probabilities, for which the exact polygons are known."""

import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from shapely import affinity

from landlens.buildings.extraction.correlation_test import CorrelationTest
from landlens.buildings.extraction.polygonisation import PolygonisationOptions, polygonise_buildings
from landlens.buildings.extraction.regularisation import regularise_rings
from landlens.engine.block_engine import BlockEngine
from landlens.geometry.features import Features
from landlens.geometry.grid import Grid, Window
from landlens.geometry.rasterisation import rasterise_geometries


def simulate_probabilities(polygons, shape):
    """Return blurred roof and boundary probabilities, as an accurate network would."""
    supersampled_window = Window(0, 0, 2 * shape[0], 2 * shape[1])

    def render_channel(geometries):
        scaled = shapely.transform(np.array(geometries), lambda points: 2 * points)
        mask = rasterise_geometries(scaled, np.ones(len(scaled), np.uint8), supersampled_window)
        return ndimage.gaussian_filter(mask.reshape(shape[0], 2, -1, 2).mean(axis=(1, 3)), 0.8)

    boundaries = [polygon.boundary.buffer(1.5) for polygon in polygons]
    return np.stack([render_channel(polygons), render_channel(boundaries)]).astype("f4")


def polygonise_array(probabilities, directory, block_size=None, **options):
    directory.mkdir(exist_ok=True)
    grid = Grid.from_shape(*probabilities.shape[1:])
    with BlockEngine(directory, block_size=block_size, workers=1) as engine:

        def store_array(values):
            return engine.map_blocks(
                "", lambda block: values[:, *block.window.to_slices(grid.window)], grid
            )

        options = PolygonisationOptions(threshold=0.5, min_area=20, **options)
        batches = polygonise_buildings(engine, store_array(probabilities), options)
        return Features.concatenate(list(batches))


def compute_iou(predicted, reference):
    return (predicted & reference).area / (predicted | reference).area


def compute_turning_angles(polygon):
    edges = np.diff(shapely.get_coordinates(polygon.exterior) @ [1, 1j])
    return np.abs(np.degrees(np.angle(edges / np.roll(edges, 1))))


@pytest.mark.parametrize("angle", [0, 17, 45, 71])
def test_polygonise_buildings_regularises_l_shape(tmp_path, angle):
    expected = affinity.rotate(shapely.box(30, 30, 90, 55) | shapely.box(30, 30, 52, 85), angle)
    probabilities = simulate_probabilities([expected], (120, 120))
    (polygon,) = polygonise_array(probabilities, tmp_path).geometries
    assert compute_turning_angles(polygon) == pytest.approx([90] * 6, abs=1e-6)
    assert polygon.area == pytest.approx(expected.area, rel=0.015)
    assert compute_iou(polygon, expected) > 0.97


def test_polygonise_buildings_preserves_curved_and_oblique_walls(tmp_path):
    circle = shapely.Point(40, 40).buffer(25)
    trapezium = shapely.Polygon([(90, 20), (150, 20), (150, 70), (120, 70)])
    probabilities = simulate_probabilities([circle, trapezium], (90, 170))
    first, second = polygonise_array(probabilities, tmp_path).geometries
    assert compute_iou(first, circle) > 0.94
    assert compute_iou(second, trapezium) > 0.94
    assert sorted(compute_turning_angles(second)) == pytest.approx([59, 90, 90, 121], abs=2)


def test_polygonise_buildings_separates_touching_roofs(tmp_path):
    houses = [affinity.rotate(shapely.box(x, 30, x + 25, 65), 20, (60, 50)) for x in (20, 45, 70)]
    polygons = polygonise_array(simulate_probabilities(houses, (110, 120)), tmp_path).geometries
    assert len(polygons) == 3
    for house in houses:
        assert max(compute_iou(polygon, house) for polygon in polygons) > 0.93
    total_area = shapely.area(polygons).sum()
    assert total_area == pytest.approx(shapely.union_all(polygons).area, rel=1e-9)
    assert total_area == pytest.approx(3 * 25 * 35, rel=0.015)


def test_polygonise_buildings_separates_roofs_with_weak_boundaries(tmp_path):
    houses = [shapely.box(x, 20, x + 25, 55) for x in (20, 45)]
    probabilities = simulate_probabilities(houses, (80, 90))
    probabilities[1] *= 0.4
    polygons = polygonise_array(probabilities, tmp_path).geometries
    assert shapely.area(polygons) == pytest.approx([25 * 35] * 2, rel=0.03)


def test_polygonise_buildings_retains_only_large_holes(tmp_path):
    expected = shapely.box(10, 10, 90, 80) - shapely.box(35, 35, 65, 55)
    probabilities = simulate_probabilities([expected], (90, 100))
    probabilities[0, 20:23, 20:23] = 0
    (polygon,) = polygonise_array(probabilities, tmp_path).geometries
    assert len(polygon.interiors) == 1
    assert polygon.area == pytest.approx(expected.area, rel=0.015)


def test_polygonise_buildings_flags_polygons_at_edge_or_nodata(tmp_path):
    boxes = [shapely.box(-9, 10, 20, 35), shapely.box(40, 11, 70, 35), shapely.box(90, 12, 120, 35)]
    probabilities = simulate_probabilities(boxes, (50, 140))
    probabilities[:, :, 110:] = np.nan
    buildings = polygonise_array(probabilities, tmp_path)
    assert buildings.fields["cut_by_edge"].tolist() == [True, False, True]
    assert shapely.area(buildings.geometries) == pytest.approx([500, 720, 460], rel=0.02)
    assert buildings.geometries[0].bounds[0] >= 0


def test_polygonise_buildings_does_not_split_at_cell_boundary(tmp_path):
    expected = [
        shapely.box(700, 20, 1500, 60) | shapely.box(700, 20, 740, 150),
        shapely.box(1030, 80, 1060, 130) | shapely.box(900, 105, 1060, 130),
        *(shapely.box(x, 160, x + 24, 190) for x in (976, 1000, 1024, 1048)),
    ]
    probabilities = simulate_probabilities(expected, (200, 1600))
    polygons = polygonise_array(probabilities, tmp_path / "a").geometries
    assert sorted(shapely.area(polygons)) == pytest.approx(sorted(shapely.area(expected)), rel=0.03)
    small_block_result = polygonise_array(probabilities, tmp_path / "b", block_size=100)
    assert shapely.equals_exact(polygons, small_block_result.geometries, 0).all()


@pytest.mark.parametrize("seed", range(3))
def test_polygonise_buildings_gives_valid_disjoint_polygons_for_noise(tmp_path, seed):
    noise = np.random.default_rng(seed).normal(size=(2, 90, 1100))
    probabilities = (0.45 + 3 * ndimage.gaussian_filter(noise, (0, 2.5, 2.5))).clip(0, 1)
    polygons = polygonise_array(probabilities.astype("f4"), tmp_path).geometries
    assert len(polygons) > 20
    assert shapely.is_valid(polygons).all()
    assert (shapely.get_type_id(polygons) == shapely.GeometryType.POLYGON).all()
    assert shapely.area(polygons).sum() == pytest.approx(shapely.union_all(polygons).area, rel=1e-9)


def test_polygonise_buildings_gives_reason_for_rejected_candidates(tmp_path):
    boxes = [
        shapely.box(10, 10, 40, 40),
        shapely.box(60, 11, 90, 40),
        shapely.box(110, 20, 114, 25),
    ]
    probabilities = simulate_probabilities(boxes, (50, 150))
    probabilities[0, :, 50:100] *= 0.65
    buildings = polygonise_array(probabilities, tmp_path / "a", min_confidence=0.7)
    candidates = polygonise_array(
        probabilities, tmp_path / "b", min_confidence=0.7, include_rejected=True
    )
    assert candidates.fields["reason"].tolist() == ["", "min_confidence", "min_area"]
    assert buildings.geometries.tolist() == candidates.geometries[:1].tolist()


def test_polygonise_buildings_returns_no_polygons_for_zero_probability(tmp_path):
    assert len(polygonise_array(np.zeros((2, 5, 3), np.float32), tmp_path)) == 0


@given(st.floats(6, 80), st.floats(6, 80), st.floats(0, 90), st.integers(0, 99))
def test_regularise_rings_preserves_area(width, height, angle, seed):
    rectangle = affinity.rotate(shapely.box(0, 0, width, height), angle)
    points = shapely.get_coordinates(rectangle.exterior.segmentize(1))[:-1]
    points += np.random.default_rng(seed).normal(0, 0.15, points.shape)
    corners, _ = regularise_rings(points, np.array([0, len(points)]))
    assert shapely.Polygon(corners).area == pytest.approx(shapely.Polygon(points).area)
    assert len(corners) == 4


@pytest.mark.parametrize("angle", [0, 20, 55])
def test_regularise_rings_fits_no_steps_to_undulating_wall(angle):
    points = shapely.get_coordinates(shapely.box(0, 0, 90, 40).exterior.segmentize(1))[:-1]
    points[:, 1] += 0.7 * np.sin(points[:, 0] / 6)
    ring = affinity.rotate(shapely.MultiPoint(points), angle)
    corners, _ = regularise_rings(shapely.get_coordinates(ring), np.array([0, len(points)]))
    assert compute_turning_angles(shapely.Polygon(corners)) == pytest.approx([90] * 4)


def test_correlation_test_separates_buildings_from_background():
    rng = np.random.default_rng(0)
    features = np.repeat(rng.normal(size=(2, 16)), [40, 10], axis=0) + rng.normal(0, 0.2, (50, 16))
    is_building = np.arange(50) < 40
    test = CorrelationTest.fit(features, is_building.astype(float), (~is_building).astype(float))
    np.testing.assert_array_equal(test.classify_regions(features), is_building)
    expected = np.corrcoef(features[45], features[:40].mean(axis=0))[0, 1]
    assert test.compute_correlations(features)[45] == pytest.approx(expected, abs=1e-4)
