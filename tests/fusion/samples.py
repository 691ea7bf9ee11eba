"""Small simulated series with known ground truth."""

from datetime import date, timedelta
from functools import cache

import numpy as np

import landlens
from landlens.demo.synthetic.farmland import Farmland
from tests.helpers import build_transform, write_raster

RATIO = 8
EARLY, MIDDLE, LATE = "2024-05-20", "2024-06-15", "2024-07-20"
BAND_NAMES = ("red", "nir", "swir1")
FINE_TRANSFORM, COARSE_TRANSFORM = build_transform(30), build_transform(30 * RATIO)


@cache
def _generate_farmland(shape):
    return Farmland.generate(*shape, seed=5)


def render_fine(day, shape=(96, 112), bands=(2, 3, 4)):
    return _generate_farmland(shape).render_fine(date.fromisoformat(day))[list(bands)]


def render_coarse(day, shape=(96, 112), bands=(2, 3, 4)):
    return _generate_farmland(shape).render_coarse(date.fromisoformat(day), RATIO)[list(bands)]


def repeat_cells(values):
    return values.repeat(RATIO, -2).repeat(RATIO, -1)


def render_series(references=(EARLY,), **options):
    """Return the fine and coarse arrays by date. The coarse series includes MIDDLE."""
    fine = {day: render_fine(day, **options) for day in references}
    return fine, {day: render_coarse(day, **options) for day in (*references, MIDDLE)}


def write_series(directory, references=(EARLY,), days=(MIDDLE,)):
    """Write GeoTIFFs, and return the fine and the coarse directory."""
    for role, render, transform, role_days in (
        ("fine", render_fine, FINE_TRANSFORM, references),
        ("coarse", render_coarse, COARSE_TRANSFORM, (*references, *days)),
    ):
        (directory / role).mkdir(parents=True)
        for day in role_days:
            write_raster(directory / role / f"{day}.tif", render(day), transform, names=BAND_NAMES)
    return directory / "fine", directory / "coarse"


def fuse_date(fine, coarse, day=MIDDLE, **options):
    """Return the stored values of one fused date, with shape (bands, rows, columns)."""
    values = landlens.fuse(fine, coarse, date=day, **options).read(f"fused_{day}.tif")
    return values if values.ndim == 3 else values[None]


def get_day(index):
    """Return the date of the dense series at `index`."""
    return str(date(2024, 6, 1) + timedelta(index))


def render_dense_series(coarse_noise=0.0, bands=(2, 3)):
    """Return a fine image every 4 days and a daily coarse image, for 13 days."""
    rng = np.random.default_rng(0)
    fine = {get_day(index): render_fine(get_day(index), bands=bands) for index in range(0, 13, 4)}
    coarse = {get_day(index): render_coarse(get_day(index), bands=bands) for index in range(13)}
    for values in coarse.values():
        values += coarse_noise * (rng.normal() + rng.normal(size=values.shape))
    return fine, coarse


def compute_rmse(first, second):
    return np.sqrt(np.nanmean(np.square(first - second)))
