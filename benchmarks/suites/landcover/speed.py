"""Speed and memory of `classify` on a large cube, against the `predict` of an RBF SVM."""

import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.harness import COST_COLUMNS, Table, measure_landlens
from benchmarks.landcover_sites import SITES, fit_svm
from landlens import open_source

NEEDS_DATA = True

_SIZE = 2000
_PINES = SITES["indian_pines"]


def run(scratch_directory: Path) -> Iterator[Table]:
    values = open_source(_PINES["spectral"]).read_stored().values
    svm, pixels = fit_svm("indian_pines"), values.reshape(len(values), -1).T.astype(float)
    start_time = time.process_time()
    svm.predict(pixels)
    # Extrapolated: the time is linear in the pixel count, and the full cube would take minutes.
    svm_seconds = (time.process_time() - start_time) * _SIZE**2 / len(pixels)

    cube, labels = _write_large_scene(scratch_directory, values)
    small_arguments = (
        _PINES["spectral"],
        "--labels",
        _PINES["labels"],
        "-o",
        scratch_directory / "small",
    )
    # The first run compiles the Numba kernels.
    measure_landlens("classify", *small_arguments, "--no-validate")
    rows: list[list[object]] = [["SVM predict alone", _SIZE, "", f"{svm_seconds:.0f}", "", "1.0"]]
    for name, size, arguments in (
        ("Train, validate and map", values.shape[1], (*small_arguments, "--overwrite")),
        (
            "Train, validate and map",
            _SIZE,
            (cube, "--labels", labels, "-o", scratch_directory / "large"),
        ),
        (
            "Apply --model",
            _SIZE,
            (
                cube,
                "--model",
                scratch_directory / "small/model.onnx",
                "-o",
                scratch_directory / "m",
            ),
        ),
    ):
        cost = measure_landlens("classify", *arguments)
        speedup = f"{svm_seconds / cost.cpu_seconds:.1f}" if size == _SIZE else ""
        rows.append([name, size, *cost.cells(), speedup])
    yield Table("200 bands, 16 classes", ["Task", "Size", *COST_COLUMNS, "Speed-up over SVM"], rows)


def _write_large_scene(scratch_directory: Path, values: np.ndarray) -> tuple[Path, Path]:
    """Write Indian Pines, mirrored to a large ENVI cube, with its training labels in one corner."""
    padding = (0, _SIZE - values.shape[1])
    codes = open_source(_PINES["labels"], collar=False).read_stored().values
    for name, bands, mode in (("cube", values, "symmetric"), ("labels", codes, "constant")):
        with (scratch_directory / f"{name}.bsq").open("wb") as stream:
            for band in bands:
                np.pad(band, padding, mode).astype("<u2").tofile(stream)
        (scratch_directory / f"{name}.hdr").write_text(
            f"ENVI\nsamples = {_SIZE}\nlines = {_SIZE}\nbands = {len(bands)}\n"
            "data type = 12\ninterleave = bsq\nbyte order = 0\n"
        )
    return scratch_directory / "cube.hdr", scratch_directory / "labels.hdr"
