"""The bundled change models: held-out accuracy, tiling consistency and speed."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import rasterio
from affine import Affine
from PIL import Image

from benchmarks.change_scoring import (
    LEVIR,
    RAW_OPTIONS,
    compute_pooled_f1,
    find_scene_files,
    list_scene_names,
    read_levir_split,
)
from benchmarks.harness import COST_COLUMNS, DATA, Table, measure_landlens
from landlens import detect_change

NEEDS_DATA = True
_MODEL = "building-change"
_SCENE_SIZE, _SCENES_PER_AXIS = 1024, 8
_MOSAIC_SIZE = _SCENE_SIZE * _SCENES_PER_AXIS


def run(scratch: Path) -> Iterator[Table]:
    yield from measure_accuracy()
    yield measure_tiling_consistency()
    yield measure_speed(scratch)


def measure_accuracy() -> Iterator[Table]:
    rows = []
    for model, site in ((_MODEL, "levir"), (_MODEL, "egypt"), ("land-change", "clcd")):
        directory = DATA / "change" / f"{site}_validation"
        options = {"model": model, "pixel_size": 0.5}
        names = list_scene_names(directory)
        scores = [
            compute_pooled_f1(directory, names, swapped=swapped, **options)
            for swapped in (False, True)
        ]
        rows.append([f"`{model}`", directory.name, *scores])
    yield Table("F1 on the validation sets", ["Model", "Data", "Defaults", "Dates swapped"], rows)


def measure_tiling_consistency() -> Table:
    pairs = [find_scene_files(LEVIR, name)[:2] for name in read_levir_split("val")]

    def compute_maps(tile_size: int | None) -> np.ndarray:
        options = {"model": _MODEL, "tile_size": tile_size, **RAW_OPTIONS}
        return np.stack([detect_change(*pair, **options).read("change.tif") for pair in pairs])

    expected = compute_maps(None)
    rows = [[size, f"{100 * (compute_maps(size) == expected).mean():.3f} %"] for size in (512, 256)]
    return Table("Comparison with one tile per scene", ["Tile size", "Identical pixels"], rows)


def measure_speed(scratch: Path) -> Table:
    from benchmarks.baselines.eager_siamese import measure_throughput

    pair = [write_mosaic(date_index, scratch / f"{date_index}.tif") for date_index in (0, 1)]
    small_pair = find_scene_files(LEVIR, read_levir_split("val")[0])[:2]
    measure_landlens("change", *small_pair, "--model", _MODEL, "-o", scratch / "warm_up")
    # The baseline runs before and after, to average out changes in the machine's load.
    first_baseline = measure_throughput()
    cost = measure_landlens("change", *pair, "--model", _MODEL, "-o", scratch / "out")
    baseline = (first_baseline + measure_throughput()) / 2
    throughput = _MOSAIC_SIZE**2 / cost.cpu_seconds / 1e6
    speed_cells = f"{throughput:.2f}", f"{throughput / baseline:.1f}"
    rows = [
        ["landlens, including file I/O", *cost.cells(), *speed_cells],
        ["FC-Siam-diff, eager network only", "", "", "", f"{baseline:.2f}", "1"],
    ]
    columns = ["Program", *COST_COLUMNS, "Mpx per CPU second", "Ratio"]
    return Table(f"`{_MODEL}` on an {_MOSAIC_SIZE} x {_MOSAIC_SIZE} pair", columns, rows)


def write_mosaic(date_index: int, path: Path) -> Path:
    """Repeat the fourteen scenes of one date in a tiled, deflated GeoTIFF with 0.5 m pixels."""
    names = read_levir_split("train") + read_levir_split("val")
    scenes = [np.asarray(Image.open(find_scene_files(LEVIR, name)[date_index])) for name in names]
    profile = {"count": 3, "dtype": "uint8", "crs": "EPSG:32614", "photometric": "RGB"}
    profile |= {"width": _MOSAIC_SIZE, "height": _MOSAIC_SIZE}
    profile |= {"tiled": True, "compress": "deflate", "zlevel": 1, "predictor": 2}
    transform = Affine(0.5, 0, 600_000, 0, -0.5, 3_350_000)
    with rasterio.open(path, "w", transform=transform, **profile) as mosaic:
        for index, position in enumerate(np.ndindex(_SCENES_PER_AXIS, _SCENES_PER_AXIS)):
            window = tuple((start * _SCENE_SIZE, (start + 1) * _SCENE_SIZE) for start in position)
            mosaic.write(np.moveaxis(scenes[index % len(scenes)], -1, 0), window=window)
    return path
