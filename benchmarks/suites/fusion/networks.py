"""GAN-STFM, its two ablations and EDCSTFN compared with the other methods, on a held-out date."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

import landlens
from benchmarks.fusion_sites import (
    SIMULATED_DATES,
    SINGLE_REFERENCE_METHODS,
    SITE_DIRECTORY,
    FusionCase,
    write_simulated_series,
)
from benchmarks.harness import Table
from landlens.evaluation.image_metrics import ImageMetrics
from landlens.report.metrics import IMAGE_METRIC_HEADINGS, format_image_metrics

NEEDS_DATA = True
TRAINS = True

STEPS = 600
_NETWORKS = {
    "GAN-STFM": {},
    "GAN-STFM, no discriminator": {"discriminator": False},
    "GAN-STFM, no switchable normalisation": {"switchable_norm": False},
    "EDCSTFN": {"arch": "edcstfn"},
}


def run(work_directory: Path) -> Iterator[Table]:
    references = [f"2020-{day}" for day in ("10-02", "10-09", "10-17", "10-27", "11-21")]
    # The next day's image is held out too, because it is nearly identical to the target.
    yield _build_table(
        work_directory, SITE_DIRECTORY / "salton_sea", references, ["2020-11-10", "2020-11-11"]
    )
    days = [str(day) for day in SIMULATED_DATES]
    yield _build_table(
        work_directory, write_simulated_series(work_directory), [*days[1:5], days[6]], [days[5]]
    )


def _build_table(
    work_directory: Path, directory: Path, references: Sequence[str], holdout_dates: list[str]
) -> Table:
    """The last two `references` must lie on either side of the first of `holdout_dates`."""
    target = holdout_dates[0]
    fine = [path for path in directory.glob("fine_*") if path.stem[-10:] not in holdout_dates]
    single_cases = [FusionCase(directory, [day], target) for day in references]
    two_sided_case = FusionCase(directory, references[-2:], target)

    def evaluate_method(name: str, **options: object) -> list[str]:
        single_metrics = [case.evaluate_fusion(**options) for case in single_cases]
        two_sided_cells = format_image_metrics(two_sided_case.evaluate_fusion(**options))
        return [name, *_format_errors(single_metrics), *two_sided_cells]

    baselines = [case.evaluate_baselines() for case in single_cases]
    empty_cells = [""] * len(IMAGE_METRIC_HEADINGS)
    rows = [
        [name, *_format_errors([metrics[name] for metrics in baselines]), *empty_cells]
        for name in baselines[0]
    ]
    estarfm_cells = format_image_metrics(two_sided_case.evaluate_fusion(method="estarfm"))
    rows.append(["ESTARFM", *[""] * (len(references) + 1), *estarfm_cells])
    for name, method in SINGLE_REFERENCE_METHODS.items():
        rows.append(evaluate_method(name, method=method))
    for name, options in _NETWORKS.items():
        model_path = work_directory / f"{directory.name} {name}.onnx"
        model = landlens.train_fusion(
            None,
            model_path,
            fine=fine,
            coarse=directory / "coarse_*",
            steps=STEPS,
            workers=1,
            quiet=True,
            **options,
        )
        rows.append(evaluate_method(name, model=model))
    columns = ["Method", *(f"From {day[5:]}" for day in references), "Mean"]
    columns += [f"Both sides: {name}" for name in IMAGE_METRIC_HEADINGS]
    return Table(f"{directory.name}: RMSE on {target}, by reference date", columns, rows)


def _format_errors(all_metrics: Sequence[ImageMetrics]) -> list[str]:
    """Format each RMSE, and their mean."""
    errors = [metrics.rmse for metrics in all_metrics]
    return [f"{error:.4f}" for error in (*errors, np.mean(errors))]
