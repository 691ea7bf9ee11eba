"""Execution of a job: open, lock, compute, write, report and commit."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import replace
from difflib import get_close_matches
from typing import Any, Unpack

from landlens.errors import emit_warnings
from landlens.io.source import Source
from landlens.parameters import ExecutionOptions, RunOptions
from landlens.workflow.batch_runner import SceneBatch, run_batch
from landlens.workflow.job import Job, JobManifest, JobSummary
from landlens.workflow.job_context import JobContext
from landlens.workflow.job_result import ResultT, commit_result
from landlens.workflow.output_directory import list_argument_paths
from landlens.workflow.zonal_statistics import ZONES_FILE


def run_job(
    job: Job[Any, Any, Any, ResultT],
    output_directory: str | os.PathLike[str] | None,
    **options: Unpack[RunOptions],
) -> ResultT:
    """Run a job on one scene, or on every scene of a batch.

    Parameters
    ----------
    job : Job
        The job, with its parameters.
    output_directory : path or None
        Directory for the outputs. None selects a temporary one, deleted when Python exits.
    **options
        `workers`, `scheduler`, `block_size`, `overwrite` and `quiet`.

    Returns
    -------
    Result
        An instance of `job.result_type`.

    Raises
    ------
    InputError
        If an input or a parameter is invalid.
    OutputError
        If the output directory is locked, is not writable or already holds a result.
    TypeError
        If `options` has an unknown keyword.

    Warns
    -----
    LandlensWarning
        Once for each warning in the report.
    """
    _validate_options(job, options)
    specification = job.get_batch_specification()
    if specification and (batch := SceneBatch.find(job.parameters.to_dict(), specification)):
        result = run_batch(job, batch, output_directory, _run_scene, options)
    else:
        result = _run_scene(job, output_directory, options)
    emit_warnings(result.summary["notes"])
    return result


def _validate_options(job: Job[Any, Any, Any, Any], options: RunOptions) -> None:
    option_names = ExecutionOptions.get_declarations()
    for name in sorted(options.keys() - option_names.keys()):
        matches = get_close_matches(name, [*option_names, *job.parameters.get_declarations()], 1)
        suggestion = f" Did you mean {matches[0]!r}?" if matches else ""
        raise TypeError(f"{job.name} got an unexpected keyword argument {name!r}.{suggestion}")
    ExecutionOptions(**options)


def _run_scene(
    job: Job[Any, Any, Any, ResultT],
    output_directory: str | os.PathLike[str] | None,
    options: RunOptions,
    on_summary: Callable[[JobContext, JobSummary], None] | None = None,
) -> ResultT:
    inputs = job.open_inputs()
    manifest = job.build_manifest(inputs)
    with JobContext(
        job.name,
        output_directory,
        inputs=manifest.inputs,
        settings=manifest.settings,
        outputs=manifest.output_files,
        protected_paths=list_argument_paths(job.parameters.to_dict().values()),
        **options,
    ) as context:
        products = job.compute_products(context, inputs)
        summary = job.write_outputs(context, inputs, products)
        if summary.zonal_table is not None:
            summary.zonal_table.write_csv(context.get_staged_path(ZONES_FILE))
        page = job.build_report(context, inputs, products, summary)
        page = replace(page, warnings=[*_list_input_warnings(manifest), *page.warnings])
        if on_summary is not None:
            on_summary(context, summary)
        return commit_result(context, summary.metrics, page, job.result_type)


def _list_input_warnings(manifest: JobManifest) -> list[str]:
    """Return the assumptions that the readers made, each once."""
    sources = (value for value in manifest.inputs.values() if isinstance(value, Source))
    return list(dict.fromkeys(text for source in sources for text in source.metadata.warnings))
