"""A3CLNN on Trento's standard split, with its defaults and with each attention block disabled."""

import sys
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import Table
from benchmarks.landcover_sites import SEED_HEADINGS, SITES, format_seed_scores
from landlens import classify

NEEDS_DATA = True
TRAINS = True

# The seed count and the options of each variant.
_VARIANTS = {
    "A3CLNN": (5, {}),
    "without SeAB": (3, {"spectral_attention": False}),
    "without SaAB": (3, {"spatial_attention": False}),
    "without MSRAB": (3, {"multiscale_attention": False}),
}


def run(scratch_directory: Path) -> Iterator[Table]:
    # Neither `mask` nor `validate` changes the class of a test pixel.
    arguments = {**SITES["trento"], "mask": SITES["trento"]["truth"], "validate": False}
    rows = []
    for name, (seed_count, options) in _VARIANTS.items():
        start_time, results = time.process_time(), []
        for seed in range(seed_count):
            results.append(
                classify(**arguments, method="a3clnn", seed=seed, workers=1, quiet=True, **options)
            )
            print(name, seed, results[-1].overall_accuracy, file=sys.stderr, flush=True)
        seconds = (time.process_time() - start_time) / seed_count
        rows.append([name, seed_count, *format_seed_scores(results), f"{seconds:.0f}"])
    yield Table("A3CLNN on Trento", ["Variant", "Seeds", *SEED_HEADINGS, "CPU seconds"], rows)
