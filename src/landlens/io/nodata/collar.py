"""Detection of a black or white nodata collar that is undeclared or lossily compressed."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from rasterio.enums import Compression

from landlens.array_types import Array
from landlens.geometry.grid import Window
from landlens.io.gdal.dataset_pool import read_bands
from landlens.numerics.integers import ceil_divide

# Reads the sampled bands, given rasterio's `window` or `out_shape`.
_BandReader = Callable[..., Array]

_OVERVIEW_SIZE = 1536
_MAX_OVERVIEW_BANDS = 8
# An image with no more distinct values is a class map or a mask, which has no collar.
_MAX_CLASS_COUNT = 16

# Error of lossy 8-bit fill in grey levels: in the interior, typical at the edge, and maximum.
_INTERIOR_TOLERANCE, _EDGE_TOLERANCE, _RINGING_TOLERANCE = 3, 12, 24
# In pixels: a JPEG chroma block, and the border of ringing that is masked with a lossy collar.
_LOSSY_BLOCK_SIZE, _RINGING_RADIUS = 16, 3

# Fractions of the image area. Smaller white regions could be roofs.
_MIN_SINGLE_CORNER_FRACTION = 0.2
_MIN_COMPONENT_FRACTION = 0.01
_MIN_IMAGERY_FRACTION = 0.05
_MAX_SATURATED_FRACTION = 0.2
_MAX_PERIMETER_TO_HULL_RATIO = 1.35
_MIN_SHARPNESS, _MIN_LOSSY_SHARPNESS, _MIN_SECONDARY_SHARPNESS = 0.85, 0.75, 0.5


@dataclass(frozen=True, eq=False)
class Collar:
    """The region of a raster in which a fill value means nodata.

    Attributes
    ----------
    region : ndarray of bool, or None
        Low-resolution mask that spans `extent`. None means everywhere, as for zeros in data of
        more than 8 bits, where no valid pixel is 0 in every band.
    extent : Window
        Full window of the raster.
    fill_value : int
    is_lossy : bool
        Whether the fill is matched with a tolerance.
    """

    region: Array | None
    extent: Window
    fill_value: int = 0
    is_lossy: bool = False

    def __str__(self) -> str:
        return f"undeclared {'white' if self.fill_value else 'zero'} collar"

    def compute_mask(self, values: Array, window: Window, read: Callable[[Window], Array]) -> Array:
        """Return the fill pixels among the `values` of `window`. `read` reads a padded window."""
        if not self.is_lossy:
            is_fill: Array = np.asarray((values == self.fill_value).all(axis=0))
            return is_fill & self._upsample_region(window) if is_fill.any() else is_fill
        padded = window.pad(_RINGING_RADIUS).intersect(self.extent)
        is_fill = self._upsample_region(padded)
        if is_fill.any():
            is_fill = is_fill & (compute_contrast(read(padded), self.fill_value) <= _EDGE_TOLERANCE)
            is_fill = _dilate_mask(is_fill, _RINGING_RADIUS)
        return is_fill[window.to_slices(padded)]

    def _upsample_region(self, window: Window) -> Array:
        if self.region is None:
            return np.ones(window.shape, bool)
        rows = np.arange(window.row, window.bottom) * self.region.shape[0] // self.extent.height
        cols = np.arange(window.col, window.right) * self.region.shape[1] // self.extent.width
        return self.region[rows][:, cols]


def compute_contrast(values: Array, fill_value: float) -> Array:
    """Return the absolute difference between each pixel's band mean and `fill_value`."""
    return np.abs(values.mean(axis=0, dtype=np.float32) - np.float32(fill_value))


def is_lossy(dataset: Any) -> bool:
    """Return whether `dataset` is 8-bit with JPEG or WebP compression."""
    has_lossy_codec = dataset.compression in (Compression.jpeg, Compression.webp)
    return (dataset.driver == "JPEG" or has_lossy_codec) and dataset.dtypes[0] == "uint8"


