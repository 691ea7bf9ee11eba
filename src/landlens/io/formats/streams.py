"""Seekable streams for local files and HTTP URLs, for the formats that GDAL does not read."""

from __future__ import annotations

import io
import re
from functools import lru_cache, partial
from http.client import HTTPException
from pathlib import Path
from typing import IO, Any
from urllib.error import HTTPError
from urllib.request import Request, urlopen

from landlens.errors import InputError, RemoteReadError
from landlens.io.gdal.remote import retry_remote_read

TIMEOUT_S = 15
_BLOCK_SIZE = 1 << 18
_MAX_CACHED_BLOCKS = 64
_TRANSIENT_CLIENT_ERRORS = (408, 429)


class _HttpStream(io.RawIOBase):
    """A remote file that is read by range requests."""

    def __init__(self, url: str) -> None:
        self._url, self._position = url, 0
        self._read_block = lru_cache(_MAX_CACHED_BLOCKS)(self._request_block)
        self._size = self._read_block(0)[1]

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max((0, self._position, self._size)[whence] + offset, 0)
        return self._position

    def readinto(self, buffer: Any) -> int:
        view, count = memoryview(buffer).cast("B"), 0
        while count < len(view) and self._position < self._size:
            block_index, start = divmod(self._position, _BLOCK_SIZE)
            data = self._read_block(block_index)[0][start : start + len(view) - count]
            if not data:
                break
            view[count : count + len(data)] = data
            count += len(data)
            self._position += len(data)
        return count

    def _request_block(self, block_index: int) -> tuple[bytes, int]:
        """Return the bytes of one block and the size of the file."""
        start = block_index * _BLOCK_SIZE
        data, content_range = retry_remote_read(partial(request_url, self._url, start, _BLOCK_SIZE))
        if size := re.search(r"/(\d+)$", content_range):
            return data, int(size[1])
        if len(data) == _BLOCK_SIZE:
            raise InputError(f"The server of {self._url} supports no range requests. Download it.")
        return data, len(data)


def is_http_url(location: str) -> bool:
    """Return whether `location` is an HTTP or HTTPS URL."""
    return location.lower().startswith(("http://", "https://"))


def open_stream(location: str) -> IO[bytes]:
    """Open a local file or an HTTP URL for reading."""
    if is_http_url(location):
        return io.BufferedReader(_HttpStream(location))
    try:
        return Path(location).open("rb")
    except OSError as error:
        raise InputError(f"{location} cannot be read: {error.strerror}. Check the path.") from error


def read_location(location: str) -> bytes:
    """Return the content of a local file or an HTTP URL."""
    if is_http_url(location):
        return retry_remote_read(partial(request_url, location))[0]
    with open_stream(location) as stream:
        return stream.read()


def request_url(url: str, start: int = 0, length: int | None = None) -> tuple[bytes, str]:
    """Return the body, or at most `length` bytes from `start`, and the Content-Range header."""
    headers = {} if length is None else {"Range": f"bytes={start}-{start + length - 1}"}
    try:
        with urlopen(Request(url, headers=headers), timeout=TIMEOUT_S) as response:
            return response.read(length), response.headers.get("Content-Range", "")
    except (OSError, HTTPException) as error:
        raise create_request_error(
            url, error.code if isinstance(error, HTTPError) else None
        ) from None


def create_request_error(url: str, status: int | None) -> InputError:
    """Return the error for a failed request. `status` is None if there was no response."""
    if status is not None and 400 <= status < 500 and status not in _TRANSIENT_CLIENT_ERRORS:
        return InputError(f"{url} returned HTTP {status}. Check the URL and the credentials.")
    return RemoteReadError(
        f"The server did not deliver {url} completely; it may be unavailable or have timed out. "
        "Run the same command again later."
    )
