"""Height and slope of simulated roofs with known geometry."""

import numpy as np
import pytest
import shapely
from shapely import affinity

from landlens import InputError, open_source
from landlens.buildings.roof_height import SurfaceModel, is_ground_level
from landlens.engine.block_engine import BlockEngine
from landlens.geometry.features import transform_to_map
from tests.helpers import build_transform, write_raster

ROOF_GRADIENT = np.tan(np.radians(30))
PLAN_AREA = 80
SLOPED_AREA = PLAN_AREA / np.cos(np.radians(30))


def measure_roof(
    tmp_path, roof_type, pixel_size=0.1, angle=0, noise=0.0, terrain_slope=0.0, unit=None, **profile
):
    """Return height and slope factor of a 10 x 8 m house with 3 m eaves, beside a taller one."""
    y, x = (np.indices((round(40 / pixel_size),) * 2) + 0.5) * pixel_size - 20
    rotated = (x + 1j * y) * np.exp(-1j * np.radians(angle))
    eaves_distance = 4 - np.abs(rotated.imag)
    wall_distance = np.minimum(5 - np.abs(rotated.real), eaves_distance)
    rise = {"gable": eaves_distance, "hip": wall_distance, "flat": 0}[roof_type] * ROOF_GRADIENT
    elevations = 100 + terrain_slope * x
    elevations += np.where(wall_distance > 0, 3 + rise, 0) + np.where(y > 8, 7, 0)
    elevations += np.random.default_rng(0).normal(0, noise, elevations.shape)
    elevations /= 0.3048 if unit == "ft" else 1
    profile = {"transform": build_transform(pixel_size), **profile}
    path = write_raster(tmp_path / "dsm.tif", elevations.astype("f4"), **profile)
    image = open_source(path)
    footprints = np.array([affinity.rotate(shapely.box(15, 16, 25, 24), angle)])
    footprints = shapely.transform(footprints, lambda points: points / pixel_size)
    with BlockEngine(tmp_path) as engine:
        surface_model = SurfaceModel.open(path, image, unit).estimate_terrain(engine)
    return surface_model.measure_roofs(transform_to_map(footprints, image.grid))[0]


@pytest.mark.parametrize(("roof_type", "tolerance"), [("gable", 0.6), ("hip", 1.5)])
@pytest.mark.parametrize(
    ("pixel_size", "angle", "noise"), [(0.05, 0, 0), (0.1, 33, 0.03), (0.3, 10, 0)]
)
def test_measure_roofs_gives_sloped_area(tmp_path, roof_type, tolerance, pixel_size, angle, noise):
    _, slope_factor = measure_roof(tmp_path, roof_type, pixel_size, angle, noise)
    assert PLAN_AREA * slope_factor == pytest.approx(SLOPED_AREA, abs=tolerance)


def test_measure_roofs_ignores_noise_on_flat_roof(tmp_path):
    assert measure_roof(tmp_path, "flat", noise=0.05) == pytest.approx((3, 1), abs=0.02)


def test_measure_roofs_gives_height_above_sloping_terrain(tmp_path):
    height, _ = measure_roof(tmp_path, "flat", terrain_slope=0.1)
    assert height == pytest.approx(3, abs=0.1)


def test_measure_roofs_corrects_web_mercator_scale(tmp_path):
    transform = build_transform(0.2, 0, 8_399_738)  # 60 degrees north
    _, slope_factor = measure_roof(tmp_path, "gable", crs="EPSG:3857", transform=transform)
    assert PLAN_AREA * slope_factor == pytest.approx(SLOPED_AREA, abs=0.6)


def test_surface_model_requires_height_unit_for_crs_in_feet(tmp_path):
    profile = {"crs": "EPSG:2277", "transform": build_transform(0.1 / 0.3048, 3.1e6, 1e7)}
    with pytest.raises(InputError, match="`height_unit"):
        measure_roof(tmp_path, "flat", **profile)
    assert measure_roof(tmp_path, "flat", unit="ft", **profile)[0] == pytest.approx(3, abs=0.01)


@pytest.mark.parametrize(
    ("block_size", "roof_size", "expected"), [(45, 10, 6), (120, 120, 6), (0, 10, 0)]
)
def test_measure_roofs_finds_ground_around_wide_blocks(tmp_path, block_size, roof_size, expected):
    y, x = (np.indices((400, 400)) + 0.5) * 0.5 - 100
    elevations = 100 + 0.05 * x + 6 * (np.maximum(abs(x), abs(y)) < block_size / 2)
    path = write_raster(
        tmp_path / "dsm.tif", elevations.astype("f4"), transform=build_transform(0.5)
    )
    image = open_source(path)
    with BlockEngine(tmp_path) as engine:
        surface_model = SurfaceModel.open(path, image, None).estimate_terrain(engine)
    roofs = np.array([shapely.Point(200, 200).buffer(roof_size, cap_style="square")])
    heights = surface_model.measure_roofs(transform_to_map(roofs, image.grid))[:, 0]
    assert heights == pytest.approx([expected], abs=0.15)
    assert is_ground_level(np.append(heights, np.nan)).tolist() == [expected == 0, False]
