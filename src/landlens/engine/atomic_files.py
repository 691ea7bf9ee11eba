"""Atomic writes of cached arrays, so that a killed process leaves no partial file."""

from __future__ import annotations

import uuid
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import numpy as np

from landlens.array_types import Array


@contextmanager
def open_atomic_file(path: Path) -> Iterator[BinaryIO]:
    """Open a temporary file that replaces `path` if the context exits without an exception."""
    # The name is unique because a cluster may run one task twice concurrently.
    temporary_path = path.with_name(f"{path.name}.{uuid.uuid4().hex}")
    try:
        with temporary_path.open("wb") as stream:
            yield stream
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def write_array(path: Path, values: Array) -> None:
    """Write a ``.npy`` file that `numpy.load` can memory-map."""
    values = np.ascontiguousarray(values)
    with open_atomic_file(path) as stream:
        # np.save would report a full disk without its errno.
        header = np.lib.format.header_data_from_array_1_0(values)
        np.lib.format.write_array_header_1_0(stream, header)
        stream.write(values.data)


def save_arrays(path: Path, **arrays: Array) -> None:
    """Write named arrays to a ``.npz`` file."""
    with open_atomic_file(path) as stream:
        np.savez(stream, allow_pickle=False, **arrays)


def has_arrays(path: Path) -> bool:
    """Return whether `path` is a complete ``.npz`` file."""
    return zipfile.is_zipfile(path)


def load_arrays(path: Path, *names: str) -> list[Array]:
    """Read the named arrays from a ``.npz`` file."""
    with np.load(path) as archive:
        return [archive[name] for name in names]
