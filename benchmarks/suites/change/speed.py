"""A Sentinel-2-sized pair, with file I/O, compared with an in-memory script of the same method."""

import shutil
from collections.abc import Iterator
from pathlib import Path

import rasterio

from benchmarks.harness import COST_COLUMNS, Table, measure_landlens, measure_python
from benchmarks.scenes import write_pair

IMAGE_SIZE = 10_980


def run(scratch: Path) -> Iterator[Table]:
    tiling = {"tiled": True, "blockxsize": 512, "blockysize": 512}
    small_pair = write_pair(scratch, 512)
    for method in ("auto", "cva"):  # fills Numba's cache
        measure_landlens(
            "change", *small_pair, "-o", scratch / "warm", "--method", method, "--overwrite"
        )
    pair = write_pair(scratch, IMAGE_SIZE, compress="deflate", predictor=2, zlevel=1, **tiling)
    rows = []
    for method in ("auto", "cva"):
        output_directory, baseline_directory = scratch / "landlens", scratch / "baseline"
        cost = measure_landlens("change", *pair, "-o", output_directory, "--method", method)
        baseline_cost = measure_python(
            "-m", "benchmarks.baselines.numpy_change", *pair, baseline_directory, method
        )
        with (
            rasterio.open(output_directory / "change.tif") as actual,
            rasterio.open(baseline_directory / "change.tif") as expected,
        ):
            agreement = f"{100 * (actual.read(1) == expected.read(1)).mean():.2f} %"
        ratios = [
            f"{slow / fast:.1f}" for slow, fast in zip(baseline_cost[:2], cost[:2], strict=True)
        ]
        rows += [
            [f"landlens, {method}", *cost.cells(), " / ".join(ratios), agreement],
            [f"NumPy script, {method}", *baseline_cost.cells(), "", ""],
        ]
        shutil.rmtree(output_directory)
        shutil.rmtree(baseline_directory)
    columns = ["Program", *COST_COLUMNS, "Speed-up (wall / CPU)", "Identical pixels"]
    yield Table(f"Change on a {IMAGE_SIZE} x {IMAGE_SIZE} four-band pair", columns, rows)
