"""The extents of the output grid and of the grid on which a method is fitted."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from landlens.geometry.extent import compute_bounding_window, compute_overlap_window
from landlens.geometry.grid import Grid, Window
from landlens.io.discovery.dated_images import DatedImage

# Scenes of one path and row differ slightly in extent. Only a date that enlarges the area by more
# than this factor shows that the earliest image is a fragment of the site.
_FRAGMENT_AREA_FACTOR = 2.0
# Minimum size of the analysis grid in fine pixels: one field has too few coarse pixels for a fit.
_MIN_CONTEXT_SIZE = 512


def compute_fine_grid(images: Sequence[DatedImage], *, include_all_dates: bool) -> Grid:
    """Return the earliest image's grid, extended over its adjacent tiles and much larger dates."""
    grid = images[0].source.grid
    if not all(source.grid.is_georeferenced for image in images for source in image.sources):
        return grid

    def extend_window(window: Window, image: DatedImage) -> Window:
        tiles = [
            tile for source in image.sources if (tile := compute_bounding_window(source.grid, grid))
        ]
        # A tile may become adjacent only after another has been added.
        for tile in tiles * len(tiles):
            if tile.intersect(window.pad(1)).size:
                window = _compute_union([window, tile])
        return window

    first_window = extend_window(grid.window, images[0])
    windows = [extend_window(first_window, image) for image in images[1:]]
    if not include_all_dates:
        min_size = _FRAGMENT_AREA_FACTOR * first_window.size
        windows = [window for window in windows if window.size > min_size]
    return grid.crop(_compute_union([first_window, *windows]))


def compute_context_grid(area_grid: Grid, full_grid: Grid) -> tuple[Grid, Window]:
    """Return the part of `full_grid` to analyse for `area_grid`, and the area's window in it."""
    area_window = compute_overlap_window(area_grid, full_grid)._replace(
        height=area_grid.height, width=area_grid.width
    )
    height, width = (
        min(max(size, _MIN_CONTEXT_SIZE), max_size)
        for size, max_size in zip(area_grid.shape, full_grid.shape, strict=True)
    )
    row = area_window.row - (height - area_window.height) // 2
    col = area_window.col - (width - area_window.width) // 2
    row = min(max(row, 0), full_grid.height - height)
    col = min(max(col, 0), full_grid.width - width)
    output_window = area_window._replace(row=area_window.row - row, col=area_window.col - col)
    return full_grid.crop(Window(row, col, height, width)), output_window


def compute_covered_window(images: Sequence[DatedImage], grid: Grid) -> Window:
    """Return the bounding window of the parts of `grid` that `images` overlap."""
    source_grids = {source.grid for image in images for source in image.sources}
    overlaps = (compute_overlap_window(source_grid, grid) for source_grid in source_grids)
    return _compute_union(window for window in overlaps if window.size)


def _compute_union(windows: Iterable[Window]) -> Window:
    edges = ((window.row, window.col, window.bottom, window.right) for window in windows)
    tops, lefts, bottoms, rights = zip(*edges, strict=True)
    return Window(min(tops), min(lefts), max(bottoms) - min(tops), max(rights) - min(lefts))
