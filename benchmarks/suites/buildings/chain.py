"""The published pipeline, step by step, on the drone sites that were held out from training."""

from collections.abc import Iterator
from pathlib import Path

from benchmarks.building_scoring import add_seeded_haze, compute_mean_iou, evaluate_site
from benchmarks.building_sites import HELD_OUT_SITES, open_training_dataset, read_held_out_site
from benchmarks.harness import DATA, Table
from landlens.buildings.training.parameters import BuildingTrainingParameters
from landlens.buildings.training.pipeline import BuildingTrainingJob
from landlens.models.model import Model
from landlens.training.runner import run_training

NEEDS_DATA = TRAINS = True
_CPU_MINUTES = 3
_VARIANTS = {
    "Parallel CNN alone": {"dehaze": False, "enhance": False, "correlation": False},
    "+ dehazing": {"enhance": False, "correlation": False},
    "+ enhancement": {"correlation": False},
    "+ correlation test (the published chain)": {},
}


class _SiteTrainingJob(BuildingTrainingJob):
    def open_dataset(self, parent):
        return open_training_dataset()


def run(scratch: Path) -> Iterator[Table]:
    parameters = BuildingTrainingParameters(
        data=DATA, arch="parallel-cnn", minutes=_CPU_MINUTES, cpu_time=True, workers=1
    )
    trained = run_training(_SiteTrainingJob(parameters), scratch / "parallel.onnx")
    model, rows = Model.open(trained), []
    for name, options in _VARIANTS.items():
        clear, hazy = (
            [
                evaluate_site(model, read_held_out_site(s), degrade, **options)
                for s in HELD_OUT_SITES
            ]
            for degrade in (None, add_seeded_haze)
        )
        errors = [f"{site.area_error:+.1%}" for site in clear]
        rows.append([name, compute_mean_iou(clear), compute_mean_iou(hazy), *errors])
    columns = ["Method", "IoU, clear", "IoU, hazy", *(f"Area error, {s}" for s in HELD_OUT_SITES)]
    yield Table(
        f"The published pipeline, after {trained.histories[0].steps:,} steps", columns, rows
    )
