"""Band names and wavelengths, and the matching of a source's bands to expected bands."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np

from landlens.errors import InputError, format_list
from landlens.io.source import Source

_NAME_ALIASES = {
    "coastal": ("coastal", "coastalaerosol", "coastalblue"),
    "blue": ("blue", "b"),
    "green": ("green", "g"),
    "red": ("red", "r"),
    "rededge": ("rededge", "re"),
    "nir": ("nir", "nir1", "nearinfrared", "nearir", "n"),
    "swir1": ("swir1", "swir16"),
    "swir2": ("swir2", "swir22"),
}
_NAMES_BY_ALIAS = {alias: name for name, aliases in _NAME_ALIASES.items() for alias in aliases}
_WAVELENGTH_PATTERN = re.compile(r"(\d+(?:\.\d+)?)\s*(nanometer|micrometer|nm\b|um\b|µm)", re.I)
_MAX_WAVELENGTH_TOLERANCE_NM = 10.0


class ExpectedBand(NamedTuple):
    """A band that a model or another image requires. Unknown properties are omitted."""

    name: str | None = None
    wavelength_nm: float | None = None
    # Matched in place of a missing `name` if it is alphabetic, such as "NDVI". Codes such as "B4"
    # are not matched, because they differ between sensors.
    label: str = ""


def parse_common_name(description: str | None) -> str | None:
    """Return the common band name that `description` spells, such as "nir", or None."""
    return _NAMES_BY_ALIAS.get(re.sub(r"[\W_]+|band", "", (description or "").casefold()))


def parse_wavelength_nm(description: str | None, tags: Mapping[str, str]) -> float | None:
    """Return the wavelength in the `wavelength` tag, or in a description such as "376.4 nm"."""
    tag_value = {key.casefold(): value for key, value in tags.items()}.get("wavelength", "")
    match = re.match(r"\s*(\d+(?:\.\d+)?(?:e[+-]?\d+)?)", tag_value, re.I)
    match = match or _WAVELENGTH_PATTERN.search(description or "")
    if not match:
        return None
    # No optical band is below 100 nm, so smaller values are micrometres.
    wavelength = float(match[1])
    return wavelength * 1000 if wavelength < 100 else wavelength


def build_expected_bands(
    names: Sequence[str], wavelengths_nm: Sequence[float] | None = None
) -> list[ExpectedBand]:
    """Convert the band list of a model card, in which "band 3" denotes an unnamed band."""
    return [
        ExpectedBand(
            None if name.startswith("band ") else name,
            wavelengths_nm[index] if wavelengths_nm else None,
        )
        for index, name in enumerate(names)
    ]


def match_bands(
    source: Source,
    expected_bands: Sequence[ExpectedBand],
    *,
    expected_by: str,
    parameter: str = "bands",
    partial_match: Literal["position", "reorder", "verify"] = "position",
    substitutes: Mapping[str, str] | None = None,
) -> Source:
    """Select a band of `source` for each expected band.

    Bands are matched by wavelength if every band on both sides has one, otherwise by name, and
    otherwise by position.

    Parameters
    ----------
    source
        The image to select from.
    expected_bands
        The required bands, in order.
    expected_by
        The name of the model or image that requires them, for the error message.
    parameter
        The parameter with which the user selects the bands of `source`, for the error message.
    partial_match
        What to do if the band counts are equal but not every name matches. "position" keeps the
        order of `source`, unless all bands on both sides are named. "verify" keeps it, unless two
        bands at the same position have different names. "reorder" matches the names that it can and
        assigns the remaining bands in order.
    substitutes
        Maps an expected name to the name to use if `source` lacks it. If provided, one band of
        `source` may serve several expected bands.

    Returns
    -------
    Source
        `source` with one band for each of `expected_bands`.

    Raises
    ------
    InputError
        If the bands cannot be matched.
    """
    if all(band.wavelength_nm for band in expected_bands) and all(
        band.wavelength_nm for band in source.bands
    ):
        return source.take_bands(_match_wavelengths(source, expected_bands, expected_by))
    indices = _match_names(source, expected_bands, substitutes)
    matched_indices = [index for index in indices if index is not None]
    if len(matched_indices) == len(expected_bands):
        return source.take_bands(matched_indices)
    if source.band_count == len(expected_bands):
        if partial_match == "reorder":
            unmatched = (index for index in range(source.band_count) if index not in indices)
            return source.take_bands([next(unmatched) if i is None else i for i in indices])
        name_pairs = [
            (band.name, expected.name)
            for band, expected in zip(source.bands, expected_bands, strict=True)
            if band.name and expected.name
        ]
        if partial_match == "verify":
            has_conflict = any(name != expected_name for name, expected_name in name_pairs)
        else:
            has_conflict = len(name_pairs) == source.band_count
        if not has_conflict:
            return source
    expected_names = [
        band.name or band.label or f"band {number}" for number, band in enumerate(expected_bands, 1)
    ]
    source_names = [band.name or band.label for band in source.bands]
    raise InputError(
        f"{expected_by} requires {len(expected_bands)} bands ({format_list(expected_names)}), but "
        f"{source.name} has {source.band_count} ({format_list(source_names)}). "
        f"Select the corresponding bands, in that order, with `{parameter}`."
    )


def _match_names(
    source: Source, expected_bands: Sequence[ExpectedBand], substitutes: Mapping[str, str] | None
) -> list[int | None]:
    """Return the index in `source` of each expected band, or None where there is no match."""
    indices: list[int | None] = []
    for expected in expected_bands:
        if expected.name:
            candidates = [i for i, band in enumerate(source.bands) if band.name == expected.name]
        elif expected.label.isalpha():
            label = expected.label.casefold()
            candidates = [
                i for i, band in enumerate(source.bands) if band.label.casefold() == label
            ]
        else:
            candidates = []
        index = next((candidate for candidate in candidates if candidate not in indices), None)
        if index is None and substitutes is not None:
            if candidates:
                index = candidates[0]
            elif expected.name and expected.name in substitutes:
                index = source.find_band_index(substitutes[expected.name])
        indices.append(index)
    return indices


def _match_wavelengths(
    source: Source, expected_bands: Sequence[ExpectedBand], expected_by: str
) -> list[int]:
    """Return the index of the band of `source` nearest to each expected wavelength."""
    expected = np.array([band.wavelength_nm for band in expected_bands], float)
    available = np.array([band.wavelength_nm for band in source.bands], float)
    spacing = np.median(np.abs(np.diff(expected))) if len(expected) > 1 else np.inf
    tolerance = min(spacing / 2, _MAX_WAVELENGTH_TOLERANCE_NM)
    # Where two detectors overlap, the nearest wavelength may belong to the wrong one.
    if len(available) == len(expected) and (np.abs(available - expected) <= tolerance).all():
        return list(range(len(available)))
    nearest_indices = np.abs(expected[:, None] - available).argmin(axis=1)
    unmatched = expected[np.abs(available[nearest_indices] - expected) > tolerance]
    if unmatched.size:
        qualifier = " outside its bad-band list" if source.metadata.bad_bands else ""
        raise InputError(
            f"The wavelengths of {source.name} ({len(available)} bands, {available.min():.0f} to "
            f"{available.max():.0f} nm) do not match {expected_by} ({len(expected)} bands, "
            f"{expected.min():.0f} to {expected.max():.0f} nm): it has no band{qualifier} within "
            f"{tolerance:.2g} nm of {unmatched.size} of them, such as {unmatched[0]:.1f} nm. "
            "Train a model on these bands."
        )
    return nearest_indices.tolist()
