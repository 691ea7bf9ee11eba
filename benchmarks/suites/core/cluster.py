"""Cluster scaling: the fraction of the CPU time that the calling process uses."""

import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.harness import Table
from benchmarks.scenes import write_pair
from landlens import detect_change

# The report costs about the same at both sizes, so the difference is what grows with a scene.
SMALL_SIZE, LARGE_SIZE = 1500, 6000


def run(scratch: Path) -> Iterator[Table]:
    from distributed import Client, LocalCluster

    profile = {"tiled": True, "compress": "jpeg", "photometric": "ycbcr"}
    with (
        LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
        ) as cluster,
        Client(cluster) as client,
    ):

        def measure_cpu_seconds(size: int, model: str | None) -> tuple[float, float]:
            # At 2 m, the default method is spectral, which is the least favourable case.
            pair = write_pair(scratch, size, bands=3, pixel_size=0.5 if model else 2, **profile)
            workers, caller = sum(client.run(time.process_time).values()), time.process_time()
            detect_change(*pair, model=model, scheduler=client, quiet=True)
            caller = time.process_time() - caller
            return sum(client.run(time.process_time).values()) - workers, caller

        rows = []
        for model in (None, "building-change"):
            measure_cpu_seconds(SMALL_SIZE, model)  # imports and compiled loops, on both workers
            small, large = (measure_cpu_seconds(size, model) for size in (SMALL_SIZE, LARGE_SIZE))
            workers, caller = 1e9 * np.subtract(large, small) / (LARGE_SIZE**2 - SMALL_SIZE**2)
            rows.append(
                [model or "auto", f"{workers:.0f}", f"{caller:.0f}", f"{workers / caller:.1f}"]
            )
    columns = ["Method", "Workers", "Caller and scheduler", "Workers at which they are equal"]
    yield Table("CPU seconds for each further 1000 Mpx of an RGB pair", columns, rows)
