"""Report elements on the surface model and on gaps in the stereo coverage."""

from __future__ import annotations

import cv2
import numpy as np

from landlens.array_types import Array
from landlens.engine.blocks import compute_thumbnail_step
from landlens.orthomosaic.summary import MosaicStatistics
from landlens.orthomosaic.surface.dense_surface import SurfaceStatus
from landlens.report.formatting import format_area, format_count
from landlens.report.images import encode_image
from landlens.report.page import ReportSection, ReportTable

_BACKGROUND_COLOUR = 222, 226, 230
_STATUS_COLOURS = {
    SurfaceStatus.UNCOVERED: (214, 39, 40),
    SurfaceStatus.LEVELLED: (70, 130, 210),
    SurfaceStatus.FILLED: (240, 220, 80),
    SurfaceStatus.MEASURED: (50, 150, 70),
}
# By photo count, from 0 to 5 or more.
_OVERLAP_COLOURS = np.array(
    [
        _BACKGROUND_COLOUR,
        (214, 39, 40),
        (240, 150, 40),
        (240, 220, 80),
        (150, 200, 90),
        (50, 150, 70),
    ],
    np.uint8,
)
# The direction to the light in the north-west, along columns, rows and up.
_LIGHT_DIRECTION = -0.5, -0.5, 0.71


def build_surface_section(statistics: MosaicStatistics) -> ReportSection:
    """Return the hillshade, and the map of measured and filled cells."""
    (elevations, _, status), inside = statistics.surface_thumbnail, statistics.surface_mask
    grid, areas = statistics.surface_grid, statistics.surface_areas
    hillshade = _render_hillshade(
        elevations, inside & (status > 0), compute_thumbnail_step(grid) * grid.transform.a
    )
    colours = np.array([*_STATUS_COLOURS.values()], np.uint8)[status.astype(int)]
    colours[~inside] = _BACKGROUND_COLOUR
    return ReportSection(
        "Surface model",
        "The first image is dsm.tif, and the second the origin of its elevations. Where there are "
        "none, the orthophoto is draped on the terrain, so roofs lean.",
        properties={
            "Measured (green)": format_area(areas[SurfaceStatus.MEASURED]),
            "Filled from the adjacent surface (yellow)": format_area(areas[SurfaceStatus.FILLED]),
            "Filled from the terrain: water, blank ground or moving foliage (blue)": format_area(
                areas[SurfaceStatus.LEVELLED]
            ),
            "No elevation: too little overlap (red)": format_area(areas[SurfaceStatus.UNCOVERED]),
            "Pixel size": f"{100 * grid.transform.a:.3g} cm",
            "Vertical datum": statistics.scene.georeferencing.vertical_datum,
        },
        images=[encode_image("Hillshade", hillshade), encode_image("Origin", colours)],
    )


def build_overlap_section(statistics: MosaicStatistics) -> ReportSection:
    """Return the overlap map, and the positions at which to fly again."""
    text = (
        "Number of photos that cover each point: red 1, orange 2, yellow 3, light green 4, green 5 "
        "or more. Heights require at least 2. To measure the red border, extend the flight by one "
        "line."
    )
    rows = [
        [str(number), f"{gap['lon']:.6f}", f"{gap['lat']:.6f}", format_area(gap["area_m2"])]
        for number, gap in enumerate(statistics.coverage_gaps, 1)
    ]
    return ReportSection(
        "Overlap",
        text + (" Fly again over these gaps within the flight." if rows else ""),
        tables=[ReportTable(["Gap", "Longitude", "Latitude", "Area"], rows)] if rows else (),
        images=[encode_image("Overlap", _OVERLAP_COLOURS[statistics.overlap_counts.clip(max=5)])],
    )


def build_coverage_warnings(statistics: MosaicStatistics) -> list[str]:
    if statistics.surface and not statistics.surface_areas[SurfaceStatus.MEASURED]:
        return [
            "No two photos overlap enough for stereo, so dsm.tif has no measured elevation and "
            "roofs lean. Fly again with at least 70 % front and 60 % side overlap."
        ]
    if not (statistics.surface and (gaps := statistics.coverage_gaps)):
        return []
    area = format_area(sum(gap["area_m2"] for gap in gaps))
    return [
        f"The overlap is too low for stereo in {format_count(len(gaps), 'gap')} of {area} in all. "
        f"Fly again there; the largest is at longitude {gaps[0]['lon']:.6f}, latitude "
        f"{gaps[0]['lat']:.6f}."
    ]


def _render_hillshade(elevations: Array, valid: Array, pixel_size: float) -> Array:
    colours = np.full((*valid.shape, 3), _BACKGROUND_COLOUR, np.uint8)
    if not valid.any() or min(valid.shape) < 2:
        return colours
    row_slopes, column_slopes = np.gradient(elevations, pixel_size)
    x, y, z = _LIGHT_DIRECTION
    shade = (z - x * column_slopes - y * row_slopes) / np.sqrt(1 + row_slopes**2 + column_slopes**2)
    low, high = np.percentile(elevations[valid], (1, 99.5))
    levels = (60 + 195 * ((elevations - low) / max(high - low, 1)).clip(0, 1)).astype(np.uint8)
    tints = cv2.applyColorMap(levels, cv2.COLORMAP_VIRIDIS)[..., ::-1]
    colours[valid] = (tints * (0.45 + 0.8 * shade.clip(0, 1))[..., None]).clip(0, 255)[valid]
    return colours
