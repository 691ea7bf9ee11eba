"""The offset of Sentinel-2: since processing baseline 04.00, 1000 is added to the stored values.

Some distributors remove it again, and their metadata does not always say so. Therefore only ESA's
JPEG 2000 files are calibrated from metadata alone; for all others the pixels are checked.
"""

from __future__ import annotations

import datetime
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from landlens.array_types import Array
from landlens.geometry.grid import Grid
from landlens.io.discovery.dates import search_name_date
from landlens.io.gdal.file_backend import FileBackend
from landlens.io.products.calibration import is_offset_contradicted, sample_stored_values
from landlens.io.products.files import ProductFile
from landlens.io.source import Source

METADATA_NAME_PATTERN = re.compile(r"(.*MTD_MSIL\w+|product[-_]metadata)\.xml", re.IGNORECASE)
EVIDENCE_BAND_NAMES = ("blue", "red", "nir", "nir_narrow")

_SCALE, _OFFSET = 1e-4, -0.1
_FIRST_OFFSET_BASELINE, _FIRST_OFFSET_DATE = 4.0, datetime.date(2022, 1, 25)
_ESA_NAME_PATTERN = re.compile(r"T\d\d[A-Z]{3}_\d{8}T\d{6}")
# The levels of a SAFE directory above a band file.
_MAX_METADATA_DEPTH = 5
# Stored values. With the offset, the darkest visible pixels of land are within this range.
_DARK_PERCENTILE, _DARK_RANGE = 0.5, (850, 2200)
# Stored near infrared minus red of dense vegetation, whose red reflectance is below 0.085.
_MIN_VEGETATION_CONTRAST, _MIN_VEGETATION_FRACTION = 2000, _DARK_PERCENTILE / 100


def find_metadata_file(file: ProductFile, neighbours: Sequence[ProductFile]) -> ProductFile | None:
    """Return the product metadata beside or above `file`, unless it has another date."""
    candidates = [item for item in neighbours if METADATA_NAME_PATTERN.fullmatch(item.path.name)]
    if file.is_local:
        depth = _MAX_METADATA_DEPTH if {"GRANULE", "IMG_DATA"} & set(file.path.parts) else 2
        for directory in file.path.parents[1:depth]:
            candidates += [ProductFile(str(path)) for path in Path(directory).glob("MTD_MSIL*.xml")]
    file_date = search_name_date(file.path.name)
    for candidate in candidates:
        if candidate.path.parent in file.path.parents:
            match = re.search(r"<PRODUCT_(?:START_TIME|URI)>([^<]+)", candidate.read_text())
            if not match or not file_date or search_name_date(match[1]) in (None, file_date):
                return candidate
    return None


def read_declared_offset(
    source: Source, file: ProductFile | None, metadata_file: ProductFile | None
) -> float | None:
    """Return the offset in reflectance from the metadata file, the tags or the product name."""
    if metadata_file is not None:
        match = re.search(r"_ADD_OFFSET[^>]*>\s*(-?\d+)\s*<", metadata_file.read_text())
        return int(match[1]) * _SCALE if match else 0.0
    tags = read_tags(source)
    if match := re.search(r"_ADD_OFFSET\w*=(-?\d+)", tags):
        return int(match[1]) * _SCALE
    if match := re.search(r"PROCESSING_BASELINE=(\d+\.\d+)", tags):
        return get_baseline_offset(float(match[1]))
    baselines = re.findall(r"MSIL\w+?_N(\d{4})_", str(file.path) if file else "")
    return get_baseline_offset(int(baselines[-1]) / 100) if baselines else None


def read_tags(source: Source) -> str:
    """Return the tags of the first file and of its first band, as KEY=VALUE lines."""
    backend = source.backends[0]
    if not isinstance(backend, FileBackend) or source.metadata.format_name == "ENVI":
        return ""
    with backend.acquire_dataset() as dataset:
        tags = {**dataset.tags(), **dataset.tags(1)}
    return "\n".join(f"{key}={value}" for key, value in tags.items()).upper()


def get_baseline_offset(baseline: float) -> float:
    """Return the offset in reflectance of a processing baseline such as 5.09."""
    return _OFFSET if baseline >= _FIRST_OFFSET_BASELINE else 0.0


def apply_offset(
    source: Source,
    declared_offset: float | None,
    open_evidence: Callable[[], Source],
    *,
    file_name: str = "",
    grid: Grid | None = None,
) -> Source:
    """Set the offset of the bands that have Sentinel-2's scale.

    Parameters
    ----------
    declared_offset
        The offset according to the metadata, or None if there is none.
    open_evidence
        Returns the scene with those of `EVIDENCE_BAND_NAMES` that are available.
    file_name
        Name of one of the files, from which the date is read.
    grid
        The region in which pixels are sampled; by default the scene.
    """
    offset, warnings = declared_offset or 0.0, []
    is_original = declared_offset is not None and source.metadata.format_name == "JP2OpenJPEG"
    if declared_offset != 0 and not is_original:
        evidence = open_evidence()
        indices = [i for i, band in enumerate(evidence.bands) if band.name in EVIDENCE_BAND_NAMES]
        evidence = evidence.take_bands(indices or [0])
        stored = sample_stored_values(evidence, grid).astype(np.float32)
        values = {band.name: row for band, row in zip(evidence.bands, stored, strict=True)}
        if declared_offset is None and stored.size and _has_undeclared_offset(values, file_name):
            offset = _OFFSET
            warnings.append(
                "Sentinel-2 files that have no metadata and no dark pixels were taken to contain "
                "the +1000 offset, which was subtracted. To be certain, keep MTD_MSIL2A.xml with "
                "the files, or set their scale and offset tags."
            )
        elif declared_offset and is_offset_contradicted(stored, _SCALE, declared_offset):
            offset = 0.0
            warnings.append(
                "The pixel values of some Sentinel-2 files show that the +1000 offset in their "
                "metadata was already removed, so it was not subtracted again."
            )
    bands = (replace(b, offset=offset) if b.scale == _SCALE else b for b in source.bands)
    return replace(source, bands=tuple(bands)).update_metadata(warnings=tuple(warnings))


def _has_undeclared_offset(values: dict[str | None, Array], file_name: str) -> bool:
    """Return whether dark pixels are absent although the date or the land cover implies some."""
    is_after_change = (search_name_date(file_name) or datetime.date.min) >= _FIRST_OFFSET_DATE
    is_expected = is_after_change and _ESA_NAME_PATTERN.search(file_name) is not None
    dark_level = min(np.percentile(row, _DARK_PERCENTILE) for row in values.values())
    if dark_level < _DARK_RANGE[0]:
        return False
    nir = values.get("nir", values.get("nir_narrow"))
    if is_expected or nir is None or "red" not in values:
        return is_expected
    # Desert, snow and cloud have no dark pixels with or without the offset.
    vegetation_fraction = np.mean(nir - values["red"] > _MIN_VEGETATION_CONTRAST)
    return bool(vegetation_fraction > _MIN_VEGETATION_FRACTION and dark_level < _DARK_RANGE[1])
