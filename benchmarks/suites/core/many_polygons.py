"""`landlens change` on a million small polygons, and on a tenth as many."""

import json
import shutil
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import rasterio
from affine import Affine

from benchmarks.harness import COST_COLUMNS, Table, measure_landlens

_SPACING = 6
_UNFILTERED_OPTIONS = [
    "--method",
    "cva",
    "--threshold",
    1,
    "--no-clean",
    "--no-align",
    "--no-normalise",
]


def write_square_pattern(directory: Path, count_per_axis: int) -> list[Path]:
    """Write a constant image, and a copy with a lattice of 2 x 2 pixel squares."""
    size, paths = count_per_axis * _SPACING, [directory / "before.tif", directory / "after.tif"]
    square = np.pad(np.full((2, 2), 100, np.uint8), (0, _SPACING - 2))
    profile = {"crs": "EPSG:32633", "transform": Affine(1, 0, 400_000, 0, -1, 5_300_000)}
    for path, amplitude in zip(paths, (0, 1), strict=True):
        with rasterio.open(
            path, "w", "GTiff", size, size, 1, dtype="uint8", tiled=True, **profile
        ) as image:
            image.write(50 + amplitude * np.tile(square, (count_per_axis, count_per_axis)), 1)
    return paths


def run(scratch: Path) -> Iterator[Table]:
    def measure_row(count_per_axis: int, vector_format: str) -> list[str]:
        pair, out = write_square_pattern(scratch, count_per_axis), scratch / "out"
        options = [*_UNFILTERED_OPTIONS, "--vector-format", vector_format, "--workers", 1]
        cost = measure_landlens("change", *pair, "-o", out, *options)
        count = json.loads((out / "summary.json").read_bytes())["patch_count"]
        shutil.rmtree(out)
        return [vector_format, f"{count:,}", *cost.cells()]

    measure_row(10, "gpkg")  # fills Numba's cache
    rows = [
        measure_row(count_per_axis, name)
        for name in ("gpkg", "geojson", "dxf")
        for count_per_axis in (316, 1000)
    ]
    yield Table("Small polygons, on one thread", ["Format", "Polygons", *COST_COLUMNS], rows)
