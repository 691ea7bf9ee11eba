"""The input of a mosaic: its usable photos, and the reason why each other file is excluded."""

from __future__ import annotations

import hashlib
import math
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path

from landlens import limits
from landlens.errors import InputError, format_list
from landlens.io.gdal.dataset_pool import compute_modification_signature
from landlens.io.input_types import PathLike, VectorInput, is_path
from landlens.io.inspection import get_input_name
from landlens.orthomosaic.inputs.flight_files import (
    GCP_FILE_NAME,
    GEO_FILE_NAME,
    FlightFiles,
    find_duplicate_files,
    find_sidecar_file,
    list_flight_files,
)
from landlens.orthomosaic.inputs.photo_metadata import DECODE_ERRORS, Photo, read_photo_metadata
from landlens.orthomosaic.inputs.survey_points import (
    ControlList,
    override_positions,
    read_control_list,
)
from landlens.orthomosaic.inputs.video_frames import extract_frames, find_srt_file
from landlens.workflow.job_context import JobContext

CORRUPT_REASON = "corrupt: it cannot be decoded"
_MAX_TILT_DEGREES = 35
_MIN_IMAGE_SIZE = 160
# The maximum number of single-band files that a multispectral camera stores per colour photo.
_MAX_BANDS_PER_PHOTO = 10


@dataclass
class PhotoExclusionLog:
    """The files that are not in the mosaic, and other warnings about the input."""

    # The reason for each excluded photo, by name.
    reasons: dict[str, str] = field(default_factory=dict)
    # Files that are not camera photos.
    unrecognised_files: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def exclude_photos(
        self, photos: Sequence[Photo], get_reason: Callable[[Photo], str | None]
    ) -> list[Photo]:
        """Log each photo for which `get_reason` returns a reason, and return the others."""
        self.reasons |= {photo.name: reason for photo in photos if (reason := get_reason(photo))}
        return [photo for photo in photos if photo.name not in self.reasons]


@dataclass(frozen=True, eq=False)
class FlightDataset:
    """The files of one flight, with its optional ground control and photo positions."""

    path: Path
    flight_files: FlightFiles
    gcp: VectorInput | None
    geo: VectorInput | None
    control_list: ControlList | None

    @property
    def input_paths(self) -> dict[str, VectorInput | None]:
        """The inputs by role, for the job manifest."""
        return {"photos": self.path, "ground_control": self.gcp, "positions": self.geo}

    def compute_fingerprint(self) -> str:
        """Return a hash of the names, sizes and modification times of the photos or videos."""
        signatures = [
            (self._get_relative_name(file), compute_modification_signature([str(file)]))
            for file in self._source_files
        ]
        return hashlib.sha256(repr(signatures).encode()).hexdigest()[:16]

    def read_photos(self, context: JobContext) -> tuple[list[Photo], PhotoExclusionLog]:
        """Return the near-nadir photos in capture order, and the log of the excluded files."""
        log = PhotoExclusionLog(unrecognised_files=self._list_unrecognised_files())
        if skipped := self.flight_files.skipped_directories:
            names = format_list([self._get_relative_name(directory) for directory in skipped])
            log.warnings.append(f"Skipped the photos in subdirectories: {names}.")
        photos = self._read_images(log) + self._read_videos(context, log)
        limits.PHOTOS.validate_count(len(photos), str(self.path))
        if self.geo is not None and photos:
            photos, unmatched_names = override_positions(photos, self.geo)
            if unmatched_names:
                name = Path(get_input_name(self.geo)).name
                log.warnings.append(f"{name} lists missing photos: {format_list(unmatched_names)}.")
        photos = self._exclude_auxiliary_bands(_exclude_oblique_photos(photos, log), log)
        self.validate_not_empty(photos, log)
        if self.control_list is None and not any(photo.has_position for photo in photos):
            raise InputError(
                f"No photo in {self.path} has a GPS position, and there is no ground control. "
                "Set `gcp` to a gcp_list.txt file, or `geo` to a geo.txt file."
            )
        return photos, log

    def validate_not_empty(self, photos: Sequence[Photo], log: PhotoExclusionLog) -> None:
        if not photos:
            reasons = [f"{name} ({reason})" for name, reason in log.reasons.items()]
            reasons += [f"{name} (not a camera photo)" for name in log.unrecognised_files]
            raise InputError(
                f"{self.path} contains no usable photo: {format_list(reasons, max_count=3)}. "
                "Provide nadir camera photos."
            )

    @cached_property
    def _source_files(self) -> list[Path]:
        images, videos = self.flight_files.images, self.flight_files.videos
        return [*images, *videos, *filter(None, map(find_srt_file, videos))]

    def _list_unrecognised_files(self) -> list[str]:
        sidecars = [Path(value) for value in (self.gcp, self.geo) if is_path(value)]
        recognised = {file.absolute() for file in [*self._source_files, *sidecars]}
        return [
            self._get_relative_name(file)
            for file in self.flight_files.files
            if file.absolute() not in recognised
        ]

    def _read_images(self, log: PhotoExclusionLog) -> list[Photo]:
        photos = []
        for file in self.flight_files.images:
            name = self._get_relative_name(file)
            try:
                photo = read_photo_metadata(file, name)
            except DECODE_ERRORS:
                log.reasons[name] = CORRUPT_REASON
                continue
            if photo.is_georeferenced or min(photo.width, photo.height) < _MIN_IMAGE_SIZE:
                log.unrecognised_files.append(name)
            else:
                photos.append(photo)
        duplicates = find_duplicate_files(photo.path for photo in photos)
        photos = log.exclude_photos(
            photos, lambda photo: "duplicate of another photo" if photo.path in duplicates else None
        )
        if all(math.isfinite(photo.time_s) for photo in photos):
            photos.sort(key=lambda photo: photo.time_s)
        return photos

    def _read_videos(self, context: JobContext, log: PhotoExclusionLog) -> list[Photo]:
        videos = [(video, self._get_relative_name(video)) for video in self.flight_files.videos]
        extract = partial(_try_extract_frames, context.cache_directory)
        photos, warnings = [], []
        for frames, video_warnings in context.map_items("Extracting frames", extract, videos):
            photos += frames
            warnings += video_warnings
        if warnings and not photos:
            raise InputError(warnings[0])
        log.warnings += warnings
        return photos

    def _exclude_auxiliary_bands(self, photos: list[Photo], log: PhotoExclusionLog) -> list[Photo]:
        """Exclude the thermal and single-band files that some cameras store per colour photo."""
        photos = log.exclude_photos(
            photos, lambda photo: "thermal image" if photo.is_thermal else None
        )
        band_names = [photo.band_name for photo in photos if photo.band_name]
        if len(band_names) <= _MAX_BANDS_PER_PHOTO * (len(photos) - len(band_names)):
            return log.exclude_photos(
                photos, lambda photo: "single band, not colour" if photo.band_name else None
            )
        if len(set(band_names)) > 1:
            raise InputError(
                f"{self.path} contains separate bands ({format_list(sorted(set(band_names)))}), "
                "which cannot be combined in one mosaic. Provide the colour photos, or a "
                "directory with one band."
            )
        return photos

    def _get_relative_name(self, file: Path) -> str:
        return file.relative_to(self.flight_files.directory).as_posix()


