import logging
from functools import cache, partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from landlens import InputError
from landlens.models.card import ModelCard
from landlens.models.onnx_runtime import create_onnx_inference_function
from landlens.networks.base import count_parameters, create_timm_model
from landlens.networks.change import dasnet, stanet
from landlens.networks.change.layers import compute_attention
from landlens.networks.losses import compute_f_measure_loss
from landlens.networks.registry import CHANGE_NETWORKS
from landlens.training.onnx_export import export_network
from landlens.training.onnx_import import create_torch_inference_function

PUBLISHED_PARAMETER_COUNTS = {
    "fc-ef": 1_350_578,
    "fc-siam-conc": 1_545_986,
    "fc-siam-diff": 1_350_146,
    "stanet-base": 16_891_840,
    "stanet-bam": 16_897_040,
    "stanet-pam": 16_929_152,
    "dasnet-vgg16": 16_259_426,
    "dasnet-resnet50": 48_221_378,
}


@cache
def build_meta_network(name, **options):
    with torch.device("meta"):
        return CHANGE_NETWORKS[name](bands=3, **options)


def create_row_tensor(*values):
    return torch.tensor(values).reshape(1, 1, 1, -1)


@pytest.mark.parametrize("name", PUBLISHED_PARAMETER_COUNTS)
def test_count_parameters_matches_publication(name):
    assert count_parameters(build_meta_network(name)) == PUBLISHED_PARAMETER_COUNTS[name]


@pytest.mark.parametrize(
    ("name", "size"), [("stanet-pam", 64), ("dasnet-vgg16", 33), ("dasnet-resnet50", 32)]
)
def test_compare_images_has_published_resolution(name, size):
    images = torch.zeros(2, 1, 3, 256, 256, device="meta")
    assert build_meta_network(name).compare_images(*images)[0].shape[-2:] == (size, size)


@pytest.mark.parametrize("name", CHANGE_NETWORKS)
def test_network_overfits_batch_and_round_trips_through_onnx(name, monkeypatch):
    # With pytest's log handler attached, the exporter would format a long trace.
    monkeypatch.setattr(logging.getLogger("torch.__trace"), "handlers", [])
    # Export time grows with the layer count, and further ResNet blocks repeat these.
    for module in (dasnet, stanet):
        create_shallow_model = partial(create_timm_model, layers=(1, 1, 1, 2))
        monkeypatch.setattr(module, "create_timm_model", create_shallow_model)
    torch.manual_seed(0)
    network = CHANGE_NETWORKS[name](bands=2)
    network.standardise.set_statistics([0.1, 0.2], [1.5, 0.5])
    before, labels = torch.randn(2, 2, 32, 32), torch.zeros(2, 1, 32, 32)
    labels[0, :, :16], labels[1, :, :, 16:] = 1, 1
    after, valid = before + 3 * labels, torch.ones_like(labels, dtype=torch.bool)
    # Without dropout and running averages, a few steps suffice.
    for layer in network.modules():
        if isinstance(layer, torch.nn.Dropout | torch.nn.Dropout2d):
            layer.eval()
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
        if hasattr(layer, "gate"):  # a gate of 0 would disable DASNet's attention
            layer.gate.data.fill_(0.1)
    optimiser = torch.optim.Adam(network.parameters(), network.learning_rate, fused=True)
    for _ in range(30):
        outputs = network.compare_images(before, after)
        scores = network.compute_score(outputs, (32, 32)).detach()
        error_rate = ((scores > scores.median()) != labels).float().mean()
        if error_rate < 0.1 and optimiser.state:
            break
        optimiser.zero_grad()
        network.compute_loss(outputs, labels, valid).backward()
        optimiser.step()
    assert error_rate < 0.1

    content = export_network(network).SerializeToString()
    images = list(torch.randn(2, 1, 2, 32, 64).numpy())
    with torch.no_grad():
        expected = network.eval()(*map(torch.from_numpy, images)).numpy()
    assert np.ptp(expected) > 1e-4
    card = ModelCard(
        task="change",
        architecture=name,
        architecture_version=network.version,
        architecture_options={"bands": 2},
    )
    for run_inference in (
        create_onnx_inference_function(content, name),
        create_torch_inference_function(content, card, name, "cpu"),
    ):
        actual = run_inference(images)[0]
        np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=1e-3 * expected.max())


