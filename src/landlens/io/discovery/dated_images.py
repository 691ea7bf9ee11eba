"""Opening the inputs of each date of a time series as one masked image."""

from __future__ import annotations

import datetime
import os
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import combinations

import numpy as np

from landlens.array_types import Array
from landlens.errors import InputError
from landlens.geometry.grid import Grid, Window
from landlens.io.discovery.dates import parse_date_range, search_date
from landlens.io.discovery.quality_files import (
    MaskFileIndex,
    apply_mask_files,
    get_product_key,
    is_mask_file,
)
from landlens.io.discovery.time_series import SeriesInput, SkippedItem, list_series
from landlens.io.gdal.dataset_pool import is_url
from landlens.io.input_types import AreaInput, DateRange
from landlens.io.nodata.empty_bands import remove_unshared_bands
from landlens.io.nodata.override import override_nodata
from landlens.io.products.deliveries import find_band_files, remove_companion_files
from landlens.io.products.files import RESOLUTION_DIRECTORY_PATTERN, ProductFile, is_archive
from landlens.io.products.scenes import open_band_files, parse_layer_files
from landlens.io.reader import open_source, select_initial_bands, select_stac_items
from landlens.io.resampling import Resampling
from landlens.io.source import Source
from landlens.parameters import MaskKind

_DAY_OF_YEAR_PATTERN = re.compile(r"day[_ ]?of[_ ]?(the[_ ])?year", re.IGNORECASE)


@dataclass(frozen=True, eq=False)
class DatedImage:
    """The sources of one date, such as adjacent tiles. A pixel comes from the first valid one."""

    date: datetime.date
    sources: tuple[Source, ...]

    @property
    def source(self) -> Source:
        return self.sources[0]

    def read(self, grid: Grid, window: Window, resampling: Resampling = "bilinear") -> Array:
        """Read float32 values, with NaN for nodata and for every pixel outside `grid`."""
        inner_window = window.intersect(grid.window)
        if inner_window == window:
            return self._read_mosaic(grid, window, resampling)
        values = np.full((self.source.band_count, *window.shape), np.nan, np.float32)
        if inner_window.size:
            slices = inner_window.to_slices(window)
            values[:, *slices] = self._read_mosaic(grid, inner_window, resampling)
        return values

    def map_sources(self, function: Callable[[Source], Source]) -> DatedImage:
        """Return a copy with `function` applied to each source."""
        return replace(self, sources=tuple(map(function, self.sources)))

    def _read_mosaic(self, grid: Grid, window: Window, resampling: Resampling) -> Array:
        values, valid = self.source.read(grid, window, resampling)
        for source in self.sources[1:]:
            if not valid.all():
                source_values, source_valid = source.read(grid, window, resampling)
                values, valid = np.where(valid, values, source_values), valid | source_valid
        if not valid.all():
            np.copyto(values, np.nan, where=~valid)
        return values


def open_dated_images(
    series: SeriesInput,
    parameter: str,
    mask_kind: MaskKind,
    *,
    nodata: float | str | None = None,
    dates: DateRange | None = None,
    max_cloud: float | None = None,
    area: AreaInput | None = None,
) -> tuple[list[DatedImage], list[SkippedItem]]:
    """Return the images of `series` in date order, and the files that were skipped.

    `parameter` is the name of the parameter that holds `series`, for error messages. The keywords
    are as in `open_source`, except that `dates` also selects among files.
    """
    listing = list_series(series, parameter)
    first_date, last_date = parse_date_range(".." if dates is None else dates)
    opener = _ProductOpener(mask_kind, nodata, list(listing.skipped))
    sources: dict[datetime.date, list[Source]] = defaultdict(list)
    for date in listing.dates:
        if not first_date <= date <= last_date:
            opener.skipped.append(SkippedItem(f"{parameter} {date}", "outside the selected dates"))
            continue
        locations = [str(path) for path in listing.files[date]]
        for raster in listing.rasters[date]:
            if isinstance(raster, str) and is_url(raster):
                locations.append(raster)
            else:
                sources[date].append(open_source(raster, nodata=nodata))
        sources[date] += opener.open_files([*map(ProductFile, dict.fromkeys(locations))])
    for known_date, catalogue in listing.catalogues:
        selection = select_stac_items(catalogue, area, dates, max_cloud)
        for date in selection.items:
            items = (override_nodata(source, nodata) for source in selection.open_items(date))
            sources[known_date or date] += map(select_initial_bands, items)
    images = [DatedImage(date, tuple(sources[date])) for date in sorted(sources) if sources[date]]
    all_sources = [source for image in images for source in image.sources]
    shared = dict(zip(all_sources, remove_unshared_bands(all_sources), strict=True))
    images = [
        image.map_sources(shared.__getitem__).map_sources(_warn_if_unmasked) for image in images
    ]
    skipped = opener.skipped
    if not images:
        cause = f": {skipped[0].subject} was skipped ({skipped[0].reason})" if skipped else ""
        raise InputError(
            f"`{parameter}` contains no image{cause}. Name the files like 2020-06-01.tif, or pass "
            "each as 2020-06-01=FILE."
        )
    return images, skipped


