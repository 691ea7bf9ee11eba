"""The real flights without attitude tags and with drifting GPS, against the original flights."""

from itertools import product

import numpy as np

from benchmarks.flights import write_drifting_copies
from benchmarks.harness import DATA, Table
from landlens import make_mosaic

NEEDS_DATA = True
_SEED_COUNT = 4
_COLUMNS = [
    "Flight",
    "Photos matched",
    "Position error, m",
    "Stated bound, m",
    "Scale error",
    "Stated bound",
    "Shape error, m",
]


def run(scratch):
    rows = []
    for name, seed in product(("brighton_beach", "bogota_niza"), range(_SEED_COUNT)):
        directory = DATA / "flights" / name / "images"
        write_drifting_copies(sorted(directory.iterdir()), scratch / name, seed=seed)
        reference, result = (
            make_mosaic(path, pixel_size=0.5, dsm=False) for path in (directory, scratch / name)
        )
        expected, positions = (
            np.array([photo["x"] + 1j * photo["y"] for photo in mosaic.photos])
            for mosaic in (reference, result)
        )
        factor = np.polyfit(expected - expected.mean(), positions - positions.mean(), 1)[0]
        rows.append(
            [
                name,
                f"{result.photos_used - len(result.photos_unmatched)} of {result.photos_total}",
                f"{np.median(abs(positions - expected)):.0f}",
                f"{result.position_uncertainty_m:.0f}",
                f"{100 * (abs(factor) - 1):+.0f} %",
                f"{100 * result.scale_uncertainty:.0f} %",
                f"{np.std(positions - factor * expected):.2f}",
            ]
        )
    yield Table("Drifting GPS", _COLUMNS, rows)
