"""Change demo: a village with new and demolished houses."""

from pathlib import Path
from typing import Unpack

import cv2
import numpy as np

from landlens.change.pipeline import detect_change
from landlens.demo.inputs import build_demo_grid, create_input_directory, write_raster
from landlens.demo.synthetic.village import Village
from landlens.geometry.features import Features, compute_footprint
from landlens.io.cog_writer import RasterStyle
from landlens.io.vector.writer import write_features
from landlens.parameters import RunOptions
from landlens.workflow.job_result import Result

_PIXEL_SIZE = 0.5


def run_change_demo(out: Path, **options: Unpack[RunOptions]) -> Result:
    input_directory = create_input_directory(out, options.get("overwrite", False))
    village = Village.generate(440, 300, seed=4)
    grid = build_demo_grid(*village.compute_shape(_PIXEL_SIZE), _PIXEL_SIZE)
    random_values = np.random.default_rng(1).random(len(village.buildings))
    built, demolished = random_values < 0.2, random_values > 0.94

    earlier = village.select_buildings(~built).render(_PIXEL_SIZE)
    later = village.select_buildings(~demolished).render(_PIXEL_SIZE, season=1, noise_seed=1)
    # The second survey differs in exposure and is misregistered.
    translation = np.array([[1, 0, 1.6], [0, 1, -0.7]])
    shifted_bands = [
        cv2.warpAffine(
            band,
            translation,
            grid.shape[::-1],
            flags=cv2.INTER_CUBIC,
            borderMode=cv2.BORDER_REFLECT,
        )
        for band in later
    ]
    later = (np.array(shifted_bands) * 1.08 + 7).clip(0, 255).astype(np.uint8)

    style = RasterStyle(is_rgb=True)
    truth, parcels = (
        input_directory / "simulated_truth.geojson",
        input_directory / "simulated_parcels.geojson",
    )
    write_features(truth, [village.select_buildings(built | demolished).compute_footprints(grid)])
    quadrants = [
        grid.crop(window) for window in grid.window.split(grid.height // 2, grid.width // 2)
    ]
    names = np.array(["North-west", "North-east", "South-west", "South-east"], object)
    write_features(
        parcels,
        [
            Features(
                np.array([compute_footprint(quadrant) for quadrant in quadrants]),
                {"name": names},
                grid.crs,
            )
        ],
    )
    return detect_change(
        write_raster(input_directory / "simulated_before.tif", earlier, grid, style),
        write_raster(input_directory / "simulated_after.tif", later, grid, style),
        out,
        truth=truth,
        zones=parcels,
        **options,
    )
