"""The sampling and estimation jobs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Unpack

import numpy as np

from landlens.area_estimation.class_map import SampledMap, open_class_map, open_review_images
from landlens.area_estimation.estimator import AreaEstimate, estimate_stratified_areas
from landlens.area_estimation.outputs import (
    ESTIMATES_FILE,
    EstimationResult,
    SampleResult,
    describe_classes,
    describe_strata,
)
from landlens.area_estimation.parameters import EstimationParameters, SamplingParameters
from landlens.area_estimation.report import build_estimate_report, build_sample_report
from landlens.area_estimation.review_page import REVIEW_FILE, render_review_page
from landlens.area_estimation.sample_file import (
    SAMPLES_FILE,
    count_reference_labels,
    read_sample_table,
    write_sample_points,
)
from landlens.area_estimation.sampling import SamplePoints, allocate_sample, select_sample
from landlens.area_estimation.strata import Strata, compute_strata
from landlens.array_types import Array
from landlens.io.input_types import PathLike, RasterInput, VectorInput
from landlens.io.inspection import get_input_name
from landlens.io.source import Source
from landlens.io.vector.csv_writer import write_csv
from landlens.parameters import RunOptions
from landlens.report.page import ReportPage
from landlens.workflow.job import Job, JobManifest, JobSummary
from landlens.workflow.job_context import JobContext
from landlens.workflow.job_result import Result
from landlens.workflow.job_runner import run_job


def draw_samples(
    result: Result | PathLike,
    out: PathLike | None = None,
    *,
    count: int = 400,
    seed: int = 0,
    image: RasterInput | Sequence[RasterInput] | None = None,
    **options: Unpack[RunOptions],
) -> SampleResult:
    """Draw a stratified random sample of a map, to be labelled for `estimate_areas`.

    Parameters
    ----------
    result : Result or path-like
        The result of `measure_buildings`, `detect_change` or `classify`, or its directory.
    out : path-like, optional
        Output directory. By default a temporary one.
    count : int
        Number of points, at most 5000.
    seed : int
        Random seed. The same map, `count` and `seed` give the same points.
    image : raster or list of rasters, optional
        Imagery for review.html, one per date. By default the input files of `result`.
    **options
        `workers`, `scheduler`, `block_size`, `overwrite` and `quiet`, as for every job.

    Returns
    -------
    SampleResult
        With the files samples.gpkg and review.html.

    Raises
    ------
    InputError
        If `result` has no class map, its imagery cannot be opened, or `count` is too small.
    OutputError
        If `out` cannot be written.
    """
    return run_job(SamplingJob(SamplingParameters.from_arguments(locals())), out, **options)


def estimate_areas(
    result: Result | PathLike,
    out: PathLike | None = None,
    *,
    samples: VectorInput,
    precision: float = 10,
    **options: Unpack[RunOptions],
) -> EstimationResult:
    """Estimate bias-adjusted class areas and their 95 % confidence intervals.

    Parameters
    ----------
    result : Result or path-like
        The result that was passed to `draw_samples`, or its directory.
    out : path-like, optional
        Output directory. By default a temporary one.
    samples : path-like or GeoDataFrame
        The sample points, with a class code or name in each `reference`.
    precision : float
        Target half-width of the interval in percent of the area, for `additional_points`.
    **options
        `workers`, `scheduler`, `block_size`, `overwrite` and `quiet`, as for every job.

    Returns
    -------
    EstimationResult
        Areas, intervals and accuracies by class.

    Raises
    ------
    InputError
        If a point is unlabelled, a stratum has under two points, or `samples` was drawn from
        another map.
    OutputError
        If `out` cannot be written.
    """
    return run_job(EstimationJob(EstimationParameters.from_arguments(locals())), out, **options)


@dataclass(frozen=True, eq=False)
class SamplingInputs:
    class_map: SampledMap
    images: Mapping[str, Source]


@dataclass(frozen=True, eq=False)
class SamplingProducts:
    strata: Strata
    sizes: Array
    points: SamplePoints


class SamplingJob(Job[SamplingParameters, SamplingInputs, SamplingProducts, SampleResult]):
    """The stages of `draw_samples`."""

    name = "sample"
    result_type = SampleResult

    def open_inputs(self) -> SamplingInputs:
        class_map = open_class_map(self.parameters.result)
        return SamplingInputs(class_map, open_review_images(class_map, self.parameters.image))

    def build_manifest(self, inputs: SamplingInputs) -> JobManifest:
        images = {caption.lower(): image for caption, image in inputs.images.items()}
        return JobManifest(
            {"map": inputs.class_map.source, **images},
            self.parameters.to_dict("count", "seed"),
            [SAMPLES_FILE, REVIEW_FILE],
        )

    def compute_products(self, context: JobContext, inputs: SamplingInputs) -> SamplingProducts:
        strata = compute_strata(context, inputs.class_map)
        sizes = allocate_sample(strata, self.parameters.count)
        return SamplingProducts(
            strata, sizes, select_sample(context, strata, sizes, self.parameters.seed)
        )

    def write_outputs(
        self, context: JobContext, inputs: SamplingInputs, products: SamplingProducts
    ) -> JobSummary:
        strata, points = products.strata, products.points
        write_sample_points(context.get_staged_path(SAMPLES_FILE), strata, points)
        page = render_review_page(context, strata, points, inputs.images)
        context.get_staged_path(REVIEW_FILE).write_text(page, encoding="utf-8")
        return JobSummary(
            {
                "point_count": len(points.rows),
                "buffer_width_px": strata.rule.buffer_width,
                "strata": describe_strata(strata, products.sizes),
            }
        )

    def build_report(
        self,
        context: JobContext,
        inputs: SamplingInputs,
        products: SamplingProducts,
        summary: JobSummary,
    ) -> ReportPage:
        return build_sample_report(products.strata, products.sizes)


@dataclass(frozen=True, eq=False)
class EstimationInputs:
    class_map: SampledMap
    sample_table: Mapping[str, Array]


@dataclass(frozen=True, eq=False)
class EstimationProducts:
    strata: Strata
    sizes: Array
    estimate: AreaEstimate


class EstimationJob(
    Job[EstimationParameters, EstimationInputs, EstimationProducts, EstimationResult]
):
    """The stages of `estimate_areas`."""

    name = "estimate"
    result_type = EstimationResult

    def open_inputs(self) -> EstimationInputs:
        parameters = self.parameters
        return EstimationInputs(
            open_class_map(parameters.result), read_sample_table(parameters.samples)
        )

    def build_manifest(self, inputs: EstimationInputs) -> JobManifest:
        return JobManifest(
            {"map": inputs.class_map.source, "samples": self.parameters.samples},
            self.parameters.to_dict("precision"),
            [ESTIMATES_FILE],
        )

    def compute_products(self, context: JobContext, inputs: EstimationInputs) -> EstimationProducts:
        strata = compute_strata(context, inputs.class_map)
        name = get_input_name(self.parameters.samples)
        counts = count_reference_labels(inputs.sample_table, strata, name)
        indices = np.flatnonzero(strata.areas)
        estimate = estimate_stratified_areas(
            counts[indices],
            strata.areas[indices],
            strata.class_indices[indices],
            strata.pixel_counts.sum(axis=0)[indices],
        )
        return EstimationProducts(strata, counts.sum(axis=1), estimate)

    def write_outputs(
        self, context: JobContext, inputs: EstimationInputs, products: EstimationProducts
    ) -> JobSummary:
        strata, estimate = products.strata, products.estimate
        classes = describe_classes(strata, estimate, self.parameters.precision)
        columns = {key: np.array([row[key] for row in classes], object) for key in classes[0]}
        write_csv(context.get_staged_path(ESTIMATES_FILE), columns)
        return JobSummary(
            {
                "classes": classes,
                "overall_accuracy": round(estimate.overall_accuracy, 6),
                "point_count": estimate.point_count,
                "strata": describe_strata(strata, products.sizes),
            }
        )

    def build_report(
        self,
        context: JobContext,
        inputs: EstimationInputs,
        products: EstimationProducts,
        summary: JobSummary,
    ) -> ReportPage:
        return build_estimate_report(
            products.strata, products.sizes, products.estimate, self.parameters.precision
        )
