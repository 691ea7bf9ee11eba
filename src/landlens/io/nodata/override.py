"""The `nodata` parameter, which replaces the declared nodata value and every detection rule."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from landlens.errors import InputError
from landlens.io.backend import NodataOverride
from landlens.io.source import MAX_MULTISPECTRAL_BANDS, Source


def parse_nodata(nodata: float | str) -> float:
    """Convert the parameter to a number. "none" gives NaN, which equals no pixel."""
    text = str(nodata).strip().casefold().replace("\u2212", "-")
    try:
        return math.nan if text == "none" else float(text)
    except ValueError:
        raise InputError(f"`nodata` must be a number or none; got {nodata!r}.") from None


def override_nodata(source: Source, nodata: float | str | None) -> Source:
    """Make `nodata` the only stored value that is invalid, apart from NaN.

    Alpha bands, stored masks and quality bands still apply.
    """
    if nodata is None:
        return source
    value, dtype = parse_nodata(nodata), source.dtype
    if dtype.kind in "iu" and not math.isnan(value):
        limits = np.iinfo(dtype)
        if not limits.min <= value <= limits.max or value % 1:
            raise InputError(
                f"`nodata` must be an integer from {limits.min} to {limits.max} for the {dtype} "
                f"values of {source.name}; got {value:g}."
            )
    # In these images, one band of a valid pixel often saturates or clips to the fill value.
    is_8_bit_colour = dtype == np.uint8 and source.band_count >= 3
    is_clipped_cube = source.band_count > MAX_MULTISPECTRAL_BANDS and value == 0
    override = NodataOverride(value, requires_all_bands=is_8_bit_colour or is_clipped_cube)
    reasons = [
        reason
        for reason in source.metadata.nodata_reasons
        if reason.startswith(("alpha", "stored mask", "quality band", "NaN"))
    ]
    if not math.isnan(value):
        reasons.insert(0, f"specified nodata value {value:g}")
    backends = tuple(backend.override_nodata(override) for backend in source.backends)
    return replace(source, backends=backends).update_metadata(nodata_reasons=tuple(reasons))
