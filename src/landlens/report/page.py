"""The content of a report page, and its rendering as HTML. The template escapes all text."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from typing import NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined

from landlens._version import __version__
from landlens.io.cog_writer import LegendClass
from landlens.report.charts import LineChart
from landlens.report.images import EncodedImage, ScaleBar


class KeyMetric(NamedTuple):
    """A formatted value at the top of the report, also printed by the command line."""

    label: str
    value: str
    detail: str = ""


class ViewerMarker(NamedTuple):
    """A labelled point, with `x` and `y` as fractions of the viewer's width and height."""

    label: str
    x: float
    y: float


@dataclass(frozen=True)
class ImageViewer:
    """Images that cover the same extent.

    A swipe control divides `left` from `right`. A slider steps through several images; the side
    with fewer stays on its last one.
    """

    right: Sequence[EncodedImage]
    left: Sequence[EncodedImage] = ()
    overlay: EncodedImage | None = None
    legend: Sequence[LegendClass] = ()
    markers: Sequence[ViewerMarker] = ()
    scale_bar: ScaleBar | None = None


@dataclass(frozen=True)
class ReportTable:
    """A table. Columns from the index `first_numeric_column` onwards are right-aligned.

    An interactive table can be sorted by any column and filtered by text.
    """

    columns: Sequence[str]
    rows: Sequence[Sequence[str | EncodedImage]]
    first_numeric_column: int = 1
    is_interactive: bool = False


@dataclass(frozen=True)
class ReportSection:
    """A titled section, whose non-empty fields are displayed in this order."""

    title: str
    text: str = ""
    properties: Mapping[str, str] = field(default_factory=dict)
    tables: Sequence[ReportTable] = ()
    charts: Sequence[LineChart] = ()
    images: Sequence[EncodedImage] = ()


@dataclass(frozen=True)
class ReportPage:
    """A report. `warnings` are also stored in the summary and issued as `LandlensWarning`."""

    title: str
    subtitle: str = ""
    key_metrics: Sequence[KeyMetric] = ()
    warnings: Sequence[str] = ()
    viewer: ImageViewer | None = None
    sections: Sequence[ReportSection] = ()

    def render_html(self) -> str:
        """Return the page as one HTML document with no external resources."""
        environment = Environment(
            loader=PackageLoader("landlens.report"),
            autoescape=True,
            undefined=StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        template = environment.get_template("report.html")
        return template.render(page=self, version=__version__, today=date.today().isoformat())
