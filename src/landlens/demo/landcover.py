"""Land-cover demo: hyperspectral and LiDAR data of farmland. Two classes differ only in height."""

from pathlib import Path
from typing import Unpack

import numpy as np
import shapely
from scipy import ndimage
from scipy.spatial import KDTree

from landlens.array_types import Array
from landlens.demo.inputs import build_demo_grid, create_input_directory, write_raster
from landlens.geometry.features import Features, transform_to_map
from landlens.geometry.grid import Grid
from landlens.io.cog_writer import RasterStyle
from landlens.io.vector.writer import write_features
from landlens.landcover.pipeline import classify
from landlens.parameters import RunOptions
from landlens.workflow.job_result import Result

_WAVELENGTHS = np.linspace(420, 1000, 48)
# Fractions of vegetation, soil and water; red-edge wavelength in nm; height in metres.
_COVERS = {
    "Bare soil": (0.05, 0.95, 0, 715, 0),
    "Maize": (0.7, 0.3, 0, 722, 0.8),
    "Meadow": (0.85, 0.15, 0, 714, 0.3),
    "Soybean": (0.7, 0.3, 0, 716, 0.6),
    "Water": (0, 0.05, 0.95, 715, 0),
    "Woodland": (0.85, 0.15, 0, 714, 14),
}
_FIELD_COUNT, _LABELLED_FIELD_COUNT = 54, 30


def run_landcover_demo(out: Path, **options: Unpack[RunOptions]) -> Result:
    input_directory = create_input_directory(out, options.get("overwrite", False))
    grid, rng = build_demo_grid(160, 240, 2), np.random.default_rng(3)
    lattice = np.indices((6, 9)).reshape(2, -1).T + rng.uniform(0.2, 0.8, (_FIELD_COUNT, 2))
    centres = rng.permutation(lattice) * grid.height / 6
    fields = KDTree(centres).query(np.moveaxis(np.indices(grid.shape), 0, -1), p=4)[1]
    cover_indices = np.arange(_FIELD_COUNT) % len(_COVERS)
    spectra, height = _simulate_survey(fields, np.array(list(_COVERS.values()))[cover_indices], rng)

    names = [f"{nm:.1f} nm" for nm in _WAVELENGTHS]
    style = RasterStyle(band_names=names, scales=[1e-4] * len(names), offsets=[0] * len(names))
    labels = input_directory / "simulated_labels.geojson"
    write_features(
        labels,
        [
            _build_training_plots(
                centres[:_LABELLED_FIELD_COUNT], cover_indices[:_LABELLED_FIELD_COUNT], grid
            )
        ],
    )
    return classify(
        write_raster(
            input_directory / "simulated_cube.tif", (spectra * 1e4).astype(np.int16), grid, style
        ),
        out,
        height=write_raster(
            input_directory / "simulated_height.tif", height.astype(np.float32), grid
        ),
        labels=labels,
        class_field="cover",
        **options,
    )


def _simulate_survey(
    fields: Array, parameters: Array, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Return reflectance and height, with variation between and within fields."""

    def generate_noise(size: float) -> Array:
        noise = ndimage.gaussian_filter(rng.normal(size=fields.shape), size)
        return noise / noise.std()

    parameters = parameters + rng.normal(size=parameters.shape) * [0.05, 0.04, 0, 1.3, 0.15]
    vegetation, soil, water, red_edge, height = np.moveaxis(parameters[fields], -1, 0)
    nm, vigour = _WAVELENGTHS[:, None, None], 1 + 0.08 * generate_noise(3)
    rise = 1 / (1 + np.exp((red_edge + 1.5 * generate_noise(1.5) - nm) / 12))
    leaf = 0.03 + 0.07 * np.exp(-(((nm - 550) / 35) ** 2)) + 0.42 * rise
    spectra = (
        np.abs(vegetation) * vigour * leaf
        + np.abs(soil) * (0.08 + (nm - 420) / 2600)
        + water * 0.07 * np.exp((420 - nm) / 250)
    )
    spectra = spectra * (1 + 0.05 * generate_noise(1)) + rng.normal(0, 0.008, spectra.shape)
    return spectra, np.abs(height * (1 + 0.25 * generate_noise(1.5)) + 0.1 * generate_noise(0.5))


def _build_training_plots(centres: Array, covers: Array, grid: Grid) -> Features:
    rows, columns = centres.T
    boxes = transform_to_map(shapely.box(columns - 3, rows - 3, columns + 3, rows + 3), grid)
    return Features(boxes, {"cover": np.array(list(_COVERS), object)[covers]}, grid.crs)
