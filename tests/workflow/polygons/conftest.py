import pytest

from tests.workflow.polygons.scenes import write_blank_image


@pytest.fixture(scope="package")
def image(tmp_path_factory):
    return write_blank_image(tmp_path_factory.mktemp("polygons") / "ortho.tif")