def detect_collar(dataset: Any, indexes: list[int]) -> Collar | None:
    """Detect fill that is connected to a corner and has a step edge, in the bands `indexes`."""
    dtype = np.result_type(*(dataset.dtypes[index] for index in indexes))
    if len(indexes) == 1 and dtype.kind == "f":
        return None  # heights and spectral indices have large valid regions of 0
    sampled_indexes = indexes[:: ceil_divide(len(indexes), _MAX_OVERVIEW_BANDS)]
    read = partial(read_bands, dataset, sampled_indexes, dtype)
    extent, lossy = Window(0, 0, *dataset.shape), is_lossy(dataset)
    corners = [(row, col) for row in (0, extent.height - 1) for col in (0, extent.width - 1)]
    corner_pixels = [_read_pixel(read, *corner) for corner in corners]
    for fill_value in _list_step_edge_fill_values(dataset, dtype):
        is_fill = partial(_match_fill, fill_value=fill_value, lossy=lossy)
        fill_corners = [
            corner for corner, pixel in zip(corners, corner_pixels, strict=True) if is_fill(pixel)
        ]
        if not fill_corners:
            continue
        is_ambiguous = fill_value not in (0, dataset.nodata)
        if len(fill_corners) == 1 and is_ambiguous:
            # A single corner is large enough only if it extends 1/8 along the diagonal.
            row, col = fill_corners[0]
            inner = (6 * row + extent.height - 1) // 8, (6 * col + extent.width - 1) // 8
            if not is_fill(_read_pixel(read, *inner)):
                continue
        if collar := _detect_step_edge_collar(read, extent, fill_value, lossy, is_ambiguous):
            return collar
    if dataset.nodata == 0 or all(pixel.any() for pixel in corner_pixels):
        return None
    return _detect_zero_collar(_read_overview(read, extent), extent)


def _list_step_edge_fill_values(dataset: Any, dtype: np.dtype[Any]) -> list[int]:
    """Return the fill values that valid pixels resemble, so that they need the sharpness test."""
    # A JPEG without georeferencing is a photograph, in which sky and glare are saturated.
    is_photograph = dataset.driver == "JPEG" and dataset.transform.is_identity
    if is_photograph or dtype.kind == "f":
        return []
    white = int(np.iinfo(dtype).max)
    return [white, 0] if is_lossy(dataset) else [white]


