"""Every change network and CVA on one split of LEVIR-CD, each with a stated training budget."""

import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.change_scoring import (
    LEVIR,
    RAW_OPTIONS,
    compute_pooled_f1,
    link_dataset,
    read_levir_split,
)
from benchmarks.harness import Table
from landlens import train_change
from landlens.models.model import Model

NEEDS_DATA = TRAINS = True
VALIDATION_SCENE = "test_2"
# CPU minutes of one thread.
MINUTES = {
    "twin": 1,
    "unet-diff": 3,
    "fc-ef": 1,
    "fc-siam-conc": 1,
    "fc-siam-diff": 1,
    "stanet-base": 1,
    "stanet-bam": 1,
    "stanet-pam": 1,
    "dasnet-vgg16": 1,
    "dasnet-resnet50": 2,
}
# The published networks were not trained on both date orders, and most are not symmetric.
TRAINING_OPTIONS = {"swap_dates": False, "colour_jitter": 0.5, "window_size": 96}
# In a difference image, colour is the main remaining feature of a roof.
OPTIONS_BY_ARCHITECTURE = {"unet-diff": {"colour_jitter": 0.0, "window_size": 64}}
COLUMNS = ["Method", "CPU minutes", "Steps", "F1", "Parameters", "Mpx per CPU second"]


def measure_network_speed(model: Model) -> float:
    """Return the megapixels per CPU second of the graph alone, on one tile in ONNX Runtime."""
    size = model.tiling.size
    tile = np.random.default_rng(0).uniform(0, 255, (1, 3, size, size)).astype(np.float32)
    model.run(tile, tile)
    start_time, run_count = time.process_time(), 0
    while (elapsed := time.process_time() - start_time) < 0.5:
        model.run(tile, tile)
        run_count += 1
    return run_count * size**2 / elapsed / 1e6


def evaluate_architecture(arch: str, scratch: Path) -> list[object]:
    from landlens.networks.base import count_parameters
    from landlens.training.onnx_import import load_network

    splits = {
        "train": set(read_levir_split("train")) - {VALIDATION_SCENE},
        "val": [VALIDATION_SCENE],
    }
    trained = train_change(
        link_dataset(LEVIR, splits, scratch / "levir"),
        scratch / f"{arch}.onnx",
        arch=arch,
        minutes=MINUTES[arch],
        cpu_time=True,
        workers=1,
        overwrite=True,
        **TRAINING_OPTIONS | OPTIONS_BY_ARCHITECTURE.get(arch, {}),
    )
    model = Model.open(trained)
    return [
        f"`{arch}`",
        f"{MINUTES[arch]:g}",
        f"{trained.histories[0].steps:,}",
        compute_pooled_f1(LEVIR, read_levir_split("val"), model=trained, **RAW_OPTIONS),
        f"{count_parameters(load_network(model.content, model.card, model.name)):,}",
        f"{measure_network_speed(model):.3g}",
    ]


def run(scratch: Path) -> Iterator[Table]:
    rows = [
        [
            "CVA",
            "",
            "",
            compute_pooled_f1(LEVIR, read_levir_split("val"), method="cva", **RAW_OPTIONS),
            "",
            "",
        ]
    ]
    rows += [evaluate_architecture(arch, scratch) for arch in MINUTES]
    yield Table("Change networks on three held-out LEVIR-CD scenes", COLUMNS, rows)
