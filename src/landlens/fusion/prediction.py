"""Prediction of one date at a time, with a checkpoint after each."""

from __future__ import annotations

import json
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from landlens.engine.atomic_files import has_arrays, load_arrays, open_atomic_file, save_arrays
from landlens.engine.block_store import BlockStore
from landlens.engine.blocks import Block, BlockResult
from landlens.errors import InputError
from landlens.fusion.calibration.holdouts import Calibration
from landlens.fusion.inputs.image_cache import ImageCache
from landlens.fusion.inputs.series import FusionSeries
from landlens.fusion.methods.base import FusionMethod
from landlens.fusion.output_encoding import OutputEncoding
from landlens.fusion.outputs import (
    DatePixelCounts,
    FusedDate,
    build_date_tags,
    build_quality_style,
    list_raster_names,
)
from landlens.fusion.previews import PreviewRenderer
from landlens.fusion.quality import QUALITY_BAND_NAMES, PixelSource, StepEstimator
from landlens.fusion.reference_selection import FusionSchedule, PredictionStep
from landlens.fusion.zonal_series import ZonalTimeSeries
from landlens.geometry.grid import Window
from landlens.io.discovery.time_series import SkippedItem
from landlens.io.source import ValidityMask
from landlens.report.charts import PALETTE
from landlens.report.images import EncodedImage
from landlens.workflow.job_context import JobContext
from landlens.workflow.zonal_statistics import ZONES_FILE

_MAX_PREVIEW_COUNT = 64
# The number of intermediate arrays per band for which blocks are sized.
_PLANES_PER_BAND = 9
# The files of a completed date besides its rasters. The statistics are written last.
_PREVIEWS_FILE, _STATISTICS_FILE = "previews.json", "statistics.npz"