def _detect_zero_collar(overview: Array, extent: Window) -> Collar | None:
    import cv2

    brightness = np.abs(np.nan_to_num(overview)).max(0)
    is_zero, is_8_bit = brightness == 0, overview.itemsize == 1
    nonzero = brightness[~is_zero]
    has_few_values = len(overview) == 1 and len(np.unique(nonzero)) <= _MAX_CLASS_COUNT
    if has_few_values and (nonzero.size or is_8_bit):
        return None
    labels = cv2.connectedComponents(is_zero.view(np.uint8))[1]
    is_collar = np.isin(labels, _find_border_labels(labels))
    region = _dilate_mask(is_collar, 2)
    if is_collar.sum() < max(16, is_zero.size // 1000):
        return None
    if nonzero.size and np.median(brightness[region & ~is_zero]) < 0.15 * np.median(nonzero):
        return None  # a gradual transition to black is a shadow
    return Collar(region if is_8_bit else None, extent)


def _detect_step_edge_collar(
    read: _BandReader, extent: Window, fill_value: int, lossy: bool, is_ambiguous: bool
) -> Collar | None:
    """Distinguish fill from saturated imagery by the regularity and sharpness of its edge."""
    import cv2

    overview = _read_overview(read, extent)
    is_fill = _match_fill(overview, fill_value, lossy)
    if len(np.unique(overview[:, ~is_fill])) <= _MAX_CLASS_COUNT:
        return None
    if lossy:  # ringing makes the edge irregular
        is_fill = cv2.medianBlur(_close_mask(is_fill).view(np.uint8), 7).view(bool)
    labels = cv2.connectedComponents(is_fill.view(np.uint8))[1]
    fractions = np.bincount(labels.ravel()) / is_fill.size
    corner_labels = labels[[0, 0, -1, -1], [0, -1, 0, -1]]
    sharpness = {
        label: _measure_edge_sharpness(read, extent, labels == label, fill_value, lossy)
        for label in _find_border_labels(labels)
        if (label in corner_labels or fractions[label] >= _MIN_COMPONENT_FRACTION)
        and _has_regular_boundary(labels == label)
    }
    min_sharpness = _MIN_LOSSY_SHARPNESS if lossy else _MIN_SHARPNESS
    collar_labels = [label for label, value in sharpness.items() if value >= min_sharpness]
    fraction = fractions[collar_labels].sum()
    corner_count = np.isin(corner_labels, collar_labels).sum()
    if not corner_count or fraction < (_MIN_COMPONENT_FRACTION if is_ambiguous else 0.001):
        return None
    if is_ambiguous and corner_count == 1 and fraction < _MIN_SINGLE_CORNER_FRACTION:
        return None
    is_imagery = ~_dilate_mask(np.isin(labels, list(sharpness)), 2)
    contrast = compute_contrast(overview[:, is_imagery], fill_value)
    min_imagery_size = _MIN_IMAGERY_FRACTION * is_fill.size if lossy else 0
    if contrast.size <= min_imagery_size:
        return None
    if (contrast <= max(fill_value, 255) / 10).mean() > _MAX_SATURATED_FRACTION:
        return None  # the imagery itself is overexposed or underexposed
    # Once a collar is established, a lower threshold applies to the remaining corners.
    collar_labels += [
        label for label in corner_labels if sharpness.get(label, 0) >= _MIN_SECONDARY_SHARPNESS
    ]
    radius = 2
    if lossy:
        radius += ceil_divide(_LOSSY_BLOCK_SIZE * max(is_fill.shape), max(extent.shape))
    return Collar(_dilate_mask(np.isin(labels, collar_labels), radius), extent, fill_value, lossy)


def _has_regular_boundary(component: Array) -> bool:
    """Return whether the perimeter is close to the convex hull's, unlike saturated imagery's."""
    import cv2

    contours = cv2.findContours(component.view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)[0]
    perimeter = sum(cv2.arcLength(contour, True) for contour in contours)
    hull_perimeters = sorted(cv2.arcLength(cv2.convexHull(contour), True) for contour in contours)
    # A collar that encloses the scene has an outer and an inner contour.
    return perimeter <= _MAX_PERIMETER_TO_HULL_RATIO * sum(hull_perimeters[-2:])


def _measure_edge_sharpness(
    read: _BandReader, extent: Window, component: Array, fill_value: int, lossy: bool
) -> float:
    """Return the contrast 1 pixel from `component` divided by the contrast 4 to 6 pixels from it.

    The ratio is near 1 for a step edge, and lower for an edge that the optics have blurred.
    """
    import cv2

    boundary = np.argwhere(_dilate_mask(component, 1) & ~component)
    tolerance = _RINGING_TOLERANCE if lossy else 0
    radius = 24 + max(extent.shape) // _OVERVIEW_SIZE
    edge_samples, interior_samples = [np.empty(0)], [np.empty(0)]
    for position in boundary[:: len(boundary) // 16 + 1]:
        row, col = (position * extent.shape // component.shape).tolist()
        window = Window(row, col, 0, 0).pad(radius).intersect(extent)
        contrast = compute_contrast(read(window=window.to_ranges()), fill_value)
        is_fill = _close_mask(contrast <= tolerance)
        label_count, labels, stats, _ = cv2.connectedComponentsWithStats(is_fill.view(np.uint8))
        if label_count > 1:
            is_imagery = labels != 1 + stats[1:, cv2.CC_STAT_AREA].argmax()
            distances = cv2.distanceTransform(is_imagery.view(np.uint8), cv2.DIST_L1, 3)
            edge_samples.append(contrast[distances == 1])
            interior_samples.append(contrast[(distances >= 4) & (distances <= 6)])
    edge, interior = np.concatenate(edge_samples), np.concatenate(interior_samples)
    if not edge.size or not interior.size:
        return 0
    if np.median(edge) < tolerance + max(fill_value, 255) / 20:
        return 0
    return float(np.median(edge) / max(np.median(interior), 1))


def _match_fill(values: Array, fill_value: int, lossy: bool) -> Array:
    tolerance = _INTERIOR_TOLERANCE if lossy else 0
    matches = values >= fill_value - tolerance if fill_value else values <= tolerance
    return np.asarray(matches.all(axis=0))


def _read_pixel(read: _BandReader, row: int, col: int) -> Array:
    return read(window=Window(row, col, 1, 1).to_ranges())


def _read_overview(read: _BandReader, extent: Window) -> Array:
    return read(out_shape=tuple(min(size, _OVERVIEW_SIZE) for size in extent.shape))


def _find_border_labels(labels: Array) -> Array:
    border = np.concatenate([labels[0], labels[-1], labels[:, 0], labels[:, -1]])
    return np.unique(border[border > 0])


def _close_mask(mask: Array) -> Array:
    return ~_dilate_mask(~_dilate_mask(mask, 1), 1)


def _dilate_mask(mask: Array, radius: int) -> Array:
    import cv2

    return cv2.dilate(mask.view(np.uint8), np.ones((2 * radius + 1,) * 2, np.uint8)).view(bool)
