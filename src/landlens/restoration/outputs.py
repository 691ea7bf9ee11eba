"""Outputs of `restore`: the raster, the summary metrics and the result class."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from landlens.array_types import Array
from landlens.engine.block_store import BlockStore
from landlens.geometry.grid import Window
from landlens.io.cog_writer import RasterStyle
from landlens.io.source import Source
from landlens.restoration.filters.deblur import MotionBlur
from landlens.restoration.filters.dehaze import HazeModel
from landlens.workflow.job_context import JobContext
from landlens.workflow.job_result import Result

RESTORED_FILE = "restored.tif"


class RestorationResult(Result):
    """The result of `restore`. An attribute is None if its step did not run or found nothing.

    Attributes
    ----------
    haze_transmission : float or None
        Median atmospheric transmission, in (0, 1].
    atmospheric_light : list of float or None
        Atmospheric light per band, in the image's units.
    blur_length_px : float or None
        Length of the motion blur in pixels.
    blur_angle : float or None
        Direction of the motion blur in degrees, anticlockwise from the x axis.
    """

    default_raster = RESTORED_FILE

    haze_transmission: float | None
    atmospheric_light: list[float] | None
    blur_length_px: float | None
    blur_angle: float | None


@dataclass(frozen=True, eq=False)
class RestorationProducts:
    """The restored blocks, whose last plane is the validity mask, and the fitted models."""

    restored: BlockStore
    input_thumbnail: Array
    white_level: float
    haze: HazeModel | None
    blur: MotionBlur | None


def has_integer_output(source: Source) -> bool:
    """Return whether the output keeps the data type of `source` instead of using float32."""
    return source.dtype.kind == "u" and not source.is_scaled


def write_restored_raster(context: JobContext, source: Source, restored: BlockStore) -> None:
    """Stage restored.tif. An integer raster declares nodata only if it has invalid pixels."""
    nodata: float | None = np.nan
    if has_integer_output(source):
        nodata = 0 if restored.sum_counter("nodata") else None
    style = RasterStyle(nodata=nodata, is_rgb=source.band_count == 3)
    context.write_raster(RESTORED_FILE, source.grid, partial(_read_window, restored, nodata), style)


def build_metrics(products: RestorationProducts) -> dict[str, Any]:
    """Return the entries for summary.json."""
    haze, blur = products.haze, products.blur
    return {
        "haze_transmission": round(haze.median_transmission, 3) if haze else None,
        "atmospheric_light": haze.atmospheric_light.astype(float).round(4) if haze else None,
        "blur_length_px": blur.length if blur else None,
        "blur_angle": blur.angle if blur else None,
    }


def _read_window(restored: BlockStore, nodata: float | None, window: Window) -> Array:
    planes = restored.read(window)
    values, valid = planes[:-1], planes[-1] > 0
    if nodata is None:
        return values
    # Valid black pixels must not equal the nodata value.
    values = np.maximum(values, 1) if nodata == 0 else values
    return np.where(valid, values, values.dtype.type(nodata))
