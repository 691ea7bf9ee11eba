"""Timeouts and retries for files that are read by URL."""

import os
import re
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

import rasterio

from landlens.errors import RemoteReadError

ResultT = TypeVar("ResultT")

_RETRY_DELAYS_S = (1, 2, 4)
_DEFAULT_OPTIONS = {
    # Listing a remote directory for sidecar files is slow and often forbidden.
    "GDAL_DISABLE_READDIR_ON_OPEN": "EMPTY_DIR",
    "GDAL_HTTP_CONNECTTIMEOUT": "10",
    # A transfer times out after this many seconds without data, however long it takes in total.
    "GDAL_HTTP_LOW_SPEED_TIME": "15",
    "GDAL_HTTP_LOW_SPEED_LIMIT": "1",
}
# Client errors other than timeout and rate limit, and responses that are not a raster.
_PERMANENT_ERROR_PATTERN = re.compile(
    r"response code: 4(?!08|29)|not recognized as|does not exist|credentials|AccessDenied"
)


def get_remote_options() -> dict[str, str]:
    """Return the GDAL options for a URL. An environment variable overrides its default."""
    return {name: os.environ.get(name, value) for name, value in _DEFAULT_OPTIONS.items()}


def is_permanent_error(error: Exception) -> bool:
    """Return whether repeating the request that raised `error` would fail again."""
    return _PERMANENT_ERROR_PATTERN.search(str(error)) is not None


def retry_remote_read(read: Callable[[], ResultT]) -> ResultT:
    """Call `read`, repeating it after a `RemoteReadError`.

    GDAL's own retries cover neither timeouts nor multi-range requests.
    """
    with suppress(RemoteReadError):
        return read()
    # GDAL would answer from its cache of the failure. This option evicts the entry on closing.
    with rasterio.Env(CPL_VSIL_CURL_NON_CACHED="/vsi"):
        for delay in _RETRY_DELAYS_S:
            with suppress(RemoteReadError):
                return read()
            time.sleep(delay)
        return read()