@dataclass(frozen=True, eq=False)
class DatePredictor:
    """Predicts and writes the dates of a schedule.

    Only the rasters and a small checkpoint of each date are kept, so that the disk and memory use
    of a long series stay small, and an interrupted job resumes at the next date.
    """

    context: JobContext
    method: FusionMethod
    calibration: Calibration
    series: FusionSeries
    image_cache: ImageCache
    encoding: OutputEncoding
    preview_renderer: PreviewRenderer
    zonal_series: ZonalTimeSeries | None

    def predict_dates(
        self, schedule: FusionSchedule
    ) -> tuple[list[FusedDate], Sequence[SkippedItem]]:
        """Stage the rasters and the zonal table, and return the fused and the skipped dates."""
        preview_indices = np.linspace(0, len(schedule.steps) - 1, _MAX_PREVIEW_COUNT).round()
        fused_dates, skipped = [], list(schedule.skipped)
        for index, step in enumerate(schedule.steps):
            if not self._is_completed(step):
                self._write_date(step, has_previews=index in preview_indices)
            fused_date = self._load_checkpoint(step)
            if not fused_date.pixel_counts.valid:
                reason = "no pixel is clear in both the coarse image and a reference"
                skipped.append(SkippedItem(str(step.date), reason))
                continue
            if self.zonal_series:
                table = self.zonal_series.build_table(step.date, fused_date.zone_means)
                table.write_csv(self.context.get_staged_path(ZONES_FILE), append=True)
            # The report plots one zone per colour of the palette.
            plotted_means = fused_date.zone_means[: len(PALETTE)].copy()
            fused_dates.append(fused_date._replace(zone_means=plotted_means))
        if not fused_dates:
            raise InputError(
                "No pixel is clear in both a fine image and the coarse image of a requested date. "
                "Provide images with less cloud."
            )
        for step, *_ in fused_dates:
            for name in list_raster_names(step.date):
                self._get_checkpoint_path(step, name).replace(self.context.get_staged_path(name))
        return fused_dates, skipped

    def _get_checkpoint_path(self, step: PredictionStep, name: str) -> Path:
        """Return where a completed file is kept; a resumed job clears the staging directory."""
        return self.context.create_cache_directory(f"completed_{step.date}") / name

    def _is_completed(self, step: PredictionStep) -> bool:
        return has_arrays(self._get_checkpoint_path(step, _STATISTICS_FILE)) and all(
            self._get_checkpoint_path(step, name).exists() for name in list_raster_names(step.date)
        )

    def _load_checkpoint(self, step: PredictionStep) -> FusedDate:
        pixel_counts, zone_means = load_arrays(
            self._get_checkpoint_path(step, _STATISTICS_FILE), "pixel_counts", "zone_means"
        )
        preview_fields = json.loads(self._get_checkpoint_path(step, _PREVIEWS_FILE).read_bytes())
        previews = [EncodedImage(*fields) for fields in preview_fields]
        return FusedDate(step, DatePixelCounts(*pixel_counts.tolist()), previews, zone_means)

    def _write_date(self, step: PredictionStep, *, has_previews: bool) -> None:
        context = self.context
        stage_directory = context.create_cache_directory(step.stage_directory)
        fused_store, quality_store = self._predict_blocks(step)
        pixel_counts = DatePixelCounts(*fused_store.sum_counter("pixel_counts").tolist())
        tags = build_date_tags(step, pixel_counts)
        styles = self.encoding.build_style(tags), build_quality_style(tags, self.calibration)
        for name, store, style in zip(
            list_raster_names(step.date), (fused_store, quality_store), styles, strict=True
        ):
            context.write_block_store(name, store, style)
            context.get_staged_path(name).replace(self._get_checkpoint_path(step, name))
        previews, zone_means = [], np.zeros(0)
        if has_previews:
            previews = self.preview_renderer.render_previews(
                context, step, fused_store, is_observed=pixel_counts.is_observed
            )
        if self.zonal_series:
            zone_means = self.zonal_series.compute_means(context, fused_store, quality_store)
        with open_atomic_file(self._get_checkpoint_path(step, _PREVIEWS_FILE)) as stream:
            stream.write(json.dumps(previews).encode())
        save_arrays(
            self._get_checkpoint_path(step, _STATISTICS_FILE),
            pixel_counts=np.array(pixel_counts),
            zone_means=zone_means,
        )
        shutil.rmtree(stage_directory, ignore_errors=True)

    def _predict_blocks(self, step: PredictionStep) -> tuple[BlockStore, BlockStore]:
        """Return the encoded values and the quality bands."""
        self.image_cache.load_images(step.cached_images)
        context, series, template = self.context, self.series, self.series.template
        sources = [template, step.target.source] if step.target.is_resampled else [template]
        shape = context.select_block_shape(
            template.grid, sources, self.method.radius, _PLANES_PER_BAND * template.band_count
        )
        layout, name = "x".join(map(str, shape)), f"{step.stage_directory}/quality"
        quality_store = BlockStore(
            template.grid, context.create_stage_directory(layout, name), shape
        )
        predict_block = partial(
            _predict_block,
            StepEstimator.from_step(step, self.method, self.calibration),
            series.output_window,
            series.area_mask,
            self.encoding,
            quality_store,
        )
        fused_store = context.map_blocks(
            f"Fusing {step.date}",
            predict_block,
            template.grid,
            shape=shape,
            name=f"{step.stage_directory}/values",
        )
        return fused_store, quality_store


def _predict_block(
    estimator: StepEstimator,
    output_window: Window,
    area_mask: ValidityMask | None,
    encoding: OutputEncoding,
    quality_store: BlockStore,
    block: Block,
) -> BlockResult:
    """Store the quality bands of a block, and return its encoded values and pixel counts."""
    row, col, *shape = block.window
    is_inside = (
        area_mask.read_valid(block.grid, block.window) if area_mask else np.ones(shape, bool)
    )
    if is_inside.any():
        window = Window(row + output_window.row, col + output_window.col, *shape)
        values, quality = estimator.estimate(window)
    else:
        values = np.empty((len(encoding.band_names), *shape), np.float32)
        quality = np.empty((len(QUALITY_BAND_NAMES), *shape), np.float32)
    if area_mask:
        values, quality = (
            np.where(is_inside, array, np.float32(np.nan)) for array in (values, quality)
        )
    quality_store.write_block(block, quality)
    masks = is_inside, np.isfinite(values[0]), quality[0] == PixelSource.OBSERVED
    pixel_counts = np.array([np.count_nonzero(mask) for mask in masks])
    return BlockResult(encoding.encode(values), {"pixel_counts": pixel_counts})
