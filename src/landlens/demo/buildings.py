"""Building demo: a village orthophoto with parcels, a surface model and a hazy copy."""

from pathlib import Path
from typing import Unpack

import numpy as np
import shapely

from landlens.array_types import Array
from landlens.buildings.pipeline import measure_buildings
from landlens.demo.inputs import build_demo_grid, create_input_directory, write_raster
from landlens.demo.synthetic.haze import add_haze
from landlens.demo.synthetic.village import Village
from landlens.geometry.features import Features, compute_footprint
from landlens.geometry.grid import Window
from landlens.geometry.rasterisation import rasterise_geometries
from landlens.io.cog_writer import RasterStyle
from landlens.io.vector.writer import write_features
from landlens.parameters import RunOptions
from landlens.workflow.job_result import Result

_PIXEL_SIZE = 0.2
_ROOF_SLOPE = np.tan(np.radians(30))


def run_buildings_demo(out: Path, **options: Unpack[RunOptions]) -> Result:
    input_directory = create_input_directory(out, options.get("overwrite", False))
    village = Village.generate(240, 160, seed=7)
    grid = build_demo_grid(*village.compute_shape(_PIXEL_SIZE), _PIXEL_SIZE)
    image, style = village.render(_PIXEL_SIZE), RasterStyle(is_rgb=True)
    write_raster(
        input_directory / "simulated_hazy.tif",
        add_haze(image, np.random.default_rng(0)),
        grid,
        style,
    )

    truth, parcels = (
        input_directory / "simulated_truth.geojson",
        input_directory / "simulated_parcels.geojson",
    )
    write_features(truth, [village.compute_footprints(grid)])
    strips = [
        compute_footprint(grid.crop(w)) for w in grid.window.split(grid.height, grid.width // 3)
    ]
    names = np.array(["West", "Centre", "East"], object)
    write_features(parcels, [Features(np.array(strips), {"name": names}, grid.crs)])
    return measure_buildings(
        write_raster(input_directory / "simulated_ortho.tif", image, grid, style),
        out,
        height=write_raster(
            input_directory / "simulated_dsm.tif", _simulate_surface(village, grid.window), grid
        ),
        truth=truth,
        zones=parcels,
        **options,
    )


def _simulate_surface(village: Village, window: Window) -> Array:
    """Return the elevations of sloping terrain with gabled roofs."""
    ys, xs = (np.indices(window.shape) + 0.5) * _PIXEL_SIZE
    elevations = 40 + 0.02 * xs
    footprints = np.array([building.footprint for building in village.buildings])
    pixel_footprints = shapely.transform(footprints, lambda points: points / _PIXEL_SIZE)
    labels = rasterise_geometries(
        pixel_footprints, np.arange(1, len(footprints) + 1, dtype=np.int32), window
    )
    for index, building in enumerate(village.buildings, 1):
        roof = labels == index
        (x, y), end = shapely.get_coordinates(building.ridge)[[0, -1]]
        dx, dy = (end - (x, y)) / np.linalg.norm(end - (x, y))
        ridge_distances = np.abs((xs[roof] - x) * dy - (ys[roof] - y) * dx)
        elevations[roof] += (
            building.height + (ridge_distances.max() - ridge_distances) * _ROOF_SLOPE
        )
    return elevations.astype(np.float32)
