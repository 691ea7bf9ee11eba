"""A featureless image, on which `outlines` determine the result and no network runs."""

import geopandas
import numpy as np
import pyproj
import shapely

from tests.helpers import UTM, build_transform, write_raster

WEST, NORTH = 500_000, 3_600_000


def write_blank_image(path, west=0, width=60, crs=UTM, origin=(WEST, NORTH)):
    """Write `width` x 45 map units of 0.3 m pixels, starting `west` units east of `origin`."""
    pixels = np.random.default_rng(0).integers(90, 110, (3, 150, round(width / 0.3)), np.uint8)
    return write_raster(path, pixels, build_transform(0.3, origin[0] + west, origin[1]), crs)


def build_box(left, top, right, bottom, origin=(WEST, NORTH)):
    """Return a rectangle from offsets to the east and to the south of `origin`."""
    return shapely.box(origin[0] + left, origin[1] - bottom, origin[0] + right, origin[1] - top)


def build_frame(polygons, crs=UTM, **columns):
    return geopandas.GeoDataFrame(columns, geometry=list(polygons), crs=crs)


def compute_geodesic_area(polygon, crs=UTM):
    lonlat = shapely.orient_polygons(geopandas.GeoSeries([polygon], crs=crs).to_crs(4326)[0])
    return pyproj.Geod(ellps="WGS84").geometry_area_perimeter(lonlat)[0]
