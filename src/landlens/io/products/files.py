"""The files of a product, in a directory, in an archive or on a server."""

from __future__ import annotations

import datetime
import os
import re
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from pathlib import Path, PurePath, PurePosixPath
from typing import Any
from urllib.parse import unquote, urlsplit

from landlens.errors import InputError, remove_credentials
from landlens.io.discovery.dates import search_name_date
from landlens.io.discovery.file_listing import (
    RASTER_SUFFIXES,
    SENTINEL2_MASK_PREFIX,
    is_raster_file,
)
from landlens.io.formats.dispatch import open_file
from landlens.io.formats.streams import open_stream, read_location
from landlens.io.gdal.dataset_pool import is_url
from landlens.io.source import Source

PRODUCT_ARCHIVE_SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz")
_CONTAINER_SUFFIXES = (".he5", ".hdf", ".nc")
# Sentinel-2 Level 2A has one directory of band files for each resolution.
RESOLUTION_DIRECTORY_PATTERN = re.compile(r"R\d\dm")


@dataclass(frozen=True)
class ProductFile:
    """A file that may belong to a product.

    Attributes
    ----------
    location : str
        Path or URL of the file, or of the archive that contains it.
    member : str
        Path within the archive; empty for any other file.
    """

    location: str
    member: str = ""

    @cached_property
    def path(self) -> PurePath:
        """The path from which names are parsed. An archive counts as a directory."""
        if is_url(self.location):
            return PurePosixPath(unquote(urlsplit(self.location).path), self.member)
        return Path(os.path.abspath(self.location), self.member)  # noqa: PTH100 - resolves ".."

    @property
    def name(self) -> str:
        """The location without credentials, for messages."""
        return remove_credentials(self.location) + (f"/{self.member}" if self.member else "")

    @property
    def is_local(self) -> bool:
        """Whether this is a file of the local file system, outside any archive."""
        return not self.member and not is_url(self.location)

    @property
    def is_raster(self) -> bool:
        """Whether the file is a raster other than a Sentinel-2 band mask."""
        if self.path.name.startswith((SENTINEL2_MASK_PREFIX, ".")):
            return False
        has_raster_suffix = self.path.suffix.lower() in RASTER_SUFFIXES
        return has_raster_suffix or (self.is_local and is_raster_file(Path(self.location)))

    def open_raster(self, *, collar: bool) -> Source:
        """Open the file with no product conventions applied."""
        if not self.member:
            return open_file(self.location, collar=collar)
        if self.path.suffix.lower() in _CONTAINER_SUFFIXES:
            raise InputError(f"{self.name} cannot be read inside an archive. Extract it.")
        is_remote, member = is_url(self.location), self.member.removeprefix("./")
        archive = f"/vsicurl/{self.location}" if is_remote else str(Path(self.location).absolute())
        prefix = "/vsizip" if self._is_zip else "/vsitar"
        source = open_file(f"{prefix}/{{{archive}}}/{member}", collar=collar)
        return replace(source, name=self.name).update_metadata(
            files=() if is_remote else (archive,)
        )

    def read_text(self) -> str:
        """Return the content of a metadata file."""
        if not self.member:
            return read_location(self.location).decode(errors="replace")
        with self._open_archive() as archive:
            stream = archive.open(self.member) if self._is_zip else archive.extractfile(self.member)
            return stream.read().decode(errors="replace")

    def list_members(self) -> list[ProductFile]:
        """List the files of the archive at `location`."""
        with self._open_archive() as archive:
            if self._is_zip:
                names = [item.filename for item in archive.infolist() if not item.is_dir()]
            else:
                names = [item.name for item in archive if item.isfile()]
        return [ProductFile(self.location, name) for name in sorted(names)]

    def list_neighbours(self) -> list[ProductFile]:
        """List the files beside this one, except those with another date in their name."""
        if self.member:
            return self.list_members()
        if not self.is_local:
            return []
        directories = [Path(self.path.parent)]
        if RESOLUTION_DIRECTORY_PATTERN.fullmatch(directories[0].name):
            directories = sorted(directories[0].parent.glob("R??m"))
        date = search_name_date(self.path.name)
        indices = (_index_by_date(path, _list_names(path)) for path in directories)
        return [
            file
            for index in indices
            for key in ((date, None) if date else index)
            for file in index.get(key, ())
        ]

    @property
    def _is_zip(self) -> bool:
        return remove_credentials(self.location).lower().endswith(".zip")

    @contextmanager
    def _open_archive(self) -> Iterator[Any]:
        try:
            with (
                open_stream(self.location) as stream,
                zipfile.ZipFile(stream)
                if self._is_zip
                else tarfile.open(fileobj=stream) as archive,
            ):
                yield archive
        except (zipfile.BadZipFile, tarfile.TarError, zlib.error, EOFError) as error:
            raise InputError(
                f"{self.location} is corrupt or truncated. Download it again."
            ) from error


def _list_names(directory: Path) -> tuple[str, ...]:
    try:
        return tuple(sorted(os.listdir(directory)))  # noqa: PTH208 - avoids a Path for each entry
    except OSError:
        return ()


@lru_cache(maxsize=16)
def _index_by_date(
    directory: Path, names: tuple[str, ...]
) -> dict[datetime.date | None, list[ProductFile]]:
    """Group the entries. The cache keeps a long series in one directory from being quadratic."""
    index: dict[datetime.date | None, list[ProductFile]] = {}
    for name in names:
        index.setdefault(search_name_date(name), []).append(ProductFile(str(directory / name)))
    return index


def is_archive(location: str) -> bool:
    """Return whether `location` is named like an archive that can be read without extraction."""
    name = remove_credentials(location).lower()
    return name.endswith(PRODUCT_ARCHIVE_SUFFIXES) and not name.startswith("/vsi")
