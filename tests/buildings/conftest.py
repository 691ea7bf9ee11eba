import pytest

from landlens.demo.inputs import build_demo_grid
from landlens.demo.synthetic.village import Village
from tests.helpers import write_raster, write_vector


@pytest.fixture(scope="package")
def village():
    return Village.generate(150, 108, seed=7)


@pytest.fixture(scope="package")
def grid(village):
    return build_demo_grid(*village.compute_shape(0.15), 0.15)


@pytest.fixture(scope="package")
def pixels(village):
    return village.render(0.15)


@pytest.fixture(scope="package")
def ortho(tmp_path_factory, pixels, grid):
    directory = tmp_path_factory.mktemp("村 survey")
    return write_raster(directory / "ortho.tif", pixels, grid.transform, grid.crs)


@pytest.fixture(scope="package")
def truth(ortho, village, grid):
    footprints = list(village.compute_footprints(grid).geometries)
    return write_vector(ortho.with_name("truth.gpkg"), footprints, grid.crs.to_wkt())
