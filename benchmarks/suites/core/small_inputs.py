"""Start-up: each command on a 512-pixel input, on its first run ever and once warm."""

import os
import time
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

import numpy as np
import rasterio
from affine import Affine

import landlens
from benchmarks.harness import Table, measure_landlens
from benchmarks.scenes import write_pair

SIZE, RATIO = 512, 16


def write_series(directory: Path) -> None:
    """Write one fine image and two coarse images."""
    for path, date in zip(write_pair(directory, SIZE), ("2024-05-01", "2024-05-17"), strict=True):
        with rasterio.open(path) as fine:
            coarse_size = SIZE // RATIO
            means = fine.read().reshape(4, coarse_size, RATIO, coarse_size, RATIO).mean(axis=(2, 4))
            profile = {
                "height": coarse_size,
                "width": coarse_size,
                "transform": fine.transform @ Affine.scale(RATIO),
            }
            with rasterio.open(
                directory / f"coarse_{date}.tif", "w", **{**fine.meta, **profile}
            ) as coarse:
                coarse.write(means.astype(np.uint16))
    (directory / "before.tif").rename(directory / "fine_2024-05-01.tif")


def run(scratch: Path) -> Iterator[Table]:
    write_series(scratch)
    pair = write_pair(scratch, SIZE, bands=3, pixel_size=0.5)
    fine, coarse = scratch / "fine_*", scratch / "coarse_*"
    jobs = {
        "change": (["change", *pair], lambda: landlens.detect_change(*pair)),
        "change --model building-change": (
            ["change", *pair, "--model", "building-change"],
            lambda: landlens.detect_change(*pair, model="building-change"),
        ),
        "fuse": (
            ["fuse", "--fine", fine, "--coarse", coarse, "--date", "2024-05-17"],
            lambda: landlens.fuse(fine, coarse, date="2024-05-17", quiet=True),
        ),
        "measure": (["measure", pair[1]], lambda: landlens.measure_buildings(pair[1])),
    }
    rows = [
        ["`--help`", "", f"{min(measure_landlens('--help').seconds for _ in range(3)):.2f}", ""]
    ]
    for index, (name, (arguments, function)) in enumerate(jobs.items()):
        with mock.patch.dict(os.environ, NUMBA_CACHE_DIR=str(scratch / f"cache{index}")):
            first, *later = (
                measure_landlens(*arguments, "-o", scratch / "out", "--overwrite").seconds
                for _ in range(3)
            )
        function()
        start = time.perf_counter()
        function()
        seconds = first, min(later), time.perf_counter() - start
        rows.append([f"`{name}`", *(f"{value:.2f}" for value in seconds)])
    columns = ["Command", "First run ever", "Later runs", "Python, second call"]
    yield Table(f"Seconds on a {SIZE}-pixel input", columns, rows)
