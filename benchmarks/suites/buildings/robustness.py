"""The default building model under changes of exposure and haze."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.building_scoring import (
    add_cloud,
    add_seeded_haze,
    compute_mean_iou,
    darken_image,
    evaluate_site,
)
from benchmarks.building_sites import HELD_OUT_SITES, read_held_out_site
from benchmarks.harness import Table
from landlens.models.model import Model

NEEDS_DATA = True
_VARIANTS = {
    "Original": (None, {}),
    "Dark (x 0.15)": (darken_image, {}),
    "16-bit linear reflectance": (
        lambda image: ((image / 255) ** 2.2 * 3000 + 150).astype(np.uint16),
        {},
    ),
    "10-bit with a cloud": (add_cloud, {}),
    "Haze": (add_seeded_haze, {}),
}


def run(scratch: Path) -> Iterator[Table]:
    model = Model.open("buildings")
    chips = [read_held_out_site(site) for site in HELD_OUT_SITES]
    results = {
        name: [evaluate_site(model, site, degrade, **options) for site in chips]
        for name, (degrade, options) in _VARIANTS.items()
    }
    rows = []
    for name, sites in results.items():
        pairs = zip(sites, results["Original"], strict=True)
        changes = [f"{site.roof_fraction / first.roof_fraction - 1:+.1%}" for site, first in pairs]
        rows.append([name, compute_mean_iou(sites), *changes])
    columns = ["Variant", "IoU", *(f"Change of total, {site}" for site in HELD_OUT_SITES)]
    yield Table("Exposure and haze", columns, rows)
