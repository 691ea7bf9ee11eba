"""The bands to fuse, and the corresponding bands of each image."""

from __future__ import annotations

from collections.abc import Sequence

from landlens.io.bands import ExpectedBand, match_bands
from landlens.io.reader import open_source
from landlens.io.source import BandSelection, Source

# For fine bands that coarse sensors lack: the coarse band whose change is most similar.
_SUBSTITUTE_BANDS = {
    "coastal": "blue",
    "rededge": "red",
    "rededge2": "nir",
    "rededge3": "nir",
    "nir_narrow": "nir",
}
# The conventional bands of an unnamed stack, by band count. `validate_band_order` verifies them.
_DEFAULT_BAND_NAMES = {
    4: ("blue", "green", "red", "nir"),
    6: ("blue", "green", "red", "nir", "swir1", "swir2"),
}


def select_common_bands(sources: Sequence[Source]) -> Source:
    """Return the first source without the named bands that another source lacks."""
    first = sources[0]
    if not all(band.name for source in sources for band in source.bands):
        return first
    common_names = set.intersection(*({band.name for band in source.bands} for source in sources))
    indices = [index for index, band in enumerate(first.bands) if band.name in common_names]
    return first.take_bands(indices) if indices else first


def apply_band_selection(source: Source, template: Source, bands: BandSelection | None) -> Source:
    """Select from `source` the bands that `bands` selected in `template`.

    Names take precedence over numbers: band 4 of Landsat 7 is band 5 of Landsat 8.
    """
    indices = [source.find_band_index(band.name) if band.name else None for band in template.bands]
    if bands is not None and None not in indices:
        bands = [index + 1 for index in indices if index is not None]
    return open_source(source, bands=bands)


def match_template_bands(
    source: Source, template: Source, parameter: str, *, by_name: bool
) -> Source:
    """Select a band of `source` for each band of `template`; by position unless `by_name`."""
    default_names = _DEFAULT_BAND_NAMES.get(template.band_count)
    if not by_name:
        expected_bands = [ExpectedBand()] * template.band_count
    elif (
        default_names
        and source.band_count != template.band_count
        and not any(band.name for band in template.bands)
        and set(default_names) <= {band.name for band in source.bands}
    ):
        expected_bands = [ExpectedBand(name) for name in default_names]
    else:
        expected_bands = [ExpectedBand(band.name, label=band.label) for band in template.bands]
    return match_bands(
        source,
        expected_bands,
        expected_by=template.name,
        parameter=parameter,
        partial_match="verify",
        substitutes=_SUBSTITUTE_BANDS,
    )


def build_substitution_warnings(coarse: Source, template: Source) -> list[str]:
    """Report the bands of `template` that were matched to a differently named coarse band."""
    substitutions = [
        f"{coarse_band.name} for {fine_band.name}"
        for fine_band, coarse_band in zip(template.bands, coarse.bands, strict=True)
        if fine_band.name and coarse_band.name and fine_band.name != coarse_band.name
    ]
    if not substitutions:
        return []
    return [f"Coarse bands were substituted for fine bands: {', '.join(substitutions)}."]
