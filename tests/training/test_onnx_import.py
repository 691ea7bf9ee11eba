from dataclasses import replace

import onnx
import pytest
import torch

from landlens import InputError
from landlens.models.card import ModelCard
from landlens.models.model import Model
from landlens.networks.change.symmetric_siamese import SymmetricSiamese
from landlens.training.onnx_export import export_network
from landlens.training.onnx_import import load_network


@pytest.fixture(scope="module")
def model():
    return Model.open("building-change")


@pytest.mark.parametrize(
    "name", ["decoder.laterals.0.1.weight", "encoder.context.0.bn1.running_var", "standardise.mean"]
)
def test_load_network_raises_on_missing_weight(model, name):
    graph = onnx.ModelProto.FromString(model.content)
    (tensor,) = (tensor for tensor in graph.graph.initializer if tensor.name == name)
    tensor.name = "renamed"
    with pytest.raises(InputError, match=rf"weights are missing \({name}\)"):
        load_network(graph.SerializeToString(), model.card, model.name)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"architecture": "unknown"}, "no PyTorch implementation"),
        ({"architecture_version": 9}, "implements version 1"),
        ({"architecture_options": {"depth": 3}}, "options are invalid"),
        ({"architecture_options": {"bands": 4}}, "shapes do not match"),
    ],
)
def test_load_network_rejects_incompatible_card(model, changes, message):
    with pytest.raises(InputError, match=message):
        load_network(model.content, replace(model.card, **changes), model.name)


def test_load_network_accepts_omitted_weights_of_unused_encoder_stages():
    options = {"bands": 3, "encoder": "test_efficientnet"}
    network = SymmetricSiamese(**options).eval()
    graph = export_network(network)
    stored_names = {tensor.name for tensor in graph.graph.initializer}
    assert dict(network.named_parameters()).keys() - stored_names
    card = ModelCard(task="change", architecture="twin", architecture_options=options)
    images = torch.randn(2, 1, 3, 32, 32)
    loaded = load_network(graph.SerializeToString(), card, "model")
    assert torch.equal(loaded(*images), network(*images))
