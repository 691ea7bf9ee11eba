"""Speed and memory of `fuse`, including file I/O, compared with a scalar STARFM loop."""

import time
from collections.abc import Iterator
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import rasterio

import landlens
from benchmarks.fusion_sites import SITE_DIRECTORY
from benchmarks.harness import COST_COLUMNS, Cost, Table, measure_landlens, measure_python
from landlens.demo.inputs import build_demo_grid
from landlens.demo.synthetic.farmland import Farmland

NEEDS_DATA = True

_BAND_COUNT = 6
_REFERENCE, _TARGET = "2001-11-25", "2002-01-12"
_FILES = (f"fine_{_REFERENCE}.tif", f"coarse_{_REFERENCE}.tif", f"coarse_{_TARGET}.tif")
# The baseline's time is proportional to the area, and the full scene would take minutes.
_BASELINE_SIZE = 600


def run(work_directory: Path) -> Iterator[Table]:
    tiny, small, large, huge = (write_scene(work_directory, size) for size in (64, 512, 2400, 7000))
    # The first runs compile the Numba kernels.
    _measure_baseline(tiny)
    for method in ("auto", "starfm", "fsdaf"):
        _measure_fusion(tiny, "--method", method)
    baseline_seconds = (
        _measure_baseline(write_scene(work_directory, _BASELINE_SIZE)).cpu_seconds
        - _measure_baseline(tiny).cpu_seconds
    )
    baseline_rate = _BAND_COUNT * (_BASELINE_SIZE**2 - 64**2) / 1e6 / baseline_seconds
    rows: list[list[object]] = [
        ["Scalar STARFM loop", _BASELINE_SIZE, "", "", "", baseline_rate, "1.0"]
    ]
    for name, directory, options in (
        ("STARFM, window 31", large, ["--method", "starfm", "--window", 31]),
        ("FSDAF", large, ["--method", "fsdaf"]),
        ("auto", small, []),
        ("auto", large, []),
        ("auto", huge, []),
    ):
        cost, size = _measure_fusion(directory, *options), int(directory.name)
        rate = _BAND_COUNT * size**2 / 1e6 / cost.cpu_seconds
        rows.append([name, size, *cost.cells(), rate, f"{rate / baseline_rate:.1f}"])
    columns = ["Method", "Side", *COST_COLUMNS, "Mpx x bands per CPU second", "Times the loop"]
    yield Table("Six bands, one date", columns, rows)
    yield measure_series_lengths(work_directory)


def measure_series_lengths(work_directory: Path) -> Table:
    """Fuse every date of simulated series with a fine image on every fourth coarse date."""
    farmland, rows = Farmland.generate(256, 256, seed=3), []
    for date_count in (5, 13, 37):
        days = [date(2024, 4, 1) + timedelta(4 * index) for index in range(date_count)]
        fine = {day: farmland.render_fine(day) for day in days[::4]}
        coarse = {day: farmland.render_coarse(day, 16) for day in days}
        start = time.process_time()
        landlens.fuse(fine, coarse, work_directory / f"series_{date_count}", workers=1, quiet=True)
        rows.append([date_count, (time.process_time() - start) / date_count])
    # The first run loads the modules and the kernels.
    return Table("Six bands of 256 x 256 pixels", ["Dates", "CPU seconds per date"], rows[1:])


def write_scene(work_directory: Path, size: int) -> Path:
    """Write the cia site, mirror-padded to `size`, as compressed 16-bit GeoTIFFs."""
    directory, grid = work_directory / str(size), build_demo_grid(size, size, 50)
    directory.mkdir()
    shape = {"height": size, "width": size, "count": _BAND_COUNT, "dtype": "int16"}
    layout = {"tiled": True, "compress": "deflate", "zlevel": 1, "predictor": 2}
    for name in _FILES:
        values = (
            landlens.open_source(SITE_DIRECTORY / "cia" / name)
            .read_stored()
            .values[:, :size, :size]
        )
        values = np.pad(values, [(0, 0), *((0, size - n) for n in values.shape[1:])], "symmetric")
        georeferencing = {"crs": grid.crs, "transform": grid.transform}
        with rasterio.open(
            directory / name, "w", "GTiff", **shape, **layout, **georeferencing
        ) as dataset:
            dataset.write(values)
    return directory


def _measure_baseline(directory: Path) -> Cost:
    files = [directory / name for name in (*_FILES, "loop.tif")]
    return measure_python("-m", "benchmarks.baselines.scalar_starfm", *files)


def _measure_fusion(directory: Path, *options: object) -> Cost:
    inputs = ["--fine", directory / _FILES[0], "--coarse", directory / "coarse*", "--date", _TARGET]
    return measure_landlens("fuse", *inputs, *options, "-o", directory / "out", "--overwrite")
