"""The restoration job: deblur, dehaze and equalise an image, in that order."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, Unpack

import numpy as np

from landlens.array_types import Array
from landlens.engine.blocks import Block, BlockResult, compute_thumbnail_step
from landlens.errors import InputError
from landlens.geometry.crs import CRSLike
from landlens.geometry.grid import Window
from landlens.io.area_of_interest import crop_to_area
from landlens.io.backend import Pixels
from landlens.io.formats.palette import expand_palette
from landlens.io.input_types import AreaInput, PathLike, RasterInput, TransformLike
from landlens.io.reader import open_source
from landlens.io.source import BandSelection, Source
from landlens.parameters import RunOptions
from landlens.report.page import ReportPage
from landlens.restoration.filters.colour_equalisation import ColourEqualiser
from landlens.restoration.filters.deblur import (
    MotionBlur,
    compute_halo,
    estimate_source_blur,
    remove_blur,
)
from landlens.restoration.filters.dehaze import HazeModel
from landlens.restoration.outputs import (
    RESTORED_FILE,
    RestorationProducts,
    RestorationResult,
    build_metrics,
    has_integer_output,
    write_restored_raster,
)
from landlens.restoration.parameters import RestorationParameters
from landlens.restoration.report import build_restoration_report
from landlens.workflow.job import Job, JobManifest, JobSummary
from landlens.workflow.job_context import JobContext
from landlens.workflow.job_runner import run_job

# Values above this multiple of the 99th percentile are specular highlights.
_HIGHLIGHT_FACTOR = 4

PixelFilter = Callable[[Array, Window], Array]


def restore(
    image: RasterInput,
    out: PathLike | None = None,
    *,
    dehaze: bool = False,
    enhance: bool = False,
    deblur: bool = False,
    blur_length: float | None = None,
    blur_angle: float | None = None,
    bands: BandSelection | None = None,
    area: AreaInput | None = None,
    pixel_size: float | None = None,
    crs: CRSLike | None = None,
    transform: TransformLike | None = None,
    **options: Unpack[RunOptions],
) -> RestorationResult:
    """Remove motion blur and haze from an image, and equalise its colour.

    If no step is selected, haze is removed.

    Parameters
    ----------
    image : path, array, DataArray, Dataset or rasterio dataset
        A colour or greyscale image. Of more than three bands, red, green and blue are used.
    out : path, optional
        Output directory. Defaults to a temporary one, deleted when Python exits.
    dehaze : bool
        Remove haze. An image without haze is left unchanged.
    enhance : bool
        Apply automatic colour equalisation.
    deblur : bool
        Remove motion blur. Implied by `blur_length` and `blur_angle`.
    blur_length : float, optional
        Length of the blur in pixels, in [0, 40]. Estimated by default.
    blur_angle : float, optional
        Direction of the blur in degrees, anticlockwise from the x axis. Estimated by default.
    bands : str or sequence, optional
        Bands to use: 1-based numbers, ranges or names.
    area : path, GeoDataFrame, geometry or bounds, optional
        Process only this area.
    pixel_size : float, optional
        Pixel size in metres, for an image with no CRS.
    crs : str or CRS, optional
        CRS of an image that has none.
    transform : Affine, optional
        Affine transform of an image that has none, such as a NumPy array.
    **options
        Execution options: `workers`, `scheduler`, `block_size`, `overwrite` and `quiet`.

    Returns
    -------
    RestorationResult
        The estimated haze and blur, and access to restored.tif.

    Raises
    ------
    InputError
        If a parameter is out of range, or `image` is unreadable or has no valid pixels.
    OutputError
        If `out` cannot be written, or holds a result and `overwrite` is False.
    """
    return run_job(RestorationJob(RestorationParameters.from_arguments(locals())), out, **options)


class RestorationInputs(NamedTuple):
    """The one or three bands to restore, and the warnings from selecting them."""

    source: Source
    warnings: list[str]


class RestorationJob(
    Job[RestorationParameters, RestorationInputs, RestorationProducts, RestorationResult]
):
    """The steps of `restore`."""

    name = "restore"
    result_type = RestorationResult

    def open_inputs(self) -> RestorationInputs:
        parameters = self.parameters
        image = open_source(
            parameters.image, **parameters.to_dict("bands", "crs", "transform", "pixel_size")
        )
        image = crop_to_area(expand_palette(image), parameters.area)
        source = image.take_bands(image.get_rgb_indices() if image.band_count >= 3 else [0])
        warnings = []
        if source.band_count < image.band_count:
            numbers = ", ".join(str(image.bands.index(band) + 1) for band in source.bands)
            warnings.append(
                f"Of {image.band_count} bands, the result holds {numbers}. "
                "Select others with `bands`."
            )
        return RestorationInputs(source, warnings)

    def build_manifest(self, inputs: RestorationInputs) -> JobManifest:
        settings = self.parameters.steps | self.parameters.to_dict("blur_length", "blur_angle")
        return JobManifest({"image": inputs.source}, settings, [RESTORED_FILE])

    def compute_products(
        self, context: JobContext, inputs: RestorationInputs
    ) -> RestorationProducts:
        parameters, steps, source = self.parameters, self.parameters.steps, inputs.source
        thumbnail = context.read_thumbnail(source)
        _validate_thumbnail(source, thumbnail, steps["dehaze"] or steps["enhance"])
        white_level = _estimate_white_level(source, thumbnail)
        step = compute_thumbnail_step(source.grid)

        blur = haze = None
        filters: list[PixelFilter] = []
        if steps["deblur"]:
            blur = estimate_source_blur(
                context, source, parameters.blur_length, parameters.blur_angle
            )
        if steps["dehaze"]:
            # Highlights would be mistaken for the atmospheric light.
            masked_thumbnail = np.where(thumbnail > white_level, np.nan, thumbnail)
            if haze := HazeModel.fit(masked_thumbnail, white_level, step):
                filters.append(haze)
        if steps["enhance"]:
            window = Window(0, 0, *thumbnail.shape[1:])
            dehazed = haze(thumbnail, window, step) if haze else thumbnail
            filters.append(ColourEqualiser.fit(dehazed, white_level, step))

        max_value = white_level if steps["enhance"] else None
        restored = context.map_blocks(
            "Restoring",
            partial(_restore_block, source, blur, filters, max_value),
            source.grid,
            halo=compute_halo(blur) if blur else 0,
            sources=[source],
        )
        return RestorationProducts(restored, thumbnail, white_level, haze, blur)

    def write_outputs(
        self, context: JobContext, inputs: RestorationInputs, products: RestorationProducts
    ) -> JobSummary:
        write_restored_raster(context, inputs.source, products.restored)
        return JobSummary(build_metrics(products))

    def build_report(
        self,
        context: JobContext,
        inputs: RestorationInputs,
        products: RestorationProducts,
        summary: JobSummary,
    ) -> ReportPage:
        steps = self.parameters.steps
        return build_restoration_report(inputs.source, steps, products, inputs.warnings)


def _validate_thumbnail(source: Source, thumbnail: Array, requires_radiance: bool) -> None:
    if np.isnan(thumbnail).all():
        raise InputError(
            f"Every pixel of {source.name} is nodata. See `landlens info`.", parameter="image"
        )
    if requires_radiance and np.nanmedian(thumbnail) < 0:
        raise InputError(
            f"{source.name} has a negative median; `dehaze` and `enhance` require non-negative "
            "radiance or reflectance.",
            parameter="image",
        )


def _estimate_white_level(source: Source, thumbnail: Array) -> float:
    """Return the maximum of an 8- or 16-bit photo's range, else the largest non-highlight value."""
    values = thumbnail[np.isfinite(thumbnail)]
    if not source.is_scaled and (
        source.dtype == np.uint8 or (1 < values.max() <= 255 and not (values % 1).any())
    ):
        return 255
    values = values[values <= _HIGHLIGHT_FACTOR * abs(np.quantile(values, 0.99))]
    max_value = float(np.quantile(values, 0.9999))
    # Sensors record at most 14 bits, so larger values were stretched to the full 16-bit range.
    is_stretched = source.dtype == np.uint16 and not source.is_scaled and max_value >= 2**14
    return 65535 if is_stretched else max(max_value, 1e-9)


def _restore_block(
    source: Source,
    blur: MotionBlur | None,
    filters: Sequence[PixelFilter],
    max_value: float | None,
    block: Block,
) -> BlockResult:
    """Return the restored bands in the output data type, followed by the validity mask."""
    values, valid = block.read(source)
    if blur:
        values = remove_blur(values, valid, blur)
    values, valid = block.crop_halo(values), block.crop_halo(valid)
    for apply_filter in filters:
        values = apply_filter(values, block.window)
    if max_value is not None:
        values = values.clip(0, max_value)
    if has_integer_output(source):
        values = (values + 0.5).clip(0, np.iinfo(source.dtype).max).astype(source.dtype)
    planes = np.concatenate([values, valid[None]], dtype=values.dtype)
    return BlockResult(planes, {"nodata": (~valid).sum()}, {"restored": Pixels(values, valid)})
