"""The interface between the change job and the comparison of one kind of input."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from landlens.change.change_types import ChangeType
from landlens.change.parameters import ChangeParameters
from landlens.engine.block_engine import BlockEngine
from landlens.engine.block_store import BlockStore
from landlens.geometry.features import Features
from landlens.geometry.grid import Grid
from landlens.io.cog_writer import LegendClass
from landlens.io.formats.palette import expand_palette
from landlens.io.source import Source
from landlens.numerics.histogram import Histogram
from landlens.report.detail_crops import PreviewImage
from landlens.report.images import ContrastStretch
from landlens.report.page import ReportSection
from landlens.workflow.job_context import JobContext
from landlens.workflow.polygons.layer import PolygonLayer

SCORE_FILE = "score.tif"
TYPE_LEGEND = {
    code.label: LegendClass(code.label.replace("_", " ").capitalize(), code.colour)
    for code in ChangeType
}


class LayerSummary(NamedTuple):
    """Entries of summary.json, and report sections, that depend on the final polygons."""

    metrics: Mapping[str, Any]
    sections: Sequence[ReportSection]


@dataclass(frozen=True, kw_only=True)
class ComparisonResult(ABC):
    """The detected change, which the user's outlines may still replace.

    Attributes
    ----------
    mask : BlockStore
        0 unchanged, 1 changed, 255 nodata, on the output grid.
    is_mask_final : bool
        False if only the nodata of `mask` is valid, and the polygons define the change.
    score : BlockStore, optional
    threshold : float, optional
    histogram : Histogram, optional
        Histogram of `score`, for the report.
    legend : mapping
        Display name and colour of each value of `change_type`.
    preview_legend : sequence of LegendClass
        The classes of the previews, if they are class maps.
    subtitle : str
    properties : mapping of str to str
        Rows of the report's method section.
    warnings : sequence of str
    metrics : mapping
        Additional entries of summary.json.
    """

    mask: BlockStore
    is_mask_final: bool = True
    score: BlockStore | None = None
    threshold: float | None = None
    histogram: Histogram | None = None
    legend: Mapping[str, LegendClass] = field(default_factory=TYPE_LEGEND.copy)
    preview_legend: Sequence[LegendClass] = ()
    subtitle: str
    properties: Mapping[str, str]
    warnings: Sequence[str] = ()
    metrics: Mapping[str, Any] = field(default_factory=dict)

    @abstractmethod
    def generate_polygons(self, engine: BlockEngine) -> Iterable[Features]:
        """Yield one or more batches of polygons and rejected candidates, without derived fields."""

    @abstractmethod
    def create_previews(self, engine: BlockEngine) -> dict[str, PreviewImage]:
        """Return the images of the report in order of date, by caption."""

    def add_derived_fields(self, engine: BlockEngine, polygons: Features) -> Features:
        """Add the fields that are computed alike for detected and for corrected `polygons`."""
        return polygons

    def summarise_layer(self, context: JobContext, layer: PolygonLayer) -> LayerSummary:
        """Summarise the final polygons, and stage any table of them."""
        return LayerSummary({}, [])


class Comparison(ABC):
    """Opened and validated inputs. The constructor writes nothing.

    Attributes
    ----------
    reference : Source
        The raster that defines the output grid, before it is cropped to the area of interest.
    grid : Grid
        The output grid.
    inputs : mapping
        Each input by role, for the job's manifest.
    model_fingerprint : str or None
    derived_fields : sequence of str
        The fields that `ComparisonResult.add_derived_fields` adds.
    model_fields : sequence of str
        The numeric fields that describe a detection.
    output_files : sequence of str
        The files that are written in addition to the map and the polygons.
    """

    reference: Source
    grid: Grid
    inputs: Mapping[str, Any]
    model_fingerprint: str | None = None
    derived_fields: Sequence[str] = ()
    model_fields: Sequence[str] = ("mean_score",)
    output_files: Sequence[str] = (SCORE_FILE,)

    def __init__(self, parameters: ChangeParameters) -> None:
        self.parameters = parameters

    @abstractmethod
    def compare_inputs(self, context: JobContext) -> ComparisonResult:
        """Run the processing stages."""


def create_image_preview(engine: BlockEngine, image: Source, grid: Grid) -> PreviewImage:
    """Read the display bands of `image` on `grid`."""
    source = image.take_bands(image.get_rgb_indices())
    thumbnail = engine.read_thumbnail(source, grid)
    return PreviewImage(source, grid, thumbnail, ContrastStretch.fit(thumbnail))


def create_class_preview(
    engine: BlockEngine, indices: Source, colours: Sequence[tuple[int, int, int]], grid: Grid
) -> PreviewImage:
    """Display the one band of `indices` in `colours`."""
    source = expand_palette(indices.update_metadata(palette=dict(enumerate(colours))))
    stretch = ContrastStretch(np.zeros(3), np.full(3, 255))
    return PreviewImage(source, grid, engine.read_thumbnail(source, grid), stretch)
