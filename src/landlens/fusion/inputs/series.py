"""Opening the fine and the coarse series on one grid, with corresponding bands."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import cast

import numpy as np

from landlens.errors import InputError
from landlens.fusion.inputs.band_selection import (
    apply_band_selection,
    build_substitution_warnings,
    match_template_bands,
    select_common_bands,
)
from landlens.fusion.inputs.composites import redate_composites
from landlens.fusion.inputs.extent import (
    compute_context_grid,
    compute_covered_window,
    compute_fine_grid,
)
from landlens.geometry.crs import CRSLike
from landlens.geometry.extent import compute_overlap_window
from landlens.geometry.grid import Grid, Window
from landlens.io.area_of_interest import AreaMask, crop_to_area
from landlens.io.discovery.dated_images import DatedImage, open_dated_images
from landlens.io.discovery.time_series import SeriesInput, SkippedItem
from landlens.io.gdal.file_backend import FileBackend
from landlens.io.input_types import AreaInput, DateRange, TransformLike
from landlens.io.reader import open_source
from landlens.io.source import BandSelection, Source, align_source
from landlens.parameters import MaskKind


@dataclass(frozen=True, eq=False)
class FusionSeries:
    """The opened inputs of a fusion job."""

    # The earliest fine image, with the grid and the bands of the outputs.
    template: Source
    # The grid on which methods are fitted. It may extend beyond the outputs.
    grid: Grid
    # The windows of `grid` that the outputs and the coarse images occupy.
    output_window: Window
    covered_window: Window
    area_mask: AreaMask | None
    fine: list[DatedImage]
    coarse: list[DatedImage]
    skipped: list[SkippedItem]
    warnings: list[str]
    has_explicit_coarse_bands: bool

    def get_named_sources(self) -> dict[str, Source]:
        """Return every source by a name such as "fine 2020-06-01" or "coarse 2020-06-01 (2)"."""
        return {
            f"{role} {image.date}" + (f" ({number})" if number > 1 else ""): source
            for role, images in (("fine", self.fine), ("coarse", self.coarse))
            for image in images
            for number, source in enumerate(image.sources, 1)
        }


def open_series(
    fine: SeriesInput,
    coarse: SeriesInput,
    *,
    bands: BandSelection | None,
    coarse_bands: BandSelection | None,
    mask_kind: MaskKind,
    area: AreaInput | None,
    crs: CRSLike | None,
    pixel_size: float | None,
    select_model_bands: Callable[[Source], Source] | None,
    include_context: bool,
    transform: TransformLike | None = None,
    nodata: float | str | None = None,
    dates: DateRange | None = None,
    max_cloud: float | None = None,
) -> FusionSeries:
    """Open and align both series. Other parameters are as in `landlens.fuse`.

    Parameters
    ----------
    select_model_bands
        Selects the bands that a model requires from a fine image.
    include_context
        If True, the analysis grid includes the surroundings of `area`. If False, the fine pixels
        outside `area` are nodata.
    """
    open_images = partial(
        open_dated_images, nodata=nodata, dates=dates, max_cloud=max_cloud, area=area
    )
    fine_images, fine_skipped = open_images(fine, "fine", mask_kind)
    coarse_images, coarse_skipped = open_images(coarse, "coarse", mask_kind)
    _validate_distinct_inputs(fine_images, coarse_images)
    first_source = fine_images[0].source
    first_selection = open_source(first_source, bands=bands)
    select_bands = partial(apply_band_selection, template=first_selection, bands=bands)
    georeference = partial(open_source, crs=crs, transform=transform, pixel_size=pixel_size)
    fine_images = [
        image.map_sources(select_bands).map_sources(georeference) for image in fine_images
    ]

    fine_sources = [source for image in fine_images for source in image.sources]
    full_template = select_common_bands(fine_sources) if bands is None else fine_sources[0]
    if select_model_bands:
        full_template = select_model_bands(full_template)
    full_grid = compute_fine_grid(fine_images, include_all_dates=area is not None)
    full_template = replace(full_template, grid=full_grid)
    template = crop_to_area(full_template, area)
    area_mask = None if area is None else cast(AreaMask, template.masks[-1])

    def prepare_fine(source: Source) -> Source:
        source = align_source(source, full_grid, full_template.name)
        by_name = bands is None or select_model_bands is not None
        source = match_template_bands(source, full_template, "bands", by_name=by_name)
        return source.add_mask(area_mask) if area_mask and not include_context else source

    def prepare_coarse(source: Source) -> Source:
        # `transform` describes the fine arrays. Coarse arrays then take their position from them.
        coarse_crs = crs if transform is None or source.grid.is_georeferenced else None
        source = open_source(_mask_saturated_values(source), bands=coarse_bands, crs=coarse_crs)
        if coarse_bands is None:
            source = _repeat_fine_selection(source, first_source, full_template)
        by_name = coarse_bands is None
        source = match_template_bands(source, full_template, "coarse_bands", by_name=by_name)
        return _align_coarse_source(source, full_template)

    coarse_images, warnings = redate_composites(coarse_images, template.grid)
    fine_images, fine_disjoint = _prepare_overlapping(fine_images, "fine", template, prepare_fine)
    coarse_images, coarse_disjoint = _prepare_overlapping(
        coarse_images, "coarse", template, prepare_coarse
    )
    warnings += build_substitution_warnings(coarse_images[0].source, template)
    if bands is None and not select_model_bands and template.band_count < first_source.band_count:
        warnings.append("Only the bands that every fine image has are fused.")
    grid, output_window = template.grid, template.grid.window
    if area_mask and include_context:
        grid, output_window = compute_context_grid(template.grid, full_grid)
    return FusionSeries(
        template=template,
        grid=grid,
        output_window=output_window,
        covered_window=compute_covered_window(coarse_images, grid),
        area_mask=area_mask,
        fine=fine_images,
        coarse=coarse_images,
        skipped=[*fine_skipped, *coarse_skipped, *fine_disjoint, *coarse_disjoint],
        warnings=warnings,
        has_explicit_coarse_bands=coarse_bands is not None,
    )


def _validate_distinct_inputs(fine: list[DatedImage], coarse: list[DatedImage]) -> None:
    coarse_keys = {(source.name, source.bands) for image in coarse for source in image.sources}
    for source in (image.source for image in fine):
        if source.files and (source.name, source.bands) in coarse_keys:
            raise InputError(
                f"{source.name} is in both `fine` and `coarse`. "
                'Separate the series with patterns, such as "DIRECTORY/fine*".'
            )


def _mask_saturated_values(source: Source) -> Source:
    """Treat the maximum of a 16-bit type as nodata: one such coarse pixel would dominate a fit."""
    backends = (
        replace(backend, nodata=np.iinfo(backend.dtype).max)
        if isinstance(backend, FileBackend)
        and backend.nodata is None
        and backend.dtype.endswith("int16")
        else backend
        for backend in source.backends
    )
    return replace(source, backends=tuple(backends))


def _repeat_fine_selection(coarse: Source, fine: Source, template: Source) -> Source:
    """Select the band positions that `template` has in `fine`, if names cannot be matched."""
    has_names = all(band.name for band in template.bands) and any(
        band.name for band in coarse.bands
    )
    if not has_names and coarse.band_count == fine.band_count >= template.band_count:
        return coarse.take_bands([fine.bands.index(band) for band in template.bands])
    return coarse


def _prepare_overlapping(
    images: list[DatedImage], parameter: str, template: Source, prepare: Callable[[Source], Source]
) -> tuple[list[DatedImage], list[SkippedItem]]:
    """Apply `prepare` to the sources that overlap `template`, and skip dates that have none."""

    def overlaps_template(source: Source) -> bool:
        if not (source.grid.is_georeferenced and template.grid.is_georeferenced):
            return True
        return bool(compute_overlap_window(source.grid, template.grid).size)

    prepared_images, skipped = [], []
    for image in images:
        if sources := tuple(map(prepare, filter(overlaps_template, image.sources))):
            prepared_images.append(replace(image, sources=sources))
        else:
            reason = f"does not overlap {template.short_name}"
            skipped.append(SkippedItem(f"{parameter} {image.date}", reason))
    if not prepared_images:
        raise InputError(
            f"No image in `{parameter}` overlaps {template.name}. Check that they cover the same "
            "site, and check the CRS of each with landlens info."
        )
    return prepared_images, skipped


def _align_coarse_source(coarse: Source, fine: Source) -> Source:
    """Align `coarse` with `fine`. Without georeferencing, both are assumed to have one extent."""
    fine_grid, coarse_grid = fine.grid, coarse.grid
    are_georeferenced = fine_grid.is_georeferenced and coarse_grid.is_georeferenced
    if not are_georeferenced and coarse_grid.width < fine_grid.width:
        sizes = list(zip(fine_grid.shape, coarse_grid.shape, strict=True))
        nearest_ratio = round(fine_grid.width / coarse_grid.width)
        for ratio in (nearest_ratio, nearest_ratio + 1, nearest_ratio + 2):
            # The last coarse row and column may extend beyond the fine image, or be missing.
            if all(
                abs(coarse_size * ratio - fine_size) < ratio for fine_size, coarse_size in sizes
            ):
                grid = fine_grid.downsample(ratio)
                grid = replace(grid, height=coarse_grid.height, width=coarse_grid.width)
                return coarse.assign_grid(grid)
        if abs(coarse_grid.height - fine_grid.height * coarse_grid.width / fine_grid.width) <= 1:
            y_factor, x_factor = (fine_size / coarse_size for fine_size, coarse_size in sizes)
            return coarse.assign_grid(fine_grid.downsample(x_factor, y_factor))
    return align_source(coarse, fine_grid, fine.name)
