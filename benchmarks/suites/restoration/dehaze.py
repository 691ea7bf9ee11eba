"""Haze removal: the error against the clear image, in levels of 255."""

import numpy as np

from benchmarks.harness import DATA, Table
from landlens import open_source, restore
from landlens.demo.synthetic.haze import add_haze
from landlens.geometry.grid import Window

NEEDS_DATA = True
_SCENES = ("austin", "banepa_centre", "kampala_a", "zanzibar_north", "zanzibar_utm")
# Not used for tuning the method's constants.
_PHOTOS = ("brighton_beach/images/DJI_0027.JPG", "bogota_niza/images/103_DJI_0392.JPG")


def run(scratch):
    paths = [DATA / f"buildings/scenes/{name}.tif" for name in _SCENES]
    paths += [DATA / "flights" / name for name in _PHOTOS]
    rows, rng = [], np.random.default_rng(1)
    for clear, path in zip(map(_read_image, paths), paths, strict=True):
        rows.append(_build_row(f"{path.stem}, simulated haze", add_haze(clear, rng), clear))
    for index in range(4):
        pair = (
            _read_image(DATA / f"haze/rice_{index}_{condition}.png")
            for condition in ("hazy", "clear")
        )
        rows.append(_build_row(f"RICE pair {index}", *pair))
    yield Table("RMSE", ["Image", "Hazy", "Dehazed", "Ratio", "Clear image, dehazed"], rows)


def _read_image(path):
    source = open_source(path)
    return source.read_stored(window=Window(0, 0, 2048, 2048).intersect(source.grid.window)).values


def _build_row(name, hazy, clear):
    images = (hazy, *(restore(image).read("restored.tif") for image in (hazy, clear)))
    before, after, clear_error = (np.sqrt(np.mean((i - clear.astype("f4")) ** 2)) for i in images)
    return [name, f"{before:.1f}", f"{after:.1f}", f"{after / before:.2f}", f"{clear_error:.1f}"]
