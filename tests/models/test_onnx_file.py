import json
import os
import pickle
import subprocess
import sys
from dataclasses import replace

import numpy as np
import onnx
import pytest
from onnx import helper

import landlens
from landlens import InputError
from landlens.models.card_details import (
    BuildingDetails,
    ChangeDetails,
    FusionDetails,
    LandCoverDetails,
)
from landlens.models.model import Model
from landlens.models.onnx_file import save_model
from tests.helpers import run_cli
from tests.models.samples import CARD, build_graph


def test_model_round_trips_through_file_and_pickle(model_path):
    model = pickle.loads(pickle.dumps(Model.open(model_path, "change")))
    assert model.card == CARD
    ones = np.ones((1, 3, 5, 7), np.float32)
    np.testing.assert_allclose(model.run(ones, 51 * ones)[0], 0.5)
    assert landlens.model_card(model_path)["format"] == 1


@pytest.mark.parametrize(
    ("details_class", "stored"),
    [
        (ChangeDetails, {"dtype": "uint8"}),
        (ChangeDetails, {"dtype": "uint16", "stretch_each_image": True}),
        (BuildingDetails, {}),
        (BuildingDetails, {"feature_count": 16, "enhance": True, "range_scale": 1.2}),
        (FusionDetails, {"takes_pairs": False, "ratio": 16.0}),
        (LandCoverDetails, {"height_bands": 1, "height_range": [[0.0], [9.0]]}),
        (LandCoverDetails, {"height_bands": 0, "wavelengths_nm": None, "unused_bands": []}),
    ],
)
def test_task_details_round_trip_released_keys(details_class, stored):
    assert details_class.from_dict({**stored, "unknown_key": 1}).as_dict() == stored


def test_open_names_command_for_model_of_different_task(model_path):
    save_model(build_graph(), replace(CARD, task="buildings"), model_path)
    with pytest.raises(InputError, match=r"is a buildings model.*landlens measure"):
        Model.open(model_path, "change")


@pytest.mark.parametrize("retained_fraction", [0, 0.1, 0.5, 0.95])
def test_open_rejects_truncated_file(model_path, retained_fraction):
    content = model_path.read_bytes()
    model_path.write_bytes(content[: int(len(content) * retained_fraction)])
    with pytest.raises(InputError, match="truncated"):
        Model.open(model_path)


def test_open_rejects_files_not_written_by_landlens(model_path):
    model_path.write_bytes(pickle.dumps({"weights": [1, 2]}))
    with pytest.raises(InputError, match="not a model"):
        Model.open(model_path)
    onnx.save(build_graph(), model_path)
    with pytest.raises(InputError, match="no landlens card"):
        Model.open(model_path)
    with pytest.raises(InputError, match="neither a model file nor a bundled model"):
        Model.open("no-such-model")


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"format": 2}, "newer landlens"),
        ({"task": "other"}, "'task' is invalid"),
        ({"pixel_size_m": -1}, "'pixel_size_m' is invalid"),
        ({"bands": ["red"]}, "normalisation"),
        ({"tiling": {"side": 3}}, "'tiling' is invalid"),
    ],
)
def test_open_rejects_invalid_card(model_path, overrides, message):
    graph = build_graph()
    helper.set_model_props(graph, {"landlens": json.dumps(CARD.as_dict() | overrides)})
    onnx.save(graph, model_path)
    with pytest.raises(InputError, match=message):
        Model.open(model_path)


@pytest.mark.parametrize("is_nested", [False, True])
def test_open_rejects_external_weights(model_path, tmp_path, is_nested):
    graph = build_graph()
    weights = graph.graph.initializer[0]
    (tmp_path / "weights.bin").write_bytes(weights.raw_data)
    onnx.external_data_helper.set_external_data(weights, "weights.bin")
    weights.ClearField("raw_data")
    if is_nested:
        graph.graph.node.insert(0, helper.make_node("Constant", [], ["w"], value=weights))
        del graph.graph.initializer[:]
    save_model(graph, CARD, model_path)
    with pytest.raises(InputError, match="external files"):
        Model.open(model_path)


def test_inference_disables_telemetry_and_imports_neither_torch_nor_onnx(model_path):
    program = """
import os, sys
values_at_import = []
class ImportObserver:
    def find_spec(self, name, path=None, target=None):
        if name == "onnxruntime":
            values_at_import.append(os.environ.get("ORT_DISABLE_TELEMETRY"))
            os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # a failing test must not send telemetry
sys.meta_path.insert(0, ImportObserver())
import landlens, numpy
image = numpy.random.default_rng(0).integers(0, 255, (3, 40, 40), "uint8")
landlens.detect_change(image, image, model=sys.argv[1], align=False)
print(values_at_import, bool({"torch", "onnx"} & set(sys.modules)))
"""
    environment = {**os.environ, "ORT_DISABLE_TELEMETRY": "0"}
    command = [sys.executable, "-c", program, str(model_path)]
    process = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    assert process.stdout.strip() == "['1'] False"


def test_models_command_removes_control_characters_from_card(model_path):
    save_model(build_graph(), replace(CARD, description="plain\x1b[31m"), model_path)
    output = run_cli("models", model_path).stdout
    assert "For tests only." in output
    assert "3: red, green, blue" in output
    assert "\x1b" not in output
