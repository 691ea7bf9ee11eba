"""Accuracy of `classify` on stacks of 11 dates with simulated clouds, against the clear stacks."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from scipy import ndimage
from sklearn.cluster import KMeans

from benchmarks.harness import DATA, Table
from benchmarks.landcover_sites import SITES
from landlens import classify, open_source

NEEDS_DATA = True

_DATE_COUNT = 11
_SEED_COUNT = 3
# These two Salton Sea dates are nearly empty and faulty.
_EXCLUDED_DATES = ("fine_2020-11-01", "fine_2020-11-26")


def run(scratch_directory: Path) -> Iterator[Table]:
    rows = []
    for site, (cube, labels, truth) in {
        "salton_sea": _read_salton_sea(),
        "indian_pines": _read_indian_pines(),
    }.items():
        is_valid = np.isfinite(cube).any(axis=0)
        for name in ("clear", "cloudy"):
            scores = []
            for seed in range(_SEED_COUNT):
                stack = _add_clouds(cube, seed) if name == "cloudy" else cube
                result = classify(stack, labels=labels, truth=truth, seed=seed, quiet=True)
                mapped_count = np.count_nonzero(result.read("classes.tif"))
                fractions = np.array([result.gap_pixels, mapped_count]) / is_valid.sum()
                scores.append([*fractions, result.overall_accuracy])
            rows.append([site, name, *(f"{100 * mean:.1f}" for mean in np.mean(scores, axis=0))])
    columns = ["Site", "Stack", "Pixels with gaps %", "Mapped %", "Overall %"]
    yield Table(f"Clouds on 4 to 12 % of each date, mean of {_SEED_COUNT} seeds", columns, rows)


def _read_salton_sea() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return a real series, with k-means classes in alternate squares for training and testing."""
    paths = sorted((DATA / "fusion/salton_sea").glob("fine_*.tif"))
    images = [open_source(path).read() for path in paths if path.stem not in _EXCLUDED_DATES]
    cube = np.concatenate([np.where(valid, values, np.nan) for values, valid in images])
    is_complete = np.isfinite(cube).all(axis=0)
    codes = np.zeros(is_complete.shape, np.uint8)
    codes[is_complete] = 1 + KMeans(6, random_state=0).fit_predict(cube[:, is_complete].T)
    rows, cols = np.indices(codes.shape)
    is_training = (rows % 28 < 8) & (cols % 28 < 8)
    return cube, codes * is_training, codes * ~ndimage.maximum_filter(is_training, 9)


def _read_indian_pines() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return a real cube and labels, in which ranges of bands represent the dates."""
    cube, labels, truth = (
        open_source(SITES["indian_pines"][role], collar=False).read().values
        for role in ("spectral", "labels", "truth")
    )
    return cube, labels[0], truth[0]


def _add_clouds(cube: np.ndarray, seed: int) -> np.ndarray:
    rng, cloudy = np.random.default_rng(seed), cube.copy()
    for bands in np.array_split(cloudy, _DATE_COUNT):
        noise = ndimage.gaussian_filter(rng.normal(size=cube.shape[1:]), 6)
        bands[:, noise < np.quantile(noise, rng.uniform(0.04, 0.12))] = np.nan
    return cloudy