class _ProductOpener:
    """Opens the files of each date, and appends those that it does not use to `skipped`."""

    def __init__(
        self, mask_kind: MaskKind, nodata: float | str | None, skipped: list[SkippedItem]
    ) -> None:
        self.mask_kind, self.nodata, self.skipped = mask_kind, nodata, skipped
        self._get_directory_index = cache(MaskFileIndex)

    def open_files(self, files: Sequence[ProductFile]) -> list[Source]:
        """Open one masked source for each product among the `files` of one date."""
        masks = [file for file in files if is_mask_file(file.path)]
        images = [file for file in files if file not in masks]
        if masks and not images:
            self.skipped.append(SkippedItem(masks[0].path.name, "a cloud mask with no image"))
        images = [f for f in images if not _DAY_OF_YEAR_PATTERN.search(f.path.stem)] or images
        products = self._open_band_stacks(images, masks)
        images = remove_companion_files(images)
        product_images = [item.file for item in parse_layer_files(images, "image")]
        if products:
            # The other files beside band files are previews and auxiliary layers.
            images = [f for f in images if f in product_images or is_archive(f.location)]
        sources = [open_source(file.location, nodata=self.nodata) for file in images]
        if len(product_images) < len(images):
            _validate_layers(sources)
        products += [([file], source) for file, source in zip(images, sources, strict=True)]
        product_keys = {get_product_key(product_files[0].path) for product_files, _ in products}
        return [
            apply_mask_files(source, self._find_masks(group, masks, product_keys), self.mask_kind)
            for group, source in products
        ]

    def _open_band_stacks(
        self, images: Sequence[ProductFile], masks: Sequence[ProductFile]
    ) -> list[tuple[list[ProductFile], Source]]:
        """Return the files and the source of each scene that has one file per band."""
        scenes: dict[tuple[object, str], list[ProductFile]] = defaultdict(list)
        for file, layer in parse_layer_files(images, "band"):
            directory = file.path.parent
            is_resolution = RESOLUTION_DIRECTORY_PATTERN.fullmatch(directory.name)
            # A scene's name suffices if it has a date, even if each band has its own directory.
            root = directory.parent if is_resolution else directory
            scenes[None if search_date(layer.scene) else root, layer.scene].append(file)
        scene_bands = [bands for files in scenes.values() if (bands := find_band_files(files))]
        certain_bands = [bands for bands in scene_bands if bands[0].layer.is_certain]
        if scene_bands and not certain_bands:
            stacked_files = {item.file for bands in scene_bands for item in bands}
            unused_names = [file.path.name for file in images if file not in stacked_files]
            self.skipped += [
                SkippedItem(name, "not one of the band files") for name in unused_names
            ]
        stacks = []
        for bands in certain_bands or scene_bands:
            files = [item.file for item in bands]
            name = os.path.commonprefix([file.name for file in files]).rstrip("_-.")  # noqa: RUF071
            neighbours = files[0].list_neighbours() or masks
            source = open_band_files(name, bands, neighbours, collar=True, surface_only=True)
            stacks.append((files, override_nodata(source, self.nodata)))
        return stacks

    def _find_masks(
        self, files: Sequence[ProductFile], masks: Sequence[ProductFile], product_keys: set[str]
    ) -> list[ProductFile]:
        """Return those of `masks`, and of the masks beside `files`, that apply to `files`."""
        key = get_product_key(files[0].path)
        # A mask that matches no product, such as one in a separate directory, applies to all.
        matches = [
            mask
            for mask in masks
            if not self._get_mask_index(mask).is_image_mask(mask)
            and (
                get_product_key(mask.path) == key or get_product_key(mask.path) not in product_keys
            )
        ]
        for file in files:
            matches += self._get_mask_index(file).masks_by_image[file.path]
        return matches + self._get_mask_index(files[0]).masks_by_product[key]

    def _get_mask_index(self, file: ProductFile) -> MaskFileIndex:
        return self._get_directory_index(file.path.parent if file.is_local else None)


def _warn_if_unmasked(source: Source) -> Source:
    """Add a warning to MODIS reflectance without cloud flags. MCD43 is free of cloud."""
    labels = " ".join(band.label for band in source.bands)
    if source.masks or "sur_refl_b0" not in labels:
        return source
    return source.add_warning(
        "Some MODIS images have no cloud flags. Export them with their state band (state_1km, "
        "StateQA or State), which for MOD09GQ is in MOD09GA."
    )


def _validate_layers(sources: Sequence[Source]) -> None:
    for first, second in combinations(sources, 2):
        if first.grid == second.grid and _get_layer_name(first) != _get_layer_name(second):
            raise InputError(
                f"{first.name} and {second.short_name} have the same date and grid, and may be "
                'different layers. Select one with a quoted pattern, such as "DIRECTORY/*NDVI*".'
            )


def _get_layer_name(source: Source) -> str:
    """Return the file name without its digits and platform, so that Terra equals Aqua."""
    return re.sub(r"\d+|M[OY]D|[LS]30|(?<=S2)[A-D]", "", source.short_name)
