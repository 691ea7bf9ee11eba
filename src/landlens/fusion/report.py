"""The report of a fusion job."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from landlens.errors import format_list
from landlens.evaluation.image_metrics import ImageMetrics
from landlens.fusion.calibration.error_model import INTERVAL_FACTOR
from landlens.fusion.calibration.self_check import SelfCheck
from landlens.fusion.inputs.image_pairs import PredictionPair
from landlens.fusion.outputs import FusedDate, FusionProducts
from landlens.fusion.reference_selection import FusionSchedule, PredictionStep
from landlens.fusion.screening.excursions import ScreenedImage
from landlens.fusion.zonal_series import MIN_OBSERVED_FRACTION, ZonalTimeSeries
from landlens.geometry.grid import Grid
from landlens.numerics.integers import ceil_divide
from landlens.report.charts import ChartSeries, LineChart
from landlens.report.formatting import format_count, format_percent
from landlens.report.images import compute_scale_bar
from landlens.report.metrics import IMAGE_METRIC_HEADINGS, format_image_metrics
from landlens.report.page import ImageViewer, KeyMetric, ReportPage, ReportSection, ReportTable

_MAX_CHART_COUNT = 4
_MAX_TICK_COUNT = 5
_RMSE_COLUMN_INDEX = IMAGE_METRIC_HEADINGS.index("RMSE")
# The self-check warns if the method's RMSE exceeds the best baseline's by more than this factor.
_BASELINE_TOLERANCE = 1.02


def build_fusion_report(products: FusionProducts, grid: Grid) -> ReportPage:
    """Build the report of outputs on `grid`."""
    reference_set, fused_dates = products.reference_set, products.fused_dates
    warnings, sections = reference_set.build_warnings(), []
    if products.zonal_series:
        sections.append(_build_zones_section(products.zonal_series, fused_dates))
    if screened_images := reference_set.list_screened_images():
        sections.append(_build_screening_section(screened_images))
    if self_check := products.self_check:
        sections.append(_build_self_check_section(self_check))
        name, baseline = self_check.select_best_baseline()
        if self_check.method_metrics.rmse > _BASELINE_TOLERANCE * baseline.rmse:
            warnings.append(
                f'The baseline "{name}" is more accurate than this method on the withheld dates. '
                "See the self-check."
            )
    steps = [fused_date.step for fused_date in fused_dates]
    sections.append(build_schedule_section(FusionSchedule(steps, products.skipped)))
    viewer = None
    if previews := [fused_date.previews for fused_date in fused_dates if fused_date.previews]:
        coarse_previews, fused_previews = zip(*previews, strict=True)
        viewer = ImageViewer(fused_previews, coarse_previews, scale_bar=compute_scale_bar(grid))
    subtitle = f"{reference_set.references[0].fine.source.short_name}, {products.preview_caption}"
    key_metrics = _build_key_metrics(products)
    return ReportPage("Spatiotemporal fusion", subtitle, key_metrics, warnings, viewer, sections)


def build_schedule_section(schedule: FusionSchedule) -> ReportSection:
    """Tabulate the references of each date, and the skipped items."""
    rows = [_format_step(step) for step in schedule.steps]
    headings = ["Date", "References", "Fallback references"]
    tables = [ReportTable(headings, rows, first_numeric_column=3)]
    if schedule.skipped:
        tables.append(ReportTable(["Skipped", "Reason"], schedule.skipped, first_numeric_column=2))
    return ReportSection("Plan", tables=tables)


def _format_step(step: PredictionStep) -> list[str]:
    references = [_format_reference(pair) for pair in step.pairs]
    fallbacks = [_format_reference(pair) for pair in step.fallback_pairs]
    if step.observed_image:
        references, fallbacks = ["its fine image"], references + fallbacks
    return [str(step.date), " and ".join(references), format_list(fallbacks, 2)]


def _format_reference(pair: PredictionPair) -> str:
    fine_date, coarse_date = pair.reference.date, pair.reference.coarse_date
    return str(fine_date) if fine_date == coarse_date else f"{fine_date} (coarse {coarse_date})"


def _build_key_metrics(products: FusionProducts) -> list[KeyMetric]:
    steps = [fused_date.step for fused_date in products.fused_dates]
    first_date, last_date = steps[0].date, steps[-1].date
    date_range = f"{first_date} to {last_date}" if last_date > first_date else str(first_date)
    key_metrics = [KeyMetric("Fused dates", f"{len(steps):,}", date_range)]
    if self_check := products.self_check:
        name, baseline = self_check.select_best_baseline()
        date_count = format_count(len(self_check.dates), "withheld date")
        detail = f"on {date_count}; best baseline {_format_rmse(baseline)} ({name.lower()})"
        key_metrics.append(
            KeyMetric("Self-check RMSE", _format_rmse(self_check.method_metrics), detail)
        )
    if screened_images := products.reference_set.list_screened_images():
        fine_count = sum(image.sensor == "fine" for image in screened_images)
        detail = f"{fine_count} fine and {len(screened_images) - fine_count} coarse"
        key_metrics.append(KeyMetric("Screened images", f"{len(screened_images):,}", detail))
    fine_dates = {step.date for step in steps if step.observed_image} | {
        pair.reference.date for step in steps for pair in (*step.pairs, *step.fallback_pairs)
    }
    min_valid_fraction = min(
        fused_date.pixel_counts.valid / fused_date.pixel_counts.total
        for fused_date in products.fused_dates
    )
    ratio = products.reference_set.ratio
    method_detail = f"from {format_count(len(fine_dates), 'fine image')}"
    return [
        *key_metrics,
        KeyMetric("Method", products.method_title, method_detail),
        KeyMetric("Resolution ratio", f"{ratio.value:.3g}", ratio.basis),
        KeyMetric("Valid pixels", format_percent(min_valid_fraction), "minimum over all dates"),
    ]


def _format_rmse(metrics: ImageMetrics) -> str:
    return format_image_metrics(metrics)[_RMSE_COLUMN_INDEX]


def _build_screening_section(images: Sequence[ScreenedImage]) -> ReportSection:
    text = (
        "These pixels were not marked as cloud, but differ both from the neighbouring dates and "
        "from the other sensor. They were replaced by predictions."
    )
    rows = [
        [str(date), sensor, format_percent(cloud_fraction), format_percent(shadow_fraction)]
        for sensor, date, cloud_fraction, shadow_fraction in images
    ]
    table = ReportTable(["Date", "Series", "Cloud", "Shadow"], rows, first_numeric_column=2)
    return ReportSection("Screening", text, tables=[table])


def _build_self_check_section(self_check: SelfCheck) -> ReportSection:
    text = (
        "Each fine image that has another on both sides was withheld in turn. The method and the "
        "baselines had the same references. Errors are in the units of the fine images, averaged "
        f"over bands, on {self_check.method_metrics.scored_pixels:,} pixels. The second table "
        "gives the RMSE of each date, and the values within the 90 % error interval."
    )
    rows = [[name, *format_image_metrics(metrics)] for name, metrics in self_check.metrics.items()]
    date_rows = [
        [
            str(scores.step.date),
            *map(_format_rmse, scores.metrics.values()),
            format_percent(self_check.compute_coverage(scores)),
        ]
        for scores in self_check.dates
    ]
    tables = [
        ReportTable(["Method", *IMAGE_METRIC_HEADINGS], rows),
        ReportTable(["Withheld date", *self_check.metrics, "In interval"], date_rows),
    ]
    return ReportSection("Self-check", text, tables=tables)


def _build_zones_section(
    zonal_series: ZonalTimeSeries, fused_dates: Sequence[FusedDate]
) -> ReportSection:
    dates = [fused_date.step.date for fused_date in fused_dates]
    day_offsets = [(date - dates[0]).days for date in dates]
    # A label on the last date would extend beyond the chart.
    tick_indices = range(0, max(len(dates) - 1, 1), ceil_divide(len(dates), _MAX_TICK_COUNT))
    ticks = {float(day_offsets[index]): str(dates[index]) for index in tick_indices}
    zones, plotted_count = zonal_series.zones, len(fused_dates[0].zone_means)

    # With shape (zones, dates).
    means = np.stack([fused_date.zone_means for fused_date in fused_dates])
    columns = dict(zip(zonal_series.column_names, means.T, strict=True))

    def build_chart(name: str) -> LineChart:
        curves = [
            ChartSeries(
                zones.get_label(zone),
                day_offsets,
                columns[name][zone],
                margins=INTERVAL_FACTOR * columns[zonal_series.error_columns[name]][zone],
                is_marked=columns["observed_fraction"][zone] >= MIN_OBSERVED_FRACTION,
            )
            for zone in range(plotted_count)
        ]
        title = name.upper() if name in index_names else name.replace("_", " ").capitalize()
        return LineChart(title, "Date", "", curves, ticks)

    index_names = zonal_series.index_names
    band_columns = [name for name in zonal_series.error_columns if name not in index_names]
    plotted_names = [*index_names, *band_columns][:_MAX_CHART_COUNT]
    text = (
        "Dots mark observed dates, and the shaded area is the 90 % error interval of a pixel. "
        "zones.csv lists every zone, date and band."
    )
    if len(zones) > plotted_count:
        text = f"The first {plotted_count} of {len(zones):,} zones. {text}"
    return ReportSection("Zones", text, charts=[build_chart(name) for name in plotted_names])