def open_flight_dataset(
    path: PathLike,
    gcp: VectorInput | None = None,
    geo: VectorInput | None = None,
    check_points: str | Sequence[str] | None = None,
) -> FlightDataset:
    """Open a directory of photos or videos, or one file.

    `gcp` and `geo` default to the gcp_list.txt and geo.txt in the directory.
    """
    path = Path(path)
    if not path.exists():
        raise InputError(f"{path} does not exist. Check the path.")
    flight_files = list_flight_files(path)
    if not flight_files.images and not flight_files.videos:
        raise InputError(
            f"{path} contains no photos or videos. Provide a directory of JPEG, PNG or TIFF "
            "photos, or a video with its .SRT file."
        )
    limits.PHOTOS.validate_count(len(flight_files.images), str(path))
    if gcp is None:
        gcp = find_sidecar_file(path, flight_files, GCP_FILE_NAME)
    if geo is None:
        geo = find_sidecar_file(path, flight_files, GEO_FILE_NAME)
    control_list = None if gcp is None else read_control_list(gcp)
    if check_points is not None:
        if control_list is None:
            raise InputError("`check_points` names points of the ground control. Set `gcp` too.")
        control_list = control_list.reserve_check_points(check_points)
    return FlightDataset(path, flight_files, gcp, geo, control_list)


def get_oblique_reason(tilt_degrees: float) -> str | None:
    """Return the exclusion reason for a tilt above the maximum, or None."""
    if tilt_degrees > _MAX_TILT_DEGREES:
        return f"oblique: {tilt_degrees:.0f}\u00b0 from nadir"
    return None


def _try_extract_frames(
    cache_directory: Path, named_video: tuple[Path, str]
) -> tuple[list[Photo], list[str]]:
    """Convert an `InputError` to a warning, so that one invalid video does not stop the others."""
    video, name = named_video
    try:
        return extract_frames(video, name, cache_directory)
    except InputError as error:
        # The warning appears in the report, which must not disclose local directories.
        return [], [str(error).removeprefix(f"{video.parent}{os.sep}")]


def _exclude_oblique_photos(photos: list[Photo], log: PhotoExclusionLog) -> list[Photo]:
    # Some models write a pitch of 0 regardless of the gimbal angle.
    if not any(abs(photo.pitch) > 0 for photo in photos):
        return [replace(photo, pitch=math.nan) for photo in photos]
    return log.exclude_photos(photos, lambda photo: get_oblique_reason(abs(photo.pitch + 90)))
