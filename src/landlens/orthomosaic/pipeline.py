"""`make_mosaic`: from photos or a video to a georeferenced orthomosaic."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Unpack, cast

import numpy as np
from rasterio.crs import CRS

from landlens.array_types import Array
from landlens.engine.block_store import BlockStore
from landlens.errors import InputError
from landlens.geometry.crs import CRSLike, parse_crs
from landlens.geometry.grid import Grid, Window
from landlens.io.cog_writer import RasterStyle
from landlens.io.discovery.file_listing import VIDEO_SUFFIXES
from landlens.io.input_types import PathLike, RasterInput, VectorInput, is_path
from landlens.io.source import Source
from landlens.orthomosaic.compositing.exposure_compensation import fit_exposure_model
from landlens.orthomosaic.compositing.renderer import render_mosaic
from landlens.orthomosaic.compositing.seamlines import find_seamlines
from landlens.orthomosaic.compositing.warp_geometry import plan_surface_warp, plan_terrain_warp
from landlens.orthomosaic.inputs.flight_dataset import FlightDataset, open_flight_dataset
from landlens.orthomosaic.outputs import (
    DSM_FILE_NAME,
    DTM_FILE_NAME,
    ORTHO_FILE_NAME,
    MosaicResult,
)
from landlens.orthomosaic.parameters import MosaicParameters
from landlens.orthomosaic.reconstruction.scene_model import SceneModel, reconstruct_scene
from landlens.orthomosaic.report import MosaicReport
from landlens.orthomosaic.reprojection import reproject_grid
from landlens.orthomosaic.summary import MosaicStatistics
from landlens.orthomosaic.surface.dense_surface import (
    DenseSurface,
    SurfaceStatus,
    ThresholdMask,
    reconstruct_surface,
)
from landlens.parameters import RunOptions
from landlens.report.page import ReportPage
from landlens.workflow.job import Job, JobManifest, JobSummary
from landlens.workflow.job_context import JobContext
from landlens.workflow.job_runner import run_job


def make_mosaic(
    photos: RasterInput,
    out: PathLike | None = None,
    *,
    gcp: VectorInput | None = None,
    geo: VectorInput | None = None,
    order: int | None = None,
    check_points: str | Sequence[str] | None = None,
    pixel_size: float | None = None,
    out_crs: CRSLike | None = None,
    dsm: bool = True,
    deblur: bool = True,
    **options: Unpack[RunOptions],
) -> MosaicResult:
    """Create a true orthophoto and a surface model from drone photos or video.

    Parameters
    ----------
    photos : path, ndarray, DataArray or rasterio dataset
        A directory of photos or videos, a video with its .SRT file, or one image to rectify
        with `gcp`. Only that single image can be an in-memory object.
    out : path, optional
        The output directory. The default is a temporary directory that is deleted at exit.
    gcp : path or GeoDataFrame, optional
        Ground control: an OpenDroneMap gcp_list.txt, or surveyed points with the columns
        ``image_name``, ``pixel_x``, ``pixel_y`` and optionally ``label``. The default is the
        gcp_list.txt in `photos`, if there is one.
    geo : path or GeoDataFrame, optional
        Photo positions that override the GPS tags: an OpenDroneMap geo.txt, or points with the
        columns ``image_name`` and optionally ``horizontal_accuracy`` and ``vertical_accuracy`` in
        metres. The default is the geo.txt in `photos`, if there is one.
    order : {1, 2, 3}, optional
        Apply the ground control as a polynomial of this order. By default the control points
        enter the bundle adjustment; for one image, cross-validation selects the transform.
    check_points : str or sequence of str, optional
        Labels of points in `gcp`, as a list or separated by commas. They take no part in the
        fit, and their errors are reported.
    pixel_size : float, optional
        The output pixel size in metres. The default is the ground sample distance of the photos.
    out_crs : str or CRS, optional
        The CRS of the rasters. The default is that of the ground control if it is true to scale,
        and otherwise the UTM zone.
    dsm : bool, default True
        Compute ``dsm.tif`` and ``dtm.tif``, and project the photos onto that surface. If false,
        they are draped on smooth terrain, which is faster but leaves roofs leaning.
    deblur : bool, default True
        Remove motion blur where speed and exposure time predict it and the image confirms it.
    **options
        The execution options `workers`, `scheduler`, `block_size`, `overwrite` and `quiet`.

    Returns
    -------
    MosaicResult
        The rasters, the report, and the photo counts, residuals and uncertainties.

    Raises
    ------
    InputError
        If a parameter is invalid, no photo is usable, or the matches, GPS positions and ground
        control are inconsistent.
    OutputError
        If the outputs cannot be written to `out`.
    """
    parameters = MosaicParameters.from_arguments(locals())
    if not is_path(photos) or (gcp is not None and _is_image_file(Path(photos))):
        # Imported here, because a flight does not need the raster readers.
        from landlens.orthomosaic.rectification import RectificationJob

        return run_job(RectificationJob(parameters), out, **options)
    return run_job(MosaicJob(parameters), out, **options)


@dataclass(frozen=True, eq=False)
class Orthomosaic:
    """A rendered mosaic and the geometry that produced it."""

    scene: SceneModel
    surface: DenseSurface | None
    # Red, green, blue and alpha.
    store: BlockStore
    report: MosaicReport

    @property
    def source(self) -> Source:
        """The RGB bands, masked by the alpha band."""
        rgba = self.store.as_source()
        bands = tuple(
            replace(band, name=name)
            for band, name in zip(rgba.bands[:3], ("red", "green", "blue"), strict=True)
        )
        rgb = replace(rgba, name=str(self.report.input_path), bands=bands)
        return rgb.add_mask(ThresholdMask(rgba.take_bands([3]), 254))

    @property
    def observed_surface(self) -> Source:
        """The surface model, without the wide gaps that are filled from the terrain."""
        assert self.surface is not None
        offset = self.scene.georeferencing.elevation_offset
        return self.surface.get_source(0, offset, SurfaceStatus.FILLED)


@dataclass(frozen=True, eq=False)
class MosaicBuilder:
    """The mosaic as a stage of a job: `MosaicJob`, or building measurement from photos."""

    flight: FlightDataset
    order: int | None = None
    pixel_size: float | None = None
    deblur: bool = True
    dsm: bool = True
    out_crs: CRS | None = None

    def __post_init__(self) -> None:
        if self.order is not None and self.flight.control_list is None:
            raise InputError("`order` applies to the ground control polynomial. Set `gcp` too.")

    @property
    def settings(self) -> dict[str, Any]:
        control_list = self.flight.control_list
        return {
            "order": self.order,
            "check_points": sorted(control_list.check_labels) if control_list else [],
            "out_crs": None if self.out_crs is None else self.out_crs.to_string(),
            "dsm": self.dsm,
            "pixel_size": self.pixel_size,
            "deblur": self.deblur,
            "photo_files": self.flight.compute_fingerprint(),
        }

    @property
    def output_files(self) -> list[str]:
        return [ORTHO_FILE_NAME, DSM_FILE_NAME, DTM_FILE_NAME] if self.dsm else [ORTHO_FILE_NAME]

    def build_mosaic(self, context: JobContext) -> Orthomosaic:
        """Reconstruct and render the mosaic, and stage its rasters."""
        scene = reconstruct_scene(context, self.flight, self.pixel_size, self.order, self.out_crs)
        output_grid = reproject_grid(scene.grid, self.out_crs)
        exposure = fit_exposure_model(scene)
        seamlines = find_seamlines(scene, exposure, context.quiet)
        if surface := reconstruct_surface(context, scene, exposure) if self.dsm else None:
            plan = plan_surface_warp(context, scene, seamlines, surface)
        else:
            plan = plan_terrain_warp(scene, seamlines)
        store, blur_lengths = render_mosaic(context, scene, plan, exposure, self.deblur)
        statistics = MosaicStatistics(scene, seamlines, blur_lengths, surface, output_grid)
        mosaic = Orthomosaic(
            scene, surface, store, MosaicReport(self.flight.path, statistics, store)
        )
        _write_rasters(context, mosaic, output_grid)
        return mosaic


class MosaicJob(Job[MosaicParameters, MosaicBuilder, Orthomosaic, MosaicResult]):
    """The variant of `make_mosaic` for a flight."""

    name = "mosaic"
    result_type = MosaicResult

    def open_inputs(self) -> MosaicBuilder:
        parameters = self.parameters
        path = cast(PathLike, parameters.photos)
        flight = open_flight_dataset(path, parameters.gcp, parameters.geo, parameters.check_points)
        out_crs = None if parameters.out_crs is None else parse_crs(parameters.out_crs)
        options = parameters.to_dict("order", "pixel_size", "deblur", "dsm")
        return MosaicBuilder(flight, out_crs=out_crs, **options)

    def build_manifest(self, inputs: MosaicBuilder) -> JobManifest:
        return JobManifest(inputs.flight.input_paths, inputs.settings, inputs.output_files)

    def compute_products(self, context: JobContext, inputs: MosaicBuilder) -> Orthomosaic:
        return inputs.build_mosaic(context)

    def write_outputs(
        self, context: JobContext, inputs: MosaicBuilder, products: Orthomosaic
    ) -> JobSummary:
        return JobSummary(metrics=products.report.build_summary())

    def build_report(
        self, context: JobContext, inputs: MosaicBuilder, products: Orthomosaic, summary: JobSummary
    ) -> ReportPage:
        return products.report.build_page()


def _write_rasters(context: JobContext, mosaic: Orthomosaic, grid: Grid) -> None:
    if grid is mosaic.scene.grid:
        context.write_block_store(ORTHO_FILE_NAME, mosaic.store, RasterStyle(is_rgb=True))
    else:
        read = partial(_read_rgba, mosaic.source, grid)
        context.write_raster(ORTHO_FILE_NAME, grid, read, RasterStyle(is_rgb=True))
    if surface := mosaic.surface:
        grid, offset = (
            grid.downsample(surface.cell_size),
            mosaic.scene.georeferencing.elevation_offset,
        )
        style = RasterStyle(np.nan, ["elevation"], is_high_entropy=True, units=["m"])
        for band_index, name in enumerate((DSM_FILE_NAME, DTM_FILE_NAME)):
            source = surface.get_source(band_index, offset, SurfaceStatus.LEVELLED)
            context.write_raster(name, grid, partial(_read_elevations, source, grid), style)


def _read_rgba(source: Source, grid: Grid, window: Window) -> Array:
    values, valid = source.read(grid, window, "cubic")
    return np.rint([*values * valid, 255 * valid]).clip(0, 255).astype(np.uint8)


def _read_elevations(source: Source, grid: Grid, window: Window) -> Array:
    (elevations,), valid = source.read(grid, window, "nearest")
    return np.where(valid, elevations, np.float32(np.nan))


def _is_image_file(path: Path) -> bool:
    return path.is_file() and path.suffix.lower() not in VIDEO_SUFFIXES
