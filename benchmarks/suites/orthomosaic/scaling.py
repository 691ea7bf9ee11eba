"""Time and memory of a mosaic against the number of photos, on simulated flights."""

import json
import math

import numpy as np
import shapely

from benchmarks.flights import build_village_scene, simulate_flight
from benchmarks.harness import Table, measure_landlens
from landlens.demo.synthetic.flight import FlightConditions

# (photo count, image size). The last size is that of an Air 2S photo.
_FLIGHTS = ((30, (1600, 900)), (300, (1600, 900)), (12, (5472, 3648)))
_FLYING_HEIGHT_M = 60
_PLAN_OPTIONS = {"front_overlap": 75, "side_overlap": 65, "margin": False, "direction": 90}


def run(scratch):
    scene = build_village_scene(620, 560, 0.12, seed=5)
    west, north = scene.grid.transform.c + 50, scene.grid.transform.f - 50
    rows = []
    for photo_count, size in _FLIGHTS:
        photo_spacing, line_spacing = 0.25 * 90 * size[1] / size[0], 0.35 * 90
        line_count = max(round(math.sqrt(photo_count * photo_spacing / line_spacing)), 2)
        length = (math.ceil(photo_count / line_count) - 1.1) * photo_spacing
        area = shapely.box(west, north - (line_count - 0.1) * line_spacing, west + length, north)
        gsd = 100 * _FLYING_HEIGHT_M / (size[0] * 2 / 3)
        conditions = FlightConditions(blur_pixels=0)
        flight = simulate_flight(scene, area, gsd, size, conditions, **_PLAN_OPTIONS)
        photo_directory = scratch / f"photos{photo_count}"
        output_directory = scratch / f"mosaic{photo_count}"
        exposures = flight.write_photos(photo_directory)
        cost = measure_landlens("mosaic", photo_directory, "-o", output_directory, "--workers", 8)
        summary = json.loads((output_directory / "summary.json").read_text())
        positions = np.array([(photo["x"], photo["y"]) for photo in summary["photos"]])
        errors = positions - [exposure.position[:2] for exposure in exposures]
        rows.append(
            [
                f"{summary['photos_used']} of {len(exposures)}",
                "{} by {}".format(*size),
                f"{cost.cpu_seconds:.1f}",
                f"{cost.cpu_seconds / len(exposures):.2f}",
                f"{cost.peak_mib:,.0f}",
                f"{np.median(np.hypot(*errors.T)):.2f}",
            ]
        )
    columns = ["Photos used", "Pixels", "CPU seconds", "Per photo", "Peak MiB"]
    yield Table("Simulated flights, eight workers", [*columns, "Median camera error, m"], rows)
