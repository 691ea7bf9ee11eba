"""A perturbed register against real imagery, and the cost of comparing two large class maps."""

from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
import rasterio
import shapely
from rasterio.transform import from_origin

from benchmarks.harness import COST_COLUMNS, DATA, Table, measure_landlens
from landlens import detect_change, open_source
from landlens.geometry.features import Features, compute_footprint
from landlens.geometry.geodesy import compute_mean_pixel_size_m
from landlens.io.vector.reader import read_polygons

NEEDS_DATA = True
# Neither site is in the training data of the bundled building model.
_SITES = ("zanzibar_north", "kampala_a")
_PERTURBED_FRACTION = 0.2
_REGISTER_OFFSET_M = (2.0, -1.5)
_TILE_SIZE = 10_980


def perturb_register(footprints, extent, clearance):
    """Return the footprints to keep, those to omit, and copies that are moved to open ground."""
    rng = np.random.default_rng(0)
    is_omitted = rng.random(len(footprints)) < _PERTURBED_FRACTION
    occupied, added = shapely.union_all(footprints), []
    for footprint in footprints[is_omitted]:
        for position in rng.uniform(extent.bounds[:2], extent.bounds[2:], (200, 2)):
            moved = shapely.affinity.translate(footprint, *(position - footprint.bounds[:2]))
            if extent.contains(moved) and occupied.distance(moved) > clearance:
                occupied |= moved
                added.append(moved)
                break
    return footprints[~is_omitted], footprints[is_omitted], np.array(added)


def compute_covered_fractions(polygons, cover):
    return shapely.area(shapely.intersection(polygons, shapely.union_all(cover))) / shapely.area(
        polygons
    )


def score_register(site: str, directory: Path, **options) -> list[object]:
    image = DATA / "buildings/scenes" / f"{site}.tif"
    grid = open_source(image).grid
    metre = grid.transform.a / compute_mean_pixel_size_m(grid)
    footprints = read_polygons(image.with_suffix(".geojson")).to_crs(grid.crs).geometries
    retained, omitted, added = perturb_register(footprints, compute_footprint(grid), 2 * metre)
    offset = np.multiply(_REGISTER_OFFSET_M, metre)
    shifted = shapely.transform(np.append(retained, added), lambda points: points + offset)
    result = detect_change(Features(shifted, {}, grid.crs), image, directory, quiet=True, **options)
    changes = read_polygons(result.files["changes.gpkg"])
    polygons, types = changes.geometries, changes.fields["change_type"]
    is_true = compute_covered_fractions(polygons, np.append(omitted, added)) > 0.25
    return [
        site,
        len(retained),
        *(
            f"{(compute_covered_fractions(expected, polygons) > 0.5).sum()} of {len(expected)}"
            for expected in (omitted, added)
        ),
        *(
            int((~is_true & (types == f"building_{change_type}")).sum())
            for change_type in ("new", "demolished", "altered")
        ),
        f"{np.hypot(*np.add(result.registration['shift_m'] or 0, offset * (1, -1) / metre)):.2f}",
    ]


def write_class_maps(directory: Path) -> list[Path]:
    """Write two maps of eight classes, between which a few percent of the pixels change."""
    rng = np.random.default_rng(0)

    def generate_field(cell_count):
        cells = rng.integers(0, 256, (cell_count, cell_count), np.uint8)
        return cv2.resize(cells, (_TILE_SIZE, _TILE_SIZE), interpolation=cv2.INTER_CUBIC)

    before = generate_field(150) // 32 + 1
    after = np.where(generate_field(500) > 245, before % 8 + 1, before)
    paths = [directory / "before.tif", directory / "after.tif"]
    profile = {"crs": "EPSG:32651", "transform": from_origin(5e5, 3.6e6, 10, 10), "tiled": True}
    for path, codes in zip(paths, (before, after), strict=True):
        with rasterio.open(
            path, "w", "GTiff", *codes.shape, 1, dtype="uint8", compress="deflate", **profile
        ) as dataset:
            dataset.write(codes, 1)
    return paths


def run(scratch: Path) -> Iterator[Table]:
    columns = ["Site", "Unchanged", "Omitted, found", "Invented, found"]
    columns += ["Other new", "Other demolished", "Other altered", "Offset error, m"]
    rows = [score_register(site, scratch / site) for site in _SITES]
    yield Table("A perturbed register against its image", columns, rows)
    options = ["--method", "post-classification", "-o", scratch / "classes"]
    cost = measure_landlens("change", *write_class_maps(scratch), *options)
    yield Table(f"Two class maps of {_TILE_SIZE:,} pixels square", COST_COLUMNS, [cost.cells()])
