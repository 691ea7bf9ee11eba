"""Vegetation, burn and water indices: absolute evidence of change, and the type of a change."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from landlens.array_types import Array
from landlens.change.change_types import ChangeType
from landlens.change.radiometry.correction import RadiometricCorrection
from landlens.change.radiometry.normalisation import RadiometricNormalisation
from landlens.change.radiometry.pixel_sample import PixelSample
from landlens.io.source import Source
from landlens.numerics.jit import compile_kernel

# Used if the bands have wavelengths and no names.
_WAVELENGTH_RANGES_NM = {
    "green": (530, 590),
    "red": (630, 690),
    "nir": (780, 900),
    "swir1": (1550, 1700),
    "swir2": (2080, 2300),
}
# Differences that determine a type: of NDVI, of green against red, and of a water index.
_MIN_NDVI_DIFFERENCE, _MIN_GREENNESS_DIFFERENCE, _MIN_WATER_DIFFERENCE = 0.1, 0.06, 0.15
# Water is below this fraction of the scene's upper quartile, in the band that it absorbs, and
# above this index.
_MAX_WATER_BRIGHTNESS, _MIN_WATER_INDEX = 0.4, 0.1
# A difference in any index that is change, whatever the rest of the scene does. At the top of the
# atmosphere it is larger, because haze and its variation are part of every index.
_SURFACE_INDEX_DIFFERENCE, _ATMOSPHERE_INDEX_DIFFERENCE = 0.3, 0.5
# Scattering keeps even the darkest blue above this reflectance at the top of the atmosphere.
_MIN_ATMOSPHERE_BLUE = 0.055
# Added to an index's denominator, as a reflectance, because dark pixels have unstable ratios.
_DARK_REFLECTANCE = 0.03
_OTHER = ChangeType.OTHER.value
_VEGETATION_LOSS, _VEGETATION_GAIN = (
    ChangeType.VEGETATION_LOSS.value,
    ChangeType.VEGETATION_GAIN.value,
)
_WATER_GAIN, _WATER_LOSS = ChangeType.WATER_GAIN.value, ChangeType.WATER_LOSS.value


class _IndexBands(NamedTuple):
    """The band indices of the normalised difference (positive - negative) / their sum."""

    positive: int
    negative: int


@dataclass(frozen=True, eq=False)
class SpectralIndices:
    """The indices that a pair's bands allow, with `after` normalised to `before`.

    Attributes
    ----------
    vegetation, water, burn
        Bands of NDVI (or green and red), of MNDWI (or NDWI, or blue and red) and of NBR.
    has_infrared : bool
    max_water_level : float
        Maximum value of water in the band `water.negative`.
    reflectance_scale : float or None
        The value of reflectance 1, if the images are calibrated.
    min_absolute_difference : float
        The difference of an index that is absolute evidence of change.
    """

    normalisation: RadiometricNormalisation
    vegetation: _IndexBands
    water: _IndexBands | None
    burn: _IndexBands | None
    has_infrared: bool
    max_water_level: float
    reflectance_scale: float | None
    min_absolute_difference: float

    @classmethod
    def from_source(
        cls, source: Source, sample: PixelSample, correction: RadiometricCorrection
    ) -> SpectralIndices | None:
        """Return the indices of `source`, or None if its bands cannot be identified."""
        green, red, nir, swir1, swir2 = (_find_band(source, name) for name in _WAVELENGTH_RANGES_NM)
        if red is not None and nir is not None:
            vegetation, absorbed = _IndexBands(nir, red), nir if swir1 is None else swir1
            water = None if green is None else _IndexBands(green, absorbed)
            burn = None if swir2 is None else _IndexBands(nir, swir2)
        elif is_colour_image(source):
            red, green, blue = source.get_rgb_indices()
            vegetation, water, burn = _IndexBands(green, red), _IndexBands(blue, red), None
        else:
            return None
        normalisation, band = correction.normalisation, (water or vegetation).negative
        after_level = np.percentile(sample.after[band], 75) * normalisation.gain[band]
        level = max(
            np.percentile(sample.before[band], 75), after_level + normalisation.offset[band]
        )
        has_infrared, max_water_level = vegetation.positive == nir, _MAX_WATER_BRIGHTNESS * level
        scale, blue_index = correction.reflectance_scale, source.find_band_index("blue")
        min_difference = _SURFACE_INDEX_DIFFERENCE
        darkest_blue = 0 if blue_index is None else np.percentile(sample.before[blue_index], 1)
        if scale and darkest_blue > _MIN_ATMOSPHERE_BLUE * scale:
            min_difference = _ATMOSPHERE_INDEX_DIFFERENCE
        return cls(
            normalisation,
            vegetation,
            water,
            burn,
            has_infrared,
            max_water_level,
            scale,
            min_difference,
        )

    def compare_dates(self, before: Array, after: Array) -> tuple[Array, Array]:
        """Compare (bands, rows, columns) images.

        Returns
        -------
        types : (rows, columns) uint8 array
            The `ChangeType` that each pixel has if it changed.
        evidence : (rows, columns) float32 array
            The largest difference of any index, scaled so that change is above 1.
        """
        index_bands = [self.vegetation, self.water or (0, 0), self.burn or (0, 0)]
        return _compare_indices(
            before,
            after,
            np.array(index_bands),
            self.normalisation.gain.astype(np.float32),
            self.normalisation.offset.astype(np.float32),
            np.float32(_DARK_REFLECTANCE * (self.reflectance_scale or 1e-12)),
            np.float32(_MIN_NDVI_DIFFERENCE if self.has_infrared else _MIN_GREENNESS_DIFFERENCE),
            np.float32(self.max_water_level),
            np.float32(1 / self.min_absolute_difference),
        )

    def describe_absolute_evidence(self) -> str:
        """Return the report's description of the evidence of `compare_dates`."""
        indices = {"NDVI": self.vegetation, "NBR": self.burn, "the water index": self.water}
        names = " or ".join(name for name, bands in indices.items() if bands)
        return f"A difference of over {self.min_absolute_difference} in {names} is change"


