"""Directory layouts of training datasets."""

from __future__ import annotations

import glob
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from landlens.errors import InputError
from landlens.io.discovery.file_listing import (
    LABEL_VECTOR_SUFFIXES,
    find_directory_entry,
    index_files_by_stem,
    list_files,
    list_raster_files,
)
from landlens.io.discovery.scene_pairs import (
    LABEL_STEM_SUFFIXES,
    pair_files_by_stem,
    strip_stem_suffix,
)
from landlens.io.input_types import PathLike, RasterInput, VectorInput, is_path

# By scene name: (before, after, labels), or one raster that stacks all three.
ChangeSamples = dict[str, tuple[RasterInput | VectorInput, ...]]

_SPLIT_NAMES = {
    "train": ("train", "training"),
    "val": ("val", "valid", "validation"),
    "test": ("test",),
}
_IMAGE_DIRECTORY_NAMES = ("images", "image", "imgs", "img")
_LABEL_DIRECTORY_NAMES = ("labels", "label", "masks", "mask", "gt")
_CHANGE_ROLE_NAMES = (
    ("a", "before", "t1", "time1", "im1"),
    ("b", "after", "t2", "time2", "im2"),
    ("label", "labels", "mask", "masks", "out", "gt"),
)
_SERIES_PREFIXES = {
    "fine": ("fine", "landsat", "hls", "sentinel2"),
    "coarse": ("coarse", "modis", "viirs"),
}


class LabelledImagePaths(NamedTuple):
    """An image and its polygons or mask."""

    image: Path
    labels: Path


def find_split_directories(directory: Path) -> dict[str, Path]:
    """Map "train", "val" and "test" to their subdirectories; empty if there is no "train"."""
    if not directory.is_dir():
        return {}
    splits = {
        split: path
        for split, names in _SPLIT_NAMES.items()
        if (path := find_directory_entry(directory, names)) and path.is_dir()
    }
    return splits if "train" in splits else {}


def find_labelled_images(directory: Path) -> list[LabelledImagePaths]:
    """Find labelled images at any depth: in images/ and labels/, or in one directory by name."""
    if not directory.exists():
        raise InputError(f"{directory} does not exist. Check the path.")
    if not directory.is_dir():
        raise InputError(f"{directory} is a single file. Pass its polygons or mask as `labels`.")
    if pairs := _collect_labelled_images(directory):
        return pairs
    raise InputError(
        f"{directory} contains no labelled images. Put NAME.geojson or NAME_mask.png beside each "
        "NAME.tif, or use subdirectories named images and labels."
    )


def find_change_samples(
    data: RasterInput | Sequence[RasterInput | VectorInput],
) -> dict[str, ChangeSamples]:
    """Map "train", and "val" and "test" if the layout has them, to their change samples.

    `data` is a dataset directory, one raster that stacks both dates and the labels, or a sequence
    (before, after, labels) of inputs or of directories.
    """
    inputs = list(data) if isinstance(data, list | tuple) else [data]
    paths = [Path(item) for item in inputs if is_path(item)]
    if len(inputs) == 3:
        if len(paths) == 3 and all(path.is_dir() for path in paths):
            return {"train": dict(pair_files_by_stem(paths))}
        return {"train": {paths[0].stem if is_path(inputs[0]) else "the pair": tuple(inputs)}}
    if len(inputs) != 1:
        raise InputError(
            "`data` must be one directory, one stack, or the three inputs BEFORE AFTER LABELS; "
            f"got {len(inputs)} inputs."
        )
    if not (paths and paths[0].is_dir()):
        return {"train": {paths[0].stem if paths else "the stack": tuple(inputs)}}
    directory = paths[0]
    if split_directories := find_split_directories(directory):
        return {split: _list_change_samples(path) for split, path in split_directories.items()}
    samples = _list_change_samples(directory)
    list_directory = find_directory_entry(directory, ("list", "lists"))
    if list_directory is None or not list_directory.is_dir():
        return {"train": samples}
    return _split_by_list_files(list_directory, samples)


def find_series_patterns(directory: PathLike, role: Literal["fine", "coarse"]) -> list[str]:
    """Return glob patterns for the entries of `directory` that hold the series of `role`.

    Patterns are returned instead of paths so that sidecar files are filtered out.
    """
    root = Path(directory)
    if not root.is_dir():
        raise InputError(f"{root} is not a directory. Check the path.")
    patterns = {
        glob.escape(str(entry.with_name(entry.name[: len(prefix)]))) + "*"
        for entry in root.iterdir()
        for prefix in _SERIES_PREFIXES[role]
        if entry.name.casefold().startswith(prefix)
    }
    if not patterns:
        raise InputError(
            f"No entry of {root} begins with {role!r}. Put the images in a subdirectory of that "
            f"name, or pass them as `{role}`."
        )
    return sorted(patterns)


