import numpy as np
import pytest
import torch

from landlens.networks.landcover.a3clnn import A3CLNN
from landlens.networks.landcover.conv_lstm import ConvLSTM, SingleStepLSTM
from landlens.training.tasks.landcover import LandCoverTrainingTask

ATTENTION_OPTIONS = ("spectral_attention", "spatial_attention", "multiscale_attention")
NETWORK_OPTIONS = {
    "bands": 6,
    "components": 5,
    "height_bands": 2,
    "classes": 3,
    "window": 7,
    "tile": 4,
    "width": 4,
    **dict.fromkeys(ATTENTION_OPTIONS, True),
}


def build_network(**overrides):
    torch.manual_seed(0)
    return A3CLNN(**NETWORK_OPTIONS | overrides)


def apply_conv3d(layer, features):
    """Apply PyTorch's 3-D convolution with the weights of `layer`."""
    weights = layer.planar.weight.unflatten(1, (layer.depth, -1)).transpose(1, 2)
    arguments = features.movedim(-1, 1), weights, layer.planar.bias
    return torch.nn.functional.conv3d(*arguments, padding="same").movedim(1, -1)


@pytest.mark.parametrize(("kernel_size", "depth"), [(3, 1), (3, 3), (1, 1)])
def test_conv_lstm_matches_published_equations(kernel_size, depth):
    torch.manual_seed(0)
    lstm, sequence = ConvLSTM(2, 3, kernel_size, depth), torch.randn(4, 2, 5, 6, 6, 2)
    torch.nn.init.normal_(lstm.peepholes)
    h = c = torch.zeros(2, 5, 6, 6, 3)
    for x, hidden_state in zip(sequence, lstm(sequence), strict=True):
        gates = apply_conv3d(lstm.from_input, x) + apply_conv3d(lstm.from_state, h)
        i, f, g, o = gates.chunk(4, -1)
        wi, wf, wo = lstm.peepholes
        c = torch.sigmoid(f + wf * c) * c + torch.sigmoid(i + wi * c) * torch.tanh(g)
        h = torch.sigmoid(o + wo * c) * torch.tanh(c)
        assert torch.allclose(hidden_state, h, atol=1e-5)


def test_single_step_lstm_matches_first_step_of_conv_lstm():
    lstm, single_step = ConvLSTM(2, 3, 3, 3), SingleStepLSTM(2, 3, 3, 3)
    torch.nn.init.normal_(lstm.peepholes)
    non_forget_channels = [0, 1, 2, *range(6, 12)]
    weights = lstm.from_input.planar.state_dict()
    single_step.from_input.planar.load_state_dict(
        {name: tensor[non_forget_channels] for name, tensor in weights.items()}
    )
    single_step.peephole.data = lstm.peepholes.data[2]
    features = torch.randn(2, 5, 6, 6, 2)
    assert torch.allclose(single_step(features), lstm(features[None])[0], atol=1e-6)


@pytest.mark.parametrize(
    "overrides",
    [
        {},
        *({option: False} for option in ATTENTION_OPTIONS),
        {"height_bands": 0},
        {"bands": 0, "components": 0},
    ],
)
def test_a3clnn_tile_inference_matches_per_window_inference(overrides):
    network = build_network(**overrides).eval()
    spectra, heights = torch.rand(1, 6, 10, 10), torch.randn(1, 2, 10, 10)
    inputs = [heights] if network.height_band_count else []
    if network.band_count:
        network.projection.normal_()
        inputs.insert(0, spectra)
    tile = network(*inputs)
    for row, column in ((0, 0), (3, 1)):
        window = np.s_[..., row : row + 7, column : column + 7]
        logits = network.compute_logits(
            network.project_spectra(spectra[window]) if network.band_count else None,
            heights[window] if network.height_band_count else None,
        )["fused"]
        assert torch.allclose(tile[0, :, row, column], logits.softmax(1)[0], atol=1e-6)
    assert (len(network.state_dict()) < len(build_network().state_dict())) == bool(overrides)


@pytest.mark.parametrize(
    ("stage", "expected_modules"),
    [
        ("height", {"height_cell", "saab", "height"}),
        ("spectral", {"spectral_cell", "seab", "spectral"}),
        ("fused", None),
    ],
)
def test_compute_losses_trains_only_modules_of_stage(stage, expected_modules):
    network, rng = build_network(), np.random.default_rng(0)
    windows = [rng.standard_normal((9, band_count, 7, 7), np.float32) for band_count in (5, 2)]
    task = LandCoverTrainingTask(network, stage, windows, np.arange(9) % 3)
    _, loss = next(task.compute_losses(*map(task.convert_to_tensor, task.sample_batch(rng))))
    loss.backward()
    parameters = dict(network.named_parameters())
    trained_names = {name for name, parameter in parameters.items() if parameter.grad is not None}
    if expected_modules:
        assert {name.partition(".")[0] for name in trained_names} == expected_modules
    else:
        assert trained_names == parameters.keys()
