"""The `truth` argument of a job with a binary map."""

from __future__ import annotations

from landlens.geometry.extent import compute_overlap_window
from landlens.io.input_types import RasterInput, VectorInput
from landlens.io.labels.binary_encoding import validate_binary_labels
from landlens.io.labels.reader import open_labels
from landlens.io.source import Source
from landlens.io.vector.rasterised_source import create_rasterised_source
from landlens.io.vector.reader import is_vector_input, read_polygons


def open_binary_truth(
    truth: RasterInput | VectorInput | None, image: Source, *, allow_disjoint: bool = False
) -> Source | None:
    """Open an optional mask or polygons of the positive class, aligned with `image`.

    `allow_disjoint` is for one tile of a batch. Polygons elsewhere then label it as entirely
    negative, as they would in one large image, and a raster elsewhere gives None.
    """
    if truth is None:
        return None
    if allow_disjoint and is_vector_input(truth):
        polygons = read_polygons(truth, include_attributes=False)
        return create_rasterised_source(polygons, image.grid, allow_disjoint=True)
    if allow_disjoint and image.grid.is_georeferenced:
        grid = open_labels(truth).grid
        if grid.is_georeferenced and not compute_overlap_window(grid, image.grid).size:
            return None
    labels = open_labels(truth, image)
    validate_binary_labels(labels)
    return labels
