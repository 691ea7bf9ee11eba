"""The time series of each zone: band means, spectral indices and their expected errors."""

from __future__ import annotations

import datetime
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from landlens.array_types import Array
from landlens.engine.block_engine import BlockEngine
from landlens.engine.block_store import BlockStore
from landlens.fusion.inputs.unit_conversion import LANDSAT_SCALE
from landlens.fusion.output_encoding import OutputEncoding
from landlens.fusion.quality import PixelSource
from landlens.io.backend import Band
from landlens.workflow.zonal_means import RasterisedZones
from landlens.workflow.zonal_statistics import ZonalTable, Zones

# A zone or an image counts as observed if at least this fraction of its pixels is.
MIN_OBSERVED_FRACTION = 0.5

# The lowest plausible reflectance of a scene. 8-bit values divided by 10000 are below it.
_MIN_REFLECTANCE = 0.026


def _compute_normalised_difference(first: Array, second: Array) -> tuple[Array, list[Array]]:
    total = first + second
    return (first - second) / total, [2 * second / total**2, 2 * first / total**2]


def _compute_evi(nir: Array, red: Array, blue: Array) -> tuple[Array, list[Array]]:
    denominator = nir + 6 * red - 7.5 * blue + 1
    evi = 2.5 * (nir - red) / denominator
    # Over snow and cloud the denominator approaches 0.
    evi[np.abs(evi) > 2.5] = np.nan
    return evi, [slope / denominator for slope in (2.5 - evi, 2.5 + 6 * evi, 7.5 * evi)]


class _SpectralIndex(NamedTuple):
    band_names: tuple[str, ...]
    # From reflectances, the index and the magnitude of its derivative with respect to each.
    compute: Callable[..., tuple[Array, list[Array]]]


_INDICES = {
    "ndvi": _SpectralIndex(("nir", "red"), _compute_normalised_difference),
    "evi": _SpectralIndex(("nir", "red", "blue"), _compute_evi),
    "ndwi": _SpectralIndex(("green", "nir"), _compute_normalised_difference),
    "nbr": _SpectralIndex(("nir", "swir2"), _compute_normalised_difference),
}


class ReflectanceScale(NamedTuple):
    """``reflectance = (value - zero) * gain``, for values in the fine units."""

    zero: float
    # None if it is unknown. Only EVI depends on it.
    gain: float | None


@dataclass(frozen=True, eq=False)
class _PixelColumns:
    """Computes the columns of `ZonalTimeSeries` for each pixel."""

    encoding: OutputEncoding
    # The band positions of each index.
    index_bands: dict[str, list[int]]
    reflectance_scale: ReflectanceScale
    band_error_factors: Array

    def compute(self, stored: Array, quality: Array) -> list[Array]:
        """Convert `stored` values and `quality` bands, each with shape (bands, pixels)."""
        bands, (source, _, error) = self.encoding.decode(stored[:, None])[:, 0], quality
        values, errors = list(bands), [factor * error for factor in self.band_error_factors]
        zero, gain = self.reflectance_scale.zero, self.reflectance_scale.gain or 1
        for name, positions in self.index_bands.items():
            # Noise makes the reflectance of dark water negative, where a ratio is unbounded.
            reflectances = np.maximum(bands[positions] - zero, 0) * gain
            with np.errstate(invalid="ignore", divide="ignore"):
                index, slopes = _INDICES[name].compute(*reflectances)
                variance = sum(
                    np.square(slope * errors[position] * gain)
                    for slope, position in zip(slopes, positions, strict=True)
                )
            values.append(index)
            errors.append(np.minimum(np.sqrt(variance), 1))
        is_valid, is_observed = np.isfinite(bands[0]), source == PixelSource.OBSERVED
        return [is_valid.astype(float), *values, is_observed.astype(float), error, *errors]


class ZonalTimeSeries:
    """The means of per-pixel columns, for each zone and date.

    Attributes
    ----------
    index_names : list of str
        The spectral indices whose bands are known.
    error_columns : dict
        The name of the column with the expected error of each band mean and index.
    column_names : list of str
        The columns of `compute_means`.
    """

    def __init__(
        self,
        zones: Zones,
        encoding: OutputEncoding,
        bands: Sequence[Band],
        reflectance_scale: ReflectanceScale,
        band_error_factors: Array,
    ) -> None:
        self.zones = zones
        index_bands = _find_index_bands(bands)
        if reflectance_scale.gain is None:
            index_bands.pop("evi", None)
        self.index_names = list(index_bands)
        labels = [name.replace(" ", "_") for name in encoding.band_names]
        self.error_columns = {f"mean_{label}": f"error_{label}" for label in labels} | {
            name: f"error_{name}" for name in index_bands
        }
        self.column_names = [
            "valid_share",
            *self.error_columns,
            "observed_fraction",
            "expected_error",
            *self.error_columns.values(),
        ]
        self._rasterised_zones = RasterisedZones(zones)
        columns = _PixelColumns(encoding, index_bands, reflectance_scale, band_error_factors)
        self._compute_columns = columns.compute

    def compute_means(
        self, engine: BlockEngine, fused_store: BlockStore, quality_store: BlockStore
    ) -> Array:
        """Return the `column_names` of each zone, with shape (zones, columns)."""
        return self._rasterised_zones.compute_means(
            engine, [fused_store, quality_store], self._compute_columns, len(self.column_names)
        )

    def build_table(self, date: datetime.date, zone_means: Array) -> ZonalTable:
        """Return the rows of ``zones.csv`` for `date`."""
        rounded = np.char.mod("%.6g", zone_means).astype(float)
        columns = dict(zip(self.column_names, rounded.T, strict=True))
        for name in ("valid_share", "observed_fraction"):
            columns[name] = np.nan_to_num(columns[name])
        is_observed = columns["observed_fraction"] >= MIN_OBSERVED_FRACTION
        return self.zones.build_table(
            {
                "date": np.full(len(self.zones), str(date), object),
                "source": np.where(is_observed, "observed", "fused").astype(object),
                **columns,
            }
        )


def estimate_reflectance_scale(sample: Array, zero_reflectance: float) -> ReflectanceScale:
    """Infer the units of fine pixels from `sample`, with shape (bands, pixels)."""
    if zero_reflectance:
        return ReflectanceScale(zero_reflectance, LANDSAT_SCALE)
    level = float(np.median(sample.mean(axis=0)))
    gain = next((gain for gain in (1.0, 1e-4) if _MIN_REFLECTANCE < level * gain < 1), None)
    return ReflectanceScale(0.0, gain)


def _find_index_bands(bands: Sequence[Band]) -> dict[str, list[int]]:
    positions = {band.name: position for position, band in enumerate(bands)}
    if "nir_narrow" in positions:
        positions.setdefault("nir", positions["nir_narrow"])
    return {
        name: [positions[band_name] for band_name in index.band_names]
        for name, index in _INDICES.items()
        if set(index.band_names) <= set(positions)
    }
