"""Attribute columns with null values, which are object arrays that contain None."""

from __future__ import annotations

from collections.abc import Iterable
from numbers import Integral, Real
from typing import Any

import numpy as np

from landlens.array_types import Array


def list_values(column: Array) -> list[Any]:
    """Return the values of `column` as Python objects, with None for NaN and NaT."""
    return [None if value != value else value for value in column.tolist()]


def infer_column_dtype(column: Array) -> np.dtype[Any]:
    """Return the type of the non-null values of `column`: `object` for text or mixed values."""
    if column.dtype != object:
        return column.dtype
    value_types = {type(value) for value in column if value is not None}
    for base_type, dtype in ((bool, bool), (Integral, np.int64), (Real, float)):
        if value_types and all(issubclass(value_type, base_type) for value_type in value_types):
            return np.dtype(dtype)
    return np.dtype(object)


def split_nulls(column: Array, dtype: np.dtype[Any]) -> tuple[Array, Array | None]:
    """Return `column` as `dtype`, and the mask of its null values if `dtype` has no null."""
    if column.dtype != object or dtype.kind == "O":
        return column, None
    is_null = np.array([value is None for value in column], bool)
    return np.where(is_null, 0, column).astype(dtype), is_null


def create_unique_name(name: str, existing_names: Iterable[str], prefix: str) -> str:
    """Prepend `prefix` to `name` until it differs from all `existing_names`, ignoring case."""
    existing = {existing_name.casefold() for existing_name in existing_names}
    while name.casefold() in existing:
        name = prefix + name
    return name
