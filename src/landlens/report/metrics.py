"""Report sections and text formats for accuracy metrics."""

from __future__ import annotations

import math

from landlens.evaluation.classification_metrics import OVERALL_METRICS, ClassificationMetrics
from landlens.evaluation.image_metrics import ImageMetrics
from landlens.report.page import ReportSection, ReportTable

IMAGE_METRIC_HEADINGS = ("MAE", "RMSE", "SAM (degrees)", "SSIM")


def format_score(value: float) -> str:
    """Format a score such as F1 with three decimals, or as "n/a" if it is NaN."""
    return "n/a" if math.isnan(value) else f"{value:.3f}"


def format_image_metrics(metrics: ImageMetrics) -> list[str]:
    """Format the overall metrics, in the order of IMAGE_METRIC_HEADINGS."""
    values = metrics.mae, metrics.rmse, metrics.sam, metrics.ssim
    return [_format_significant(value) for value in values]


def build_metrics_section(
    metrics: ClassificationMetrics | ImageMetrics,
    title: str = "Accuracy against the ground truth",
    text: str = "",
) -> ReportSection:
    """Build a section with `text` and the tables of `metrics`."""
    if metrics.unscored_pixels:
        text += f" Excluded: {metrics.unscored_pixels:,} ground truth pixels without a prediction."
    if isinstance(metrics, ImageMetrics):
        tables = [_build_band_table(metrics)]
    else:
        tables = _build_classification_tables(metrics)
    return ReportSection(title, text.strip(), tables=tables)


def _build_classification_tables(metrics: ClassificationMetrics) -> list[ReportTable]:
    scores = zip(metrics.precision, metrics.recall, metrics.f1, metrics.iou, strict=True)
    class_rows = [
        [name, *map(format_score, row), f"{pixel_count:,}"]
        for name, row, pixel_count in zip(metrics.names, scores, metrics.support, strict=True)
    ]
    headings = [name.replace("_", " ").capitalize().replace("f1", "F1") for name in OVERALL_METRICS]
    overall_row = [format_score(getattr(metrics, name)) for name in OVERALL_METRICS]
    confusion_rows = [
        [name, *(f"{count:,}" for count in row)]
        for name, row in zip(metrics.names, metrics.confusion, strict=True)
    ]
    return [
        ReportTable(["Class", "Precision", "Recall", "F1", "IoU", "Pixels"], class_rows),
        ReportTable(headings, [overall_row], first_numeric_column=len(headings)),
        ReportTable(["Truth \\ predicted", *metrics.names], confusion_rows),
    ]


def _build_band_table(metrics: ImageMetrics) -> ReportTable:
    band_metrics = metrics.compute_band_metrics().values()
    rows = [
        [name, _format_significant(mae), _format_significant(rmse), "", _format_significant(ssim)]
        for name, mae, rmse, ssim in zip(metrics.names, *band_metrics, strict=True)
    ]
    overall_row = ["All", *format_image_metrics(metrics)]
    return ReportTable(["Band", *IMAGE_METRIC_HEADINGS], [*rows, overall_row])


def _format_significant(value: float) -> str:
    return "n/a" if math.isnan(value) else f"{value:#.4g}".rstrip(".")
