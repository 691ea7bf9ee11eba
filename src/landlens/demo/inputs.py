"""Storage of the simulated inputs beside a demo result, so that users can rerun the job."""

from pathlib import Path

from affine import Affine
from rasterio.crs import CRS

from landlens.array_types import Array
from landlens.geometry.grid import Grid
from landlens.io.cog_writer import RasterStyle, write_cog
from landlens.workflow.output_directory import OutputDirectory


def build_demo_grid(height: int, width: int, pixel_size: float) -> Grid:
    """Return a UTM grid in the open Atlantic, which cannot be mistaken for a real site."""
    transform = Affine(pixel_size, 0, 500_000, 0, -pixel_size, 3_500_000)
    return Grid(CRS.from_epsg(32624), transform, height, width)


def create_input_directory(out: Path, overwrite: bool = False) -> Path:
    """Create ``out/inputs``, after checking that `out` may be written."""
    output_directory = OutputDirectory(out, "demo", overwrite, ())
    output_directory.acquire_lock("inputs", ())
    input_directory = out / "inputs"
    input_directory.mkdir(exist_ok=True)
    output_directory.release_lock(keep_cache=False)
    return input_directory


def write_raster(path: Path, values: Array, grid: Grid, style: RasterStyle | None = None) -> Path:
    """Write a COG. Names start with ``simulated_``, so that reports identify them as such."""
    write_cog(
        path,
        grid,
        lambda window: values[..., *window.to_slices(grid.window)],
        style or RasterStyle(),
    )
    return path
