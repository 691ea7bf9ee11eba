"""Parallel writing of Cloud Optimized GeoTIFFs (COGs) with bounded memory."""

import json
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import rasterio
from rasterio.enums import ColorInterp

from landlens.array_types import Array
from landlens.geometry.grid import Grid, Window
from landlens.io.cog.tiff_header import LevelLayout, build_header, parse_first_directory
from landlens.io.cog.tile_encoder import (
    CHUNK_SIZE,
    LEVELS_PER_CHUNK,
    TILE_SIZE,
    EncodedTile,
    TileEncoder,
    downsample_mean,
    downsample_nearest,
)
from landlens.io.gdal.dataset_pool import create_gdal_env, open_dataset
from landlens.io.labels.class_names import CLASS_NAMES_TAG


class LegendClass(NamedTuple):
    """The name and RGB colour of one class of a classified raster."""

    name: str
    colour: tuple[int, int, int]


@dataclass(frozen=True)
class RasterStyle:
    """The metadata and encoding of an output raster.

    Attributes
    ----------
    nodata : float, optional
    band_names : sequence of str
        Band descriptions.
    classes : mapping of int to LegendClass
        Legend by class code, written as a colour table and a tag.
    is_rgb : bool
        Whether the bands are red, green, blue and optionally alpha.
    is_high_entropy : bool
        Whether the values are unrounded floats. They compress poorly, so a faster codec is used.
    scales, offsets : sequence of float
        Per-band conversion to physical values.
    tags : mapping of str to str
        Dataset tags.
    units : sequence of str
        The unit of each band.
    """

    nodata: float | None = None
    band_names: Sequence[str] = ()
    classes: Mapping[int, LegendClass] = field(default_factory=dict)
    is_rgb: bool = False
    is_high_entropy: bool = False
    scales: Sequence[float] = ()
    offsets: Sequence[float] = ()
    tags: Mapping[str, str] = field(default_factory=dict)
    units: Sequence[str] = ()


def write_cog(
    path: Path,
    grid: Grid,
    read: Callable[[Window], Array],
    style: RasterStyle,
    map_items: Callable[..., Iterable[list[EncodedTile]]] = map,
) -> None:
    """Write a COG whose tiles and overviews are encoded by `map_items`, a possibly parallel map.

    `read` returns a window of `grid` with shape (rows, cols) or (bands, rows, cols). For a parallel
    map it must be thread-safe and picklable.
    """
    first_pixel = read(Window(0, 0, 1, 1))
    profile = _build_profile(first_pixel.size, first_pixel.dtype, style)
    has_alpha = style.is_rgb and first_pixel.size == 4
    downsample = (
        downsample_nearest if style.classes else partial(downsample_mean, style.nodata, has_alpha)
    )
    with tempfile.TemporaryDirectory(prefix=".tiles-", dir=path.parent) as directory:
        # Workers on other machines have another working directory.
        encoder = TileEncoder(read, grid.shape, profile, downsample, Path(directory).resolve())
        tiles: list[EncodedTile] = []
        for level in range(0, max(encoder.level_count - 1, 1), LEVELS_PER_CHUNK):
            chunks = list(encoder.get_level_window(level).split(CHUNK_SIZE, CHUNK_SIZE))
            for chunk_tiles in map_items(partial(encoder.encode_chunk, level), chunks):
                tiles += chunk_tiles
        tiles.sort(key=lambda tile: (-tile.level, tile.row, tile.col))
        levels = [
            LevelLayout(
                encoder.get_level_window(level).shape, np.array([tile.size for tile in group])
            )
            for level, group in groupby(tiles, lambda tile: tile.level)
        ]
        _write_template(path, grid, profile, style)
        header = build_header(parse_first_directory(path.read_bytes()), levels[::-1])
        with path.open("wb") as stream:
            stream.write(header)
            for spool_path, group in groupby(tiles, lambda tile: tile.path):
                with spool_path.open("rb") as spool:
                    for tile in group:
                        spool.seek(tile.offset)
                        stream.write(spool.read(tile.size))


def _build_profile(band_count: int, dtype: np.dtype[Any], style: RasterStyle) -> dict[str, Any]:
    # On long runs of one value, DEFLATE level 2 is twice as fast as level 1.
    compression: dict[str, Any] = {"compress": "deflate", "zlevel": 2 if style.classes else 1}
    if style.is_high_entropy:
        compression = {"compress": "zstd", "zstd_level": 1}
    elif not style.classes:
        compression["predictor"] = 3 if dtype.kind == "f" else 2
    return {
        "driver": "GTiff",
        "count": band_count,
        "dtype": dtype,
        "tiled": True,
        "blockxsize": TILE_SIZE,
        "blockysize": TILE_SIZE,
        "interleave": "pixel",
        "photometric": "RGB" if style.is_rgb else "MINISBLACK",
        "endianness": "little",
        **compression,
    }


def _write_template(path: Path, grid: Grid, profile: Mapping[str, Any], style: RasterStyle) -> None:
    """Write an empty one-pixel file, in which GDAL encodes the georeferencing and metadata."""
    with (
        create_gdal_env(),
        open_dataset(
            str(path),
            "w",
            height=1,
            width=1,
            crs=grid.crs,
            transform=None if grid.transform.is_identity else grid.transform,
            nodata=style.nodata,
            sparse_ok=True,
            **profile,
        ) as dataset,
    ):
        _write_metadata(dataset, style)


def _write_metadata(dataset: rasterio.io.DatasetWriter, style: RasterStyle) -> None:
    dataset.update_tags(**style.tags)
    for band_number, name in enumerate(style.band_names, 1):
        dataset.set_band_description(band_number, name)
    if style.units:
        dataset.units = style.units
    if style.scales:
        dataset.scales, dataset.offsets = style.scales, style.offsets
    if style.is_rgb:
        rgba = ColorInterp.red, ColorInterp.green, ColorInterp.blue, ColorInterp.alpha
        dataset.colorinterp = rgba[: dataset.count]
    if style.classes:
        names = {code: entry.name for code, entry in style.classes.items()}
        dataset.update_tags(**{CLASS_NAMES_TAG: json.dumps(names, ensure_ascii=False)})
        if np.dtype(dataset.dtypes[0]) in (np.uint8, np.uint16):
            dataset.write_colormap(1, {code: entry.colour for code, entry in style.classes.items()})
