"""The real and simulated series of the fusion suites, and evaluation on a held-out date."""

from collections.abc import Sequence
from datetime import date, timedelta
from pathlib import Path
from typing import NamedTuple

import numpy as np

import landlens
from benchmarks.harness import DATA
from landlens.demo.inputs import build_demo_grid, write_raster
from landlens.demo.synthetic.farmland import BANDS, Farmland
from landlens.engine.block_engine import BlockEngine
from landlens.evaluation.image_metrics import ImageMetrics, compute_image_metrics
from landlens.io.cog_writer import RasterStyle

SITE_DIRECTORY = DATA / "fusion"
SIMULATED_DATES = [date(2024, 4, 10) + timedelta(16 * index) for index in range(12)]
# The methods that can predict from one reference, by their table heading.
SINGLE_REFERENCE_METHODS = {"STARFM": "starfm", "FSDAF": "fsdaf", "Fit-FC": "fitfc", "auto": "auto"}


class FusionCase(NamedTuple):
    """A site, its reference dates and a held-out target date."""

    directory: Path
    references: Sequence[str]
    target: str

    @property
    def label(self) -> str:
        references = " and ".join(day[5:] for day in self.references)
        return f"{self.directory.name}, {references} to {self.target[5:]}"

    @property
    def reflectance_scale(self) -> float:
        """Reflectance per stored unit."""
        return 1e-4 if self.directory.name in ("cia", "boreas", "kranj") else 1.0

    def get_path(self, role: str, day: str) -> Path:
        return self.directory / f"{role}_{day}.tif"

    def evaluate_fusion(self, **options) -> ImageMetrics:
        """Run `landlens.fuse` with `options`, and evaluate the target date."""
        result = landlens.fuse(
            [self.get_path("fine", day) for day in self.references],
            [self.get_path("coarse", day) for day in (*self.references, self.target)],
            date=self.target,
            workers=1,
            **options,
        )
        return self._evaluate_prediction(result.files[f"fused_{self.target}.tif"])

    def evaluate_baselines(self) -> dict[str, ImageMetrics]:
        """Evaluate the baselines, with nearest-neighbour upsampling of the coarse images."""
        target_date = date.fromisoformat(self.target)
        nearest = min(self.references, key=lambda day: abs(date.fromisoformat(day) - target_date))
        grid = landlens.open_source(self.get_path("fine", nearest)).grid

        def read_image(role: str, day: str) -> np.ndarray:
            source = landlens.open_source(self.get_path(role, day))
            values, valid = source.read(grid, None, "nearest")
            factor = 1e4 if (role, self.directory.name) == ("coarse", "kranj") else 1
            return np.where(valid, values * factor, np.nan)

        fine, coarse = read_image("fine", nearest), read_image("coarse", nearest)
        target = read_image("coarse", self.target)
        baselines = {}
        if len(self.references) == 2:
            days = [(date.fromisoformat(day) - target_date).days for day in self.references]
            first, second = (read_image("fine", day) for day in self.references)
            linear = first + (second - first) * days[0] / (days[0] - days[1])
            baselines["Linear interpolation"] = self._evaluate_prediction(linear)
        return baselines | {
            "Copy the reference": self._evaluate_prediction(fine),
            "The coarse image alone": self._evaluate_prediction(target),
            "Reference + coarse change": self._evaluate_prediction(fine + target - coarse),
        }

    def _evaluate_prediction(self, prediction) -> ImageMetrics:
        ground_truth = landlens.open_source(self.get_path("fine", self.target))
        with BlockEngine(workers=1) as engine:
            return compute_image_metrics(engine, landlens.open_source(prediction), ground_truth)


def build_case(site: str, year: int, references: str, target: str) -> FusionCase:
    """Build a case from dates written as MM-DD; `references` is separated by spaces."""
    reference_dates = [f"{year}-{day}" for day in references.split()]
    return FusionCase(SITE_DIRECTORY / site, reference_dates, f"{year}-{target}")


def write_simulated_series(work_directory: Path, size: int = 256) -> Path:
    """Write six bands of farmland every 16 days, at a ratio of 16, and return the directory."""
    directory = work_directory / "simulated"
    directory.mkdir()
    farmland, grid = Farmland.generate(size, size, seed=11), build_demo_grid(size, size, 30)
    style = RasterStyle(band_names=BANDS)
    for day in SIMULATED_DATES:
        write_raster(directory / f"fine_{day}.tif", farmland.render_fine(day), grid, style)
        coarse = farmland.render_coarse(day, 16)
        write_raster(directory / f"coarse_{day}.tif", coarse, grid.downsample(16), style)
    return directory
