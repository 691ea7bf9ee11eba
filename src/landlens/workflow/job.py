"""The interface between a job and `job_runner.run_job`."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar

from landlens.parameters import Parameters
from landlens.report.page import ReportPage
from landlens.workflow.job_context import JobContext
from landlens.workflow.job_result import ResultT

if TYPE_CHECKING:
    from landlens.evaluation.object_metrics import ObjectMetrics
    from landlens.io.source import Source
    from landlens.workflow.polygons.layer import PolygonLayer
    from landlens.workflow.zonal_statistics import ZonalTable

ParametersT = TypeVar("ParametersT", bound=Parameters)
InputsT = TypeVar("InputsT")
ProductsT = TypeVar("ProductsT")


@dataclass(frozen=True)
class JobManifest:
    """What a run depends on and what it writes.

    An interrupted run resumes only if `inputs` and `settings` are unchanged, so together they must
    cover everything that affects a block.

    Attributes
    ----------
    inputs : mapping
        Each input by role: a `Source`, a path, an in-memory object, or None if it is absent.
    settings : mapping
        JSON values, stored in the summary and in the raster tags.
    output_files : collection of str
        File names, checked for conflicts before any computation.
    """

    inputs: Mapping[str, Any]
    settings: Mapping[str, Any]
    output_files: Collection[str]


@dataclass(frozen=True)
class ScenePolygons:
    """The products from which a batch computes its totals without double counting.

    Attributes
    ----------
    layer : PolygonLayer
    map_source : Source
        The job's binary raster, which is invalid where the scene is.
    truth : Source or None
    object_metrics : ObjectMetrics or None
        The accuracy by polygon, if the job reports it.
    """

    layer: PolygonLayer
    map_source: Source
    truth: Source | None = None
    object_metrics: ObjectMetrics | None = None


@dataclass(frozen=True)
class JobSummary:
    """The job's entries of summary.json, its table for zones.csv and, for a batch, its polygons."""

    metrics: Mapping[str, Any]
    zonal_table: ZonalTable | None = None
    polygons: ScenePolygons | None = None


@dataclass(frozen=True)
class BatchSpecification:
    """How a job runs over directories of scenes.

    Attributes
    ----------
    title : str
        Title of the combined report.
    image_parameters : sequence of str
        Parameters that must all be directories of scenes for the run to be a batch.
    auxiliary_parameters : sequence of str
        Parameters that are either a directory with one file per scene, or shared by all scenes.
    totals : mapping
        Report label of each summary key that is summed over the scenes.
    count_key : str
        The summary key of the polygon count.
    area_prefix : str
        The summary key of the polygons' area, without "_area_m2".
    """

    title: str
    image_parameters: Sequence[str]
    auxiliary_parameters: Sequence[str]
    totals: Mapping[str, str]
    count_key: str = ""
    area_prefix: str = ""


class Job(ABC, Generic[ParametersT, InputsT, ProductsT, ResultT]):
    """The steps of a job, which `run_job` calls in the order of their definition.

    Parameters
    ----------
    parameters : Parameters
        The validated arguments.
    is_batch_scene : bool
        True for one scene of a batch, which may lie outside all the zones.
    """

    # The command name, stored as "job" in the summary.
    name: ClassVar[str]
    result_type: type[ResultT]

    def __init__(self, parameters: ParametersT, *, is_batch_scene: bool = False) -> None:
        self.parameters = parameters
        self.is_batch_scene = is_batch_scene

    def get_batch_specification(self) -> BatchSpecification | None:
        """Return how directories of scenes are processed, or None if they are not a batch."""
        return None

    @abstractmethod
    def open_inputs(self) -> InputsT:
        """Open and validate the inputs. Nothing is written yet."""

    @abstractmethod
    def build_manifest(self, inputs: InputsT) -> JobManifest:
        """List the inputs, settings and output files of the run."""

    @abstractmethod
    def compute_products(self, context: JobContext, inputs: InputsT) -> ProductsT:
        """Run the processing stages. Outputs too large to hold in memory may be staged here."""

    @abstractmethod
    def write_outputs(
        self, context: JobContext, inputs: InputsT, products: ProductsT
    ) -> JobSummary:
        """Stage the output files and return the summary."""

    @abstractmethod
    def build_report(
        self, context: JobContext, inputs: InputsT, products: ProductsT, summary: JobSummary
    ) -> ReportPage:
        """Build the report. The runner appends the table of inputs."""
