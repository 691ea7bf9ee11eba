"""A drone flight as input: its true orthophoto and surface model."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from landlens.buildings.area_uncertainty import get_range_field_names
from landlens.geometry.features import Features
from landlens.io.discovery.file_listing import VIDEO_SUFFIXES
from landlens.io.input_types import PathLike, VectorInput, is_path
from landlens.io.source import Source
from landlens.numerics.integers import ceil_divide
from landlens.orthomosaic.inputs.flight_dataset import open_flight_dataset
from landlens.orthomosaic.inputs.flight_files import (
    GCP_FILE_NAME,
    GEO_FILE_NAME,
    find_sidecar_file,
    list_flight_files,
)
from landlens.orthomosaic.inputs.photo_metadata import DECODE_ERRORS, read_photo_metadata
from landlens.report.formatting import format_count
from landlens.report.page import KeyMetric, ReportSection
from landlens.workflow.job_context import JobContext

if TYPE_CHECKING:
    from landlens.orthomosaic.pipeline import MosaicBuilder

_MAX_SAMPLED_IMAGES = 12
_MAX_ASSUMED_HEIGHT_M = 15
_WORLD_FILE_SUFFIXES = {".jgw", ".jpgw", ".jpw", ".pgw", ".pngw", ".tfw", ".tifw", ".wld"}


def is_flight(
    image: object, gcp: VectorInput | None = None, geo: VectorInput | None = None
) -> bool:
    """Return whether `image` is a video or a directory of camera photos, not of orthophotos."""
    if not is_path(image):
        return False
    path = Path(image)
    if not path.is_dir():
        return path.suffix.lower() in VIDEO_SUFFIXES
    listing = list_flight_files(path)
    if gcp is not None or geo is not None:
        return True
    if any(find_sidecar_file(path, listing, name) for name in (GCP_FILE_NAME, GEO_FILE_NAME)):
        return True
    if not listing.images:
        return bool(listing.videos)
    world_file_stems = {
        file.with_suffix("")
        for file in listing.files
        if file.suffix.lower() in _WORLD_FILE_SUFFIXES
    }
    is_camera_photo = []
    for file in listing.images[:: ceil_divide(len(listing.images), _MAX_SAMPLED_IMAGES)]:
        with suppress(*DECODE_ERRORS):
            photo = read_photo_metadata(file, file.name)
            is_orthophoto = photo.is_georeferenced or file.with_suffix("") in world_file_stems
            has_camera_tags = photo.has_position or photo.focal_length > 0
            is_camera_photo.append(has_camera_tags and not is_orthophoto)
    return any(is_camera_photo) and 2 * sum(is_camera_photo) >= len(is_camera_photo)


@dataclass(frozen=True)
class FlightMosaicResult:
    """A flight's rasters, and its contributions to the summary and the report."""

    ortho: Source
    # Excludes the wide gaps that dsm.tif fills from the terrain, which are no evidence of height.
    dsm: Source
    flying_height: float
    metrics: dict[str, Any]
    warnings: list[str]
    sections: list[ReportSection]
    key_metrics: list[KeyMetric]

    def add_attributes(self, buildings: Features) -> Features:
        """Add "height_found", and extend the area intervals by the uncertainty of the flight."""
        has_height = np.isfinite(buildings.fields["height_m"])
        fields = {**buildings.fields, "height_found": has_height}
        low_field, high_field = get_range_field_names(self.ortho.grid)
        if low_field in fields:
            area_factor = (1 + self.metrics["scale_uncertainty"]) ** 2
            # Without elevations, the orthophoto enlarges a roof by its unknown height.
            relief_factor = (1 - min(_MAX_ASSUMED_HEIGHT_M / self.flying_height, 0.5)) ** 2
            lows = fields[low_field] / area_factor * np.where(has_height, 1, relief_factor)
            fields[low_field] = lows.round(2)
            fields[high_field] = (fields[high_field] * area_factor).round(2)
        return replace(buildings, fields=fields)

    def record_missing_heights(self, count: int) -> FlightMosaicResult:
        """Report that `count` buildings have no height."""
        warning = (
            f"No height was found for {format_count(count, 'building')}; see the field "
            "height_found. Too few photos overlap there, so their roofs are enlarged in ortho.tif "
            "and their areas have a wider interval. Extend the flight beyond them."
        )
        return replace(
            self,
            metrics=self.metrics | {"buildings_without_height": count},
            warnings=[*self.warnings, warning] if count else self.warnings,
        )


@dataclass(frozen=True)
class FlightInput:
    """An opened flight whose orthomosaic has not been built yet."""

    builder: MosaicBuilder

    @classmethod
    def open(
        cls, path: PathLike, gcp: VectorInput | None = None, geo: VectorInput | None = None
    ) -> FlightInput:
        """Read the photo metadata, the ground control points `gcp` and the positions `geo`."""
        # Imported here, so that measuring an orthophoto does not load SciPy's solvers.
        from landlens.orthomosaic.pipeline import MosaicBuilder

        return cls(MosaicBuilder(open_flight_dataset(path, gcp, geo)))

    def build_mosaic(self, context: JobContext) -> FlightMosaicResult:
        """Build the true orthophoto and the surface model, and stage their files in `context`."""
        mosaic = self.builder.build_mosaic(context)
        report, scene = mosaic.report, mosaic.scene
        return FlightMosaicResult(
            mosaic.source,
            mosaic.observed_surface,
            float(np.median(scene.flying_heights[scene.used_indices])),
            report.build_summary(),
            report.build_warnings(),
            report.build_sections(),
            [report.build_key_metrics()[0], *report.build_accuracy_metrics()],
        )
