"""Results as terminal text."""

from __future__ import annotations

import json
import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from typer import echo

if TYPE_CHECKING:
    from landlens.report.page import ReportSection, ReportTable
    from landlens.training.runner import TrainedModel
    from landlens.workflow.job_result import Result


def print_result(result: Result, quiet: bool) -> None:
    """Print the key metrics and warnings. Exit with status 1 if a scene of a batch failed."""
    if not quiet:
        metrics = {
            metric.label: f"{metric.value} ({metric.detail})" if metric.detail else metric.value
            for metric in result.key_metrics
        }
        print_properties({**metrics, "Report": str(result.report)})
        for warning in result.notes:
            echo(f"Note: {warning}")
    if failed_count := len(result.summary.get("failed_scenes", ())):
        sys.exit(f"Error: {failed_count} of the scenes failed. {result.report} lists the errors.")


def print_trained_model(model: TrainedModel) -> None:
    """Print the key metrics and the paths of a training run."""
    metrics = {metric.label: metric.value for metric in model.key_metrics}
    print_properties({**metrics, "Model": str(model.path), "Report": str(model.report)})


def print_properties(properties: Mapping[str, str], indent: str = "") -> None:
    """Print names and values in two aligned columns."""
    width = max(map(len, properties), default=0)
    for name, value in properties.items():
        echo(f"{indent}{name:<{width}}  {value}")


def print_section(section: ReportSection) -> None:
    """Print the text, properties and tables of a report section."""
    if section.text:
        echo(f"{section.text}\n")
    print_properties(section.properties)
    if section.tables:
        echo("\n\n".join(map(_format_table, section.tables)))


def print_schedule(section: ReportSection) -> None:
    """Print the schedule of a fusion run, followed by a blank line."""
    print_section(section)
    echo()


def print_json(value: Any) -> None:
    """Print `value` as indented JSON."""
    echo(json.dumps(value, indent=2))


def _format_table(table: ReportTable) -> str:
    rows = [[str(cell) for cell in row] for row in (table.columns, *table.rows)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join(
            cell.rjust(width) if index >= table.first_numeric_column else cell.ljust(width)
            for index, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in rows
    )
