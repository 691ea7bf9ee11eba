"""Recognition of STAC inputs, without importing pystac."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path, PurePosixPath
from urllib.parse import urlsplit

from landlens.errors import InputError
from landlens.io.discovery.file_listing import ARCHIVE_SUFFIXES, RASTER_SUFFIXES
from landlens.io.formats.streams import is_http_url, request_url
from landlens.io.input_types import is_path, is_stac_object

_ROOT_FILE_NAMES = ("catalog.json", "collection.json")
_JSON_SUFFIXES = (".json", ".geojson")
_OTHER_SUFFIXES = RASTER_SUFFIXES | ARCHIVE_SUFFIXES | {".xml", ".txt", ".h5", ".he5"}
_MAX_HEADER_BYTES = 1 << 20


def is_stac_input(value: object) -> bool:
    """Return whether `value` is a pystac object, or the path or URL of a STAC document."""
    if not is_path(value):
        return is_stac_object(value)
    location = split_asset_keys(str(value))[0]
    if not is_http_url(location):
        return "://" not in location and find_local_document(location) is not None
    suffix = PurePosixPath(urlsplit(location).path).suffix.lower()
    if suffix in _JSON_SUFFIXES or suffix in _OTHER_SUFFIXES:
        return suffix in _JSON_SUFFIXES and not location.endswith("_MTL.json")
    # Neither an API endpoint nor a download link need have a suffix. GDAL reports any failure.
    with suppress(InputError):
        return request_url(location, 0, 64)[0].lstrip().startswith(b"{")
    return False


def find_local_document(location: str) -> Path | None:
    """Return the STAC file at `location`, or the root file of a catalogue directory."""
    path = Path(location)
    with suppress(OSError):
        for candidate in [path / name for name in _ROOT_FILE_NAMES] if path.is_dir() else [path]:
            if candidate.suffix.lower() in _JSON_SUFFIXES and candidate.is_file():
                with candidate.open("rb") as stream:
                    if b'"stac_version"' in stream.read(_MAX_HEADER_BYTES):
                        return candidate
    return None


def split_asset_keys(location: str) -> tuple[str, list[str]]:
    """Split "catalog.json#red,nir" into the location and the asset keys."""
    document, separator, keys = location.rpartition("#")
    if separator and "/" not in keys and (is_http_url(document) or Path(document).exists()):
        return document, [key.strip() for key in keys.split(",") if key.strip()]
    return location, []
