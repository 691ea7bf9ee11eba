"""Building area from a simulated flight over a real scene, against the scene measured directly."""

import numpy as np
import shapely

from benchmarks.flights import build_orthophoto_scene, simulate_flight
from benchmarks.harness import DATA, Table
from landlens import make_mosaic, measure_buildings, open_source
from landlens.buildings.roof_height import SurfaceModel
from landlens.demo.inputs import write_raster
from landlens.engine.block_engine import BlockEngine
from landlens.geometry.grid import Window
from landlens.io.cog_writer import RasterStyle
from landlens.io.vector.reader import read_features

NEEDS_DATA = True
_SCENE_WINDOWS = {"kampala_a": None, "zanzibar_north": Window(1024, 2560, 2048, 3072)}
# A 24 mm equivalent lens at a flying height of 60 m.
_GSD_CM, _IMAGE_SIZE = 7.5, (1200, 800)
_PLAN_OPTIONS = {"front_overlap": 75, "side_overlap": 60, "margin": False, "speed": 7}
_COLUMNS = [
    "Scene",
    "Photos used",
    "On the scene, m2",
    "On the true orthophoto, m2",
    "Difference",
    "Heights found",
    "Median height error, m",
    "Within 0.3 m",
]


def run(scratch):
    rows = []
    for seed, (name, window) in enumerate(_SCENE_WINDOWS.items()):
        stem = DATA / "buildings" / "scenes" / name
        scene, area = build_orthophoto_scene(
            f"{stem}.tif", f"{stem}.geojson", _GSD_CM / 100, window, seed
        )
        bands, style = np.moveaxis(scene.image, -1, 0), RasterStyle(is_rgb=True)
        reference = measure_buildings(
            write_raster(scratch / f"{name}.tif", bands, scene.grid, style)
        )
        reference_area = _sum_building_area(reference, area)
        flight = simulate_flight(scene, area, _GSD_CM, _IMAGE_SIZE, seed=seed, **_PLAN_OPTIONS)
        flight.write_photos(scratch / name)
        mosaic = make_mosaic(scratch / name, scratch / f"{name}_mosaic")
        result = measure_buildings(mosaic.files["ortho.tif"])
        measured_area = _sum_building_area(result, area)
        errors = _measure_height_errors(result, mosaic, scene, scratch / f"{name}_terrain")
        rows.append(
            [
                name,
                f"{mosaic.photos_used} of {mosaic.photos_total}",
                f"{reference_area:,.0f}",
                f"{measured_area:,.0f}",
                f"{100 * (measured_area / reference_area - 1):+.1f} %",
                f"{np.isfinite(errors).sum()} of {len(errors)}",
                f"{np.nanmedian(errors):.2f}",
                f"{100 * (errors <= 0.3).mean():.0f} %",
            ]
        )
    yield Table("Building area from a simulated flight", _COLUMNS, rows)


def _sum_building_area(result, area):
    """Sum the buildings inside `area`. Outside it, the model detects synthetic roads as roofs."""
    buildings = read_features(result.files["buildings.gpkg"])
    return buildings.fields["area_m2"][area.contains(shapely.centroid(buildings.geometries))].sum()


def _measure_height_errors(result, mosaic, scene, cache_directory):
    """Return the height error of each building that lies on a labelled roof."""
    polygons = read_features(result.files["buildings.gpkg"]).geometries
    predicted, reference = shapely.STRtree(scene.footprints).query(
        shapely.centroid(polygons), "within"
    )
    surface_model = SurfaceModel.open(
        mosaic.files["dsm.tif"], open_source(mosaic.files["ortho.tif"]), None
    )
    cache_directory.mkdir()
    with BlockEngine(cache_directory) as engine:
        heights = surface_model.estimate_terrain(engine).measure_roofs(polygons[predicted])[:, 0]
    return abs(heights - scene.heights[reference])
