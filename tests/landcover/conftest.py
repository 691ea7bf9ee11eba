import numpy as np
import pyproj
import pytest
import shapely
from typer.testing import CliRunner

from landlens.cli import app
from landlens.landcover.methods import ensemble_method
from landlens.landcover.methods.ensemble_classifier import EnsembleSetting
from tests.helpers import build_transform, write_raster, write_vector
from tests.landcover.scenes import (
    CODES,
    CUBE,
    FIELD_CENTRES,
    HEIGHT,
    NAMES,
    build_square,
    write_cube,
)


@pytest.fixture
def single_setting(monkeypatch):
    """Restrict `auto` to its first setting, which trains several times as fast."""
    monkeypatch.setattr(ensemble_method, "_LOSS_FACTORS", {EnsembleSetting(): 1})


@pytest.fixture(scope="session")
def landcover_directory(tmp_path_factory):
    """A command-line run, in `out`, with polygons in degrees, finer heights and nodata pixels."""
    directory = tmp_path_factory.mktemp("样地 1")
    cube = CUBE.copy()
    cube[:, :4, :5] = np.nan
    to_degrees = pyproj.Transformer.from_crs(32651, 4326, always_xy=True).transform
    plots = [
        shapely.transform(build_square(*centre), to_degrees, interleaved=False)
        for centre in FIELD_CENTRES
    ]
    codes = [int(CODES[centre]) for centre in FIELD_CENTRES]
    fields = {"Code": codes, "名称": [NAMES[code] for code in codes]}
    fine_height = HEIGHT.repeat(2, 0).repeat(2, 1)
    options = {
        "--height": write_raster(directory / "height.tif", fine_height, build_transform(0.5)),
        "--labels": write_vector(directory / "plots.gpkg", plots, "EPSG:4326", **fields),
        "--class-field": "code",
        "--zones": write_vector(directory / "zones.gpkg", [build_square(24, 24, 6)], name=["A"]),
        "-o": directory / "out",
    }
    arguments = ["classify", str(write_cube(directory / "cube.tif", cube))]
    arguments += [str(argument) for option in options.items() for argument in option]
    invocation = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert "on held-out regions" in invocation.stdout
    return directory


@pytest.fixture(scope="session")
def landcover_model(landcover_directory):
    return landcover_directory / "out/model.onnx"
