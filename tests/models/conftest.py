import pytest

from landlens.models.onnx_file import save_model
from tests.models.samples import CARD, build_graph


@pytest.fixture
def model_path(tmp_path):
    save_model(build_graph(), CARD, tmp_path / "模型 1.onnx")
    return tmp_path / "模型 1.onnx"
