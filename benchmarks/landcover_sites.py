"""The land-cover datasets with their disjoint splits, and the spectral SVM baseline."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from benchmarks.harness import DATA
from landlens import open_source
from landlens.evaluation.classification_metrics import ClassificationMetrics
from landlens.landcover.outputs import LandCoverResult

_HOUSTON, _PINES, _TRENTO = (
    DATA / "landcover" / name for name in ("houston2013_pixels", "indian_pines", "trento_lidar")
)
_TRENTO_CUBE = DATA / "landcover" / "trento"
_NEON = DATA / "landcover" / "neon_osbs" / "mosaic.mat"

# The arguments of `classify`.
SITES: dict[str, dict[str, Any]] = {
    "trento": {
        "spectral": _TRENTO_CUBE / "HSI.mat",
        "height": _TRENTO_CUBE / "LiDAR.mat",
        "labels": _TRENTO_CUBE / "TRLabel.mat",
        "truth": _TRENTO_CUBE / "TSLabel.mat",
    },
    "houston2013_pixels": {
        "spectral": _HOUSTON / "hsi_sparse.tif",
        "height": _HOUSTON / "dsm_sparse.tif",
        "labels": _HOUSTON / "train_disjoint.tif",
        "truth": _HOUSTON / "test_disjoint.tif",
    },
    "neon_osbs": {
        "spectral": f"{_NEON}:hsi",
        "height": f"{_NEON}:chm",
        "labels": f"{_NEON}:train_disjoint",
        "truth": f"{_NEON}:test_disjoint",
    },
    "indian_pines": {
        "spectral": _PINES / "indian_pines.hdr",
        "labels": _PINES / "train_disjoint.tif",
        "truth": _PINES / "test_disjoint.tif",
    },
    "trento_lidar": {
        "height": _TRENTO / "Italy_lidar.mat",
        "labels": _TRENTO / "TRLabel.mat",
        "truth": _TRENTO / "TSLabel.mat",
    },
}
SEED_HEADINGS = ["Overall %", "Range", "Average %", "Kappa"]


def read_labelled_pixels(site: str, label_argument: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the (pixels, bands) values and the codes of a site's "labels" or "truth"."""
    arguments = SITES[site]
    codes = open_source(arguments[label_argument], collar=False).read_stored().values[0]
    image = open_source(arguments.get("spectral") or arguments["height"])
    return image.read_stored().values[:, codes > 0].T.astype(float), codes[codes > 0]


def fit_svm(site: str) -> Pipeline:
    return make_pipeline(StandardScaler(), SVC(C=100)).fit(*read_labelled_pixels(site, "labels"))


def evaluate_svm(site: str) -> ClassificationMetrics:
    values, codes = read_labelled_pixels(site, "truth")
    svm = fit_svm(site)
    return ClassificationMetrics.from_arrays(svm.predict(values), codes, svm.classes_.tolist())


def format_seed_scores(runs: Sequence[ClassificationMetrics | LandCoverResult]) -> list[str]:
    """Format the means over `runs` as the table cells under SEED_HEADINGS."""
    overall = [100 * run.overall_accuracy for run in runs]
    return [
        f"{np.mean(overall):.2f}",
        f"{min(overall):.1f} to {max(overall):.1f}" if len(runs) > 1 else "",
        f"{100 * np.mean([run.average_accuracy for run in runs]):.1f}",
        f"{np.mean([run.kappa for run in runs]):.3f}",
    ]
