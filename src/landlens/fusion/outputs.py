"""Outputs of `fuse`: the result class, the raster metadata and the summary."""

from __future__ import annotations

import datetime
import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from landlens.array_types import Array
from landlens.fusion.calibration.holdouts import Calibration
from landlens.fusion.calibration.self_check import SelfCheck
from landlens.fusion.inputs.reference_set import ReferenceSet
from landlens.fusion.quality import QUALITY_BAND_NAMES, PixelSource
from landlens.fusion.reference_selection import PredictionStep
from landlens.fusion.zonal_series import MIN_OBSERVED_FRACTION, ZonalTimeSeries
from landlens.io.cog_writer import RasterStyle
from landlens.io.discovery.time_series import SkippedItem
from landlens.report.images import EncodedImage
from landlens.workflow.job import JobSummary
from landlens.workflow.job_result import Result
from landlens.workflow.zonal_statistics import ZONES_FILE

if TYPE_CHECKING:
    import xarray

_DATE_TAGS = ("DATE", "LANDLENS_PLAN")


class FusionResult(Result):
    """The outputs of `fuse`.

    Attributes
    ----------
    dates : list of str
        The fused dates, as YYYY-MM-DD.
    plan : list of dict
        For each date: its references, its number of valid pixels, the ``observed_fraction`` of
        those, and ``observed``, which is True if that is at least a half.
    skipped : list of dict
        The ``subject`` and ``reason`` of each file or date that was not used.
    screened : list of dict
        The ``sensor``, ``date``, ``cloud_fraction`` and ``shadow_fraction`` of each image from
        which pixels were removed.
    calibration : dict
        The number of ``withheld_dates``, the ``weights`` of the default method, and the
        ``band_error_factors`` that convert a pixel's expected error to that of each band.
    ratio : float
        The number of fine pixels across a coarse pixel.
    coarse_gain : float
        The factor that converted the coarse values to the fine units.
    coarse_offsets : list of float or None
        The offset of that conversion for each band, if it has one.
    self_check : dict or None
        The ``scores`` of the method and the baselines over all withheld dates, the results of each
        in ``dates``, and the ``date`` and ``references`` of the middle one.
    """

    default_table = ZONES_FILE

    dates: list[str]
    plan: list[dict[str, Any]]
    skipped: list[dict[str, str]]
    screened: list[dict[str, Any]]
    calibration: dict[str, Any]
    ratio: float
    coarse_gain: float
    coarse_offsets: list[float] | None
    self_check: dict[str, Any] | None

    def read_dataarray(self, name: str | None = None, *, masked: bool = True) -> xarray.DataArray:
        """Read the fused series, or one of its files. Requires the [xarray] extra.

        Parameters
        ----------
        name : str, optional
            File name, such as "fused_2024-06-13.tif". By default, all dates are read into memory.
        masked : bool
            If True, return floats with NaN for nodata. If False, return the stored values.

        Returns
        -------
        xarray.DataArray
            Without `name`, the dimensions are (time, band, y, x), even for a single date or band.

        Raises
        ------
        InputError
            If the result has no such raster.
        """
        read_raster = partial(super().read_dataarray, masked=masked)
        if name is not None:
            return read_raster(name)
        images = [read_raster(list_raster_names(date)[0]) for date in self.dates]
        import xarray

        times = xarray.DataArray(np.array(self.dates, "datetime64[ns]"), dims="time", name="time")
        series = xarray.concat(images, times, coords="minimal", compat="override", join="exact")
        if "band" not in series.dims:
            series = series.expand_dims(band=[1], axis=1)
        # These tags describe the first date only.
        series.attrs = {key: series.attrs[key] for key in series.attrs if key not in _DATE_TAGS}
        return series.rename("fused")


class DatePixelCounts(NamedTuple):
    """The pixels of one date."""

    # In the grid, or inside the area if there is one.
    total: int
    valid: int
    observed: int

    @property
    def observed_fraction(self) -> float:
        return self.observed / max(self.valid, 1)

    @property
    def is_observed(self) -> bool:
        return self.observed_fraction >= MIN_OBSERVED_FRACTION


class FusedDate(NamedTuple):
    """What the summary and the report need of one written date."""

    step: PredictionStep
    pixel_counts: DatePixelCounts
    # The coarse and the fused image; empty if the report does not display this date.
    previews: list[EncodedImage]
    # See `ZonalTimeSeries.compute_means`.
    zone_means: Array


@dataclass(frozen=True, eq=False)
class FusionProducts:
    """Everything that the summary and the report are built from."""

    method_title: str
    reference_set: ReferenceSet
    fused_dates: Sequence[FusedDate]
    skipped: Sequence[SkippedItem]
    calibration: Calibration
    self_check: SelfCheck | None
    zonal_series: ZonalTimeSeries | None
    preview_caption: str


def list_raster_names(date: datetime.date | str) -> tuple[str, str]:
    """Return the names of the fused and the quality raster of `date`."""
    return f"fused_{date}.tif", f"quality_{date}.tif"


def build_date_tags(step: PredictionStep, pixel_counts: DatePixelCounts) -> dict[str, str]:
    """Return the raster tags that record the date and the references of `step`."""
    values = str(step.date), json.dumps(_build_plan_entry(step, pixel_counts), default=str)
    return dict(zip(_DATE_TAGS, values, strict=True))


def build_quality_style(date_tags: dict[str, str], calibration: Calibration) -> RasterStyle:
    """Return the metadata of a quality raster."""
    tags = {
        "SOURCE_CODES": json.dumps({code.value: code.name.lower() for code in PixelSource}),
        "BAND_ERROR_FACTORS": json.dumps(_list_band_error_factors(calibration)),
    }
    return RasterStyle(np.nan, QUALITY_BAND_NAMES, is_high_entropy=True, tags=date_tags | tags)


def build_summary(products: FusionProducts) -> JobSummary:
    """Return the entries of ``summary.json``; see `FusionResult`."""
    reference_set, calibration = products.reference_set, products.calibration
    weights = calibration.blend_weights
    return JobSummary(
        {
            "dates": [fused_date.step.date for fused_date in products.fused_dates],
            "plan": [_build_plan_entry(step, counts) for step, counts, *_ in products.fused_dates],
            "skipped": [item._asdict() for item in products.skipped],
            "screened": [image._asdict() for image in reference_set.list_screened_images()],
            "ratio": reference_set.ratio.value,
            "coarse_gain": reference_set.unit_conversion.gain,
            "coarse_offsets": reference_set.unit_conversion.offsets,
            "calibration": {
                "withheld_dates": calibration.withheld_date_count,
                "weights": weights.as_dict() if weights else None,
                "band_error_factors": _list_band_error_factors(calibration),
            },
            "self_check": products.self_check.as_dict() if products.self_check else None,
        }
    )


def _build_plan_entry(step: PredictionStep, pixel_counts: DatePixelCounts) -> dict[str, Any]:
    return {
        **step.as_dict(),
        "observed": pixel_counts.is_observed,
        "observed_fraction": pixel_counts.observed_fraction,
        "valid_pixels": pixel_counts.valid,
    }


def _list_band_error_factors(calibration: Calibration) -> list[float]:
    return [round(float(factor), 4) for factor in calibration.error_model.band_factors]
