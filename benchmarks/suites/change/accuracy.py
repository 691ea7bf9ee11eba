"""F1 of the changed class for the unsupervised methods, pooled over each site's scenes."""

from collections.abc import Iterator
from pathlib import Path

from benchmarks.change_scoring import RAW_OPTIONS, compute_pooled_f1, list_scene_names
from benchmarks.harness import DATA, Table

NEEDS_DATA = True
_SITES = {"Taizhou": "landsat", "OSCD": "oscd", "SZTAKI": "sztaki"}
_OTSU_OPTIONS = {**RAW_OPTIONS, "threshold": "otsu"}
_METHODS = {
    "CVA on raw values, Otsu, nothing else": {"method": "cva", "normalise": False, **_OTSU_OPTIONS},
    "IR-MAD, Otsu, nothing else": {"method": "irmad", **_OTSU_OPTIONS},
    "`--method cva`": {"method": "cva"},
    "`--method irmad`": {"method": "irmad"},
    "`--method auto` (default)": {},
}


def run(scratch: Path) -> Iterator[Table]:
    directories = [DATA / "change" / name for name in _SITES.values()]
    datasets = [(directory, list_scene_names(directory)) for directory in directories]
    rows = [
        [name, *(compute_pooled_f1(*dataset, **options) for dataset in datasets)]
        for name, options in _METHODS.items()
    ]
    yield Table("Unsupervised change: F1 of the changed class", ["Method", *_SITES], rows)