def _collect_labelled_images(directory: Path) -> list[LabelledImagePaths]:
    image_directory = find_directory_entry(directory, _IMAGE_DIRECTORY_NAMES)
    label_directory = find_directory_entry(directory, _LABEL_DIRECTORY_NAMES)
    if image_directory and label_directory:
        pairs = pair_files_by_stem([image_directory, label_directory])
        return [LabelledImagePaths(*pair) for pair in pairs.values()]
    rasters = list_raster_files(directory)
    raster_stems = {path.stem.casefold() for path in rasters}

    def get_scene_stem(path: Path) -> str:
        # Without a raster of the stripped stem, the suffix is part of an image's own name.
        stem = strip_stem_suffix(path.stem, LABEL_STEM_SUFFIXES)
        return stem if stem in raster_stems else path.stem.casefold()

    # Polygons take precedence over a mask, because they separate adjacent buildings.
    labels = {get_scene_stem(path): path for path in list_files(directory, LABEL_VECTOR_SUFFIXES)}
    images = []
    for path in rasters:
        if (stem := get_scene_stem(path)) == path.stem.casefold():
            images.append(path)
        else:
            labels.setdefault(stem, path)
    if unlabelled := [path for path in images if path.stem.casefold() not in labels]:
        raise InputError(
            f"{unlabelled[0]} has no labels. Put {unlabelled[0].stem}.geojson or "
            f"{unlabelled[0].stem}_mask.png beside it, or move it out of the directory."
        )
    labelled_images = [LabelledImagePaths(path, labels[path.stem.casefold()]) for path in images]
    for path in sorted(directory.iterdir()):
        if path.is_dir() and not path.name.startswith("."):
            labelled_images += _collect_labelled_images(path)
    return labelled_images


def _list_change_samples(directory: Path) -> ChangeSamples:
    """List samples from role subdirectories, from files named by role, or from stacks."""
    role_entries = [find_directory_entry(directory, names) for names in _CHANGE_ROLE_NAMES]
    if any(role_entries):
        for entry, names in zip(role_entries, _CHANGE_ROLE_NAMES, strict=True):
            if entry is None or not entry.is_dir():
                raise InputError(
                    f"{directory} has no subdirectory named {' or '.join(names[:2])}. "
                    "It requires A, B and label, with the same file names in each."
                )
        return dict(pair_files_by_stem([entry for entry in role_entries if entry]))
    files = index_files_by_stem(directory)
    role_files = [
        next((files[name] for name in names if name in files), None) for names in _CHANGE_ROLE_NAMES
    ]
    if all(role_files):
        return {directory.absolute().name: tuple(path for path in role_files if path)}
    stacks: ChangeSamples = {
        stem: (path,)
        for stem, path in files.items()
        if path.suffix.lower() not in LABEL_VECTOR_SUFFIXES
    }
    if not stacks:
        raise InputError(
            f"{directory} contains no training data. Provide subdirectories A, B and label, stacks "
            "of both dates and the labels, or BEFORE AFTER LABELS."
        )
    return stacks


def _split_by_list_files(list_directory: Path, samples: ChangeSamples) -> dict[str, ChangeSamples]:
    """Split `samples` by train.txt, val.txt and test.txt; "train" defaults to the unlisted ones."""
    splits = {
        split: _read_list_file(path, samples)
        for split, names in _SPLIT_NAMES.items()
        if (path := find_directory_entry(list_directory, [f"{name}.txt" for name in names]))
    }
    if "train" not in splits:
        listed_names = {name for split_samples in splits.values() for name in split_samples}
        splits["train"] = {name: samples[name] for name in samples if name not in listed_names}
    if not splits["train"]:
        raise InputError(f"{list_directory} leaves no scene to train on. List some in train.txt.")
    return {split: split_samples for split, split_samples in splits.items() if split_samples}


def _read_list_file(path: Path, samples: ChangeSamples) -> ChangeSamples:
    """Select the samples named by each line: a stem, a file name, or one or more paths."""
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    selected_samples = {}
    for line in filter(None, (line.strip().strip("\"'") for line in lines)):
        # A name may contain spaces, so ever shorter ends of the line are tried.
        starts = [0, *(match.end() for match in re.finditer(r"[\s,;\"']+", line))]
        file_names = [re.split(r"[/\\]", line[start:])[-1].casefold() for start in starts]
        stems = (stem for name in file_names for stem in (name, name.rpartition(".")[0]))
        name = next((stem for stem in stems if stem in samples), None)
        if name is None:
            raise InputError(f"{path} lists {line}, which is not among the images. Correct it.")
        selected_samples[name] = samples[name]
    return selected_samples
