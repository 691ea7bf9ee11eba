"""The cost of `landlens fuse` for several storage formats."""

from collections.abc import Iterator
from datetime import date
from pathlib import Path

import numpy as np
import rasterio
import rasterio.shutil
from rasterio.vrt import WarpedVRT

from benchmarks.harness import COST_COLUMNS, Table, measure_landlens
from landlens.demo.inputs import build_demo_grid, write_raster
from landlens.demo.synthetic.farmland import Farmland
from landlens.io.cog_writer import RasterStyle

_SIZE, _RATIO = 1280, 16
_DATES = [date(2024, 6, day) for day in (1, 11, 21, 30)]
_DEFLATE = {"driver": "GTiff", "compress": "deflate", "zlevel": 1}
_TILED = {**_DEFLATE, "tiled": True}
# The suffix, the profile, and the name prefixes of the files to reproject.
_STORAGE = {
    "Tiled, deflate": ("tif", _TILED, ()),
    "Striped, deflate": ("tif", _DEFLATE, ()),
    "JPEG 2000, lossless": (
        "jp2",
        {"driver": "JP2OpenJPEG", "quality": 100, "reversible": True},
        (),
    ),
    "Tiled, all but one image in another CRS": ("tif", _TILED, ("coarse", f"fine_{_DATES[-1]}")),
}


def run(work_directory: Path) -> Iterator[Table]:
    # Compile the Numba kernels.
    _measure_fusion(
        convert_series(
            write_series(work_directory, 64), "tif", _TILED, ("coarse", f"fine_{_DATES[-1]}")
        )
    )
    source_directory = write_series(work_directory, _SIZE)
    rows = [
        [label, *_measure_fusion(convert_series(source_directory, *storage))]
        for label, storage in _STORAGE.items()
    ]
    title = f"Two dates of {_SIZE} x {_SIZE} pixels and six bands, from two references"
    yield Table(title, ["Stored as", *COST_COLUMNS], rows)


def write_series(work_directory: Path, size: int) -> Path:
    directory = work_directory / f"original{size}"
    directory.mkdir()
    farmland, grid = Farmland.generate(size, size, seed=3), build_demo_grid(size, size, 30)
    for day in _DATES:
        images = {"coarse": (farmland.render_coarse(day, _RATIO), grid.downsample(_RATIO))}
        if day in (_DATES[0], _DATES[-1]):
            images["fine"] = farmland.render_fine(day), grid
        for role, (values, image_grid) in images.items():
            stored = np.rint(values * 1e4).astype(np.int16)
            write_raster(directory / f"{role}_{day}.tif", stored, image_grid, RasterStyle())
    return directory


def convert_series(
    source_directory: Path, suffix: str, profile: dict, reprojected_prefixes: tuple[str, ...]
) -> Path:
    directory = source_directory.with_name(f"copy{len(list(source_directory.parent.iterdir()))}")
    directory.mkdir()
    for file in source_directory.iterdir():
        with rasterio.open(file) as dataset:
            is_reprojected = file.name.startswith(reprojected_prefixes)
            image = WarpedVRT(dataset, crs="EPSG:4326", nodata=-9999) if is_reprojected else dataset
            rasterio.shutil.copy(image, directory / f"{file.stem}.{suffix}", **profile)
    return directory


def _measure_fusion(directory: Path) -> list[str]:
    inputs = ["--fine", directory / "fine*", "--coarse", directory / "coarse*"]
    dates = f"{_DATES[1]}..{_DATES[2]}"
    return measure_landlens("fuse", *inputs, "--date", dates, "-o", directory / "out").cells()
