"""`fuse`: open the two series, select references, and predict each date."""

from __future__ import annotations

import datetime
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Unpack

from landlens.fusion.calibration.holdouts import run_holdouts
from landlens.fusion.inputs.reference_set import MAX_INTERVAL_DAYS, ReferenceSet
from landlens.fusion.inputs.series import FusionSeries, open_series
from landlens.fusion.methods.base import FusionMethod
from landlens.fusion.methods.neural_network import NeuralNetworkMethod
from landlens.fusion.methods.registry import METHODS
from landlens.fusion.output_encoding import OutputEncoding
from landlens.fusion.outputs import (
    FusionProducts,
    FusionResult,
    build_summary,
    list_raster_names,
)
from landlens.fusion.parameters import FusionMethodName, FusionParameters
from landlens.fusion.prediction import DatePredictor
from landlens.fusion.previews import PreviewRenderer
from landlens.fusion.reference_selection import build_schedule
from landlens.fusion.report import build_fusion_report, build_schedule_section
from landlens.fusion.zonal_series import ZonalTimeSeries, estimate_reflectance_scale
from landlens.geometry.crs import CRSLike
from landlens.io.discovery.dates import DateLike, select_dates
from landlens.io.discovery.time_series import SeriesInput
from landlens.io.input_types import AreaInput, DateRange, PathLike, TransformLike, VectorInput
from landlens.io.source import BandSelection
from landlens.parameters import MaskKind, RunOptions
from landlens.report.page import ReportPage, ReportSection
from landlens.workflow.job import Job, JobManifest, JobSummary
from landlens.workflow.job_context import JobContext
from landlens.workflow.job_runner import run_job
from landlens.workflow.zonal_statistics import ZONES_FILE, Zones, open_zones

if TYPE_CHECKING:
    from landlens.models.model import Model


def fuse(
    fine: SeriesInput,
    coarse: SeriesInput,
    out: PathLike | None = None,
    *,
    date: DateLike | Sequence[DateLike] | None = None,
    every: int | None = None,
    method: FusionMethodName = "auto",
    model: PathLike | None = None,
    window: int | None = None,
    ratio: float | None = None,
    references: int = 2,
    screen: bool = True,
    self_check: bool = True,
    bands: BandSelection | None = None,
    coarse_bands: BandSelection | None = None,
    mask_kind: MaskKind = "auto",
    nodata: float | str | None = None,
    dates: DateRange | None = None,
    max_cloud: float | None = None,
    area: AreaInput | None = None,
    pixel_size: float | None = None,
    crs: CRSLike | None = None,
    transform: TransformLike | None = None,
    zones: VectorInput | None = None,
    encoding: str | None = None,
    device: str = "cpu",
    on_plan: Callable[[ReportSection], None] | None = None,
    **options: Unpack[RunOptions],
) -> FusionResult:
    """Predict a fine-resolution image, with its quality, for any date of a series.

    The outputs have the grid, the bands and the units of the earliest fine image.

    Parameters
    ----------
    fine : path, list, dict or xarray object
        The fine series: files, directories or patterns with dates in their names; "DATE=PATH"; a
        DataArray or Dataset with a time coordinate; a list of those; or a dictionary from dates to
        any input of `open_source`.
    coarse : path, list, dict or xarray object
        The coarse series, in the same forms. It may be on its native grid and CRS, or resampled to
        the fine grid.
    out : path, optional
        Output directory. Defaults to a temporary directory that is deleted when Python exits.
    date : date, str or list, optional
        Dates to predict, or ranges as "FIRST..LAST". A range selects the coarse and the fine dates
        in it, and the default is the whole series.
    every : int, optional
        Interval in days between the dates of a range, which then replace its coarse dates.
    method : {"auto", "starfm", "estarfm", "fsdaf", "fitfc"}
        Fusion method, if there is no `model`.
    model : path, optional
        Model file from `train_fusion`.
    window : int, optional
        Size of the search window in fine pixels, from 3 to 301. The default depends on `method`.
    ratio : float, optional
        Number of fine pixels across a coarse pixel. By default it is taken from the grids, or
        estimated from the coarse images if they are resampled.
    references : {1, 2}
        1 for the nearest fine date, or 2 for the nearest on each side.
    screen : bool
        Whether to remove unmarked cloud and shadow from both series.
    self_check : bool
        Whether to score the method and baselines on each withheld fine date. Requires three fine
        dates, and does not affect the rasters.
    bands : str or list, optional
        Fine bands to fuse, as 1-based numbers, ranges or names.
    coarse_bands : str or list, optional
        The coarse band for each fine band, if they cannot be matched by name.
    mask_kind : str
        Encoding of the files named "cloudmask". By default it is inferred from their values.
    nodata : float or "none", optional
        Nodata value of the images, which replaces the declared one and detection.
    dates : str or pair of dates, optional
        Period of the STAC items to select, as "FIRST..LAST".
    max_cloud : float, optional
        Maximum cloud cover of the STAC items to select, in percent.
    area : path, GeoDataFrame, geometry or bounds, optional
        Area to which the outputs are cropped.
    pixel_size : float, optional
        Size of a fine pixel in metres, for images with no CRS.
    crs : CRS-like, optional
        CRS of images that have none.
    transform : Affine, optional
        Transform of fine NumPy arrays. Coarse arrays are taken to cover the same extent.
    zones : path, GeoDataFrame or geometry, optional
        Polygons for which zones.csv lists a time series.
    encoding : str, optional
        Text encoding of a `zones` Shapefile that declares none.
    device : str
        Device that runs `model`: "cpu", or with the [train] extra "cuda" or "mps".
    on_plan : callable, optional
        Called with a `ReportSection` that lists each date's references, before any is predicted.
    **options
        The execution options `workers`, `scheduler`, `block_size`, `overwrite` and `quiet`.

    Returns
    -------
    FusionResult
        The output files and the summary. `FusionResult.read_dataarray` returns all dates as one
        array with dimensions (time, band, y, x).

    Raises
    ------
    InputError
        If a parameter is invalid, the series cannot be matched, or no date can be predicted.
    OutputError
        If `out` cannot be written, or holds a result and `overwrite` is False.
    """
    return run_job(FusionJob(FusionParameters.from_arguments(locals())), out, **options)


