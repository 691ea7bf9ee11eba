"""GDAL options, and a pool of open datasets. A handle is used by one thread at a time."""

import os
import re
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import rasterio
from rasterio.errors import NotGeoreferencedWarning, RasterioError

from landlens.array_types import Array
from landlens.errors import InputError, RemoteReadError
from landlens.io.gdal.remote import get_remote_options
from landlens.io.gdal.tile_cache import TILE_CACHE

_MAX_IDLE_DATASETS = 64
_GDAL_OPTIONS = {
    # With the default of 5 % of RAM, memory use would grow with the scene.
    "GDAL_CACHEMAX": 48 << 20,
    # Without these two, a truncated JPEG or PNG is read as grey or black with no error.
    "GDAL_ERROR_ON_LIBJPEG_WARNING": True,
    "GDAL_PNG_WHOLE_IMAGE_OPTIM": False,
}

_lock = threading.Lock()
# ((path, modification signature), dataset), least recently used first.
_idle_datasets: list[tuple[tuple[str, str], Any]] = []


def is_url(path: str) -> bool:
    """Return whether `path` has a URL scheme, after any GDAL /vsi prefixes."""
    return re.match(r"(/vsi\w+/\{?)*[a-z][a-z0-9+]+://", path, re.IGNORECASE) is not None


def compute_modification_signature(files: Sequence[str]) -> str:
    """Return the sizes and modification times of the existing `files` as one string."""
    # A member of an archive changes with the archive.
    files = [re.sub(r"^/vsi(?:zip|tar)/\{(.+)\}/.*", r"\1", file) for file in files]
    stats = [os.stat(file) for file in files if os.path.isfile(file)]  # noqa: PTH113, PTH116
    return ";".join(f"{stat.st_size}@{stat.st_mtime_ns}" for stat in stats)


def create_gdal_env(path: str = "") -> rasterio.Env:
    """Create the GDAL environment for access to `path`."""
    remote_options = get_remote_options() if is_url(path) else {}
    return rasterio.Env(**_GDAL_OPTIONS, **remote_options)


def open_dataset(path: str, mode: str = "r", **profile: Any) -> Any:
    """Call `rasterio.open` with `NotGeoreferencedWarning` suppressed."""
    with _lock, warnings.catch_warnings():
        warnings.simplefilter("ignore", NotGeoreferencedWarning)
        return rasterio.open(path, mode, **profile)


@contextmanager
def translate_read_errors(path: str) -> Iterator[None]:
    """Enter a GDAL environment in which a decoding error raises an InputError for `path`."""
    try:
        with create_gdal_env(path):
            yield
    except RasterioError as error:
        if is_url(path):
            # GDAL's message may contain the credentials of the URL, so it is not chained.
            raise RemoteReadError(
                f"The server did not deliver {path} completely; it may be unavailable or have "
                "timed out. Run the same command again later to resume from the completed blocks."
            ) from None
        raise InputError(
            f"{path} is corrupt or truncated: its pixels cannot be decoded. "
            "Copy or download it again."
        ) from error


@contextmanager
def acquire_dataset(path: str, modification_signature: str) -> Iterator[Any]:
    """Yield an open dataset for exclusive use, and return it to the pool afterwards."""
    key, dataset = (path, modification_signature), None
    with _lock:
        for index in reversed(range(len(_idle_datasets))):
            if _idle_datasets[index][0] == key:
                dataset = _idle_datasets.pop(index)[1]
                break
    with translate_read_errors(path):
        dataset = dataset or open_dataset(path)
        try:
            yield dataset
        except BaseException:
            dataset.close()
            raise
    with _lock:
        _idle_datasets.append((key, dataset))
        if len(_idle_datasets) > _MAX_IDLE_DATASETS:
            _idle_datasets.pop(0)[1].close()


def read_bands(dataset: Any, indexes: Sequence[int], dtype: Any, **read_options: Any) -> Array:
    """Read zero-based bands as one `dtype` array. `read_options` are passed to rasterio."""
    band_numbers = [index + 1 for index in indexes]
    if len(set(dataset.dtypes)) == 1:
        return dataset.read(band_numbers, out_dtype=dtype, **read_options)
    # A VRT may mix data types, which rasterio cannot read in one call.
    return np.stack([dataset.read(n, out_dtype=dtype, **read_options) for n in band_numbers])


def close_idle_datasets() -> None:
    """Close the pooled datasets and clear the tile cache, so that the files can be replaced."""
    TILE_CACHE.clear()
    with _lock:
        while _idle_datasets:
            _idle_datasets.pop()[1].close()
