"""The `landlens demo` command."""

import os
from pathlib import Path
from typing import Unpack

from landlens.demo.buildings import run_buildings_demo
from landlens.demo.change import run_change_demo
from landlens.demo.fusion import run_fusion_demo
from landlens.demo.landcover import run_landcover_demo
from landlens.parameters import RunOptions
from landlens.workflow.job_result import Result

_DEMOS = {
    "change": run_change_demo,
    "classify": run_landcover_demo,
    "fuse": run_fusion_demo,
    "measure": run_buildings_demo,
}


def run_demo(
    out: str | os.PathLike[str] = "landlens-demo", **options: Unpack[RunOptions]
) -> dict[str, Result]:
    """Run each job on a simulated scene with known ground truth.

    Parameters
    ----------
    out : path-like
        Output directory. Each job writes its inputs and result to a subdirectory.
    **options
        `workers`, `scheduler`, `block_size`, `overwrite` and `quiet`, as for every job.

    Returns
    -------
    dict of str to Result
        The result of each job, by command name.

    Raises
    ------
    OutputError
        If `out` holds results and `overwrite` is False, or if it cannot be written.
    """
    return {name: run_job(Path(out) / name, **options) for name, run_job in _DEMOS.items()}
