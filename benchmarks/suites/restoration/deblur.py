"""Deblurring of real imagery with simulated motion blur."""

import io

import numpy as np
from PIL import Image

from benchmarks.harness import DATA, Table
from benchmarks.motion_blur import apply_motion_blur, compute_psnr
from landlens import open_source
from landlens.engine.block_engine import BlockEngine
from landlens.geometry.grid import Window
from landlens.restoration.filters.deblur import estimate_source_blur, remove_blur

NEEDS_DATA = True
_IMAGES = (
    "flights/brighton_beach/images/DJI_0027.JPG",
    "flights/bogota_niza/images/103_DJI_0392.JPG",
    "flights/coal_oil_point/images/IMG_0064.jpg",
    "buildings/scenes/kampala_a.tif",
    "buildings/scenes/austin.tif",
)
_ANGLES = (0, 30, 90, 125)
_LENGTH = 5


def run(scratch):
    rows = []
    with BlockEngine(quiet=True) as engine:
        for name in _IMAGES:
            sharp = open_source(DATA / name).read(window=Window(100, 100, 640, 640)).values
            valid = np.ones(sharp.shape[1:], bool)
            gains = []
            for angle in _ANGLES:
                blurred = _add_noise_and_compress(apply_motion_blur(sharp, _LENGTH, angle))
                known_blur = estimate_source_blur(engine, open_source(blurred), _LENGTH, angle)
                estimated_blur = estimate_source_blur(engine, open_source(blurred))
                results = [
                    remove_blur(blurred, valid, blur) if blur else blurred
                    for blur in (known_blur, estimated_blur)
                ]
                gains.append(
                    [
                        compute_psnr(result, sharp) - compute_psnr(blurred, sharp)
                        for result in results
                    ]
                )
            known, blind = np.transpose(gains)
            false_positive = estimate_source_blur(engine, open_source(sharp))
            cells = (f"{value:.1f}" for value in (known.mean(), known.min(), blind.mean()))
            rows.append(
                [
                    name.split("/")[-1],
                    *cells,
                    f"{false_positive.length} px" if false_positive else "none",
                ]
            )
    columns = ["Known blur, mean", "Known blur, minimum", "Estimated blur, mean"]
    yield Table(
        f"Gain in dB after a {_LENGTH}-pixel blur, noise of 1 level and JPEG at quality 92",
        ["Image", *columns, "Blur detected in the original"],
        rows,
    )


def _add_noise_and_compress(values):
    noisy = values + np.random.default_rng(0).normal(0, 1, values.shape)
    stream = io.BytesIO()
    image = Image.fromarray(np.moveaxis(noisy.round().clip(0, 255).astype(np.uint8), 0, -1))
    image.save(stream, "jpeg", quality=92, subsampling=0)
    return np.moveaxis(np.asarray(Image.open(stream), np.float32), -1, 0)
