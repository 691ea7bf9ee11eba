"""Open rasterio datasets as sources."""

from pathlib import Path
from typing import Any

import numpy as np
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.io import DatasetReader

from landlens.errors import InputError, remove_credentials
from landlens.io.gdal.dataset_pool import is_url, read_bands, translate_read_errors
from landlens.io.gdal.file_reader import create_dataset_source
from landlens.io.gdal.memory_dataset import MemoryDataset
from landlens.io.source import Source


def get_dataset_path(dataset: Any) -> str | None:
    """Return the path or URL of `dataset` if reopening it yields the same raster, else None.

    A handle cannot be shared between threads or pickled, so workers open the path instead.
    """
    # A writer may have unflushed data, and open options such as OVERVIEW_LEVEL change the raster.
    if not isinstance(dataset, DatasetReader) or dataset.options:
        return None
    return dataset.name if is_url(dataset.name) or Path(dataset.name).is_file() else None


def open_dataset_copy(dataset: Any, *, collar: bool) -> Source:
    """Copy a dataset that cannot be reopened, such as a WarpedVRT or MemoryFile, into memory."""
    name = remove_credentials(dataset.name)
    if dataset.closed or dataset.mode == "w" or not dataset.count:
        raise InputError(
            f"The rasterio dataset {name} is closed, write-only or has no bands. "
            "Pass a dataset that is open for reading."
        )
    has_mask = dataset.mask_flag_enums[0] == [MaskFlags.per_dataset]
    has_palette = dataset.colorinterp[0] == ColorInterp.palette
    with translate_read_errors(dataset.name):
        copy = MemoryDataset(
            arrays=[read_bands(dataset, range(dataset.count), np.result_type(*dataset.dtypes))],
            driver=dataset.driver,
            crs=dataset.crs,
            transform=dataset.transform,
            dtypes=dataset.dtypes,
            descriptions=dataset.descriptions,
            colorinterp=dataset.colorinterp,
            nodatavals=dataset.nodatavals,
            scales=dataset.scales,
            offsets=dataset.offsets,
            units=dataset.units,
            dataset_tags=dataset.tags(),
            band_tags=[dataset.tags(number) for number in dataset.indexes],
            gcps=dataset.gcps,
            rpcs=dataset.rpcs,
            compression=dataset.compression,
            mask=dataset.read_masks(1) if has_mask else None,
            palette=dataset.colormap(1) if has_palette else {},
        )
    return create_dataset_source(copy, name, collar=collar)
