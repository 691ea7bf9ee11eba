import torch

from landlens.networks.mixstyle import mix_styles


def test_mix_styles_interpolates_statistics_and_preserves_patterns():
    torch.manual_seed(0)
    pattern = torch.randn(2, 1, 8, 8).repeat_interleave(2, 2).repeat_interleave(2, 3)
    pattern = (pattern - pattern.mean((2, 3), keepdim=True)) / pattern.std((2, 3), keepdim=True)
    result = mix_styles(torch.stack([pattern[0], 2 * pattern[1] + 10]))
    mean, deviation = result.mean((2, 3), keepdim=True), result.std((2, 3), keepdim=True)
    assert torch.allclose((result - mean) / deviation, pattern, atol=1e-4)
    assert torch.allclose(deviation, 1 + mean / 10, atol=1e-3)
    assert 0.01 < mean[0] <= 10 or 0 <= mean[1] < 9.99
