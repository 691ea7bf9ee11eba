"""Identification of the alpha band from pixel values, where its tag is wrong or absent."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from rasterio.enums import ColorInterp

from landlens.array_types import Array
from landlens.io.gdal.dataset_pool import read_bands

_SAMPLE_SIZE = 64
_OPAQUE_VALUES = (255, 65535)


def find_alpha_index(dataset: Any) -> int | None:
    """Return the zero-based index of the band tagged as alpha, if its values are mostly binary.

    GDAL tags the fourth band of any 8-bit file as alpha by default, even if it is near infrared.
    """
    if ColorInterp.alpha not in dataset.colorinterp or dataset.count == 1:
        return None
    index = dataset.colorinterp.index(ColorInterp.alpha)
    nonzero = np.concatenate([sample[sample != 0] for sample in _read_samples(dataset, [index])])
    return index if not nonzero.size or np.isin(nonzero, _OPAQUE_VALUES).mean() >= 0.5 else None


def has_untagged_alpha(dataset: Any) -> bool:
    """Return whether the fourth of four bands is binary, with no imagery where it is 0."""
    if dataset.count != 4 or dataset.colorinterp[3] != ColorInterp.undefined:
        return False
    if (dataset.descriptions[3] or "alpha").casefold() != "alpha":
        return False
    is_float = dataset.dtypes[3].startswith("float")
    alpha_values = (0, 1, *_OPAQUE_VALUES) if is_float else (0, *_OPAQUE_VALUES)
    samples = []
    for sample in _read_samples(dataset, [0, 1, 2, 3]):
        samples.append(np.nan_to_num(sample).reshape(4, -1))
        if not np.isin(samples[-1][3], alpha_values).all():
            return False
    pixels = np.concatenate(samples, axis=1)
    opaque, transparent = pixels[:, pixels[3] != 0], pixels[:3, pixels[3] == 0]
    if len(np.unique(opaque[3])) != 1 or len(np.unique(opaque[:3])) <= 2:
        return False
    # A cloud mask or a label band has imagery, not grey fill, where it is 0.
    return not transparent.size or (transparent == transparent[0]).all(axis=0).mean() >= 0.5


def _read_samples(dataset: Any, indexes: list[int]) -> Iterator[Array]:
    """Yield one overview of the bands or, if there is none, a 5 x 5 lattice of small windows."""
    height, width = min(dataset.height, _SAMPLE_SIZE), min(dataset.width, _SAMPLE_SIZE)
    dtype = np.result_type(*(dataset.dtypes[index] for index in indexes))
    if dataset.overviews(indexes[-1] + 1):  # a single request for a remote file
        yield read_bands(dataset, indexes, dtype, out_shape=(height, width))
        return
    for row in np.linspace(0, dataset.height - height, 5).astype(int):
        for col in np.linspace(0, dataset.width - width, 5).astype(int):
            ranges = (row, row + height), (col, col + width)
            yield read_bands(dataset, indexes, dtype, window=ranges)
