"""Coverage and width of the 95 % interval, with 400 points labelled from the ground truth."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import rasterio

import landlens
from benchmarks.harness import DATA, Table
from landlens.area_estimation.class_map import open_class_map
from landlens.area_estimation.estimator import estimate_stratified_areas
from landlens.area_estimation.sampling import allocate_sample, select_sample
from landlens.area_estimation.strata import compute_strata
from landlens.engine.block_engine import BlockEngine

NEEDS_DATA = True
POINT_COUNT, SEED_COUNT = 400, 200


def simulate_intervals(result: landlens.Result, truth_path: Path) -> list[str]:
    with rasterio.open(truth_path) as dataset:
        truth = (dataset.read(1) > 0).astype(int)
    with BlockEngine(quiet=True) as engine:
        strata = compute_strata(engine, open_class_map(result))
        indices = strata.rule.read_strata(strata.rule.class_map.source.grid.window)
        sizes = allocate_sample(strata, POINT_COUNT)
        sampled = np.flatnonzero(sizes)
        true_area = sum(strata.areas[index] * truth[indices == index].mean() for index in sampled)
        limits = []
        for seed in range(SEED_COUNT):
            points = select_sample(engine, strata, sizes, seed)
            counts = np.zeros((len(sizes), 2), int)
            np.add.at(counts, (points.stratum_indices, truth[points.rows, points.columns]), 1)
            estimate = estimate_stratified_areas(
                counts[sampled], strata.areas[sampled], strata.class_indices[sampled]
            )
            limits.append((estimate.lower_limits[1], estimate.upper_limits[1]))
    lower, upper = np.transpose(limits)
    mapped_area = strata.areas[strata.class_indices == 1].sum()
    return [
        f"{100 * (mapped_area / true_area - 1):+.0f} %",
        f"{100 * np.mean((lower <= true_area) & (true_area <= upper)):.1f} %",
        f"{100 * np.mean(upper - lower) / 2 / true_area:.1f} %",
    ]


def run(scratch: Path) -> Iterator[Table]:
    rows = []
    for name in ("austin", "banepa_centre", "kampala_a", "zanzibar_north"):
        path = DATA / "buildings" / "scenes" / f"{name}.tif"
        result = landlens.measure_buildings(path, quiet=True)
        rows.append([name, *simulate_intervals(result, path.with_stem(f"{name}_mask"))])
    for site, name, pixel_size in (
        ("levir_geo", "test_10", None),
        ("levir_validation", "test_102", 0.5),
        ("oscd", "aguasclaras", None),
        ("oscd", "rennes", None),
    ):
        before, after, truth = (
            next((DATA / "change" / site / role).glob(f"{name}.*")) for role in ("A", "B", "label")
        )
        result = landlens.detect_change(before, after, pixel_size=pixel_size, quiet=True)
        rows.append([f"{site} {name}", *simulate_intervals(result, truth)])
    columns = ["Scene", "Error of the mapped area", "Coverage", "Mean half-width"]
    yield Table(f"95 % intervals from {POINT_COUNT} points, over {SEED_COUNT} seeds", columns, rows)
