"""The offline page on which sample points are labelled."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from landlens.area_estimation.sample_file import build_sample_fields
from landlens.area_estimation.sampling import SamplePoints
from landlens.area_estimation.strata import Strata
from landlens.engine.block_engine import BlockEngine
from landlens.geometry.geodesy import compute_mean_pixel_size_m
from landlens.geometry.grid import Grid, Window
from landlens.io.source import Source
from landlens.report.images import ContrastStretch, render_preview

REVIEW_FILE = "review.html"
# One key per class. Classes beyond these are selected with their buttons.
_KEYS = "0123456789abcdefghijklmnopqrstuvwxyz"
_CONTEXT_WIDTH_M = 40
# The crop size in image pixels. It is odd, so that the sample pixel is at the centre.
_MIN_CROP_SIZE, _DEFAULT_CROP_SIZE, _MAX_CROP_SIZE = 49, 97, 257


def render_review_page(
    engine: BlockEngine, strata: Strata, points: SamplePoints, images: Mapping[str, Source]
) -> str:
    """Return the HTML, with a crop of each of `images` around each point."""
    class_map = strata.rule.class_map
    grid = class_map.source.grid
    pixel_size = compute_mean_pixel_size_m(grid)
    context_size = _CONTEXT_WIDTH_M / pixel_size if pixel_size else _DEFAULT_CROP_SIZE
    step = math.ceil(context_size / _MAX_CROP_SIZE)
    crop_size = max(int(context_size / step) | 1, _MIN_CROP_SIZE)
    previews = [image.take_bands(image.get_rgb_indices()) for image in images.values()]
    stretches = [ContrastStretch.fit(engine.read_thumbnail(image, grid)) for image in previews]
    render_crops = partial(_render_crops, grid, previews, stretches, crop_size, step)
    positions = list(zip(points.rows.tolist(), points.columns.tolist(), strict=True))
    fields = build_sample_fields(strata, points)
    codes = class_map.codes.tolist()
    keys = _assign_keys(codes)
    data = {
        "storageKey": hashlib.sha256(f"{strata.map_id}{positions}".encode()).hexdigest()[:16],
        "fields": {name: values.tolist() for name, values in fields.items()},
        "crops": list(engine.map_items("Cropping images", render_crops, positions)),
    }
    environment = Environment(
        loader=PackageLoader("landlens.area_estimation"), autoescape=True, undefined=StrictUndefined
    )
    return environment.get_template(REVIEW_FILE).render(
        data=data,
        captions=list(images),
        classes=list(zip(codes, class_map.names, keys, strict=True)),
        marker_percent=max(100 / crop_size, 1.5),
        crop_width_m=pixel_size and round(pixel_size * step * crop_size),
    )


def _assign_keys(codes: Sequence[int]) -> list[str]:
    """Return each class's key: its code where that is one digit, otherwise an unused key."""
    unused_keys = iter([key for key in _KEYS[1:] if key not in map(str, codes)])
    return [str(code) if code < 10 else next(unused_keys, "") for code in codes]


def _render_crops(
    grid: Grid,
    images: Sequence[Source],
    stretches: Sequence[ContrastStretch],
    crop_size: int,
    step: int,
    position: tuple[int, int],
) -> list[str]:
    """Return a data URI per image, centred on the pixel at `position` and downsampled by `step`."""
    offset = 0.5 - crop_size * step / 2
    crop_grid = grid.translate(position[1] + offset, position[0] + offset).downsample(step)
    crop_grid = crop_grid.crop(Window(0, 0, crop_size, crop_size))
    uris = []
    for image, stretch in zip(images, stretches, strict=True):
        values, valid = image.read(crop_grid)
        uris.append(render_preview("", np.where(valid, values, np.nan), stretch).uri)
    return uris
