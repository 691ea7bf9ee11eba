"""Fusion demo: five fine images, one with a cloud, and a coarse image every 16 days."""

from datetime import date, timedelta
from pathlib import Path
from typing import Unpack

import numpy as np

from landlens.array_types import Array
from landlens.demo.inputs import build_demo_grid, create_input_directory, write_raster
from landlens.demo.synthetic.farmland import BANDS, CROPS, Farmland
from landlens.fusion.pipeline import fuse
from landlens.geometry.features import Features, compute_footprint
from landlens.geometry.grid import Window
from landlens.io.cog_writer import RasterStyle
from landlens.io.vector.writer import write_features
from landlens.parameters import RunOptions
from landlens.workflow.job_result import Result

_RATIO = 16
_NODATA = -9999
_STYLE = RasterStyle(_NODATA, BANDS, scales=[1e-4] * len(BANDS), offsets=[0] * len(BANDS))


def run_fusion_demo(out: Path, **options: Unpack[RunOptions]) -> Result:
    input_directory = create_input_directory(out, options.get("overwrite", False))
    farmland, grid = Farmland.generate(256, 384, seed=2), build_demo_grid(256, 384, 30)
    for name in ("fine", "coarse"):
        (input_directory / name).mkdir(exist_ok=True)
    for index in range(13):
        day = date(2024, 3, 25) + timedelta(16 * index)
        name = f"simulated_{day}.tif"
        coarse = _convert_to_int16(farmland.render_coarse(day, _RATIO))
        write_raster(input_directory / "coarse" / name, coarse, grid.downsample(_RATIO), _STYLE)
        if index % 3 == 0:
            fine = _convert_to_int16(farmland.render_fine(day))
            if index == 3:
                rows, columns = np.indices(grid.shape)
                fine[:, np.hypot(rows - 70, (columns - 280) / 1.6) < 36] = _NODATA
            write_raster(input_directory / "fine" / name, fine, grid, _STYLE)

    # The largest field of each crop.
    sizes = (farmland.plots[:, 2:] - farmland.plots[:, :2]).prod(axis=1)
    plots = farmland.plots[
        [(sizes * (farmland.crops == crop)).argmax() for crop in range(len(CROPS))]
    ]
    windows = [Window(r + 1, c + 1, bottom - r - 1, right - c - 1) for r, c, bottom, right in plots]
    polygons = np.array([compute_footprint(grid.crop(window)) for window in windows])
    fields = input_directory / "simulated_fields.geojson"
    write_features(fields, [Features(polygons, {"crop": np.array(list(CROPS), object)}, grid.crs)])
    return fuse(input_directory / "fine", input_directory / "coarse", out, zones=fields, **options)


def _convert_to_int16(reflectance: Array) -> Array:
    return np.rint(reflectance * 1e4).astype(np.int16)
