"""Preview images for reports, rendered from thumbnails in which NaN is nodata."""

from __future__ import annotations

import base64
import io
import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from PIL import Image

from landlens.array_types import Array
from landlens.geometry.geodesy import compute_pixel_size_m
from landlens.geometry.grid import Grid
from landlens.io.cog_writer import LegendClass

_NODATA_COLOUR = (222, 226, 230)
_MAX_IMAGE_SIZE = 2048
_STRETCH_SAMPLE_SIZE = 100_000
# Gamma correction raises the median to this fraction of white.
_TARGET_MEDIAN = 0.42


class EncodedImage(NamedTuple):
    """An image as a data URI, with its size in pixels."""

    label: str
    uri: str
    width: int
    height: int


class ScaleBar(NamedTuple):
    """A scale bar whose `length` is a fraction of the image width.

    `aspect` is the scene's ground width divided by its ground height, which differs from the
    image's aspect ratio in a geographic CRS.
    """

    label: str
    length: float
    aspect: float


class ContrastStretch(NamedTuple):
    """The values per band that are displayed as black and as white, and a gamma exponent."""

    low: Array
    high: Array
    gamma: float = 1.0

    @classmethod
    def fit(cls, values: Array) -> ContrastStretch:
        """Fit to (bands, rows, columns) values.

        The bands of an 8-bit photo get one common stretch, which preserves colour. Otherwise each
        band is stretched from its 1st to its 99th percentile.
        """
        stride = max(values[0].size // _STRETCH_SAMPLE_SIZE, 1) | 1
        sample = values.reshape(len(values), -1)[:, ::stride]
        sample = sample[:, np.isfinite(sample).all(axis=0)]
        if not sample.size:
            return cls(np.zeros(len(values)), np.ones(len(values)))
        low, median, high = np.percentile(sample, (1, 50, 99), axis=1)
        if low.min() >= 0 and high.max() <= 256 and (high - low).max() > 70:
            black, white = low.min() / 2, (high.max() + 255) / 2
            return cls(np.full(len(values), black), np.full(len(values), white))
        high = np.where(high > low, high, low + 1)
        # With bright roofs or clouds, a linear stretch would leave most of the scene dark.
        median_level = float(np.clip(np.mean((median - low) / (high - low)), 0.1, _TARGET_MEDIAN))
        return cls(low, high, math.log(_TARGET_MEDIAN) / math.log(median_level))

    def apply(self, values: Array) -> Array:
        """Convert (1 or 3, rows, columns) values to uint8 RGB of shape (rows, columns, 3)."""
        colours = np.empty((*values.shape[1:], 3), np.uint8)
        for channel in range(3):
            band = channel % len(values)
            low, high = (float(limit[band % len(limit)]) for limit in (self.low, self.high))
            # fmax also converts NaN to 0.
            levels = np.minimum(np.fmax((values[band] - low) / (high - low), 0), 1)
            colours[..., channel] = (levels if self.gamma == 1 else levels**self.gamma) * 255 + 0.5
        colours[np.isnan(values).any(axis=0)] = _NODATA_COLOUR
        return colours


def render_preview(
    label: str, values: Array, stretch: ContrastStretch | None = None
) -> EncodedImage:
    """Render (1 or 3, rows, columns) values. By default the stretch is fitted to them."""
    return encode_image(label, (stretch or ContrastStretch.fit(values)).apply(values))


def render_overlay(
    label: str, codes: Array, classes: Mapping[int, LegendClass], opacity: float = 0.35
) -> EncodedImage:
    """Render `classes` translucent with opaque boundaries, and all other codes transparent."""
    import cv2

    codes = codes.reshape(codes.shape[-2:])
    # Upsampling first keeps the boundaries narrow in a small scene.
    zoom = max(min(1600 // max(codes.shape), 8), 1)
    # Boundaries extend one pixel outwards, so that a single pixel survives browser downsampling.
    dilation_kernel = np.ones((3, 3), np.uint8)
    erosion_size = 5 if max(codes.shape) * zoom > 1200 else 3
    erosion_kernel = np.ones((erosion_size, erosion_size), np.uint8)
    colours = np.zeros((*np.multiply(codes.shape, zoom), 4), np.uint8)
    for code, legend_class in reversed(list(classes.items())):
        mask = (codes == code).view(np.uint8).repeat(zoom, axis=0).repeat(zoom, axis=1)
        is_boundary = cv2.dilate(mask, dilation_kernel) > cv2.erode(mask, erosion_kernel)
        colours[mask > 0] = (*legend_class.colour, round(255 * opacity))
        colours[is_boundary] = (*legend_class.colour, 255)
    return encode_image(label, colours)


def encode_image(label: str, colours: Array) -> EncodedImage:
    """Encode uint8 (rows, columns, 3) as JPEG, or (rows, columns, 4) as PNG."""
    image, stream = Image.fromarray(colours), io.BytesIO()
    image.thumbnail((_MAX_IMAGE_SIZE, _MAX_IMAGE_SIZE))
    image_format = "png" if image.mode == "RGBA" else "jpeg"
    image.save(stream, image_format, quality=88, compress_level=2)
    uri = f"data:image/{image_format};base64,{base64.b64encode(stream.getvalue()).decode()}"
    return EncodedImage(label, uri, *image.size)


def compute_scale_bar(grid: Grid) -> ScaleBar | None:
    """Return a round length of at most a fifth of the scene width, or None without a scale."""
    pixel_size = compute_pixel_size_m(grid)
    if pixel_size is None or not pixel_size[0] > 0:
        return None
    width_m = pixel_size[0] * grid.width
    max_length_m = width_m / 5
    magnitude = 10 ** math.floor(math.log10(max_length_m))
    length_m = max(n * magnitude for n in (1, 2, 5) if n * magnitude <= max_length_m * (1 + 1e-9))
    label = f"{length_m / 1000:g} km" if length_m >= 1000 else f"{length_m:g} m"
    return ScaleBar(label, length_m / width_m, width_m / (pixel_size[1] * grid.height))
