"""The report sections on inputs and zones."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

from landlens.array_types import Array
from landlens.io.vector.csv_writer import is_converted_by_spreadsheet
from landlens.report.formatting import shorten_path
from landlens.report.images import EncodedImage
from landlens.report.page import ReportSection, ReportTable

MAX_ZONE_ROWS = 20_000
# The zone number and the first four attributes.
_MAX_IDENTIFIER_COLUMNS = 5
_UNITS = {"m2": "m\u00b2", "px": "pixels", "percent": "%"}


def build_inputs_section(inputs: Mapping[str, Mapping[str, Any]]) -> ReportSection:
    """Tabulate the result of `JobContext.describe_inputs`."""
    rows = [_format_input_row(role, metadata) for role, metadata in inputs.items()]
    columns = ["Input", "File", "CRS", "Pixels", "Bands", "Pixel size"]
    return ReportSection("Inputs", tables=[ReportTable(columns, rows, first_numeric_column=3)])


def _format_input_row(role: str, metadata: Mapping[str, Any]) -> list[str]:
    cells = [role.replace("_", " ").capitalize(), shorten_path(metadata["path"])]
    if "width" not in metadata:
        return [*cells, "", "", "", ""]
    pixel_sizes = dict.fromkeys(f"{size:.3g}" for size in metadata["pixel_size_m"] or ())
    return [
        *cells,
        metadata["crs"] or "none",
        f"{metadata['width']:,} \u00d7 {metadata['height']:,}",
        str(metadata["bands"]),
        " \u00d7 ".join(pixel_sizes) + " m" if pixel_sizes else "",
    ]


def build_zones_section(
    table: Mapping[str, Array],
    rank_by: str,
    row_indices: Array | None = None,
    images: Mapping[str, Sequence[EncodedImage]] | None = None,
    description: str = "",
) -> ReportSection:
    """Tabulate `ZonalTable.columns`, sortably and with a filter.

    Parameters
    ----------
    table : mapping
    rank_by : str
        The column by which the rows are selected and sorted, in descending order.
    row_indices : ndarray, optional
        The rows to list instead, in order.
    images : mapping, optional
        By column heading, the images of the first rows.
    description : str
        The first sentences of the section's text.
    """
    names, images = list(table), images or {}
    first_statistic = next(i for i, name in enumerate(names) if name.startswith("zone_area_"))
    identifiers = [name for name in names[:first_statistic] if any(map(_format_cell, table[name]))]
    identifiers = identifiers[:_MAX_IDENTIFIER_COLUMNS]
    # Classes and change types that occur in no zone would only widen the printed table.
    statistics = [
        name for name in names[first_statistic:] if name == rank_by or (table[name] > 0).any()
    ]
    if row_indices is None:
        row_indices = (-table[rank_by].astype(float)).argsort(kind="stable")
    rows: list[list[str | EncodedImage]] = [
        [
            *(_format_identifier(table[name][index]) for name in identifiers),
            *(column[rank] if rank < len(column) else "" for column in images.values()),
            *(_format_cell(table[name][index]) for name in statistics),
        ]
        for rank, index in enumerate(row_indices[:MAX_ZONE_ROWS])
    ]
    headings = [*identifiers, *images, *map(_format_heading, statistics)]

    text = f"{description} " if description else ""
    if len(row_indices) > len(rows):
        text += f"The table is limited to the first {len(rows):,} of {len(row_indices):,} zones. "
    text += "zones.csv has every zone with all its attributes."
    attributes = (value for name in names[:first_statistic] for value in table[name])
    text_attributes = (value for value in attributes if isinstance(value, str))
    if example := next(filter(is_converted_by_spreadsheet, text_attributes), None):
        text += (
            f" To preserve text such as {example[:30]} in Excel, import the file with "
            "Data > From Text/CSV and no type detection."
        )
    if not len(table["zone"]):
        return ReportSection("Zones", "No zone overlaps this scene.")
    zone_table = ReportTable(headings, rows, len(identifiers) + len(images), is_interactive=True)
    return ReportSection("Zones", text, tables=[zone_table] if rows else [])


def _format_heading(name: str) -> str:
    """Convert a column name such as "zone_area_m2" to words, which a narrow column can wrap."""
    words = re.sub(r"_(m2|px|percent)$", lambda match: f", {_UNITS[match[1]]}", name)
    return (words[:1].upper() + words[1:]).replace("_", " ")


def _format_identifier(value: Any) -> str:
    """Format an attribute without rounding or grouping, since it may be a parcel number."""
    return _format_cell(value) and str(value).removesuffix(".0" if isinstance(value, float) else "")


def _format_cell(value: Any) -> str:
    if isinstance(value, float):
        return "" if math.isnan(value) else f"{value:,.1f}"
    # The comparison detects NaN of other types, and NaT.
    return "" if value is None or value != value else str(value)
