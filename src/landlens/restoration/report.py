"""The report of `restore`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from landlens.io.source import Source
from landlens.report.images import ContrastStretch, compute_scale_bar, render_preview
from landlens.report.page import ImageViewer, KeyMetric, ReportPage
from landlens.restoration.filters.deblur import MotionBlur
from landlens.restoration.filters.dehaze import HazeModel
from landlens.restoration.outputs import RestorationProducts


def build_restoration_report(
    source: Source,
    steps: Mapping[str, bool],
    products: RestorationProducts,
    warnings: Sequence[str],
) -> ReportPage:
    """Build a page with one metric per enabled step, and the image before and after."""
    metrics_by_step = {
        "deblur": _build_blur_metric(products.blur),
        "dehaze": _build_haze_metric(products.haze),
        "enhance": KeyMetric("Colour", "Equalised"),
    }
    key_metrics = [metric for step, metric in metrics_by_step.items() if steps[step]]
    band_count = source.band_count
    stretch = ContrastStretch(np.zeros(band_count), np.full(band_count, products.white_level))
    viewer = ImageViewer(
        left=[render_preview("Input", products.input_thumbnail, stretch)],
        right=[render_preview("Restored", products.restored.read_thumbnail("restored"), stretch)],
        scale_bar=compute_scale_bar(source.grid),
    )
    return ReportPage("Restoration", source.short_name, key_metrics, warnings, viewer)


def _build_blur_metric(blur: MotionBlur | None) -> KeyMetric:
    if blur is None:
        return KeyMetric("Motion blur", "None detected")
    return KeyMetric("Motion blur", f"{blur.length:g} pixels", f"at {blur.angle:g}\u00b0, removed")


def _build_haze_metric(haze: HazeModel | None) -> KeyMetric:
    if haze is None:
        return KeyMetric("Haze", "None detected")
    return KeyMetric("Haze", "Removed", f"transmission {haze.median_transmission:.2f}")
