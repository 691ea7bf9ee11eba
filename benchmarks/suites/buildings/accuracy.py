"""Accuracy of the bundled building models on sites that they were not trained on."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.building_scoring import (
    compute_mean_iou,
    compute_median_area_error,
    evaluate_drone_scene,
    evaluate_site,
)
from benchmarks.building_sites import (
    DRONE_SCENES,
    NEGATIVE_SITES,
    SATELLITE_SITES,
    VILLAGE_SITE,
    read_held_out_site,
)
from benchmarks.harness import Table
from landlens.models.model import Model

NEEDS_DATA = True
_COLUMNS = ["Site", "IoU", "Area error", "Precision", "Recall", "Interval coverage"]


def run(scratch: Path) -> Iterator[Table]:
    for name in ("buildings", "buildings-fast"):
        yield build_drone_table(name)
        yield build_validation_table(Model.open(name))


def build_drone_table(model_name: str) -> Table:
    scenes = {scene: evaluate_drone_scene(model_name, scene) for scene in DRONE_SCENES}
    keys = ("building_precision", "building_recall", "range_coverage")
    rows = [
        [name, scores["iou"], f"{scores['relative_area_error']:+.1%}", *map(scores.get, keys)]
        for name, scores in scenes.items()
    ]
    iou = float(np.mean([scores["iou"] for scores in scenes.values()]))
    error = np.median([abs(scores["relative_area_error"]) for scores in scenes.values()])
    rows.append(["All", iou, f"{error:.1%}", "", "", ""])
    return Table(f"`{model_name}` on drone scenes", _COLUMNS, rows)


def build_validation_table(model: Model) -> Table:
    names = (*SATELLITE_SITES, VILLAGE_SITE, *NEGATIVE_SITES)
    sites = {name: evaluate_site(model, read_held_out_site(name)) for name in names}
    rows = [
        [
            name,
            site.iou,
            f"{site.area_error:+.1%}",
            site.match_count / site.predicted_count,
            site.match_count / site.reference_count,
            site.compute_coverage(model.card.building_details.range_scale),
        ]
        if site.reference_count
        else [name, "", f"{site.roof_fraction:.3%} marked", "", "", ""]
        for name, site in sites.items()
    ]
    satellite = [sites[name] for name in SATELLITE_SITES]
    error = f"{compute_median_area_error(satellite):.1%}"
    rows.append(["The four satellite sites", compute_mean_iou(satellite), error, "", "", ""])
    return Table(f"`{model.name}` on the validation sites", _COLUMNS, rows)