def test_symmetric_siamese_with_timm_encoder_is_invariant_to_date_order():
    network = CHANGE_NETWORKS["twin"](bands=5, encoder="resnet10t").eval()
    before, after = torch.randn(2, 1, 5, 32, 48)
    assert torch.equal(network(before, after), network(after, before))


@pytest.mark.parametrize("name", ["no-such-net", "hf-hub:someone/something"])
def test_create_timm_model_rejects_unregistered_name(name):
    with pytest.raises(InputError, match="`encoder` must be a timm model name"):
        create_timm_model(name)


def test_compute_attention_matches_formula_with_fused_kernel():
    queries, keys, values = (torch.randn(2, 3, 50, channels) for channels in (8, 8, 64))
    expected = (queries @ keys.mT / 8**0.5).softmax(-1) @ values
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.FLASH_ATTENTION):
        torch.testing.assert_close(compute_attention(queries, keys, values, 8**-0.5), expected)


def test_region_attention_spans_one_region_of_both_dates():
    attention, features = stanet._RegionAttention(2, normalise=False), torch.randn(4, 64, 8, 12)
    region = torch.cat([features[1, :, 4:, :6], features[3, :, 4:, :6]], -1)[None]
    projections = attention.query, attention.key, attention.value
    query, key, value = (projection(region).flatten(2)[0] for projection in projections)
    expected = (value @ (query.T @ key / 8**0.5).softmax(-1).T).reshape(64, 4, 12)
    torch.testing.assert_close(attention(features)[3, :, 4:, :6], expected[..., 6:])


# The last pixel is unlabelled, and must not affect any loss.
LABELS = create_row_tensor(1.0, 1.0, 0.0, 0.0, 1.0)
VALID = create_row_tensor(True, True, True, True, False)
DISTANCES = create_row_tensor(2.0, 0.5, 0.2, 1.0, 0.0)


def test_compute_f_measure_loss_matches_formula():
    true_positives, false_positives, false_negatives = 1.4, 0.3, 0.6
    denominator = true_positives + 0.25 * false_positives + 0.75 * false_negatives + 1
    loss = compute_f_measure_loss(create_row_tensor(0.9, 0.5, 0.1, 0.2, 0.0), LABELS, VALID, 0.25)
    assert loss == pytest.approx(1 - (true_positives + 1) / denominator)


def test_stanet_loss_matches_formula():
    loss = build_meta_network("stanet-base").compute_loss(DISTANCES, LABELS, VALID)
    assert loss == pytest.approx((0.2**2 + 1) / 2 + 1.5**2 / 2, rel=1e-3)


@pytest.mark.parametrize(("weighted", "class_weight"), [(False, 1), (True, 2)])
def test_dasnet_loss_matches_formula(weighted, class_weight):
    network = build_meta_network("dasnet-vgg16", weighted=weighted)
    loss = network.compute_loss([DISTANCES] * 3, LABELS, VALID)
    assert loss == pytest.approx(class_weight * 3 * (0.2**2 + 1.7**2 + 0.7**2) / 4)


def test_fully_convolutional_loss_matches_weighted_cross_entropy():
    logits = torch.randn(1, 2, 1, 5)
    classes = torch.where(VALID, LABELS, -100).long()[0]
    expected = F.cross_entropy(logits, classes, torch.tensor([2 * 10 * 0.5, 2 * 0.5]))
    loss = build_meta_network("fc-ef").compute_loss(logits[:, 1:] - logits[:, :1], LABELS, VALID)
    assert loss == pytest.approx(float(expected), rel=1e-5)
