"""Simulated flights and reference comparisons for the orthomosaic suites and tests."""

import cv2
import laspy
import numpy as np
import rasterio
import shapely
from PIL import ExifTags, Image
from rasterio.features import geometry_mask
from scipy import ndimage

from landlens import open_source, plan_flight
from landlens.demo.inputs import build_demo_grid
from landlens.demo.synthetic.extruded_scene import ExtrudedScene
from landlens.demo.synthetic.flight import SimulatedFlight
from landlens.demo.synthetic.village import Village
from landlens.flight_planning.cameras import resolve_camera
from landlens.geometry.crs import transform_points
from landlens.geometry.geodesy import compute_centre_lonlat
from landlens.geometry.grid import Grid
from landlens.geometry.local_frame import get_utm_crs
from landlens.io.vector.reader import read_features

_SYNTHETIC_MARGIN_M = 40


def simulate_flight(
    scene: ExtrudedScene, area, gsd, image_size, conditions=None, seed=0, **plan_options
) -> SimulatedFlight:
    """Plan a survey of `area` with a 24 mm equivalent lens, and return its simulation."""
    camera_options = {"sensor_width": 13.2, "focal_length": 8.8, "image_size": image_size}
    plan = plan_flight(area, gsd=gsd, crs=scene.grid.crs, **camera_options, **plan_options)
    camera = resolve_camera(None, **camera_options)
    return SimulatedFlight.from_plan(scene, camera, plan, conditions, seed)


def build_village_scene(width_m, height_m, pixel_size_m, seed=0) -> ExtrudedScene:
    village = Village.generate(width_m, height_m, seed)
    grid = build_demo_grid(*village.compute_shape(pixel_size_m), pixel_size_m)
    image = np.ascontiguousarray(np.moveaxis(village.render(pixel_size_m), 0, -1))
    heights = np.array([building.height for building in village.buildings])
    return ExtrudedScene(image, grid, village.compute_footprints(grid).geometries, heights)


def build_orthophoto_scene(
    image_path, labels_path, pixel_size_m, window=None, seed=0
) -> tuple[ExtrudedScene, shapely.Polygon]:
    """Embed a real orthophoto in synthetic fields, and extrude its labelled roofs by 3 to 9 m.

    Return the scene, and the footprint of the orthophoto or of its `window`.
    """
    source = open_source(image_path)
    cropped = source.grid.crop(window or source.grid.window)
    crs = get_utm_crs(*compute_centre_lonlat(cropped))
    boundary = transform_points(*cropped.sample_boundary(2), cropped.crs, crs)
    area = shapely.Polygon(np.column_stack(boundary))
    west, south, east, north = area.buffer(_SYNTHETIC_MARGIN_M).bounds
    village = Village.generate(east - west, north - south, seed)
    bands = village.select_buildings(np.zeros(len(village.buildings), bool)).render(pixel_size_m)
    transform = rasterio.Affine(pixel_size_m, 0, west, 0, -pixel_size_m, north)
    grid = Grid(crs, transform, *bands.shape[1:])
    values, valid = source.read(grid)
    valid &= geometry_mask([area], grid.shape, grid.transform, invert=True)
    bands[:, valid] = values[:, valid].round()
    footprints = read_features(labels_path).to_crs(crs).geometries
    footprints = shapely.get_parts(shapely.intersection(footprints, area))
    footprints = footprints[shapely.area(footprints) > 1]
    heights = np.random.default_rng(seed).uniform(3, 9, len(footprints))
    image = np.ascontiguousarray(np.moveaxis(bands, 0, -1))
    return ExtrudedScene(image, grid, footprints, heights), area


