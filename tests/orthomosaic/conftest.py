from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import pytest
import shapely
from rasterio.features import geometry_mask

from benchmarks.flights import build_village_scene, simulate_flight
from landlens import make_mosaic
from landlens.demo.synthetic.flight import FlightConditions
from landlens.geometry.features import compute_footprint
from landlens.orthomosaic.matching import sift_features

cv2.setNumThreads(1)
KEYPOINTS_BY_IMAGE = {}


class SimulatedPhotos(NamedTuple):
    directory: Path
    files: list[Path]
    # The true pose of each file.
    exposures: list


@pytest.fixture(scope="module", autouse=True)
def memoise_keypoint_detection():
    """Most tests use the same photos, so detect their keypoints once."""
    detect_keypoints = sift_features._detect_keypoints

    def get_keypoints(image, max_count):
        if (key := (hash(image.tobytes()), max_count)) not in KEYPOINTS_BY_IMAGE:
            KEYPOINTS_BY_IMAGE[key] = detect_keypoints(image, max_count)
        return KEYPOINTS_BY_IMAGE[key]

    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(sift_features, "_detect_keypoints", get_keypoints)
        yield


@pytest.fixture(scope="session")
def flight():
    """Twelve small photos from 50 m. The roofs are magenta, so that a threshold segments them."""
    scene = build_village_scene(170, 150, 0.15, seed=3)
    area = compute_footprint(scene.grid).centroid.buffer(38, cap_style="square")
    footprints = scene.footprints[shapely.contains(area.buffer(4), scene.footprints)]
    roof_mask = geometry_mask(footprints, scene.grid.shape, scene.grid.transform, invert=True)
    image = scene.image.copy()
    image[roof_mask] = image[roof_mask] * [0.4, 0.25, 0.4] + [130, 0, 130]
    heights = np.linspace(3, 10, len(footprints))
    scene = replace(scene, image=image, footprints=footprints, heights=heights)
    conditions = FlightConditions(gps_m=0.3, blur_pixels=0)
    plan_options = {"front_overlap": 55, "side_overlap": 60, "margin": False, "direction": 20}
    return simulate_flight(scene, area.buffer(-6), 15, (500, 376), conditions, **plan_options)


@pytest.fixture(scope="session")
def photos(flight, tmp_path_factory):
    directory = tmp_path_factory.mktemp("flight") / "\u822a\u62cd photos"
    exposures = flight.write_photos(directory)
    return SimulatedPhotos(directory, sorted(directory.iterdir()), exposures)


@pytest.fixture(scope="session")
def mosaic(photos):
    return make_mosaic(photos.directory)
