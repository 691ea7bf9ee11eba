"""A set of georeferenced tiles as one source. The tiles need not be contiguous."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from landlens.array_types import Array
from landlens.errors import InputError
from landlens.geometry.extent import compute_bounding_window, compute_overlap_window
from landlens.geometry.grid import Grid, Window
from landlens.io.backend import NodataOverride, Pixels, RasterBackend
from landlens.io.labels.class_names import normalise_class_name
from landlens.io.source import Source

# A tile up to this width is read in full by a block of any shape, even if it is striped.
_MAX_SMALL_TILE_WIDTH = 512


@dataclass(frozen=True, kw_only=True, eq=False)
class TileIndexBackend(RasterBackend):
    """A virtual mosaic. Where tiles overlap, the first valid one takes precedence.

    Attributes
    ----------
    tiles : tuple of Source
    bounds : ndarray of shape (tile_count, 4)
        Left, top, right and bottom of each tile, in pixels of `mosaic_grid`.
    mosaic_grid : Grid
        The grid in the tiles' georeferencing, which `Source.assign_grid` does not replace.
    """

    tiles: tuple[Source, ...]
    bounds: Array
    mosaic_grid: Grid

    def find_intersecting_tiles(self, window: Window) -> Array:
        """Return the indices of the tiles whose bounds intersect `window`."""
        return np.flatnonzero(window.intersects_bounds(self.bounds))

    def read(self, indexes: Sequence[int], window: Window) -> Pixels:
        values = np.zeros((len(indexes), *window.shape), self.dtype)
        valid = np.zeros(window.shape, bool)
        for tile_index in self.find_intersecting_tiles(window):
            left, top, right, bottom = self.bounds[tile_index].tolist()
            overlap = Window(top, left, bottom - top, right - left).intersect(window)
            slices = overlap.to_slices(window)
            source = self.tiles[tile_index].take_bands(indexes)
            source = source.allow_gaps() if self.allows_gaps else source
            tile = source.read_stored(self.mosaic_grid, overlap)
            np.copyto(values[:, *slices], tile.values, where=~valid[slices])
            valid[slices] |= tile.valid
        return Pixels(values, valid)

    def compute_fingerprint(self) -> str:
        return repr(
            [
                *(backend.compute_fingerprint() for t in self.tiles for backend in t.backends),
                *(mask.compute_fingerprint() for tile in self.tiles for mask in tile.masks),
            ]
        )

    def override_nodata(self, override: NodataOverride) -> Self:
        tiles = (
            replace(tile, backends=tuple(b.override_nodata(override) for b in tile.backends))
            for tile in self.tiles
        )
        return replace(self, nodata_override=override, tiles=tuple(tiles))


def create_tile_index(
    name: str, tiles: Sequence[Source], *, allow_same_extent: bool = False
) -> Source:
    """Mosaic tiles that have the same bands, on the first tile's grid extended to cover all."""
    if not tiles:
        raise InputError(f"{name} contains no rasters. Pass an image, or a directory of tiles.")
    first = tiles[0]
    if len(tiles) == 1:
        return first
    for tile in tiles:
        _validate_tile(tile, first, name)
    bounds = np.array([_compute_tile_bounds(tile, first) for tile in tiles])
    if not allow_same_extent and (bounds == bounds[0]).all():
        raise InputError(
            f"The {len(tiles)} rasters in {name} all have the same extent, so they are not "
            "tiles. Pass one of them, or name them as bands (*_B4.tif, *_red.tif)."
        )
    (left, top), (right, bottom) = bounds[:, :2].min(0).tolist(), bounds[:, 2:].max(0).tolist()
    grid = first.grid.crop(Window(top, left, bottom - top, right - left))
    backend = TileIndexBackend(
        grid=grid,
        dtype=np.result_type(*{tile.dtype for tile in tiles}).name,
        # Sharing one tuple of bands reduces the pickled size for many hyperspectral tiles.
        tiles=tuple(replace(t, bands=first.bands) if t.bands == first.bands else t for t in tiles),
        bounds=bounds - [left, top, left, top],
        mosaic_grid=grid,
        is_striped=any(t.is_striped and t.grid.width > _MAX_SMALL_TILE_WIDTH for t in tiles),
    )
    metadata = replace(
        first.metadata,
        tile_count=len(tiles),
        files=tuple(file for tile in tiles for file in tile.files),
        bad_bands=tuple(sorted({number for tile in tiles for number in tile.metadata.bad_bands})),
    )
    bands = tuple(replace(band, backend_index=0, index=i) for i, band in enumerate(first.bands))
    class_names = _merge_class_names(tiles)
    return Source(name, grid, (backend,), bands, metadata=metadata, class_names=class_names)


def is_outside_all_tiles(source: Source, grid: Grid, window: Window) -> bool:
    """Return whether `source` is a tile index with no tile in `window`, without reading pixels."""
    for backend in source.backends:
        if isinstance(backend, TileIndexBackend):
            overlap = compute_overlap_window(grid.crop(window), backend.grid)
            if not backend.find_intersecting_tiles(overlap.pad(1)).size:
                return True
    return False


def _validate_tile(tile: Source, first: Source, name: str) -> None:
    if not tile.grid.is_georeferenced:
        raise InputError(
            f"{tile.name} has no georeferencing, so the rasters in {name} cannot be mosaicked. "
            "Pass one image, or georeference them."
        )
    if tile.band_count != first.band_count or not np.allclose(
        _get_calibration(tile), _get_calibration(first), rtol=5e-3, atol=0
    ):
        raise InputError(
            f"{tile.name} ({tile.band_count} bands) and {first.name} ({first.band_count}) differ "
            "in their bands, wavelengths or scale. The directory must contain one survey's tiles."
        )


def _get_calibration(source: Source) -> Array:
    return np.array([(band.scale, band.offset, band.wavelength_nm or 0) for band in source.bands])


def _merge_class_names(tiles: Sequence[Source]) -> dict[int, str]:
    names: dict[int, str] = {}
    for tile in tiles:
        for code, name in tile.class_names.items():
            if normalise_class_name(names.setdefault(code, name)) != normalise_class_name(name):
                raise InputError(
                    f"Class {code} is {name!r} in {tile.name} but {names[code]!r} in another "
                    "tile. Use the same class codes in all tiles."
                )
    return names


def _compute_tile_bounds(tile: Source, first: Source) -> tuple[int, int, int, int]:
    window = compute_bounding_window(tile.grid, first.grid)
    if window is None:
        raise InputError(
            f"{tile.name} is outside the domain of the CRS of {first.name}. Check its CRS."
        )
    return window.col, window.row, window.right, window.bottom
