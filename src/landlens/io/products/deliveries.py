"""Directories, patterns, archives and metadata files as inputs: finding the scene in each."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from urllib.parse import urljoin, urlsplit

from landlens.errors import InputError, format_list
from landlens.io.discovery.file_listing import BROWSE_IMAGE_SUFFIXES, list_files
from landlens.io.formats.streams import is_http_url
from landlens.io.formats.tile_index import create_tile_index
from landlens.io.products import sentinel2
from landlens.io.products.file_names import normalise_scene
from landlens.io.products.files import ProductFile
from landlens.io.products.scenes import (
    LayerFile,
    open_band_files,
    open_product_file,
    parse_layer_files,
)
from landlens.io.source import Source

# The group is the scene name that the product's other files begin with.
_METADATA_NAME_PATTERN = re.compile(
    r"(.+)[-_](?:MTL\.(?:txt|xml|json)|METADATA\.XML)|MTD_TL\.xml|manifest\.safe", re.IGNORECASE
)


def is_metadata_file(file: ProductFile) -> bool:
    """Return whether `file` is the metadata of a Sentinel-2, Landsat or EnMAP product."""
    patterns = sentinel2.METADATA_NAME_PATTERN, _METADATA_NAME_PATTERN
    return any(pattern.fullmatch(file.path.name) for pattern in patterns)


def is_quality_file(file: ProductFile) -> bool:
    """Return whether `file` is named like the quality band of a product."""
    return bool(parse_layer_files([file], "quality"))


def open_metadata_file(file: ProductFile, *, collar: bool) -> Source:
    """Open the scene that a metadata file describes."""
    match = _METADATA_NAME_PATTERN.fullmatch(file.path.name)
    if is_http_url(file.location):
        files = [file, *_list_remote_files(file)]
    elif match and match[1] and not sentinel2.METADATA_NAME_PATTERN.fullmatch(file.path.name):
        scene = normalise_scene(match[1])
        neighbours = file.list_neighbours()
        files = [item for item in neighbours if scene in normalise_scene(item.path.name)]
    else:
        files = list_product_directory(Path(file.path.parent))
    if source := open_scene(file.name, files, files, collar=collar, surface_only=True):
        return source
    raise InputError(
        f"The image files that {file.name} describes were not found. "
        "Pass the directory or the archive of the complete product."
    )


def open_archive(archive: ProductFile, *, collar: bool) -> Source:
    """Open the scene in a zip or tar archive, without extracting it."""
    files = archive.list_members()
    if source := open_scene(archive.name, files, files, collar=collar, surface_only=True):
        return source
    images = _list_images(files)
    if not images:
        raise InputError(
            f"{archive.name} contains no raster that can be read in an archive. Extract it."
        )
    if len(images) == 1:
        source = open_product_file(images[0], collar=collar, neighbours=files)
        return replace(source, name=archive.name)
    names = format_list([image.member for image in images])
    raise InputError(f"{archive.name} contains several images ({names}). Extract it and pass one.")


def is_product_archive(path: Path) -> bool:
    """Return whether `path` is a readable archive with the band files or image of a product."""
    with suppress(InputError):
        layer_files = parse_layer_files(ProductFile(str(path)).list_members())
        return any(item.layer.role != "quality" and item.layer.is_certain for item in layer_files)
    return False


def list_product_directory(directory: Path) -> list[ProductFile]:
    """List the files of `directory` and its subdirectories."""
    return [ProductFile(str(path)) for path in list_files(directory, pattern="**/*")]


def is_product_directory(directory: Path) -> bool:
    """Return whether `directory` is the delivery of one scene, not a collection of scenes."""
    files = [file for file in list_product_directory(directory) if file.is_raster]
    if images := parse_layer_files(files, "image"):
        return len(images) == len(remove_companion_files(files)) == 1
    bands = find_band_files(files)
    locations = {(file.path.parent, layer.label, layer.resolution_m) for file, layer in bands}
    has_repeated_bands = len({location[1:] for location in locations}) < len(locations)
    root = ProductFile(str(directory)).path
    # The quicklook JPEG at the root of a SAFE directory is not another scene.
    has_scenes_at_root = all(file.path.parent != root for file, _ in bands) and any(
        file.path.parent == root and not file.path.stem.endswith("-ql") for file in files
    )
    has_several_bands = len({layer.label for _, layer in bands}) > 1
    return has_several_bands and not (has_repeated_bands or has_scenes_at_root)


def open_scene(
    name: str,
    files: Sequence[ProductFile],
    neighbours: Sequence[ProductFile],
    *,
    collar: bool,
    surface_only: bool = False,
) -> Source | None:
    """Open the band files or the product image among `files`; return None if there are neither."""
    images = parse_layer_files(files, "image")
    if len(images) == 1:
        source = open_product_file(images[0].file, collar=collar, neighbours=neighbours)
        return replace(source, name=name)
    if band_files := find_band_files(files):
        return open_band_files(
            name, band_files, neighbours, collar=collar, surface_only=surface_only
        )
    return None


def open_tiles(name: str, files: Sequence[ProductFile], *, collar: bool) -> Source:
    """Mosaic the images among `files`, each with the conventions of its product."""
    images = [f for f in remove_companion_files(files) if not (collar and is_quality_file(f))]
    return create_tile_index(name, [open_product_file(f, collar=collar) for f in images or files])


def remove_companion_files(files: Sequence[ProductFile]) -> list[ProductFile]:
    """Remove the quality bands, previews and other layers that accompany a product image."""
    images = dict(parse_layer_files(files, "image"))
    prefixes = tuple({file.path.stem.partition(layer.text)[0] for file, layer in images.items()})
    return [file for file in files if file in images or not file.path.name.startswith(prefixes)]


def find_band_files(files: Sequence[ProductFile]) -> list[LayerFile]:
    """Return the single-band files of a scene, unless they are map sheets named A1, A2, B1, B2."""
    bands = parse_layer_files(files, "band")
    stems = {file.path.stem.upper() for file in files}
    sheet_stems = {re.sub(r"B(\d+)$", r"A\1", stem) for stem in stems if re.search(r"B\d+$", stem)}
    if not bands or sheet_stems & stems:
        return []
    if certain_bands := [item for item in bands if item.layer.is_certain]:
        with suppress(InputError):  # a corrupt file is reported when the product is opened
            if certain_bands[0].file.open_raster(collar=False).band_count > 1:
                return []
        return certain_bands
    # A word in the middle of a name is a band only if another band of that scene has its extent.
    siblings = {item.layer.code: item for item in bands if item.layer.scene == bands[0].layer.scene}
    sources = [item.file.open_raster(collar=False) for item in list(siblings.values())[:2]]
    origins = {(source.grid.transform.c, source.grid.transform.f) for source in sources}
    is_scene = len(sources) == 2 and len(origins) == 1 and sources[0].band_count == 1
    return bands if is_scene else []


def _list_images(files: Sequence[ProductFile]) -> list[ProductFile]:
    """Return the rasters that are neither quality bands nor previews of other rasters."""
    rasters = [file for file in files if file.is_raster and not is_quality_file(file)]
    return [f for f in rasters if f.path.suffix.lower() not in BROWSE_IMAGE_SUFFIXES] or rasters


def _list_remote_files(metadata_file: ProductFile) -> list[ProductFile]:
    """Return the image files that a metadata file on a server names, with the same URL query."""
    text = metadata_file.read_text()
    suffix = ".tif" if 'imageFormat="GeoTIFF"' in text else ".jp2"
    names = [stem + suffix for stem in re.findall(r"<IMAGE_FILE>([\w/]+)<", text)]
    names += re.findall(r'[">]([\w.-]+\.TIF)["<]', text)
    query = urlsplit(metadata_file.location).query
    return [
        ProductFile(urljoin(metadata_file.location, name.lstrip("/")) + (query and f"?{query}"))
        for name in dict.fromkeys(names)
    ]
