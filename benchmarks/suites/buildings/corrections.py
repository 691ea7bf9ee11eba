"""The correction loop, batches of tiles and parcel reports: exactness and cost."""

import time
import warnings

import geopandas
import numpy as np
import pyproj
import rasterio
import shapely
from affine import Affine
from rasterio.windows import Window
from scipy.ndimage import gaussian_filter

from benchmarks.harness import COST_COLUMNS, DATA, Table, measure_landlens
from landlens import LandlensWarning, detect_change, measure_buildings

NEEDS_DATA = True
SCENES = ("banepa_centre", "kampala_a", "zanzibar_north", "zanzibar_utm")
WEST, NORTH, CRS = 600_000, 3_350_000, "EPSG:32614"
# The loop does not depend on the accuracy of the model, so the faster one is used.
OPTIONS = {"model": "buildings-fast", "quiet": True}


def run(scratch):
    warnings.simplefilter("ignore", LandlensWarning)
    yield measure_real_scenes(scratch)
    yield measure_report_cost(scratch)
    yield measure_zone_growth(scratch)


def measure_real_scenes(scratch):
    rows = []
    for name in SCENES:
        image, truth = (DATA / f"buildings/scenes/{name}.{suffix}" for suffix in ("tif", "geojson"))
        outlines = geopandas.read_file(truth).to_crs(4326).make_valid().union_all()
        geod = pyproj.Geod(ellps="WGS84")
        expected_area = geod.geometry_area_perimeter(shapely.orient_polygons(outlines))[0]
        true_area = measure_buildings(image, outlines=truth, **OPTIONS).building_area_m2
        detected = measure_buildings(image, truth=truth, **OPTIONS)
        reread = measure_buildings(image, outlines=detected.directory, truth=truth, **OPTIONS)
        keys = ("building_area_m2", "building_count", "built_fraction", "polygons_by_source")
        is_unchanged = all(reread.summary[key] == detected.summary[key] for key in keys)
        is_unchanged &= reread.scores == detected.scores
        is_unchanged &= (reread.read("buildings.tif") == detected.read("buildings.tif")).all()
        tiles = write_tiles(image, scratch / name)
        batch = measure_buildings(tiles, truth=truth, **OPTIONS)
        tile_count = batch.read_dataframe("scenes.csv")["building_count"].sum()
        rows.append(
            [
                name,
                f"{100 * (true_area / expected_area - 1):+.4f} %",
                "unchanged" if is_unchanged else "CHANGED",
                f"{detected.building_count} / {tile_count:.0f} / {batch.building_count}",
                f"{detected.scores['true_buildings']} / {batch.scores['true_buildings']}",
                f"{detected.scores['iou']:.3f} / {batch.scores['iou']:.3f}",
            ]
        )
    columns = ["Scene", "True outlines: area error", "Round trip"]
    columns += [
        "Count: whole / sum of tiles / batch",
        "True count: whole / batch",
        "IoU: whole / batch",
    ]
    return Table("Corrections, and batches of four tiles", columns, rows)


def write_tiles(image, directory):
    """Write four tiles, which abut horizontally and overlap vertically by a fifth of the height."""
    directory.mkdir()
    with rasterio.open(image) as dataset:
        height, width = dataset.shape
        for row, rows in enumerate([(0, height * 3 // 5), (height * 2 // 5, height)]):
            for column, columns in enumerate([(0, width // 2), (width // 2, width)]):
                window = Window.from_slices(rows, columns)
                pixels = dataset.read(window=window)
                path = directory / f"{row}{column}.tif"
                write_image(
                    path, pixels, dataset.window_transform(window), dataset.crs, dataset.nodata
                )
    return directory


def measure_report_cost(scratch):
    with rasterio.open(DATA / "buildings/scenes/austin.tif") as dataset:
        pixels = np.tile(dataset.read([1, 2, 3], window=Window(0, 0, 1000, 1000)), (1, 5, 5))
    image = write_image(scratch / "town.tif", pixels, Affine(0.3, 0, WEST, 0, -0.3, NORTH))
    parcels = build_parcels(100, 15)
    parcels.to_file(scratch / "parcels.gpkg")
    parcels.buffer(-3, join_style="mitre").to_file(scratch / "outlines.gpkg")
    options = ["--outlines", scratch / "outlines.gpkg", "--zones", scratch / "parcels.gpkg"]
    cost = measure_landlens("measure", image, *options, "-o", scratch / "town")
    size = (scratch / "town/report.html").stat().st_size
    row = [*cost.cells(), f"{size / 1e6:.1f}"]
    return Table("10,000 outlines on 10,000 parcels", [*COST_COLUMNS, "Report, MB"], [row])


def measure_zone_growth(scratch):
    rng, rows = np.random.default_rng(0), []
    for size in (120, 600, 1896):  # the first run loads the compiled kernels
        before = gaussian_filter(rng.normal(100, 60, (3, size, size)), (0, 1.2, 1.2)).astype("u2")
        is_cloud = gaussian_filter(rng.normal(size=(size, size)), 2) > -0.02
        transform = Affine(10, 0, WEST, 0, -10, NORTH)
        paths = [
            write_image(scratch / f"{size}_{index}.tif", pixels, transform, nodata=9999)
            for index, pixels in enumerate([before, np.where(is_cloud, 9999, before)])
        ]
        zones, start = build_parcels(size // 12, 120), time.process_time()
        detect_change(*paths, zones=zones, quiet=True)
        rows.append([size, len(zones), f"{time.process_time() - start:.1f}"])
    return Table("Zones beside a ragged cloud mask", ["Pixels", "Zones", "CPU seconds"], rows[1:])


def build_parcels(count_per_axis, size):
    rows, columns = np.indices((count_per_axis,) * 2).reshape(2, -1)
    west, north = WEST + size * columns, NORTH - size * rows
    names = [f"{row:03}-{column:03}" for row, column in zip(rows, columns, strict=True)]
    boxes = shapely.box(west, north - size, west + size, north)
    return geopandas.GeoDataFrame({"parcel": names}, geometry=boxes, crs=CRS)


def write_image(path, pixels, transform, crs=CRS, nodata=None):
    count, height, width = pixels.shape
    profile = {"crs": crs, "transform": transform, "dtype": pixels.dtype, "nodata": nodata}
    with rasterio.open(path, "w", "GTiff", width, height, count, tiled=True, **profile) as dataset:
        dataset.write(pixels)
    return path
