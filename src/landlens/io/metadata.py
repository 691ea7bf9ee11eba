"""Format-level metadata of a raster source."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True, kw_only=True)
class SourceMetadata:
    """What the reader determined about an input.

    Attributes
    ----------
    format_name : str or None
        GDAL driver or format name. None for a NumPy array or a computed source.
    nodata_reasons : tuple of str
        Description of each rule that marks pixels as invalid.
    georeferencing : {"transform", "control points", "RPCs"} or None
    palette : mapping of int to (red, green, blue)
        Colour table of an indexed image; empty otherwise.
    files : tuple of str
        Local files that the source reads.
    bad_bands : tuple of int
        One-based numbers of the bands in the header's bad-band list.
    auxiliary_bands : tuple of int
        One-based numbers of the quality, angle and other bands that are not measurements.
    empty_bands : tuple of int
        One-based numbers of the bands that were removed because they contain only nodata.
    product : str or None
        Name of the entry in the table of products.
    warnings : tuple of str
        Assumptions that a job reports.
    subdatasets : mapping of str to int
        Band count of each variable of a container file.
    tile_count : int or None
        Number of files in a tile index.
    """

    format_name: str | None = None
    nodata_reasons: tuple[str, ...] = ()
    georeferencing: str | None = None
    palette: Mapping[int, tuple[int, int, int]] = field(default_factory=dict)
    files: tuple[str, ...] = ()
    bad_bands: tuple[int, ...] = ()
    auxiliary_bands: tuple[int, ...] = ()
    empty_bands: tuple[int, ...] = ()
    product: str | None = None
    warnings: tuple[str, ...] = ()
    subdatasets: Mapping[str, int] = field(default_factory=dict)
    tile_count: int | None = None

    def to_dict(self) -> dict[str, Any]:
        """Return the entries that `info` reports, under their public keys."""
        if self.format_name is None:
            return {}
        optional_entries = {
            "bad_bands": list(self.bad_bands),
            "auxiliary_bands": list(self.auxiliary_bands),
            "empty_bands": list(self.empty_bands),
            "product": self.product,
            "notes": list(self.warnings),
            "subdatasets": dict(self.subdatasets),
            "tiles": self.tile_count,
        }
        return {
            "format": self.format_name,
            "missing_data": list(self.nodata_reasons),
            "positioned_by": self.georeferencing,
            "palette": bool(self.palette),
            **{key: value for key, value in optional_entries.items() if value},
        }
