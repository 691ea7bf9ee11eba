import numpy as np
import pytest

import landlens
from benchmarks.building_scoring import evaluate_site
from benchmarks.building_sites import read_held_out_site
from landlens.models.model import Model
from landlens.training.onnx_import import create_torch_inference_function

pytestmark = pytest.mark.parametrize("name", ["buildings", "buildings-fast"])


def test_model_card_states_size_and_credits(name):
    card = landlens.model_card(name)
    assert card["bytes"] <= 30e6
    assert "OpenStreetMap" in card["training_data"]
    assert "unconfirmed" in card["terms"]


def test_weights_restored_from_int8_match_graph(data, name):
    model = Model.open(name)
    image = read_held_out_site("kampala")[0].image[None, :, :256, :256].astype("f4", order="C")
    run_torch = create_torch_inference_function(model.content, model.card, name, "cpu")
    expected, actual = model.run(image)[0], run_torch([image])[0]
    assert expected[0, 0].mean() > 0.1
    assert np.abs(actual - expected).mean() < 0.015


def test_model_reaches_iou_in_held_out_country(data, name):
    assert evaluate_site(Model.open(name), read_held_out_site("kampala")).iou > 0.72