def measure_point_cloud_offsets(
    ortho_path, points_path, patch_size_m=12.0, search_radius_m=6.0, pixel_size_m=0.15
):
    """Return the (east, north) offset in metres of each coloured point cloud patch in a mosaic."""
    cloud = laspy.read(points_path)
    xs, ys, zs = (np.asarray(axis) for axis in (cloud.x, cloud.y, cloud.z))
    brightness = np.mean([cloud.red, cloud.green, cloud.blue], axis=0)
    rows = ((ys.max() - ys) / pixel_size_m).astype(int)
    columns = ((xs - xs.min()) / pixel_size_m).astype(int)
    reference = np.full((rows.max() + 1, columns.max() + 1), np.nan, np.float32)
    order = np.argsort(zs)
    reference[rows[order], columns[order]] = brightness[order]
    has_point = np.isfinite(reference)
    nearest = ndimage.distance_transform_edt(
        ~has_point, return_distances=False, return_indices=True
    )
    reference = reference[tuple(nearest)]

    source = open_source(ortho_path)
    transform = rasterio.Affine(pixel_size_m, 0, xs.min(), 0, -pixel_size_m, ys.max())
    grid = Grid(source.grid.crs, transform, *reference.shape)
    size, radius = round(patch_size_m / pixel_size_m), round(search_radius_m / pixel_size_m)
    offsets = []
    for window in grid.window.split(size // 2, size // 2):
        window = window._replace(height=size, width=size)
        slices = window.to_slices(grid.window)
        template = reference[slices]
        values, valid = source.read(grid, window.pad(radius))
        if has_point[slices].sum() < 0.5 * size**2 or template.size < size**2 or not valid.all():
            continue
        scores = cv2.matchTemplate(values.mean(axis=0), template, cv2.TM_CCOEFF_NORMED)
        column, row = cv2.minMaxLoc(scores)[3]
        offsets.append(((column - radius) * pixel_size_m, (radius - row) * pixel_size_m))
    return np.array(offsets)


def measure_surface_errors(dsm_path, points_path):
    """Return the covered fraction of a point cloud, and its height errors less one plane."""
    cloud = laspy.read(points_path)
    xs, ys, zs = (np.asarray(axis) for axis in (cloud.x, cloud.y, cloud.z))
    with rasterio.open(dsm_path) as dataset:
        columns, rows = np.floor(~dataset.transform @ (xs, ys)).astype(int)
        inside = (rows >= 0) & (rows < dataset.height) & (columns >= 0) & (columns < dataset.width)
        errors = np.full(len(zs), np.nan)
        errors[inside] = dataset.read(1)[rows[inside], columns[inside]] - zs[inside]
    valid = np.isfinite(errors)
    design = np.column_stack([np.ones(len(xs)), xs - xs.mean(), ys - ys.mean()])[valid]
    return valid.mean(), errors[valid] - design @ np.linalg.lstsq(design, errors[valid])[0]


def write_drifting_copies(files, directory, error_m=15.0, altitude_drift_m=80.0, seed=0):
    """Copy JPEG photos without their XMP tags, adding drift of RMS `error_m` to their GPS."""
    directory.mkdir(parents=True, exist_ok=True)
    rng, times = np.random.default_rng(seed), np.linspace(0, 1, len(files))
    walk = (rng.normal(size=(len(files), 2)) @ [1, 1j]).cumsum()
    walk *= error_m / np.sqrt(np.mean(abs(walk) ** 2))
    for file, error, time in zip(files, walk, times, strict=True):
        with Image.open(file) as image:
            exif = image.getexif()
            gps = exif.get_ifd(ExifTags.IFD.GPSInfo)
            if gps.get(2):
                degrees_per_metre = (
                    np.array([1, 1 / np.cos(np.radians(float(gps[2][0])))]) / 111_320
                )
                for tag, shift in zip(
                    (2, 4), degrees_per_metre * (error.imag, error.real), strict=True
                ):
                    seconds = np.dot(np.array(gps[tag], float), [3600, 60, 1]) + 3600 * shift
                    gps[tag] = (seconds // 3600, seconds // 60 % 60, round(seconds % 60, 4))
                sign = -1 if gps.get(5) in (1, b"\x01") else 1
                altitude = sign * float(gps.get(6, 0)) + altitude_drift_m * time
                gps[5], gps[6] = int(altitude < 0), round(abs(altitude), 2)
            exif.get_ifd(ExifTags.IFD.Exif).pop(ExifTags.Base.MakerNote, None)
            image.save(directory / file.name, quality="keep", exif=exif, xmp=b"")
