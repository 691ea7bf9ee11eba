"""Opening images with their building labels."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from landlens.buildings.extraction.preprocessing import compute_resampled_grid, convert_to_rgb
from landlens.errors import InputError
from landlens.geometry.crs import CRSLike
from landlens.geometry.grid import Grid
from landlens.io.input_types import RasterInput, TransformLike, VectorInput, is_path
from landlens.io.labels.binary_encoding import infer_dataset_encoding
from landlens.io.labels.reader import open_labels
from landlens.io.reader import open_source
from landlens.io.source import BandSelection, Source
from landlens.io.vector.rasterised_source import RasterisedBackend, create_rasterised_source
from landlens.io.vector.reader import is_vector_input, read_polygons
from landlens.training.data.labelled_scene import LabelledScene

# An image, and its mask or polygons.
LabelledImageInput = tuple[RasterInput, RasterInput | VectorInput]


@dataclass(frozen=True)
class BuildingDataset:
    """Scenes at `pixel_size_m`. Without validation scenes, the final weights are used."""

    training: Sequence[LabelledScene]
    # The site of each training scene. Sampling is balanced between sites.
    site_names: Sequence[str]
    validation: Sequence[LabelledScene]
    pixel_size_m: float
    # The value of `ModelCard.training_data`.
    description: str = ""


def open_building_scenes(
    pairs: Sequence[LabelledImageInput],
    model_pixel_size: float,
    pixel_size: float | None = None,
    bands: BandSelection | None = None,
    crs: CRSLike | None = None,
    transform: TransformLike | None = None,
) -> list[LabelledScene]:
    """Open RGB scenes at `model_pixel_size`. `pixel_size` applies to images with no scale."""
    scenes = []
    # The masks of one directory have a common encoding.
    mask_indices_by_directory = defaultdict[Path | None, list[int]](list)
    for index, (image_input, label_input) in enumerate(pairs):
        image = open_source(image_input, bands=bands, crs=crs, transform=transform)
        name = str(image_input) if is_path(image_input) else image.name
        if not image.grid.has_scale:
            if pixel_size is None:
                remedy = "`crs`" if image.grid.is_georeferenced else "an approximate `pixel_size`"
                raise InputError(
                    f"{name} has no CRS, and training requires the ground scale. Set {remedy}."
                )
            image = open_source(image, pixel_size=pixel_size)
        grid = compute_resampled_grid(image, model_pixel_size)
        if is_vector_input(label_input):
            labels = _rasterise_instances(label_input, image.grid, grid)
        else:
            labels = open_labels(label_input, image)
            directory = Path(label_input).parent if is_path(label_input) else None
            mask_indices_by_directory[directory].append(index)
        scenes.append(LabelledScene(name, grid, (convert_to_rgb(image, grid),), labels))
    for indices in mask_indices_by_directory.values():
        encoding = infer_dataset_encoding([scenes[index].labels for index in indices])
        for index in indices:
            scenes[index] = replace(scenes[index], binary_encoding=encoding)
    return scenes


def has_polygon_labels(scene: LabelledScene) -> bool:
    """Return whether the labels are rasterised polygons, as opposed to a mask."""
    return isinstance(scene.labels.backends[0], RasterisedBackend)


def _rasterise_instances(labels: VectorInput, image_grid: Grid, model_grid: Grid) -> Source:
    """Return a source in which each polygon has its own positive code."""
    polygons = read_polygons(labels, include_attributes=False)
    if len(polygons):
        polygons = polygons.align_to_grid(image_grid)
    instance_ids = np.arange(1, len(polygons) + 1, dtype=np.int32)
    return create_rasterised_source(polygons, model_grid, instance_ids)