@dataclass(frozen=True, eq=False)
class FusionInputs:
    """The opened inputs of a fusion job."""

    series: FusionSeries
    dates: list[datetime.date]
    model: Model | None
    zones: Zones | None


class FusionJob(Job[FusionParameters, FusionInputs, FusionProducts, FusionResult]):
    """The job that `fuse` runs."""

    name = "fuse"
    result_type = FusionResult

    def open_inputs(self) -> FusionInputs:
        parameters, model = self.parameters, None
        if parameters.model is not None:
            # ONNX Runtime is slow to import, and only this method uses it.
            from landlens.models.model import Model

            model = Model.open(parameters.model, "fusion", parameters.device)
        series = open_series(
            parameters.fine,
            parameters.coarse,
            bands=parameters.bands,
            coarse_bands=parameters.coarse_bands,
            mask_kind=parameters.mask_kind,
            area=parameters.area,
            crs=parameters.crs,
            transform=parameters.transform,
            pixel_size=parameters.pixel_size,
            select_model_bands=model.select_bands if model else None,
            include_context=True,
            **parameters.to_dict("nodata", "dates", "max_cloud"),
        )
        dates = _select_output_dates(parameters, series)
        zones = open_zones(parameters.zones, series.template.grid, parameters.encoding)
        return FusionInputs(series, dates, model, zones)

    def build_manifest(self, inputs: FusionInputs) -> JobManifest:
        parameters, model, area_mask = self.parameters, inputs.model, inputs.series.area_mask
        output_files = [name for date in inputs.dates for name in list_raster_names(date)]
        if inputs.zones is not None:
            output_files.append(ZONES_FILE)
        return JobManifest(
            inputs={
                **inputs.series.get_named_sources(),
                "area": area_mask.area_source if area_mask else None,
                "zones": parameters.zones,
            },
            settings={
                "method": parameters.method,
                "model": model.name if model else None,
                **parameters.to_dict(
                    "window", "ratio", "references", "every", "screen", "self_check"
                ),
                "model_sha256": model.fingerprint if model else None,
                "device": parameters.device if model else None,
                "dates": None if parameters.date is None else inputs.dates,
            },
            output_files=output_files,
        )

    def compute_products(self, context: JobContext, inputs: FusionInputs) -> FusionProducts:
        parameters, series, model = self.parameters, inputs.series, inputs.model
        method: FusionMethod
        if model:
            method = NeuralNetworkMethod(context, model=model)
        else:
            method = METHODS[parameters.method](context, parameters.window)
        requires_pairs = model is None or model.card.fusion_details.takes_pairs
        reference_set = ReferenceSet(
            context,
            series,
            parameters.ratio,
            requires_pairs=requires_pairs,
            screen=parameters.screen,
        )
        schedule = build_schedule(
            reference_set, inputs.dates, parameters.references, method.requires_two_references
        )
        if parameters.on_plan:
            parameters.on_plan(build_schedule_section(schedule))

        # The earliest fine image may have been rejected for its units, so a reference is used.
        template, references = series.template, reference_set.references
        encoding = OutputEncoding.from_source(references[0].fine.source, template.bands)
        scored_band_names = encoding.band_names if parameters.self_check else None
        calibration, self_check = run_holdouts(
            context, method, reference_set, parameters.references, scored_band_names
        )
        zonal_series = None
        if inputs.zones is not None:
            reflectance_scale = estimate_reflectance_scale(
                references[0].fine.sample, reference_set.unit_conversion.zero_reflectance
            )
            band_factors = calibration.error_model.band_factors
            zonal_series = ZonalTimeSeries(
                inputs.zones, encoding, template.bands, reflectance_scale, band_factors
            )
        renderer = PreviewRenderer(template, encoding, references)
        predictor = DatePredictor(
            context,
            method,
            calibration,
            series,
            reference_set.image_cache,
            encoding,
            renderer,
            zonal_series,
        )
        fused_dates, skipped = predictor.predict_dates(schedule)
        return FusionProducts(
            method_title=method.title,
            reference_set=reference_set,
            fused_dates=fused_dates,
            skipped=skipped,
            calibration=calibration,
            self_check=self_check,
            zonal_series=zonal_series,
            preview_caption=renderer.format_caption(),
        )

    def write_outputs(
        self, context: JobContext, inputs: FusionInputs, products: FusionProducts
    ) -> JobSummary:
        # `DatePredictor` has already staged the rasters and zones.csv, one date at a time.
        return build_summary(products)

    def build_report(
        self,
        context: JobContext,
        inputs: FusionInputs,
        products: FusionProducts,
        summary: JobSummary,
    ) -> ReportPage:
        return build_fusion_report(products, inputs.series.template.grid)


def _select_output_dates(parameters: FusionParameters, series: FusionSeries) -> list[datetime.date]:
    coarse_dates = [image.date for image in series.coarse]
    margin = datetime.timedelta(MAX_INTERVAL_DAYS)
    fine_dates = [
        image.date
        for image in series.fine
        if coarse_dates[0] - margin <= image.date <= coarse_dates[-1] + margin
    ]
    return select_dates(
        parameters.date, coarse_dates, step_days=parameters.every, required=fine_dates
    )
