import pytest
import torch

import landlens
from landlens.networks.base import count_parameters
from landlens.networks.fusion.autoencoders import SkipAutoencoder
from landlens.networks.fusion.discriminators import MultiscaleDiscriminator
from landlens.networks.fusion.generators import Edcstfn, GanStfm, SwitchableNorm
from landlens.networks.fusion.ms_ssim import compute_ms_ssim, count_levels
from tests.helpers import generate_texture


def test_count_parameters_matches_authors_code():
    assert count_parameters(GanStfm(6)) == 578_130
    assert count_parameters(MultiscaleDiscriminator(6)) == 3_665_959
    assert count_parameters(SkipAutoencoder(6)) == 217_990
    assert count_parameters(Edcstfn(4)) == 281_764
    assert count_parameters(Edcstfn(6)) == 284_134


def test_gan_stfm_omits_switchable_norm_on_request():
    network = GanStfm(6, switchable_norm=False)
    assert not any(isinstance(layer, SwitchableNorm) for layer in network.modules())


@pytest.mark.parametrize(("index", "axes"), [(0, (2, 3)), (1, (1, 2, 3)), (2, (0, 2, 3))])
def test_switchable_norm_reduces_to_instance_layer_and_batch_norm(index, axes):
    norm, values = SwitchableNorm(4), torch.rand(3, 4, 5, 6) * torch.rand(3, 4, 1, 1)
    norm.mean_logits.data[index] = norm.variance_logits.data[index] = 50
    variance, mean = torch.var_mean(values, axes, correction=0, keepdim=True)
    expected = (values - mean) / (variance + 1e-5).sqrt()
    torch.testing.assert_close(norm(values), expected, atol=1e-4, rtol=0)


def test_count_levels_fits_window_in_image():
    assert [count_levels(size) for size in (16, 32, 128, 256, 4096)] == [1, 2, 4, 5, 5]


def test_compute_ms_ssim_matches_ssim_at_one_level():
    target = torch.tensor(generate_texture((3, 16, 20))).float()
    target -= target.amin((1, 2), keepdim=True)
    target /= target.amax((1, 2), keepdim=True)
    predicted = target.flip(1) * 0.5 + 0.4 * target
    expected = (landlens.evaluate(predicted.numpy(), target.numpy()).ssim + 1) / 2
    assert float(compute_ms_ssim(predicted[None], target[None])) == pytest.approx(
        expected, abs=1e-4
    )
