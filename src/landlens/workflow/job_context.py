"""The block engine bound to a locked output directory."""

from __future__ import annotations

import atexit
import errno
import hashlib
import json
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import TracebackType
from typing import Any, Self, Unpack

from rasterio._err import CPLE_BaseError
from rasterio.errors import RasterioError

from landlens._version import __version__
from landlens.array_types import Array
from landlens.engine.block_engine import BlockEngine, release_memory
from landlens.engine.block_store import BlockStore
from landlens.errors import LandlensError, OutputError, RemoteReadError, remove_credentials
from landlens.geometry.grid import Grid, Window
from landlens.io.cog_writer import RasterStyle, write_cog
from landlens.io.inspection import (
    compute_input_fingerprint,
    describe_input,
    list_input_files,
)
from landlens.parameters import EngineOptions
from landlens.workflow.output_directory import OutputDirectory

_LARGE_RASTER_PIXELS = 1 << 23
_MIN_FREE_BYTES = 1 << 24


class JobContext(BlockEngine):
    """A block engine that caches blocks and stages files in an output directory.

    Use it as a context manager. After an interruption, a context with the same `inputs` and
    `settings` reuses the cached blocks.

    Parameters
    ----------
    job_name : str
        The command name.
    output_directory : path or None
        None selects a temporary directory, deleted when Python exits.
    inputs, settings, outputs
        See `JobManifest`.
    protected_paths : collection of Path
        Further files that must not be replaced or deleted, beside those of `inputs`.
    overwrite : bool
        Whether an existing result may be replaced.
    **options
        Passed to `BlockEngine`.
    """

    cache_directory: Path

    def __init__(
        self,
        job_name: str,
        output_directory: str | os.PathLike[str] | None,
        *,
        inputs: Mapping[str, Any],
        settings: Mapping[str, Any],
        outputs: Collection[str],
        protected_paths: Collection[Path] = (),
        overwrite: bool = False,
        **options: Unpack[EngineOptions],
    ) -> None:
        super().__init__(**options)
        self.job_name = job_name
        self.inputs = {role: value for role, value in inputs.items() if value is not None}
        self.settings = {name: _sanitise_setting(value) for name, value in settings.items()}
        self.start_time = time.perf_counter()
        if output_directory is None:
            output_directory = tempfile.mkdtemp(prefix="landlens-")
            atexit.register(shutil.rmtree, output_directory, ignore_errors=True)
        input_files = [path for value in self.inputs.values() for path in list_input_files(value)]
        self.output_directory = OutputDirectory(
            Path(output_directory), job_name, overwrite, [*input_files, *protected_paths]
        )
        self._output_files = outputs

    def __enter__(self) -> Self:
        try:
            self.output_directory.acquire_lock(self._compute_fingerprint(), self._output_files)
        except BaseException:
            super().__exit__(None, None, None)
            raise
        self.cache_directory = self.output_directory.cache_directory
        return self

    def __exit__(
        self,
        error_type: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        is_disk_full = _is_disk_full(error, self.output_directory.path)
        try:
            super().__exit__(error_type, error, traceback)
        finally:
            # Invalid input would fail again; after any other error the run can resume.
            is_invalid = isinstance(error, LandlensError) and not isinstance(error, RemoteReadError)
            is_resumable = error is not None and not is_invalid
            self.output_directory.release_lock(keep_cache=is_resumable)
        if is_disk_full:
            raise OutputError(
                f"Writing to {self.output_directory.path} failed; the disk may be full. "
                "Free some space and repeat the run, which resumes from the completed blocks."
            ) from error

    def get_staged_path(self, name: str) -> Path:
        """Return the path to which the output file `name` is written before the commit."""
        return self.output_directory.staging_directory / name

    def create_cache_directory(self, name: str) -> Path:
        """Return a directory for intermediate files, which a resumed run can reuse."""
        directory = self.cache_directory / name
        directory.mkdir(exist_ok=True)
        return directory

    def write_block_store(self, name: str, store: BlockStore, style: RasterStyle) -> None:
        """Stage the blocks of `store` as the Cloud Optimized GeoTIFF `name`."""
        self.write_raster(name, store.grid, store.read, style)

    def write_raster(
        self, name: str, grid: Grid, read: Callable[[Window], Array], style: RasterStyle
    ) -> None:
        """Stage the Cloud Optimized GeoTIFF `name`, calling `read` for each window of `grid`."""
        tags = {
            "TIFFTAG_SOFTWARE": f"landlens {__version__}",
            "LANDLENS_SETTINGS": json.dumps(self.settings, default=str),
        }
        style = replace(style, tags={**tags, **style.tags})
        if grid.window.size > _LARGE_RASTER_PIXELS:
            release_memory()
        map_items = partial(self.map_items, f"Writing {name}")
        write_cog(self.get_staged_path(name), grid, read, style, map_items)

    def describe_inputs(self) -> dict[str, Any]:
        """Return the metadata of each input by role, as stored in the summary."""
        return {role: describe_input(value) for role, value in self.inputs.items()}

    def _compute_fingerprint(self) -> str:
        inputs = {role: compute_input_fingerprint(value) for role, value in self.inputs.items()}
        cache_key = json.dumps([__version__, self.job_name, inputs, self.settings], default=str)
        return hashlib.sha256(cache_key.encode()).hexdigest()[:20]


def _sanitise_setting(value: Any) -> Any:
    """Convert paths to strings and remove credentials, since settings are stored in the outputs."""
    if isinstance(value, list | tuple):
        return [_sanitise_setting(item) for item in value]
    return remove_credentials(os.fspath(value)) if isinstance(value, str | os.PathLike) else value


def _is_disk_full(error: BaseException | None, directory: Path) -> bool:
    """Detect a full disk, which GDAL and SQLite report without an error number."""
    if not isinstance(error, Exception) or isinstance(error, LandlensError):
        return False
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return True
    # Read failures are converted to InputError earlier, so these come from writing.
    if isinstance(error, RasterioError | CPLE_BaseError):
        return True
    return directory.is_dir() and shutil.disk_usage(directory).free < _MIN_FREE_BYTES
