"""Georeferencing of a single image, in any format, from its ground control points."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress
from pathlib import Path

import numpy as np
from rasterio.crs import CRS

from landlens.array_types import Array
from landlens.engine.block_store import BlockStore
from landlens.engine.blocks import Block, BlockResult
from landlens.errors import InputError, format_list
from landlens.geometry.crs import LONLAT, parse_crs, transform_points
from landlens.geometry.grid import Grid
from landlens.geometry.local_frame import LocalFrame
from landlens.io.cog_writer import RasterStyle
from landlens.io.input_types import is_path
from landlens.io.reader import open_source
from landlens.io.source import Source
from landlens.orthomosaic.control_report import (
    build_check_metric,
    build_check_section,
    build_control_markers,
    build_control_metric,
    build_control_section,
    build_control_warnings,
    build_pixel_size_metric,
)
from landlens.orthomosaic.inputs.survey_points import (
    ControlList,
    ControlMark,
    PhotoNameIndex,
    read_control_list,
)
from landlens.orthomosaic.outputs import (
    ORTHO_FILE_NAME,
    MosaicResult,
)
from landlens.orthomosaic.parameters import MosaicParameters
from landlens.orthomosaic.reconstruction.ground_control import (
    CheckPoint,
    ControlFit,
    PolynomialTransform,
    fit_ground_control,
    summarise_check_points,
)
from landlens.orthomosaic.reconstruction.scene_model import create_output_grid
from landlens.orthomosaic.reprojection import reproject_grid
from landlens.orthomosaic.summary import summarise_control, summarise_grid
from landlens.report.images import compute_scale_bar, render_preview
from landlens.report.page import ImageViewer, ReportPage
from landlens.workflow.job import Job, JobManifest, JobSummary
from landlens.workflow.job_context import JobContext

_THUMBNAIL_NAME = "image"


@dataclass(frozen=True, eq=False)
class RectificationInputs:
    """An image, its fitted transform into `frame`, and the output grid."""

    image: Source
    frame: LocalFrame
    control_fit: ControlFit
    check_points: Sequence[CheckPoint]
    grid: Grid
    pixel_size_m: float

    @property
    def is_rgb(self) -> bool:
        image = self.image
        return image.band_count == 3 and image.dtype == np.uint8 and not image.is_scaled


class RectificationJob(Job[MosaicParameters, RectificationInputs, BlockStore, MosaicResult]):
    """The variant of `make_mosaic` for one image with ground control."""

    name = "mosaic"
    result_type = MosaicResult

    def open_inputs(self) -> RectificationInputs:
        parameters = self.parameters
        if parameters.gcp is None:
            raise InputError(
                "`photos` is not a path, so it is one image and requires ground control. Set `gcp`."
            )
        if parameters.geo is not None:
            raise InputError("`gcp` and `geo` are mutually exclusive for one image. Set only one.")
        image, control_list = open_source(parameters.photos), read_control_list(parameters.gcp)
        if parameters.check_points is not None:
            control_list = control_list.reserve_check_points(parameters.check_points)
        file_name = Path(parameters.photos).name if is_path(parameters.photos) else None
        marks = _select_marks(control_list, file_name)
        height, width = image.grid.shape
        for mark in marks:
            control_list.validate_mark(mark, width, height)

        crs = control_list.crs
        out_crs = None if parameters.out_crs is None else parse_crs(parameters.out_crs)
        xs, ys, columns, rows = np.array([(m.x, m.y, m.pixel_x, m.pixel_y) for m in marks]).T
        frame = LocalFrame.from_lonlat(*transform_points(xs, ys, crs, LONLAT), out_crs or crs)
        observed, surveyed = columns - 1j * rows, frame.to_local(xs, ys, crs)
        boundary = np.conj([1, 1j] @ np.array(Grid.from_shape(height, width).sample_boundary()))
        distance_m = np.median(abs(surveyed - surveyed[0]))
        distance_px = max(np.median(abs(observed - observed[0])), 1)
        is_check = np.array([mark.label in control_list.check_labels for mark in marks])
        if is_check.all():
            raise InputError("`check_points` names every point. Keep at least two control points.")
        fit = fit_ground_control(
            list(compress(marks, ~is_check)),
            observed[~is_check],
            surveyed[~is_check],
            boundary,
            order=parameters.order,
            pixel_size_m=float(distance_m / distance_px),
            has_gps=False,
        )
        grid = create_output_grid(
            fit.transform.apply_forward(boundary),
            frame,
            fit.transform.compute_length_scale(boundary),
            parameters.pixel_size,
        )
        errors = (surveyed - fit.transform.apply_forward(observed))[is_check]
        check_points = summarise_check_points(
            list(compress(marks, is_check)), errors, np.full(len(errors), np.nan)
        )
        output_grid = reproject_grid(grid, out_crs)
        return RectificationInputs(image, frame, fit, check_points, output_grid, grid.transform.a)

    def build_manifest(self, inputs: RectificationInputs) -> JobManifest:
        return JobManifest(
            inputs={"image": inputs.image, "ground_control": self.parameters.gcp},
            settings=self.parameters.to_dict("order", "pixel_size", "check_points")
            | {"out_crs": None if self.parameters.out_crs is None else str(inputs.grid.crs)},
            output_files=[ORTHO_FILE_NAME],
        )

    def compute_products(self, context: JobContext, inputs: RectificationInputs) -> BlockStore:
        image, grid = inputs.image, inputs.grid
        geolocator = _PolynomialGeolocator(inputs.frame, inputs.control_fit.transform)
        backends = tuple(replace(backend, geolocator=geolocator) for backend in image.backends)
        georeferenced = replace(image, grid=grid, backends=backends)
        resample = partial(_resample_block, georeferenced, inputs.is_rgb)
        return context.map_blocks("Rectifying", resample, grid, sources=[image])

    def write_outputs(
        self, context: JobContext, inputs: RectificationInputs, products: BlockStore
    ) -> JobSummary:
        labels = [band.label for band in inputs.image.bands]
        style = RasterStyle(is_rgb=True) if inputs.is_rgb else RasterStyle(np.nan, labels)
        context.write_block_store(ORTHO_FILE_NAME, products, style)
        counts = {"photos_used": 1, "photos_total": 1}
        return JobSummary(
            metrics=counts
            | summarise_grid(inputs.grid, inputs.pixel_size_m)
            | summarise_control(inputs.control_fit, inputs.check_points)
        )

    def build_report(
        self,
        context: JobContext,
        inputs: RectificationInputs,
        products: BlockStore,
        summary: JobSummary,
    ) -> ReportPage:
        fit, grid = inputs.control_fit, inputs.grid
        viewer = ImageViewer(
            [render_preview("Rectified", products.read_thumbnail(_THUMBNAIL_NAME))],
            markers=build_control_markers(fit, grid, inputs.frame),
            scale_bar=compute_scale_bar(grid),
        )
        key_metrics = [
            build_control_metric(fit),
            build_pixel_size_metric(grid, inputs.pixel_size_m),
        ]
        sections = [build_control_section(fit)]
        if inputs.check_points:
            key_metrics.append(build_check_metric(inputs.check_points))
            sections.insert(0, build_check_section(inputs.check_points))
        return ReportPage(
            "Rectified image",
            inputs.image.short_name,
            key_metrics=key_metrics,
            warnings=build_control_warnings(fit),
            viewer=viewer,
            sections=sections,
        )


@dataclass(frozen=True, eq=False)
class _PolynomialGeolocator:
    frame: LocalFrame
    transform: PolynomialTransform

    @property
    def crs(self) -> CRS:
        return self.frame.crs

    def to_map(self, cols: Array, rows: Array) -> tuple[Array, Array]:
        return self.frame.to_map(self.transform.apply_forward(cols - 1j * rows))

    def to_pixels(self, xs: Array, ys: Array) -> tuple[Array, Array]:
        targets = self.frame.to_local(xs, ys, None)
        positions = self.transform.apply_inverse(targets)
        # Outside the image, a nonlinear transform can have no inverse.
        has_converged = abs(self.transform.apply_forward(positions) - targets) < 1e-3
        return np.where(has_converged, positions.real, np.nan), -positions.imag


def _select_marks(control_list: ControlList, file_name: str | None) -> list[ControlMark]:
    """Return the marks in `file_name`. An in-memory image has no name, so it takes all marks."""
    if file_name is None:
        image_names = sorted({mark.image_name for mark in control_list.marks})
        if len(image_names) > 1:
            raise InputError(
                "`gcp` must refer to one image when `photos` is not a path; got "
                f"{format_list(image_names)}."
            )
        return list(control_list.marks)
    name_index = PhotoNameIndex([file_name])
    marks = [
        mark for mark in control_list.marks if name_index.find_index(mark.image_name) is not None
    ]
    if not marks:
        raise InputError(f"{control_list.name} has no mark in {file_name}. Check its image names.")
    return marks


def _resample_block(image: Source, is_rgb: bool, block: Block) -> BlockResult:
    values, valid = pixels = block.read(image)
    if is_rgb:
        alpha = np.where(valid, np.float32(255), np.float32(0))
        values = np.rint([*values, alpha]).astype(np.uint8)
    else:
        values = np.where(valid, values, np.float32(np.nan))
    thumbnail = block.extract_thumbnail(pixels, image.get_rgb_indices())
    return BlockResult(values, thumbnails={_THUMBNAIL_NAME: thumbnail})
