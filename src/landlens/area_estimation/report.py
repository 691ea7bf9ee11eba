"""The report pages of sampling and estimation."""

from __future__ import annotations

from functools import partial

import numpy as np

from landlens.area_estimation.estimator import AreaEstimate
from landlens.area_estimation.strata import Strata
from landlens.array_types import Array
from landlens.report.formatting import format_area, format_percent, shorten_path
from landlens.report.page import KeyMetric, ReportPage, ReportSection, ReportTable

_MAX_KEY_METRIC_CLASSES = 4


def build_sample_report(strata: Strata, sizes: Array) -> ReportPage:
    """Describe a sample of `sizes` points per stratum."""
    instructions = ReportSection(
        "Next step",
        "Label the points in review.html and export them, or fill in the reference column of "
        "samples.gpkg in a GIS. Then run landlens estimate on the labelled file.",
    )
    return ReportPage(
        "Reference sample",
        shorten_path(strata.rule.class_map.source.name),
        [KeyMetric("Points", f"{sizes.sum():,}", f"in {np.count_nonzero(sizes)} strata")],
        sections=[instructions, _build_strata_section(strata, sizes)],
    )


def build_estimate_report(
    strata: Strata, sizes: Array, estimate: AreaEstimate, precision: float
) -> ReportPage:
    """Present `estimate`, with the points needed for `precision` in percent."""
    class_map = strata.rule.class_map
    format_size = partial(format_area, in_metres=class_map.source.grid.has_scale)
    intervals = [
        f"{format_size(low)} to {format_size(high)}"
        for low, high in zip(estimate.lower_limits, estimate.upper_limits, strict=True)
    ]
    is_binary = len(class_map.codes) == 2
    indices = [1] if is_binary else np.argsort(-estimate.areas)[:_MAX_KEY_METRIC_CLASSES].tolist()
    key_metrics = [
        KeyMetric(
            f"Estimated area: {class_map.names[index]}",
            format_size(estimate.areas[index]),
            f"95 % interval: {intervals[index]}",
        )
        for index in indices
    ]
    accuracy = format_percent(estimate.overall_accuracy)
    key_metrics.append(KeyMetric("Overall accuracy", accuracy, f"from {sizes.sum():,} points"))
    point_counts = estimate.compute_additional_point_counts(precision / 100)
    area_table = ReportTable(
        [
            "Class",
            "Mapped",
            "Estimated",
            "95 % interval",
            "User's accuracy",
            "Producer's accuracy",
            f"More points for \u00b1{precision:g} %",
        ],
        [
            [
                name,
                format_size(estimate.mapped_areas[index]),
                format_size(estimate.areas[index]),
                intervals[index],
                _format_accuracy(estimate.users_accuracies[index]),
                _format_accuracy(estimate.producers_accuracies[index]),
                "n/a" if np.isnan(point_counts[index]) else f"{point_counts[index]:,.0f}",
            ]
            for index, name in enumerate(class_map.names)
        ],
    )
    matrix_table = ReportTable(
        ["Mapped class", *class_map.names],
        [
            [name, *map(format_percent, row)]
            for name, row in zip(class_map.names, estimate.error_matrix, strict=True)
        ],
    )
    sections = [
        ReportSection(
            "Areas",
            "Stratified estimates after Olofsson et al. (2014), corrected for the errors of the "
            "map. The intervals cover sampling error and assume correct reference labels.",
            tables=[area_table],
        ),
        ReportSection(
            "Error matrix",
            "Estimated percentage of the total area. Columns are reference classes.",
            tables=[matrix_table],
        ),
        _build_strata_section(strata, sizes),
    ]
    return ReportPage(
        "Area estimate", shorten_path(class_map.source.name), key_metrics, sections=sections
    )


def _build_strata_section(strata: Strata, sizes: Array) -> ReportSection:
    has_scale, width = strata.rule.class_map.source.grid.has_scale, strata.rule.buffer_width
    rows = [
        [
            f"{index + 1}. {strata.names[index]}",
            format_area(strata.areas[index], has_scale),
            f"{sizes[index]:,}",
        ]
        for index in np.flatnonzero(strata.areas)
    ]
    text = f"The buffer is the background within {width} pixels of a rare class." if width else ""
    return ReportSection("Strata", text, tables=[ReportTable(["Stratum", "Area", "Points"], rows)])


def _format_accuracy(accuracy: float) -> str:
    return "n/a" if np.isnan(accuracy) else format_percent(accuracy)
