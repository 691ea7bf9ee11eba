"""A register of footprints against an image of a simulated village."""

import numpy as np
import pytest
import shapely
from shapely import affinity

from landlens import InputError, detect_change
from landlens.change.comparisons.register_alignment import estimate_register_offset
from landlens.demo.inputs import build_demo_grid
from landlens.demo.synthetic.village import Village
from landlens.geometry.crs import LONLAT
from landlens.geometry.features import Features
from tests.helpers import write_raster, write_vector

PIXEL_SIZE = 0.3


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    """Return a register that is offset by 3 m, an image, and the expected changes."""
    directory, village = tmp_path_factory.mktemp("register"), Village.generate(150, 108, seed=7)
    grid = build_demo_grid(*village.compute_shape(PIXEL_SIZE), PIXEL_SIZE)
    footprints = village.compute_footprints(grid).geometries
    areas, indices = shapely.area(footprints), np.arange(len(footprints))
    altered, new, demolished = np.argsort(-areas)[:3]
    footprints[altered] &= affinity.translate(footprints[altered], -7, 1)
    pixels = village.select_buildings(indices != demolished).render(PIXEL_SIZE)
    image = write_raster(directory / "image.tif", pixels, grid.transform, grid.crs)
    # The demolished building is registered twice.
    indices = np.append(indices[indices != new], demolished)
    shifted = shapely.transform(footprints[indices], lambda points: points + np.array([3, 0]))
    register = write_vector(
        directory / "register.gpkg",
        list(Features(shifted, {}, grid.crs).to_crs(LONLAT).geometries),
        crs="EPSG:4326",
        id=indices,
        file=[f"deed {index}" for index in indices],
    )
    expected = {
        "building_new": (areas[new], None),
        "building_demolished": (areas[demolished], demolished),
        "building_altered": (areas[altered] - footprints[altered].area, altered),
    }
    return register, image, expected


def test_detect_change_compares_register_with_image(scene):
    register, image, expected = scene
    result = detect_change(register, image)
    polygons = result.read_geodataframe().set_index("change_type")
    assert sorted(polygons.index) == sorted(expected)
    for change_type, (area, register_id) in expected.items():
        row = polygons.loc[change_type]
        assert row.area_m2 == pytest.approx(area, rel=0.25)
        if register_id is None:
            assert np.isnan(row.register_id)
        else:
            assert (row.register_id, row.register_file) == (register_id, f"deed {register_id}")
    assert result.registration["shift_m"] == pytest.approx([-3, 0], abs=0.5)
    changed_area = (result.read("change.tif") == 1).sum() * PIXEL_SIZE**2
    assert changed_area == pytest.approx(result.changed_area_m2, rel=0.03)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "cva"}, "needs two images"),
        ({"threshold": "otsu"}, r"`threshold` must be in \[0, 1\]"),
        ({"later": ["other.tif"]}, "`later` does not apply to a register"),
    ],
)
def test_detect_change_rejects_options_for_register(scene, options, message):
    with pytest.raises(InputError, match=message):
        detect_change(*scene[:2], **options)


def test_detect_change_rejects_register_as_after(scene):
    with pytest.raises(InputError, match="Pass the register first"):
        detect_change(scene[1], scene[0])


@pytest.mark.parametrize("offset", [(0, 0), (12, -7)])
def test_estimate_register_offset_is_not_misled_by_regular_rows(offset):
    xs, ys = np.mgrid[:300:30, :300:60].reshape(2, -1)
    footprints = shapely.box(xs, ys, xs + 20, ys + 30)
    roofs = shapely.transform(footprints, lambda points: points + offset)
    estimate = estimate_register_offset(footprints, roofs)
    assert estimate.offset == pytest.approx(offset)
    assert estimate.is_significant == any(offset)
