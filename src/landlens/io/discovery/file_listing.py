"""The table of file suffixes, and the directory listings that every job uses."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Collection, Iterable
from pathlib import Path

from landlens.errors import InputError

# All suffixes are lower case.
BROWSE_IMAGE_SUFFIXES = frozenset({".png", ".jpg", ".jpeg", ".bmp", ".gif", ".webp"})
RASTER_SUFFIXES = BROWSE_IMAGE_SUFFIXES | frozenset(
    {".tif", ".tiff", ".jp2", ".img", ".vrt", ".nc", ".hdf", ".he5", ".bsq", ".bil", ".bip"}
)
# In order of preference. Those not in RASTER_SUFFIXES denote a raster only beside a header.
ENVI_DATA_SUFFIXES = ("", ".img", ".dat", ".bsq", ".bil", ".bip", ".raw", ".bin", ".envi", ".int")
# Beside an image, a .json or .zip file is more often a sidecar than its labels.
LABEL_VECTOR_SUFFIXES = frozenset({".gpkg", ".shp", ".geojson", ".kml", ".gml", ".fgb", ".dxf"})
VECTOR_SUFFIXES = LABEL_VECTOR_SUFFIXES | {".json", ".zip"}
POINT_CLOUD_SUFFIXES = frozenset({".las", ".laz"})
PHOTO_SUFFIXES = frozenset({".jpg", ".jpeg", ".png", ".tif", ".tiff"})
VIDEO_SUFFIXES = frozenset({".mp4", ".mov", ".m4v", ".avi", ".mkv"})
ARCHIVE_SUFFIXES = frozenset({".tar", ".zip", ".gz", ".tgz", ".7z", ".rar"})

# Sentinel-2 names its per-band masks like bands: MSK_QUALIT_B04.jp2.
SENTINEL2_MASK_PREFIX = "MSK_"
SUMMARY_FILE_NAME = "summary.json"


def list_files(
    directory: Path,
    suffixes: Collection[str] | None = None,
    *,
    pattern: str = "*",
    natural_order: bool = False,
) -> list[Path]:
    """List the regular files of `directory`, except hidden ones and those in hidden directories.

    Parameters
    ----------
    directory
        The directory to list.
    suffixes
        Lower-case suffixes to include, matched in any letter case. By default, all.
    pattern
        A glob pattern relative to `directory`; ``"**/*"`` includes all subdirectories.
    natural_order
        Whether to sort case-insensitively, with digit sequences compared as numbers.

    Returns
    -------
    list of Path
        The files, sorted.
    """
    files = [
        path
        for path in directory.glob(pattern)
        if (suffixes is None or path.suffix.lower() in suffixes)
        and not any(part.startswith(".") for part in path.relative_to(directory).parts)
        and path.is_file()
    ]
    return sorted(files, key=_compute_natural_sort_key) if natural_order else sorted(files)


def expand_pattern(pattern: str) -> list[Path]:
    """Return the paths that match a glob `pattern`, sorted; raise `InputError` if none does."""
    expanded_pattern = os.path.expanduser(pattern)  # noqa: PTH111 - a quoted "~" is not expanded
    matches = sorted(glob.glob(expanded_pattern, recursive=True))  # noqa: PTH207 - may be absolute
    if not matches:
        raise InputError(f"No file matches {pattern}. Check the path.")
    return [Path(path) for path in matches]


def is_raster_file(path: Path) -> bool:
    """Return whether `path` is a file with a raster suffix, or ENVI data beside its header."""
    suffix = path.suffix.lower()
    # Other .h5 files are as often model weights or tables.
    is_neon_cube = suffix == ".h5" and "reflectance" in path.stem.lower()
    has_raster_name = (
        is_neon_cube
        or suffix in RASTER_SUFFIXES
        or (
            suffix in ENVI_DATA_SUFFIXES
            and (path.with_suffix(".hdr").exists() or Path(f"{path}.hdr").exists())
        )
    )
    return has_raster_name and path.is_file()


def list_raster_files(directory: Path) -> list[Path]:
    """List the rasters of `directory`, with one path for each.

    An ENVI dataset is listed by its header if its data file has an unrecognised suffix.
    """
    files = list_files(directory)
    rasters = [path for path in files if is_raster_file(path)]
    data_paths = {*rasters, *(path.with_suffix("") for path in rasters)}
    headers = [
        path
        for path in files
        if path.suffix.lower() == ".hdr" and path.with_suffix("") not in data_paths
    ]
    return sorted(rasters + headers)


def index_files_by_stem(directory: Path, *, include_vectors: bool = True) -> dict[str, Path]:
    """Map the case-folded stem of each raster and label vector file in `directory` to its path."""
    paths = list_raster_files(directory)
    if include_vectors:
        paths = sorted([*paths, *list_files(directory, LABEL_VECTOR_SUFFIXES)])
    paths_by_stem: dict[str, Path] = {}
    for path in paths:
        first_path = paths_by_stem.setdefault(path.stem.casefold(), path)
        if first_path != path:
            raise InputError(
                f"{directory} contains both {first_path.name} and {path.name}, which have the same "
                "stem. Remove one of them."
            )
    return paths_by_stem


def find_directory_entry(directory: Path, names: Iterable[str]) -> Path | None:
    """Return the entry with the first of the lower-case `names` that exists in any letter case."""
    entries = {path.name.casefold(): path for path in sorted(directory.iterdir())}
    return next((entries[name] for name in names if name in entries), None)


def is_result_directory(directory: Path) -> bool:
    """Return whether `directory` is the output directory of a completed job."""
    return (directory / SUMMARY_FILE_NAME).is_file()


def _compute_natural_sort_key(path: Path) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), path.as_posix().casefold())
