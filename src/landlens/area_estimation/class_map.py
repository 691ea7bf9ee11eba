"""The class raster and the imagery of an earlier result."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from landlens.array_types import Array
from landlens.errors import InputError
from landlens.geometry.grid import Window
from landlens.io.input_types import PathLike, RasterInput
from landlens.io.reader import open_source
from landlens.io.source import Source, align_source
from landlens.workflow.job_result import Result
from landlens.workflow.output_directory import SUMMARY_FILE

NODATA_INDEX = 255

_MAP_FILES = {"measure": "buildings.tif", "change": "change.tif", "classify": "classes.tif"}
# The input roles that hold imagery, with their captions.
_IMAGE_ROLES = {"image": "Image", "before": "Before", "after": "After", "spectral": "Image"}
_MOSAIC_FILE = "ortho.tif"


@dataclass(frozen=True, eq=False)
class SampledMap:
    """The raster of a result, with its classes in order of code."""

    directory: Path
    summary: Mapping[str, Any]
    source: Source
    codes: Array
    names: Sequence[str]

    def read_class_indices(self, window: Window) -> Array:
        """Return each pixel's index into `codes`, or `NODATA_INDEX`."""
        (values,), valid = self.source.read_stored(window=window)
        indices = np.searchsorted(self.codes, values).clip(max=len(self.codes) - 1)
        is_class = valid & (self.codes[indices] == values)
        return np.where(is_class, indices, NODATA_INDEX).astype(np.uint8)


def open_class_map(result: Result | PathLike) -> SampledMap:
    """Open the map of a `measure`, `change` or `classify` result."""
    directory = result.directory if isinstance(result, Result) else Path(result)
    try:
        summary = json.loads((directory / SUMMARY_FILE).read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(
            f"{directory} has no readable {SUMMARY_FILE}. Set `result` to the output directory of "
            "measure, change or classify."
        ) from error
    job_name = summary.get("job")
    if job_name not in _MAP_FILES:
        raise InputError(
            f"`result` must come from measure, change or classify; {directory} is from {job_name}."
        )
    path = directory / _MAP_FILES[job_name]
    if not path.is_file():
        raise InputError(
            f"{directory} has no {path.name}. For a batch, set `result` to the subdirectory of "
            "one scene."
        )
    source = open_source(path, collar=False)
    recorded_sizes = (image.get("pixel_size_m") for image in summary["inputs"].values())
    if not source.grid.has_scale and (pixel_size := next(filter(None, recorded_sizes), None)):
        # A GeoTIFF without a CRS cannot store the job's `pixel_size`.
        unit_size = pixel_size[0] / np.hypot(source.grid.transform.a, source.grid.transform.d)
        source = source.assign_grid(replace(source.grid, metres_per_unit=float(unit_size)))
    if not source.class_names:
        raise InputError(f"{path} has no class names. Use the file as {job_name} wrote it.")
    codes, names = zip(*sorted(source.class_names.items()), strict=True)
    return SampledMap(directory, summary, source, np.array(codes), names)


def open_review_images(
    class_map: SampledMap, image: RasterInput | Sequence[RasterInput] | None
) -> dict[str, Source]:
    """Open `image`, or else the imagery that the result was computed from, by caption."""
    images: dict[str, Any]
    if image is None:
        images = _find_input_images(class_map)
    elif isinstance(image, list | tuple):
        images = {f"Image {number}": item for number, item in enumerate(image, 1)}
    else:
        images = {"Image": image}
    grid = class_map.source.grid
    return {
        caption: align_source(open_source(item, crs=grid.crs), grid, class_map.source.name)
        for caption, item in images.items()
    }


def _find_input_images(class_map: SampledMap) -> dict[str, Any]:
    inputs = class_map.summary["inputs"]
    if _MOSAIC_FILE in class_map.summary["files"]:
        return {"Image": class_map.directory / _MOSAIC_FILE}
    roles = {
        role: caption for role, caption in _IMAGE_ROLES.items() if "width" in inputs.get(role, ())
    }
    if not roles and "height" in inputs:
        roles = {"height": "Height"}
    return {
        caption: _locate_input(inputs[role]["path"], class_map) for role, caption in roles.items()
    }


def _locate_input(path: str, class_map: SampledMap) -> str:
    """Resolve a relative path, which the summary stores as it was typed."""
    if "://" in path:
        return path
    for directory in (Path(), *class_map.directory.resolve().parents):
        # A path may end in the name of a layer or variable.
        if (directory / path).exists() or (directory / (path.rpartition(":")[0] or path)).is_file():
            return str(directory / path)
    raise InputError(
        f"The result was computed from {path}, which is not an existing file. Set `image` to the "
        "imagery on which the points are to be labelled."
    )
