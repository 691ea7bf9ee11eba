"""Building comparison, by post-classification and by the default method, on a village."""

from dataclasses import replace

import numpy as np
import pytest
from shapely import affinity

from landlens import InputError, detect_change
from landlens.demo.inputs import build_demo_grid
from landlens.demo.synthetic.village import Village
from tests.helpers import read_vector, write_raster

PIXEL_SIZE = 0.15


@pytest.fixture(scope="module")
def village():
    return Village.generate(150, 108, seed=7)


@pytest.fixture(scope="module")
def grid(village):
    return build_demo_grid(*village.compute_shape(PIXEL_SIZE), PIXEL_SIZE)


@pytest.fixture(scope="module")
def orthophoto(tmp_path_factory, village, grid):
    path = tmp_path_factory.mktemp("village") / "ortho.tif"
    return write_raster(path, village.render(PIXEL_SIZE), grid.transform, grid.crs)


@pytest.mark.parametrize("method", ["auto", "post-classification"])
def test_detect_change_labels_new_demolished_and_altered_buildings(village, method):
    areas = np.array([building.footprint.area for building in village.buildings])
    altered_index, new_index, demolished_index = np.argsort(-areas)[:3]
    indices, buildings = np.arange(len(areas)), list(village.buildings)
    extended = buildings[altered_index]
    footprint = extended.footprint & affinity.translate(extended.footprint, -7, -1)
    buildings[altered_index] = replace(
        extended, footprint=footprint, ridge=extended.ridge & footprint
    )
    before = replace(village, buildings=tuple(buildings)).select_buildings(indices != new_index)
    after = village.select_buildings(indices != demolished_index)

    result = detect_change(
        before.render(0.3),
        after.render(0.3, season=1, noise_seed=1),
        method=method,
        pixel_size=0.3,
    )
    _, fields = read_vector(result.files["changes.gpkg"])
    change_types = [name.removeprefix("building_") for name in fields["change_type"]]
    assert sorted(change_types) == ["altered", "demolished", "new"]
    assert list(fields.get("kind", [])) == (change_types if method == "post-classification" else [])
    expected = {
        "new": areas[new_index],
        "demolished": areas[demolished_index],
        "altered": areas[altered_index] - footprint.area,
    }
    actual = dict(zip(change_types, fields["area_m2"], strict=True))
    assert actual == pytest.approx(expected, rel=0.2)


def test_post_classification_rejects_low_resolution_after(tmp_path, orthophoto, village, grid):
    pixels = village.render(20 * PIXEL_SIZE)
    after = write_raster(tmp_path / "b.tif", pixels, grid.downsample(20).transform, grid.crs)
    with pytest.raises(InputError, match="too coarse to resolve buildings"):
        detect_change(orthophoto, after, method="post-classification")


def test_post_classification_finds_no_change_at_area_boundary(orthophoto, village, grid):
    area = village.compute_footprints(grid).geometries[0].centroid.buffer(25).bounds
    result = detect_change(orthophoto, orthophoto, method="post-classification", area=area)
    assert result.changed_area_m2 == 0


def test_auto_maps_cleared_land_in_fine_imagery(village):
    before = village.select_buildings(np.zeros(len(village.buildings), bool)).render(0.5)
    after = before.copy()
    noise = np.random.default_rng(0).normal(0, 6, (1, 216, 300))
    is_cleared = np.hypot(*(np.mgrid[:216, :300] - 100)) < 60
    after[:, is_cleared] = (np.array([190, 150, 120])[:, None, None] + noise)[:, is_cleared]
    result = detect_change(before, after, pixel_size=0.5)
    changed = result.read("change.tif") == 1
    assert (changed & is_cleared).sum() / (changed | is_cleared).sum() > 0.85


def test_auto_states_that_buildings_were_not_compared_without_scale(village):
    image = village.render(1)
    assert any("Buildings were not compared" in note for note in detect_change(image, image).notes)
