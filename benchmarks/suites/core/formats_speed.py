"""`landlens change` by storage format, and at ten times the pixel count."""

import shutil
from collections.abc import Iterator
from pathlib import Path

import rasterio
import rasterio.shutil
from rasterio.vrt import WarpedVRT

from benchmarks.harness import COST_COLUMNS, Table, measure_landlens
from benchmarks.scenes import write_pair

SIZE = 4000
TILES = {"driver": "GTiff", "tiled": True}
STORAGE = {
    "Tiled, uncompressed": ("tif", TILES),
    "Tiled, deflate": ("tif", {**TILES, "compress": "deflate", "zlevel": 1}),
    "Striped, deflate": ("tif", {"driver": "GTiff", "compress": "deflate", "zlevel": 1}),
    "Tiled, JPEG": ("tif", {**TILES, "compress": "jpeg", "photometric": "ycbcr"}),
    "Plain JPEG": ("jpg", {"driver": "JPEG"}),
    "JPEG 2000": ("jp2", {"driver": "JP2OpenJPEG", "quality": 10}),
}


def run(scratch: Path) -> Iterator[Table]:
    def measure_row(label: str, *pair: Path) -> list[str]:
        cost = measure_landlens("change", *pair, "-o", scratch / "out")
        shutil.rmtree(scratch / "out")
        return [label, *cost.cells()]

    def reproject_raster(path: Path) -> Path:
        with (
            rasterio.open(path) as dataset,
            WarpedVRT(dataset, crs="EPSG:4326", nodata=0) as warped,
        ):
            rasterio.shutil.copy(warped, scratch / "degrees.tif", **TILES)
        return scratch / "degrees.tif"

    small = write_pair(scratch, 512, bands=3)
    measure_row("fills Numba's cache", small[0], reproject_raster(small[1]))
    plain, rows = write_pair(scratch, SIZE, bands=3, tiled=True), []
    for label, (suffix, profile) in STORAGE.items():
        pair = [scratch / f"copy_{path.stem}.{suffix}" for path in plain]
        for source, copy in zip(plain, pair, strict=True):
            rasterio.shutil.copy(source, copy, **profile)
        rows.append(measure_row(label, *pair))
    rows.append(measure_row("Tiled, AFTER in another CRS", plain[0], reproject_raster(plain[1])))
    larger = write_pair(scratch, round(SIZE * 10**0.5), bands=3, tiled=True)
    rows.append(measure_row("Tiled, uncompressed, ten times the pixels", *larger))
    yield Table(f"Change on a {SIZE} x {SIZE} RGB pair", ["Stored as", *COST_COLUMNS], rows)
