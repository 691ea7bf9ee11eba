"""Conversion between named tuples of arrays and the JSON objects of a model card."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from landlens.array_types import Array


def encode_arrays(record: Any) -> dict[str, Any]:
    """Return the fields of the named tuple `record` as nested lists."""
    return {name: np.asarray(values).tolist() for name, values in record._asdict().items()}


def decode_arrays(stored: Mapping[str, Any]) -> dict[str, Array]:
    """Return the keyword arguments that rebuild a record of `encode_arrays`, as float32."""
    return {name: np.array(values, np.float32) for name, values in stored.items()}
