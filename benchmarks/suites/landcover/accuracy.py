"""Accuracy, calibration and applicability of `classify`, and the bias of its cross-validation."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from scipy import ndimage
from sklearn.ensemble import ExtraTreesClassifier

from benchmarks.harness import Table
from benchmarks.landcover_sites import SEED_HEADINGS, SITES, evaluate_svm, format_seed_scores
from landlens import LandCoverResult, classify, open_source
from landlens.landcover.reliability.calibration import compute_calibration_error

NEEDS_DATA = True

_SEED_COUNT = 5
# Houston has spectra only at labelled pixels, so any window reveals the test regions' shapes.
_NO_WINDOWS = {"smooth": False, "spectral_context": False}


def run(scratch_directory: Path) -> Iterator[Table]:
    rows = []
    for site, arguments in SITES.items():
        rows.append([site, "RBF SVM", *format_seed_scores([evaluate_svm(site)]), "", ""])
        variants = {"auto": {}}
        if site == "houston2013_pixels":
            variants["auto, no spectral windows"] = _NO_WINDOWS
        for name, options in variants.items():
            results = [
                classify(**arguments, **options, seed=seed, validate=False, quiet=True)
                for seed in range(_SEED_COUNT)
            ]
            error, unknown = np.mean([_measure_reliability(site, run) for run in results], axis=0)
            rows.append([site, name, *format_seed_scores(results), error, f"{100 * unknown:.1f}"])
        if site == "neon_osbs":
            yield _tabulate_forest_applicability(results[0])
    columns = ["Site", "Method", *SEED_HEADINGS, "Calibration error", "Unknown %"]
    yield Table(f"Fixed test masks, mean of {_SEED_COUNT} seeds", columns, rows)

    scores = np.array([_validate_on_noise(seed) for seed in range(3)]) * 100
    rows = [
        [name, f"{column.mean():.1f}", f"{column.min():.1f} to {column.max():.1f}"]
        for name, column in zip(("Held-out regions", "Random pixels"), scores.T, strict=True)
    ]
    yield Table("Smooth noise, four unrelated classes", ["Validation", "Overall %", "Range"], rows)


def _read_plane(site: str, role: str) -> np.ndarray:
    return open_source(SITES[site][role], collar=False).read().values[0]


def _measure_reliability(site: str, result: LandCoverResult) -> tuple[float, float]:
    """Return the test pixels' expected calibration error and their inapplicable fraction."""
    truth = _read_plane(site, "truth")
    classes, confidence, applicability = (
        result.read(f"{name}.tif")[truth > 0] for name in ("classes", "confidence", "applicability")
    )
    error = compute_calibration_error(confidence, classes == truth[truth > 0])
    return error, (applicability == 0).mean()


def _tabulate_forest_applicability(result: LandCoverResult) -> Table:
    applicability = result.read("applicability.tif")
    is_low, is_test = _read_plane("neon_osbs", "height") < 1, _read_plane("neon_osbs", "truth") > 0
    masks = {
        "Canopy under 1 m": is_low & (applicability <= 1),
        "Test boxes, canopy of 1 m or more": is_test & ~is_low,
        "Test boxes, all pixels": is_test,
    }
    rows = [
        [name, mask.sum(), f"{100 * (applicability[mask] == 0).mean():.1f}"]
        for name, mask in masks.items()
    ]
    return Table("Applicability at neon_osbs", ["Pixels", "Count", "Unknown %"], rows)


def _validate_on_noise(seed: int) -> tuple[float, float]:
    """Return the accuracy that `classify` reports, and that of trees on a random pixel split."""
    rng = np.random.default_rng(seed)
    cube = ndimage.gaussian_filter(rng.normal(size=(20, 144, 144)), (0, 4, 4)) + 1
    labels = np.kron(rng.integers(1, 5, (9, 9)), np.ones((16, 16), int))
    values, codes, train = cube.reshape(20, -1).T, labels.ravel(), rng.random(labels.size) < 0.1
    trees = ExtraTreesClassifier(30, random_state=0).fit(values[train], codes[train])
    reported = classify(cube, labels=labels, quiet=True).overall_accuracy
    return reported, trees.score(values[~train], codes[~train])
