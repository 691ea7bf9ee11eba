"""The scenes of a directory, and files that are paired by name, such as a.tif and a_mask.tif."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from landlens.errors import InputError
from landlens.io.discovery.file_listing import (
    LABEL_VECTOR_SUFFIXES,
    VECTOR_SUFFIXES,
    index_files_by_stem,
    list_files,
    list_raster_files,
)
from landlens.io.input_types import is_path
from landlens.io.products.deliveries import (
    is_product_archive,
    is_product_directory,
    remove_companion_files,
)
from landlens.io.products.files import ProductFile, is_archive
from landlens.io.stac.detection import is_stac_input

# Last words of the stems of auxiliary files, in order of preference.
LABEL_STEM_SUFFIXES = ("truth", "gt", "label", "labels", "buildings", "outlines", "mask", "masks")
HEIGHT_STEM_SUFFIXES = ("dsm", "ndsm", "height", "heights", "dem")
CLOUD_STEM_SUFFIXES = ("cloudmask", "cloud", "clouds", "fmask", "scl", "qa", "mask")
_ALL_STEM_SUFFIXES = (
    *LABEL_STEM_SUFFIXES,
    *HEIGHT_STEM_SUFFIXES,
    *CLOUD_STEM_SUFFIXES,
    "dtm",
    "chm",
)


def strip_stem_suffix(stem: str, stem_suffixes: Sequence[str]) -> str:
    """Return `stem` case-folded, without a final separator and word from `stem_suffixes`."""
    return re.sub(rf"[_\-. ]({'|'.join(stem_suffixes)})$", "", stem.casefold())


def list_scenes(directory: object, *, include_vectors: bool = False) -> dict[str, Path] | None:
    """Map scene names to the rasters and band subdirectories of `directory`.

    Return None if `directory` is not the path of a directory, or holds the bands of one scene.
    """
    if not is_path(directory):
        return None
    root = Path(directory)
    if not root.is_dir() or is_stac_input(root) or is_product_directory(root):
        return None
    rasters = [ProductFile(str(path)) for path in list_raster_files(root)]
    files = [Path(file.location) for file in remove_companion_files(rasters)]
    archives = (path for path in list_files(root) if is_archive(path.name))
    files += filter(is_product_archive, archives)
    if include_vectors:
        files = sorted([*files, *list_files(root, VECTOR_SUFFIXES)])
    stem_counts = Counter(path.stem for path in files)
    scenes = {path.name if stem_counts[path.stem] > 1 else path.stem: path for path in files}
    for path in sorted(root.iterdir()):
        if not path.name.startswith(".") and path.is_dir() and is_product_directory(path):
            scenes[path.name] = path
    if not scenes:
        raise InputError(f"{root} contains no images. Pass an image or a directory of images.")
    return scenes


def find_auxiliary_scenes(scenes: Mapping[str, Path]) -> list[str]:
    """Return the names that belong to another scene, such as a_mask or a_dsm beside a."""
    stems = {name: _get_stem(path) for name, path in scenes.items()}
    all_stems = set(stems.values())
    return [
        name
        for name, stem in stems.items()
        if stem != (base := strip_stem_suffix(stem, _ALL_STEM_SUFFIXES)) and base in all_stems
    ]


def group_files_by_scene(
    files: Mapping[str, Path], stem_suffixes: Sequence[str]
) -> dict[str, list[Path]]:
    """Map case-folded scene names to their candidate files, in order of preference.

    Vector files precede rasters; ties follow the order of `stem_suffixes`.
    """

    def compute_rank(path: Path) -> tuple[bool, int]:
        stem = _get_stem(path)
        suffix_indices = (
            index
            for index, stem_suffix in enumerate(stem_suffixes)
            if strip_stem_suffix(stem, [stem_suffix]) != stem
        )
        is_vector = path.suffix.lower() in LABEL_VECTOR_SUFFIXES
        return not is_vector, next(suffix_indices, len(stem_suffixes))

    candidates: dict[str, list[Path]] = {}
    for path in sorted(files.values(), key=compute_rank):
        stem = _get_stem(path)
        for name in {path.name.casefold(), stem, strip_stem_suffix(stem, stem_suffixes)}:
            candidates.setdefault(name, []).append(path)
    return candidates


def pair_files_by_stem(directories: Sequence[Path]) -> dict[str, tuple[Path, ...]]:
    """Map each stem to its file in every directory; raise `InputError` if one is missing.

    The last directory holds the labels, whose stems may end in one of `LABEL_STEM_SUFFIXES`.
    """
    *listings, labels = [index_files_by_stem(directory) for directory in directories]
    listings.append(
        {
            stem if stem in listings[0] else strip_stem_suffix(stem, LABEL_STEM_SUFFIXES): path
            for stem, path in labels.items()
        }
    )
    all_files = {stem: path for listing in listings for stem, path in listing.items()}
    if not all_files:
        raise InputError(f"{directories[0]} contains no images. Add GeoTIFF, PNG or JPEG files.")
    for directory, listing in zip(directories, listings, strict=True):
        if unmatched := [path for stem, path in all_files.items() if stem not in listing]:
            raise InputError(
                f"{directory} has no file to match {unmatched[0]} ({len(unmatched)} unmatched in "
                "total). Use the same name for a scene in every directory."
            )
    return {stem: tuple(listing[stem] for listing in listings) for stem in sorted(all_files)}


def _get_stem(path: Path) -> str:
    return (path.name if path.is_dir() else path.stem).casefold()
