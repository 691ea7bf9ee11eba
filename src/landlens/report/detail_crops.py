"""Image crops around single polygons."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
import shapely

from landlens.array_types import Array
from landlens.engine.blocks import compute_thumbnail_step
from landlens.geometry.grid import Grid, Window
from landlens.io.formats.arrays import create_array_source
from landlens.io.source import Source
from landlens.report.images import ContrastStretch, EncodedImage, encode_image

_OUTPUT_SIZE = 224
_MIN_CROP_SIZE = 24
# A crop that spans this many thumbnail pixels is cut from the thumbnail, which saves a read.
_MIN_THUMBNAIL_CROP_SIZE = 64


@dataclass(frozen=True, eq=False)
class PreviewImage:
    """The display bands of an image on a job's grid, with their thumbnail and stretch."""

    source: Source
    grid: Grid
    thumbnail: Array
    stretch: ContrastStretch

    def render_detail_crop(
        self, label: str, polygon: shapely.Polygon, colour: tuple[int, int, int]
    ) -> EncodedImage:
        """Render a square crop around `polygon`, in pixel coordinates, and draw its boundary."""
        return self.render_crop(label, polygon.bounds, [(polygon, colour)])

    def render_crop(
        self,
        label: str,
        bounds: Sequence[float],
        boundaries: Sequence[tuple[Array | shapely.Geometry, tuple[int, int, int]]],
    ) -> EncodedImage:
        """Render a square crop around `bounds` with `boundaries`, both in pixel coordinates."""
        left, top, right, bottom = bounds
        size = max(math.ceil(1.3 * max(right - left, bottom - top)), _MIN_CROP_SIZE)
        thumbnail_step = compute_thumbnail_step(self.grid)
        step = thumbnail_step if size >= _MIN_THUMBNAIL_CROP_SIZE * thumbnail_step else 1
        origin = (np.array([left + right, top + bottom]) - size) / 2
        max_origin = np.array([self.grid.width, self.grid.height]) - size
        origin = np.clip(origin, np.minimum(max_origin, 0), np.maximum(max_origin, 0))
        column, row = np.round(origin / step).astype(int).tolist()
        window = Window(row, column, size // step, size // step)
        if step == thumbnail_step:
            values, valid = create_array_source(self.thumbnail).read(window=window)
        else:
            values, valid = self.source.read(self.grid, window)

        colours = self.stretch.apply(np.where(valid, values, np.float32(np.nan)))
        zoom = _OUTPUT_SIZE / window.width
        interpolation = cv2.INTER_CUBIC if zoom > 1 else cv2.INTER_AREA
        colours = cv2.resize(colours, (_OUTPUT_SIZE, _OUTPUT_SIZE), interpolation=interpolation)
        for polygons, colour in boundaries:
            rings = shapely.get_rings(shapely.get_parts(polygons))
            contours = [
                np.round((shapely.get_coordinates(ring) / step - (column, row)) * zoom).astype(
                    np.int32
                )
                for ring in rings[shapely.length(rings) > size / 20]
            ]
            cv2.polylines(colours, contours, True, colour, 2, cv2.LINE_AA)
        return encode_image(label, colours)
