"""The default method on the four validation sets, pooled over all pixels of each."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyogrio
import shapely
from PIL import Image
from rasterio.features import rasterize

from benchmarks.change_scoring import find_scene_files, list_scene_names
from benchmarks.harness import DATA, Table
from landlens import detect_change, open_source

NEEDS_DATA = True
# Directory and pixel size in metres.
_SITES = {
    "LEVIR-CD": ("levir_validation", 0.5),
    "EGY-BCD": ("egypt_validation", 0.5),
    "CLCD": ("clcd_validation", 0.5),
    "OMBRIA floods": ("floods_validation", 10),
}


def run(scratch: Path) -> Iterator[Table]:
    rows = [row for site in _SITES for row in score_site(site, scratch)]
    columns = ["Set", "Polygons", "Precision", "Recall", "F1"]
    yield Table("The default method on validation sets", columns, rows)


def score_site(site: str, scratch: Path) -> list[list[object]]:
    """Return one row for all polygons and, if there are any, one for the building types."""
    name, pixel_size = _SITES[site]
    directory = DATA / "change" / name
    # Rows: all types, building types. Columns: true positives, predicted, reference.
    counts = np.zeros((2, 3))
    for scene in list_scene_names(directory):
        before, after, label = find_scene_files(directory, scene)
        result = detect_change(
            before, after, scratch / name / scene, pixel_size=pixel_size, workers=1, quiet=True
        )
        reference = np.asarray(Image.open(label).convert("L")) > 127
        masks = result.read("change.tif") == 1, rasterise_buildings(result.directory)
        counts += [[(mask & reference).sum(), mask.sum(), reference.sum()] for mask in masks]
    return [
        [site, types, hits / predicted, hits / reference, 2 * hits / (predicted + reference)]
        for types, (hits, predicted, reference) in zip(("All", "Buildings"), counts, strict=True)
        if predicted
    ]


def rasterise_buildings(directory: Path) -> np.ndarray:
    """Return the mask of the polygons whose `change_type` is one of the building types."""
    grid = open_source(directory / "change.tif").grid
    _, _, geometries, _ = pyogrio.raw.read(
        directory / "changes.gpkg", layer="changes", where="change_type LIKE 'building%'"
    )
    if not len(geometries):
        return np.zeros(grid.shape, bool)
    return rasterize(shapely.from_wkb(geometries), grid.shape, transform=grid.transform) > 0
