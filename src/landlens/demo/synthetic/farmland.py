"""Simulated farmland over a growing season, observed by a fine and a coarse sensor."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import date

import cv2
import numpy as np

from landlens.array_types import Array

BANDS = ("blue", "green", "red", "nir", "swir1", "swir2")
# Per crop: day of year of green-up, day of year of senescence, and peak vegetation cover.
CROPS = {
    "Wheat": (100, 185, 0.9),
    "Maize": (165, 265, 0.95),
    "Beans": (180, 250, 0.8),
    "Pasture": (80, 300, 0.55),
    "Fallow": (200, 280, 0.15),
}

_SOIL = np.array([0.09, 0.13, 0.17, 0.24, 0.33, 0.28], np.float32)[:, None, None]
_VEGETATION = np.array([0.025, 0.06, 0.03, 0.48, 0.2, 0.08], np.float32)[:, None, None]
_WATER = np.array([0.04, 0.05, 0.04, 0.02, 0.01, 0.01], np.float32)[:, None, None]


@dataclass(frozen=True, eq=False)
class Farmland:
    """Rectangular fields and a river, with a phenology per pixel."""

    # Rows of top, left, bottom and right in pixels, and each field's crop.
    plots: Array
    crops: Array
    # Per pixel: the three `CROPS` parameters, the soil brightness and the water fraction.
    calendar: Array
    soil: Array
    water: Array
    seed: int

    @classmethod
    def generate(cls, height: int, width: int, seed: int = 0) -> Farmland:
        rng = np.random.default_rng(seed)
        plots = _generate_plots(rng, height, width)
        crops = rng.integers(len(CROPS), size=len(plots))
        calendars = np.array(list(CROPS.values()))[crops]
        calendars += rng.normal(size=calendars.shape) * (9, 9, 0.05)
        # Verges between the fields are grass.
        field_indices = np.full((height, width), len(plots))
        for index, (top, left, bottom, right) in enumerate(plots):
            field_indices[top + 1 : bottom, left + 1 : right] = index
        calendar = np.vstack([calendars, CROPS["Pasture"]]).T.astype(np.float32)[:, field_indices]
        calendar[2] *= 1 + 0.06 * _generate_smooth_noise(rng, field_indices.shape, 5)
        soil = rng.uniform(0.8, 1.2, len(plots) + 1)[field_indices] + 0.05 * _generate_smooth_noise(
            rng, field_indices.shape, 12
        )
        rows, columns = np.indices(field_indices.shape)
        river_rows = (
            height * (0.6 + 0.1 * np.sin(columns / 45) + 0.04 * np.sin(columns / 17))
            - 0.2 * columns
        )
        water = np.clip(3 - np.abs(rows - river_rows), 0, 1)
        return cls(plots, crops, calendar, soil.astype(np.float32), water.astype(np.float32), seed)

    def compute_reflectance(self, day: date) -> Array:
        """Return the noise-free reflectance on `day`, shape (bands, rows, columns)."""
        day_of_year, (green_up, senescence, peak) = day.timetuple().tm_yday, self.calendar
        cover = (
            peak
            / (1 + np.exp((green_up - day_of_year) / 9))
            / (1 + np.exp((day_of_year - senescence) / 7))
        )
        moisture = _generate_smooth_noise(self._create_generator(day, 0), self.soil.shape, 120)
        land = _SOIL * self.soil * (1 + 0.04 * moisture)
        land += np.minimum(cover, 1) * (_VEGETATION - land)
        return _blur_bands(land + self.water * (_WATER - land), 0.55)

    def render_fine(self, day: date) -> Array:
        """Return the reflectance with sensor noise."""
        reflectance = self.compute_reflectance(day)
        return reflectance + 0.003 * self._create_generator(day, 1).standard_normal(
            reflectance.shape, np.float32
        )

    def render_coarse(self, day: date, ratio: int) -> Array:
        """Return a blurred, biased, noisy image, downsampled by `ratio`, a divisor of the size."""
        reflectance = self.compute_reflectance(day)
        means = reflectance.reshape(
            len(reflectance), -1, ratio, reflectance.shape[2] // ratio, ratio
        ).mean((2, 4))
        noise = self._create_generator(day, 2).standard_normal(means.shape, np.float32)
        return 1.03 * _blur_bands(means, 0.5) + 0.004 + 0.003 * noise

    def _create_generator(self, day: date, stream_index: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, day.toordinal(), stream_index])


def _generate_plots(rng: np.random.Generator, height: int, width: int) -> Array:
    pending, plots = [np.array([0, 0, height, width])], []
    while pending:
        plot = pending.pop()
        axis = int(plot[3] - plot[1] > plot[2] - plot[0])
        if plot[axis + 2] - plot[axis] < rng.uniform(18, 48):
            plots.append(plot)
            continue
        first, second = plot.copy(), plot.copy()
        first[axis + 2] = second[axis] = np.interp(rng.uniform(0.35, 0.65), (0, 1), plot[axis::2])
        pending += [first, second]
    return np.array(plots)


def _generate_smooth_noise(rng: np.random.Generator, shape: tuple[int, ...], size: int) -> Array:
    knots = rng.standard_normal([length // size + 2 for length in shape], np.float32)
    return cv2.resize(knots, shape[::-1], interpolation=cv2.INTER_CUBIC)


def _blur_bands(bands: Array, sigma: float) -> Array:
    return np.stack([cv2.GaussianBlur(band, (0, 0), sigma) for band in bands])