@compile_kernel
def _compare_indices(
    before: Array,
    after: Array,
    index_bands: Array,
    gain: Array,
    offset: Array,
    floor: np.float32,
    min_vegetation_difference: np.float32,
    max_water_level: np.float32,
    evidence_scale: np.float32,
) -> tuple[Array, Array]:
    """Implement `compare_dates`. `index_bands` has rows for vegetation, water and burn."""
    height, width = before.shape[1:]
    types, evidence = np.empty((height, width), np.uint8), np.zeros((height, width), np.float32)
    earlier, later = np.zeros((3, width), np.float32), np.zeros((3, width), np.float32)
    for y in range(height):
        evidence_line, type_line = evidence[y], types[y]
        for index in range(3):
            i, j = index_bands[index]
            if i == j:
                continue
            before_i, before_j, after_i, after_j = (
                before[i, y],
                before[j, y],
                after[i, y],
                after[j, y],
            )
            gain_i, offset_i, gain_j, offset_j = gain[i], offset[i], gain[j], offset[j]
            first, second = earlier[index], later[index]
            for x in range(width):
                a, b = before_i[x], before_j[x]
                first[x] = (a - b) / (abs(a) + abs(b) + floor)
            for x in range(width):
                a, b = after_i[x] * gain_i + offset_i, after_j[x] * gain_j + offset_j
                second[x] = (a - b) / (abs(a) + abs(b) + floor)
            for x in range(width):
                evidence_line[x] = max(evidence_line[x], abs(second[x] - first[x]) * evidence_scale)
        band = index_bands[1, 1]
        before_line, after_line = before[band, y], after[band, y]
        max_after_level = (max_water_level - offset[band]) / gain[band]
        for x in range(width):
            growth, wetting = later[0, x] - earlier[0, x], later[1, x] - earlier[1, x]
            was_water = (earlier[1, x] > _MIN_WATER_INDEX) & (before_line[x] < max_water_level)
            is_water = (later[1, x] > _MIN_WATER_INDEX) & (after_line[x] < max_after_level)
            code = _VEGETATION_LOSS if growth < -min_vegetation_difference else _OTHER
            code = _VEGETATION_GAIN if growth > min_vegetation_difference else code
            code = _WATER_GAIN if is_water & (wetting > _MIN_WATER_DIFFERENCE) else code
            type_line[x] = _WATER_LOSS if was_water & (wetting < -_MIN_WATER_DIFFERENCE) else code
    return types, evidence


def is_colour_image(source: Source) -> bool:
    """Return whether `source` has red, green and blue bands, by name or by convention."""
    names = {band.name for band in source.bands}
    is_conventional = names == {None} and source.band_count in (3, 4)
    return names >= {"red", "green", "blue"} or (
        is_conventional and not source.is_colour_order_unknown
    )


def _find_band(source: Source, name: str) -> int | None:
    low, high = _WAVELENGTH_RANGES_NM[name]
    indices = [i for i, band in enumerate(source.bands) if low <= (band.wavelength_nm or 0) <= high]
    index = source.find_band_index(name)
    return indices[len(indices) // 2] if index is None and indices else index
