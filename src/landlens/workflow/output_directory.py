"""The output directory: locked by one run, which commits its files only on success."""

from __future__ import annotations

import json
import os
import shutil
from collections.abc import Collection, Iterable
from contextlib import suppress
from itertools import takewhile
from pathlib import Path

from filelock import FileLock, Timeout

from landlens.errors import OutputError
from landlens.io.vector.reader import split_layer_path

SUMMARY_FILE = "summary.json"
REPORT_FILE = "report.html"
CACHE_DIRECTORY = ".landlens-work"
_LOCK_FILE = ".landlens-lock"
_SIDECAR_SUFFIXES = (".aux.xml", ".ovr")
# The files of one dataset that differ from its main file in suffix only.
_COMPANION_SUFFIXES = {".shp": (".shx", ".dbf", ".prj", ".cpg", ".qix"), ".dxf": (".prj",)}


def list_argument_paths(values: Iterable[object]) -> list[Path]:
    """Return the existing files that a job's argument `values` name."""
    items = (
        item for value in values for item in (value if isinstance(value, list | tuple) else [value])
    )
    names = (split_layer_path(item)[0] for item in items if isinstance(item, str | os.PathLike))
    return [Path(name) for name in names if os.path.isfile(name)]  # noqa: PTH113 - never raises


def _list_dataset_files(path: Path) -> list[Path]:
    """Return `path` with the names of its possible sidecar and companion files."""
    suffixes = _COMPANION_SUFFIXES.get(path.suffix.lower(), ())
    return [
        path,
        *(Path(f"{path}{suffix}") for suffix in _SIDECAR_SUFFIXES),
        *(path.with_suffix(variant) for suffix in suffixes for variant in (suffix, suffix.upper())),
    ]


def _get_file_identity(path: Path) -> tuple[int, int] | None:
    """Return a key that is the same for every link to a file and every case of its name."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino


class OutputDirectory:
    """A directory with a lock, a block cache and a staging area.

    Parameters
    ----------
    path : Path
        The directory, which need not exist.
    job_name : str
        Only files that a previous run of this job wrote are deleted.
    overwrite : bool
        Whether existing output files may be replaced.
    input_files : collection of Path
        Files that, with their sidecar files, must never be replaced or deleted.
    """

    def __init__(
        self, path: Path, job_name: str, overwrite: bool, input_files: Collection[Path]
    ) -> None:
        self.path = path.absolute()
        self.cache_directory = self.staging_directory = self.path / CACHE_DIRECTORY
        self._job_name = job_name
        self._overwrite = overwrite
        dataset_files = (file for path in input_files for file in _list_dataset_files(path))
        self._input_identities = set(map(_get_file_identity, dataset_files)) - {None}
        self._lock = FileLock(self.path / _LOCK_FILE, timeout=0)
        self._created_directories: list[Path] = []

    def acquire_lock(self, fingerprint: str, file_names: Collection[str]) -> None:
        """Lock the directory, check `file_names`, and delete caches of other fingerprints."""
        self.cache_directory = self.path / CACHE_DIRECTORY / fingerprint
        self.staging_directory = self.cache_directory / "staging"
        try:
            self._created_directories = list(
                takewhile(lambda path: not path.exists(), [self.path, *self.path.parents])
            )
            self.path.mkdir(parents=True, exist_ok=True)
            self._lock.acquire()
            self._validate_file_names([SUMMARY_FILE, REPORT_FILE, *file_names])
            for directory in [*self.cache_directory.parent.glob("*"), self.staging_directory]:
                if directory != self.cache_directory:
                    shutil.rmtree(directory, ignore_errors=True)
            self.staging_directory.mkdir(parents=True)
        except Timeout as error:
            raise OutputError(
                f"Another landlens run is writing to {self.path}. "
                "Wait for it, or set `out` to another directory."
            ) from error
        except OSError as error:
            self.release_lock(keep_cache=True)
            reason = "it is a file" if self.path.is_file() else (error.strerror or "").lower()
            raise OutputError(
                f"The directory {self.path} cannot be written ({reason}). Set `out` to another one."
            ) from error
        except OutputError:
            self.release_lock(keep_cache=True)
            raise

    def commit_staged_files(self) -> None:
        """Move the staged files to their final paths. The summary, moved last, marks completion."""
        staged_names = (file.name for file in self.staging_directory.iterdir())
        names = sorted(staged_names, key=lambda name: name == SUMMARY_FILE)
        self._validate_file_names(names)
        stale_names = {*self._list_previous_outputs(), SUMMARY_FILE} - set(names[:-1])
        # GDAL would apply a stale sidecar's statistics and overviews to the new raster.
        stale_names |= {name + suffix for name in names for suffix in _SIDECAR_SUFFIXES}
        self._delete_files(stale_names)
        for name in names:
            (self.staging_directory / name).replace(self.path / name)

    def delete_previous_outputs(self) -> None:
        """Delete the files that a previous run of the same job wrote."""
        self._delete_files(self._list_previous_outputs())

    def release_lock(self, *, keep_cache: bool) -> None:
        """Unlock, and delete the staged files, the cache and any new directory that is empty."""
        if self._lock.is_locked:
            obsolete = self.staging_directory if keep_cache else self.path / CACHE_DIRECTORY
            shutil.rmtree(obsolete, ignore_errors=True)
            # Unlink before releasing; afterwards the file might be another run's lock.
            with suppress(OSError):
                (self.path / _LOCK_FILE).unlink()
            self._lock.release()
        for directory in self._created_directories:
            with suppress(OSError):
                directory.rmdir()

    def _delete_files(self, names: Iterable[str]) -> None:
        for file in (self.path / name for name in names):
            if _get_file_identity(file) not in self._input_identities:
                file.unlink(missing_ok=True)

    def _validate_file_names(self, names: Collection[str]) -> None:
        for file in (self.path / name for name in names):
            if _get_file_identity(file) in self._input_identities:
                raise OutputError(
                    f"{file} is an input of this run. Set `out` to another directory."
                )
            if file.exists() and not self._overwrite:
                raise OutputError(
                    f"{self.path} already holds a result ({file.name}). "
                    "Pass `overwrite=True` to replace it, or set `out` to another directory."
                )

    def _list_previous_outputs(self) -> list[str]:
        try:
            summary = json.loads((self.path / SUMMARY_FILE).read_bytes())
            names = summary["files"] if summary["job"] == self._job_name else []
            return [name for name in names if Path(name).name == name and name not in ("", "..")]
        except (OSError, ValueError, KeyError, TypeError):
            return []
