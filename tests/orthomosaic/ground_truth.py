"""Comparison of results with the ground truth of the simulation."""

import cv2
import numpy as np
import shapely
from rasterio.features import shapes

from landlens import open_source
from landlens.demo.synthetic.extruded_scene import compute_projection_matrix
from landlens.geometry.grid import Window

SEARCH_RADIUS = 24


def measure_ground_offsets(result, scene, size=96):
    """Return the position error in metres of each patch of open ground in the mosaic."""
    ortho, grid, offsets = open_source(result.files["ortho.tif"]), scene.grid, []
    roof_buffer = shapely.union_all(scene.footprints).buffer(4)
    for window in grid.window.pad(-150).split(size, size):
        window = Window(window.row, window.col, size, size)
        values, valid = ortho.read(grid, window.pad(SEARCH_RADIUS))
        patch = shapely.Polygon(np.column_stack(grid.crop(window).sample_boundary(2)))
        if valid.all() and not patch.intersects(roof_buffer):
            template = scene.image[window.to_slices(grid.window)][..., 1].astype(np.float32)
            scores = cv2.matchTemplate(values[1], template, cv2.TM_CCOEFF_NORMED)
            offsets.append(np.hypot(*np.subtract(cv2.minMaxLoc(scores)[3], SEARCH_RADIUS)))
    assert len(offsets) >= 8
    return np.array(offsets) * grid.transform.a


def segment_magenta_roofs(ortho):
    (red, green, blue), _ = ortho.read()
    mask = np.minimum(red, blue) - green > 65
    geometries = shapes(mask.view(np.uint8), mask, transform=ortho.grid.transform)
    polygons = np.array([shapely.geometry.shape(geometry) for geometry, _ in geometries])
    return polygons[shapely.area(polygons) > 4]


def project_ground_point(camera, photos, x, y, z=0):
    """Yield (column, row, file name) for each photo that shows the point in the simulation."""
    for file, exposure in zip(photos.files, photos.exposures, strict=True):
        column, row, depth = compute_projection_matrix(camera, exposure) @ [x, y, z, 1]
        if 0 < column / depth < 500 and 0 < row / depth < 376:
            yield column / depth, row / depth, file.name


def write_control_file(flight, photos, directory, offset):
    """Write the points t0 to t4 on the ground and t5 on a roof, with `offset` added to each."""
    centre = flight.stations.mean(axis=0) * (1, 1, 0)
    offsets = np.array([(-35, -30, 0), (33, -28, 0), (-30, 33, 0), (36, 35, 0), (2, 4, 0)])
    roof = (*flight.scene.footprints[-1].centroid.coords[0], flight.scene.heights[-1])
    lines = ["EPSG:32624"]
    for index, point in enumerate([*(centre + offsets), np.array(roof)]):
        x, y, z = point + offset
        for column, row, name in project_ground_point(flight.camera, photos, *point):
            lines.append(f"{x} {y} {z} {column} {row} {name} t{index}")
    (directory / "marks.txt").write_text("\n".join([*lines, ""]))
    return directory / "marks.txt"
