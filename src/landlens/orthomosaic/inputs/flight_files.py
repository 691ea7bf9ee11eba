"""Discovery of a flight's files in a directory, a memory card or an OpenDroneMap project."""

from __future__ import annotations

import filecmp
import hashlib
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from landlens.io.discovery.file_listing import (
    PHOTO_SUFFIXES,
    VIDEO_SUFFIXES,
    is_result_directory,
    list_files,
)
from landlens.orthomosaic.inputs.photo_metadata import DECODE_ERRORS, read_photo_metadata
from landlens.workflow.output_directory import REPORT_FILE, SUMMARY_FILE

GCP_FILE_NAME = "gcp_list.txt"
GEO_FILE_NAME = "geo.txt"
_OUTPUT_FILE_NAMES = {"ortho.tif", "dsm.tif", "dtm.tif", "buildings.tif", REPORT_FILE, SUMMARY_FILE}
# Up to this many unlocated images beside videos or photo directories are maps or screenshots.
_MAX_INCIDENTAL_IMAGE_COUNT = 3


class FlightFiles(NamedTuple):
    """The files under `directory`. At most one of `images` and `videos` is non-empty."""

    directory: Path
    files: Sequence[Path]
    images: Sequence[Path]
    videos: Sequence[Path]
    # Subdirectories with images, which are skipped when `directory` itself holds the flight.
    skipped_directories: Sequence[Path] = ()


def list_flight_files(path: Path) -> FlightFiles:
    """List a file or a directory. Search subdirectories if the directory itself has no photos."""
    if not path.is_dir():
        return _classify_files(path.parent, [path])
    # An OpenDroneMap project stores its photos in `images`.
    directory = path / "images" if (path / "images").is_dir() else path
    top_level = _classify_files(directory, _list_input_files(directory, "*"))
    if top_level.videos or not _are_incidental(top_level.images):
        nested_images = _filter_by_suffix(_list_input_files(directory, "*/*"), PHOTO_SUFFIXES)
        skipped_directories = sorted({file.parent for file in nested_images})
        return top_level._replace(skipped_directories=skipped_directories)
    return _classify_files(directory, _list_input_files(directory, "**/*"))


def find_sidecar_file(path: Path, flight_files: FlightFiles, name: str) -> Path | None:
    """Return the file called `name`, in any letter case, among the photos or else in `path`."""
    candidates = [*flight_files.files, *path.glob("*")]
    return next((file for file in candidates if file.name.lower() == name), None)


def find_duplicate_files(files: Iterable[Path]) -> set[Path]:
    """Return, of each set of identical files, all except the one with the shortest path."""
    originals: dict[tuple[int, bytes], Path] = {}
    duplicates = set()
    for file in sorted(files, key=lambda file: len(str(file))):
        with file.open("rb") as stream:
            offset = stream.seek(file.stat().st_size // 2)
            key = offset, hashlib.sha256(stream.read(4096)).digest()
        original = originals.setdefault(key, file)
        if original != file and filecmp.cmp(original, file, shallow=False):
            duplicates.add(file)
    return duplicates


def _classify_files(directory: Path, files: Sequence[Path]) -> FlightFiles:
    images = _filter_by_suffix(files, PHOTO_SUFFIXES)
    videos = _filter_by_suffix(files, VIDEO_SUFFIXES)
    if videos and _are_incidental(images):
        return FlightFiles(directory, files, images=[], videos=videos)
    return FlightFiles(directory, files, images=images, videos=[])


def _list_input_files(directory: Path, pattern: str) -> list[Path]:
    """List the files that match `pattern`, except the outputs of an earlier run."""
    return [
        file
        for file in list_files(directory, pattern=pattern, natural_order=True)
        if not (file.name in _OUTPUT_FILE_NAMES and is_result_directory(file.parent))
    ]


def _filter_by_suffix(files: Sequence[Path], suffixes: Collection[str]) -> list[Path]:
    return [file for file in files if file.suffix.lower() in suffixes]


def _are_incidental(images: Sequence[Path]) -> bool:
    return len(images) <= _MAX_INCIDENTAL_IMAGE_COUNT and not any(map(_is_located, images))


def _is_located(image: Path) -> bool:
    try:
        photo = read_photo_metadata(image, image.name)
    except DECODE_ERRORS:
        # It can be an orthophoto that only GDAL decodes.
        return True
    return photo.has_position or photo.is_georeferenced
