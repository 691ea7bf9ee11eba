"""FC-Siam-diff as research code runs it: eager PyTorch, float32, 256-pixel tiles, no file I/O."""

import time

import torch

from landlens.networks.registry import CHANGE_NETWORKS


def measure_throughput(tile_count: int = 24) -> float:
    """Return megapixels per CPU second on one thread."""
    torch.set_num_threads(1)
    network = CHANGE_NETWORKS["fc-siam-diff"](bands=3).eval()
    before, after = torch.randn(2, 1, 3, 256, 256)
    with torch.inference_mode():
        for _ in range(3):
            network(before, after)
        start_time = time.process_time()
        for _ in range(tile_count):
            network(before, after)
    return tile_count * 256**2 / (time.process_time() - start_time) / 1e6
