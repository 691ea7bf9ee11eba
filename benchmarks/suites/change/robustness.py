"""`unet-diff` and CVA on SZTAKI, with and without simulated perturbations."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.change_scoring import PERTURBATIONS, RAW_OPTIONS, compute_pooled_f1, link_dataset
from benchmarks.harness import DATA, Table
from landlens import train_change

NEEDS_DATA = TRAINS = True
_SZTAKI = DATA / "change" / "sztaki"
_SPLITS = {
    "train": ["szada_2", "szada_3", "szada_4", "szada_5", "tiszadob_1", "tiszadob_2"],
    "val": ["szada_6", "tiszadob_4"],
}
_TEST_SCENES = ["szada_7", "tiszadob_5"]
_TRAINING_OPTIONS = {
    "arch": "unet-diff",
    "window_size": 96,
    "minutes": 1,
    "cpu_time": True,
    "workers": 1,
    "colour_jitter": 0.5,
}


def run(scratch: Path) -> Iterator[Table]:
    dataset = link_dataset(_SZTAKI, _SPLITS, scratch / "sztaki")
    model = train_change(dataset, scratch / "unet.onnx", **_TRAINING_OPTIONS)
    compute_f1 = partial(compute_pooled_f1, _SZTAKI, _TEST_SCENES, **RAW_OPTIONS)
    methods = {"CVA": {"method": "cva"}, "`unet-diff`": {"model": model}}
    rows = [
        [name, *(compute_f1(perturb=perturb, **options) for perturb in PERTURBATIONS.values())]
        for name, options in methods.items()
    ]
    yield Table("F1 on two held-out SZTAKI scenes", ["Method", *PERTURBATIONS], rows)
